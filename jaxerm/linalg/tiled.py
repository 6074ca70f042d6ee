"""A Cholesky factor in tiles, at a cost that follows the rows in use. Large ones take half LAPACK's time in XLA."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.scalar import parts, read, repeat, write


class TiledCholesky(NamedTuple):
    """Of a positive semidefinite matrix in some of its rows, scaled to a unit diagonal, with the jitter that it needs.

    Rows for which there is no room keep only their diagonal, so it is a preconditioner and not always an inverse.
    """

    tiles: Array  # the lower factor's, row by row
    order: Array  # (tiles a side, side): the row at each place, or one past the last
    across: Array  # how many tiles a side are in use
    units: Array  # 0 for a row that is not in use

    @classmethod
    def of(
        cls,
        entries: Callable[[Array, Array], Array],
        diagonal: Array,
        used: Array,
        room: int,
        side: int = 512,
        dtype: Any = None,
    ) -> TiledCholesky:
        """`entries(rows, columns)` gives a block of the matrix, but for its `diagonal`. The tiles have `dtype`."""
        dtype = diagonal.dtype if dtype is None else dtype
        total, across = len(diagonal), parts(room, side)
        side = parts(room, across)
        order = jnp.nonzero(used, size=across * side, fill_value=total)[0].astype(jnp.int32).reshape(across, side)
        count = jnp.minimum(parts(jnp.sum(used, dtype=jnp.int32), side), across)
        units = jnp.where(used, lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1)), 0)

        def scaled(i: Array, j: Array, jitter: Array) -> Array:
            first, second = (units.at[order[which]].get(mode="fill", fill_value=0) for which in (i, j))
            block = entries(jnp.minimum(order[i], total - 1), jnp.minimum(order[j], total - 1))
            block = jnp.where((first[:, None] > 0) & (second[None] > 0), block * first[:, None] * second[None], 0)
            return jnp.where(jnp.eye(side, dtype=bool) & (i == j), 1 + jitter, block.astype(dtype))

        def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            tiles, jitter, _ = state

            def add_row(i: Array, tiles: Array) -> Array:
                def add_tile(j: Array, tiles: Array) -> Array:
                    subtract = lambda k, tile: tile - _tile(tiles, i, k) @ _tile(tiles, j, k).T
                    tile = repeat(j, subtract, scaled(i, j, jitter))
                    pivot = _tile(tiles, j, j)
                    tile = lax.cond(
                        i == j,
                        lambda: lax.linalg.cholesky(tile, symmetrize_input=False),
                        lambda: lax.linalg.triangular_solve(pivot, tile, lower=True, transpose_a=True),
                    )
                    return write(tiles, (_place(i, j), 0, 0), tile[None])

                return repeat(i + 1, add_tile, tiles)

            tiles, last = repeat(count, add_row, tiles), jnp.maximum(count - 1, 0)
            return tiles, 30 * jitter, jnp.isnan(_tile(tiles, last, last)[-1, -1]) & (jitter < 1e-2)

        blank = jnp.zeros((across * (across + 1) // 2, side, side), dtype)
        jitter = epsilon(blank) * (4 + jnp.sqrt(jnp.sum(used, dtype=dtype)))
        return cls(
            lax.while_loop(lambda state: state[2], attempt, (blank, jitter, jnp.array(True)))[0], order, count, units
        )

    def solve(self, right: Array) -> Array:
        """For an (n, k) right side. Rows that are not in use get 0."""
        tiles, count, right = self.tiles, self.across, self.units[:, None] * right

        def forward(i: Array, x: Array) -> Array:
            rest = repeat(i, lambda j, rest: rest - _tile(tiles, i, j) @ x[j], x[i])
            return x.at[i].set(lax.linalg.triangular_solve(_tile(tiles, i, i), rest, left_side=True, lower=True))

        def backward(step: Array, x: Array) -> Array:
            i = count - 1 - step
            rest = repeat(step, lambda j, rest: rest - x[i + 1 + j].T @ _tile(tiles, i + 1 + j, i), x[i].T)
            return x.at[i].set(lax.linalg.triangular_solve(_tile(tiles, i, i), rest, lower=True).T)

        size = jnp.max(jnp.abs(right), axis=0, keepdims=True)  # coarser tiles have less range
        x = ratio(right, size).astype(tiles.dtype).at[self.order].get(mode="fill", fill_value=0)
        x = repeat(count, backward, repeat(count, forward, x)) * size[None]
        return self.units[:, None] * right.at[self.order].set(x, mode="drop")


def _place(i: Array, j: Array) -> Array:
    return i * (i + 1) // 2 + j


def _tile(tiles: Array, i: Array, j: Array) -> Array:
    return read(tiles, (_place(i, j), 0, 0), (1, *tiles.shape[1:]))[0]
