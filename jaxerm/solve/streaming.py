"""Training on batches that arrive from Python, one compiled step each."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.arrays import stack_one
from jaxerm.core.progress import progress_bar
from jaxerm.data.precision import Precision, snapshot
from jaxerm.models.base import Frame
from jaxerm.problem.fit import Fit
from jaxerm.problem.network import loss_unit
from jaxerm.problem.prepared import Prepared
from jaxerm.problem.risk import Risk
from jaxerm.problem.stream import Stream
from jaxerm.solve import training
from jaxerm.solve.boundary import Mask, Output, as_fit, leave
from jaxerm.solve.choice import checked_solver
from jaxerm.solve.failure import raise_for_failure
from jaxerm.solve.options import Options, make_task, prepare
from jaxerm.solve.task import Result, Task
from jaxerm.solve.training import Run
from jaxerm.solvers import SGD, Solver
from jaxerm.solvers.stochastic.regulariser import Regulariser
from jaxerm.solvers.stochastic.trainer import Trainer


class BatchError(ValueError):
    """A batch was bad. `fit` holds the training so far, or is None if there was none."""

    fit: Fit | None = None


def solve_stream(stream: Stream, solver: Solver | None, options: Options) -> Fit:
    batches = stream.read()
    head = next(_checked(stream, batches, None, epoch=0), None)
    if head is None:
        raise BatchError("batches gave nothing. If it is a generator, it has been used up: make a new one.")
    first = snapshot(head)
    task, precision = make_task(first, first.strength, _stream_solver(stream, first, solver), options)
    if precision.traced:
        raise ValueError("Batches are read by Python, so this call cannot run under jit, vmap or grad.")
    session = _Session(stream, first, task, precision)
    try:
        session.train(itertools.chain([first], _checked(stream, batches, first, 0, start=1)), options.progress)
        output = session.output(measure=stream.repeats)
    except BatchError as error:
        error.fit = as_fit(first, task.solver, session.output(measure=False), precision).trimmed()
        error.add_note("The fit so far is this error's `fit`. Pass it as init= to go on.")
        raise
    fit = as_fit(first, task.solver, output, precision).trimmed()
    raise_for_failure(first, task, fit, output, options.strict)
    return fit


def _stream_solver(stream: Stream, first: Risk, solver: Solver | None) -> SGD:
    solver = checked_solver(first, SGD() if solver is None and first.model.linear else solver)
    if not isinstance(solver, SGD):
        raise ValueError(f"solver={solver!r} needs all rows at once, but they come in batches. Use solvers.SGD.")
    if solver.batch_size is not None or solver.sampling != "shuffle":
        raise ValueError("Each batch is one step, in the order given. Leave out batch_size and sampling.")
    if first.model.linear and first.model.standardize:  # type: ignore[attr-defined]
        raise ValueError("standardize=True needs the columns' variances, which batches do not give. Scale them first.")
    if not stream.repeats and (solver.epochs or 1) > 1:
        raise ValueError(
            f"batches is an iterator, which is exhausted after one epoch, but epochs={solver.epochs}. "
            "Pass a function that makes a new one, or a list or loader."
        )
    return solver._with(epochs=solver.epochs or (10 if stream.repeats else 1), batch_size=len(first.X))


def _checked(stream: Stream, batches: Iterator[Any], like: Risk | None, epoch: int, start: int = 0) -> Iterator[Risk]:
    for position, batch in enumerate(batches, start):
        try:
            yield stream.as_risk(batch, like)
        except ValueError as error:
            raise BatchError(f"In batch {position} of epoch {epoch}: {error}") from None


class _Session:
    """The run so far. It is kept here so that an error can hand it over."""

    def __init__(self, stream: Stream, first: Risk, task: Task, precision: Precision) -> None:
        self.stream, self.first, self.task, self.precision = stream, first, task, precision
        self.lam = precision.cast(first.strength)
        self.run = precision.run(_start, task, self.lam)
        self.weight = self.rows = 0.0

    def train(self, batches: Iterator[Risk], progress: bool | None) -> None:
        with progress_bar(None, type(self.task.solver).__name__, progress) as bar:
            for epoch in range(self.task.solver.epochs):
                loss = rows = 0.0
                for risk in self._pass(epoch) if epoch else batches:
                    data, weight = self._padded(risk)
                    self.weight, self.rows = self.weight + weight, self.rows + len(risk.X)
                    factor = self.precision.cast(weight / len(self.first.X) / (self.weight / self.rows))
                    self.run, value = self.precision.run(_step, self.task._with(data=data), self.lam, self.run, factor)
                    loss, rows = loss + float(value), rows + float(factor)
                    bar.update()
                    if self.run.state.iterates.diverged:
                        return
                self.run = self.precision.run(_close, self.task, self.lam, self.run, self.precision.cast(loss / rows))
                if not training.is_live(self.task, self.run):
                    return

    def output(self, measure: bool) -> Output:
        """With `measure`, one more pass finds the true objective and residual."""
        totals, total_weight = None, 0.0
        if measure and not self.run.state.iterates.diverged:
            for risk in self._pass(int(self.run.epoch)):
                data, weight = self._padded(risk)
                total_weight += weight
                share = self.precision.cast(weight / total_weight)
                totals = self.precision.run(_measure, self.task._with(data=data), self.lam, self.run, totals, share)
        return self.precision.run(_conclude, self.task, self.lam, self.run, totals)

    def _pass(self, epoch: int) -> Iterator[Risk]:
        empty = True
        for risk in _checked(self.stream, self.stream.read(), self.first, epoch):
            empty = False
            yield risk
        if empty:
            raise BatchError(f"batches gave nothing in epoch {epoch}: it is exhausted. It must start anew each time.")

    def _padded(self, risk: Risk) -> tuple[Prepared, float]:
        """The batch with absent rows added, so that few sizes are compiled, and its total weight."""
        rows, size = len(risk.X), len(self.first.X)
        size *= 2 ** max(0, int(np.ceil(np.log2(rows / size))))
        weights = np.ones(rows) if risk.weights is None else risk.weights
        if rows < size:
            again = np.minimum(np.arange(size), rows - 1)
            risk = risk._with(
                X=risk.X[again], target=risk.target[again], offset=None if risk.offset is None else risk.offset[again]
            )
        risk = risk._with(weights=np.pad(weights, (0, size - rows)), model=self.first.model, loss=self.first.loss)
        return prepare(risk, self.task.solver, self.precision), float(weights.sum())


def _trainer(task: Task, lam: Array, run: Run) -> Trainer:
    data = task.at(lam)
    return Trainer.of(data, task.solver, run.state, Frame() if data.risk.model.linear else run.state.frame)


@jax.jit
def _start(task: Task, lam: Array) -> Run:
    return training.start_run(task, lam, endless=True)


@jax.jit
def _step(task: Task, lam: Array, run: Run, factor: Array) -> tuple[Run, Array]:
    trainer, state = _trainer(task, lam, run), run.state
    key = training.dropout_key(state, state.iterates)
    value, gradient = trainer.batch_loss(state.iterates.theta, slice(None), factor, key)
    return run._replace(state=state._replace(iterates=trainer.step(state.iterates, state.pace, value, gradient))), value


@jax.jit
def _close(task: Task, lam: Array, run: Run, mean_loss: Array) -> Run:
    trainer = _trainer(task, lam, run)
    objective = mean_loss + trainer.regulariser.value(trainer.current(run.state.iterates))
    return training.close_epoch(task, trainer, run, mean_loss, objective)


def _theta(trainer: Trainer, run: Run) -> Any:
    return trainer.current(run.state.iterates) if run.best is None else run.best.theta


@jax.jit
def _measure(task: Task, lam: Array, run: Run, totals: Any, share: Array) -> Any:
    """The running means of the loss, its excess and its gradient."""
    trainer = _trainer(task, lam, run)
    risk, theta = trainer.data.risk, _theta(trainer, run)
    new = (risk.mean_loss(risk.scores(trainer.params(theta))), *trainer.batch_loss(theta, slice(None), 1.0, None))
    return new if totals is None else jax.tree.map(lambda old, new: old + share * (new - old), totals, new)


@jax.jit
def _conclude(task: Task, lam: Array, run: Run, totals: Any) -> Output:
    trainer, nan = _trainer(task, lam, run), jnp.full((), jnp.nan, lam.dtype)
    params, halves = training.outcome(task, trainer, run)
    objective, excess, residual = nan, jnp.zeros_like(nan), nan
    if totals is not None:
        theta, (loss, excess, gradient) = _theta(trainer, run), totals
        whole = Regulariser.of(
            trainer.data.risk.penalty, trainer.regulariser.units, True, False, task.solver.splits(trainer.data.risk)
        )
        objective = loss + whole.value(theta)
        # A proximal gradient step in the training frame, beside the root of the loss's size at the start.
        step = loss_unit(trainer.frame)
        moved = whole.prox(jax.tree.map(lambda leaf, slope: leaf - step * slope, theta, gradient), jnp.asarray(step))
        residual = jnp.max(
            jnp.array([jnp.max(jnp.abs(a - b)) for a, b in zip(*map(jax.tree.leaves, (theta, moved)), strict=True)])
        )
    # Without all rows at once no certificate can be made, so the fit never claims to have converged.
    code = training.status(run, excess, jnp.array(False))
    result = Result(
        params,
        objective,
        None,
        None,
        code,
        run.state.iterates.steps,
        residual,
        nan,
        jnp.int32(0),
        run.history,
        run.state,
        halves,
    )
    return leave(task, lam[None], stack_one(result), single=True, mask=Mask.NONE)
