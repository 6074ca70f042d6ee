"""Which rows each step of an epoch takes."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.linalg.scalar import parts

SAMPLINGS = ("shuffle", "replace", "cyclic")


def epoch_batches(key: Array, rows: int, size: int, sampling: str) -> tuple[Array, Array]:
    """The rows of each batch, and which of them count: the last batch is padded."""
    places = jnp.arange(parts(rows, size) * size, dtype=jnp.uint32)
    order = jnp.minimum(places, rows - 1)
    if sampling == "shuffle":
        order = _shuffled(key, order, rows)
    elif sampling == "replace":
        order = jax.random.randint(key, order.shape, 0, rows)
    return order.astype(jnp.uint32).reshape(-1, size), (places < rows).reshape(-1, size)


def _shuffled(key: Array, places: Array, count: int) -> Array:
    """A random permutation of range(count), at these places.

    `jax.random.permutation` sorts, which on a CPU takes longer than a linear model's whole epoch. The swap-or-not
    shuffle (Hoang, Morris and Rogaway, 2012) needs only arithmetic: each round pairs the places up and swaps some.
    """

    def swap(places: Array, draw: Array) -> tuple[Array, None]:
        pivot = draw[0] % count
        partner = jnp.where(pivot >= places, pivot - places, pivot + count - places)
        mixed = (jnp.maximum(places, partner) ^ draw[1]) * jnp.uint32(0x7FEB352D)
        mixed = (mixed ^ (mixed >> 15)) * jnp.uint32(0x846CA68B)
        return jnp.where(mixed >> 31 == 1, partner, places), None

    return lax.scan(swap, places, jax.random.bits(key, (2 * count.bit_length() + 10, 2), jnp.uint32))[0]
