"""What a design asks of X, however X is stored."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import is_float
from jaxerm.core.component import Pytree
from jaxerm.linalg.scalar import dot


class Matrix(Pytree):
    """An (n, p) matrix that need not be dense. Like an array it has a `shape`, gives rows, and multiplies."""

    ndim = 2
    per_row: ClassVar[
        tuple[str, ...]
    ] = ()  # the fields that have an entry a row, if its rows can be split over devices
    sparse = False  # whether products cost far less than a Gram matrix, even of a few columns
    walks = False  # whether it has `dot` and `add` for one column, at the cost of its entries
    scatters = False  # whether it has a `gram` that is quicker than products of its `entries`

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def size(self) -> int:
        """How many numbers a product reads."""
        return self.shape[0] * self.shape[1]

    @property
    def dtype(self) -> Any:
        return next(leaf.dtype for leaf in jax.tree.leaves(self) if is_float(leaf))

    def astype(self, dtype: Any) -> Self:
        return jax.tree.map(lambda leaf: leaf.astype(dtype) if is_float(leaf) and leaf.dtype != dtype else leaf, self)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Self:
        """Some rows, by a slice or a vector of positions."""
        raise NotImplementedError

    def __matmul__(self, coef: Any) -> Any:
        return self.times(coef.reshape(len(coef), -1)).reshape(-1, *coef.shape[1:])

    def times(self, coef: Array) -> Array:
        """The (n, k) product with a (p, k) matrix."""
        raise NotImplementedError

    def transposed_times(self, u: Array, alone: bool = False) -> Array:
        """The (p, k) product of the transpose with an (n, k) matrix. `alone` promises that it is not vmapped."""
        raise NotImplementedError

    def for_sampling(self) -> Self:
        """The matrix with whatever makes it quick to take traced rows."""
        return self

    def among(self, columns: Array) -> Matrix:
        """A matrix whose products and moments need only be right in the flagged columns, and need no derivative."""
        return self

    def entries(self, rows: Array, columns: Array) -> Array:
        """Some rows of some columns, as a dense (columns, rows) matrix. Either may repeat."""
        raise NotImplementedError

    def moments(self, weights: Array | None) -> tuple[Array, Array]:
        """The mean and variance of each column, under weights that sum to one."""
        raise NotImplementedError

    def gram(self, weights: Array, columns: Array) -> Array:
        """X' diag(weights) X in some distinct columns. Column p is all ones, and later ones are all zeros."""
        raise NotImplementedError

    def toarray(self) -> Any:
        raise NotImplementedError


class Dense(Matrix):
    values: Array

    per_row = ("values",)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape  # type: ignore[return-value]

    def __getitem__(self, rows: Any) -> Dense:
        return Dense(self.values[rows])

    def times(self, coef: Array) -> Array:
        return self.values @ coef if coef.shape[1] > 1 else dot(self.values, coef[:, 0])[:, None]

    def transposed_times(self, u: Array, alone: bool = False) -> Array:
        if u.shape[1] > 1:  # on a CPU, u @ X is several times faster than X.T @ u
            return (u.T @ self.values).T
        summed = alone and self.shape[1] <= 256  # a product shares out only the columns among the cores
        return (jnp.sum(u * self.values, axis=0) if summed else dot(u[:, 0], self.values))[:, None]

    def entries(self, rows: Array, columns: Array) -> Array:
        return self.values.at[rows[None], columns[:, None]].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def moments(self, weights: Array | None) -> tuple[Array, Array]:
        if weights is None:
            mean = jnp.mean(self.values, axis=0)
            return mean, jnp.mean((self.values - mean[None]) ** 2, axis=0)
        mean = dot(weights, self.values)
        return mean, jnp.sum(weights[:, None] * (self.values - mean[None]) ** 2, axis=0)

    def toarray(self) -> Array:
        return self.values


def matrix_of(values: Any) -> Matrix:
    """A matrix as it is, and an array as one with a row for each entry of its first axis."""
    return values if isinstance(values, Matrix) else Dense(values.reshape(len(values), -1))


def segment_sums(values: Array, ids: Array, count: int) -> Array:
    """The sum of the rows that have each id. Ids from `count` up are left out."""
    # Added one by one, many float32 numbers drift further than a certificate allows.
    bucket = max(2048, 8 * count) if values.dtype == jnp.float32 and len(ids) > max(2048, 8 * count) else None
    return jax.ops.segment_sum(values, ids, count, bucket_size=bucket)
