"""The augmented Lagrangian of a program, as an objective that has no constraints but its penalty's."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.problem.empirical import Report
from jaxerm.problem.objective import Point, Verdict
from jaxerm.problem.program.objective import ProgramObjective
from jaxerm.problem.program.opaque import OpaqueObjective
from jaxerm.problem.program.optimality import least_gradient, stationarity

_FAR = 1e4  # times the size of x, beyond which it is time to ask whether this is only running from the constraints


class Augmented(OpaqueObjective):
    """f + sum_i (y_i + weights_i * c_i / 2) * c_i, where an inequality's c_i is at least -y_i / weights_i.

    A point's `scores` are those c_i, which all vanish at a solution of the program.
    """

    outer: ProgramObjective
    centre: Point  # where the solve starts, with the multipliers y
    weights: Array

    @classmethod
    def of(cls, outer: ProgramObjective, centre: Point, weights: Array) -> Augmented:
        return cls(outer.penalty, outer.metric, outer.unit, outer.scale, outer.tol, outer, centre, weights)

    @property
    def noise(self) -> Array:
        return self.outer.noise + 10 * jnp.vdot(jnp.abs(self.centre.scores.multipliers), self.outer.survey.scales.grain)

    def shifts(self, constraints: Array) -> Array:
        least = -self.centre.scores.multipliers / self.weights
        return jnp.where(self.outer.program.one_sided & (constraints <= least), least, constraints)

    def multipliers(self, shifts: Array) -> Array:
        """Those with which the Lagrangian has this objective's gradient."""
        old = self.centre.scores.multipliers
        return jnp.where(self.outer.program.one_sided & (shifts <= -old / self.weights), 0, old + self.weights * shifts)

    def evaluate(self, x: Array) -> Point:
        def value(x: Array) -> tuple[Array, Array]:
            objective, constraints = self.outer.program(x)
            shifts = self.shifts(constraints)
            return objective + jnp.vdot(self.centre.scores.multipliers + self.weights * shifts / 2, shifts), shifts

        (total, shifts), gradient = jax.value_and_grad(value, has_aux=True)(x)
        return Point(x, total, gradient, shifts)

    def distance(self, shifts: Array) -> Array:
        """In the metric, to the furthest constraint that is not yet met."""
        scales = self.outer.survey.scales
        unmet = jnp.abs(shifts) > scales.grain + self.tol * scales.span / 2
        return jnp.max(jnp.where(unmet, jnp.abs(shifts) / scales.reach, 0), initial=0)

    def certify(self, point: Point, effort: Array, bound: Array | None = None) -> Verdict:
        """A point need be no nearer to stationary than the next multipliers will be to optimal."""
        scales = self.outer.survey.scales
        residual = jnp.max(stationarity(self.penalty, point, scales))
        slope = jnp.max(jnp.abs(least_gradient(self.penalty, point, scales)) / jnp.sqrt(self.metric))
        # The weights magnify the rounding of the constraints that are in play.
        rounding = jnp.max(
            jnp.where(self.multipliers(point.scores) == 0, 0, self.weights * scales.grain * scales.reach), initial=0
        )
        near = (residual <= self.tol / 2) | (slope <= jnp.maximum(self.distance(point.scores) / 100, rounding / 4))
        far = jnp.max(jnp.abs(point.x)) > _FAR * jnp.maximum(jnp.max(jnp.abs(self.centre.x)), 1)
        return Verdict(residual, residual, near & ~far, far | (point.value == -jnp.inf), jnp.int32(0))

    def report(self, point: Point) -> Report:
        return Report(point.x, point.value, point.scores)
