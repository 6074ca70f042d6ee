"""A long direct call, as a loop over compiled chunks, so that it shows progress and Ctrl-C can stop it."""

import functools
import time
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxerm.core.component import Pytree
from jaxerm.core.progress import progress_bar
from jaxerm.solve.boundary import Mask, Output, engine_of, enter, leave
from jaxerm.solve.task import Task

_SECONDS = 0.5  # a chunk's aim
_SPEED = 2e9  # a guess at entries of X a second, which sizes the first chunk


def may_be_long(task: Task, lanes: int) -> bool:
    """Whether the call could take over a few seconds. A short one runs as one program, with less overhead."""
    risk, solver = task.data.risk, task.solver
    if risk.X.size < 10_000 and not solver.stochastic:
        return False
    steps = solver.epochs * 3 if solver.stochastic else min(int(task.max_steps), solver.patience * 5)
    return _work(task) * steps * (lanes if solver.stochastic else lanes**0.5) > 5 * _SPEED or risk.X.size > 10**8


def _work(task: Task) -> int:
    """Roughly that of one step or epoch, in entries of X."""
    risk = task.data.risk
    batches = len(risk.X) // task.solver.batch_size if task.solver.stochastic else 0
    return len(risk.X) * risk.unknowns // (1 if risk.model.linear else 10) + 3000 * batches + 10_000


def solve_in_chunks(task: Task, lams: Any, progress: bool | None, single: bool) -> Output:
    if task.data.rows is not None:  # JAX data is still to be moved
        task = jax.jit(Task.entered)(task)
    task, engine = jax.device_put(task), engine_of(task)
    lams, fixed, run = _begin(task, lams)
    budget, (done, total, over) = max(1, int(_SECONDS * _SPEED / _work(task))), engine.position(task, run)
    with progress_bar(total, type(task.solver).__name__, progress) as bar:
        while not over:
            started, before = time.perf_counter(), done
            run = _advance(task, fixed, run, np.int32(budget))
            done, _, over = engine.position(task, run)
            bar.update(max(done - before, 0))
            budget = int(np.clip(budget * _SECONDS / (time.perf_counter() - started), 1, min(4 * budget, 2**30)))
    return _conclude(task, fixed, run, lams, single=single)


class _Rows(Pytree):
    """Stands for X in what one program hands to the next, since returning an argument would copy it."""


def _with_rows(task: Task, fixed: Any) -> Any:
    def is_rows(node: Any) -> bool:
        return isinstance(node, _Rows)

    return jax.tree.map(lambda node: task.data.risk.X if is_rows(node) else node, fixed, is_leaf=is_rows)


@jax.jit
def _begin(task: Task, lams: Any) -> tuple[Array, Any, Any]:
    task, lams = enter(task, lams)
    fixed, run = engine_of(task).begin(task, lams)
    return lams, jax.tree.map(lambda leaf: _Rows() if leaf is task.data.risk.X else leaf, fixed), run


@functools.partial(jax.jit, donate_argnames="run")
def _advance(task: Task, fixed: Any, run: Any, budget: Array) -> Any:
    return engine_of(task).advance(task, _with_rows(task, fixed), run, budget)


@functools.partial(jax.jit, static_argnames="single")
def _conclude(task: Task, fixed: Any, run: Any, lams: Array, single: bool) -> Output:
    return leave(task, lams, engine_of(task).conclude(task, _with_rows(task, fixed), run, lams), single, mask=Mask.NONE)
