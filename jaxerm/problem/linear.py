"""The objective of a linear model, in the coefficients of its design matrix."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon, ratio, safe_sqrt, shrank
from jaxerm.core.component import static
from jaxerm.core.lanes import when
from jaxerm.linalg.design import Design
from jaxerm.linalg.gram import Curvature, Sketch, full_gram
from jaxerm.linalg.shards import take
from jaxerm.models import LinearParams
from jaxerm.penalties.base import Unpenalised
from jaxerm.penalties.flat import FlatPenalty
from jaxerm.problem.certificate import certify
from jaxerm.problem.empirical import EmpiricalObjective
from jaxerm.problem.objective import Point, Verdict
from jaxerm.problem.prepared import Prepared


class LinearObjective(EmpiricalObjective):
    """x is the flattened (width, k) matrix of the design's coefficients."""

    design: Design
    blur: Array  # for each unknown, the rounding of its float64 column before it was moved, over the column's spread
    held: bool = static()  # whether the penalty is known to leave only the intercept free

    @classmethod
    def of(cls, data: Prepared, keep_absent: bool = False, held: bool = False) -> Self:
        risk, model = data.risk, data.risk.model
        design = model.design(risk.X, risk.given_shares(), data.frame.centre)  # type: ignore[attr-defined]
        penalty = FlatPenalty.over(risk.penalty or Unpenalised(), design.columns, design.width, risk.outputs)
        blur = jnp.zeros(design.width * risk.outputs, risk.dtype)
        if data.frame.centre is not None and risk.dtype == jnp.float64:
            size = ratio(jnp.abs(data.frame.centre) * design.scale, safe_sqrt(design.norms))
            blur = jax.lax.stop_gradient(jnp.repeat(jnp.pad(epsilon(size) * size, (0, 1)), risk.outputs))
        return cls.unscaled(risk, penalty, keep_absent, design=design._with(shared=data.shared), blur=blur, held=held)

    @classmethod
    def for_derivative(cls, data: Prepared) -> Self:
        """With the rows of weight 0. Centring changes no answer, so it needs no derivative."""
        problem = cls.of(data, keep_absent=True)
        centre, norms = jax.lax.stop_gradient((problem.design.centre, problem.design.norms))
        return problem._with(design=problem.design._with(centre=centre, norms=norms))

    @property
    def has_margin(self) -> bool:  # type: ignore[override]
        return self.rows.loss.has_margin

    @property
    def slight(self) -> Array:
        """The curvature that cannot be told from none, or from the rounding of X."""
        return self.metric * (epsilon(self.metric) + jnp.minimum(16 * self.blur**2 / self.tol, 1e-8))

    def pull_back(self, x: Array, slopes: Array) -> Array:
        return self.transposed_times(slopes)

    def sample(self, rows: Array, factor: Array | float) -> Self:
        return super().sample(rows, factor)._with(design=self.design._with(values=take(self.design.values, rows)))

    def descend(self, x: Array, gradient: Array, rate: Array) -> Array:
        """The step is taken in the user's coefficients and intercept, not in the design's."""
        design = self.design
        x, gradient = x.reshape(-1, self.outputs), gradient.reshape(-1, self.outputs)
        if design.intercept:
            means = (design.centre * design.scale)[:, None]
            x, gradient = x.at[-1].add(-means[:, 0] @ x[:-1]), gradient.at[:-1].add(means * gradient[-1:])
        scale = jnp.pad(design.scale, (0, int(design.intercept)), constant_values=1)
        x = super().descend(x.ravel(), gradient.ravel(), jnp.repeat(rate / scale**2, self.outputs)).reshape(x.shape)
        return (x.at[-1].add(means[:, 0] @ x[:-1]) if design.intercept else x).ravel()

    def model_scores(self, x: Array) -> Array:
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
        move = self.design.times(direction.reshape(-1, self.outputs))
        move = jnp.where(self.rows.weights > 0, move, 0) if self.weighted else move

        def probe(t: Array, x: Array) -> tuple[Point, Array]:
            scores = start.scores + t * move
            slope = jnp.sum((self.rows.slopes(scores) * move).ravel())
            return Point(x, self.rows.excess(scores), start.gradient, scores), slope

        return probe

    def carried(self, start: Point, x: Array, scores: Array) -> Point:
        """`point`, for scores that were found by adding to those of `start`."""
        size = lambda x: jnp.sum(jnp.abs(x) * jnp.sqrt(self.metric) + self.unit / len(x))
        return self.point(x, when(shrank(size(start.x), size(x)), lambda: self.scores(x), scores))

    def complete(self, start: Point, point: Point) -> Point:
        return self.carried(start, point.x, point.scores)

    def curvature(self, point: Point, damping: Array | float = 0.0) -> Curvature:
        """Past a margin there is no damping: it would hold back the rows that are free to move."""
        return self.rows.curvature(point.scores, 0.0 if self.has_margin else damping * self.stiffness[None])

    def hessian(self, point: Point, damping: Array, sketch: Sketch) -> Array:
        return full_gram(self.design, self.curvature(point, damping), sketch)

    def gauge(self, x: Array) -> Array | float:
        """Curvature for the moves that add one number to all of a row's coupled scores, which change nothing."""
        if not self.rows.coupled:
            return 0.0
        weak = self.penalty.diagonal_curvature(x) <= epsilon(x) ** 0.5 * self.metric  # else a ridge holds those moves
        weights = jnp.mean(self.metric.reshape(-1, self.outputs), axis=1) * jnp.all(
            weak.reshape(-1, self.outputs), axis=1
        )
        return jnp.kron(jnp.diag(weights), jnp.full((self.outputs,) * 2, 1 / self.outputs, x.dtype))

    def _free_rows(self, x: Array) -> Array:
        return jnp.all(self.penalty.free(x).reshape(-1, self.outputs), axis=1)

    def residual(self, point: Point) -> Array:
        """The largest violation of the optimality conditions, beyond what rounding the scores explains."""
        violation = self.penalty.violation(point.x, point.gradient, self.metric).reshape(-1, self.outputs)
        rounding = epsilon(point.x) * jnp.sum((jnp.abs(point.x) * jnp.sqrt(self.metric)).reshape(violation.shape), 0)
        return jnp.maximum(jnp.max((violation - rounding[None]).ravel() / self.unit - jnp.minimum(self.blur, 1e-9)), 0)

    def certify(self, point: Point, effort: Array, bound: Array | None = None) -> Verdict:
        return certify(self, point, effort, bound)

    def unknowns(self, params: LinearParams) -> Array:
        """The x of these parameters."""
        design = self.design
        coef = params.coef.reshape(design.columns, -1)
        level = [params.intercept.reshape(1, -1) + design.at_centre(coef)[None]] if design.intercept else []
        return jnp.concatenate([coef / design.scale[:, None], *level]).ravel()

    def params(self, x: Array) -> Any:
        """Coupled coefficients that nothing holds are made to sum to 0."""
        design, matrix = self.design, x.reshape(-1, self.outputs)
        if self.rows.coupled:
            matrix -= jnp.where(self._free_rows(x)[:, None], jnp.mean(matrix, axis=1, keepdims=True), 0)
        coef = matrix[: design.columns] * design.scale[:, None]
        intercept = matrix[-1] - design.at_centre(coef) if design.intercept else jnp.zeros_like(self.level)
        return LinearParams(coef.reshape(-1, *self.shape), intercept.reshape(self.shape))
