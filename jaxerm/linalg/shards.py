"""Rows that are split over devices. JAX partitions all else itself, but would gather X to index its rows.

So a matrix of row positions, with a line for each shard, stands for rows that each shard finds among its own.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.lanes import any_lane
from jaxerm.linalg.matrix import Matrix
from jaxerm.linalg.scalar import parts


def shards_of(values: Any) -> int:
    """Into how many equal parts the rows may be split. A traced array shows only its mesh, which is enough."""
    if isinstance(values, Matrix):
        values = jax.tree.leaves(_per_row(values))
        values = values[0] if values else None
    if not isinstance(values, jax.Array):
        return 1
    mesh = jax.typeof(values).sharding.mesh
    return math.gcd(len(values), math.prod(mesh.shape[axis] for axis in mesh.auto_axes))


def _per_row(matrix: Matrix) -> dict[str, Any]:
    return {name: getattr(matrix, name) for name in matrix.per_row}


def per_shard[T](function: Callable[[Any, Array], T], values: Any, rows: Array) -> T:
    """function(a shard of an array or matrix, its line of rows), with a leading axis over shards."""
    matrix = isinstance(values, Matrix)
    split = jax.tree.map(lambda leaf: _split(leaf, len(rows)), _per_row(values) if matrix else values)
    return jax.vmap(lambda own, rows: function(values._with(**own) if matrix else own, rows))(split, rows)


def _split(values: Array, shards: int) -> Array:
    return jnp.reshape(values, (shards, len(values) // shards, *values.shape[1:]))


def take(values: Any, rows: Any) -> Any:
    """values[rows], where `rows` may have a line for each shard."""
    if isinstance(rows, slice) or rows.ndim == 1:
        return values[rows]
    if isinstance(values, Matrix):
        return values._with(**jax.tree.map(lambda leaf: take(leaf, rows), _per_row(values)))
    return per_shard(lambda own, rows: own[rows], values, rows).reshape(rows.size, *values.shape[1:])


def in_each(rows: Array, total: int, shards: int) -> tuple[Array, Array]:
    """These positions in every shard, for `take`, and which of the rows taken exist."""
    last = total // shards - 1
    if shards == 1:
        return jnp.minimum(rows, last), rows <= last
    return jnp.tile(jnp.minimum(rows, last), (shards, 1)), jnp.tile(rows <= last, shards)


def where_held[T](function: Callable[[Array, Array], T], batch: Array, factors: Array, total: int, shards: int) -> T:
    """function(rows, their (rows, 1) factors) on a batch from anywhere, with each row left on the shard that holds it.

    Shards pad their parts with factor 0: a little if the batch is spread as chance would spread it, or else fully.
    """
    size, length = len(batch), total // shards
    holds = ((batch // length)[None] == jnp.arange(shards, dtype=batch.dtype)[:, None]) & (factors.T != 0)

    def padded(room: int) -> T:
        slots = jax.vmap(lambda own: jnp.nonzero(own, size=room, fill_value=size)[0])(holds)
        return function(batch[slots] % length, jnp.where(slots < size, factors[slots, 0], 0).reshape(-1, 1))

    usual = parts(size, shards) + 4 * math.isqrt(parts(size, shards))
    if usual >= size:
        return padded(size)
    return lax.cond(any_lane(jnp.max(jnp.sum(holds, axis=1)) > usual), lambda: padded(size), lambda: padded(usual))


def row_at(values: Array, position: Array) -> Array:
    """values[position][None], as a gather. A dynamic slice would bring all the shards together."""
    return jnp.take(values, jnp.stack([position, position]), axis=0, mode="clip")[:1]
