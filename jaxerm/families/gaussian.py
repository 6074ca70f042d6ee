"""The family for real numbers."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.families.linked import LinkedFamily
from jaxerm.families.links import LinkLike
from jaxerm.families.special import LOG_2PI, derivative
from jaxerm.losses.regression import Squared


class Gaussian(LinkedFamily):
    """(mean - y)^2 / 2. The dispersion is the variance. With the default link it is `losses.Squared`.

    >>> Gaussian(link="sqrt").deviance(jnp.array([2.0]), jnp.array([1.0])).tolist()
    [9.0]
    """

    link: LinkLike = "identity"

    links = ("identity", "log", "inverse", "sqrt")
    convex_links = ("identity",)
    positive = False
    has_dispersion = True

    @property
    def quadratic(self) -> bool:
        return self._has_default_link

    @property
    def may_recede(self) -> bool:
        return not self._has_default_link

    def _loss(self, score: Array, y: Array) -> Array:
        return Squared()(self._link.mean(score), y)

    def _default_slope(self, score: Array, y: Array) -> Array:
        return Squared().slope(score, y)

    def _default_curvature(self, score: Array, y: Array) -> Array:
        return Squared().curvature(score, y)

    def _expected_curvature(self, score: Array) -> Array:
        return derivative(self._link.mean, score) ** 2

    def _variance(self, score: Array) -> Array:
        return jnp.ones_like(score)

    def _best_log_prob(self, y: Array, dispersion: Array) -> Array:
        return -0.5 * (LOG_2PI + jnp.log(dispersion))

    def _sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        return mean + jnp.sqrt(dispersion) * jax.random.normal(key, mean.shape, mean.dtype)
