"""`minimize` for a program."""

from typing import Any

import numpy as np

from jaxerm.core.function import Staged
from jaxerm.core.platform import accelerated
from jaxerm.data.precision import Precision, snapshot
from jaxerm.problem.fit import Fit
from jaxerm.problem.program.fit import ProgramFit
from jaxerm.problem.program.program import Program
from jaxerm.solve.boundary import Output
from jaxerm.solve.choice import admitted
from jaxerm.solve.options import Options, limits
from jaxerm.solve.program.failure import raise_for_failure
from jaxerm.solve.program.task import ProgramTask
from jaxerm.solve.run import run_task
from jaxerm.solvers import AugmentedLagrangian, InteriorPoint, Solver
from jaxerm.solvers.augmented_lagrangian import descent_solver
from jaxerm.solvers.faces import with_faces

_DENSE = 1000**3 * 4  # multiplications in a step of the interior point method


def choose_solver(program: Program) -> Solver:
    if not program.constrained:
        return descent_solver(program, dense=50)
    unknowns = program.unknowns
    if unknowns**2 * (unknowns + sum(program.counts)) <= _DENSE and not any(InteriorPoint().program_obstacles(program)):
        return InteriorPoint() if program.convex else AugmentedLagrangian()
    return AugmentedLagrangian()


def checked_solver(program: Program, solver: Solver | None) -> Solver:
    if solver is None:
        return choose_solver(program)
    return admitted(solver, lambda solver: solver.program_obstacles(program), lambda: choose_solver(program))


def default_tol(dtype: np.dtype) -> float:
    return 1e-10 if dtype == np.float64 else 1e-6


def solve_program(program: Program, solver: Solver | None, options: Options) -> ProgramFit:
    program = snapshot(program)
    task, precision = make_task(program, checked_solver(program, solver), options)
    output = run_task(task, program.strength, True, precision, options)
    fit = _as_fit(output, task.solver)
    if not precision.traced:
        fit = fit.trimmed()  # type: ignore[assignment]
        raise_for_failure(program, task, fit, output.result.culprit, options.strict)
    return fit


def make_task(program: Program, solver: Solver, options: Options) -> tuple[ProgramTask, Precision]:
    if options.validation is not None:
        raise ValueError("validation= needs held-out rows, which a Program does not have. Leave it out.")
    init = options.init
    if init is not None:
        x, dual = (init.params, init.dual) if isinstance(init, Fit) else (init, (None, None))
        init = program.checked_params("init", x), program.checked_dual("init.dual", dual)
    observer = snapshot(Staged(options.record, program.x0)) if callable(options.record) else None
    solver = with_faces(solver, program).bound_to_program(program)
    precision = program.precision(solver, init, observer, options.tol, options.max_steps)
    tol, max_steps, recorded = limits(solver, options, default_tol(precision.dtype))
    data, (solver, tol, init) = program.with_strength(None).cast(precision), precision.cast((solver, tol, init))
    return ProgramTask(data, solver, tol, max_steps, init, None, observer, recorded, accelerated()), precision


def _as_fit(output: Output, solver: Solver) -> ProgramFit:
    own = {name: value for name, value in output.result._asdict().items() if name not in ("x", "culprit")}
    absent: dict[str, Any] = dict.fromkeys(["anchor", "model", "loss", "labels"])
    return ProgramFit(**own, **absent, row_shape=(), score_shape=(), solver=solver.name, has_offset=False)
