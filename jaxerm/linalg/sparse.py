"""A sparse matrix."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.arrays import aligned_empty, namespace
from jaxerm.core.component import static
from jaxerm.core.platform import accelerated
from jaxerm.linalg.columns import Columns
from jaxerm.linalg.matrix import Matrix, segment_sums


class Sparse(Matrix):
    """The non-zero entries, column by column. They are padded with zeros in column p, so that few sizes are compiled.

    Attributes:
        values, rows, columns: of each entry.
        starts: (p + 1,), where each column's entries begin.
        by_row, row_starts: the entries' positions row by row, and where each row's begin, once `for_sampling`.
        longest: at least the most entries that a row has.

    A traced sample of rows is in no order, and has None for `starts`, `by_row` and `row_starts`.
    """

    values: Any
    rows: Any
    columns: Any
    starts: Any
    by_row: Any
    row_starts: Any
    extent: tuple[int, int] = static()
    longest: int = static()

    sparse = True

    @classmethod
    def of(cls, matrix: Any) -> Sparse:
        """From a SciPy matrix or array of any format, which is left as it is."""
        from scipy import sparse  # slow to import

        matrix = sparse.csc_array(matrix, dtype=np.float32 if matrix.dtype == np.float32 else np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        count, starts, width = matrix.nnz, matrix.indptr.astype(np.int32), matrix.shape[1]
        size, rows = _rounded(count + 1), matrix.indices[:count]
        return cls(
            values=_padded(matrix.data[:count], size, matrix.dtype),
            rows=_padded(rows, size, np.int32),
            columns=_padded(
                np.repeat(np.arange(width + 1, dtype=np.int32), np.diff(starts, append=size)), size, np.int32
            ),
            starts=starts,
            by_row=None,
            row_starts=None,
            extent=matrix.shape,
            longest=2 ** int(np.bincount(rows).max(initial=1) - 1).bit_length(),
        )

    def for_sampling(self) -> Sparse:
        if self.by_row is not None:
            return self
        if namespace(self.values) is np:
            across = self._with(values=np.arange(self.size, dtype=np.int32)).to_scipy().tocsr()
            by_row = np.pad(across.data, (0, self.size - across.nnz), constant_values=self.size - 1)
            return self._with(by_row=by_row, row_starts=across.indptr.astype(np.int32))
        rows = jnp.where(self.columns < self.shape[1], self.rows, len(self))
        order = jnp.argsort(rows).astype(jnp.int32)
        return self._with(by_row=order, row_starts=jnp.searchsorted(rows[order], jnp.arange(len(self) + 1)))

    def to_scipy(self) -> Any:
        from scipy import sparse

        values, rows, starts = map(np.asarray, (self.values, self.rows, self.starts))
        return sparse.csc_array((values[: starts[-1]], rows[: starts[-1]], starts), self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return self.extent

    @property
    def size(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Sparse:
        if isinstance(rows, slice) and rows == slice(None):
            return self
        if namespace(self.values, rows) is np:
            return Sparse.of(self.to_scipy()[rows])
        rows = jnp.arange(len(self))[rows] if isinstance(rows, slice) else rows
        own = self.for_sampling()
        values, columns, by_row, starts = map(jnp.asarray, (own.values, own.columns, own.by_row, own.row_starts))
        places = starts[rows][:, None] + jnp.arange(self.longest, dtype=jnp.int32)[None]
        taken = by_row[jnp.where(places < starts[rows + 1][:, None], places, self.size - 1)].ravel()
        lines = jnp.repeat(jnp.arange(len(rows), dtype=jnp.int32), self.longest)
        return Sparse(values[taken], lines, columns[taken], None, None, None, (len(rows), self.shape[1]), self.longest)

    def times(self, coef: Array) -> Array:
        if namespace(self.values, coef) is np:
            return self.to_scipy() @ coef
        terms = self.values[:, None] * jnp.take(jnp.pad(coef, ((0, 1), (0, 0))), self.columns, axis=0, mode="clip")
        return segment_sums(terms, self.rows, len(self))

    def among(self, columns: Array) -> Matrix:
        if self.starts is None or accelerated():
            return self
        return Columns(self.values, self.rows, self.starts[:-1], jnp.where(columns, self.starts[1:], 0), self.shape)

    def _column_sums(self, terms: Array) -> Array:
        return segment_sums(terms, self.columns, self.shape[1])

    def transposed_times(self, u: Array, alone: bool = False) -> Array:
        return self._column_sums(self.values[:, None] * jnp.take(u, self.rows, axis=0, mode="clip"))

    def moments(self, weights: Array | None) -> tuple[Array, Array]:
        if weights is None and self.starts is not None:
            mean, zeros = self._column_sums(self.values) / len(self), len(self) - jnp.diff(self.starts)
            spread = self._column_sums((self.values - jnp.take(mean, self.columns, mode="clip")) ** 2)
            return mean, (spread + zeros * mean**2) / len(self)
        weights = jnp.full(len(self), 1 / len(self), self.dtype) if weights is None else weights
        own = weights[self.rows]
        mean, mass = self._column_sums(own * self.values), self._column_sums(own)
        # Counting tells exactly whether a column has zeros, where 1 - mass would leave rounding.
        full = self._column_sums((own > 0).astype(jnp.int32)) == jnp.sum(weights > 0)
        spread = self._column_sums(own * (self.values - jnp.take(mean, self.columns, mode="clip")) ** 2)
        return mean, spread + jnp.where(full, 0, jnp.maximum(1 - mass, 0)) * mean**2

    def entries(self, rows: Array, columns: Array) -> Array:
        down, across = _slots(columns, self.shape[1] + 1), _slots(rows, len(self))
        block = jnp.zeros((len(columns), len(rows)), self.dtype)
        block = block.at[down[self.columns], across[self.rows]].add(self.values, mode="drop")
        return block[down[columns][:, None], across[rows][None]]

    def toarray(self) -> Any:
        if namespace(self.values) is np:
            return self.to_scipy().toarray()
        return jnp.zeros(self.shape, self.dtype).at[self.rows, self.columns].add(self.values, mode="drop")


def _slots(chosen: Array, total: int) -> Array:
    """For each of `total` positions, a place where it stands among those chosen, or one past their end."""
    return jnp.full(total, len(chosen), jnp.int32).at[chosen].set(jnp.arange(len(chosen), dtype=jnp.int32))


def _padded(values: np.ndarray, size: int, dtype: Any) -> np.ndarray:
    padded = aligned_empty((size,), np.dtype(dtype))
    padded[: len(values)], padded[len(values) :] = values, 0
    return padded


def _rounded(count: int) -> int:
    """Up to one of eight sizes an octave."""
    step = 2 ** max(count.bit_length() - 4, 6)
    return -(-count // step) * step
