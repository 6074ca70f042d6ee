"""The design matrix: X centred and scaled implicitly, with a last column of ones for the intercept."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon
from jaxerm.core.component import Pytree, static
from jaxerm.linalg.scalar import parts, read, repeat, write

TILE = 128  # a Gram matrix is made of square tiles of this side, of which only a triangle is computed


class Curvature(NamedTuple):
    """Row i weighs the (k,) scores by the matrix diag(diagonal[i]) - coupling[i] coupling[i]'."""

    diagonal: Array
    coupling: Array | None = None

    def times(self, move: Array) -> Array:
        if self.coupling is None:
            return self.diagonal * move
        return self.diagonal * move - self.coupling * jnp.sum(self.coupling * move, axis=1, keepdims=True)


def moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """The mean and variance of each column, under weights that sum to one."""
    mean = weights @ values
    return mean, jnp.sum(weights[:, None] * jnp.where(weights[:, None] > 0, values - mean[None], 0) ** 2, axis=0)


def tiled(size: int, multiple: int = 1) -> int:
    """The least side of a Gram matrix that has room for `size` columns."""
    tiles = parts(size, TILE)
    return tiles * parts(parts(size, tiles), multiple) * multiple


class Design(Pytree):
    """The matrix [(values - centre) * scale, 1], which is never formed. `norms` are its columns' mean squares."""

    values: Array
    centre: Array
    scale: Array
    norms: Array
    intercept: bool = static()

    @property
    def rows(self) -> int:
        return self.values.shape[0]

    @property
    def columns(self) -> int:
        return self.values.shape[1]

    @property
    def width(self) -> int:
        return self.columns + self.intercept

    def times(self, x: Array) -> Array:
        """The (n, k) product with a (width, k) matrix."""
        coef = x[: self.columns] * self.scale[:, None]
        level = (x[-1] if self.intercept else 0) - self.centre @ coef
        return (self.values @ coef[:, 0] + level)[:, None] if x.shape[1] == 1 else self.values @ coef + level[None]

    def transposed_times(self, u: Array) -> Array:
        """The (width, k) product of the transpose with an (n, k) matrix."""
        # On a CPU, u @ X is several times faster than X.T @ u.
        raw = (u[:, 0] @ self.values)[:, None] if u.shape[1] == 1 else (u.T @ self.values).T
        total = jnp.sum(u, axis=0, keepdims=True)
        product = (raw - self.centre[:, None] * total) * self.scale[:, None]
        return jnp.concatenate([product, total]) if self.intercept else product

    def block(self, rows: Array, columns: Array) -> Array:
        """Some rows and columns, as a dense matrix."""
        inside = jnp.minimum(columns, self.columns - 1)
        entries = self.values.at[rows[:, None], inside[None]].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jnp.where(
            columns[None] < self.columns, (entries - self.centre[inside][None]) * self.scale[inside][None], 1
        )

    def batches(self, columns: int, least: int = 512) -> int:
        """Into how many batches to split the rows, so that this many columns of one fit in a cache."""
        return parts(self.rows, max(least, 2**18 // columns))

    def batch(self, number: Array, batches: int) -> tuple[Array, Array]:
        """The rows of a batch, and which of them exist. Batches interleave, so each is a sample of the whole."""
        rows = number + batches * jnp.arange(parts(self.rows, batches), dtype=jnp.int32)
        return jnp.minimum(rows, self.rows - 1), rows < self.rows

    def gram(self, curvature: Curvature, unknowns: Array, size: Array, out: Array, share: Array | float = 1.0) -> Array:
        """The Hessian of sum_i score_i' curvature_i score_i / 2 in the first `size` of some unknowns.

        An unknown is a position in the flattened (width, k) coefficients. Their number is `tiled`. The cost follows
        `size`, and the rest of `out` is kept. With `share` below 1 it is estimated from that share of the rows.
        """
        tiles = parts(len(unknowns), TILE)
        side, outputs = len(unknowns) // tiles, curvature.diagonal.shape[1]
        batches = self.batches(len(unknowns))
        used = jnp.where(size > 0, jnp.clip(jnp.ceil(share * batches), 1, batches), 0).astype(jnp.int32)
        columns, output = jnp.divmod(unknowns.reshape(tiles, side), outputs)
        factors = [jnp.sqrt(curvature.diagonal), *([] if curvature.coupling is None else [curvature.coupling])]

        def add_batch(number: Array, state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            rows, exists = self.batch(number, batches)
            roots = [jnp.where(exists[:, None], factor[rows], 0) for factor in factors]

            def add_strip(i: Array, state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
                gram, panels = state
                entries = self.block(rows, columns[i])
                own = [entries * (root if outputs == 1 else root[:, output[i]]) for root in roots]
                panels = [write(panel, (i, 0, 0), new[None]) for panel, new in zip(panels, own, strict=True)]

                def add_tile(j: Array, gram: Array) -> Array:
                    first, *coupled = (new.T @ panel[j] for new, panel in zip(own, panels, strict=True))
                    tile = first if outputs == 1 else jnp.where(output[i][:, None] == output[j][None], first, 0)
                    tile = (tile - sum(coupled)) * (batches / used).astype(gram.dtype)
                    tile += jnp.where(number > 0, read(gram, (i * side, j * side), (side, side)), 0)
                    return write(write(gram, (j * side, i * side), tile.T), (i * side, j * side), tile)

                return repeat(i + 1, add_tile, gram), panels

            return repeat(parts(size, side), add_strip, state)

        panels = [jnp.zeros((tiles, parts(self.rows, batches), side), out.dtype) for _ in factors]
        return repeat(used, add_batch, (out, panels))[0]

    def full_gram(self, curvature: Curvature, share: Array | float = 1.0) -> Array:
        """`gram` in all the unknowns."""
        size = self.width * curvature.diagonal.shape[1]
        unknowns = jnp.minimum(jnp.arange(tiled(size), dtype=jnp.int32), size - 1)
        out = jnp.zeros((len(unknowns),) * 2, self.values.dtype)
        return self.gram(curvature, unknowns, jnp.int32(size), out, share)[:size, :size]


def is_rounding(spread: Array, level: Array, ulps: float) -> Array:
    """Whether a column's standard deviation is within some roundings of its mean."""
    return spread <= ulps * epsilon(spread) * jnp.abs(level)
