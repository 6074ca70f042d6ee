"""A wide design, a few columns at a time."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxerm.linalg.design import Design
from jaxerm.linalg.scalar import parts, repeat


class Panels(NamedTuple):
    """diag(row_factors) design diag(column_factors)"""

    design: Design
    row_factors: Array
    column_factors: Array

    @property
    def count(self) -> int:  # type: ignore[override]
        return parts(self.design.width, max(2**18 // self.design.rows, self.design.rows))

    def at(self, number: Array) -> Array:
        """The (rows, columns) panel of this number. The last is filled up with zeros."""
        design, size = self.design, parts(self.design.width, self.count)
        some = number * size + jnp.arange(size, dtype=jnp.int32)
        block = design.block(jnp.arange(design.rows, dtype=jnp.int32), jnp.minimum(some, design.width - 1))
        return block.T * self.column_factors.at[some].get(mode="fill", fill_value=0)[None] * self.row_factors[:, None]

    def row_gram(self) -> Array:
        """The matrix times its transpose, from one triangle of tiles."""
        rows = self.design.rows
        side = parts(rows, tiles := min(parts(rows, 128), 8))
        below, beside = np.tril_indices(tiles)

        def add(number: Array, sums: Array) -> Array:
            bands = jnp.pad(self.at(number), ((0, tiles * side - rows), (0, 0))).reshape(tiles, side, -1)
            return sums + lax.map(lambda pair: jnp.inner(bands[pair[0]], bands[pair[1]]), (below, beside))

        sums = repeat(self.count, add, jnp.zeros((len(below), side, side), self.column_factors.dtype))
        gram = (
            jnp.zeros((tiles, tiles, side, side), sums.dtype).at[beside, below].set(sums.mT).at[below, beside].set(sums)
        )
        return gram.swapaxes(1, 2).reshape(tiles * side, -1)[:rows, :rows]
