"""The family for counts that vary more than a Poisson's."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxerm.core.component import Condition
from jaxerm.families.links import LinkLike
from jaxerm.families.positive import PositiveFamily
from jaxerm.families.special import divergence, draw_poisson, stirling
from jaxerm.losses import logit
from jaxerm.losses.arrays import like


class NegativeBinomial(PositiveFamily):
    """y * log(1 + theta / mean) + theta * log(1 + mean / theta). The variance is mean + mean^2 / theta.

    This is the cross-entropy of y successes and theta failures at odds mean / theta.

    >>> NegativeBinomial(theta=4.0).variance(jnp.zeros(1)).tolist()
    [1.25]
    """

    theta: ArrayLike
    link: LinkLike = "log"

    convex_links = ("log",)
    takes_zero = True

    def conditions(self) -> Iterable[Condition]:
        theta: Any = self.theta
        yield Condition("theta", theta, (theta > 0) & (theta < math.inf), "finite and above 0 for NegativeBinomial")

    def _as_odds(self, log_mean: Array) -> tuple[Array, Array]:
        """The log-odds, and theta."""
        theta = like(self.theta, log_mean)
        return log_mean - jnp.log(theta), theta

    def _loss(self, score: Array, y: Array) -> Array:
        log_odds, theta = self._as_odds(self._link.log_mean(score))
        return logit.loss(log_odds, y, theta)

    def _excess(self, score: Array, y: Array) -> Array:
        log_odds, theta = self._as_odds(self._link.log_mean(score))
        (up, down), (log_up, log_down), total = logit.chances(log_odds), logit.log_chances(log_odds), y + theta
        return total * (divergence(up, log_up, y / total) + divergence(down, log_down, theta / total))

    def _default_slope(self, score: Array, y: Array) -> Array:
        log_odds, theta = self._as_odds(score)
        return logit.slope(log_odds, y, theta)

    def _default_curvature(self, score: Array, y: Array) -> Array:
        log_odds, theta = self._as_odds(score)
        return (y + theta) * logit.curvature(log_odds)

    def _information(self, log_mean: Array) -> Array:
        log_odds, theta = self._as_odds(log_mean)
        return theta * logit.chances(log_odds)[0]

    def _variance(self, score: Array) -> Array:
        mean = self._link.mean(score)
        return mean + mean**2 / like(self.theta, mean)

    def _best_log_prob(self, y: Array, dispersion: Array) -> Array:
        theta = like(self.theta, y)
        return stirling(y + theta) - stirling(theta) - stirling(y) - jnp.log1p(y / theta)

    def _sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        rate_key, count_key = jax.random.split(key)
        theta = like(self.theta, mean)
        return draw_poisson(count_key, mean * jax.random.gamma(rate_key, theta, mean.shape, mean.dtype) / theta)
