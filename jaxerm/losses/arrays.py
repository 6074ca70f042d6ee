"""Small array helpers that losses and families share."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

EDGE = 0.01  # how far inside its range a start is put when the mean of y is on the edge


def floats(*values: ArrayLike) -> list[Array]:
    """The values as JAX arrays of one shape and one floating type."""
    dtype = jnp.result_type(float, *values)
    arrays = [jnp.asarray(value, dtype) for value in values]
    return arrays if len({array.shape for array in arrays}) == 1 else list(jnp.broadcast_arrays(*arrays))


def like(setting: ArrayLike, score: Array) -> Array:
    """A setting in the score's precision, so that a float64 setting does not promote a float32 fit."""
    return jnp.asarray(setting, score.dtype)


def weighted_mean(y: Array, weights: Array) -> Array:
    """The mean of each column of `y`, for weights of shape (n, 1) that sum to one."""
    return jnp.sum(weights * y, axis=0)


def guarded(formula: Callable[[Array], Array], score: Array, inside: Array, interior: ArrayLike, fill: float) -> Array:
    """formula(score) inside its domain and `fill` outside it, with a finite derivative. A NaN score goes through."""
    keep = inside | jnp.isnan(score)
    return jnp.where(keep, formula(jnp.where(keep, score, interior)), fill)
