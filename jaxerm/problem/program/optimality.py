"""The Karush-Kuhn-Tucker conditions of a program, and the multipliers that come nearest to meeting them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon
from jaxerm.linalg.conjugate import Solution, conjugate_gradient
from jaxerm.penalties.flat import FlatPenalty
from jaxerm.problem.objective import Point
from jaxerm.problem.program.flat import FlatProgram
from jaxerm.problem.program.scales import Scales


class Violations(NamedTuple):
    """Of each condition, for each unknown or constraint, in its own scale and beyond what rounding explains."""

    stationarity: Array
    primal_feasibility: Array
    dual_feasibility: Array
    complementary_slackness: Array

    @classmethod
    def of(cls, program: FlatProgram, penalty: FlatPenalty, point: Point, scales: Scales) -> Violations:
        values, multipliers = point.scores
        distance, pull = _beyond(values, scales.grain, scales.span), jnp.abs(multipliers) * scales.influence
        return cls(
            stationarity(penalty, point, scales),
            jnp.where(program.one_sided & (values <= 0), 0, distance),
            jnp.where(program.one_sided & (multipliers < 0), pull, 0),
            jnp.where(program.one_sided, jnp.minimum(distance, pull), 0),
        )

    @property
    def largest(self) -> Array:
        return jnp.max(jnp.concatenate(self))


def stationarity(penalty: FlatPenalty, point: Point, scales: Scales) -> Array:
    return _beyond(least_gradient(penalty, point, scales), scales.blur, scales.unit)


def least_gradient(penalty: FlatPenalty, point: Point, scales: Scales) -> Array:
    """The gradient with the penalty's. At a kink or a bound, that which gives the proximal gradient step."""
    if penalty.penalty.smooth:
        return point.gradient + penalty.gradient(point.x)
    stiffness = jnp.where(scales.unit > 0, scales.unit / scales.length, scales.metric)
    penalty = penalty.tangent(point.x, point.gradient, stiffness)
    return (point.x - penalty.prox(point.x - point.gradient / stiffness, 1 / stiffness)) * stiffness


def _beyond(values: Array, rounding: Array, unit: Array) -> Array:
    left = jnp.abs(values) - rounding
    return jnp.where(left <= 0, 0, left / unit)


def best_multipliers(
    program: FlatProgram, penalty: FlatPenalty, point: Point, active: Array, scales: Scales, limit: int
) -> Array:
    """The point's multipliers, with the `active` ones changed to make the Lagrangian's gradient least."""
    x, weights = point.x, jnp.where(active, scales.reach**-2, 0)
    inverse = jnp.where(penalty.face(x).moving, 1 / scales.metric, 0)
    _, tilt = jax.linearize(lambda x: program(x)[1], x)
    right = -tilt(inverse * (point.gradient + penalty.gradient(x)))
    enough = epsilon(x) ** 1.5 * jnp.vdot(right, weights * right)
    change = conjugate_gradient(
        lambda change: (tilt(inverse * program.pull(x, change)), None),
        Solution(jnp.zeros_like(right), right, None),
        lambda left: weights * left,
        lambda now: jnp.vdot(now.residual, weights * now.residual) > enough,
        limit,
    ).x
    return point.scores.multipliers + change
