"""A wide design, a few columns at a time."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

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
        """The matrix times its transpose."""

        def add(number: Array, gram: Array) -> Array:
            return gram + jnp.inner(panel := self.at(number), panel)

        return repeat(self.count, add, jnp.zeros((self.design.rows,) * 2, self.column_factors.dtype))
