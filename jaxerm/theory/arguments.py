"""The ranges that arguments must lie in."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def within(name: str, value: Any, holds: Callable[[Any], Any], requirement: str) -> Any:
    """The value as floats. An entry out of range is a ValueError, or NaN if it is traced."""
    if is_traced(value):
        return jnp.where(holds(value), value, jnp.nan)
    try:
        values = np.asarray(value, float)
    except TypeError, ValueError, OverflowError:
        raise ValueError(f"{name} must be {requirement}, but is {value!r}.") from None
    if (bad := values[~holds(values)]).size:
        raise ValueError(f"{name} must be {requirement}, but {'holds' if values.ndim else 'is'} {bad[0]:g}.")
    return values


def not_negative(name: str, value: Any) -> Any:
    return within(name, value, lambda x: (x >= 0) & (x < np.inf), "finite and at least 0")


def whole(name: str, value: Any) -> Any:
    return within(name, value, lambda x: (x >= 1) & (x < np.inf) & (x.round() == x), "a whole number, at least 1")


def check_counts(least: int, **counts: Any) -> None:
    """These fix the shapes of arrays, so they cannot be traced."""
    for name, count in counts.items():
        if not isinstance(count, numbers.Integral) or count < least:
            raise ValueError(f"{name} must be an integer, at least {least}, but is {count!r}.")


def own_key(key: Any) -> Array:
    """A stream of its own, since the caller may have drawn the rows that a fit has seen from the same key."""
    if key is not None and not isinstance(key, jax.Array):
        raise ValueError(f"key must be one JAX key, such as jax.random.key(0), but is {key!r}.")
    return jax.random.fold_in(jax.random.key(0) if key is None else key, 0x7E57)
