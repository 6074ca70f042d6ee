"""Some columns of a wide design, copied out of it, so that a set that changes little by little gathers each once."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxerm.linalg.design import Design
from jaxerm.linalg.scalar import parts, read, repeat


class KeptColumns(NamedTuple):
    values: Array  # (slots, rows)

    @property
    def _side(self) -> int:
        return math.gcd(len(self.values), 128)

    def _tile(self, number: Array) -> Array:
        return read(self.values, (number * self._side, 0), (self._side, self.values.shape[1]))

    def times(self, x: Array, size: Array) -> Array:
        """The (lanes, rows) product with (lanes, slots) coefficients, which are 0 from `size` on."""

        def add(number: Array, total: Array) -> Array:
            return total + read(x, (0, number * self._side), (len(x), self._side)) @ self._tile(number)

        return repeat(parts(size, self._side), add, jnp.zeros((len(x), self.values.shape[1]), x.dtype))

    def refilled(
        self, design: Design, weights: Array, columns: Array, fresh: Array, size: Array, gram: Array
    ) -> tuple[KeptColumns, Array]:
        """With the `fresh` slots' columns, and the weighted Gram matrix of the first `size` slots mended to match."""
        side, rows = self._side, design.batch(jnp.int32(0), 1)[0]
        (slots,) = jnp.nonzero(fresh, size=len(fresh), fill_value=len(fresh))

        def add_some(part: Array, state: tuple[KeptColumns, Array]) -> tuple[KeptColumns, Array]:
            own = read(slots, (part * side,), (side,)).astype(jnp.uint32)
            block = design.block(rows, columns.at[own].get(mode="clip"))
            kept, weighted = KeptColumns(state[0].values.at[own].set(block, mode="drop")), block * weights.T

            def add_tile(number: Array, gram: Array) -> Array:
                tile = jnp.inner(weighted, kept._tile(number))
                others = (number * side).astype(jnp.uint32) + jnp.arange(side, dtype=jnp.uint32)
                gram = gram.at[own[:, None], others[None]].set(tile, mode="drop")
                return gram.at[others[:, None], own[None]].set(tile.T, mode="drop")

            return kept, repeat(parts(size, side), add_tile, state[1])

        return repeat(parts(jnp.sum(fresh), side), add_some, (self, gram))
