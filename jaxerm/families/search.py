"""Finding a score with a given mean, for a function about which nothing is known but its values."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxerm.families.special import derivative

type Map = Callable[[Array], Array]


def grid(dtype: DTypeLike) -> Array:
    """0, then scores of both signs and of every size, those near 1 first."""
    powers = sorted(range(-96, 97), key=abs)
    return jnp.array([0.0, *(sign * 2 ** (power / 4) for power in powers for sign in (1, -1))], dtype)


def nearest(mean: Map, target: Array, scores: Array) -> Array:
    """The first of `scores` whose mean is nearest the target. `mean` is NaN outside its domain."""
    miss = jnp.abs(mean(scores) - target)
    return scores[jnp.argmin(jnp.where(jnp.isfinite(miss + scores), miss, jnp.inf))]


def invert(mean: Map, targets: Array) -> Array:
    """For each target a score with that mean, by Newton's method from the best point of the grid.

    Each step tries several lengths, 0 among them, and keeps the best, so it never leaves the domain.
    """
    lengths = jnp.array([0.5**k for k in range(12)], targets.dtype)

    def solve(target: Array) -> Array:
        def improve(_: Array, score: Array) -> Array:
            step = (target - mean(score)) / derivative(mean, score)
            return nearest(mean, target, jnp.append(score, score + lengths * step))

        return jax.lax.fori_loop(0, 30, improve, nearest(mean, target, grid(targets.dtype)))

    return jax.vmap(solve)(targets.ravel()).reshape(targets.shape)
