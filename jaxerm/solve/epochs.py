"""What happens around the steps of training, whether the rows are in memory or come in batches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import select
from jaxerm.problem.fit import History
from jaxerm.problem.status import Status
from jaxerm.solve.task import Result, Task, usable
from jaxerm.solvers.stochastic.state import TrainingState, first_state, resume
from jaxerm.solvers.stochastic.trainer import Trainer

_WORSE = 1e3  # a final loss this many times the first has diverged, if slowly


class Run(NamedTuple):
    """One call's training. Its `state` may have come from an earlier call."""

    state: TrainingState
    epoch: Array
    valid: Array
    live: Array  # whether another epoch is due
    least: Array  # the validation loss of the best epoch
    idle: Array  # epochs since then
    history: History | None


class Findings(NamedTuple):
    """What a pass over all rows finds at the last parameters."""

    objective: Array
    excess: Array  # of the mean loss over a perfect fit
    residual: Array
    gap: Array
    dual: Array | None
    optimal: Array


def start_run(task: Task, lam: Array, endless: bool = False) -> Run:
    """`endless` says that the task's rows are only the first of a stream."""
    data = task.at(lam)
    fresh = first_state(data, task.solver, task.random_key(), task.start(), endless)
    state = resume(task.state, fresh, endless)
    state = state._replace(best=None if task.validation is None else state.chosen)
    state = state if task.key is None else state._replace(key=fresh.key)

    fixed, lam = lax.stop_gradient((task, lam))
    valid, least = fixed.is_valid(lam) & usable(lam), jnp.full_like(task.tol, jnp.inf)
    if task.validation is not None and task.init is not None:  # the start is a fit too, and may stay the best
        least = _validation_loss(task, Trainer.of(data, task.solver, state, state.frame), state, state.best)
    return Run(state, jnp.int32(0), valid, valid, least, jnp.int32(0), _blank_history(task))


def _blank_history(task: Task) -> History | None:
    if task.recorded_steps is None:
        return None
    like = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, task.tol.dtype), task.data.risk.template)
    entry = History(task.tol, None, jax.eval_shape(task.observe, like), task.validation and task.tol)
    return jax.tree.map(lambda leaf: jnp.full((task.recorded_steps, *leaf.shape), jnp.nan, leaf.dtype), entry)


def _validation_loss(task: Task, trainer: Trainer, state: TrainingState, theta: Any) -> Array:
    assert task.validation is not None
    risk, frame = task.validation.risk, task.validation.adopt(state.frame, state.origins)
    return risk.mean_loss(risk.scores(risk.model.fold(trainer.joined(theta), frame)))


def close_epoch(task: Task, trainer: Trainer, run: Run, batch_loss: Array, recorded_loss: Array | None) -> Run:
    """Adapt the rate, validate and record. `batch_loss` is the mean loss of the epoch's batches, up to a constant."""
    state, least, idle, history = run.state, run.least, run.idle, run.history
    iterates, epochs, theta = state.iterates, state.epochs + 1, state.iterates.current
    objective = lax.stop_gradient(batch_loss + trainer.penalty.value(trainer.joined(iterates.theta)))
    state = state._replace(
        iterates=iterates._replace(average=iterates.average and iterates.average.after_epoch(epochs)),
        epochs=epochs,
        pace=state.pace and state.pace.after_epoch(objective),
    )
    held_out = None
    if task.validation is not None:
        held_out = _validation_loss(task, trainer, state, theta)
        better = (held_out < least) | ~jnp.isfinite(least)
        best, least, idle = select(better, (theta, held_out, jnp.int32(0)), (state.best, least, idle + 1))
        state = state._replace(best=best)
    if history is not None and recorded_loss is not None:
        objective = recorded_loss + trainer.penalty.value(trainer.joined(theta))
        entry = History(objective, None, task.observe(trainer.params(theta)), held_out)
        history = jax.tree.map(lambda old, new: old.at[run.epoch].set(new), history, entry)
    live = ~iterates.diverged & (run.epoch + 1 < task.solver.epochs) & (idle < task.solver.patience)
    return Run(state, run.epoch + 1, run.valid, live, least, idle, history)


def result_of(trainer: Trainer, run: Run, found: Findings) -> Result:
    iterates, theta = run.state.iterates, run.state.chosen
    blown = iterates.diverged | ~(jnp.isfinite(found.excess) & (found.excess <= _WORSE * iterates.reference))
    code = jnp.where(found.optimal, Status.CONVERGED.value, Status.FINISHED.value)
    code = jnp.where(run.valid, jnp.where(blown, Status.DIVERGED.value, code), Status.INVALID_INPUT.value)
    return Result(
        params=trainer.params(theta),
        objective=found.objective,
        dual=found.dual,
        x=None,
        code=code.astype(jnp.int32),
        steps=iterates.steps,
        residual=found.residual,
        gap=found.gap,
        culprit=jnp.int32(0),
        history=run.history,
        state=run.state,
        halves=trainer.halves(theta),
    )
