"""Families with a positive mean. Under the default link, the score is the log of the mean."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.component import Condition
from jaxerm.families.linked import LinkedFamily
from jaxerm.families.links import LinkLike
from jaxerm.families.special import LOG_2PI, derivative, divergence, draw_poisson, stirling

# The powers p for which a family with variance mean^p has a convex loss, by link.
CONVEX_POWERS = {"log": (1, 2), "identity": (1, 1), "sqrt": (1, 1.5), "inverse": (2, 3), "inverse_squared": (3, 4)}


def _convex_links(power: float) -> tuple[str, ...]:
    return tuple(name for name, (low, high) in CONVEX_POWERS.items() if low <= power <= high)


class PositiveFamily(LinkedFamily):
    """A family whose mean, and y too unless `takes_zero`, is above 0."""

    links: ClassVar[tuple[str, ...]] = ("log", "identity", "inverse", "sqrt")
    takes_zero = False

    def _information(self, log_mean: Array) -> Array:
        """mean^2 / variance: the expected curvature under the log link."""
        raise NotImplementedError

    def _expected_curvature(self, score: Array) -> Array:
        if self._has_default_link:
            return self._information(score)
        return self._information(self._link.log_mean(score)) * derivative(self._link.log_mean, score) ** 2

    def target_conditions(self, y: Any) -> Iterable[Condition]:
        holds, bound = (y >= 0, "at least 0") if self.takes_zero else (y > 0, "above 0")
        yield Condition("y", y, holds, f"{bound} for {type(self).__name__}")


class Poisson(PositiveFamily):
    """mean - y * log(mean), for counts or rates: y need not be whole. The variance is the mean.

    >>> Poisson().deviance(jnp.zeros(2), jnp.array([0.0, 1.0])).tolist()
    [2.0, 0.0]
    """

    link: LinkLike = "log"

    convex_links = _convex_links(1)
    takes_zero = closed = True

    def _loss(self, score: Array, y: Array) -> Array:
        return self._link.mean(score) - y * self._link.log_mean(score)

    def _excess(self, score: Array, y: Array) -> Array:
        return divergence(self._link.mean(score), self._link.log_mean(score), y)

    def _default_slope(self, score: Array, y: Array) -> Array:
        return jnp.exp(score) - y

    def _default_curvature(self, score: Array, y: Array) -> Array:
        return jnp.exp(score)

    def _information(self, log_mean: Array) -> Array:
        return jnp.exp(log_mean)

    def _variance(self, score: Array) -> Array:
        return self._link.mean(score)

    def _best_log_prob(self, y: Array, dispersion: Array) -> Array:
        return -stirling(y / dispersion)

    def _sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        return dispersion * draw_poisson(key, mean / dispersion)


class Gamma(PositiveFamily):
    """y / mean + log(mean), for y > 0. The variance is dispersion * mean^2, and the canonical link is "inverse".

    >>> Gamma(link="inverse").variance(jnp.array([0.5])).tolist()
    [4.0]
    """

    link: LinkLike = "log"

    convex_links = _convex_links(2)
    has_dispersion = True

    @property
    def may_recede(self) -> bool:
        return self._link.name is None  # the loss is infinite at both ends of the mean's range

    def _loss(self, score: Array, y: Array) -> Array:
        log_mean = self._link.log_mean(score)
        return y * jnp.exp(-log_mean) + log_mean

    def _excess(self, score: Array, y: Array) -> Array:
        log_mean = self._link.log_mean(score)
        ratio = y * jnp.exp(-log_mean)
        near = (ratio > 0.5) & (ratio < 2)  # as in `divergence`
        return ratio - 1 - jnp.log(jnp.where(near, ratio, y)) + jnp.where(near, 0, log_mean)

    def _default_slope(self, score: Array, y: Array) -> Array:
        return 1 - y * jnp.exp(-score)

    def _default_curvature(self, score: Array, y: Array) -> Array:
        return y * jnp.exp(-score)

    def _information(self, log_mean: Array) -> Array:
        return jnp.ones_like(log_mean)

    def _variance(self, score: Array) -> Array:
        return self._link.mean(score) ** 2

    def _best_log_prob(self, y: Array, dispersion: Array) -> Array:
        return -stirling(1 / dispersion) - jnp.log(dispersion * y)

    def _sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        return mean * dispersion * jax.random.gamma(key, 1 / dispersion, dtype=mean.dtype)


class InverseGaussian(PositiveFamily):
    """y / (2 * mean^2) - 1 / mean, for y > 0. The variance is dispersion * mean^3.

    It is convex under the canonical link "inverse_squared" and under "inverse", but not under the default.

    >>> InverseGaussian().deviance(jnp.zeros(1), jnp.array([2.0])).tolist()
    [0.5]
    """

    link: LinkLike = "log"

    links = (*PositiveFamily.links, "inverse_squared")
    convex_links = _convex_links(3)
    has_dispersion = True

    @property
    def may_recede(self) -> bool:
        return not self._has_default_link

    def _loss(self, score: Array, y: Array) -> Array:
        rate = jnp.exp(-self._link.log_mean(score))
        return (0.5 * y * rate - 1) * rate

    def _excess(self, score: Array, y: Array) -> Array:
        return 0.5 * (y * jnp.exp(-self._link.log_mean(score)) - 1) ** 2 / y

    def _default_slope(self, score: Array, y: Array) -> Array:
        rate = jnp.exp(-score)
        return (1 - y * rate) * rate

    def _default_curvature(self, score: Array, y: Array) -> Array:
        rate = jnp.exp(-score)
        return (2 * y * rate - 1) * rate

    def _information(self, log_mean: Array) -> Array:
        return jnp.exp(-log_mean)

    def _variance(self, score: Array) -> Array:
        return self._link.mean(score) ** 3

    def _best_log_prob(self, y: Array, dispersion: Array) -> Array:
        return -0.5 * (LOG_2PI + jnp.log(dispersion) + 3 * jnp.log(y))

    def _sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        # A chi-squared draw has two roots, mean * ratio and mean / ratio. Only the larger is free of cancellation.
        root_key, choice_key = jax.random.split(key)
        half = 0.5 * mean * dispersion * jax.random.normal(root_key, mean.shape, mean.dtype) ** 2
        ratio = 1 + half + jnp.sqrt(half * (2 + half))
        return mean * jnp.where(jax.random.bernoulli(choice_key, 1 / (1 + ratio)), ratio, 1 / ratio)
