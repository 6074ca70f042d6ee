"""Losses of the margin y * score, for two classes coded as y = -1 and y = +1."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxerm.core.component import Condition
from jaxerm.losses import logit
from jaxerm.losses.arrays import EDGE, floats, weighted_mean
from jaxerm.losses.base import Loss, Target


class MarginLoss(Loss):
    """A convex function of y * score that falls to 0.

    Its `mean` is the chance of the positive class at which the score would minimise the expected loss.
    """

    target = Target.SIGNS

    @property
    def against_rest(self) -> bool:
        return True

    @property
    def start_is_best(self) -> bool:
        return True

    def newton_curvature(self, score: Array, y: Array) -> Array:
        return self.curvature(score, y)

    def target_conditions(self, y: Any) -> Iterable[Condition]:
        yield Condition("y", y, (y == 1) | (y == -1), f"-1 or +1 for {type(self).__name__}")


def _log_odds(y: Array, weights: Array) -> Array:
    ups, downs = weighted_mean(y > 0, weights), weighted_mean(y < 0, weights)
    return jnp.log(jnp.where(ups == 0, EDGE, ups) / jnp.where(downs == 0, EDGE, downs))


def _as_counts(score: Array, y: Array) -> tuple[Array, Array, Array]:
    score, y = floats(score, y)
    return score, 0.5 + 0.5 * y, 0.5 - 0.5 * y


class Logistic(MarginLoss):
    """log(1 + exp(-y * score)). The score is the log-odds of the positive class, as in `families.Bernoulli`.

    >>> Logistic().slope(jnp.zeros(2), jnp.array([-1.0, 1.0])).tolist()
    [0.5, -0.5]
    """

    @property
    def against_rest(self) -> bool:
        return False  # `families.Categorical` is its form for many classes

    def __call__(self, score: Array, y: Array) -> Array:
        return logit.loss(*_as_counts(score, y))

    def slope(self, score: Array, y: Array) -> Array:
        return logit.slope(*_as_counts(score, y))

    def curvature(self, score: Array, y: Array) -> Array:
        return logit.curvature(floats(score, y)[0])

    def start(self, y: Array, weights: Array) -> Array:
        return _log_odds(y, weights)

    def mean(self, score: Array) -> Array:
        return logit.chances(*floats(score))[0]


class SquaredHinge(MarginLoss):
    """max(0, 1 - y * score)^2. Between -1 and 1 the score estimates 2p - 1, for p the chance of the positive class.

    >>> SquaredHinge()(jnp.array([-1.0, 0.5, 2.0]), jnp.ones(3)).tolist()
    [4.0, 0.25, 0.0]
    """

    @property
    def may_recede(self) -> bool:
        return False

    @property
    def has_margin(self) -> bool:
        return True

    def _shortfall(self, score: Array, y: Array) -> Array:
        score, y = floats(score, y)
        return jnp.where(y * score >= 1, 0, 1 - y * score)

    def __call__(self, score: Array, y: Array) -> Array:
        return self._shortfall(score, y) ** 2

    def slope(self, score: Array, y: Array) -> Array:
        return -2 * self._shortfall(score, y) * y

    def curvature(self, score: Array, y: Array) -> Array:
        score, y = floats(score, y)
        return jnp.where(y * score >= 1, 0, 2 * y * y)

    def start(self, y: Array, weights: Array) -> Array:
        return weighted_mean(y, weights)

    def mean(self, score: Array) -> Array:
        return jnp.clip(0.5 + 0.5 * score, 0, 1)


class Exponential(MarginLoss):
    """exp(-y * score), the loss that AdaBoost minimises. The score is half the log-odds of the positive class.

    >>> Exponential()(jnp.zeros(2), jnp.array([-1.0, 1.0])).tolist()
    [1.0, 1.0]
    """

    def __call__(self, score: Array, y: Array) -> Array:
        score, y = floats(score, y)
        return jnp.exp(-y * score)

    def slope(self, score: Array, y: Array) -> Array:
        return -self(score, y) * y

    def curvature(self, score: Array, y: Array) -> Array:
        return self(score, y) * y * y

    def start(self, y: Array, weights: Array) -> Array:
        return 0.5 * _log_odds(y, weights)

    def mean(self, score: Array) -> Array:
        return Logistic().mean(2 * score)


class Perceptron(MarginLoss):
    """max(0, -y * score). A score of 0 counts as a mistake, so that `SGD` on it is the classic algorithm.

    Zero coefficients minimise it, so no other solver takes it.

    >>> Perceptron().slope(jnp.array([-1.0, 0.0, 2.0]), jnp.ones(3)).tolist()
    [-1.0, -1.0, 0.0]
    """

    @property
    def smooth(self) -> bool:
        return False

    @property
    def may_recede(self) -> bool:
        return False

    def __call__(self, score: Array, y: Array) -> Array:
        return self.slope(score, y) * score

    def slope(self, score: Array, y: Array) -> Array:
        score, y = floats(score, y)
        return jnp.where(y * score > 0, 0, -y)

    def mean(self, score: Array) -> Array:
        raise ValueError("Perceptron gives no probabilities. Use decision_function, or fit with losses.Logistic().")


class ZeroOne(Loss):
    """1 for a wrong label and 0 for a right one. A score of 0 stands for the negative class, as in `predict`.

    It is flat wherever it has a slope, so only `models.Finite`, which tries every hypothesis, can minimise it.

    >>> ZeroOne()(jnp.array([-1.0, 0.0, 2.0]), jnp.ones(3)).tolist()
    [1.0, 1.0, 0.0]
    """

    target = Target.SIGNS
    target_conditions = MarginLoss.target_conditions  # type: ignore[assignment]

    @property
    def convex(self) -> bool:
        return False

    @property
    def smooth(self) -> bool:
        return False

    @property
    def may_recede(self) -> bool:
        return False

    def __call__(self, score: Array, y: Array) -> Array:
        score, y = floats(score, y)
        return jnp.where(jnp.isnan(score), score, (score > 0) != (y > 0))

    def slope(self, score: Array, y: Array) -> Array:
        raise ValueError(
            "ZeroOne has no slope to follow, so only models.Finite can minimise it. "
            "Fit with losses.Hinge() or losses.Logistic(), which stand in for it."
        )

    def mean(self, score: Array) -> Array:
        raise ValueError("ZeroOne gives no probabilities. Use decision_function, or fit with losses.Logistic().")
