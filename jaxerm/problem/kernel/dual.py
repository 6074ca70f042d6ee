"""A kernel machine whose loss is piecewise linear. Its unknowns are the dual, and no Gram matrix is stored.

The dual maximises sum_i height_i(u_i) - u' K u / (2 lam). Each height is concave and piecewise linear: between two of
its breaks its slope is one of the loss's kinks, and the row's score then lies on that kink.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon
from jaxerm.losses import Pieces
from jaxerm.problem.kernel.base import KernelObjective, KernelPoint
from jaxerm.problem.objective import Verdict
from jaxerm.problem.prepared import Prepared


class Heights(NamedTuple):
    """`kinks` rise along the first axis, and the `breaks` around them fall."""

    kinks: Array
    breaks: Array

    @classmethod
    def of(cls, pieces: Pieces) -> Heights:
        if len(pieces.kinks) > 1:
            order = jnp.argsort(lax.stop_gradient(pieces.kinks), axis=0)
            pieces = Pieces(*(jnp.take_along_axis(part, order, axis=0) for part in pieces))
        kinks, left, right = pieces
        return cls(kinks, -jnp.stack([right[:j].sum(axis=0) + left[j:].sum(axis=0) for j in range(len(kinks) + 1)]))

    def slopes(self, u: Array) -> tuple[Array, Array]:
        """As u rises and as it falls. Where it cannot, they are -inf and inf."""
        rising = jnp.max(jnp.where(u[None] < self.breaks[:-1], self.kinks, -jnp.inf), axis=0)
        return rising, jnp.min(jnp.where(u[None] > self.breaks[1:], self.kinks, jnp.inf), axis=0)

    def around(self, u: Array) -> tuple[Array, Array]:
        """The nearest breaks strictly below and above u, or u itself where there is none."""
        below = jnp.max(jnp.where(self.breaks < u[None], self.breaks, self.breaks[-1:]), axis=0)
        return below, jnp.min(jnp.where(self.breaks > u[None], self.breaks, self.breaks[:1]), axis=0)

    def gaps(self, u: Array, scores: Array) -> Array:
        """Each row's Fenchel-Young gap, as a sum of terms that are never negative."""
        top, bottom, beyond = self.breaks[:-1], self.breaks[1:], scores[None] - self.kinks
        return jnp.sum((jnp.clip(u[None], bottom, top) - jnp.where(beyond > 0, bottom, top)) * beyond, axis=0)


class DualObjective(KernelObjective):
    """The dual is the same for every lam at the breaks, so a path starts each fit from the last one's."""

    heights: Heights | None = None

    @property
    def to_coef(self) -> Array:
        return 1 / self.lam

    @property
    def pieces(self) -> Pieces:
        """Of the loss of each row, in its score less the offset."""
        return self.rows.loss.pieces(self.rows.y).shifted(self.shift)

    @property
    def spread(self) -> Array:
        """The null model's typical distance from a kink."""
        return self.unit / jnp.sqrt(self.stiffness)

    def best_level(self, rising: Array, falling: Array) -> Array:
        """The intercept midway between the highest that some row asks for, and the lowest that one allows."""
        if not self.intercept:
            return jnp.zeros_like(rising[0])
        low, high = jnp.max(rising, axis=0), jnp.min(falling, axis=0)
        return jnp.where(low == -jnp.inf, high, jnp.where(high == jnp.inf, low, (low + high) / 2))

    def pulls(self, u: Array, image: Array) -> tuple[Array, Array]:
        """The dual's slopes as each u rises and falls. At the optimum the intercept lies between all such pairs."""
        assert self.heights is not None
        rising, falling = self.heights.slopes(u)
        return rising - image / self.lam, falling - image / self.lam

    def at_dual(self, u: Array, image: Array) -> KernelPoint:
        return self.point(jnp.concatenate([u, self.best_level(*self.pulls(u, image))[None]]), image)

    def dual(self, point: KernelPoint) -> Array:
        return point.x[:-1]

    def _gap(self, point: KernelPoint) -> Array:
        assert self.heights is not None
        return jnp.sum(self.heights.gaps(point.x[:-1], point.scores - self.shift))

    def total(self, point: Any) -> Array:
        """Minus the dual objective, which unlike the primal falls with every step."""
        assert self.heights is not None
        u, (kinks, breaks) = point.x[:-1], self.heights
        inside = lambda u: jnp.clip(u, breaks[1:], breaks[:-1])
        return self.ridge(point) - jnp.sum((inside(u[None]) - inside(0)) * kinks)

    def feasible(self, unknowns: Array) -> Array:
        assert self.heights is not None
        return self.balanced(jnp.clip(unknowns, self.heights.breaks[-1], self.heights.breaks[0]))

    def certify(self, point: Any, effort: Array, bound: Array | None = None) -> Verdict:
        """The scores' rounding is added to the gap. It is forgiven unless it could hide a poor fit, or tol is finer."""
        assert self.heights is not None
        (kinks, breaks), u, level, noise = self.heights, point.x[:-1], point.x[-1:], self.rounding(point)
        rising, falling = self.pulls(u, point.image)
        violation = jnp.max(jnp.maximum(rising - level, level - falling) - noise, axis=0)
        residual = jnp.max(jnp.maximum(violation, 0) / self.spread)
        near = jnp.abs((point.scores - self.shift)[None] - kinks) <= 2 * noise[None]
        blur = jnp.sum(jnp.where(near, (breaks[:-1] - breaks[1:]) * noise[None], 0))
        gap = self._gap(point) + jnp.sum(jnp.abs(level * jnp.sum(u, axis=0, keepdims=True)))
        optimal = (residual <= self.tol) & (gap <= self.tol * self.scale + blur)
        optimal &= blur <= jnp.maximum(self.tol, (self.tol > 30 * epsilon(u)) * epsilon(u) ** 0.4) * self.scale
        return Verdict(residual, gap + blur, optimal, jnp.array(False), jnp.int32(0))


def with_heights(problem: DualObjective, tol: Array) -> DualObjective:
    """The objective with its heights and the null model's scales."""
    pieces = problem.pieces.weighted(problem.rows.weights)
    constant = problem.level if problem.offset is None else pieces.best_constant()
    problem = problem._with(heights=Heights.of(pieces))
    return problem.scaled_at(constant * problem.intercept, tol)


def dual_objective(data: Prepared, tol: Array, key: Any, held: bool) -> tuple[DualObjective, Any]:
    """The objective, and the dual point 0."""
    problem = with_heights(DualObjective.of(data.risk), tol)
    zeros = jnp.zeros((len(problem.sizes), problem.outputs), problem.level.dtype)
    return problem, problem.at_dual(zeros, zeros)
