"""A convex piecewise-linear function, as a sum of terms with one kink each."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon


class Pieces(NamedTuple):
    """sum_j max(left_j * (s - kinks_j), right_j * (s - kinks_j)), with left <= 0 <= right.

    Each array has the scores' shape behind a leading axis of terms. A term's multiplier, which is minus its slope,
    lies between -right and -left.

    >>> pieces = Pieces(jnp.array([[1.0, 2.0, 7.0]]), -jnp.ones((1, 3)), jnp.ones((1, 3)))
    >>> pieces.value(jnp.zeros(3)).tolist(), float(pieces.best_constant())
    ([1.0, 2.0, 7.0], 2.0)
    """

    kinks: Array
    left: Array
    right: Array

    def weighted(self, weights: Array) -> Pieces:
        """The function times weights that have as many axes as the scores."""
        return Pieces(self.kinks, self.left * weights[None], self.right * weights[None])

    def shifted(self, offset: Array) -> Pieces:
        """The function of s + offset."""
        return self._replace(kinks=self.kinks - offset[None])

    def slopes(self, score: Array) -> Array:
        """The slope of each term, which is 0 at its kink."""
        beyond = score[None] - self.kinks
        return jnp.where(beyond > 0, self.right, jnp.where(beyond < 0, self.left, 0 * beyond))

    def value(self, score: Array) -> Array:
        return jnp.sum(self.slopes(score) * (score[None] - self.kinks), axis=0) + 0.0  # never -0.0

    def best_constants(self) -> tuple[Array, Array]:
        """The least and the largest kink that minimise the sum over rows, for each column of the scores."""
        kinks, left, right = (part.reshape(-1, *part.shape[2:]) for part in self)
        order = jnp.argsort(lax.stop_gradient(kinks), axis=0)
        kinks, rises = (jnp.take_along_axis(part, order, axis=0) for part in (kinks, right - left))
        after = jnp.cumsum(rises, axis=0) + jnp.sum(left, axis=0, keepdims=True)  # the slope right of each kink
        level = 4 * epsilon(after) * jnp.sum(rises, axis=0, keepdims=True)  # a slope that is only rounding
        last = len(kinks) - 1 - jnp.argmax(rises[::-1] > 0, axis=0)

        def first_above(slope: Array) -> Array:
            above = (after > slope) & (rises > 0)
            position = jnp.where(jnp.any(above, axis=0), jnp.argmax(above, axis=0), last)
            return jnp.take_along_axis(kinks, position[None], axis=0)[0]

        return first_above(-level), first_above(level)

    def best_constant(self) -> Array:
        """The middle of `best_constants`, as the median of an even number of values is."""
        low, high = self.best_constants()
        return low + (high - low) / 2
