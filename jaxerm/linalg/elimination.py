"""The inverse of a small Cholesky factor, by a loop that needs no library call and so can be part of a native one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.linalg.scalar import dot, read, repeat


class InverseFactor(NamedTuple):
    """It has the interface of a `Cholesky`, for vectors."""

    lower: Array
    units: Array

    @classmethod
    def of(cls, matrix: Array, jitter: Array | float = 0.0) -> InverseFactor:
        size, diagonal = len(matrix), jnp.diagonal(matrix)
        units, places = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1)), jnp.arange(size, dtype=jnp.int32)
        scaled = jnp.where(jnp.eye(size, dtype=bool), 1 + jitter, matrix * units[:, None] * units[None])

        def eliminate(j: Array, rows: Array) -> Array:
            """Columns before j hold the inverse so far, and the others what is left of the matrix."""
            row = read(rows, (j, 0), (1, size))[0]
            root = lax.rsqrt(read(row, (j,), (1,)))
            factors = jnp.where(places > j, row * root, jnp.where(places == j, -1, 0))
            pivot_row = jnp.where(places == j, root, row * root)
            cleared = (places[:, None] == j) | ((places[None] == j) & (places[:, None] > j))
            return jnp.where(cleared, 0, rows) - factors[:, None] * pivot_row[None]

        return cls(jnp.tril(repeat(size, eliminate, scaled)), units)

    @property
    def least_pivot(self) -> Array:
        return jnp.max(jnp.diagonal(self.lower)) ** -2

    def solve(self, right: Array) -> Array:
        return self.units * (dot(self.lower, self.units * right) @ self.lower)
