"""A convex program as the interior point method sees it.

An iterate holds x and the equalities' multipliers, and a pair for each inequality and then for each lower and upper
bound. Each multiplier's step is held back very slightly, as in the proximal method of multipliers. That leaves the
solution as it is, and keeps the Newton system definite when constraints are redundant or leave no interior.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, select
from jaxerm.core.lanes import when
from jaxerm.linalg.cholesky import Cholesky
from jaxerm.linalg.elimination import InverseFactor
from jaxerm.linalg.scalar import dot
from jaxerm.penalties import Penalty
from jaxerm.problem.barrier import Iterate, Newton, Step
from jaxerm.problem.objective import Point
from jaxerm.problem.program.flat import dense_jacobian, is_finite
from jaxerm.problem.program.objective import ProgramObjective

_CUTS = 40


def is_box(term: Penalty) -> bool:
    return term.constraint and term.separable


class BarrierObjective(ProgramObjective):
    """A program's objective, with the methods of a `Barrier`."""

    @property
    def _bounds(self) -> Array:
        """The lower and the upper bounds, as two rows. There are no rows if the penalty has no box."""
        if not any(map(is_box, self.penalty.penalty.terms)):
            return jnp.zeros((0, len(self.metric)), self.metric.dtype)
        return jnp.stack([self.penalty.feasible(jnp.full_like(self.metric, end)) for end in (-jnp.inf, jnp.inf)])

    @property
    def _fixed(self) -> Array:
        return self._bounds[0] == self._bounds[1] if len(self._bounds) else jnp.zeros(len(self.metric), bool)

    @property
    def _present(self) -> Array:
        """Which pairs are."""
        walls = jnp.isfinite(self._bounds) & ~self._fixed[None]
        return jnp.concatenate([jnp.ones(self.program.program.counts.inequalities, bool), walls.ravel()])

    def _outward(self, rows: Array) -> Array:
        """A value for each bound, with the sign of its constraint's gradient."""
        return jnp.array([-1, 1], rows.dtype)[: len(self._bounds), None] * rows

    def _split(self, pairs: Array) -> tuple[Array, Array]:
        """A value for each pair, as those of the inequalities and those of the bounds."""
        count = self.program.program.counts.inequalities
        return pairs[:count], pairs[count:].reshape(self._bounds.shape)

    def _sides(self, x: Array, constraints: Array) -> Array:
        """The value of each pair's constraint."""
        inequalities = constraints[: self.program.program.counts.inequalities]
        return jnp.concatenate([inequalities, self._outward(x[None] - self._bounds).ravel()])

    @property
    def _reaches(self) -> Array:
        inequalities = self.survey.scales.reach[: self.program.program.counts.inequalities]
        return jnp.concatenate([inequalities, jnp.tile(lax.rsqrt(self.metric), len(self._bounds))])

    def _multipliers(self, iterate: Iterate) -> Array:
        return jnp.concatenate([self._split(iterate.multiplier)[0], iterate.free[1]])

    def _lagrangian(self, x: Array, multipliers: Array) -> Array:
        smooth = [term(x) for term in self.penalty.penalty.terms if not term.constraint]
        return self.program.lagrangian(x, multipliers) + sum(smooth)

    def interior(self, point: Point) -> Iterate:
        """Slacks and multipliers are as large, in the metric, as the way that x may have to go."""
        root, reach, count = jnp.sqrt(self.metric), self.survey.scales.reach, self.program.program.counts.inequalities
        excess = self.program.excess(point.scores.values) / reach
        way = jnp.max(jnp.concatenate([jnp.abs(self.total_gradient(point)) / root, excess]))
        way = jnp.where(way > 0, way, jnp.max(root * self.survey.scales.room) / 10)
        x, constraints = point.x, point.scores.values
        if len(bounds := self._bounds):
            margin = jnp.minimum(way / root, (bounds[1] - bounds[0]) / 4)
            x = jnp.clip(x, bounds[0] + margin, bounds[1] - margin)
            constraints = self.program(x)[1]
        slack = -self._sides(x, constraints)
        slack = slack.at[:count].max(way * reach[:count])
        slack = jnp.where(self._present, slack, 1)
        return Iterate((x, jnp.zeros_like(reach[count:])), slack, jnp.where(self._present, way**2 / slack, 1))

    def centring(self, iterate: Iterate) -> tuple[Array, Array]:
        return self._present.astype(self.tol.dtype), epsilon(self.tol) ** 3 * self.survey.scales.size

    def newton(self, iterate: Iterate) -> Newton:
        (x, _), slack, multiplier = iterate
        multipliers, present, fixed = self._multipliers(iterate), self._present, self._fixed
        eps, reach, count = epsilon(x), self.survey.scales.reach, self.program.program.counts.inequalities

        point, (hessian, normals) = self.program.point(x, multipliers), self.program.second_order(x, multipliers)
        gradient, constraints = point.gradient, point.scores.values
        if self.program.program.penalty is not None and not all(map(is_box, self.penalty.penalty.terms)):
            gradient, hessian = self.total_gradient(point), hessian + dense_jacobian(self.penalty.gradient, x)
        missed = jnp.where(present, self._sides(x, constraints) + slack, 0)
        gradient += jnp.sum(self._outward(self._split(jnp.where(present, multiplier, 0))[1]), axis=0)

        # Multipliers that far outweigh the objective are held back less, so that they can prove infeasibility.
        pull = jnp.max(jnp.abs(multipliers) * reach, initial=0) / jnp.max(
            jnp.sqrt(self.metric) * self.survey.scales.room
        )
        hold = eps**0.65 * reach**2 / jnp.maximum(pull, 1)
        gives = self._split(slack / multiplier)
        weights = 1 / (jnp.pad(gives[0], (0, len(reach) - count)) + hold)
        wall_weights = jnp.where(self._split(present)[1], 1 / gives[1], 0)
        matrix = hessian + self.program.gram(normals, weights)
        matrix += jnp.diag(jnp.sum(wall_weights, axis=0) + eps**0.8 * self.metric)
        matrix = jnp.where(fixed[:, None] | fixed[None], 0, matrix) if len(self._bounds) else matrix
        factor = _definite(matrix, InverseFactor if self.program.quadratic else Cholesky)

        def direction(change: Array) -> Iterate:
            rows, walls = self._split(missed + change / multiplier)
            rows = jnp.concatenate([rows, constraints[count:]])
            right = gradient + dot(normals, weights * rows) + jnp.sum(self._outward(wall_weights * walls), axis=0)
            move = -factor.solve(jnp.where(fixed, 0, right))
            turn = weights * (move @ normals + rows)
            turns = jnp.concatenate([turn[:count], (wall_weights * (self._outward(move[None]) + walls)).ravel()])
            return Iterate((move, turn[count:]), (change - slack * turns) / multiplier, turns)

        return direction

    def moved(self, iterate: Iterate, step: Step) -> Iterate:
        if not (self.program.quadratic and all(term.quadratic or is_box(term) for term in self.penalty.penalty.terms)):
            step = step._replace(length=self._safe_length(iterate, step))
        new = select(step.length > 0, iterate.plus(step.length, step.direction), iterate)
        return new._replace(free=(self.penalty.feasible(new.free[0]), new.free[1]))

    def _safe_length(self, iterate: Iterate, step: Step) -> Array:
        """The step is cut until the functions are finite, and bend not much more than Newton's model has them."""
        (x, _), (move, _), multipliers = iterate.free, step.direction.free, self._multipliers(iterate)
        target = self._multipliers(iterate.plus(step.length, step.direction))
        weights = jnp.where(self.program.one_sided, jnp.maximum(multipliers, target), 0)

        def along(t: Array, weights: Array) -> Array:
            return self._lagrangian(x + t * move, weights)

        zero = jnp.zeros_like(step.length)
        value, slope = jax.jvp(lambda t: along(t, weights), (zero,), (zero + 1,))
        bend = jax.jacfwd(jax.jacfwd(along))(zero, multipliers)
        gap = jnp.vdot(iterate.slack * self._present, iterate.multiplier)
        allowed = self.noise + epsilon(x) ** 0.5 * jnp.abs(value)

        def too_long(state: tuple[Array, Array]) -> Array:
            t, count = state
            rise = self._lagrangian(self.penalty.feasible(x + t * move), weights) - value - t * slope
            return ~(jnp.abs(rise) <= t * (0.75 * jnp.abs(bend) + gap) + allowed) & (count < _CUTS)

        length, count = lax.while_loop(
            too_long,
            lambda state: (state[0] / jnp.where(state[1] < 4, 2, 8), state[1] + 1),
            (step.length, jnp.int32(0)),
        )
        return jnp.where(count < _CUTS, length, 0)

    def point_at(self, iterate: Iterate) -> Point:
        """Of each pair, the one that is smaller in the metric is taken to be exactly 0."""
        x, active = iterate.free[0], self._present & (iterate.multiplier * self._reaches**2 > iterate.slack)
        multipliers = self._multipliers(iterate._replace(multiplier=jnp.where(active, iterate.multiplier, 0)))
        if not len(bounds := self._bounds):
            return self.program.point(x, multipliers)
        on = self._split(active)[1]
        point = self.program.point(jnp.where(on[0], bounds[0], jnp.where(on[1], bounds[1], x)), multipliers)
        return when(~is_finite(point), lambda: self.program.point(x, multipliers), point)


def _definite(matrix: Array, kind: Any) -> Any:
    """The factor with the least jitter that rounding calls for."""
    eps = epsilon(matrix)

    def failed(state: tuple[Any, Array]) -> Array:
        return (state[1] == eps / 5) | (~(state[0].least_pivot > eps / 2) & (state[1] < 1))

    blank = kind(jnp.zeros_like(matrix), matrix[0]), jnp.asarray(eps / 5, matrix.dtype)
    return lax.while_loop(failed, lambda state: (kind.of(matrix, 10 * state[1]), 10 * state[1]), blank)[0]
