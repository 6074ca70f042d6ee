"""One output's problem: a weighted sum of kinked terms in the scores, and a cost for each coefficient."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.design import Design
from jaxerm.linalg.saddle import times, transposed_times
from jaxerm.losses import Pieces
from jaxerm.penalties import Penalty
from jaxerm.penalties.flat import FlatPenalty

_ROUNDINGS = 4  # that a sum may be off by, in units of its terms' size


def has_costs(term: Penalty) -> bool:
    """Whether `Costs` can describe this term of a penalty."""
    return term.separable and term.convex and (term.quadratic or term.constraint or term.homogeneous)


class Costs(NamedTuple):
    """ridge / 2 * x^2 + max(left * x, right * x) for each unknown, which must lie between `lower` and `upper`."""

    ridge: Array
    left: Array
    right: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, penalty: FlatPenalty, like: Array) -> Costs:
        one = jnp.ones_like(like)
        left = right = ridge = 0 * one
        for term in penalty.penalty.terms:
            own = penalty._with(penalty=term)
            if term.quadratic:
                ridge += own.gradient(one)
            elif not term.constraint:
                left, right = left + own.gradient(-one), right + own.gradient(one)
        return cls(ridge, left, right, penalty.feasible(-jnp.inf * one), penalty.feasible(jnp.inf * one))

    def values(self, x: Array) -> Array:
        return x * (self.ridge / 2 * x + jnp.where(x > 0, self.right, self.left))

    def slopes(self, x: Array) -> tuple[Array, Array]:
        """The least and the largest subgradient."""
        least, most = jnp.where(x > 0, self.right, self.left), jnp.where(x < 0, self.left, self.right)
        return (
            jnp.where(x <= self.lower, -jnp.inf, least + self.ridge * x),
            jnp.where(x >= self.upper, jnp.inf, most + self.ridge * x),
        )

    def excess(self, x: Array, pull: Array) -> Array:
        """How far a pull is from being a subgradient."""
        return pull - jnp.clip(pull, *self.slopes(x))

    def gap(self, x: Array, pull: Array, slight: Array) -> Array:
        """The Fenchel-Young gap, with a `slight` curvature added about x so that rounding cannot make it infinite."""
        push = pull + slight * x
        z = jnp.clip((push - jnp.clip(push, self.left, self.right)) / (self.ridge + slight), self.lower, self.upper)
        # Where the pull is a subgradient z is x, which dividing by so slight a curvature would not show.
        z = jnp.where(self.excess(x, pull) == 0, x, z)
        return jnp.sum((pull - slight * (z - x) / 2) * (z - x) + self.values(x) - self.values(z))


class Solution(NamedTuple):
    """Coefficients, and the slope chosen for each term of each row. At a kink it may be any between the two sides'."""

    x: Array
    slopes: Array
    scores: Array
    gradient: Array


