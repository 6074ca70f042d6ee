"""Limited-memory BFGS."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp

from jaxerm.core.arrays import select
from jaxerm.core.component import Condition, static
from jaxerm.problem.objective import Objective, Point
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, needs_smoothness, positive_integers
from jaxerm.solvers.line_search import line_search


class LBFGS(Solver):
    """Limited-memory BFGS in scaled coordinates, for smooth objectives of any size. It remembers `memory` steps."""

    memory: int = static(default=20)

    def conditions(self) -> Iterable[Condition]:
        return positive_integers(self, "memory")

    def obstacles(self, risk: Risk) -> Iterable[str]:
        return needs_smoothness(risk)

    def _directions(self) -> Any:
        import optax  # slow to import, and most fits never need it

        return optax.scale_by_lbfgs(self.memory)

    def init(self, problem: Objective, point: Point) -> Any:
        return self._directions().init(point.x)

    def step(self, problem: Objective, point: Point, state: Any) -> tuple[Point, Any]:
        root = jnp.sqrt(problem.metric + problem.penalty.diagonal_curvature(point.x))
        # In these units the first step, which optax keeps within length 1, is a plain gradient step.
        size = jnp.max(problem.unit)
        gradient = problem.total_gradient(point) / (root * size)
        ascent, state = self._directions().update(gradient, state, point.x * root / size)
        uphill = jnp.vdot(ascent, gradient) > 0
        new, length = line_search(problem, point, point.x - jnp.where(uphill, ascent, gradient) * size / root)
        return new, select(uphill & (length > 0), state, self.init(problem, point))
