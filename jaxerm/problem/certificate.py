"""The duality gap of a linear model, for any loss and penalty.

The dual point starts as the loss's slopes. A Newton step on the unknowns that nothing holds (the intercept, columns of
weight 0) makes it orthogonal to their columns, and shrinking it makes it feasible for the rest. If that is not tight
enough, as under a very weak penalty, the step takes in every unknown that moves. The gap is then the sum
of the Fenchel-Young gaps of the loss and of the penalty, and neither needs a conjugate in closed form.

Curvature below machine epsilon, in scaled columns, cannot be told from none. So the penalty's conjugate is taken with
that much curvature added about x. The gap then bounds objective(x) - objective(z) - eps/2 |z - x|^2 for every z, and
rounding in the gradient cannot make it infinite.

A ball, or a penalty that is not convex, is judged by its tangent: a convex penalty with the same optimality conditions.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.core.lanes import when
from jaxerm.linalg.conjugate import Solution, conjugate_gradient
from jaxerm.problem.objective import Effort, Point, Verdict
from jaxerm.problem.recession import recedes

if TYPE_CHECKING:
    from jaxerm.problem.linear import LinearObjective


class _Dual(NamedTuple):
    """The dual point that a Newton step on the free unknowns predicts."""

    pull: Array  # minus the gradient
    slack: Array | None  # how far off `pull` may be
    move: Array | None  # of the scores, which the squared loss can do without
    decrement: Array  # the step's squared length in the Hessian's norm
    along: Array  # its product with the gradient, for the squared loss


def certify(problem: "LinearObjective", point: Point, effort: Array, bound: Array | None) -> Verdict:
    if problem.penalty.penalty.has_tangent:
        return _certify_by_tangent(problem, point, effort, bound)
    loss, allowed = problem.rows.loss, problem.tol * problem.scale
    residual = problem.residual(point)
    stationary = residual <= problem.tol
    if not loss.smooth:  # a subgradient of 0 proves optimality, and any other says nothing
        return Verdict(residual, jnp.full_like(residual, jnp.nan), stationary, jnp.array(False), jnp.int32(0))
    vouched = jnp.array(False) if bound is None else stationary & (bound <= allowed)
    # A solver that can vouch for its point will do so in a step or two, which cost less than examining it.
    ripe = stationary if bound is None else stationary & (effort > Effort.QUICK)
    examine = (ripe | (effort == Effort.LAST)) & ~vouched
    free = ~problem.penalty.penalised if problem.held else problem.penalty.free(point.x)

    corrected = free if problem.held else jnp.where(effort > Effort.QUICK, problem.penalty.face(point.x).moving, free)

    def measure() -> Array:
        dual = _orthogonal_dual(problem, point, corrected, examine)
        shrink, penalty_gap = _penalty_gap(problem, point.x, dual)
        return jnp.maximum(penalty_gap + _loss_gap(problem, point, dual, shrink), 0)

    # A row's share of the gap costs as much as its slope, so a solve that is sure to go on does without it.
    gap = measure() if loss.quadratic else when(examine | (stationary & problem.held), measure, residual + jnp.inf)
    gap = gap if bound is None else jnp.where(vouched, bound, gap)
    no_minimum, culprit = recedes(problem, point, free, examine)
    optimal = stationary & (examine | vouched | problem.held) & (gap <= allowed) & ~no_minimum
    known = loss.convex and loss.has_floor and problem.penalty.penalty.convex
    gap = jnp.minimum(gap, problem.total(point))  # the dual point 0 gives this much
    return Verdict(residual, gap if known else jnp.full_like(gap, jnp.nan), optimal, no_minimum, culprit)


def tangent_problem(problem: "LinearObjective", point: Point) -> "LinearObjective":
    """The objective with its penalty's tangent at this point."""
    return problem._with(penalty=problem.penalty.tangent(point.x, point.gradient, problem.metric))


