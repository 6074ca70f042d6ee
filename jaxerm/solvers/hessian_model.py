"""When a Hessian is worth computing again, and how to improve an old one meanwhile."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon, ratio


def gram_cost(size: Any, total: int) -> Any:
    """About how many gradients in all the unknowns cost as much as a Gram matrix in some of them."""
    return size * (size / 50 + 10) / total


class Upkeep(NamedTuple):
    """`debt` counts the gradients spent since the last Hessian. A new one is due when they would have paid for it."""

    debt: Array
    damping: Array

    @classmethod
    def start(cls, dtype: jnp.dtype) -> "Upkeep":
        return cls(jnp.full((), jnp.inf, dtype), jnp.zeros((), dtype))

    def after_step(self, refreshed: Array, charge: Array, length: Array) -> "Upkeep":
        """A step that had to be cut calls for a new Hessian, and for damping if its own was new."""
        cut = length < 1
        damping = jnp.where(
            cut & refreshed & (length < 0.1),
            jnp.maximum(self.damping, 1e-8) / jnp.maximum(length, 1e-4),
            self.damping / 10,
        )
        debt = jnp.where(refreshed, 0, self.debt) + charge
        damping = jnp.where(damping < 1e-10, 0, jnp.minimum(damping, 1e6))
        return Upkeep(jnp.where(cut | (damping > 0), jnp.inf, debt), damping)


def secant_terms(step: Array, product: Array, change: Array) -> tuple[Array, Array]:
    """The u and v for which H + u u' - v v' is the BFGS update, given H @ step and the change of gradient."""
    seen, expected = jnp.vdot(step, change), jnp.vdot(step, product)
    sound = (seen > 1e-2 * expected) & (seen < 1e2 * expected) & (expected > 0)
    return (
        jnp.where(sound, change * jnp.sqrt(ratio(1.0, jnp.abs(seen))), 0),
        jnp.where(sound, product * jnp.sqrt(ratio(1.0, jnp.abs(expected))), 0),
    )


def above_rounding(step: Array, x: Array, metric: Array, unit: Array) -> Array:
    """Whether a step is long enough for its change of gradient to say something of the curvature."""
    root = jnp.sqrt(metric)
    return jnp.max(jnp.abs(step) * root / (unit + jnp.abs(x) * root)) > 300 * epsilon(x)