class Piecewise(NamedTuple):
    """sum_i weights_i * pieces_i(design_i . x) + costs(x).

    Attributes:
        blur: for each column, the rounding that it carried before it was moved, over its spread.
        spread: the typical distance of a kink from the best constant score.
        scale: the loss of that score.
    """

    design: Design
    weights: Array
    blur: Array
    pieces: Pieces
    costs: Costs
    spread: Array
    scale: Array

    @property
    def lengths(self) -> Array:
        """The root mean square of each column."""
        return jnp.sqrt(self.design.all_norms)

    @property
    def rises(self) -> Array:
        """By how much the weighted slope rises at each kink."""
        return self.weights[None] * (self.pieces.right - self.pieces.left)

    def scores(self, x: Array) -> Array:
        return jnp.where(self.weights > 0, times(self.design, x), 0)

    def gradient(self, slopes: Array) -> Array:
        return transposed_times(self.design, self.weights * jnp.sum(slopes, axis=0))

    def solution(self, x: Array, slopes: Array) -> Solution:
        return Solution(x, slopes, self.scores(x), self.gradient(slopes))

    def value(self, at: Solution) -> Array:
        return jnp.sum(self.weights * self.pieces.value(at.scores)) + jnp.sum(self.costs.values(at.x))

    def size(self, x: Array) -> Array:
        """That of the terms that a score is summed from."""
        return self.spread + jnp.sum(jnp.abs(x) * self.lengths)

    def force(self, slopes: Array) -> Array:
        """That of the terms that a gradient is summed from. With separated classes it is as small as the penalty."""
        least = epsilon(slopes) ** 1.5 * jnp.sum(self.rises)
        return jnp.maximum(jnp.sum(self.weights[None] * jnp.abs(slopes)), least)

    def on_kink(self, slopes: Array) -> Array:
        return (slopes > self.pieces.left) & (slopes < self.pieces.right) & (self.weights > 0)[None]

    def rounding(self, slopes: Array) -> Array:
        """How far each entry of the gradient may be off."""
        terms = jnp.maximum(self.force(slopes), jnp.sqrt(jnp.sum(self.weights[None] * slopes**2)))
        return terms * self.lengths * (_ROUNDINGS * epsilon(slopes) + self.blur)

    def _pull(self, at: Solution) -> Array:
        """Minus the gradient, moved towards a subgradient by as much as rounding explains."""
        allowed, rounding = jnp.clip(-at.gradient, *self.costs.slopes(at.x)), self.rounding(at.slopes)
        return jnp.clip(allowed, -at.gradient - rounding, -at.gradient + rounding)

    def residual(self, at: Solution) -> Array:
        """The largest violation of stationarity or complementarity. Only on its kink may a slope be off its bounds."""
        pull, unit = self._pull(at), self.force(at.slopes) * self.lengths
        kinks, left, right = self.pieces
        beyond = at.scores[None] - kinks
        astray = jnp.where(jnp.where(beyond > 0, at.slopes < right, at.slopes > left), jnp.abs(beyond), 0)
        astray -= _ROUNDINGS * epsilon(kinks) * (self.size(at.x) + jnp.abs(kinks))
        astray = jnp.max(jnp.where(self.weights[None] > 0, astray, 0), initial=0)
        return jnp.maximum(astray / self.spread, jnp.max(jnp.abs(self.costs.excess(at.x, pull)) / unit))

    def gap(self, at: Solution) -> Array:
        """The objective less the dual function at the slopes."""
        beyond = at.scores[None] - self.pieces.kinks
        rows = jnp.sum(self.weights[None] * (self.pieces.slopes(at.scores) - at.slopes) * beyond)
        slight = epsilon(at.x) * self.design.all_norms * ratio(self.force(at.slopes), self.size(at.x))
        gap = rows + self.costs.gap(at.x, self._pull(at), slight)
        # The slopes 0 give a bound too.
        return jnp.clip(gap, 0, self.value(at))

    def shortfall(self, at: Solution, tol: Array) -> Array:
        """The worse of the residual and the gap, as a multiple of what `tol` allows."""
        allowed = tol * self.scale + _ROUNDINGS * epsilon(tol) * self.size(at.x) * jnp.sum(self.rises)
        return jnp.maximum(self.residual(at) / tol, self.gap(at) / allowed)

    def is_perfect(self, at: Solution) -> Array:
        """Whether the objective and the slopes are all 0, which is optimal."""
        return (self.value(at) == 0) & ~jnp.any((at.slopes != 0) & (self.weights > 0)[None])

    def shift_to_middle(self, slopes: Array, scores: Array) -> Array:
        """With no row on a kink the intercept has a range of optimal values. This takes it to the middle of that."""
        kinks, left, right = self.pieces
        room, counted = kinks - scores[None], self.rises > 0
        least = jnp.max(jnp.where(counted & (slopes > left), room, -jnp.inf))
        most = jnp.min(jnp.where(counted & (slopes < right), room, jnp.inf))
        loose = ~jnp.any(self.on_kink(slopes)) & jnp.isfinite(most - least) & self.design.intercept
        return jnp.where(loose, least, 0) / 2 + jnp.where(loose, most, 0) / 2
