"""From a risk to its objective. The null model gives the start, and the scales that make tolerances relative."""

import jax.numpy as jnp
from jax import Array, lax, nn

from jaxerm.core.arrays import by_row, epsilon, ratio
from jaxerm.linalg.conjugate import Solution, conjugate_gradient
from jaxerm.linalg.design import Design
from jaxerm.losses.base import Target
from jaxerm.penalties.base import Unpenalised
from jaxerm.penalties.flat import FlatPenalty
from jaxerm.problem.linear import LinearObjective, Rows
from jaxerm.problem.objective import Point
from jaxerm.problem.risk import Risk


def bare_objective(risk: Risk, design: Design, rows: Rows, level: Array) -> LinearObjective:
    """The objective without its scales."""
    return LinearObjective(
        penalty=FlatPenalty.over(risk.penalty or Unpenalised(), design.columns, design.width, len(level)),
        design=design,
        rows=rows,
        offset=None if risk.offset is None else risk.offset.reshape(design.rows, -1),
        level=level,
        weighted=risk.weights is not None,
        **dict.fromkeys(["metric", "unit", "scale", "tol", "stiffness", "floor"], jnp.zeros((), level.dtype)),
    )


def build_objective(risk: Risk, design: Design, tol: Array) -> tuple[LinearObjective, Point]:
    """The objective, and the point of its null model."""
    rows = risk_rows(risk)
    level = start_level(risk, rows)
    problem = bare_objective(risk, design, rows, level)._with(tol=tol)
    offset, penalty, outputs, dtype = problem.offset, problem.penalty, len(level), level.dtype

    constant = jnp.zeros_like(level)
    if design.intercept:
        constant = level if offset is None and rows.loss.start_is_best else _best_constant(rows, offset, level)
    x = jnp.zeros((design.width, outputs), dtype)
    x = (x.at[-1].set(constant) if design.intercept else x).ravel()
    scores = jnp.broadcast_to(constant[None], (design.rows, outputs))
    scores = scores if offset is None else jnp.where(rows.weights > 0, scores + offset, level[None])
    if not design.intercept and rows.loss.target is Target.NUMBERS and not rows.loss.translates:
        x = _inside_domain(problem, scores)
        scores = problem.scores(x)
    if any(term.constraint for term in penalty.penalty.terms):
        x = penalty.feasible(x)
        scores = problem.scores(x)
    return _with_scales(problem, scores), problem.point(x, scores)


def risk_rows(risk: Risk) -> Rows:
    y, weights = risk.coded_y(), risk.shares()
    if risk.weights is not None:  # whatever an absent row holds, it must not overflow
        y = jnp.where(by_row(weights > 0, y), y, y[jnp.argmax(weights)][None])
    return Rows(risk.loss, y if risk.loss.target is Target.INDICES else y.reshape(len(y), -1), weights[:, None])


def start_level(risk: Risk, rows: Rows) -> Array:
    """The loss's guess at the best constant score."""
    y = nn.one_hot(rows.y, risk.score_shape[1], dtype=risk.X.dtype) if rows.coupled else rows.y
    return rows.loss.start(y, rows.weights)


def _stiffness(rows: Rows, scores: Array) -> Array:
    """The loss's typical curvature for each output. Where it is flat, that of a parabola with its slope and height."""
    curvature = rows.mean(rows.loss.newton_curvature(scores, rows.y))
    if rows.loss.quadratic:
        return jnp.ones_like(curvature)
    height = jnp.abs(rows.mean(rows.loss.excess(scores, rows.y)))
    parabola = ratio(rows.mean(rows.loss.slope(scores, rows.y) ** 2), 2 * height)
    # The comparison is of use only where rounding has not swamped the height.
    stiffness = jnp.where(curvature > 1e-3 * parabola * rows.loss.has_floor, curvature, parabola)
    return jnp.where(stiffness > 0, stiffness, 1)


def _with_scales(problem: LinearObjective, scores: Array) -> LinearObjective:
    rows, design = problem.rows, problem.design
    stiffness, excess = _stiffness(rows, scores), rows.excess(scores)
    energy = rows.mean(rows.loss.slope(scores, rows.y) ** 2) / stiffness  # twice what a parabola would have to fall
    # A null model that fits to within rounding must not ask for more than that.
    rounding = (
        stiffness * rows.mean(scores**2) * (100 * epsilon(scores)) ** 2 / jnp.maximum(problem.tol, epsilon(scores))
    )
    unit = jnp.sqrt(jnp.maximum(energy, jnp.maximum(rounding, jnp.finfo(scores.dtype).tiny)))
    return problem._with(
        stiffness=stiffness,
        metric=(design.all_norms[:, None] * stiffness[None]).ravel(),
        unit=jnp.tile(unit, design.width),
        scale=jnp.maximum(excess if rows.loss.has_floor else jnp.sum(energy) / 2, jnp.sum(rounding)),
        floor=jnp.sum(rows.mean(rows.loss(scores, rows.y) - rows.loss.excess(scores, rows.y))),
    )


def _best_constant(rows: Rows, offset: Array | None, level: Array) -> Array:
    """The null model's intercepts, by Newton's method with step halving. Solvers refine them."""

    def scores(constant: Array) -> Array:
        shifted = constant[None] + (jnp.zeros_like(rows.weights) if offset is None else offset)
        return jnp.where(rows.weights > 0, shifted, level[None])

    def newton(state: tuple[Array, Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array, Array]:
        best, least, step, _, count = state
        trial = scores(best + step)
        value = rows.excess(trial)
        fresh = -jnp.sum(rows.slopes(trial), axis=0) / _stiffness(rows, trial)
        better = value < least
        unfinished = ~(jnp.abs(least - value) <= 1e-4 * jnp.abs(value)) | jnp.isinf(value)
        kept = jnp.where(better, best + step, best), jnp.where(better, value, least)
        return *kept, jnp.where(better, fresh, step / 2), unfinished, count + 1

    start = level
    if offset is not None:  # one of these keeps every score on the domain's side of `level`
        typical = rows.mean(offset)
        counted = jnp.where(rows.weights > 0, offset, typical[None])
        guesses = level[None] - jnp.stack([typical, counted.min(axis=0), counted.max(axis=0)])
        start = guesses[jnp.argmin(lax.map(lambda guess: rows.excess(scores(guess)), guesses))]
    state = (start, jnp.array(jnp.inf, level.dtype), jnp.zeros_like(level), jnp.array(True), jnp.array(0))
    return lax.while_loop(lambda state: state[3] & (state[4] < 30), newton, state)[0]


def _inside_domain(problem: LinearObjective, scores: Array) -> Array:
    """With no intercept: zero if its scores are in the loss's domain, or else the x that comes nearest to `level`."""
    weights, norms = problem.rows.weights, jnp.repeat(problem.design.norms, problem.outputs)
    outside = ~jnp.isfinite(problem.rows.excess(scores))
    right = problem.transposed_times(weights * (problem.level[None] - scores))
    return conjugate_gradient(
        lambda x: (problem.transposed_times(weights * problem.times(x)), None),
        Solution(jnp.zeros_like(right), right, None),
        lambda residual: ratio(residual, norms),
        lambda residual: outside & (jnp.sum(ratio(residual**2, norms)) > 1e-10 * jnp.sum(ratio(right**2, norms))),
        limit=200,
    ).x
