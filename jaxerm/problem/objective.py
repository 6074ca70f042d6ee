"""A problem as solvers see it: a smooth function of one vector, plus a penalty."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon
from jaxerm.core.component import Pytree
from jaxerm.linalg.gram import Sketch
from jaxerm.penalties.flat import FlatPenalty


class Point(NamedTuple):
    """An iterate, with the value and gradient of the smooth part. Only `Objective.evaluate` makes one."""

    x: Array
    value: Array
    gradient: Array
    scores: Any  # the model's, if there is one


class Verdict(NamedTuple):
    """How near to optimal a point is."""

    residual: Array
    gap: Array
    optimal: Array
    no_minimum: Array
    culprit: Array  # if there is no minimum, the unknown that runs off fastest
    infeasible: Array | None = None
    unbounded: Array | None = None
    scales: Any = None  # near this point, for an objective that is `rescaled` as the solve goes on


class Effort:
    """How hard to try for a certificate. The costly parts wait until the residual is small, unless it is `LAST`."""

    QUICK, DEEP, LAST = range(3)


class Objective(Pytree):
    """smooth(x) + penalty(x).

    Attributes:
        penalty: gives its value, prox and face.
        metric: about the diagonal of the smooth part's Hessian, so that `gradient / metric` is a well-scaled step.
        unit: for each unknown, the violation of optimality that counts as a residual of 1.
        scale: the fall in the objective that counts as a relative gap of 1.
        tol: the residual and relative gap to reach.
    """

    penalty: FlatPenalty
    metric: Array
    unit: Array
    scale: Array
    tol: Array

    opaque = False  # whether it is known only through autodiff, and has no rows to sample or factorise
    has_margin = False  # whether the loss is flat beyond one, so that a step may meet a sudden wall

    @property
    def scales(self) -> Any:
        """What `rescaled` replaces, or None if the first scales serve to the end."""
        return None

    def rescaled(self, scales: Any) -> Self:
        return self

    @property
    def noise(self) -> Array | float:
        """The rounding in the smooth part's value that its own size does not show."""
        return 0.0

    @property
    def slight(self) -> Array:
        """The curvature that cannot be told from none."""
        return self.metric * epsilon(self.metric)

    def gauge(self, x: Array) -> Array | float:
        """Curvature for the moves that are known to change nothing."""
        return 0.0

    def evaluate(self, x: Array) -> Point:
        raise NotImplementedError

    def ray(self, start: Point, direction: Array) -> Callable[[Array, Array], tuple[Point, Array]]:
        """A function of t and x = start.x + t * direction. It gives a point for `complete`, and the slope there."""

        def probe(t: Array, x: Array) -> tuple[Point, Array]:
            point = self.evaluate(x)
            return point, jnp.vdot(point.gradient, direction)

        return probe

    def complete(self, start: Point, point: Point) -> Point:
        """A point of a `ray` from `start`, with whatever was left out to save time."""
        return point

    def certify(self, point: Point, effort: Array, bound: Array | None = None) -> Verdict:
        """Judge a point, with an `Effort`.

        `bound` is a solver's own bound on the gap, which spares the costly parts if it is small enough.
        """
        raise NotImplementedError

    def report(self, point: Point) -> Any:
        """What a fit keeps of its last point."""
        raise NotImplementedError

    def hessian(self, point: Point, damping: Array, sketch: Sketch) -> Array:
        """A positive semidefinite Hessian of the smooth part, plus about `damping` times the metric."""
        raise NotImplementedError

    def descend(self, x: Array, gradient: Array, rate: Array) -> Array:
        """A step of the size that a user gave: along the whole gradient if the penalty is smooth, or else proximal."""
        if self.penalty.penalty.smooth:
            return x - rate * (gradient + self.penalty.gradient(x))
        return self.penalty.prox(x - rate * gradient, rate)

    def at(self, lam: Array) -> Self:
        """The objective with another strength of penalty."""
        return self._with(penalty=self.penalty.with_strength(lam))

    def total(self, point: Point) -> Array:
        return point.value + self.penalty(point.x)

    def total_gradient(self, point: Point) -> Array:
        """The gradient of the whole objective, if the penalty is smooth."""
        return point.gradient + self.penalty.gradient(point.x)

    def residual(self, point: Point) -> Array:
        """The largest violation of the optimality conditions."""
        return jnp.max(self.penalty.violation(point.x, point.gradient, self.metric) / self.unit)
