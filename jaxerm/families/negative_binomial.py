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

    This is the cross-entropy of y successes and theta failures at odds mean / theta. With no theta, `minimize`
    estimates it by maximum likelihood, and `fit.loss.theta` holds the estimate.

    >>> NegativeBinomial(theta=4.0).variance(jnp.zeros(1)).tolist()
    [1.25]
    """

    theta: ArrayLike | None = None
    link: LinkLike = "log"

    convex_links = ("log",)
    takes_zero = True
    shape_runs_off = "theta grows without end, since the counts vary no more than a Poisson's. Use families.Poisson()."

    def conditions(self) -> Iterable[Condition]:
        theta: Any = 1.0 if self.theta is None else self.theta
        yield Condition("theta", theta, (theta > 0) & (theta < math.inf), "finite and above 0 for NegativeBinomial")

    @property
    def is_open(self) -> bool:
        return self.theta is None

    def with_shape(self, theta: ArrayLike) -> NegativeBinomial:
        return self._with(theta=theta)

    def _theta(self, score: Array) -> Array:
        if self.theta is None:
            raise ValueError(
                "NegativeBinomial() leaves theta to be estimated, which only a single fit does. "
                "Take fit = erm.minimize(risk), and go on with risk.replace(loss=fit.loss)."
            )
        return like(self.theta, score)

    def _as_odds(self, log_mean: Array) -> tuple[Array, Array]:
        """The log-odds, and theta."""
        theta = self._theta(log_mean)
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
        return mean + mean**2 / self._theta(mean)

    def _best_log_prob(self, y: Array, dispersion: Array) -> Array:
        y, theta = y / dispersion, self._theta(y) / dispersion  # a sum of draws has the sum of their thetas
        return stirling(y + theta) - stirling(theta) - stirling(y) - jnp.log1p(y / theta)

    def _sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        rate_key, count_key = jax.random.split(key)
        theta = self._theta(mean)
        return draw_poisson(count_key, mean * jax.random.gamma(rate_key, theta, mean.shape, mean.dtype) / theta)
