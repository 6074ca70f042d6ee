"""Loops over single entries, which are fast on a CPU when XLA compiles them to one native function."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import xla_metadata

from jaxerm.core.arrays import namespace

CHUNK = 64  # a longer row is walked in slices of this length, so its storage is a multiple of it


def native[F: Callable[..., Any]](function: F) -> F:
    """Ask XLA to compile a function whole, where it would dispatch each operation. Results never depend on it."""
    return xla_metadata.xla_metadata_call(function, xla_cpu_small_call="true", inlineable="false")


def dot(left: Any, right: Any) -> Any:
    """left @ right. A CPU always keeps full precision, but told to, it is up to 10x slower with a vector."""
    if namespace(left, right) is not jnp:
        return left @ right
    return lax.platform_dependent(left, right, cpu=functools.partial(jnp.dot, precision="default"), default=jnp.dot)


def read(array: Array, start: tuple[Any, ...], size: tuple[int, ...]) -> Array:
    return lax.dynamic_slice(array, _indices(start), size, allow_negative_indices=False)


def entry(vector: Array, position: Array) -> Array:
    return read(vector, (position,), (1,))[0]


def write(array: Array, start: tuple[Any, ...], values: Array) -> Array:
    return lax.dynamic_update_slice(array, values, _indices(start), allow_negative_indices=False)


def _indices(start: tuple[Any, ...]) -> list[Array]:
    return [jnp.asarray(position, jnp.int32) for position in start]


def repeat(count: Any, body: Callable[[Array, Any], Any], state: Any) -> Any:
    """`fori_loop` from 0, with a 32-bit counter whatever the x64 flag says."""
    return lax.fori_loop(jnp.int32(0), jnp.asarray(count, jnp.int32), body, state)


def parts(total: Any, size: int) -> Any:
    """How many parts of this size cover the total."""
    return -(-total // size) if isinstance(total, int) else lax.div(total + (size - 1), jnp.asarray(size, total.dtype))


def add_rows(total: Array, matrix: Array, rows: list[Array], factors: list[Array], length: Array) -> Array:
    """total + sum_i factors[i] * matrix[rows[i]], on at least the first `length` entries."""

    size = min(CHUNK, len(total))

    def add_chunk(chunk: Array, total: Array) -> Array:
        start = chunk * size
        piece = read(total, (start,), (size,))
        for row, factor in zip(rows, factors, strict=True):
            piece += factor * read(matrix, (row, start), (1, size))[0]
        return write(total, (start,), piece)

    return repeat(parts(length, size), add_chunk, total)


def sparse_product(vector: Array, matrix: Array, size: Array) -> Array:
    """vector[:size] @ matrix[:size, :size], at the cost of the vector's non-zeros. Later entries have no meaning."""
    together = 4  # rows a pass, which then reads and writes the total a quarter as often

    def list_row(row: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, count = state
        return write(rows, (count,), row[None]), count + (read(vector, (row,), (1,))[0] != 0)

    rows, count = repeat(size, list_row, (jnp.zeros(len(vector), jnp.int32), jnp.int32(0)))

    def add_some(part: Array, total: Array) -> Array:
        places = [part * together + i for i in range(together)]
        chosen = [read(rows, (place,), (1,))[0] for place in places]
        factors = [
            jnp.where(at < count, read(vector, (row,), (1,))[0], 0) for at, row in zip(places, chosen, strict=True)
        ]
        return add_rows(total, matrix, chosen, factors, size)

    return repeat(parts(count, together), add_some, jnp.zeros_like(vector))
