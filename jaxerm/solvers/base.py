"""What the driver asks of a solver."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

from jaxerm.core.arrays import stack_one
from jaxerm.core.component import Component, Condition
from jaxerm.problem.objective import Point
from jaxerm.problem.program.program import Program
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
    literal = False  # whether the user gave its step size
    stochastic = False  # whether it runs a set number of epochs instead of the driver's loop
    proximal = True  # whether its steps can cross a penalty's kinks and keep to its bounds
    takes_constraints = False  # those of a program
    self_contained = False  # whether it solves a small program with no call to a library
    together = False  # whether its lanes under a vmap advance at once
    vectorises = False  # whether it is made of matrix products, and so may be vmapped
    shardable = True  # whether X may be spread over devices

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def needs_risk(self) -> bool:
        """Whether it cannot serve a program. One that samples rows or has `obstacles` of its own is taken not to."""
        return self.random or self.stochastic or type(self).obstacles is not Solver.obstacles

    def obstacles(self, risk: Risk) -> Iterable[str]:
        """Why it cannot serve this risk, each as "needs ..., but ..."."""
        return needs_smooth_loss(risk)

    def bound(self, risk: Risk) -> Solver:
        """The solver with the defaults that depend on the risk filled in."""
        return self

    def hopeful(self, risk: Risk) -> Solver:
        """A variant that compiles less and is usually enough. A direct call can afford to try it first."""
        return self

    @property
    def fallback(self) -> Solver | None:
        """What takes over if a `hopeful` solver stalls."""
        return None

    def program_obstacles(self, program: Program) -> Iterable[str]:
        """`obstacles`, for a program."""
        if self.needs_risk:
            yield "needs a Risk, but the problem is a Program"
        if program.constrained and not self.takes_constraints:
            yield "needs a program with no constraints but its penalty, but this has inequalities or equalities"

    def bound_to_program(self, program: Program) -> Solver:
        """`bound`, for a program."""
        return self

    def init(self, problem: Any, point: Point) -> Any:
        """The state that the first step needs."""
        return None

    def init_window(self, problem: Any, point: Point, width: int) -> Any:
        """`init`, for a solver whose steps solve `width` strengths."""
        return self.init(problem, point)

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

    def gap_bound(self, problem: Any, point: Point, state: Any) -> Array | None:
        """A bound on how far the objective is above its minimum, if the solver has one at no cost."""
        return None


def of_the_inner(name: str) -> Any:
    """A property of a solver that wraps another."""
    return property(lambda self: getattr(self.inner, name))


def positive_rate(rate: Any) -> Iterable[Condition]:
    if rate is not None:
        yield Condition(
            "learning_rate", rate, np.ndim(rate) == 0 and (rate >= 0) & (rate < np.inf), "one finite number, at least 0"
        )


def positive_integers(solver: Solver, *names: str) -> Iterable[Condition]:
    for name in names:
        if (value := getattr(solver, name)) is not None:
            yield Condition(name, value, isinstance(value, int | np.integer) and value > 0, "a positive integer")


def needs_linear_model(risk: Risk) -> Iterable[str]:
    if not risk.model.linear:
        yield f"needs a linear model, but model={risk.model!r}"


def needs_matrix(unknowns: int) -> Iterable[str]:
    if unknowns > 10_000:
        yield f"needs a matrix with a row for each unknown, but there are {unknowns}"


def needs_smooth_loss(risk: Risk) -> Iterable[str]:
    if not risk.loss.smooth:
        yield f"needs a smooth loss, but loss={risk.loss!r} has a kink"


def needs_smoothness(risk: Risk) -> Iterable[str]:
    yield from needs_smooth_loss(risk)
    if risk.penalty is not None and not risk.penalty.smooth:
        yield f"needs a smooth objective, but penalty={risk.penalty!r} has a kink or a bound"
