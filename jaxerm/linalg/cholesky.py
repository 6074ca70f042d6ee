"""A Cholesky factorisation that does not depend on the units of the columns."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import by_row, epsilon


class Cholesky(NamedTuple):
    """The factor of a positive semidefinite matrix, scaled to a unit diagonal."""

    lower: Array
    units: Array

    @classmethod
    def of(cls, matrix: Array, jitter: Array | float = 0.0) -> Cholesky:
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
