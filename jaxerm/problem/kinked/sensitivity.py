"""The optimality conditions on the active set, in a form that JAX can differentiate.

The unknowns are the coefficients and the slopes. A coefficient that moves has a gradient of 0, and a slope that moves
keeps its row on the kink. All others stay at their bounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.saddle import times
from jaxerm.problem.kinked.active_set import ActiveSet, softness
from jaxerm.problem.kinked.objective import KinkedObjective
from jaxerm.problem.kinked.piecewise import Piecewise
from jaxerm.problem.prepared import Prepared
from jaxerm.problem.sensitivity import optimal_value


class KinkedSensitivity(NamedTuple):
    """It keeps the rows of weight 0, on which the derivative in a weight depends."""

    problem: Any

    @classmethod
    def of(cls, data: Prepared) -> KinkedSensitivity:
        problem = KinkedObjective.for_derivative(data)
        return cls(problem.with_null_model(problem.tol))

    def _split(self, unknowns: Array) -> tuple[Array, Array]:
        """The coefficients and the slopes, each with a leading axis of outputs."""
        problem = self.problem
        slopes = unknowns[problem.size :].reshape(problem.outputs, -1, problem.design.rows)
        return problem.by_output(unknowns[: problem.size]), slopes

    def moving(self, unknowns: Array) -> Array:
        problem, (x, slopes) = self.problem, self._split(unknowns)
        on = problem.each_output(Piecewise.on_kink, slopes)
        moving = problem.by_output(problem.penalty.face(x.T.ravel()).moving)
        if problem.design.intercept:  # with no row on a kink, it follows the middle of its range instead
            moving = moving.at[:, -1].set(jnp.any(on, axis=(1, 2)))
        return _joined(moving, on)

    def _placed(self, unknowns: Array, moving: Array) -> tuple[Array, Array]:
        """The unknowns, with those that do not move tied to their bounds."""
        problem, (x, slopes), (moves, on) = self.problem, self._split(unknowns), self._split(moving)
        bounds = problem.by_output(problem.penalty.face(lax.stop_gradient(x).T.ravel()).lower)
        x = jnp.where(moves, x, jnp.where(jnp.isfinite(bounds), bounds, lax.stop_gradient(x)))

        def place(own: Piecewise, x: Array, slopes: Array, on: Array) -> tuple[Array, Array]:
            (_, left, right), scores = own.pieces, times(own.design, x)
            bound = jnp.where(own.weights[None] > 0, jnp.where(slopes > left, right, left), own.pieces.slopes(scores))
            slopes = jnp.where(on, slopes, bound)
            return x.at[-1].add(own.shift_to_middle(slopes, scores)), slopes

        return problem.each_output(place, x, slopes, on)

    def stationarity(self, unknowns: Array, moving: Array) -> Array:
        def conditions(own: Piecewise, x: Array, slopes: Array) -> tuple[Array, Array]:
            return own.gradient(slopes), own.weights[None] * (own.scores(x)[None] - own.pieces.kinks)

        problem, (x, slopes) = self.problem, self._placed(unknowns, moving)
        gradient, distance = problem.each_output(conditions, x, slopes)
        gradient += problem.by_output(problem.penalty.gradient(x.T.ravel()))
        return jnp.where(moving, _joined(gradient, distance), 0)

    def results(self, unknowns: Array, moving: Array) -> tuple[Any, Array, Array, Array]:
        """The parameters, objective, dual and unknowns."""
        placed = _joined(*(both := self._placed(unknowns, moving)))
        return self.problem.params(placed), optimal_value(self, unknowns, moving), self.problem.dual(both[1]), placed

    def lagrangian(self, unknowns: Array, moving: Array) -> Array:
        def loss(own: Piecewise, x: Array, slopes: Array) -> Array:
            return jnp.sum(own.weights[None] * slopes * (times(own.design, x)[None] - own.pieces.kinks))

        problem, (x, slopes) = self.problem, self._placed(unknowns, moving)
        penalty = problem.penalty(x.T.ravel()) - problem.penalty.constant(x.T.ravel())
        return jnp.sum(problem.each_output(loss, x, slopes)) + penalty

    def solve(self, hessian: Callable[[Array], Array], right: Array, unknowns: Array, moving: Array) -> Array:
        """The least solution of the active set's linear system, or NaN if it has none."""

        def one(own: Piecewise, at: Any, moves: Any, right: Any) -> tuple[Array, Array]:
            (moving, on), force, size = moves, own.force(at[1]), own.size(at[0])
            stiffness = force / (softness(size) * size * jnp.sum(jnp.where(on, own.weights[None], 0)))
            active = ActiveSet(own, jnp.where(on, stiffness, 0), moving, force, size)
            misses = active.misses(-right[0], -ratio(right[1], own.weights[None]))
            unit = active.worst(misses)
            x, slopes, left = active.solve(jax.tree.map(lambda miss: ratio(miss, unit), misses))
            unit = jnp.where(left <= epsilon(left) ** 0.4, unit, jnp.nan)
            return unit * x, unit * slopes

        change = self.problem.each_output(one, *map(self._split, (unknowns, moving, right)))
        return jnp.where(moving, _joined(*change), 0)


def _joined(x: Array, slopes: Array) -> Array:
    return jnp.concatenate([x.T.ravel(), slopes.ravel()])
