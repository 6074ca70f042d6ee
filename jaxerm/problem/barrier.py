"""What an interior point method asks of a problem."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array

from jaxerm.problem.objective import Point


class Iterate(NamedTuple):
    """Unknowns of any sign, and pairs of positive numbers whose products must fall to 0. Each is a pytree."""

    free: Any
    slack: Any
    multiplier: Any

    def plus(self, length: Array, direction: Iterate) -> Iterate:
        return jax.tree.map(lambda here, move: here + length * move, self, direction)


class Step(NamedTuple):
    """A direction, a length of at most 1 that keeps the pairs positive, and the mean product that it aims at."""

    direction: Iterate
    length: Array
    aim: Array
    predictor: Any = None  # the direction that aims at products of 0


type Newton = Callable[[Any], Iterate]


class Barrier(Protocol):
    """An `Objective` that `InteriorPoint` can solve."""

    def interior(self, point: Point) -> Iterate:
        """A start near this point, with positive pairs. It need not be feasible."""

    def centring(self, iterate: Iterate) -> tuple[Any, Array | float]:
        """Each pair's weight, and the least mean product worth aiming at.

        On the central path each product is the mean product times its weight. A pair of weight 0 is absent, and
        `newton` must not move it.
        """

    def newton(self, iterate: Iterate) -> Newton:
        """Factorise the optimality conditions, linearised here, and give a function that solves them.

        Its argument `change` has the pairs' shape. Its direction d removes all residuals, and has
        multiplier * d.slack + slack * d.multiplier = change.
        """

    def moved(self, iterate: Iterate, step: Step) -> Iterate:
        """`iterate.plus(step.length, step.direction)`, or less far if the problem's curvature calls for it."""

    def point_at(self, iterate: Iterate) -> Point:
        """The point for the driver to judge."""
