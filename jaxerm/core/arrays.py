"""Small helpers over arrays and pytrees."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def is_traced(*trees: Any) -> bool:
    """Whether any values cannot be read here: they are traced, or partly on another host."""
    return any(isinstance(leaf, jax.Array) and _is_hidden(leaf) for leaf in jax.tree.leaves(trees))


def _is_hidden(array: Array) -> bool:
    return isinstance(array, jax.core.Tracer) or not (array.is_fully_addressable or array.is_fully_replicated)


def namespace(*arrays: Any) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array, and otherwise NumPy, which keeps float64 and compiles nothing."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def as_array(value: Any) -> Any:
    """A list or tuple as an array. Anything else is returned as it is."""
    if isinstance(value, list | tuple) or hasattr(value, "to_numpy"):
        return jnp.asarray(value) if is_traced(value) else np.asarray(value)
    return value


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that JAX can read in place, because it starts on a boundary of 64 bytes."""
    buffer = np.empty(math.prod(shape) + 64, dtype)
    start = -buffer.ctypes.data % 64 // dtype.itemsize
    return buffer[start : start + math.prod(shape)].reshape(shape)


def by_row(value: Any, like: Any) -> Any:
    """`value` with trailing axes added, so that its entries go with the rows of `like`."""
    missing = jnp.ndim(like) - jnp.ndim(value)
    return value if jnp.ndim(value) == 0 or missing <= 0 else value.reshape(*value.shape, *[1] * missing)


def is_float(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype if hasattr(leaf, "dtype") else type(leaf), jnp.floating)


def epsilon(array: Array) -> float:
    return float(jnp.finfo(jnp.result_type(array, float)).eps)


def ratio(top: Any, bottom: Any) -> Array:
    """top / bottom, and 0 where bottom is 0."""
    return jnp.where(bottom == 0, 0.0, top / jnp.where(bottom == 0, 1.0, bottom))


def shrank(before: Array, after: Array) -> Array:
    """Whether a size fell past a power of 8. A running sum is then due anew, as it keeps its old rounding."""
    return jnp.floor(jnp.log2(after) / 3) < jnp.floor(jnp.log2(before) / 3)


def safe_sqrt(squares: Array) -> Array:
    """A square root whose slope at 0 is 0, not NaN."""
    return jnp.where(squares == 0, 0.0, jnp.sqrt(jnp.where(squares == 0, 1.0, squares)))


@jax.custom_jvp
def without_nan(values: Array) -> Array:
    """0 in place of NaN. The tangent passes, so a failed lane that is used still has a NaN derivative."""
    return jnp.where(jnp.isnan(values), jnp.zeros_like(values), values)


without_nan.defjvps(lambda tangent, *_: tangent)


def select[T](condition: Array, yes: T, no: T) -> T:
    """One of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def index[T](tree: T, position: Any) -> T:
    """A pytree's entry along its leading axis."""
    return jax.tree.map(lambda leaf: leaf[position], tree)


def stack_one[T](tree: T) -> T:
    """A pytree with a new leading axis of length one."""
    return jax.tree.map(lambda leaf: leaf[None], tree)


def stacked[T](trees: list[T], xp: ModuleType = np) -> T:
    """Concrete pytrees along a new leading axis. Zeros go after a smaller array, such as a tree with fewer nodes."""

    def stack(*leaves: Any) -> Any:
        room = np.max([np.shape(leaf) for leaf in leaves], axis=0).astype(int)
        whole = aligned_empty((len(leaves), *room), np.asarray(leaves[0]).dtype)
        for place, leaf in enumerate(leaves):
            whole[place] = 0
            whole[(place, *map(slice, np.shape(leaf)))] = leaf  # type: ignore[index]
        return xp.asarray(whole)

    return jax.tree.map(stack, *trees)


def for_lanes[T](tree: T, lanes: tuple[int, ...], xp: ModuleType | None = None) -> T:
    """A pytree that is the same along new leading axes."""
    if not lanes:
        return tree
    return jax.tree.map(lambda leaf: (xp or namespace(leaf)).broadcast_to(leaf, (*lanes, *np.shape(leaf))), tree)


def over_lanes(function: Callable[..., Any], lanes: int) -> Callable[..., Any]:
    """`vmap` over so many leading axes."""
    for _ in range(lanes):
        function = jax.vmap(function)
    return function


class Frozen:
    """An immutable array that can be part of a pytree's structure: equal when dtype and values are."""

    def __init__(self, values: Any) -> None:
        self.values = np.array(values)
        self.values.flags.writeable = False
        self._key = (self.values.dtype.str, tuple(self.values.tolist()))
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return np.array2string(self.values, threshold=8, separator=", ")
