"""Matrix factorisations that do not depend on the units of the columns."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import by_row, epsilon
from jaxerm.linalg.scalar import repeat


class Cholesky(NamedTuple):
    """The factor of a positive semidefinite matrix, scaled to a unit diagonal."""

    lower: Array
    units: Array

    @classmethod
    def of(cls, matrix: Array, jitter: Array | float = 0.0) -> "Cholesky":
        """`jitter` is added to the scaled diagonal. An empty row and column are those of the identity."""
        diagonal = jnp.diagonal(matrix)
        units = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
        scaled = jnp.where(jnp.eye(len(units), dtype=bool), 1 + jitter, matrix * units[:, None] * units[None])
        return cls(lax.linalg.cholesky(scaled, symmetrize_input=False), units)

    @property
    def least_pivot(self) -> Array:
        """Near the reciprocal of the condition number, and NaN if the factorisation broke down."""
        return jnp.min(jnp.diagonal(self.lower)) ** 2

    @property
    def well_conditioned(self) -> Array:
        """Whether a solve keeps well over half its digits."""
        return self.least_pivot > epsilon(self.lower) ** 0.4

    def solve(self, right: Array) -> Array:
        units = by_row(self.units, right)
        x = (units * right).reshape(len(right), -1)
        for transpose in (False, True):
            x = lax.linalg.triangular_solve(self.lower, x, left_side=True, lower=True, transpose_a=transpose)
        return units * x.reshape(right.shape)


def triangular_factor(batch: Callable[[Array], Array], batches: int, width: int, dtype: jnp.dtype) -> Array:
    """The R of the QR factorisation of a tall matrix that is given a batch of rows at a time."""

    def absorb(number: Array, triangle: Array) -> Array:
        return jnp.linalg.qr(jnp.concatenate([triangle, batch(number)]), mode="r")

    return repeat(batches, absorb, jnp.zeros((width, width), dtype))


def significant(singular_values: Array) -> Array:
    """Which singular values are more than rounding. The cutoff does not grow with the number of rows."""
    return singular_values > epsilon(singular_values) ** 0.8 * singular_values[0]
