"""The linear model."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import by_row, safe_sqrt
from jaxerm.core.component import Component, static
from jaxerm.linalg.design import Design, is_rounding, moments


class LinearParams(NamedTuple):
    """`coef` is (p,), or (p, k) for k targets or classes. `intercept` is () or (k,), and 0 if the model has none."""

    coef: Any
    intercept: Any


class Linear(Component):
    """score = X @ coef + intercept. The intercept is never penalised.

    With `standardize`, the penalty applies to the coefficients of columns of unit weighted variance. Either way
    `coef` is in the units of X.

    >>> Linear()(LinearParams(jnp.array([1.0, 2.0]), 0.5), jnp.array([[3.0, 4.0]])).tolist()
    [11.5]
    """

    intercept: bool = static(default=True)
    standardize: bool = static(default=False)

    def __call__(self, params: LinearParams, X: Any) -> Any:
        scores = X @ params.coef
        return scores + (params.intercept[None] if jnp.ndim(params.intercept) else params.intercept)

    def penalised(self, params: LinearParams, X: Array, weights: Array | None) -> Array:
        """What the penalty applies to."""
        return params.coef / by_row(self.design(X, weights).scale, params.coef) if self.standardize else params.coef

    def design(self, X: Array, weights: Array | None, origin: Array | float = 0.0) -> Design:
        """The design matrix whose coefficients are those that the penalty applies to, for X + origin.

        A column that is constant to within float64 rounding counts as constant.
        """
        mean, variance = moments(X, weights)
        level = mean if X.dtype == jnp.float32 else mean + origin
        variance = jnp.where(is_rounding(safe_sqrt(variance), level, 4), 0, variance)
        scale = 1 / jnp.sqrt(jnp.where(variance > 0, variance, 1)) if self.standardize else jnp.ones_like(mean)
        centre = mean if self.intercept else jnp.zeros_like(mean)
        norms = (variance + (mean - centre) ** 2) * scale**2
        return Design(X, centre, scale, norms, self.intercept)
