"""Losses: the price of a score, given the target. Any function `loss(score, y)` serves as one too."""

from jaxerm.losses.base import Loss, Target
from jaxerm.losses.margin import Exponential, Logistic, Perceptron, SquaredHinge
from jaxerm.losses.regression import Huber, Squared
from jaxerm.losses.user import UserLoss, as_loss

__all__ = [
    "Exponential",
    "Huber",
    "Logistic",
    "Loss",
    "Perceptron",
    "Squared",
    "SquaredHinge",
    "Target",
    "UserLoss",
    "as_loss",
]
