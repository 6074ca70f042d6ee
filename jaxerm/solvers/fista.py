"""Accelerated proximal gradient descent."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import select
from jaxerm.problem.objective import Objective, Point
from jaxerm.solvers.base import Solver


class _State(NamedTuple):
    previous: Array
    count: Array  # steps since the momentum was last dropped
    lipschitz: Array  # relative to the metric


class FISTA(Solver):
    """Accelerated proximal gradient descent in scaled coordinates, with backtracking and restarts.

    It serves any penalty, and needs only products with X.
    """

    max_steps = 100_000
    patience = 1000

    def init(self, problem: Objective, point: Point) -> _State:
        return _State(point.x, jnp.zeros_like(point.value), jnp.ones_like(point.value))

    def step(self, problem: Objective, point: Point, state: _State) -> tuple[Point, _State]:
        ahead = problem.evaluate(point.x + state.count / (state.count + 3) * (point.x - state.previous))
        inside = jnp.isfinite(ahead.value)
        ahead = select(inside, ahead, point)

        def attempt(carry: tuple[Point, Array, Array]) -> tuple[Point, Array, Array]:
            lipschitz = carry[1]
            step = 1 / (lipschitz * problem.metric)
            new = problem.evaluate(problem.penalty.prox(ahead.x - step * ahead.gradient, step))
            move = new.x - ahead.x
            # Tested on gradients, which keep their digits when the change of value has rounded away.
            short = jnp.isfinite(new.value) & (
                jnp.vdot(new.gradient - ahead.gradient, move) <= jnp.vdot(move, move / step)
            )
            return new, jnp.where(short, lipschitz, 2 * lipschitz), ~short & (lipschitz < 1e30)

        new, lipschitz, _ = lax.while_loop(
            lambda carry: carry[2], attempt, (ahead, 0.95 * state.lipschitz, jnp.array(True))
        )
        overshot = jnp.vdot((ahead.x - new.x) * problem.metric, new.x - point.x) > 0
        return new, _State(point.x, jnp.where(overshot | ~inside, 0, state.count + 1), jnp.maximum(lipschitz, 1e-30))
