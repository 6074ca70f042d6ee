"""Limited-memory BFGS."""

from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, stack_one
from jaxerm.core.component import Condition, static
from jaxerm.linalg.scalar import dot, write
from jaxerm.problem.objective import Objective, Point
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, Window, needs_smoothness, positive_integers
from jaxerm.solvers.line_search import line_search
from jaxerm.solvers.margins import past_margins
from jaxerm.solvers.preconditioner import Guess, common_factors, inverse_hessian


class _Memory(NamedTuple):
    """The last pairs of a step and its change of gradient, one a row, in a ring.

    Each of the usual two loops over the pairs is a solve with the triangle of products step_i . change_j, for i no
    later than j. Keeping that triangle's inverse makes them matrix products. A pair whose row of it is 0 is absent.
    """

    steps: Array
    changes: Array
    products: Array  # the triangle's diagonal
    inverse: Array
    size: Array  # of the first guess at the inverse Hessian, relative to the preconditioner's
    oldest: Array

    def ascent(self, gradient: Array, guess: Guess) -> Array:
        first = self.inverse @ dot(self.steps, gradient)
        rough = self.size * guess(gradient - first @ self.changes)
        return rough + ((self.products * first - dot(self.changes, rough)) @ self.inverse) @ self.steps

    def with_pair(self, step: Array, change: Array, metric: Array, guess: Guess, trusted: Array) -> _Memory:
        """The pair replaces the oldest, unless it shows no curvature. If they are not `trusted`, all are dropped."""
        product, energy = jnp.vdot(step, change), jnp.vdot(change, change / metric)
        curved = product > epsilon(step) * jnp.sqrt(energy) * jnp.sqrt(jnp.vdot(step, step * metric))
        curved &= jnp.isfinite(1 / product + 1 / energy)
        steps, changes = (
            write(rows, (self.oldest, 0), jnp.where(curved, row, 0)[None])
            for rows, row in ((self.steps, step), (self.changes, change))
        )
        new = jnp.arange(len(steps)) == self.oldest
        inverse = jnp.where(new[:, None] | new[None] | ~trusted, 0, self.inverse)
        column = (new - inverse @ dot(steps, change)) / product
        return _Memory(
            steps,
            changes,
            jnp.where(new & curved, product, self.products),
            jnp.where(new[None] & curved, column[:, None], inverse),
            jnp.where(curved, product / jnp.vdot(change, guess(change)), jnp.where(trusted, self.size, 1)),
            (self.oldest + 1) % len(steps),
        )


class _State(NamedTuple):
    memory: _Memory
    factors: Array | None


class LBFGS(Solver):
    """Limited-memory BFGS in scaled coordinates, for smooth objectives of any size.

    It remembers `memory` steps: by default 20 for a risk, and 10 for a program, whose gradient may cost less than they.
    """

    memory: int | None = static(default=None)

    proximal = needs_risk = False
    vectorises = self_contained = True

    def conditions(self) -> Iterable[Condition]:
        return positive_integers(self, "memory")

    def obstacles(self, risk: Risk) -> Iterable[str]:
        return needs_smoothness(risk)

    def bound(self, risk: Risk) -> Solver:
        return past_margins(self, risk)

    def init(self, problem: Objective, point: Point) -> _State:
        return _State(self._blank(problem, point), common_factors(problem))

    def _blank(self, problem: Objective, point: Point) -> _Memory:
        memory = self.memory or (10 if problem.opaque else 20)
        rows, square = (jnp.zeros((memory, width), point.x.dtype) for width in (len(point.x), memory))
        return _Memory(rows, rows, square[0], square, jnp.ones_like(point.value), jnp.int32(0))

    def step_window(self, problem: Objective, point: Point, state: _State, window: Window) -> tuple[Point, _State]:
        memory = lax.cond(window.tries == 0, lambda: self._blank(problem, point), lambda: state.memory)
        point, state = self.step(problem.at(window.lams[0]), point, state._replace(memory=memory))
        return stack_one(point), state

    def step(self, problem: Objective, point: Point, state: _State) -> tuple[Point, _State]:
        metric, gradient = problem.metric + problem.penalty.diagonal_curvature(point.x), problem.total_gradient(point)
        guess = inverse_hessian(problem, point, state.factors)
        ascent = state.memory.ascent(gradient, guess)
        uphill = jnp.vdot(ascent, gradient) > 0
        new, length = line_search(problem, point, point.x - jnp.where(uphill, ascent, gradient / metric))
        change = problem.total_gradient(new) - gradient
        memory = state.memory.with_pair(new.x - point.x, change, metric, guess, uphill & (length > 0))
        return new, state._replace(memory=memory)
