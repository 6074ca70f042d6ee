"""The running average of the iterates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Average(NamedTuple):
    """An iterate of epoch e weighs e^3, which forgets the start without knowing the end.

    Within an epoch they weigh the same, so that the noise of its batches, which sums to zero, cancels. Only the first
    epoch, which may be the only one, favours its own late steps: there step t weighs t (t + 1) (t + 2).
    """

    value: Any
    mass: Array  # the weight so far, in units of the latest iterate's

    @classmethod
    def of(cls, theta: Any, dtype: Any) -> Average:
        return cls(theta, jnp.asarray(0.75, dtype))

    def add(self, theta: Any, epochs: Array) -> Average:
        """With one more iterate, after this many whole epochs."""
        mass = jnp.where(epochs == 0, self.mass + 0.25, self.mass + 1)
        return Average(jax.tree.map(lambda old, new: old + (new - old) * (1 / mass), self.value, theta), mass)

    def after_epoch(self, epochs: Array) -> Average:
        done = epochs.astype(self.mass.dtype)
        return self._replace(mass=self.mass * (done / (done + 1)) ** 3)
