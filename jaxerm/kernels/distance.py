"""Distances between rows that keep their digits however far the rows are from the origin, or from the rest."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.lanes import any_lane
from jaxerm.linalg.scalar import parts

_TOGETHER = 8  # columns in one pass over the pairs
_FEW_COLUMNS = 4  # so few are quicker to subtract than to multiply


class Located(NamedTuple):
    """Rows as given, and `lifted`: about a centre, with a 1 and then their `squares` under the columns' rates."""

    rows: Array
    lifted: Array
    squares: Array

    @classmethod
    def of(cls, X: Array, near: Array, rates: Array) -> Located:
        centred = X - near[None]
        squares = jnp.sum(centred * centred * rates[None], axis=1, keepdims=True)
        return cls(X, jnp.concatenate([centred, jnp.ones_like(squares), squares], axis=1), squares[:, 0])

    def partner(self, rates: Array) -> Array:
        """What gives minus the squared distances when multiplied by other `lifted` rows."""
        return jnp.concatenate([self.lifted[:, :-2] * (2 * rates[None]), -self.lifted[:, :-3:-1]], axis=1)


def summed_differences(A: Array, B: Array, rates: Array, size: Callable[[Array], Array]) -> Array:
    """sum_c rates_c * size(a_c - b_c) for each pair of rows, with nothing held for each pair and column."""
    passes = parts(len(rates), _TOGETHER)
    width = parts(len(rates), passes)

    def grouped(columns: Array) -> Array:
        padding = [(0, passes * width - len(rates))] + [(0, 0)] * (columns.ndim - 1)
        return jnp.pad(columns, padding).reshape(passes, width, *columns.shape[1:])

    def some(a: Array, b: Array, rates: Array) -> Array:
        return sum(rates[c] * size(a[c, :, None] - b[c, None]) for c in range(width))  # type: ignore[return-value]

    if passes == 1:
        return some(A.T, B.T, rates)
    add = jax.checkpoint(lambda total, group: (total + some(*group), None))
    return lax.scan(add, jnp.zeros((len(A), len(B)), A.dtype), (grouped(A.T), grouped(B.T), grouped(rates)))[0]


def of_squared_distances(A: Located, B: Located, rates: Array, profile: Callable[[Array], Array]) -> Array:
    """A `profile` of the matrix of -sum_c rates_c * (a_c - b_c)^2. Its slope must be bounded.

    |a|^2 - 2 a . b + |b|^2 is a matrix product, and errs by a rounding of |a|^2. That matters only if both rows are far
    from the centre, and then the differences are taken one by one.
    """

    def by_differences() -> Array:
        return profile(summed_differences(A.rows, B.rows, -rates, jnp.square))

    def by_product() -> Array:
        if len(A.rows) <= len(B.rows):
            return profile(A.partner(rates) @ B.lifted.T)
        return profile(A.lifted @ B.partner(rates).T)

    if len(rates) <= _FEW_COLUMNS:
        return by_differences()
    reach = jnp.minimum(jnp.max(A.squares), jnp.max(B.squares))
    return lax.cond(any_lane(~(reach <= (1e3 if rates.dtype == jnp.float64 else 50))), by_differences, by_product)
