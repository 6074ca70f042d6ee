"""From a risk to its objective, and the point that a solve starts from."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import ratio
from jaxerm.linalg.conjugate import Solution, conjugate_gradient
from jaxerm.losses.base import Target
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.network import network_objective
from jaxerm.problem.objective import Point
from jaxerm.problem.prepared import Prepared


def build_objective(data: Prepared, tol: Array, key: Array | None = None, held: bool = False) -> tuple[Any, Point]:
    """The objective and its start: the null model if the model is linear, and otherwise the model's own.

    `held` promises that the penalty leaves no coefficient free.
    """
    if not data.risk.model.linear:
        network, x = network_objective(data.risk, tol, key)
        return network, network.evaluate(x)

    problem = LinearObjective.of(data, held=held)
    design, rows, level = problem.design, problem.rows, problem.level
    constant = rows.best_constant(problem.offset, level) if design.intercept else jnp.zeros_like(level)
    x = jnp.zeros((design.width, len(level)), level.dtype)
    x = (x.at[-1].set(constant) if design.intercept else x).ravel()
    scores = rows.constant_scores(constant, problem.offset, level)
    if not design.intercept and rows.loss.target is Target.NUMBERS and not rows.loss.translates:
        x = _inside_domain(problem, scores)
        scores = problem.scores(x)
    if any(term.constraint for term in problem.penalty.penalty.terms):
        x = problem.penalty.feasible(x)
        scores = problem.scores(x)
    scales = rows.scales(scores, tol)
    metric = (design.all_norms[:, None] * scales.stiffness[None]).ravel()
    return problem.scaled(scales, tol, metric, jnp.tile(scales.unit, design.width)), problem.point(x, scores)


def _inside_domain(problem: LinearObjective, scores: Array) -> Array:
    """With no intercept: zero if its scores are in the loss's domain, or else the x that comes nearest to `level`."""
    weights, norms = problem.rows.weights, jnp.repeat(problem.design.norms, problem.outputs)
    outside = ~jnp.isfinite(problem.rows.excess(scores))
    right = problem.transposed_times(weights * (problem.level[None] - scores))
    return conjugate_gradient(
        lambda x: (problem.transposed_times(weights * problem.model_scores(x)), None),
        Solution(jnp.zeros_like(right), right, None),
        lambda residual: ratio(residual, norms),
        lambda now: outside & (jnp.sum(ratio(now.residual**2, norms)) > 1e-10 * jnp.sum(ratio(right**2, norms))),
        limit=200,
    ).x
