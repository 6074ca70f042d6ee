"""The objective of a linear model, in the coefficients of its design matrix."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon
from jaxerm.core.component import static
from jaxerm.linalg.design import Design
from jaxerm.linalg.gram import Curvature, Sketch, full_gram
from jaxerm.losses.base import Loss, Target
from jaxerm.models import LinearParams
from jaxerm.problem.certificate import certify
from jaxerm.problem.objective import Objective, Point, Verdict


class Rows(NamedTuple):
    """The loss as a function of the (n, k) scores."""

    loss: Loss
    y: Array
    weights: Array  # (n, 1), summing to one

    @property
    def coupled(self) -> bool:
        return self.loss.target is Target.INDICES

    def mean(self, values: Array) -> Array:
        """The weighted mean of each column."""
        return jnp.sum(self.weights * values.reshape(len(values), -1), axis=0)

    def excess(self, scores: Array) -> Array:
        return jnp.sum(self.mean(self.loss.excess(scores, self.y)))

    def slopes(self, scores: Array) -> Array:
        return self.weights * self.loss.slope(scores, self.y)

    def curvature(self, scores: Array, least: Array | float = 0.0) -> Curvature:
        coupling = self.loss.coupling(scores, self.y)
        diagonal = self.weights * (self.loss.newton_curvature(scores, self.y) + least)
        return Curvature(diagonal, None if coupling is None else jnp.sqrt(self.weights) * coupling)


class Report(NamedTuple):
    x: Array
    objective: Array
    dual: Array


class LinearObjective(Objective):
    """The mean excess of the loss at design @ x + offset, plus the penalty. x is a flattened (width, k) matrix."""

    design: Design
    rows: Rows
    offset: Array | None
    level: Array  # (k,) scores inside the loss's domain
    stiffness: Array  # (k,) the loss's typical curvature
    floor: Array  # the mean loss of a perfect fit
    weighted: bool = static()

    @property
    def outputs(self) -> int:
        return len(self.level)

    def scores(self, x: Array) -> Array:
        scores = self.times(x) if self.offset is None else self.times(x) + self.offset
        return jnp.where(self.rows.weights > 0, scores, self.level[None]) if self.weighted else scores

    def times(self, x: Array) -> Array:
        return self.design.times(x.reshape(-1, self.outputs))

    def transposed_times(self, u: Array) -> Array:
        return self.design.transposed_times(u).ravel()

    def evaluate(self, x: Array) -> Point:
        return self.point(x, self.scores(x))

    def point(self, x: Array, scores: Array) -> Point:
        """`evaluate`, where the scores are known."""
        gradient = self.design.transposed_times(self.rows.slopes(scores), alone=not self.rows.loss.quadratic)
        return Point(x, self.rows.excess(scores), gradient.ravel(), scores)

    def ray(self, start: Point, direction: Array) -> Callable[[Array, Array], tuple[Point, Array]]:
        """Scores are linear in t, so a whole line search takes one product with X."""
        move = self.design.times(direction.reshape(-1, self.outputs), alone=True)
        move = jnp.where(self.rows.weights > 0, move, 0) if self.weighted else move

        def probe(t: Array, x: Array) -> tuple[Point, Array]:
            scores = start.scores + t * move
            return Point(x, self.rows.excess(scores), start.gradient, scores), jnp.sum(self.rows.slopes(scores) * move)

        return probe

    def complete(self, point: Point) -> Point:
        return self.point(point.x, point.scores)._replace(value=point.value)

    def curvature(self, point: Point, damping: Array | float = 0.0) -> Curvature:
        return self.rows.curvature(point.scores, damping * self.stiffness[None])

    def hessian(self, point: Point, damping: Array, sketch: Sketch) -> Array:
        return full_gram(self.design, self.curvature(point, damping), sketch)

    def gauge(self, x: Array) -> Array | float:
        """Curvature for the moves that add one number to all of a row's coupled scores, which change nothing."""
        if not self.rows.coupled:
            return 0.0
        weights = jnp.where(self._free_rows(x), jnp.mean(self.metric.reshape(-1, self.outputs), axis=1), 0)
        return jnp.kron(jnp.diag(weights), jnp.full((self.outputs,) * 2, 1 / self.outputs, x.dtype))

    def _free_rows(self, x: Array) -> Array:
        return jnp.all(self.penalty.free(x).reshape(-1, self.outputs), axis=1)

    def residual(self, point: Point) -> Array:
        """The largest violation of the optimality conditions, beyond what rounding the scores explains."""
        violation = self.penalty.violation(point.x, point.gradient, self.metric).reshape(-1, self.outputs)
        rounding = epsilon(point.x) * jnp.sum((jnp.abs(point.x) * jnp.sqrt(self.metric)).reshape(violation.shape), 0)
        return jnp.max(jnp.maximum(violation - rounding[None], 0).ravel() / self.unit)

    def certify(self, point: Point, thorough: Array, bound: Array | None = None) -> Verdict:
        return certify(self, point, thorough, bound)

    def unknowns(self, params: LinearParams) -> Array:
        """The x of these parameters."""
        design = self.design
        coef = params.coef.reshape(design.columns, -1)
        level = [params.intercept.reshape(1, -1) + (design.centre @ coef)[None]] if design.intercept else []
        return jnp.concatenate([coef / design.scale[:, None], *level]).ravel()

    def params(self, x: Array) -> LinearParams:
        """The (p, k) coefficients and (k,) intercepts of x. Coupled ones that nothing holds are made to sum to 0."""
        design, matrix = self.design, x.reshape(-1, self.outputs)
        if self.rows.coupled:
            matrix -= jnp.where(self._free_rows(x)[:, None], jnp.mean(matrix, axis=1, keepdims=True), 0)
        coef = matrix[: design.columns] * design.scale[:, None]
        return LinearParams(coef, matrix[-1] - design.centre @ coef if design.intercept else jnp.zeros_like(self.level))

    def report(self, point: Point) -> Report:
        penalty = self.penalty(point.x) - self.penalty.constant(point.x)
        return Report(point.x, point.value + self.floor + penalty, -self.rows.slopes(point.scores))
