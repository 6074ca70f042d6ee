"""Many solves that advance at once."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import by_row, index, stack_one
from jaxerm.core.component import Condition, static
from jaxerm.core.lanes import when
from jaxerm.problem.objective import Point
from jaxerm.solvers.base import Solver, Window, positive_integers
from jaxerm.solvers.driver import over_window


class _Lanes(NamedTuple):
    lams: Array  # falling
    points: Point
    states: Any
    steps: Array


def _of_the_solver(name: str) -> Any:
    return property(lambda self: getattr(self.solver, name))


class Together(Solver):
    """A solver whose lanes step at once, so that their products with X are one matrix product. It suits an accelerator.

    The lanes are those of a `vmap`, such as folds or resamples, and `width` strengths of a path. As the strongest
    converge, weaker ones take their places, each starting from the weakest so far.
    """

    solver: Solver
    width: int = static(default=32)

    together = True

    def __post_init__(self) -> None:
        if not isinstance(self.solver, Solver) or self.solver.stochastic or self.solver.literal or self.solver.together:
            raise ValueError(
                f"Together takes a solver that chooses its own steps, such as solvers.FISTA(), but got {self.solver!r}."
            )

    max_steps, patience, random = map(_of_the_solver, ["max_steps", "patience", "random"])

    @property
    def name(self) -> str:
        return f"Together({self.solver.name})"

    def conditions(self) -> Iterable[Condition]:
        yield from self.solver.conditions()
        yield from positive_integers(self, "width")

    def obstacles(self, risk: Any) -> Iterable[str]:
        yield from self.solver.obstacles(risk)
        if not self.solver.vectorises:
            yield f"needs a solver made of matrix products, such as FISTA or Newton, but {self.solver.name} is not"

    def bound(self, risk: Any) -> Solver:
        return self._with(solver=self.solver.bound(risk))

    def lookahead(self, problem: Any, lanes: int) -> int:
        return max(self.solver.lookahead(problem, lanes), min(lanes, self.width))

    def _is_windowed(self, problem: Any, width: int) -> bool:
        """Whether the solver itself takes this many strengths a step."""
        return self.solver.lookahead(problem, width) == width

    def init_window(self, problem: Any, point: Point, width: int) -> Any:
        if self._is_windowed(problem, width):
            return self.solver.init_window(problem, point, width)
        first = (jnp.full((), jnp.inf, point.x.dtype), point, self.solver.init(problem, point))
        lams, points, states = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (width, *leaf.shape)), first)
        return _Lanes(lams, points, states, jnp.int32(0))

    def step_window(self, problem: Any, point: Point, state: Any, window: Window) -> tuple[Point, Any]:
        if self._is_windowed(problem, len(window.lams)):
            return self.solver.step_window(problem, point, state, window)
        source = jnp.minimum(jnp.sum(state.lams[None] > window.lams[:, None], axis=1), len(window.lams) - 1)
        points, states = index((state.points, state.states), source)
        spoiled = ~jnp.isfinite(points.value) & (state.lams[source] != window.lams)  # a failed lane seeds no other

        def renewed() -> tuple[Point, Any]:
            afresh = stack_one((point, self.solver.init(problem, point)))
            return jax.tree.map(lambda new, old: jnp.where(by_row(spoiled, old), new, old), afresh, (points, states))

        lanes = when(jnp.any(spoiled), renewed, (points, states))

        def step(lam: Array, point: Point, own: Any) -> tuple[Point, Any]:
            points, own = self.solver.step_window(problem, point, own, Window(lam[None], state.steps + 1, window.key))
            return index(points, 0), own

        points, states = over_window(step, window.lams, *lanes)
        return points, _Lanes(window.lams, points, states, state.steps + 1)
