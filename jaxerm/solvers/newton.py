"""Newton's method."""

from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, stack_one
from jaxerm.linalg.factor import Cholesky
from jaxerm.linalg.gram import Sketch
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, Window, needs_linear_model, needs_smoothness
from jaxerm.solvers.hessian_model import Upkeep, above_rounding, gram_cost, secant_terms
from jaxerm.solvers.line_search import line_search

_LARGEST = 10_000  # unknowns
_ROWS_PER_UNKNOWN = 100  # in a sample, which then gives the Hessian to about a tenth


class _State(NamedTuple):
    hessian: Array
    upkeep: Upkeep
    share: Array  # of the rows, for the next Hessian
    bound: Array


class Newton(Solver):
    """Newton's method with a line search, for smooth objectives of up to a few thousand unknowns.

    With many rows the Hessian comes from a sample of them, for as long as that works. A costly one is kept for
    several steps, and corrected by BFGS updates.
    """

    max_steps = 500
    patience = 10

    def obstacles(self, risk: Risk) -> Iterable[str]:
        yield from needs_linear_model(risk)
        yield from needs_smoothness(risk)
        if risk.unknowns > _LARGEST:
            yield f"needs a matrix with a row for each unknown, but there are {risk.unknowns}"

    def init(self, problem: LinearObjective, point: Point) -> _State:
        size, dtype = len(point.x), point.x.dtype
        share = jnp.asarray(_sample_share(problem), dtype)
        return _State(jnp.zeros((size, size), dtype), Upkeep.start(dtype), share, jnp.asarray(jnp.inf, dtype))

    def step_window(
        self, problem: LinearObjective, point: Point, state: _State, window: Window
    ) -> tuple[Point, _State]:
        problem, size = problem.at(window.lams[0]), len(point.x)
        due = state.upkeep.debt >= state.share * gram_cost(size, size)
        hessian, factor, share = _factorise(problem, point, state, due)
        gradient = problem.total_gradient(point)
        new, length = line_search(problem, point, point.x - factor.solve(gradient), flat=0.05)

        step, new_gradient = new.x - point.x, problem.total_gradient(new)
        change = jnp.where(above_rounding(step, new.x, problem.metric, problem.unit), new.gradient - point.gradient, 0)
        u, v = secant_terms(step, hessian @ step, change)
        hessian += jnp.outer(u, u) - jnp.outer(v, v)
        decrement = jnp.vdot(new_gradient, factor.solve(new_gradient))
        contraction = decrement / jnp.vdot(gradient, factor.solve(gradient))
        # A step that gains three digits has no use for a new Hessian.
        upkeep = state.upkeep.after_step(
            due, jnp.where(contraction < 1e-6, 0, jnp.where(contraction < 0.01, 0.2, 1)), length
        )

        # A sample's Hessian times its share is below the whole one, so this bounds the gap if the scores have settled.
        settled = jnp.max(jnp.abs(new.scores - point.scores)) < 0.25
        trusted = settled & factor.well_conditioned & (length >= 1) & (contraction < 0.1) & (upkeep.damping == 0)
        bound = jnp.where(trusted, decrement / share, jnp.inf)
        share = jnp.where(due & (window.tries > 1) & ((length < 1) | (contraction > 0.25)), 1, share)
        return stack_one(new), _State(hessian, upkeep, share, bound)

    def gap_bound(self, problem: LinearObjective, point: Point, state: _State) -> Array | None:
        return state.bound if _sample_share(problem) < 1 else None


def _sample_share(problem: LinearObjective) -> float:
    share = max(_ROWS_PER_UNKNOWN * problem.design.width, 5000) / problem.design.rows
    return share if share < 0.5 else 1.0


def _factorise(problem: LinearObjective, point: Point, state: _State, due: Array) -> tuple[Array, Cholesky, Array]:
    """The Hessian, anew if that is due, its factor with the penalty's, and the share of rows that it took.

    A sample that misses a rare column is replaced by all rows. A singular Hessian gets the least jitter that works.
    """
    ridge, eps = problem.penalty.diagonal_curvature(point.x), epsilon(point.x)

    def attempt(carry: tuple[Array, Cholesky, Array, Array, Array, Array]) -> tuple:
        hessian, _, share, jitter, due, _ = carry
        hessian = lax.cond(
            due, lambda: problem.hessian(point, state.upkeep.damping, Sketch(share, share < 1)), lambda: hessian
        )
        diagonal = ridge + problem.slight
        factor = Cholesky.of(hessian + jnp.diag(diagonal) + problem.gauge(point.x), jitter)
        missed = (share < 1) & ~(factor.least_pivot > 1e-4)
        broken = ~(factor.least_pivot > eps) & (jitter < 1)
        return (
            hessian,
            factor,
            jnp.where(missed, 1, share),
            jnp.where(missed, jitter, 10 * jitter),
            missed,
            missed | broken,
        )

    blank = Cholesky(state.hessian, ridge)
    carry = (state.hessian, blank, state.share, jnp.asarray(4 * eps, ridge.dtype), due, jnp.array(True))
    return lax.while_loop(lambda carry: carry[-1], attempt, carry)[:3]
