"""The families whose variance is a power of the mean."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

from jaxerm.core.arrays import is_traced
from jaxerm.core.component import Condition, static
from jaxerm.families.links import LinkLike
from jaxerm.families.positive import CONVEX_POWERS, Gamma, InverseGaussian, Poisson, PositiveFamily
from jaxerm.families.special import box_cox, draw_poisson, log_or_zero, tame
from jaxerm.losses.arrays import like

_CLOSED_FORMS = {1: Poisson(), 2: Gamma(), 3: InverseGaussian()}
_TERMS = 96  # of the density's series


class Tweedie(PositiveFamily):
    """(mean^(2-p) - 1) / (2-p) - y * (mean^(1-p) - 1) / (1-p), for p = power >= 1. The variance is dispersion * mean^p.

    Powers 1, 2 and 3 are Poisson, Gamma and InverseGaussian, up to terms free of the score. Between 1 and 2, y is a
    Poisson number of gamma amounts, and may be 0. Convexity is decided when the family is built: under the log link it
    holds for powers from 1 to 2, and is not claimed for a power that is traced then.

    >>> Tweedie(1.5).deviance(jnp.zeros(2), jnp.array([0.0, 1.0])).tolist()
    [4.0, 0.0]
    """

    power: ArrayLike
    link: LinkLike = "log"
    _convex: bool = static(default=False, init=False, repr=False)

    has_dispersion = True

    def __post_init__(self) -> None:
        super().__post_init__()
        power = self._known_power()
        self._set(_convex=power is not None and bool(np.all(self._is_convex_at(power))))

    def _known_power(self) -> Any:
        """The power as a NumPy value, or None if it is traced."""
        return None if is_traced(self.power) else np.asarray(self.power, float)

    def _is_convex_at(self, power: Any) -> Any:
        low, high = CONVEX_POWERS.get(self._link.name or "", (math.inf, math.inf))
        return (power >= low) & (power <= high)

    @property
    def convex(self) -> bool:
        return self._convex

    def conditions(self) -> Iterable[Condition]:
        power: Any = self.power
        yield Condition("power", power, (power >= 1) & (power < math.inf), "finite and at least 1 for Tweedie")
        if self._convex:  # the leaf may have been replaced since the promise was made
            requirement = "one at which the loss is convex, as it was when this Tweedie was built (build a new one)"
            yield Condition("power", power, self._is_convex_at(power), requirement)

    def target_conditions(self, y: Any) -> Iterable[Condition]:
        power: Any = self.power
        holds = (y > 0) | ((y == 0) & (power < 2))
        yield Condition("y", y, holds, "at least 0 for Tweedie, and above 0 if its power is 2 or more")

    def _loss(self, score: Array, y: Array) -> Array:
        log_mean, power = self._link.log_mean(score), like(self.power, score)
        return box_cox(log_mean, 2 - power) - y * box_cox(-tame(-log_mean, y), 1 - power)

    def _excess(self, score: Array, y: Array) -> Array:
        log_mean, power, zero = self._link.log_mean(score), like(self.power, score), y == 0
        log_y = log_or_zero(y)
        log_ratio = jnp.where(zero, 0, log_mean - log_y)
        shape = box_cox(log_ratio, 2 - power) - box_cox(log_ratio, 1 - power)
        size = jnp.exp((2 - power) * jnp.where(zero, log_mean, log_y))
        return size * jnp.where(zero, 1 / jnp.where(zero, 2 - power, 1), shape)

    def _pulls(self, score: Array, y: Array) -> tuple[Array, Array, Array]:
        """mean^(2-p), y * mean^(1-p), and p, under the log link."""
        power = like(self.power, score)
        return self._information(score), y * jnp.exp(tame((1 - power) * score, y)), power

    def _default_slope(self, score: Array, y: Array) -> Array:
        down, up, _ = self._pulls(score, y)
        return down - up

    def _default_curvature(self, score: Array, y: Array) -> Array:
        down, up, power = self._pulls(score, y)
        return (2 - power) * down + (power - 1) * up

    def _information(self, log_mean: Array) -> Array:
        return jnp.exp((2 - like(self.power, log_mean)) * log_mean)

    def _variance(self, score: Array) -> Array:
        return self._link.mean(score) ** like(self.power, score)

    def _compound(self, mean: Array, dispersion: Array) -> tuple[Array, Array, Array]:
        """Whether 1 < power < 2, and if so the mean number of gamma amounts in y and the shape of each."""
        known = self._known_power()
        if known is not None and not np.all(((known >= 1) & (known <= 2)) | (known == 3)):
            raise ValueError(
                f"{self!r} has log_prob and sample only for a power from 1 to 2, or of 3. "
                "Its loss, mean, variance and deviance need no density."
            )
        power = like(self.power, mean)
        compound = (power > 1) & (power < 2)
        power = jnp.where(compound, power, 1.5)
        return compound, mean ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)

    def _best_log_prob(self, y: Array, dispersion: Array) -> Array:
        amount = jnp.where(y == 0, 1, y)
        compound, rate, shape = self._compound(amount, dispersion)
        # The sum over the number of amounts. Its terms form a bell about `rate`, and a wide bell is summed as
        # accurately from two points a standard deviation as from all of them.
        stride = jnp.maximum(1, jnp.floor(0.5 * jnp.sqrt(rate / (1 + shape))))
        first = jnp.maximum(1, jnp.round(rate) - stride * (_TERMS // 2))

        def term(index: Array) -> Array:
            count = first + index * stride
            total = Gamma("identity").log_prob(amount * (count / rate), amount, 1 / (count * shape))
            return total + Poisson("identity").log_prob(rate, count)

        series = logsumexp(jax.vmap(term)(jnp.arange(_TERMS, dtype=y.dtype)), axis=0) + jnp.log(stride)
        value = jnp.where(compound, series, jnp.nan)
        for power, family in _CLOSED_FORMS.items():
            value = jnp.where(self.power == power, family._best_log_prob(amount, dispersion), value)
        return jnp.where(y == 0, 0, value)

    def _sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        count_key, amount_key = jax.random.split(key)
        compound, rate, shape = self._compound(mean, dispersion)
        count = draw_poisson(count_key, rate)
        total = jax.random.gamma(amount_key, jnp.maximum(count, 1) * shape, dtype=mean.dtype) * mean / (rate * shape)
        value = jnp.where(compound, jnp.where(count == 0, 0, total), jnp.nan)
        for power, family in _CLOSED_FORMS.items():
            value = jnp.where(self.power == power, family._sample(key, mean, dispersion), value)
        return value
