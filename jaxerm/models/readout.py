"""Between the mean of y, which trees and bagging average, and the scores that a loss reads."""

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon
from jaxerm.core.component import Component
from jaxerm.losses.base import Loss, Target


class Readout(Component):
    """The score at which a loss is least, for rows with a given mean of y or given shares of the classes."""

    loss: Loss

    @classmethod
    def of(cls, loss: Loss, offset: bool) -> Readout | None:
        """None if that score is the mean itself, or depends on more than the mean."""
        has_one = loss.target is not Target.NUMBERS or (hasattr(loss, "link") and not loss.quadratic)
        return cls(loss) if has_one and not offset else None

    @property
    def _votes(self) -> bool:
        return self.loss.target is Target.SIGNS and not self.loss.smooth

    def scores(self, mean: Array) -> Array:
        """A mean on the edge of its range moves one rounding inwards, so that its score is finite."""
        loss, eps = self.loss, epsilon(mean)
        if self._votes:
            return 2 * mean - 1
        if loss.target is not Target.NUMBERS or getattr(loss, "below_one", False):
            mean = jnp.where(mean > 1 - eps, 1 - eps, jnp.where(mean <= 0, eps, mean))
        elif getattr(loss, "positive", False):
            mean = jnp.where(mean <= 0, eps, mean)
        if loss.target is Target.INDICES:
            return jnp.log(mean)
        row, one = mean.reshape(1, -1), jnp.ones((1, 1), mean.dtype)
        if loss.target is Target.SIGNS:
            scores = loss.start(jnp.concatenate([one, -one]), jnp.concatenate([row, 1 - row]))
        else:
            scores = loss.start(row, one)
        return scores.reshape(mean.shape) + 0 * mean  # NaN stays NaN

    def mean(self, scores: Array) -> Array:
        return (scores + 1) / 2 if self._votes else self.loss.mean(scores)
