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
    change: Array  # in the objective
    trial: Array
    ceiling: Array  # the shortest length that was too long
    tries: Array


def line_search(problem: Objective, start: Point, target: Array, flat: float = 0.9) -> tuple[Point, Array]:
    """A point that is sufficiently lower on the line from `start` through `target`, and its step length.

    The target is tried first. The step shrinks while the objective is too high or infinite. With a smooth penalty it
    grows until the slope is `flat` times the first. An opaque objective or a margin may hide a sudden wall, so a step
    that is cut closes in on it by bisection. If nothing is lower, the result is the start, with length 0.
    """
    penalty, smooth, eps = problem.penalty, problem.penalty.penalty.smooth, epsilon(start.x)
    direction, start_penalty = target - start.x, penalty(start.x)
    noise = eps**0.5 * (jnp.abs(start.value) + jnp.abs(start_penalty)) + problem.noise
    probe = problem.ray(start, direction)
    first_slope = jnp.vdot(problem.total_gradient(start) if smooth else start.gradient, direction)

    def attempt(search: _Search) -> _Search:
        t = search.trial
        point, slope = probe(t, jnp.where(t == 1, target, start.x + t * direction))  # exact zeros and bounds
        slope += jnp.vdot(penalty.gradient(point.x), direction) if smooth else 0
        penalty_change = penalty(point.x) - start_penalty
        kinked_change = 0 if smooth else penalty_change - 4 * eps * jnp.abs(start_penalty)
        measured = point.value - start.value + penalty_change
        # The trapezoid rule on slopes gives a small change far better than a difference of values does.
        change = jnp.where(jnp.abs(measured) <= noise, t * (first_slope + slope) / 2 + kinked_change, measured)
        predicted = t * first_slope + kinked_change
        lower = change <= jnp.minimum(1e-4 * predicted, search.change)

        steep = smooth & (slope < flat * first_slope) & (first_slope < 0) & (t >= 1) & (t < 1e6)
        longer = t * jnp.where(slope > 0.75 * first_slope, first_slope / (first_slope - slope), 4)
        shorter = t * jnp.where(
            jnp.isfinite(change), jnp.clip(ratio(-predicted, 2 * (change - predicted)), 0.1, 0.5), 0.2
        )
        done = jnp.where(lower, ~steep | ((search.tries >= 2) & (slope > 0.9 * first_slope)), search.length > 0)
        trial, ceiling = jnp.where(lower, longer, shorter), jnp.where(lower, search.ceiling, t)
        kept = select(lower, (point, t, change), search[:3])
        if (problem.opaque and smooth) or problem.has_margin:
            bracketed = (kept[1] > 0) & (ceiling < jnp.inf)
            bent = slope >= 0.9 * first_slope - 0.1 * kinked_change / t
            close = (lower & bent) | (ceiling < (1.001 if problem.opaque else 1 + 4 * eps) * kept[1])
            trial, done = select(bracketed, ((kept[1] + ceiling) / 2, close), (trial, done))
        return _Search(*kept, trial, ceiling, jnp.where(done, _TRIALS, search.tries + 1))

    zero = jnp.zeros((), start.x.dtype)
    search = _Search(start, zero, zero, zero + 1, zero + jnp.inf, jnp.int32(0))
    search = lax.while_loop(lambda search: search.tries < _TRIALS, attempt, search)
    return problem.complete(start, search.point), search.length
