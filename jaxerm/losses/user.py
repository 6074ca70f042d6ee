"""A user's function as a loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxerm.core.function import UserFunction
from jaxerm.losses.arrays import floats, weighted_mean
from jaxerm.losses.base import Loss


class UserLoss(Loss):
    """function(score, y), entry by entry. Nothing is assumed of it, and a score at which it is NaN is out of bounds."""

    function: UserFunction

    @property
    def convex(self) -> bool:
        return False

    @property
    def has_floor(self) -> bool:
        return False

    def __call__(self, score: Array, y: Array) -> Array:
        value = self.function(score, y)
        return jnp.where(jnp.isnan(value) & ~jnp.isnan(score) & ~jnp.isnan(y), jnp.inf, value)

    def slope(self, score: Array, y: Array) -> Array:
        score, y = floats(score, y)
        return jax.grad(lambda score: jnp.sum(self.function(score, y)))(score)

    def start(self, y: Array, weights: Array) -> Array:
        """The best of a few constants, one for each common link, since 0 may overflow or be out of bounds."""
        mean = weighted_mean(y, weights)
        one = jnp.ones_like(mean)
        guesses = jnp.stack([0 * one, mean, jnp.log(mean), 1 / mean, one, -one])
        values = self(guesses[:, None], y[None])
        totals = jnp.sum(jnp.where(weights[None] > 0, weights[None] * values, 0), axis=1)
        best = jnp.argmin(jnp.where(jnp.isfinite(guesses + totals), totals, jnp.inf), axis=0)
        return jnp.take_along_axis(guesses, best[None], axis=0)[0]

    def __repr__(self) -> str:
        return repr(self.function)


def as_loss(loss: Loss | Callable[[Array, Array], ArrayLike]) -> Loss:
    """A `Loss` unchanged, or a function `loss(score, y)` as one, with derivatives by autodiff.

    >>> quartic = as_loss(lambda score, y: (score - y) ** 4)
    >>> quartic.slope(jnp.array([2.0]), jnp.array([1.0])).tolist()
    [4.0]
    """
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, type):
        raise ValueError(f"loss={loss.__name__} is a class. Call it to make a loss: loss={loss.__name__}(...).")
    if not callable(loss):
        raise ValueError(
            f"loss={loss!r} is not a loss. Pass an object such as losses.Logistic() or families.Poisson(), "
            "or a function loss(score, y)."
        )
    return UserLoss(loss if isinstance(loss, UserFunction) else UserFunction(loss, arity=2))
