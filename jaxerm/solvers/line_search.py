"""The line search that second-order solvers share. It keeps working where the objective's changes round away."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio, select
from jaxerm.problem.objective import Objective, Point

_TRIALS = 50


class _Search(NamedTuple):
    point: Point  # the best so far
    length: Array  # its step length, or 0
    trial: Array
    count: Array


def line_search(problem: Objective, start: Point, target: Array) -> tuple[Point, Array]:
    """A point that is sufficiently lower on the line from `start` through `target`, and its step length.

    The target is tried first. The step shrinks while the objective is too high or infinite. With a smooth penalty it
    grows while the slope stays steep. If nothing is lower, the result is the start, with length 0.
    """
    penalty, smooth, eps = problem.penalty, problem.penalty.penalty.smooth, epsilon(start.x)
    direction, start_penalty = target - start.x, penalty(start.x)
    noise = eps**0.5 * (jnp.abs(start.value) + jnp.abs(start_penalty))

    def slope(point: Point) -> Array:
        return jnp.vdot(problem.total_gradient(point) if smooth else point.gradient, direction)

    def attempt(search: _Search) -> _Search:
        t = search.trial
        point = problem.evaluate(jnp.where(t == 1, target, start.x + t * direction))  # exact zeros and bounds
        penalty_change = penalty(point.x) - start_penalty
        kinked_change = 0 if smooth else penalty_change - 4 * eps * jnp.abs(start_penalty)
        measured = point.value - start.value + penalty_change
        # The trapezoid rule on slopes gives a small change far better than a difference of values does.
        change = jnp.where(jnp.abs(measured) <= noise, t * (slope(start) + slope(point)) / 2 + kinked_change, measured)
        predicted = t * slope(start) + kinked_change
        lower = change <= 1e-4 * jnp.minimum(predicted, 0)

        steep = smooth & (slope(point) < 0.9 * slope(start)) & (slope(start) < 0) & (t >= 1) & (t < 1e6)
        parabola = ratio(-predicted, 2 * (change - predicted))
        shorter = t * jnp.where(jnp.isfinite(change), jnp.clip(parabola, 0.1, 0.5), 0.2)
        done = jnp.where(lower, ~steep, search.length > 0)
        kept = select(lower, (point, t), (search.point, search.length))
        return _Search(*kept, jnp.where(lower, 4 * t, shorter), jnp.where(done, _TRIALS, search.count + 1))

    zero = jnp.zeros((), start.x.dtype)
    search = lax.while_loop(
        lambda search: search.count < _TRIALS, attempt, _Search(start, zero, zero + 1, jnp.int32(0))
    )
    return search.point, search.length
