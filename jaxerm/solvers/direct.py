"""Least squares and ridge regression by factorisation."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxerm.core.arrays import epsilon
from jaxerm.core.lanes import when
from jaxerm.linalg import woodbury
from jaxerm.linalg.cholesky import Cholesky
from jaxerm.linalg.gram import Curvature, full_gram
from jaxerm.linalg.least_norm import PseudoInverse, triangular_factor
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, Window, needs_linear_model
from jaxerm.solvers.driver import over_window

_FEW_COLUMNS = 64  # so few are factorised however few the rows


class Direct(Solver):
    """Least squares or ridge regression, by factorising the smaller side of X. Several targets share the work.

    It takes the Cholesky factor of the Gram matrix if that is well conditioned, and otherwise QR and the SVD of X
    itself. Of many minimisers it returns the one of least norm in scaled columns. Further steps refine the first.
    """

    max_steps = 20
    patience = 4
    vectorises = True

    def obstacles(self, risk: Risk) -> Iterable[str]:
        yield from needs_linear_model(risk)
        if not risk.loss.quadratic:
            yield f"needs the squared loss, but loss={risk.loss!r}"
        if risk.penalty is not None and not risk.penalty.quadratic:
            yield f"needs no penalty or L2, but penalty={risk.penalty!r}"
        if any(np.ndim(leaf) > 1 for leaf in jax.tree.leaves(risk.penalty)):
            yield "needs one penalty for all targets, but the penalty has weights for each"

    def lookahead(self, problem: LinearObjective, lanes: int) -> int:
        return min(lanes, 128)

    def step_window(self, problem: LinearObjective, point: Point, state: None, window: Window) -> tuple[Point, None]:
        x = point.x.reshape(-1, problem.outputs)
        ridges = jax.vmap(lambda lam: problem.at(lam).penalty.diagonal_curvature(point.x)[:: problem.outputs])(
            window.lams
        )
        if problem.design.width <= max(problem.design.rows, _FEW_COLUMNS):
            steps = _by_columns(problem, point, ridges, careful=window.tries > 1)
        else:
            steps = _by_rows(problem, point, ridges)
        return over_window(problem.evaluate, (x[None] + steps).reshape(len(steps), -1)), None


def _by_columns(problem: LinearObjective, point: Point, ridges: Array, careful: Array) -> Array:
    """The step to the minimiser for each diagonal of ridge strengths, from a factor of the columns."""
    design, weights, width = problem.design, problem.rows.weights, problem.design.width
    x, gradient = point.x.reshape(width, -1), point.gradient.reshape(width, -1)
    gram = full_gram(design, Curvature(weights))

    def by_cholesky(ridge: Array) -> tuple[Array, Array]:
        factor = Cholesky.of(gram + jnp.diag(ridge))
        return -factor.solve(gradient + ridge[:, None] * x), factor.well_conditioned

    def by_qr() -> Array:
        roots = jnp.sqrt(weights)
        triangle = triangular_factor(design, roots, roots * (problem.rows.y - point.scores))

        def by_svd(ridge: Array) -> Array:
            inverse = PseudoInverse.of(triangle[:, :width], ridge, problem.blur[:: problem.outputs])
            return inverse.least_squares(jnp.concatenate([triangle[:, width:], -jnp.sqrt(ridge)[:, None] * x]))

        return lax.map(by_svd, ridges)

    steps, sound = lax.map(by_cholesky, ridges)
    return when(~jnp.all(sound) | careful, by_qr, steps)


def _by_rows(problem: LinearObjective, point: Point, ridges: Array) -> Array:
    """`_by_columns` for wide X, from one factorisation of its rows' Gram matrix."""
    design, roots, norms = problem.design, jnp.sqrt(problem.rows.weights), problem.design.all_norms
    x, base = point.x.reshape(design.width, -1), woodbury.strengthened(jnp.min(ridges, axis=0), norms)
    gram = woodbury.row_gram(design, roots, base)
    if len(ridges) > 1:
        squares, basis = jnp.linalg.eigh(gram, symmetrize_input=False)

    def solve(ridge: Array) -> Array:
        growth = jnp.maximum(1, jnp.sum(ridge / norms) / jnp.sum(base / norms))
        if len(ridges) > 1:
            by_rows = lambda rows: basis @ (basis.T @ rows / (jnp.maximum(squares, 0) / growth + 1)[:, None])
        else:
            by_rows = Cholesky.of(gram / growth + jnp.eye(len(gram), dtype=gram.dtype)).solve
        right = -point.gradient.reshape(x.shape) - ridge[:, None] * x
        negligible = epsilon(x) * problem.tol * problem.scale / 100
        return woodbury.Woodbury(design, roots, growth * base, by_rows).solve(ridge, right, norms, negligible)

    return over_window(solve, ridges)
