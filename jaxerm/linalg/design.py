"""The design matrix: X centred and scaled implicitly, with a last column of ones for the intercept."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon
from jaxerm.core.component import Pytree, static
from jaxerm.linalg.matrix import Matrix, matrix_of
from jaxerm.linalg.scalar import parts
from jaxerm.linalg.shards import in_each, per_shard, shards_of


def moments(values: Any, weights: Array | None) -> tuple[Array, Array]:
    """The mean and variance of each column, under weights that sum to one."""
    return matrix_of(values).moments(weights)


class Design(Pytree):
    """The matrix [(values - centre) * scale, 1], which is never formed. `norms` are its columns' mean squares."""

    values: Any  # an array or a Matrix
    centre: Array
    scale: Array
    norms: Array
    intercept: bool = static()
    shared: bool = static(default=False)  # by the lanes of a vmap, so that no product is made `alone`

    @property
    def matrix(self) -> Matrix:
        return matrix_of(self.values)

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
        level = (x[-1] if self.intercept else 0) - self.at_centre(coef)
        return self.matrix.times(coef) + level[None]

    def at_centre(self, coef: Array) -> Array:
        """centre @ coef. As a sum it is the quicker under `vmap`."""
        return jnp.sum(self.centre[:, None] * coef, axis=0)

    def transposed_times(self, u: Array, alone: bool = False) -> Array:
        """The (width, k) product of the transpose with an (n, k) matrix. `alone` promises that it is not vmapped."""
        raw, total = self.matrix.transposed_times(u, alone and not self.shared), jnp.sum(u, axis=0, keepdims=True)
        product = (raw - self.centre[:, None] * total) * self.scale[:, None]
        return jnp.concatenate([product, total]) if self.intercept else product

    def block(self, rows: Array, columns: Array) -> Array:
        """Some rows of some columns, as a dense (columns, rows) matrix."""
        inside = jnp.minimum(columns, self.columns - 1)[:, None]
        if rows.ndim == 1:
            entries = self.matrix.entries(rows, inside[:, 0])
        else:
            entries = per_shard(lambda own, rows: own.entries(rows, inside[:, 0]), self.matrix, rows)
            entries = jnp.swapaxes(entries, 0, 1).reshape(len(columns), -1)
        return jnp.where(columns[:, None] < self.columns, (entries - self.centre[inside]) * self.scale[inside], 1)

    @property
    def all_norms(self) -> Array:
        """`norms` with the intercept's, and 1 in place of 0."""
        return jnp.pad(jnp.where(self.norms > 0, self.norms, 1), (0, int(self.intercept)), constant_values=1)

    def batches(self, columns: int, least: int = 512) -> int:
        """Into how many batches to split the rows, so that this many columns of one fit in a cache."""
        return parts(self.rows // shards_of(self.values), max(least, 2**18 // columns))

    def batch(self, number: Array, batches: int) -> tuple[Array, Array]:
        """The rows of a batch, for `take`, and which exist. Batches interleave, so each is a sample of the whole."""
        shards = shards_of(self.values)
        rows = number + batches * jnp.arange(parts(self.rows // shards, batches), dtype=jnp.int32)
        return in_each(rows, self.rows, shards)


def is_rounding(spread: Array, level: Array, ulps: float) -> Array:
    """Whether a column's standard deviation is within some roundings of its mean."""
    return spread <= ulps * epsilon(spread) * jnp.abs(level)
