"""Rows of a Gram matrix that is too large to store, and too costly to compute twice."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import index
from jaxerm.kernels import Kernel
from jaxerm.linalg.scalar import parts, read, repeat

BATCH = 64  # rows at a time, which is enough for a matrix product to run at speed


class RowCache(NamedTuple):
    """A fixed number of rows. Those used longest ago make way."""

    values: Array  # (slots, n)
    owners: Array  # the row in each slot, or n
    used: Array  # when each slot last was

    @classmethod
    def empty(cls, slots: int, rows: int, dtype: Any) -> RowCache:
        return cls(jnp.zeros((slots, rows), dtype), jnp.full(slots, rows, jnp.int32), jnp.zeros(slots, jnp.float32))

    def times(self, kernel: Kernel, points: Any, change: Array) -> tuple[Array, RowCache]:
        """The Gram matrix times a vector with few non-zeros, and the cache with their rows."""
        (slots, rows), now = self.values.shape, jnp.max(self.used) + 1
        weights = change.at[self.owners].get(mode="fill", fill_value=0)
        hits, missing = weights != 0, change.at[self.owners].set(0, mode="drop")

        def add_stored(batch: Array, total: Array) -> Array:
            own = read(stored, (batch * BATCH,), (BATCH,))
            return total + weights.at[own].get(mode="fill", fill_value=0) @ self.values.at[own].get(mode="clip")

        def add_new(batch: Array, state: tuple[Array, RowCache]) -> tuple[Array, RowCache]:
            (total, cache), own = state, read(new, (batch * BATCH,), (BATCH,))
            values = kernel.between(points, index(points, jnp.minimum(own, own[0] + (own < rows) * rows)))
            taken = jnp.where(own < rows, lax.top_k(-cache.used, BATCH)[1], slots)
            cache = RowCache(
                *(old.at[taken].set(part, mode="drop") for old, part in zip(cache, (values.T, own, now), strict=True))
            )
            return total + values @ missing.at[own].get(mode="fill", fill_value=0), cache

        stored, new = _listed(hits), _listed(missing != 0)
        total = repeat(parts(jnp.sum(hits), BATCH), add_stored, jnp.zeros_like(change))
        # The barrier puts the reads first, or XLA would copy the cache to be safe.
        state = lax.optimization_barrier((total, self._replace(used=jnp.where(hits, now, self.used))))
        return repeat(parts(jnp.sum(missing != 0), BATCH), add_new, state)


def _listed(mask: Array) -> Array:
    return jnp.nonzero(mask, size=parts(len(mask), BATCH) * BATCH, fill_value=len(mask))[0].astype(jnp.int32)
