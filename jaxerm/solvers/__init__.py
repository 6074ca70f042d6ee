"""Algorithms. Leave the choice to `minimize`, or pass one of these."""

from jaxerm.solvers.base import Solver
from jaxerm.solvers.coordinate_descent import CoordinateDescent
from jaxerm.solvers.direct import Direct
from jaxerm.solvers.fista import FISTA
from jaxerm.solvers.lbfgs import LBFGS
from jaxerm.solvers.newton import Newton

__all__ = ["FISTA", "LBFGS", "CoordinateDescent", "Direct", "Newton", "Solver"]
