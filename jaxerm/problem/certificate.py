"""The duality gap of a linear model, for any loss and penalty.

The dual point starts as the loss's slopes. A Newton step on the unknowns that nothing holds (the intercept, columns of
weight 0) makes it orthogonal to their columns, and shrinking it makes it feasible for the rest. The gap is then the sum
of the Fenchel-Young gaps of the loss and of the penalty, and neither needs a conjugate in closed form.

Curvature below machine epsilon, in scaled columns, cannot be told from none. So the penalty's conjugate is taken with
that much curvature added about x. The gap then bounds objective(x) - objective(z) - eps/2 |z - x|^2 for every z, and
rounding in the gradient cannot make it infinite.
"""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.conjugate import Solution, conjugate_gradient
from jaxerm.problem.objective import Point, Verdict
from jaxerm.problem.recession import recedes

if TYPE_CHECKING:
    from jaxerm.problem.linear import LinearObjective, Rows


def certify(problem: "LinearObjective", point: Point, thorough: Array, bound: Array | None) -> Verdict:
    loss, allowed = problem.rows.loss, problem.tol * problem.scale
    residual = problem.residual(point)
    stationary = residual <= problem.tol
    vouched = jnp.array(False) if bound is None else stationary & (bound <= allowed)
    examine = (stationary | thorough) & ~vouched
    free = problem.penalty.free(point.x)

    move, pull = _orthogonal_dual(problem, point, free, examine)
    shrink, penalty_gap = _penalty_gap(problem, point.x, pull)
    gap = jnp.maximum(penalty_gap + _loss_gap(problem, point, move, shrink), 0)
    gap = gap if bound is None else jnp.where(vouched, bound, gap)
    no_minimum, culprit = recedes(problem, point, free, examine)
    optimal = stationary & (gap <= allowed) & ~no_minimum
    known = loss.convex and loss.has_floor and problem.penalty.penalty.convex
    return Verdict(residual, gap if known else jnp.full_like(gap, jnp.nan), optimal, no_minimum, culprit)


def _orthogonal_dual(problem: "LinearObjective", point: Point, free: Array, examine: Array) -> tuple[Array, Array]:
    """The change of scores in a Newton step on the free unknowns, and minus the gradient that it predicts."""
    curvature, slight = problem.curvature(point), epsilon(point.x) * problem.metric
    move, gradient = jnp.zeros_like(point.extras.scores), point.gradient
    if (pull := point.extras.pull) is not None:  # the intercept's step needs no pass over X
        step = -ratio(gradient[-problem.outputs :], pull[-1])[None]
        move, gradient = move + step, gradient + (pull * step).ravel()

    def apply(direction: Array) -> tuple[Array, tuple[Array, Array]]:
        move = problem.times(direction)
        change = problem.transposed_times(curvature.times(move))
        return jnp.where(free, change + slight * direction, 0), (move, change)

    move, gradient = conjugate_gradient(
        apply,
        Solution(jnp.zeros_like(gradient), jnp.where(free, -gradient, 0), (move, gradient)),
        lambda left: left / problem.metric,
        lambda left: examine & (jnp.sum(left * (left / slight)) > problem.tol * problem.scale / 4),
        limit=min(20 + 10 * len(gradient), 2000),
    ).image
    return move, -gradient


def _penalty_gap(problem: "LinearObjective", x: Array, pull: Array) -> tuple[Array, Array]:
    """How much to shrink the dual point, and the penalty's Fenchel-Young gap there."""
    penalty, slight = problem.penalty, epsilon(x) * problem.metric

    def reach(pull: Array) -> Array:
        """The z that maximises pull . z - penalty(z) - slight / 2 |z - x|^2."""
        return penalty.prox(x + pull / slight, 1 / slight)

    beyond = jnp.abs(reach(pull) - x) * slight  # how far the pull is outside the conjugate's domain
    share = problem.tol * problem.scale / (4 * (1 + jnp.sum(x != 0, dtype=x.dtype)))
    shrink = 1 - jnp.minimum(jnp.max(jnp.where(beyond * (beyond / slight) > share, ratio(beyond, jnp.abs(pull)), 0)), 1)
    z = reach(shrink * pull)
    return shrink, jnp.sum((shrink * pull - slight * (z - x) / 2) * (z - x)) + penalty(x) - penalty(z)


def _loss_gap(problem: "LinearObjective", point: Point, move: Array, shrink: Array) -> Array:
    """A bound on the loss's Fenchel-Young gap at the slopes shrink * (slope + curvature * move)."""
    rows, scores = problem.rows, point.extras.scores
    loss, slope = rows.loss, rows.loss.slope(scores, rows.y)
    if loss.quadratic:
        return jnp.sum(rows.mean((shrink * (slope + move) - slope) ** 2)) / 2
    decrement = jnp.sum(move * problem.curvature(point).times(move))
    if not (loss.convex and loss.has_floor):  # an estimate, which only helps to decide when to stop
        return decrement + (1 - shrink) ** 2 * problem.scale
    # The gap is convex in the slopes, and at slope 0 it is the excess.
    if rows.coupled:  # over a move this short, softmax keeps over half its curvature
        short = jnp.max(jnp.where(rows.weights > 0, jnp.abs(move), 0)) <= 0.1
        return jnp.where(short | (shrink == 0), shrink * decrement + (1 - shrink) * point.value, jnp.inf)
    curvature = loss.curvature(scores, rows.y)
    turned = curvature * move
    direct = _parabola_gap(rows, scores, curvature, shrink * turned - (1 - shrink) * slope)
    mixed = (1 - shrink) * loss.excess(scores, rows.y)
    mixed += jnp.where(shrink > 0, shrink * _parabola_gap(rows, scores, curvature, turned), 0)
    return jnp.sum(rows.mean(jnp.where(rows.weights > 0, jnp.minimum(direct, mixed), 0)))


def _parabola_gap(rows: "Rows", scores: Array, curvature: Array, change: Array) -> Array:
    """The gap of each row when its slope changes by this much, if a parabola below the loss shows it."""
    least = jnp.minimum(curvature, rows.loss.curvature(scores + 2 * ratio(change, curvature), rows.y))
    return jnp.where(change == 0, 0, jnp.where(2 * least > curvature, ratio(change, least) * change / 2, jnp.inf))
