"""The base model of a stagewise algorithm, fitted to whatever a stage asks for."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.arrays import Frozen, epsilon, stack_one
from jaxerm.core.component import Pytree, static
from jaxerm.data.labels import Labels
from jaxerm.ensembles.bagging import BINS
from jaxerm.families import Categorical
from jaxerm.losses import Logistic, Squared
from jaxerm.models.nodes import Nodes, pick
from jaxerm.models.stagewise import votes
from jaxerm.models.tree import is_tree
from jaxerm.problem.greedy import Job
from jaxerm.problem.risk import Risk
from jaxerm.trees.bins import Binned, binned
from jaxerm.trees.criteria import Criterion, Variance
from jaxerm.trees.grower import grow
from jaxerm.trees.histograms import MOST_SUMS
from jaxerm.trees.single import class_goal, class_masses, goal_of, leaf_means, scaled_weights
from jaxerm.trees.splits import tie


class Learned(NamedTuple):
    params: Any
    outputs: Array  # on the fitted rows
    code: Array | None


class Learner(Pytree):
    """Trees share one binned copy of X. Any other model is handed to `solve`."""

    data: Binned | None
    solve: Any = static()
    accelerated: bool = static()

    @classmethod
    def of(cls, job: Job) -> Learner:
        risk, base = job.risk, job.risk.model._base  # type: ignore[attr-defined]
        if not is_tree(base):
            return cls(None, job.solve, job.accelerated)
        data = binned(risk.X, risk.weights, risk.levels, base.bins or BINS, job.accelerated)
        return cls(data if job.accelerated else data._with(by_column=data.codes.T), None, job.accelerated)

    def splits(
        self, risk: Risk, targets: Array, weights: Array, criterion: Criterion, key: Array, **limits: Any
    ) -> tuple[Nodes, Array]:
        """A tree with no values yet, and each row's leaf.

        `min_leaf` counts the risk's own weights unless other `counts` are given. A leaf also needs the `share` of
        these weights.
        """
        model: Any = risk.model
        tree, data, (own, unit) = model._base._with(columns=model.columns), self.data, scaled_weights(risk)
        assert data is not None
        goal = goal_of(tree, targets, weights, unit, criterion, key if tree.random else None)
        sums = data.size * data.codes.shape[1] * (targets.shape[1] + 2)
        shallow = (tree.max_depth or 32) <= 8 and sums << tree.max_depth <= 2 * MOST_SUMS
        share = max(limits.get("share", 0), 32 * epsilon(weights) * shallow)
        goal = goal._with(
            counts=None if tree.min_leaf is None else limits.get("counts", own),
            min_mass=share * jnp.sum(weights) if share else None,
            shallow=shallow,
        )
        nodes, leaves = grow(risk.X, data, goal, self.accelerated)
        return nodes._replace(gain=nodes.gain / jnp.sum(jax.lax.stop_gradient(own))), leaves

    def classify(self, risk: Risk, codes: Array, classes: int, weights: Array, key: Array, each: bool) -> Learned:
        """Its outputs are votes: with `each` a 1 for one class, and otherwise -1 or +1."""
        if self.data is None:
            loss, labels = Categorical() if each else Logistic(), Labels(Frozen(np.arange(classes)))
            fit = self._fit(risk._with(target=codes, loss=loss, labels=labels), weights, key)
            return fit._replace(outputs=votes(fit.outputs))
        targets, criterion = class_goal(risk.model._base, codes, classes, risk.dtype)  # type: ignore[attr-defined]
        nodes, leaves = self.splits(risk, targets, weights, criterion, key)
        masses = class_masses(codes, classes, weights, leaves, len(nodes.left))
        leads = masses >= jnp.max(masses, axis=1, keepdims=True) * (1 - tie(masses))  # the first of equals wins
        value = votes(leads.astype(risk.dtype) if each else 0.5 - leads[:, 0].astype(risk.dtype))
        return self._valued(risk, nodes, leaves, value, jnp.sum(masses, axis=1))

    def regress(self, risk: Risk, targets: Array, weights: Array, key: Array) -> Learned:
        """By least squares."""
        if self.data is None:
            return self._fit(risk._with(target=targets, loss=Squared(), labels=None), weights, key)
        nodes, leaves = self.splits(risk, targets.reshape(len(targets), -1), weights, Variance(0.5), key)
        mass = jax.ops.segment_sum(weights, leaves, len(nodes.left))
        return self._valued(risk, nodes, leaves, leaf_means(targets, weights, leaves, mass), mass)

    def _valued(self, risk: Risk, nodes: Nodes, leaves: Array, value: Array, mass: Array) -> Learned:
        value = jax.vmap(jnp.multiply)(value, mass > 0)
        return Learned(nodes._replace(value=value, weight=mass * scaled_weights(risk)[1]), pick(value, leaves), None)

    def _fit(self, risk: Risk, weights: Array, key: Array) -> Learned:
        base = risk.model._base  # type: ignore[attr-defined]
        fit = self.solve(risk._with(model=base, weights=weights, offset=None, partial=True), key)
        return Learned(fit.params, risk.model.member(stack_one(fit.params), 0, risk.X), fit.code)  # type: ignore[attr-defined]
