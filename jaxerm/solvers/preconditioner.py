"""A first guess at the inverse Hessian, which costs far less than a gradient."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon
from jaxerm.linalg.cholesky import Cholesky
from jaxerm.linalg.probes import scattered
from jaxerm.linalg.scalar import repeat
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Objective, Point

type Guess = Callable[[Array], Array]


def common_factors(problem: Objective) -> Array | None:
    """F, for which F F' holds the strongest correlations of a linear model's columns, if they are many."""
    if not isinstance(problem, LinearObjective):
        return None
    design, weights = problem.design, problem.rows.weights
    rank = min(16 * problem.outputs, 64, design.width // 4, math.isqrt(design.matrix.size // design.width))
    if rank < 8:
        return None
    roots = jnp.sqrt(design.all_norms)[:, None]

    def sharpen(_: Array, factors: Array) -> Array:
        scores = design.times(factors / roots)
        basis = Cholesky.of(scores.T @ (weights * scores), epsilon(scores) ** 0.5)
        products = design.transposed_times(weights * scores) / roots * basis.units[None]
        return lax.linalg.triangular_solve(basis.lower, products, lower=True, transpose_a=True)

    return repeat(2, sharpen, scattered((design.width, rank), roots.dtype))


def inverse_hessian(problem: Objective, point: Point, factors: Array | None) -> Guess:
    ridge = problem.penalty.diagonal_curvature(point.x)
    if not isinstance(problem, LinearObjective):
        return lambda gradient: gradient / (problem.metric + ridge)

    # In standardised columns, the Hessian of output k is taken to be diag(diagonal[:, k]) + stiffness[k] F F'.
    design, stiffness = problem.design, problem.stiffness
    roots = jnp.sqrt(design.all_norms)[:, None]
    ridge, own = ridge.reshape(design.width, -1) / roots**2, stiffness[None]
    if factors is not None:
        stiffness = jnp.clip(problem.rows.stiffness(point.scores), stiffness / 1000, stiffness * 1000)
        own = stiffness[None] * jnp.maximum(1 - jnp.sum(factors**2) / (1 + jnp.sum(design.norms > 0)), 1e-3)
    diagonal = _for_few_rows(own, ridge, design.rows) if design.columns > design.rows else own + ridge
    solve = (lambda right: right / diagonal) if factors is None else _woodbury(diagonal, factors, stiffness)

    def guess(gradient: Array) -> Array:
        right = gradient.reshape(ridge.shape) / roots
        if not problem.rows.coupled:
            return (solve(right) / roots).ravel()
        # Only the penalty resists adding one number to all classes, so a step that strays that way is slow to return.
        shared = jnp.mean(right, axis=1, keepdims=True)
        step = solve(right - shared)
        step += shared / jnp.mean(diagonal, axis=1, keepdims=True) - jnp.mean(step, axis=1, keepdims=True)
        return (step / roots).ravel()

    return guess


def _for_few_rows(own: Array, ridge: Array, rows: int) -> Array:
    """A diagonal in proportion to the ridge keeps steps in the span of the rows, where a wide minimiser lies.

    It is the least multiple of the ridge that leaves the columns no more freedom in all than there are rows.
    """

    def diagonal(log_multiple: Array) -> Array:
        return jnp.maximum(own, ridge * jnp.exp(log_multiple))

    def bisect(halvings: Array, log_multiple: Array) -> Array:
        trial = log_multiple + 16 * 0.5 ** halvings.astype(own.dtype)
        return jnp.where(jnp.sum(jnp.where(ridge > 0, own / diagonal(trial), 0), axis=0) > rows, trial, log_multiple)

    return diagonal(repeat(8, bisect, jnp.zeros_like(own)))


def _woodbury(diagonal: Array, factors: Array, stiffness: Array) -> Guess:
    identity = jnp.eye(factors.shape[1], dtype=factors.dtype)

    def core(output: tuple[Array, Array]) -> Array:
        matrix = identity / output[1] + factors.T @ (factors / output[0][:, None])
        return Cholesky.of(matrix, 10 * epsilon(matrix)).solve(identity)

    cores = lax.map(core, (diagonal.T, stiffness))
    return lambda right: (right - factors @ jnp.einsum("krs,ks->rk", cores, (right / diagonal).T @ factors)) / diagonal
