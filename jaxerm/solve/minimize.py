"""The one entry point."""

from typing import Any

import numpy as np
from jax import Array

from jaxerm.data.precision import snapshot
from jaxerm.problem.fit import ConvergenceError, Fit
from jaxerm.problem.program.program import Program
from jaxerm.problem.risk import Risk
from jaxerm.problem.status import Status
from jaxerm.problem.stream import Stream
from jaxerm.solve.boundary import as_fit
from jaxerm.solve.choice import checked_solver
from jaxerm.solve.failure import raise_for_failure
from jaxerm.solve.greedy import solve_greedy
from jaxerm.solve.options import Options, make_task
from jaxerm.solve.profile import solve_with_shape
from jaxerm.solve.program.solve import solve_program
from jaxerm.solve.restate import is_restated, solve_restated
from jaxerm.solve.run import run_task
from jaxerm.solve.stand_in import is_worth_condensing, on_own_rows, stand_ins
from jaxerm.solve.streaming import solve_stream
from jaxerm.solve.task import Result, Task
from jaxerm.solvers import Solver


def minimize(
    problem: Risk | Program | Stream,
    solver: Solver | None = None,
    *,
    tol: Any = None,
    max_steps: Any = None,
    init: Any = None,
    key: Array | None = None,
    strict: bool = True,
    record: Any = False,
    validation: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Minimise a risk or a program. The call works under `jit`, `vmap` and `grad`, in any order.

    Args:
        problem: what to minimise.
        solver: by default the fastest sound one, which `fit.solver` names.
        tol: a bound on both the scaled residual and the gap, as a share of the null model's excess loss. By default
            1e-10 for a smooth objective and 1e-8 for others, 1e-5 in float32, and 1e-3 for a network. For a program it
            bounds the scaled residual, and is 1e-10, or 1e-6 in float32.
        max_steps: by default the solver's own limit.
        init: parameters to start from, or a fit. `SGD` goes on exactly where its fit stopped. A convex solve passes
            over a start that is far worse than the null model, unless you give a step size or `record`.
        key: for a model or solver that is random. By default a fixed one.
        strict: if False, a failed solve gives its last iterate and status, where it would raise or give NaN.
        record: True, or a function of the parameters. `fit.history` then holds the objective, and that function's
            values, after each step or epoch.
        validation: held-out rows, as a `Risk` or (X, y). `SGD` stops when their loss no longer falls, and gives the
            best parameters.
        progress: whether a direct call shows a bar. By default a long one does, on a terminal or in a notebook.

    Raises:
        ValueError: for bad input.
        ConvergenceError: if the solve fails, and is not under a transformation.

    >>> from jaxerm import penalties
    >>> fit = minimize(Risk([[-1.0], [1.0]], [0.0, 4.0], penalty=penalties.L1(0.5)))
    >>> fit.params.coef.round(6).tolist(), float(fit.params.intercept), fit.status.name
    ([1.5], 2.0, 'CONVERGED')
    """
    options = Options(tol, max_steps, init, key, strict, record, validation, progress)
    if isinstance(problem, Program):
        return solve_program(problem, solver, options)
    if isinstance(problem, Stream):
        return solve_stream(problem, solver, options)
    return solve_condensed(problem, None, solver, **options._asdict())[1]


def solve_condensed(risk: Risk, lams: Any, solver: Solver | None = None, **keywords: Any) -> tuple[Any, Fit]:
    """`solve_at`, on a few rows that stand in for the risk's own if those are many and it is least squares."""
    options = Options(**keywords)
    plain = isinstance(risk, Risk) and solver is None and options.init is None and options.record is False
    if not (plain and is_worth_condensing(risk, lams) and risk.precision(lams, options.tol, options.max_steps).host):
        return solve_at(risk, lams, solver, **keywords)
    try:
        lams, fit = solve_at(stand_ins(risk, None, allowed=True)(-1) or risk, lams, **keywords)
    except ConvergenceError as error:
        raise ConvergenceError(str(error), on_own_rows(error.fit, risk)) from None
    return lams, on_own_rows(fit, risk)


def solve_at(risk: Risk, lams: Any, solver: Solver | None = None, **keywords: Any) -> tuple[Any, Fit]:
    """The strengths and the fits at them. `lams` is a vector, a `Grid` that makes one, or None for a single fit."""
    if not isinstance(risk, Risk):
        raise ValueError(f"The problem must be an erm.Risk(X, y, ...), but is a {type(risk).__name__}.")
    options, risk, single = Options(**keywords), snapshot(risk), lams is None
    if single and getattr(risk.loss, "is_open", False):
        solve = lambda risk: solve_at(risk, None, solver, **keywords)[1]
        precision = risk.precision(options.tol, options.init, options.key)
        return np.reshape(0.0, 1) + risk.strength, solve_with_shape(risk, solve, precision, options.strict)
    if risk.model.greedy:
        return solve_greedy(risk, lams, solver, options, solve_at)
    if is_restated(risk, solver):
        return solve_restated(solve_at, risk, lams, solver, options)
    solver = checked_solver(risk, solver)
    if single:
        lams = risk.strength
    elif callable(lams) and (solver.stochastic or not risk.model.keeps_precision):
        raise ValueError("A default grid needs a linear model and a solver that converges. Pass lams.")
    task, precision = make_task(risk, lams, solver, options)
    if single and not precision.traced and options.record is False:
        task = task._with(solver=task.solver.hopeful(risk))

    output = run_task(task, lams, single, precision, options)
    if (thorough := _second_attempt(task, output.result)) is not None:
        output = run_task(task := thorough, lams, single, precision, options)
    fit = as_fit(risk, solver, output, precision)
    if not precision.traced:
        fit = fit.trimmed()
        raise_for_failure(risk, task, fit, output, options.strict)
    return output.lams, fit


def _second_attempt(task: Task, result: Result) -> Task | None:
    """A direct call first compiles only what usually suffices. If that fell short, this is the task with the rest."""
    if not task.held and task.solver.fallback is None:
        return None
    code = np.asarray(result.code)
    unfinished = (code == Status.STALLED) | (code == Status.MAX_STEPS)
    if not unfinished.any():
        return None
    if task.solver.fallback is not None:
        return task._with(solver=task.solver.fallback)
    lacks_only_a_certificate = np.any(unfinished & (np.asarray(result.residual) <= np.asarray(task.tol)))
    return task._with(held=False) if lacks_only_a_certificate else None  # a very weak penalty is as good as none
