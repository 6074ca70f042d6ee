"""What the driver asks of a solver."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from jax import Array, lax

from jaxerm.core.arrays import stack_one
from jaxerm.core.component import Component
from jaxerm.problem.objective import Point
from jaxerm.problem.risk import Risk


class Window(NamedTuple):
    """The strengths that the driver wants solved next."""

    lams: Array
    tries: Array  # steps already spent on the first of them
    key: Array | None


class Solver(Component):
    """An algorithm. It only starts and steps: the driver owns the loop, stopping, status and history."""

    max_steps = 10_000  # the default limit
    patience = 200  # steps without progress that count as a stall
    random = False  # whether it needs a key

    def obstacles(self, risk: Risk) -> Iterable[str]:
        """Why it cannot serve this risk, each as "needs ..., but ..."."""
        return ()

    def init(self, problem: Any, point: Point) -> Any:
        """The state that the first step needs."""
        return None

    def step(self, problem: Any, point: Point, state: Any) -> tuple[Point, Any]:
        """The next point, from `problem.evaluate`, and the next state."""
        raise NotImplementedError

    def lookahead(self, problem: Any, lanes: int) -> int:
        """How many strengths of a path one step solves. They are then checked together, in matrix products."""
        return 1

    def step_window(self, problem: Any, point: Point, state: Any, window: Window) -> tuple[Point, Any]:
        """One point for each strength. Write this instead of `step` to carry work along a path."""
        problem = problem.at(window.lams[0])
        state = lax.cond(window.tries == 0, lambda: self.init(problem, point), lambda: state)
        point, state = self.step(problem, point, state)
        return stack_one(point), state

    def bound(self, problem: Any, point: Point, state: Any) -> Array | None:
        """A bound on how far the objective is above its minimum, if the solver has one at no cost."""
        return None


def needs_smooth_penalty(risk: Risk) -> Iterable[str]:
    if risk.penalty is not None and not risk.penalty.smooth:
        yield f"needs a smooth objective, but penalty={risk.penalty!r} has a kink or a bound"
