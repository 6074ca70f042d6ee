"""Families with one score a row and a choice of link. This file keeps scores inside the domain, for all of them."""

import math
from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxerm.families.base import Family
from jaxerm.families.links import Identity, Link, as_link
from jaxerm.losses.arrays import EDGE, floats, guarded, weighted_mean


class LinkedFamily(Family):
    """A family whose mean is the inverse link of the score.

    A subclass declares a field `link` and writes the methods that start with an underscore. They see only scores
    inside the domain, as floats of the shape of y. Outside it the loss is infinite and its derivatives are 0.
    """

    links: ClassVar[tuple[str, ...]]  # the links known by name, the default first
    convex_links: ClassVar[tuple[str, ...]]
    positive = True  # whether the mean must be above 0
    below_one = False
    closed = False  # whether the mean may be at an end of its range, on a row where y is too

    def _loss(self, score: Array, y: Array) -> Array:
        raise NotImplementedError

    def _excess(self, score: Array, y: Array) -> Array:
        return self._loss(score, y)

    def _default_slope(self, score: Array, y: Array) -> Array:
        """The slope under the default link, in closed form. Other links are differentiated."""
        raise NotImplementedError

    def _default_curvature(self, score: Array, y: Array) -> Array:
        raise NotImplementedError

    def _expected_curvature(self, score: Array) -> Array:
        raise NotImplementedError

    def _variance(self, score: Array) -> Array:
        raise NotImplementedError

    def _best_log_prob(self, y: Array, dispersion: Array) -> Array:
        """The log-probability of y when the mean is y."""
        raise NotImplementedError

    def _sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        raise NotImplementedError

    def __post_init__(self) -> None:
        self._set(link=as_link(self._link, self.links, type(self).__name__))

    @property
    def _link(self) -> Link:
        return vars(self)["link"]

    @property
    def _has_default_link(self) -> bool:
        return self._link.name == self.links[0]

    def _inside(self, score: Array, y: Array | None) -> Array:
        link, mean = self._link, self._link.mean(score)
        inside = link.admits(score)
        if self.positive and not link.positive:
            inside &= mean > 0
        if self.below_one and not link.below_one:
            inside &= mean < 1
        if self.closed:
            at_end = (mean == 0) | (self.below_one & (mean == 1))
            inside |= at_end if y is None else at_end & (mean == y)
        return inside

    def admits(self, score: Array) -> Array:
        """Whether the score stands for a mean in `mean_range`."""
        return self._inside(score, None)

    @property
    def mean_range(self) -> tuple[float, float]:
        return 0.0 if self.positive or self._link.name == "sqrt" else -math.inf, 1.0 if self.below_one else math.inf

    def _guard(self, formula: Callable[[Array], Array], fill: float, score: Array, y: Array | None = None) -> Array:
        if self._has_default_link or self._link.below_one:  # every score is inside
            return formula(score)
        return guarded(formula, score, self._inside(score, y), self._link.interior(score.dtype), fill)

    @property
    def convex(self) -> bool:
        return self._link.name in self.convex_links

    def __call__(self, score: Array, y: Array) -> Array:
        score, y = floats(score, y)
        return self._guard(lambda score: self._loss(score, y), math.inf, score, y)

    def excess(self, score: Array, y: Array) -> Array:
        score, y = floats(score, y)
        return self._guard(lambda score: self._excess(score, y), math.inf, score, y)

    def slope(self, score: Array, y: Array) -> Array:
        return (self._default_slope if self._has_default_link else super().slope)(*floats(score, y))

    def curvature(self, score: Array, y: Array) -> Array:
        return (self._default_curvature if self._has_default_link else super().curvature)(*floats(score, y))

    def newton_curvature(self, score: Array, y: Array) -> Array:
        if not self.convex:
            return self.expected_curvature(floats(score, y)[0])
        curvature = self.curvature(score, y)
        # Autodiff can round a curvature of 0 to just below it.
        return curvature if self._has_default_link else jnp.where(curvature < 0, 0, curvature)

    def expected_curvature(self, score: Array) -> Array:
        return self._guard(self._expected_curvature, 0, *floats(score))

    def start(self, y: Array, weights: Array) -> Array:
        mean, link = weighted_mean(y, weights), self._link
        if self.positive or link.name in ("log", "sqrt"):
            mean = jnp.where(mean <= 0, EDGE, mean)
        if self.below_one:
            mean = jnp.where((mean >= 1) | (weighted_mean(1 - y, weights) == 0), 1 - EDGE, mean)
        score = link.score(mean)
        if self._has_default_link:
            return score
        return jnp.where(jnp.isfinite(score) & self._inside(score, mean), score, link.interior(score.dtype))

    def mean(self, score: Array) -> Array:
        return self._link.mean(*floats(score))

    def variance(self, score: Array) -> Array:
        return self._guard(self._variance, math.nan, *floats(score))

    def deviance_of_mean(self, mean: Array, y: Array) -> Array:
        return jnp.where(mean == y, 0, self._with(link=Identity()).deviance(mean, y))

    def log_prob(self, score: Array, y: Array, dispersion: ArrayLike = 1.0) -> Array:
        self._check_dispersion(dispersion)
        score, y, dispersion = floats(score, y, dispersion)
        return self._on_support(self._best_log_prob(y, dispersion) - self.excess(score, y) / dispersion, y)

    def log_prob_of_mean(self, score: Array, y: Array, count: Array) -> Array:
        return self._best_log_prob(y, 1 / count) - count * self.excess(score, y)

    def sample(self, key: Array, score: Array, dispersion: ArrayLike = 1.0) -> Array:
        self._check_dispersion(dispersion)
        return self._draw(key, *floats(score, dispersion))

    def _draw(self, key: Array, score: Array, dispersion: Array) -> Array:
        mean = self._guard(self._link.mean, math.nan, score)
        fine = jnp.isfinite(mean)
        return jnp.where(fine, self._sample(key, jnp.where(fine, mean, 0.5), dispersion), mean)

    def __repr__(self) -> str:
        return Family.__repr__(self._with(link=self.links[0]) if self._has_default_link else self)
