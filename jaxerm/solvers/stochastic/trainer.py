"""One step of stochastic training."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import select
from jaxerm.core.component import Pytree
from jaxerm.linalg.shards import shards_of, take, where_held
from jaxerm.models.base import Frame
from jaxerm.problem.network import loss_unit
from jaxerm.problem.prepared import Prepared
from jaxerm.problem.rows import Rows
from jaxerm.solvers.stochastic.regulariser import Regulariser
from jaxerm.solvers.stochastic.sgd import SGD
from jaxerm.solvers.stochastic.state import Iterates, TrainingState

_BLOW_UP = 1e6  # a batch's loss this many times the first has diverged, and is stopped before it overflows


class Trainer(Pytree):
    """Takes steps on the rows of `data`. `theta` is the model's parameters in the frame, or their two halves."""

    data: Prepared
    solver: SGD
    rows: Rows
    frame: Frame  # the state's, for this data
    units: list[Array | None]  # as a `Regulariser` takes them

    @classmethod
    def of(cls, data: Prepared, solver: SGD, state: TrainingState, penalty_frame: Frame) -> Trainer:
        risk, model = data.risk, data.risk.model
        ones = jax.tree.map(lambda leaf: jnp.ones(leaf.shape, risk.dtype), risk.template)
        scales = jax.tree.leaves(model.fold(model.fold(ones, state.frame), penalty_frame.inverse))
        flags = jax.tree.leaves(model.penalised(ones))
        units = [scale if flag else None for scale, flag in zip(scales, flags, strict=True)]
        return cls(data, solver, Rows.of(risk), data.adopt(state.frame, state.origins), units)

    @property
    def splits(self) -> bool:
        return self.solver.splits(self.data.risk)

    @property
    def penalty(self) -> Regulariser:
        """The penalty on `joined` parameters, all of it by its prox."""
        return Regulariser(None, self.data.risk.penalty, self.units)

    def joined(self, theta: Any) -> Any:
        """The model's parameters in the frame."""
        return theta[0]._replace(coef=theta[0].coef - theta[1]) if self.splits else theta

    def params(self, theta: Any) -> Any:
        """The model's parameters for `data`."""
        return self.data.risk.model.fold(self.joined(theta), self.frame)

    def halves(self, theta: Any) -> tuple[Array, Array] | None:
        """The non-negative (plus, minus) whose difference is `coef`, if the solver gives them."""
        if not self.solver.gives_halves:
            return None
        plus, minus = (theta[0].coef, theta[1]) if self.splits else (theta.coef, -theta.coef)
        like, model = self.joined(theta), self.data.risk.model
        plus, minus = (model.fold(like._replace(coef=jnp.maximum(half, 0)), self.frame).coef for half in (plus, minus))
        return plus, minus

    def batch_loss(self, joined: Any, batch: Any, factor: Array | float, key: Array | None) -> tuple[Array, Any]:
        """The excess loss of some rows, with their shares of the weight times a factor, and its gradient."""
        X = self.data.risk.X
        if (shards := shards_of(X)) == 1 or isinstance(batch, slice):
            return self._loss_on(joined, key, batch, factor)
        return where_held(functools.partial(self._loss_on, joined, key), batch, jnp.asarray(factor), len(X), shards)

    def _loss_on(self, joined: Any, key: Array | None, batch: Any, factor: Array | float) -> tuple[Array, Any]:
        risk, rows = self.data.risk, self.rows.take(batch, factor)

        def scores(joined: Any) -> Array:
            scores = risk.model.in_frame(joined, take(risk.X, batch), self.frame, key)
            scores = (scores if risk.offset is None else scores + take(risk.offset, batch)).reshape(len(rows.y), -1)
            return scores if risk.weights is None else rows.harmless(scores, self.rows.level(risk.outputs))

        values, pull_back = jax.vjp(scores, joined)
        return rows.excess(values), pull_back(rows.slopes(values))[0]

    def step(self, state: TrainingState, batch: Any, factor: Array, portion: Array) -> tuple[Iterates, Array]:
        """The next iterates, and the batch's loss. Once they have diverged they stay as they are.

        A batch that counts for only a `portion` of a full one bears that portion of the penalty.
        """
        old, risk = state.iterates, self.data.risk
        value, gradient = self.batch_loss(self.joined(old.theta), batch, factor, state.dropout_key())
        size = lax.stop_gradient(jnp.abs(value))
        bounded = risk.penalty is not None and any(term.constraint for term in risk.penalty.terms)
        reference = old.reference + jnp.where(old.steps <= bounded, size, 0)  # the first projection may move far
        diverged = old.diverged | ~(jnp.isfinite(size) & (size <= _BLOW_UP * reference))

        theta, optimizer = self._descend(state, (gradient, -gradient.coef) if self.splits else gradient, portion)
        theta = select(diverged, old.theta, theta)
        average = old.average and old.average.add(theta, state.epochs)
        return Iterates(theta, optimizer, average, old.steps + ~old.diverged, reference, diverged), value

    def _descend(self, state: TrainingState, gradient: Any, portion: Array) -> tuple[Any, Any]:
        """The next theta, and the optimiser's next state."""
        solver, (theta, optimizer, _, steps, *_), weight = self.solver, state.iterates, loss_unit(self.frame)
        units = [*self.units, self.units[0]] if self.splits else self.units
        regulariser = Regulariser.of(self.data.risk.penalty, units, solver.plain, solver.literal, self.splits)
        gradient = regulariser.add_slope(theta, gradient, portion, one_sided=self.splits)
        gradient = jax.tree.map(lambda leaf: weight * leaf, gradient)

        time = steps.astype(self.data.risk.dtype)
        rate = solver.rate(time) if state.pace is None else state.pace.rate(time, state.epochs, gradient, solver.plain)
        change, optimizer = (SGD.update if solver.plain else _update)(solver, rate, gradient, optimizer, theta)
        return regulariser.prox(jax.tree.map(jnp.add, theta, change), rate * weight * portion), optimizer


_update = jax.custom_jvp(SGD.update)


@_update.defjvp
def _update_rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    """Adam and its kin take the root of squared gradients, which has no derivative where a unit's are all 0."""
    solver, rate, gradient, *rest = primals
    nudged = jax.tree.map(lambda leaf: leaf + jnp.where(jnp.abs(leaf) < 1e-15, 2e-15, 0).astype(leaf.dtype), gradient)
    return _update(*primals), jax.jvp(SGD.update, (solver, rate, nudged, *rest), tangents)[1]
