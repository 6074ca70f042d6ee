"""One step of stochastic training, and the state that it carries."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import select
from jaxerm.core.component import Pytree
from jaxerm.models.base import Frame
from jaxerm.problem.network import loss_unit, starting_params
from jaxerm.problem.prepared import Prepared
from jaxerm.problem.rows import Rows
from jaxerm.solvers.stochastic.pace import Pace
from jaxerm.solvers.stochastic.regulariser import Regulariser
from jaxerm.solvers.stochastic.sgd import SGD

BLOW_UP = 1e6  # a batch's loss this many times the first has diverged, and is stopped before it overflows


class Iterates(NamedTuple):
    """What changes at every step."""

    theta: Any  # the parameters in the state's frame, or their halves
    optimizer: Any
    average: Any
    steps: Array
    reference: Array  # the size of the loss at the start
    diverged: Array


class TrainingState(NamedTuple):
    """All that it takes to go on exactly where training stopped."""

    iterates: Iterates
    epochs: Array
    key: Array  # its raw data, which NumPy can hold
    pace: Pace | None
    frame: Frame
    origins: Any  # of the data that `frame` was measured on


def first_state(data: Prepared, solver: SGD, key: Array, params: Any, endless: bool = False) -> TrainingState:
    """The state before the first step, at these parameters or else at the model's own start."""
    risk, model = data.risk, data.risk.model
    rows, offset = Rows.of(risk), None if risk.offset is None else risk.offset.reshape(len(risk.X), -1)
    level = rows.level(risk.outputs)
    constant = level if offset is None else level - rows.mean(offset)
    scales = rows.scales(rows.constant_scores(constant, offset, level), jnp.ones((), risk.dtype))

    frame = risk.frame()
    if model.linear and solver.literal:
        frame, constant = Frame(), jnp.zeros_like(constant)
    elif model.linear:
        frame = Frame.standard(risk.X, risk.score_target(), risk.given_shares(), model.centred)
        if frame.spread is not None:  # one unit for all targets, so that one rate suits them all
            frame = frame._replace(spread=jnp.full_like(frame.spread, jnp.max(frame.spread)))
    start_key, key = jax.random.split(key)
    theta = starting_params(risk, frame, constant, start_key) if params is None else model.fold(params, frame.inverse)
    if solver.splits(risk):
        theta = (theta._replace(coef=jnp.maximum(theta.coef, 0)), jnp.maximum(-theta.coef, 0))

    stiffness = jnp.max(scales.stiffness) * (1 + solver.splits(risk))  # two halves move a coefficient twice as far
    assert solver.batch_size is not None
    pace = None if solver.literal else Pace.of(risk, frame, stiffness, solver.batch_size, solver.plain, endless)
    reference = jax.lax.stop_gradient(scales.scale) if risk.loss.smooth else jnp.full((), jnp.inf, risk.dtype)
    iterates = Iterates(
        theta,
        solver.init_optimizer(theta),
        theta if solver.average else None,
        jnp.int32(0),
        reference,
        jnp.array(False),
    )
    return TrainingState(iterates, jnp.int32(0), jax.random.key_data(key), pace, frame, data.origins)


class Trainer(Pytree):
    """Takes steps on the rows of `data`."""

    data: Prepared
    solver: SGD
    rows: Rows
    frame: Frame  # the state's, for this data
    regulariser: Regulariser

    @classmethod
    def of(cls, data: Prepared, solver: SGD, state: TrainingState, penalty_frame: Frame) -> "Trainer":
        risk, model, split = data.risk, data.risk.model, solver.splits(data.risk)
        ones = jax.tree.map(lambda leaf: jnp.ones(leaf.shape, risk.dtype), risk.template)
        units = model.fold(model.fold(ones, state.frame), penalty_frame.inverse)
        units = jax.tree.map(lambda unit, flag: unit if flag else None, units, model.penalised(ones))
        units = (units, units.coef) if split else units
        regulariser = Regulariser.of(risk.penalty, units, solver.plain, solver.literal, split)
        return cls(data, solver, Rows.of(risk), data.adopt(state.frame, state.origins), regulariser)

    def joined(self, theta: Any) -> Any:
        """The model's parameters in the frame."""
        return theta[0]._replace(coef=theta[0].coef - theta[1]) if self.solver.splits(self.data.risk) else theta

    def current(self, iterates: Iterates) -> Any:
        """The theta that a fit would give now."""
        return iterates.theta if iterates.average is None else iterates.average

    def params(self, theta: Any) -> Any:
        """The model's parameters for `data`."""
        return self.data.risk.model.fold(self.joined(theta), self.frame)

    def batch_loss(self, theta: Any, batch: Any, factor: Array | float, key: Array | None) -> tuple[Array, Any]:
        """The excess loss of some rows, with their shares of the weight times a factor, and its gradient."""
        risk, rows = self.data.risk, self.rows.take(batch, factor)

        def scores(theta: Any) -> Array:
            scores = self.frame.scores(risk.model(self.joined(theta), self.frame.inputs(risk.X[batch]), key))
            scores = (scores if risk.offset is None else scores + risk.offset[batch]).reshape(len(rows.y), -1)
            if risk.weights is None:
                return scores
            overflows = ~jnp.isfinite(rows.loss(jax.lax.stop_gradient(scores), rows.y)).reshape(len(scores), -1)
            return jnp.where(overflows & (rows.weights == 0), self.rows.level(risk.outputs)[None], scores)

        values, pull_back = jax.vjp(scores, theta)
        return rows.excess(values), pull_back(rows.slopes(values))[0]

    def step(self, iterates: Iterates, pace: Pace | None, value: Array, gradient: Any) -> Iterates:
        """The next iterates, given a batch's loss and gradient. Once they have diverged they stay as they are."""
        solver, theta, steps, weight = self.solver, iterates.theta, iterates.steps, loss_unit(self.frame)
        size = jax.lax.stop_gradient(jnp.abs(value))
        reference = iterates.reference + jnp.where(steps == 0, size, 0)
        diverged = iterates.diverged | ~(jnp.isfinite(size) & (size <= BLOW_UP * reference))

        gradient = jax.tree.map(lambda leaf: jnp.where(diverged, 0, weight * leaf), gradient)
        gradient = self.regulariser.add_slope(theta, gradient, weight, one_sided=solver.splits(self.data.risk))
        rate = solver.learning_rate if pace is None else pace.rate(steps, gradient, solver.plain)
        rate = rate(steps.astype(value.dtype)) if callable(rate) else jnp.ones_like(value) if rate is None else rate
        change, optimizer = solver.update(rate, gradient, iterates.optimizer, theta)
        moved = self.regulariser.prox(jax.tree.map(jnp.add, theta, change), rate * weight)
        theta, average = select(diverged, theta, moved), iterates.average
        if average is not None:  # step t weighs t^3, which forgets the start without knowing the end
            share = 4 / (steps.astype(value.dtype) + 4)
            average = jax.tree.map(lambda old, new: old + share * (new - old), average, theta)
        return Iterates(theta, optimizer, average, steps + ~iterates.diverged, reference, diverged)


def is_resumable(state: Any, fresh: TrainingState) -> bool:
    """Whether an earlier fit's state has the form that this solver and model give theirs."""

    def form(state: TrainingState) -> Any:
        leaves, structure = jax.tree.flatten(state._replace(origins=None))
        return structure, [leaf.shape for leaf in leaves], [origin is None for origin in state.origins]

    return isinstance(state, TrainingState) and form(state) == form(fresh)
