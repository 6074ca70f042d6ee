"""A family from its log-partition function alone."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxerm.core.component import Condition
from jaxerm.core.function import UserFunction
from jaxerm.families import search
from jaxerm.families.base import Family
from jaxerm.families.special import derivative
from jaxerm.losses.arrays import EDGE, floats, guarded, like, weighted_mean

type Function = Callable[[Array], ArrayLike]
type Interval = tuple[ArrayLike | None, ArrayLike | None]


def _as_function(name: str, function: Any) -> UserFunction:
    if not callable(function):
        raise ValueError(f"{name}={function!r} must be a function of one number for NaturalExponential.")
    return function if isinstance(function, UserFunction) else UserFunction(function, arity=1)


class NaturalExponential(Family):
    """A(score) - y * score, from the density exp(y * score - A(score) + log_base(y)), for A = log_partition.

    The score is the natural parameter, the mean is A' and the variance is A''. A must be convex, as the log-partition
    function of any distribution is. `domain` is an open interval (lower, upper), with None for no bound, or a function
    that says whether a score is inside. A score at which A is not finite is outside in any case.

    >>> waiting = NaturalExponential(lambda score: -jnp.log(-score), domain=(None, 0.0))
    >>> waiting.mean(jnp.array([-0.5])).tolist(), waiting.variance(jnp.array([-0.5])).tolist()
    ([2.0], [4.0])
    """

    log_partition: Function
    log_base: Function | None = None
    domain: Interval | Function | None = None

    def __post_init__(self) -> None:
        self._set(log_partition=_as_function("log_partition", self.log_partition))
        if self.log_base is not None:
            self._set(log_base=_as_function("log_base", self.log_base))
        if callable(self.domain):
            self._set(domain=_as_function("domain", self.domain))
        elif isinstance(self.domain, tuple | list) and len(self.domain) == 2:
            lower, upper = self.domain
            self._set(domain=(-math.inf if lower is None else lower, math.inf if upper is None else upper))
        elif self.domain is not None:
            raise ValueError(
                f"domain={self.domain!r} must be a pair (lower, upper) for NaturalExponential, "
                "or a function that says whether a score is inside."
            )

    def conditions(self) -> Iterable[Condition]:
        if isinstance(self.domain, tuple):
            bounds: Any = self.domain
            yield Condition("domain[0]", bounds[0], bounds[0] < bounds[1], "below domain[1] for NaturalExponential")

    @property
    def has_floor(self) -> bool:
        return False

    def _partition(self, score: Array) -> Array:
        return jnp.asarray(self.log_partition(score))

    def _raw_mean(self, score: Array) -> Array:
        return derivative(self._partition, score)

    def _bounds(self, score: Array) -> list[Array]:
        bounds: Any = self.domain if isinstance(self.domain, tuple) else (-math.inf, math.inf)
        return [like(bound, score) for bound in bounds]

    def _inside(self, score: Array) -> Array:
        lower, upper = self._bounds(score)
        inside = (score > lower) & (score < upper) & jnp.isfinite(self._partition(score))
        return inside & (self.domain(score) != 0) if callable(self.domain) else inside

    def _interior(self, dtype: DTypeLike) -> Array:
        """A score inside the domain, of size near 1 if there is one."""
        scores = search.grid(dtype)
        lower, upper = self._bounds(scores)
        scores = jnp.concatenate([scores, jnp.stack([0.5 * (lower + upper), 2 * lower, 2 * upper])])
        return jax.lax.stop_gradient(scores[jnp.argmax(self._inside(scores))])

    def _guard(self, formula: Callable[[Array], Array], fill: float, score: Array) -> Array:
        return guarded(formula, score, self._inside(score), self._interior(score.dtype), fill)

    def __call__(self, score: Array, y: Array) -> Array:
        score, y = floats(score, y)
        return self._guard(lambda score: self._partition(score) - y * score, math.inf, score)

    def slope(self, score: Array, y: Array) -> Array:
        score, y = floats(score, y)
        return self._guard(lambda score: self._raw_mean(score) - y, 0, score)

    def expected_curvature(self, score: Array) -> Array:
        return self._guard(lambda score: derivative(self._raw_mean, score), 0, *floats(score))

    def curvature(self, score: Array, y: Array) -> Array:
        return self.expected_curvature(floats(score, y)[0])

    def newton_curvature(self, score: Array, y: Array) -> Array:
        curvature = self.curvature(score, y)
        return jnp.where(curvature < 0, 0, curvature)  # rounding, in the tails of A

    def start(self, y: Array, weights: Array) -> Array:
        mean = weighted_mean(y, weights)
        interior = self._interior(mean.dtype)
        # The range of the mean is unknown, but only a constant y can put it on the edge. Move that one inwards.
        constant = jnp.all((y == jnp.take(y, jnp.argmax(weights, axis=0), axis=0)) | (weights == 0), axis=0)
        score = search.invert(self.mean, jnp.where(constant, mean + EDGE * (self._raw_mean(interior) - mean), mean))
        return jnp.where(self._inside(score), score, interior)

    def mean(self, score: Array) -> Array:
        return self._guard(self._raw_mean, math.nan, *floats(score))

    def variance(self, score: Array) -> Array:
        return self._guard(self.expected_curvature, math.nan, *floats(score))

    def deviance(self, score: Array, y: Array) -> NoReturn:
        raise ValueError(
            "NaturalExponential has no deviance, as the loss of a perfect fit is unknown. "
            "Twice the difference of two fits' losses is the difference of their deviances."
        )

    def deviance_of_mean(self, mean: Array, y: Array) -> NoReturn:
        self.deviance(mean, y)

    def log_prob(self, score: Array, y: Array, dispersion: ArrayLike = 1.0) -> Array:
        self._check_dispersion(dispersion)
        if self.log_base is None:
            raise ValueError("log_prob needs the base measure. Pass it as NaturalExponential(..., log_base=function).")
        score, y = floats(score, y)
        return -self(score, y) + self.log_base(y)

    def log_prob_of_mean(self, score: Array, y: Array, count: Array) -> Array:
        """NaN unless it is known: for one draw, with `log_base`."""
        return jnp.where(count == 1, math.nan if self.log_base is None else self.log_prob(score, y), math.nan)

    def sample(self, key: Array, score: Array, dispersion: ArrayLike = 1.0) -> NoReturn:
        raise ValueError(
            "NaturalExponential cannot sample: a log-partition function does not say which values y takes. "
            "Use a named family, or draw from your distribution at `mean(score)`."
        )
