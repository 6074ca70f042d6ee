"""The engine of stochastic solvers: epochs in a scan, which JAX vmaps and differentiates as it is."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import select
from jaxerm.problem.fit import History
from jaxerm.problem.null_model import build_objective
from jaxerm.problem.objective import Effort
from jaxerm.problem.status import Status, is_failure
from jaxerm.solve.derivative import nan_unless_zero
from jaxerm.solve.task import Result, Task, flag_unusable, usable
from jaxerm.solvers.driver import over_window
from jaxerm.solvers.sampling import epoch_batches
from jaxerm.solvers.stochastic.trainer import Iterates, Trainer, TrainingState, first_state, is_resumable

_WORSE = 1e3  # a final loss this many times the first has diverged, if slowly
_CHEAP = 10**6  # entries of X up to which the gap of an unconverged fit is worth some passes to tighten


class Best(NamedTuple):
    """The epoch with the least validation loss so far."""

    theta: Any
    loss: Array
    since: Array


class Run(NamedTuple):
    state: TrainingState
    epoch: Array
    valid: Array
    best: Best | None
    history: History | None


def solve(task: Task, lams: Array) -> Result:
    # Without the barrier, XLA would spend minutes folding a closed-over X into constants.
    task, lams = lax.optimization_barrier((task, lams))

    def lane(lam: Array) -> Result:
        run = start_run(task, lam)
        trainer = _trainer(task, lam, run)
        epoch = jax.checkpoint(lambda run: _epoch(task, trainer, run), prevent_cse=False)
        run, _ = lax.scan(
            lambda run, _: (lax.cond(is_live(task, run), epoch, lambda run: run, run), None),
            run,
            length=task.solver.epochs,
        )
        return _result(task, lam, trainer, run)

    return over_window(lane, lams)


def begin(task: Task, lams: Array) -> tuple[Array, Run]:
    return lams, over_window(lambda lam: start_run(task, lam), lams)


def advance(task: Task, lams: Array, runs: Run, budget: Array) -> Run:
    def lane(lam: Array, run: Run) -> Run:
        trainer, stop = _trainer(task, lam, run), run.epoch + budget
        return lax.while_loop(
            lambda run: is_live(task, run) & (run.epoch < stop), lambda run: _epoch(task, trainer, run), run
        )

    return over_window(lane, lams, runs)


def position(task: Task, runs: Run) -> tuple[int, int | None, bool]:
    flags = jax.device_get(
        runs._replace(
            state=runs.state._replace(iterates=runs.state.iterates._replace(theta=None, optimizer=None, average=None)),
            history=None,
        )
    )
    return int(flags.epoch.max()), task.solver.epochs, not is_live(task, flags).any()


def conclude(task: Task, fixed: Array, runs: Run, lams: Array) -> Result:
    return over_window(lambda lam, run: _result(task, lam, _trainer(task, lam, run), run), lams, runs)


def start_run(task: Task, lam: Array, endless: bool = False) -> Run:
    state = first_state(task.at(lam), task.solver, task.random_key(), task.start(), endless)
    if is_resumable(task.state, state):
        resumed = jax.tree.map(lambda old, new: jnp.asarray(old, new.dtype), task.state, state)
        resumed = resumed._replace(iterates=resumed.iterates._replace(diverged=state.iterates.diverged))
        state = resumed if task.key is None else resumed._replace(key=state.key)
    theta, nan = state.iterates.theta, jnp.full((), jnp.nan, task.tol.dtype)
    best = None if task.validation is None else Best(theta, jnp.full_like(nan, jnp.inf), jnp.int32(0))
    history = None
    if task.recorded_steps is not None:
        values = jax.eval_shape(
            task.observe, task.data.risk.model.start(task.random_key(), task.data.risk.template, nan.dtype)
        )
        history = History(nan, None, values, None if best is None else nan)
        history = jax.tree.map(lambda leaf: jnp.full((task.recorded_steps, *leaf.shape), nan), history)
    return Run(
        state, jnp.int32(0), lax.stop_gradient(task).is_valid(lax.stop_gradient(lam)) & usable(lam), best, history
    )


def is_live(task: Task, run: Run) -> Array:
    live = run.valid & ~run.state.iterates.diverged & (run.epoch < task.solver.epochs)
    return live if run.best is None else live & (run.best.since < task.solver.patience)


def _trainer(task: Task, lam: Array, run: Run) -> Trainer:
    data = task.at(lam)
    return Trainer.of(data, task.solver, run.state, data.risk.frame())


def dropout_key(state: TrainingState, iterates: Iterates) -> Array:
    # XLA drops this from a model that uses no key.
    return jax.random.fold_in(jax.random.fold_in(jax.random.wrap_key_data(state.key), 2**31), iterates.steps)


def _epoch(task: Task, trainer: Trainer, run: Run) -> Run:
    state, solver, risk = run.state, task.solver, trainer.data.risk
    rows = len(risk.X)

    def step(iterates: Iterates, batch: tuple[Array, Array]) -> tuple[Iterates, Array]:
        chosen, factors = batch
        value, gradient = trainer.batch_loss(iterates.theta, chosen, factors[:, None], dropout_key(state, iterates))
        return trainer.step(iterates, state.pace, value, gradient), value

    key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.epochs)
    chosen, counts = epoch_batches(key, rows, solver.batch_size, solver.sampling)
    sizes = jnp.sum(counts, axis=1, dtype=risk.dtype)
    # In a fixed order the short batch is always the same rows, which must then count no more than others.
    factors = (
        counts * (rows / (jnp.full_like(sizes, solver.batch_size) if solver.sampling == "cyclic" else sizes))[:, None]
    )
    iterates, values = lax.scan(jax.checkpoint(step, prevent_cse=False), state.iterates, (chosen, factors))
    objective = None
    if run.history is not None:
        params = trainer.params(trainer.current(iterates))
        objective = risk.mean_loss(risk.scores(params)) + risk.penalty_at(params)
    return close_epoch(
        task, trainer, run._replace(state=state._replace(iterates=iterates)), jnp.sum(values / factors[:, 0]), objective
    )


def close_epoch(task: Task, trainer: Trainer, run: Run, mean_loss: Array, objective: Array | None) -> Run:
    """Adapt the rate, validate and record. `mean_loss` is that of the epoch's batches."""
    state, best, history = run.state, run.best, run.history
    theta, pace = trainer.current(state.iterates), state.pace
    if pace is not None:
        pace = pace.after_epoch(lax.stop_gradient(mean_loss + trainer.regulariser.value(state.iterates.theta)))
    loss = None
    if task.validation is not None and best is not None:
        held_out, frame = task.validation.risk, task.validation.adopt(state.frame, state.origins)
        loss = held_out.mean_loss(held_out.scores(held_out.model.fold(trainer.joined(theta), frame)))
        best = select(loss < best.loss, Best(theta, loss, jnp.int32(0)), best._replace(since=best.since + 1))
    if history is not None:
        entry = History(objective, None, task.observe(trainer.params(theta)), loss)
        history = jax.tree.map(lambda old, new: old.at[run.epoch].set(new), history, entry)
    return Run(state._replace(epochs=state.epochs + 1, pace=pace), run.epoch + 1, run.valid, best, history)


