"""The objective of a model that is not linear, in its flattened parameters."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxerm.core.arrays import ratio
from jaxerm.linalg.scalar import parts
from jaxerm.linalg.shards import in_each, shards_of, take
from jaxerm.losses.base import Target
from jaxerm.models.base import Frame, Layered, Model
from jaxerm.penalties.base import Unpenalised
from jaxerm.penalties.flat import FlatPenalty
from jaxerm.problem.empirical import EmpiricalObjective
from jaxerm.problem.objective import Point, Verdict
from jaxerm.problem.risk import Risk

_CHUNK = 2048  # rows at a time, so that activations stay small beside the data


class NetworkObjective(EmpiricalObjective):
    """x holds the parameters in the model's `frame`, where its penalty applies. No dual is known."""

    model: Model
    X: Array
    frame: Frame
    like: Any  # parameters of the right shapes

    @classmethod
    def of(cls, risk: Risk, keep_absent: bool = False) -> NetworkObjective:
        like = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, risk.dtype), risk.template)
        flags = zip(jax.tree.leaves(risk.model.penalised(like)), jax.tree.leaves(like), strict=True)
        penalised = np.concatenate([np.full(leaf.size, flag) for flag, leaf in flags])
        penalty = FlatPenalty(risk.penalty or Unpenalised(), jnp.asarray(penalised), np.flatnonzero(~penalised), 1)
        return cls.unscaled(risk, penalty, keep_absent, model=risk.model, X=risk.X, frame=risk.frame(), like=like)

    def _tree(self, x: Array) -> Any:
        return ravel_pytree(self.like)[1](x)

    def model_scores(self, x: Array) -> Array:
        return self.model.in_frame(self._tree(x), self.X, self.frame).reshape(len(self.X), -1)

    def sample(self, rows: Array, factor: Array | float) -> Self:
        return super().sample(rows, factor)._with(X=take(self.X, rows))

    def evaluate(self, x: Array) -> Point:
        def part(problem: NetworkObjective) -> tuple[Array, Array]:
            scores, pull_back = jax.vjp(problem.scores, x)
            return pull_back(problem.rows.slopes(scores))[0], scores

        total, shards = len(self.X), shards_of(self.X)
        if (chunks := parts(total // shards, _CHUNK)) <= 2:
            gradient, scores = part(self)
        else:

            def add(gradient: Array, rows: Array) -> tuple[Array, Array]:
                rows, exists = in_each(rows, total, shards)
                more, scores = part(self.sample(rows, exists[:, None]))
                return gradient + more, scores.reshape(shards, -1, self.outputs)

            rows = jnp.arange(chunks * parts(total // shards, chunks)).reshape(chunks, -1)
            gradient, scores = lax.scan(add, jnp.zeros_like(x), rows)
            scores = jnp.swapaxes(scores, 0, 1).reshape(shards, -1, self.outputs)[:, : total // shards]
            scores = scores.reshape(total, -1)
        return Point(x, self.rows.excess(scores), gradient, scores)

    def certify(self, point: Point, effort: Array, bound: Array | None = None) -> Verdict:
        residual = self.residual(point)
        return Verdict(residual, jnp.full_like(residual, jnp.nan), residual <= self.tol, jnp.array(False), jnp.int32(0))

    def descend(self, x: Array, gradient: Array, rate: Array) -> Array:
        return super().descend(x, gradient, rate * loss_unit(self.frame))

    def unknowns(self, params: Any) -> Array:
        return ravel_pytree(self.model.fold(params, self.frame.inverse))[0]

    def params(self, x: Array) -> Any:
        return self.model.fold(self._tree(x), self.frame)


def loss_unit(frame: Frame) -> Array | float:
    """What turns the loss into that of the standardised target."""
    return 1.0 if frame.spread is None else 1 / jnp.mean(frame.spread**2)


def starting_params(risk: Risk, frame: Frame, constant: Array, key: Array | None) -> Any:
    """The model's own start in a frame, with a last layer that is near the null model's `constant` scores."""
    model = risk.model
    params = model.start(key, risk.template, risk.dtype)
    if not isinstance(model, Layered) or (model.linear and not model.centred):
        return params
    *layers, (weights, bias) = model.layers(params)
    bounded = risk.loss.target is Target.NUMBERS and not risk.loss.translates  # then noise could leave the domain
    bias = Frame(level=frame.inverse.level, spread=frame.inverse.spread).scores(constant.reshape(1, *bias.shape))[0]
    return model.from_layers([*layers, (weights * (0 if bounded else 0.5), bias)])


def network_objective(risk: Risk, tol: Array, key: Array | None) -> tuple[NetworkObjective, Array]:
    """The objective, and the x to start from."""
    problem = NetworkObjective.of(risk)
    rows = problem.rows
    constant = rows.best_constant(problem.offset, problem.level)
    scales = rows.scales(rows.constant_scores(constant, problem.offset, problem.level), tol)
    x = problem.penalty.feasible(ravel_pytree(starting_params(risk, problem.frame, constant, key))[0])
    metric = jnp.full_like(x, ratio(jnp.mean(scales.stiffness), loss_unit(problem.frame)))
    return problem.scaled(scales, tol, metric, jnp.full_like(x, jnp.sqrt(jnp.mean(scales.unit**2)))), x
