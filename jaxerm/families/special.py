"""Special functions, in forms that keep their digits and their derivatives where the plain formulas do not.

A branch that `where` discards is fed a harmless argument, or its infinite derivative would turn the other's into NaN.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, gammaln

type Pair = tuple[Array, Array]

LOG_2PI = math.log(2 * math.pi)


def derivative(function: Callable[[Array], Array], x: Array) -> Array:
    """The derivative of a function that acts entry by entry."""
    return jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """sum_k coefficients[k] * x^k."""
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def log_or_zero(x: Array) -> Array:
    """log(x), and 0 where x <= 0. For products in which the other factor is 0 there."""
    return jnp.log(jnp.where(x <= 0, 1, x))


def tame(exponent: Array, factor: Array) -> Array:
    """The exponent, lowered where the factor is 0 just enough that factor * exp(exponent) is 0 and not 0 * inf."""
    cap = math.log(jnp.finfo(exponent.dtype).max) - 8
    return jnp.where((factor == 0) & (exponent > cap), cap, exponent)


def divergence(mean: Array, log_mean: Array, y: Array) -> Array:
    """mean - y - y * log(mean / y), for y >= 0, with one logarithm.

    Near y both terms come from one rounded ratio, whose error then cancels. Far off, the ratio could overflow.
    """
    near, zero = (mean < 2 * y) & (y < 2 * mean), y == 0
    ratio = jnp.where(near, mean, 1) / jnp.where(near, y, 1)
    log = jnp.log(jnp.where(near | zero, ratio, y))
    return jnp.where(near, y * (ratio - 1 - log), mean - y - y * (jnp.where(zero, 0, log_mean) - log))


def box_cox(log: Array, power: Array) -> Array:
    """(x^power - 1) / power from log(x), smooth through power = 0, where it is log(x)."""
    exponent = power * log
    small = jnp.abs(exponent) < 0.25
    series = polynomial([1 / math.factorial(k + 1) for k in range(12)], jnp.where(small, exponent, 0))
    return jnp.where(small, log * series, (jnp.exp(exponent) - 1) / jnp.where(small, 1, power))


def stirling(x: Array) -> Array:
    """log(x!) - x * log(x) + x, for x >= 0: what is left of a factorial once its huge terms have cancelled."""
    large = x > 12
    high, low = jnp.where(large, x, 12), jnp.where(large, 1, x)
    series = polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360], high**-2) / high
    return jnp.where(large, 0.5 * (LOG_2PI + jnp.log(high)) + series, gammaln(low + 1) - low * log_or_zero(low) + low)


def _normal_tail(x: Array) -> Pair:
    """Whether x is so far below 0 that pdf / cdf + x cancels, and that sum by Laplace's continued fraction."""
    fraction = jnp.zeros_like(x)
    for k in range(18, 0, -1):
        fraction = k / (fraction - x)
    return x < (-7 if x.dtype == jnp.float64 else -3), fraction


@jax.custom_jvp
def log_normal_cdf(x: Array) -> Array:
    """The log of the standard normal distribution function, with accurate first and second derivatives."""
    far, fraction = _normal_tail(x)
    tail = 0.5 * erfc(jnp.abs(x) * math.sqrt(0.5))
    log = jnp.log(jnp.where(far, 1 / (fraction - x), tail))
    return jnp.where(x > 0, jnp.log1p(-tail), jnp.where(far, log - 0.5 * (x * x + LOG_2PI), log))


@jax.custom_jvp
def _normal_hazard(x: Array) -> Pair:
    """h = pdf / cdf, and h + x."""
    far, fraction = _normal_tail(x)
    hazard = jnp.exp(-0.5 * (x * x + LOG_2PI)) / (0.5 * erfc(-x * math.sqrt(0.5)))
    return jnp.where(far, fraction - x, hazard), jnp.where(far, fraction, hazard + x)


@log_normal_cdf.defjvp
def _log_normal_cdf_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    return log_normal_cdf(*primals), _normal_hazard(*primals)[0] * tangents[0]


@_normal_hazard.defjvp
def _normal_hazard_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    hazard, lead = _normal_hazard(*primals)
    slope = -hazard * lead
    return (hazard, lead), (slope * tangents[0], (1 + slope) * tangents[0])


def draw_poisson(key: Array, mean: Array) -> Array:
    """Poisson counts, as floats.

    JAX's sampler works in float32 and loses the variance of large counts. There a normal draw with a correction for
    skewness takes over, whose distribution function is off by O(1 / mean).
    """
    exact_key, normal_key = jax.random.split(key)
    large = mean > 1e4
    z = jax.random.normal(normal_key, mean.shape, mean.dtype)
    exact = jax.random.poisson(exact_key, jnp.where(large, 1, mean)).astype(mean.dtype)
    return jnp.where(large, jnp.round(mean + jnp.sqrt(mean) * z + (z * z - 1) / 6), exact)
