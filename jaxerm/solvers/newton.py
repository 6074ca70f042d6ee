"""Newton's method."""

from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, stack_one
from jaxerm.core.lanes import when
from jaxerm.linalg.cholesky import Cholesky
from jaxerm.linalg.gram import EXACT, Sketch
from jaxerm.linalg.least_norm import PseudoInverse, triangular_factor
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point
from jaxerm.problem.program.program import Program
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, Window, needs_linear_model, needs_matrix, needs_smoothness
from jaxerm.solvers.hessian_model import Upkeep, above_rounding, gram_cost, secant_update
from jaxerm.solvers.line_search import line_search
from jaxerm.solvers.margins import past_margins
from jaxerm.solvers.wide_newton import WideNewton, is_wide

_ROWS_PER_UNKNOWN = 100  # in a sample, which then gives the Hessian to about a tenth
_JITTER = 10  # roundings added to the scaled Hessian's diagonal


class _State(NamedTuple):
    hessian: Array
    upkeep: Upkeep
    share: Array  # of the rows, for the next Hessian
    careful: Array  # whether the Hessian has proved too ill-conditioned for its Cholesky factor
    bound: Array


class Newton(Solver):
    """Newton's method with a line search, for smooth objectives of up to a few thousand unknowns.

    With many rows the Hessian comes from a sample of them, for as long as that works. A costly one is kept for
    several steps, and corrected by BFGS updates. If it is too ill-conditioned to help, QR and the SVD take over.
    """

    max_steps = 500
    patience = 10
    proximal = needs_risk = False
    vectorises = True

    def obstacles(self, risk: Risk) -> Iterable[str]:
        yield from needs_linear_model(risk)
        yield from needs_smoothness(risk)
        yield from needs_matrix(len(risk.X) if is_wide(risk) else risk.unknowns)

    def bound(self, risk: Risk) -> Solver:
        return past_margins(WideNewton() if is_wide(risk) else self, risk)

    def program_obstacles(self, program: Program) -> Iterable[str]:
        yield from super().program_obstacles(program)
        yield from needs_matrix(program.unknowns)

    def init(self, problem: LinearObjective, point: Point) -> _State:
        size, dtype = len(point.x), point.x.dtype
        share = jnp.asarray(_sample_share(problem), dtype)
        bound = jnp.asarray(jnp.inf, dtype)
        return _State(jnp.zeros((size, size), dtype), Upkeep.start(dtype), share, jnp.array(False), bound)

    def step_window(
        self, problem: LinearObjective, point: Point, state: _State, window: Window
    ) -> tuple[Point, _State]:
        problem, size = problem.at(window.lams[0]), len(point.x)
        cost = 0 if problem.opaque else state.share * gram_cost(problem, size)
        due = (state.upkeep.debt >= cost) | (problem.has_margin & (state.share == 1))  # rows switch on and off
        hessian, factor, share = _factorise(problem, point, state, due)
        gradient = problem.total_gradient(point)
        ascent = factor.solve(gradient)
        if not problem.opaque and problem.outputs == 1:
            ascent = when(state.careful, lambda: _careful_ascent(problem, point, state), ascent)
        new, length = line_search(problem, point, point.x - ascent, flat=0.9 if problem.opaque else 0.05)
        if problem.opaque:  # nothing says how long its Hessian stays good
            return stack_one(new), state._replace(upkeep=state.upkeep.after_step(due, jnp.ones_like(length), length))

        design, step, new_gradient = problem.design, new.x - point.x, problem.total_gradient(new)
        change = jnp.where(above_rounding(problem, point, new), new.gradient - point.gradient, 0)
        hessian = secant_update(hessian, step, hessian @ step, change)
        decrement = jnp.vdot(new_gradient, factor.solve(new_gradient))
        contraction = decrement / jnp.vdot(gradient, ascent)
        slow = due & (window.tries > 1) & ((length < 1) | (contraction > 0.25))
        # Once the scores have settled, another Hessian would be much the same, and would lose the updates.
        settled = jnp.max(jnp.abs(new.scores - point.scores)) < 0.25
        factorising = size * design.width * (size / 75 + 5) / design.matrix.size  # in gradients
        charge = jnp.where(settled & (contraction < 0.05) & (share < 1), 0, 1 + factorising)
        upkeep = state.upkeep.after_step(due, charge, length)

        # A sample's Hessian times its share is below the whole one, which bounds the gap.
        trusted = settled & factor.well_conditioned & (length >= 1) & (contraction < 0.1) & (upkeep.damping == 0)
        careful = state.careful | (slow & ~factor.well_conditioned)
        bound = jnp.where(trusted, decrement / share, jnp.inf)
        return stack_one(new), _State(hessian, upkeep, jnp.where(slow, 1, share), careful, bound)

    def gap_bound(self, problem: LinearObjective, point: Point, state: _State) -> Array | None:
        return state.bound if _sample_share(problem) < 1 else None


def _sample_share(problem: LinearObjective) -> float:
    if problem.opaque:
        return 1.0
    share = max(_ROWS_PER_UNKNOWN * problem.design.width, 5000) / problem.design.rows
    return share if share < 0.5 else 1.0


class _Attempt(NamedTuple):
    hessian: Array
    factor: Cholesky
    share: Array
    jitter: Array
    due: Array
    again: Array


def _factorise(problem: LinearObjective, point: Point, state: _State, due: Array) -> tuple[Array, Cholesky, Array]:
    """The Hessian, anew if that is due, its factor with the penalty's, and the share of rows that it took.

    A sample that misses a rare column is replaced by all rows. A singular Hessian gets the least jitter that works.
    """
    ridge, eps = problem.penalty.diagonal_curvature(point.x), epsilon(point.x)

    def attempt(last: _Attempt) -> _Attempt:
        sketch = Sketch(last.share, coarse=last.share < 1) if _sample_share(problem) < 1 else EXACT
        hessian = when(last.due, lambda: problem.hessian(point, state.upkeep.damping, sketch), last.hessian)
        factor = Cholesky.of(hessian + jnp.diag(ridge + problem.slight) + problem.gauge(point.x), last.jitter)
        missed = (last.share < 1) & ~(factor.least_pivot > 1e-4)
        broken = ~(factor.least_pivot > eps) & (last.jitter < 1)
        jitter = jnp.where(missed, last.jitter, 10 * last.jitter)
        return _Attempt(hessian, factor, jnp.where(missed, 1, last.share), jitter, missed, missed | broken)

    jitter = jnp.asarray(_JITTER * eps, ridge.dtype)
    first = _Attempt(state.hessian, Cholesky(state.hessian, ridge), state.share, jitter, due, jnp.array(True))
    return lax.while_loop(lambda last: last.again, attempt, first)[:3]


def _careful_ascent(problem: LinearObjective, point: Point, state: _State) -> Array:
    """Minus Newton's step, of least norm, from a factor of X itself, which has half the Hessian's digits to lose."""
    roots = jnp.sqrt(problem.curvature(point, state.upkeep.damping).diagonal)
    triangle = triangular_factor(problem.design, roots, roots[:, :0])
    inverse = PseudoInverse.of(triangle, problem.penalty.diagonal_curvature(point.x), problem.blur)
    return inverse.normal_equations(problem.total_gradient(point))
