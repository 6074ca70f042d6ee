"""The objective of a linear model whose loss is piecewise linear."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, index, ratio, stack_one
from jaxerm.losses import Pieces
from jaxerm.problem.empirical import Report
from jaxerm.problem.kinked.piecewise import Costs, Piecewise, Solution
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point, Verdict
from jaxerm.problem.prepared import Prepared

_SAMPLE = 1024  # rows from which the null model is found


class Scores(NamedTuple):
    """What a point holds besides x: the (k, n) scores without the offset, and the (k, terms, n) slopes."""

    values: Array
    slopes: Array


class KinkedObjective(LinearObjective):
    """Each output is a problem of its own, with its own `spread`. A report's x ends with the slopes."""

    spread: Any = None

    @property
    def pieces(self) -> Pieces:
        """(terms, n, k), in the scores without the offset."""
        pieces = self.rows.loss.pieces(self.rows.y)
        pieces = pieces if self.offset is None else pieces.shifted(self.offset)
        return (
            pieces._replace(kinks=jnp.where(self.rows.weights[None] > 0, pieces.kinks, 0)) if self.weighted else pieces
        )

    @property
    def size(self) -> int:
        """How many coefficients and intercepts there are."""
        return self.design.width * self.outputs

    def by_output(self, flat: Array) -> Array:
        return flat.reshape(-1, self.outputs).T

    def each_output(self, function: Callable[..., Any], *args: Any) -> Any:
        """function(one output's problem, its entry of each argument), stacked."""
        costs = jax.tree.map(self.by_output, Costs.of(self.penalty, self.blur))
        pieces = jax.tree.map(lambda part: jnp.moveaxis(part, -1, 0), self.pieces)
        shared = (self.design, self.rows.weights[:, 0], jnp.minimum(self.by_output(self.blur)[0], 1e-7))

        def one(own: Any) -> Any:
            return function(Piecewise(*shared, *own[0]), *own[1:])

        everything = ((pieces, costs, self.spread, self.unit), *args)
        return stack_one(one(index(everything, 0))) if self.outputs == 1 else lax.map(one, everything)

    def solutions(self, point: Point) -> Solution:
        return Solution(
            self.by_output(point.x), point.scores.slopes, point.scores.values, self.by_output(point.gradient)
        )

    def point_of(self, solutions: Solution) -> Point:
        x, slopes, scores, gradient = solutions
        value = jnp.sum(self.rows.weights * self.pieces.value(scores.T))
        return Point(x.T.ravel(), value, gradient.T.ravel(), Scores(scores, slopes))

    def evaluate(self, x: Array) -> Point:
        def at(problem: Piecewise, x: Array) -> Solution:
            slopes = problem.pieces.slopes(scores := problem.scores(x))
            return Solution(x, slopes, scores, problem.gradient(slopes))

        return self.point_of(self.each_output(at, self.by_output(x)))

    def certify(self, point: Point, effort: Array, bound: Array | None = None) -> Verdict:
        residual, gap, shortfall = self.each_output(
            lambda own, at: (own.residual(at), own.gap(at), own.shortfall(at, self.tol)), self.solutions(point)
        )
        return Verdict(jnp.max(residual), jnp.sum(gap), jnp.all(shortfall <= 1), jnp.array(False), jnp.int32(0))

    def dual(self, slopes: Array) -> Array:
        return 0 - (self.rows.weights * jnp.sum(slopes, axis=1).T).reshape(-1, *self.shape)

    def report(self, point: Point) -> Report:
        objective = self.total(point) - self.penalty.constant(point.x)
        return Report(
            jnp.concatenate([point.x, point.scores.slopes.ravel()]), objective, self.dual(point.scores.slopes)
        )

    def params(self, x: Array) -> Any:
        return super().params(x[: self.size])

    def with_null_model(self, tol: Array) -> KinkedObjective:
        """The objective with its scales. `level` is the best constant, and `unit` each output's loss there."""
        pieces, weights = lax.stop_gradient((self.pieces, self.rows.weights))
        sample = pieces.weighted(weights)
        if len(weights) > _SAMPLE:  # sorting all rows could take as long as the solve
            marks = (jnp.arange(_SAMPLE, dtype=weights.dtype) + 0.5) / _SAMPLE
            sample = index(pieces, (slice(None), jnp.searchsorted(jnp.cumsum(weights[:, 0]), marks)))
        level = sample.best_constant() * self.design.intercept
        losses = jnp.sum(weights * pieces.value(jnp.broadcast_to(level[None], pieces.kinks.shape[1:])), axis=0)
        spread = _typical(jnp.abs(pieces.kinks - level[None, None]), weights[None])
        return self._with(level=level, unit=losses, spread=spread, scale=jnp.sum(losses + spread), tol=tol)


def _typical(distances: Array, weights: Array) -> Array:
    """The geometric mean of those that are more than rounding. Unlike their mean, it ignores a few wild targets."""
    mean = jnp.sum(weights * distances, axis=(0, 1), keepdims=True)
    counted = jnp.where(distances > jnp.minimum(epsilon(mean), 1e-12) * mean, weights, 0)
    logs = jnp.log(jnp.where(counted > 0, distances, 1))
    return jnp.exp(ratio(jnp.sum(counted * logs, axis=(0, 1)), jnp.sum(counted, axis=(0, 1))))


def kinked_objective(data: Prepared, tol: Array, key: Array | None = None, held: bool = False) -> tuple[Any, Point]:
    """The objective, and the null model."""
    problem: Any = KinkedObjective.of(data)
    problem = problem.with_null_model(tol)
    x = jnp.zeros((problem.design.width, problem.outputs), tol.dtype)
    x = x.at[-1].set(problem.level) if problem.design.intercept else x
    return problem, problem.evaluate(problem.penalty.feasible(x.ravel()))
