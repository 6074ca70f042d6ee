"""The Nystrom method: features in which a kernel machine on some centres is a linear model with the penalty L2."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon
from jaxerm.kernels import Kernel, blocks
from jaxerm.linalg.matrix import Matrix
from jaxerm.linalg.shards import shards_of


class Basis(NamedTuple):
    """`lower` is the Cholesky factor of the centres' matrix. Kernel values times `whitener` are the features."""

    kernel: Kernel
    centres: Array
    lower: Array
    whitener: Array

    @classmethod
    def of(cls, kernel: Kernel, centres: Array) -> Basis:
        (points,) = blocks.embedded(kernel, centres)
        gram, identity = blocks.matrix(kernel, points, points), jnp.eye(len(centres), dtype=centres.dtype)
        fixed = lax.stop_gradient(gram)
        diagonal = jnp.diag(jnp.where(jnp.diagonal(fixed) > 0, jnp.diagonal(fixed), 1))

        def breaks_down(jitter: Array) -> Array:
            return jnp.isnan(jnp.linalg.cholesky(fixed + jitter / 4 * diagonal)[-1, -1]) & (jitter < 1e-2)

        least = jnp.asarray(4 * epsilon(gram) * len(gram), gram.dtype)
        lower = jnp.linalg.cholesky(gram + lax.while_loop(breaks_down, lambda jitter: 10 * jitter, least) * diagonal)
        return cls(kernel, centres, lower, lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True).T)

    def values(self, X: Array) -> Array:
        centres, points = blocks.embedded(self.kernel, self.centres, X)
        return self.kernel.between(points, centres)


class Features(Matrix):
    """The features of X, which are computed a strip at a time whenever they are needed."""

    X: Array
    basis: Basis

    per_row = ("X",)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.X), len(self.basis.centres)

    def __getitem__(self, rows: Any) -> Features:
        return self._with(X=self.X[rows])

    def _by_shards(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """function(X, *arrays) on each device's own rows, with a leading axis over devices."""
        if (shards := shards_of(self.X)) == 1:
            return function(self.X, *arrays)[None]
        return jax.vmap(function)(*(array.reshape(shards, -1, array.shape[1]) for array in (self.X, *arrays)))

    def times(self, coef: Array) -> Array:
        coef = self.basis.whitener @ coef
        product = lambda X: blocks.by_strips(lambda strip: self.basis.values(strip) @ coef, X, len(coef))
        return self._by_shards(product).reshape(len(self.X), -1)

    def transposed_times(self, u: Array, alone: bool = False) -> Array:
        product = lambda X, u: blocks.over_strips(lambda X, u: u.T @ self.basis.values(X), X, u, self.shape[1])
        return (jnp.sum(self._by_shards(product, u), axis=0) @ self.basis.whitener).T

    def entries(self, rows: Array, columns: Array) -> Array:
        return (self.basis.values(self.X[rows]) @ self.basis.whitener[:, columns]).T

    def moments(self, weights: Array | None) -> tuple[Array, Array]:
        """The variances only scale the columns, so those among the centres, a sample of the rows, will do."""
        shares = jnp.full(len(self.X), 1 / len(self.X), self.X.dtype) if weights is None else weights
        mean = self.transposed_times(shares[:, None])[:, 0] + 0 * jnp.sum(self.X)  # NaN unless X is finite
        return mean, jnp.mean((self.basis.lower - mean[None]) ** 2, axis=0)

    def toarray(self) -> Array:
        return self.times(jnp.eye(self.shape[1], dtype=self.X.dtype)) + 0 * jnp.sum(self.X)


def draw(X: Array, weights: Array | None, count: int, key: Array) -> Array:
    """Distinct rows, each as likely as its weight. Rows of weight 0 change nothing, and if need be a row repeats."""
    shards = shards_of(X)
    priority = jax.random.gumbel(key, (len(X),), jnp.float32)
    if weights is not None:
        counted = weights > 0
        priority = priority[jnp.cumsum(counted) - 1] if shards == 1 else priority
        shares = lax.stop_gradient(weights / jnp.max(weights))
        priority = jnp.where(counted, priority + jnp.log(shares).astype(jnp.float32), -jnp.inf)
    best, places = lax.top_k(priority.reshape(shards, -1), min(count, len(X) // shards))
    best, chosen = lax.top_k(best.ravel(), count)
    rows = (places + len(X) // shards * jnp.arange(shards, dtype=places.dtype)[:, None]).ravel()[chosen]
    return X[jnp.where(best > -jnp.inf, rows, rows[0])]