def _certify_by_tangent(problem: "LinearObjective", point: Point, effort: Array, bound: Array | None) -> Verdict:
    tangent, allowed = tangent_problem(problem, point), problem.tol * problem.scale
    if (ball := problem.penalty.penalty.ball) is not None:  # by weak duality, the Lagrangian's least value is a bound
        verdict = certify(tangent, point, effort, None)
        unused = -ball.overshoot(jnp.where(problem.penalty.penalised, point.x, 0))
        slack = tangent.penalty.penalty.strength * jnp.maximum(unused, 0)
        gap = jnp.minimum(verdict.gap + slack, problem.total(point))
        # Separated classes send the coefficients to the boundary, not to infinity.
        optimal = (verdict.optimal | (verdict.no_minimum & (gap <= allowed))) & (slack <= allowed) & ~(gap > allowed)
        return verdict._replace(gap=gap, optimal=optimal, no_minimum=jnp.array(False))
    residual = tangent.residual(point)
    # Here a solver's bound is what its own search for a lower stationary point may still gain.
    finished = (residual <= problem.tol) & (bound is None or bound <= allowed)
    no_minimum, culprit = recedes(tangent, point, tangent.penalty.free(point.x), finished | (effort == Effort.LAST))
    return Verdict(residual, jnp.full_like(residual, jnp.nan), finished & ~no_minimum, no_minimum, culprit)


def _negligible(problem: "LinearObjective", x: Array) -> Array:
    """What one entry of the dual point may add to the gap by lying just outside its domain."""
    return problem.tol * problem.scale / (2 * (1 + jnp.sum(x != 0, dtype=x.dtype)))


def _orthogonal_dual(problem: "LinearObjective", point: Point, free: Array, examine: Array) -> _Dual:
    rows, outputs = problem.rows, problem.outputs
    curvature, slight = problem.curvature(point), problem.slight
    gradient, slack, move = point.gradient, None, None if rows.loss.quadratic else jnp.zeros_like(point.scores)
    decrement = jnp.zeros_like(point.value)
    if problem.design.intercept and move is None:  # centring has parted the intercept from the columns
        decrement, gradient = jnp.sum(gradient[-outputs:] ** 2), jnp.where(problem.penalty.penalised, gradient, 0)
    elif problem.design.intercept and move is not None and not rows.coupled:
        # If only the intercept is free, its step needs no pass over X. Centred columns feel it only through the
        # curvature's spread about its mean, and Cauchy-Schwarz bounds by how much.
        mean = jnp.sum(curvature.diagonal, axis=0)
        step = jnp.where(jnp.any(free[:-outputs]), 0, -ratio(gradient[-outputs:], mean))
        spread = jnp.sqrt(rows.mean((ratio(curvature.diagonal, rows.weights) - mean[None]) ** 2))
        slack = (jnp.sqrt(jnp.pad(problem.design.norms, (0, 1)))[:, None] * (spread * jnp.abs(step))[None]).ravel()
        move, gradient = move + step[None], gradient.at[-outputs:].add(mean * step)

    def apply(direction: Array) -> tuple[Array, tuple[Array | None, Array]]:
        shift = problem.model_scores(direction)
        change = problem.transposed_times(curvature.times(shift))
        product = change + problem.penalty.curvature(point.x, direction) + slight * direction
        return jnp.where(free, product, 0), (None if move is None else shift, change)

    step = jnp.zeros_like(gradient)
    if rows.coupled or not problem.held:
        step, _, (move, gradient) = conjugate_gradient(
            apply,
            Solution(step, jnp.where(free, -gradient - problem.penalty.gradient(point.x), 0), (move, gradient)),
            lambda left: left / (problem.metric + problem.penalty.diagonal_curvature(point.x)),
            lambda now: examine & (jnp.max(now.residual * (now.residual / slight)) > _negligible(problem, point.x) / 2),
            limit=min(20 + 10 * len(gradient), 2000),
        )
    if move is not None:
        return _Dual(-gradient, slack, move, jnp.sum(move * curvature.times(move)), decrement)
    along = jnp.sum(step * point.gradient)
    return _Dual(-gradient, slack, None, decrement + jnp.sum(step * gradient) - along, along - decrement)