def outcome(task: Task, trainer: Trainer, run: Run) -> tuple[Any, Any]:
    """The parameters that a run gives, and their halves if it splits them."""
    theta = trainer.current(run.state.iterates) if run.best is None else run.best.theta
    params = trainer.params(theta)
    if not task.solver.gives_halves:
        return params, None
    if not task.solver.splits(trainer.data.risk):
        return params, (jnp.maximum(params.coef, 0), jnp.maximum(-params.coef, 0))
    halves = (theta[0], theta[0]._replace(coef=theta[1]))
    return params, tuple(trainer.data.risk.model.fold(half, trainer.frame).coef for half in halves)


def status(run: Run, excess: Array, optimal: Array) -> Array:
    iterates = run.state.iterates
    code = jnp.where(optimal, Status.CONVERGED.value, Status.FINISHED.value)
    blown = iterates.diverged | ~(jnp.isfinite(excess) & (excess <= _WORSE * iterates.reference))
    return jnp.where(run.valid, jnp.where(blown, Status.DIVERGED.value, code), Status.INVALID_INPUT.value).astype(
        jnp.int32
    )


def _result(task: Task, lam: Array, trainer: Trainer, run: Run) -> Result:
    params, halves = outcome(task, trainer, run)
    with jax.default_matmul_precision("highest"):
        data, fixed, tol, key = lax.stop_gradient((trainer.data, params, task.tol, task.random_key()))
        problem, _ = build_objective(data, tol, key, task.held)
        point = problem.evaluate(problem.penalty.feasible(problem.unknowns(fixed)))
        verdict = problem.certify(point, jnp.array(Effort.LAST if data.risk.X.size <= _CHEAP else Effort.QUICK))
        report = problem.report(point)
    code = flag_unusable(status(run, point.value, verdict.optimal), lam)
    params, objective, dual = _with_derivatives(
        trainer.data.risk, params, report.objective, report.dual, is_failure(code)
    )
    diagnostics = (run.state.iterates.steps, verdict.residual, verdict.gap, verdict.culprit)
    return Result(params, objective, dual, None, code, *diagnostics, run.history, run.state, halves)


@jax.custom_jvp
def _with_derivatives(risk: Any, params: Any, objective: Array, dual: Array, failed: Array) -> tuple[Any, Array, Array]:
    """Gives the certificate's objective and dual the derivatives of the risk's own, and a failed run NaN."""
    return params, objective, dual


@_with_derivatives.defjvp
def _rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    def results(risk: Any, params: Any) -> tuple[Any, Array, Array]:
        scores = risk.scores(params)
        return params, risk.mean_loss(scores) + risk.penalty_at(params), -jax.grad(risk.mean_loss)(scores)

    failed, moves = primals[-1], jax.jvp(results, primals[:2], tangents[:2])[1]
    moves = jax.tree.map(lambda move: jnp.where(failed, nan_unless_zero(jnp.where(failed, move, 0)), move), moves)
    return _with_derivatives(*primals), moves
