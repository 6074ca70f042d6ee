"""Which solver serves a problem, and to what tolerance."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxerm.core.function import LibraryFunction
from jaxerm.core.platform import accelerated
from jaxerm.data.checks import enforce, on_host
from jaxerm.data.meshes import is_split
from jaxerm.problem.risk import Risk
from jaxerm.solvers import (
    FISTA,
    LBFGS,
    SGD,
    SMO,
    CoordinateDescent,
    Direct,
    InteriorPoint,
    KernelNewton,
    KernelRidge,
    Newton,
    Solver,
    Together,
)
from jaxerm.solvers.wide_newton import is_wide


def choose_solver(risk: Risk) -> Solver:
    """The fastest sound solver. On an accelerator, lanes advance together if it allows."""
    solver = _best_alone(risk)
    return Together(solver) if accelerated() and solver.vectorises and risk.model.linear else solver


def _best_alone(risk: Risk) -> Solver:
    if risk.model.has_kernel:
        return SMO() if risk.loss.piecewise_linear else KernelRidge() if risk.loss.quadratic else KernelNewton()
    if not risk.model.linear:
        return SGD(LibraryFunction("optax", "adam"))
    if risk.loss.piecewise_linear:
        for obstacle in InteriorPoint().obstacles(risk):
            raise ValueError(
                f"An exact fit with loss={risk.loss!r} {obstacle}. "
                "Use a smooth loss such as losses.Huber() or losses.SquaredHinge(), or pass solvers.SGD()."
            )
        return InteriorPoint()
    if not risk.loss.smooth:
        return SGD()
    rows, columns = risk.X.shape
    # A factorisation treats a sparse X as dense, which may cost as much as thousands of products.
    wasteful = getattr(risk.X, "sparse", False) and rows * columns * min(rows, columns) > 10**4 * risk.X.size + 10**9
    if wasteful and (risk.penalty is None or risk.penalty.smooth):
        return LBFGS() if accelerated() or (risk.outputs > 1 and not risk.loss.quadratic) else CoordinateDescent()
    ridge = risk.loss.quadratic and (risk.penalty is None or risk.penalty.quadratic)
    side = risk.X.shape[1] if is_split(risk.X) else min(risk.X.shape)  # a Gram matrix of rows would gather them
    if ridge and side <= 5000 and not any(Direct().obstacles(risk)):
        return Direct()
    if risk.penalty is None or risk.penalty.smooth:
        return Newton() if _repays_factorising(risk) else LBFGS()
    # Only a CPU is quick at scalar loops, but without convexity they also find lower stationary points.
    return FISTA() if accelerated() and risk.penalty.convex else CoordinateDescent()


def _repays_factorising(risk: Risk) -> bool:
    work = len(risk.X) ** 3 * risk.outputs if is_wide(risk) else risk.unknowns**3
    if risk.loss.has_margin:  # a thin one makes the Hessian too ill-conditioned for LBFGS
        return work <= 5000**3
    return work <= (1000 if is_wide(risk) else min(2000, max(500, 2 * risk.target.size))) ** 3


def checked_solver(risk: Risk, solver: Solver | None) -> Solver:
    """The solver that the user named, if it can serve, or else the one chosen."""
    if solver is None:
        return choose_solver(risk)

    def obstacles(solver: Solver) -> Iterable[str]:
        if not solver.shardable and is_split(risk.X):
            raise ValueError(f"solver={solver!r} needs all rows on one device, but they are sharded. Leave it out.")
        return solver.obstacles(risk)

    return admitted(solver, obstacles, lambda: choose_solver(risk))


def admitted(solver: Any, obstacles: Callable[[Solver], Iterable[str]], best: Callable[[], Solver]) -> Solver:
    """The user's solver, unless it has an obstacle. The error then names the `best`."""
    if not isinstance(solver, Solver):
        raise ValueError(f"solver must be a solver such as solvers.LBFGS(), or be left out, but is {solver!r}.")
    enforce(on_host(solver).conditions())
    for obstacle in obstacles(solver):
        raise ValueError(
            f"solver={solver!r} {obstacle}. Leave out `solver` to have one chosen, or pass solvers.{best()!r}."
        )
    return solver


def default_tol(risk: Risk, dtype: np.dtype) -> float:
    """Smooth problems get more digits, since Newton's last step makes them nearly free."""
    if not risk.model.keeps_precision:
        return 1e-3
    if dtype == np.float32:
        return 1e-5
    if risk.model.has_kernel:  # each digit costs products with the Gram matrix
        return 1e-9
    return 1e-10 if risk.penalty is None or risk.penalty.smooth else 1e-8
