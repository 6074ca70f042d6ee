"""Least squares and ridge regression by factorisation."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.factor import Cholesky, significant, triangular_factor
from jaxerm.linalg.gram import Curvature, full_gram
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, Window, needs_linear_model
from jaxerm.solvers.driver import over_window


class Direct(Solver):
    """Least squares or ridge regression, by factorising the smaller side of X. Several targets share the work.

    It takes the Cholesky factor of the Gram matrix if that is well conditioned, and otherwise QR and the SVD of X
    itself. Of many minimisers it returns the one of least norm in scaled columns. Further steps refine the first.
    """

    max_steps = 20
    patience = 4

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
        solve = _by_columns if problem.design.width <= problem.design.rows else _by_rows
        steps = solve(problem, point, ridges, careful=window.tries > 1)
        return over_window(problem.evaluate, (x[None] + steps).reshape(len(steps), -1)), None


def _residuals(problem: LinearObjective, point: Point) -> Array:
    return jnp.sqrt(problem.rows.weights) * (problem.rows.y - point.scores)


def _by_columns(problem: LinearObjective, point: Point, ridges: Array, careful: Array) -> Array:
    """The step to the minimiser for each diagonal of ridge strengths, for X no wider than it is tall."""
    design, weights, width = problem.design, problem.rows.weights, problem.design.width
    x, gradient = point.x.reshape(width, -1), point.gradient.reshape(width, -1)
    gram = full_gram(design, Curvature(weights))

    def by_cholesky(ridge: Array) -> tuple[Array, Array]:
        factor = Cholesky.of(gram + jnp.diag(ridge))
        return -factor.solve(gradient + ridge[:, None] * x), factor.well_conditioned

    def by_qr() -> Array:
        residuals, batches = _residuals(problem, point), design.batches(width, least=4 * width)

        def batch(number: Array) -> Array:
            rows, exists = design.batch(number, batches)
            entries = jnp.sqrt(weights[rows]) * design.block(rows, jnp.arange(width)).T
            return jnp.where(exists[:, None], jnp.concatenate([entries, residuals[rows]], axis=1), 0)

        triangle = triangular_factor(batch, batches, width + problem.outputs, x.dtype)[:width]

        def by_svd(ridge: Array) -> Array:
            units = jnp.sqrt(ratio(1.0, jnp.diagonal(gram) + ridge))
            matrix = jnp.concatenate([triangle[:, :width], jnp.diag(jnp.sqrt(ridge))]) * units[None]
            right = jnp.concatenate([triangle[:, width:], -jnp.sqrt(ridge)[:, None] * x])
            left, values, across = jnp.linalg.svd(matrix, full_matrices=False)
            gains = jnp.where(significant(values), ratio(1.0, values), 0)
            return units[:, None] * (across.T @ (gains[:, None] * (left.T @ right)))

        return lax.map(by_svd, ridges)

    steps, sound = lax.map(by_cholesky, ridges)
    return lax.cond(jnp.all(sound) & ~careful, lambda: steps, by_qr)


def _by_rows(problem: LinearObjective, point: Point, ridges: Array, careful: Array) -> Array:
    """`_by_columns` for wide X, from the SVD of its columns in units that make the ridge a multiple of the identity.

    A column with no ridge is given a very slight one about its present value. Strengths that are not multiples of the
    first are left to later steps.
    """
    design, eps = problem.design, epsilon(point.x)
    x, norms = point.x.reshape(design.width, -1), problem.metric[:: problem.outputs]
    ridge = ridges[0]
    strengths = ratio(jnp.sum(ridges, axis=1), jnp.sum(ridge))
    weakest = jnp.min(jnp.where(ridge > 0, ridge / norms, jnp.inf))
    units = lax.rsqrt(jnp.where(ridge > 0, ridge, norms * jnp.where(jnp.isfinite(weakest), weakest * eps**0.5, 1)))
    units = jnp.where(jnp.arange(design.width) < design.columns, units, 0)  # centring has already settled the intercept
    root = jnp.sqrt(problem.rows.weights)
    size = min(design.width, max(4 * design.rows, 2**18 // design.rows))
    batches = -(-design.width // size)

    def batch(number: Array) -> Array:
        columns = number * size + jnp.arange(size)
        scales = units.at[columns].get(mode="fill", fill_value=0)
        return root.T * design.block(jnp.arange(design.rows), columns) * scales[:, None]

    def by_eigenvalues() -> tuple[Array, Array]:
        blank = jnp.zeros((design.rows,) * 2, x.dtype)
        squares, basis = jnp.linalg.eigh(lax.fori_loop(0, batches, lambda i, gram: gram + batch(i).T @ batch(i), blank))
        return jnp.maximum(squares, 0)[::-1], basis[:, ::-1]

    def by_qr() -> tuple[Array, Array]:
        _, values, across = jnp.linalg.svd(triangular_factor(batch, batches, design.rows, x.dtype))
        return jnp.where(significant(values), values**2, 0), across.T

    largest = jnp.sum(norms * units**2)
    squares, basis = lax.cond(~careful & (largest * eps**0.5 < jnp.min(strengths)), by_eigenvalues, by_qr)
    residuals, gradient = _residuals(problem, point), point.gradient.reshape(x.shape)

    def solve(strength: Array, ridge: Array) -> Array:
        # The first step solves for the coefficients. Later ones solve for a correction, and so shed its rounding.
        known = jnp.where(
            careful & (strength > 0),
            -ratio(units[:, None] ** 2 * (gradient + ridge[:, None] * x), strength),
            jnp.where(ridge[:, None] > 0, -x, 0),
        )
        left = jnp.where(careful & (strength > 0), 0, residuals) - root * design.times(known)
        gains = jnp.where(squares > 0, ratio(1.0, squares + strength), 0)
        step = known + units[:, None] ** 2 * design.transposed_times(
            root * (basis @ (gains[:, None] * (basis.T @ left)))
        )
        return step.at[-1].set(-gradient[-1]) if design.intercept else step

    return over_window(solve, strengths, ridges)
