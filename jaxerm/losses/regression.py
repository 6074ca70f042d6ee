"""Losses of the residual, score - y."""

from collections.abc import Iterable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxerm.core.component import Condition
from jaxerm.losses.arrays import floats, like, weighted_mean
from jaxerm.losses.base import Loss


class ResidualLoss(Loss):
    """A convex function of score - y that is least at 0 and grows without bound on both sides."""

    @property
    def may_recede(self) -> bool:
        return False

    @property
    def translates(self) -> bool:
        return True

    def newton_curvature(self, score: Array, y: Array) -> Array:
        return self.curvature(score, y)

    def start(self, y: Array, weights: Array) -> Array:
        return weighted_mean(y, weights)


def _residual(score: Array, y: Array) -> Array:
    score, y = floats(score, y)
    return score - y


class Squared(ResidualLoss):
    """(score - y)^2 / 2, which fits the mean.

    >>> Squared()(jnp.array([1.0, 4.0]), jnp.array([0.0, 1.0])).tolist()
    [0.5, 4.5]
    """

    @property
    def quadratic(self) -> bool:
        return True

    def __call__(self, score: Array, y: Array) -> Array:
        return 0.5 * _residual(score, y) ** 2

    def slope(self, score: Array, y: Array) -> Array:
        return _residual(score, y)

    def curvature(self, score: Array, y: Array) -> Array:
        return jnp.ones_like(_residual(score, y))


class Huber(ResidualLoss):
    """r^2 / 2 where |r| <= delta and delta * (|r| - delta / 2) beyond, for r = score - y.

    `delta` is in the units of y, and no row pulls on the fit harder than it.

    >>> Huber(1.0)(jnp.array([0.5, 4.0]), jnp.zeros(2)).tolist()
    [0.125, 3.5]
    """

    delta: ArrayLike = 1.0

    def conditions(self) -> Iterable[Condition]:
        yield Condition("delta", self.delta, self.delta > 0, "above 0 for Huber")  # type: ignore[operator]

    def __call__(self, score: Array, y: Array) -> Array:
        pull = self.slope(score, y)
        return pull * (_residual(score, y) - 0.5 * pull)

    def slope(self, score: Array, y: Array) -> Array:
        residual = _residual(score, y)
        delta = like(self.delta, residual)
        # `clip` would have slope 1/2 at delta, and disagree with `curvature`.
        return jnp.where(residual > delta, delta, jnp.where(residual < -delta, -delta, residual))

    def curvature(self, score: Array, y: Array) -> Array:
        residual = _residual(score, y)
        return (jnp.abs(residual) <= like(self.delta, residual)).astype(residual.dtype)
