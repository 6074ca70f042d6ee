"""Some columns of a sparse matrix, whose products cost only their own entries."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.component import static
from jaxerm.linalg.matrix import Matrix
from jaxerm.linalg.scalar import entry, native, parts, repeat, write

# XLA will not compile a loop whole if it has independent operations on buffers of 256 KiB, and is then 1000x slower.
_BLOCK = 8192


class Columns(Matrix):
    """Column j has the entries from starts[j] up to ends[j]. They are walked in scalar loops, which suit a CPU."""

    values: Array
    rows: Array
    starts: Array
    ends: Array
    extent: tuple[int, int] = static()

    walks = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.extent

    def _walk(self, j: Array, wanted: Any, visit: Callable[[Array, Array, Any], Any], state: Any) -> Any:
        """visit(row, value, state) for each entry of column j, if it is wanted."""
        end = jnp.where(wanted, entry(self.ends, j), 0)
        return lax.fori_loop(
            entry(self.starts, j),
            end,
            lambda at, state: visit(entry(self.rows, at), entry(self.values, at), state),
            state,
        )

    def dot(self, j: Array, u: Array) -> Array:
        """Column j's product with a vector."""
        return self._walk(j, True, lambda row, value, total: total + value * entry(u, row), jnp.zeros((), u.dtype))

    def add(self, j: Array, factor: Array, total: Array, weights: Array | None = None) -> Array:
        """total + factor * weights * column j."""

        def add_entry(row: Array, value: Array, total: Array) -> Array:
            change = factor * value * (1 if weights is None else entry(weights, row))
            return write(total, (row,), (entry(total, row) + change)[None])

        return self._walk(j, factor != 0, add_entry, total)

    def by_blocks(
        self, visit: Callable[[Columns, Any, Any], tuple[Any, Any]], state: Any, vectors: Any
    ) -> tuple[Any, Any]:
        """`scan` over blocks of columns, with each visit(block, its part of the vectors, state) compiled whole.

        Vectors, given and made, have an entry a column. Columns that pad the last block have no entries and get zeros.
        """
        width = self.shape[1]
        count = parts(width, _BLOCK)
        size = parts(width, count)

        def one(state: Any, own: Any) -> tuple[Any, Any]:
            block = self._with(starts=own[0], ends=own[1], extent=(len(self), size))
            return native(visit)(block, own[2], state)

        split = jax.tree.map(
            lambda vector: jnp.pad(vector, (0, count * size - width)).reshape(count, size),
            (self.starts, self.ends, vectors),
        )
        state, made = lax.scan(one, state, split)
        return state, jax.tree.map(lambda blocks: blocks.ravel()[:width], made)

    def times(self, coef: Array) -> Array:
        def add_block(block: Columns, coef: Array, total: Array) -> tuple[Array, None]:
            return repeat(len(coef), lambda j, total: block.add(j, entry(coef, j), total), total), None

        return lax.map(lambda coef: self.by_blocks(add_block, jnp.zeros(len(self), coef.dtype), coef)[0], coef.T).T

    def transposed_times(self, u: Array, alone: bool = False) -> Array:
        return lax.map(lambda u: self._power_sums(u, 1)[0], u.T).T

    def moments(self, weights: Array | None) -> tuple[Array, Array]:
        """In one pass, so a variance far below its squared mean is rough."""
        assert weights is not None
        mean, square = self._power_sums(weights, 2)
        return mean, jnp.maximum(square - mean**2, 0)

    def _power_sums(self, u: Array, powers: int) -> list[Array]:
        """u's product with the entries, with their squares, and so on."""

        def add_entry(row: Array, value: Array, sums: Array) -> Array:
            return sums + entry(u, row) * jnp.stack([value ** (power + 1) for power in range(powers)])

        def sum_block(block: Columns, *_: None) -> tuple[None, list[Array]]:
            def sum_column(j: Array, table: Array) -> Array:
                return write(table, (0, j), block._walk(j, True, add_entry, jnp.zeros(powers, u.dtype))[:, None])

            return None, list(repeat(block.shape[1], sum_column, jnp.zeros((powers, block.shape[1]), u.dtype)))

        return self.by_blocks(sum_block, None, None)[1]
