"""Proximal Newton steps on a working set, each solved by coordinate descent."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.component import Condition, static
from jaxerm.problem.certificate import tangent_problem
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point
from jaxerm.problem.risk import Risk
from jaxerm.solvers import gram_step, products, subsets, working_set
from jaxerm.solvers.base import Solver, Window, needs_linear_model, needs_smooth_loss
from jaxerm.solvers.hessian_model import Upkeep
from jaxerm.solvers.margins import past_margins

_WINDOW = 16  # strengths a step, when working sets change along the path
_JUMPY = 4  # when they change without warning, as a path that is not convex jumps
_WHOLE = 128  # and when one Gram matrix serves them all


class _State(NamedTuple):
    reached: Array  # the least strength tried
    gram: gram_step.State | None
    upkeep: Upkeep  # of the steps that have no Gram matrix


class CoordinateDescent(Solver):
    """Coordinate descent, in `order` "cyclic" or "random", for any smooth loss and any penalty.

    A step chooses a working set, takes the loss's quadratic model on it, and minimises that model with the penalty:
    by sweeps over coordinates (or groups), and conjugate gradients on those that move. For the squared loss the model
    is exact, and one step solves many strengths of a path. Under a ball it searches for the multiplier too, and under
    `L0Ball` it adds and swaps coefficients instead of sweeping. For a sparse X, or more moving
    coefficients than a Gram matrix should hold, products with X take the matrix's place.
    """

    order: str = static(default="cyclic")

    max_steps = 1000
    patience = 10

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self.order == "random"

    def conditions(self) -> Iterable[Condition]:
        yield Condition(
            "CoordinateDescent's order", self.order, self.order in ("cyclic", "random"), "'cyclic' or 'random'"
        )

    def obstacles(self, risk: Risk) -> Iterable[str]:
        yield from needs_linear_model(risk)
        yield from needs_smooth_loss(risk)

    def bound(self, risk: Risk) -> Solver:
        return past_margins(self, risk)

    def lookahead(self, problem: LinearObjective, lanes: int) -> int:
        whole = working_set.capacity(problem) >= len(problem.metric)
        if not problem.rows.loss.quadratic or _counts(problem) or _never_gram(problem):
            return 1
        penalty = problem.penalty.penalty
        return min(lanes, _WHOLE if whole else 1 if penalty.radial else _WINDOW if penalty.convex else _JUMPY)

    def gap_bound(self, problem: LinearObjective, point: Point, state: Any) -> Array | None:
        """Without convexity a stationary point may be a poor one, so this is what the search can still gain."""
        if _counts(problem):
            return jnp.where(state.settled, 0, jnp.inf)
        penalty = problem.penalty.penalty
        return (
            _jump_gain(problem, point)
            if problem.rows.loss.quadratic and penalty.has_tangent and not penalty.convex
            else None
        )

    def init_window(self, problem: LinearObjective, point: Point, width: int) -> Any:
        if _counts(problem):
            return subsets.start(problem)
        gram = None if _never_gram(problem) else gram_step.start(problem, point, width)
        return _State(jnp.full((), jnp.inf, point.x.dtype), gram, Upkeep.start(point.x.dtype))

    def step_window(self, problem: LinearObjective, point: Point, state: Any, window: Window) -> tuple[Point, Any]:
        if _counts(problem):
            return subsets.step(problem.at(window.lams[0]), point, state)
        lams = _eased(problem, point, state.reached, window.lams)
        eased, window, problem = lams[0] > window.lams[0], window._replace(lams=lams), problem.at(lams[0])
        may_crowd = working_set.may_crowd(problem)
        if not (problem.rows.loss.quadratic or problem.penalty.penalty.convex):
            problem = tangent_problem(problem, point)  # a rough model cannot be trusted with a jump

        def by_gram() -> tuple[Point, _State]:
            points, gram = gram_step.step(problem, point, state.gram, window, state.reached, eased)
            return points, state._replace(reached=lams[-1], gram=gram)

        def by_products() -> tuple[Point, _State]:
            new, length = products.step(problem, point, state.upkeep.damping, window.tries, eased)
            points = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(lams), *leaf.shape)), new)
            return points, state._replace(
                reached=lams[0], upkeep=state.upkeep.after_step(jnp.array(True), 0 * length, length)
            )

        if state.gram is None:
            return by_products()
        if not may_crowd:
            return by_gram()
        return lax.cond(working_set.crowded(problem, point), by_products, by_gram)


def _never_gram(problem: LinearObjective) -> bool:
    """Whether products always serve better. Only sweeps can make the jumps of a penalty that is not convex."""
    penalty = problem.penalty.penalty
    dense = all(term.smooth or (term.radial and not term.selects) for term in penalty.terms)
    return penalty.convex and (problem.design.matrix.sparse or (dense and working_set.may_crowd(problem)))


def _counts(problem: LinearObjective) -> bool:
    """Whether the penalty bounds the number of coefficients."""
    return problem.penalty.penalty.radial and not problem.penalty.penalty.convex


def _jump_gain(problem: LinearObjective, point: Point) -> Array:
    """How far the squared loss's objective falls if the unknown that would move most is minimised over."""
    penalty, (x, _, gradient, _), metric = problem.penalty, point, problem.metric
    move = penalty.prox(x - gradient / metric, 1 / metric) - x
    move = jnp.where(jnp.arange(len(x)) == jnp.argmax(move * move * metric), move, 0)
    return penalty(x) - penalty(x + move) - jnp.vdot(gradient + metric * move / 2, move)


def _eased(problem: LinearObjective, point: Point, reached: Array, lams: Array) -> Array:
    """The strengths, but none far below what the point is optimal for.

    With more unknowns than rows, a leap to a weak penalty lets in many that must then leave one by one.
    """
    penalty = problem.penalty.penalty
    if penalty.strength is None or penalty.smooth or penalty.radial or problem.design.width <= problem.design.rows:
        return lams
    pull = jnp.where(problem.penalty.penalised, -point.gradient, 0)
    level = jnp.minimum(penalty.strength_range(pull, jnp.zeros_like(pull))[0], reached)
    return lams + jnp.maximum((0.1 if problem.design.matrix.sparse else 0.3) * level - lams[0], 0)
