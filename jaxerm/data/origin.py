"""Moving columns near zero before they are rounded, so that a large mean costs no digits."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxerm.core.arrays import aligned_empty, is_traced, namespace
from jaxerm.linalg.factors import Factored
from jaxerm.linalg.matrix import Matrix
from jaxerm.linalg.sparse import Sparse

_LARGE = 2**20  # entries from which a copy is worth a second thread


class Origin(NamedTuple):
    """A point as high + low, where `high` is exact in float32. So it keeps its digits when JAX rounds the two."""

    high: Any
    low: Any

    def offset_from(self, other: Origin) -> Any:
        return (self.high - other.high) + (self.low - other.low)

    @property
    def point(self) -> Any:
        return self.high + self.low


def shift(values: Any, rows: Any, dtype: np.dtype) -> tuple[Any, Origin]:
    """The values less an origin, in this precision, and that origin. It is zero if `rows` is None.

    Solvers centre exactly, so the origin need only be near the data. For each column it is the entry least in size
    among the `typical_rows`: a constant column then becomes exactly zero, and an outlier does no harm.
    """
    if isinstance(values, Factored | Sparse):
        return (_shift_factored if isinstance(values, Factored) else _shift_sparse)(values, rows, dtype)
    if isinstance(values, Matrix):  # one that is computed, and not stored
        return values, Origin(*[np.zeros(values.shape[1], dtype)] * 2)
    xp = namespace(values)
    if xp is not np:
        values = values.astype(dtype)
    point = xp.zeros(values.shape[1:], dtype)
    if rows is not None and len(values):
        sample = values[rows].astype(np.float64 if xp is np else dtype)
        point = sample[0]
        for row in (sample[1], sample[2]):
            point = xp.where(abs(row) < abs(point), row, point)
        point = xp.where(abs(point) < np.finfo(np.float32).max, point, 0)
    if xp is not np:
        point = jax.lax.stop_gradient(point)
    high = point.astype(np.float32).astype(dtype)
    origin = Origin(high, (point - high).astype(dtype))
    if xp is not np:
        return values if rows is None else values - point[None], origin
    return _subtract(values, point.astype(dtype) if values.dtype == dtype else point, dtype), origin


def _shift_factored(matrix: Any, rows: Any, dtype: np.dtype) -> tuple[Factored, Origin]:
    numbers, origin = shift(matrix.numbers, rows, dtype)
    places = np.full(matrix.shape[1], -1)
    places[matrix.numeric] = np.arange(len(matrix.numeric))
    return matrix._with(numbers=numbers), Origin(*(namespace(part).pad(part, (0, 1))[places] for part in origin))


def _shift_sparse(matrix: Any, rows: Any, dtype: np.dtype) -> tuple[Sparse, Origin]:
    """Only a column without zeros can have a mean far above its spread, and moving it keeps the matrix as sparse."""
    xp, zeros = namespace(matrix.values), np.zeros(matrix.shape[1], dtype)
    if rows is None or matrix.starts is None or (xp is np and np.diff(matrix.starts).max() < len(matrix)):
        return matrix._with(values=matrix.values.astype(dtype, copy=False).view()), Origin(zeros, zeros)
    places = xp.minimum(matrix.starts[None, :-1] + rows[:, None], matrix.size - 1)
    sample = xp.where((xp.diff(matrix.starts) == len(matrix))[None], matrix.values[places], 0)
    origin = shift(sample, np.arange(3), dtype)[1]
    high, low = (xp.pad(part, (0, 1))[matrix.columns] for part in origin)
    return matrix._with(values=(matrix.values - high - low).astype(dtype)), origin


def typical_rows(count: int, weights: Any = None) -> np.ndarray:
    """Three rows spread through the data, of positive weight if the weights are known."""
    shares = np.array([1 / 6, 1 / 2, 5 / 6])
    if weights is None or is_traced(weights):
        return (shares * count).astype(np.int32)
    mass = np.cumsum(np.asarray(weights, float))
    return np.minimum(np.searchsorted(mass, shares * mass[-1]), count - 1).astype(np.int32)


def _subtract(values: np.ndarray, point: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """One pass that shifts, casts and aligns: the only copy that is made of the data."""
    out = aligned_empty(values.shape, dtype)

    def fill(start: int, stop: int) -> None:
        step = max(64, _LARGE // 8 // max(point.size, 1))  # short strips keep a Fortran-ordered source in cache
        with np.errstate(over="ignore", invalid="ignore"):  # the solve reports what is not finite
            for row in range(start, stop, step):
                strip = slice(row, min(row + step, stop))
                np.subtract(values[strip], point, out=out[strip])

    if values.size < _LARGE:
        fill(0, len(values))
    else:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fill, [0, len(values) // 2], [len(values) // 2, len(values)]))
    return out
