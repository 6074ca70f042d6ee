"""Empirical risk minimisation on JAX. A learning problem is a value, and `minimize` solves it."""

from jaxerm import families, losses, models, penalties, solvers
from jaxerm.problem.fit import ConvergenceError, Fit
from jaxerm.problem.kkt import kkt
from jaxerm.problem.risk import Risk
from jaxerm.problem.status import Status
from jaxerm.selection.path import Path, path
from jaxerm.solve.minimize import minimize

__all__ = [
    "ConvergenceError",
    "Fit",
    "Path",
    "Risk",
    "Status",
    "families",
    "kkt",
    "losses",
    "minimize",
    "models",
    "path",
    "penalties",
    "solvers",
]
