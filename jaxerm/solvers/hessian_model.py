"""When a Hessian is worth computing again, and how to improve an old one meanwhile."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point


def gram_cost(problem: LinearObjective, size: Any) -> Any:
    """About how many gradients cost as much as a Gram matrix in this many unknowns. A small one is as good as free."""
    total = len(problem.metric)
    return size * (size / 50 + 10) / total * (problem.design.rows * total**2 > 10**6)


class Upkeep(NamedTuple):
    """`debt` counts the gradients spent since the last Hessian. A new one is due when they would have paid for it."""

    debt: Array
    damping: Array

    @classmethod
    def start(cls, dtype: jnp.dtype) -> Upkeep:
        return cls(jnp.full((), jnp.inf, dtype), jnp.zeros((), dtype))

    def after_step(self, refreshed: Array, charge: Array, length: Array) -> Upkeep:
        """A step that had to be cut calls for a new Hessian, and for damping if its own was new."""
        cut = length < 1
        raised = jnp.maximum(self.damping, 1e-8) / jnp.maximum(length, 1e-4)
        damping = jnp.where(refreshed & (length < 0.1), raised, self.damping / 10)
        debt = jnp.where(refreshed, 0, self.debt) + charge
        damping = jnp.where(damping < 1e-10, 0, jnp.minimum(damping, 1e6))
        return Upkeep(jnp.where(cut | (damping > 0), jnp.inf, debt), damping)


def secant_update(hessian: Array, step: Array, product: Array, change: Array) -> Array:
    """The BFGS update, given hessian @ step and the change of gradient. A change out of all proportion is ignored."""
    seen, expected = jnp.vdot(step, change), jnp.vdot(step, product)
    sound = (seen > 1e-2 * expected) & (seen < 1e2 * expected) & (expected > 0)
    gained = jnp.where(sound, change * lax.rsqrt(seen), 0)
    lost = jnp.where(sound, product * lax.rsqrt(expected), 0)
    return hessian + gained[:, None] * gained[None] - lost[:, None] * lost[None]


def above_rounding(problem: LinearObjective, old: Point, new: Point) -> Array:
    """Whether a step is long enough for its change of gradient to say something of the curvature."""
    root = jnp.sqrt(problem.metric)
    return jnp.max(jnp.abs(new.x - old.x) * root / (problem.unit + jnp.abs(new.x) * root)) > 300 * epsilon(new.x)
