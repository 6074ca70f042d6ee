"""Branches that stay branches under `vmap`. On a flag of each lane's own, `cond` would copy X for every lane."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxerm.core.arrays import select


@custom_vmap
def any_lane(flag: Array) -> Array:
    """One flag for all lanes of a vmap."""
    return flag


any_lane.def_vmap(lambda lanes, batched, flags: (any_lane(jnp.any(flags)), False))


def when[T](flag: Array, costly: Callable[[], T], otherwise: T) -> T:
    """costly() if the flag holds. It runs only if some lane needs it."""
    return lax.cond(any_lane(flag), lambda: select(flag, costly(), otherwise), lambda: otherwise)