def _penalty_gap(problem: "LinearObjective", x: Array, dual: _Dual) -> tuple[Array, Array]:
    """How much to shrink the dual point, and the penalty's Fenchel-Young gap there."""
    # So long a step magnifies rounding, and XLA may compute z twice, with and without a fused multiply-add. Products
    # with a power of two are exact, so both then agree.
    slight = lax.reduce_precision(problem.slight, exponent_bits=jnp.finfo(x.dtype).nexp, mantissa_bits=0)
    penalty, step = problem.penalty, 1 / slight
    pull = dual.pull if dual.slack is None else dual.pull + jnp.sign(dual.pull) * dual.slack

    def reach(pull: Array) -> Array:
        """The z that maximises pull . z - penalty(z) - slight / 2 |z - x|^2."""
        return penalty.prox(x + pull * step, step)

    beyond = jnp.abs(reach(pull) - x) * slight  # how far the pull is outside the conjugate's domain
    costs = beyond * (beyond * step)
    shrink = 1 - jnp.minimum(jnp.max(jnp.where(costs > _negligible(problem, x), ratio(beyond, jnp.abs(pull)), 0)), 1)
    # One entry of mere rounding must not undo the dual point, if all of them together can be afforded.
    shrink = jnp.where((shrink < 0.99) & (jnp.sum(costs) < 2 * problem.tol * problem.scale), 1, shrink)
    z = reach(shrink * pull)
    terms = (shrink * pull - slight * (z - x) / 2) * (z - x)
    if dual.slack is not None:
        terms += 2 * dual.slack * jnp.abs(x)
    # Far out along a flat direction, the added curvature would hide a weak penalty that a smaller x does without.
    needless = penalty(x) - penalty(jnp.zeros_like(x)) - jnp.maximum(shrink * jnp.vdot(pull, x), 0)
    return shrink, jnp.maximum(jnp.sum(terms) + penalty(x) - penalty(z), needless)


def _loss_gap(problem: "LinearObjective", point: Point, dual: _Dual, shrink: Array) -> Array:
    """A bound on the loss's Fenchel-Young gap at the slopes shrink * (slope + curvature * move)."""
    rows, scores, loss, move, decrement = problem.rows, point.scores, problem.rows.loss, dual.move, dual.decrement
    if move is None:  # |shrink * (residuals + move) - residuals|^2 / 2
        return (1 - shrink) ** 2 * point.value + shrink * (shrink * decrement / 2 - (1 - shrink) * dual.along)
    if not (loss.convex and loss.has_floor):  # an estimate, which only helps to decide when to stop
        return decrement + (1 - shrink) ** 2 * problem.scale
    # The gap is convex in the slopes, and at slope 0 it is the excess.
    if rows.coupled:  # over a move this short, softmax keeps over half its curvature
        short = jnp.max(jnp.where(rows.weights > 0, jnp.abs(move), 0)) <= 0.1
        return jnp.where(short | (shrink == 0), shrink * decrement + (1 - shrink) * point.value, jnp.inf)
    slope, curvature = loss.slope(scores, rows.y), loss.curvature(scores, rows.y)
    turned = curvature * move
    direct = _parabola_gap(problem, scores, curvature, shrink * turned - (1 - shrink) * slope)
    mixed = (1 - shrink) * loss.excess(scores, rows.y)
    mixed += jnp.where(shrink > 0, shrink * _parabola_gap(problem, scores, curvature, turned), 0)
    return jnp.sum(rows.mean(jnp.where(rows.weights > 0, jnp.minimum(direct, mixed), 0)))


def _parabola_gap(problem: "LinearObjective", scores: Array, curvature: Array, change: Array) -> Array:
    """The gap of each row when its slope changes by this much, if a parabola below the loss shows it."""
    loss, y = problem.rows.loss, problem.rows.y
    move = ratio(change, curvature)
    least = jnp.minimum(curvature, loss.curvature(scores + 2 * move, y))
    gap = jnp.where(2 * least > curvature, ratio(change, least) * change / 2, jnp.inf)
    if not loss.may_recede:
        # Near where the loss turns straight, its tangent after the move shows it, with slight curvature for the rest.
        reached = loss.slope(scores + move, y) - loss.slope(scores, y)
        gap = jnp.minimum(gap, reached * move + (change - reached) ** 2 / (2 * epsilon(move) * problem.stiffness[None]))
    return jnp.where(change == 0, 0, gap)
