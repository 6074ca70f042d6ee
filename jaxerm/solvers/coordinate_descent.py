"""Proximal Newton steps on a working set, each solved by coordinate descent."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, index, ratio, stack_one
from jaxerm.core.component import Condition, static
from jaxerm.linalg.gram import Sketch, partial_gram
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point
from jaxerm.problem.risk import Risk
from jaxerm.solvers import working_set
from jaxerm.solvers.base import Solver, Window, needs_linear_model, needs_smooth_loss
from jaxerm.solvers.driver import over_window
from jaxerm.solvers.hessian_model import Upkeep, above_rounding, gram_cost, secant_update
from jaxerm.solvers.line_search import line_search
from jaxerm.solvers.quadratic import Iterate, Quadratic, minimise_quadratic
from jaxerm.solvers.working_set import WorkingSet


class _Trend(NamedTuple):
    """Where the path went in the last step, which suggests where it goes next."""

    velocity: Array  # of x, as the strength changes
    farthest: Point  # at the least strength tried
    lam: Array  # that strength


class _State(NamedTuple):
    chosen: WorkingSet
    gram: Array
    upkeep: Upkeep
    coarse: Array  # whether the Gram matrix was computed in float32
    trend: _Trend


class CoordinateDescent(Solver):
    """Coordinate descent, in `order` "cyclic" or "random", for any smooth loss and any penalty.

    A step chooses a working set, takes the loss's quadratic model on it, and minimises that model with the penalty:
    by sweeps over coordinates (or groups), and conjugate gradients on those that move. For the squared loss the model
    is exact, and one step solves many strengths of a path.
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

    def lookahead(self, problem: LinearObjective, lanes: int) -> int:
        if not problem.rows.loss.quadratic:
            return 1
        return min(lanes, 128 if working_set.capacity(problem) >= len(problem.metric) else AHEAD)

    def init(self, problem: LinearObjective, point: Point) -> _State:
        room, dtype = working_set.capacity(problem), point.x.dtype
        trend = _Trend(jnp.zeros_like(point.x), point._replace(scores=None), jnp.full((), jnp.inf, dtype))
        return _State(
            working_set.empty(problem), jnp.zeros((room, room), dtype), Upkeep.start(dtype), jnp.array(False), trend
        )

    def step_window(
        self, problem: LinearObjective, point: Point, state: _State, window: Window
    ) -> tuple[Point, _State]:
        problem = problem.at(window.lams[0])
        state, rebuilt = _renew(problem, point, state, window)
        unknowns, size, _ = state.chosen
        used = jnp.arange(len(unknowns)) < size
        start = Iterate(*(jnp.where(used, vector[unknowns], 0) for vector in (point.x, point.gradient)))
        metric = problem.metric[unknowns]
        diagonal = jnp.where(used, jnp.maximum(jnp.diagonal(state.gram), epsilon(metric) * metric), 1)
        order = None
        if window.key is not None:
            order = jnp.argsort(jnp.where(used, jax.random.uniform(window.key, used.shape), 2)).astype(jnp.int32)
        model = Quadratic(state.gram, diagonal, size, problem.penalty.take(unknowns, used), order)

        ends = _follow(problem, model, start, unknowns, window)
        places = jnp.where(used, unknowns, len(point.x))
        targets = jnp.broadcast_to(point.x, (len(ends.x), len(point.x))).at[:, places].set(ends.x, mode="drop")
        if problem.rows.loss.quadratic:
            points = _evaluate_all(problem, point, targets, ends.x - start.x[None], state.chosen)
            return points, state._replace(
                trend=state.trend._replace(farthest=index(points, -1)._replace(scores=None), lam=window.lams[-1])
            )

        new, length = line_search(problem, point, targets[0])
        change = jnp.where(used & above_rounding(problem, point, new), (new.gradient - point.gradient)[unknowns], 0)
        step, product = jax.tree.map(lambda end, begin: length * (end[0] - begin), ends, start)
        gram = secant_update(state.gram, step, product, change)
        upkeep = state.upkeep.after_step(rebuilt, jnp.where(window.tries > 0, 1, 0.1), length)
        return stack_one(new), state._replace(gram=gram, upkeep=upkeep)


def _renew(problem: LinearObjective, point: Point, state: _State, window: Window) -> tuple[_State, Array]:
    """A new working set and Gram matrix, if the old set lacks an unknown that wants to move or the matrix is stale."""
    total, lanes, quadratic = len(point.x), len(window.lams), problem.rows.loss.quadratic
    hardest = problem.at(jnp.min(window.lams)).penalty
    lacking = jnp.any(~state.chosen.member & (hardest.violation(point.x, point.gradient, problem.metric) > 0))
    stale = ~(state.upkeep.debt < gram_cost(problem, state.chosen.size))
    # The Gram matrix only shapes steps, so float32 will do until it gets in the way.
    coarse = (window.tries < 2) & (problem.tol >= 1e-5) if quadratic else window.tries < 12
    rebuild = lacking | (state.chosen.size == 0) | (stale & (not quadratic)) | (state.coarse & ~coarse)

    def choose() -> WorkingSet:
        if lanes == 1:
            near = working_set.nearness(problem, point, jnp.full_like(problem.tol, 4))
        else:
            lam = jnp.minimum(state.trend.lam, window.lams[0])
            reach = jnp.clip(1.3 * ratio(lam, window.lams[-1]), 2, 1e6)
            near = working_set.nearness(problem.at(lam), state.trend.farthest, reach)
        # A second try keeps the first one's set and widens it, or two sets could take turns for ever.
        again = window.tries > 0
        least = min(int((25 * total * (1 + lanes / 2)) ** 0.5), max(problem.design.rows // 4, 64))
        least = jnp.maximum(least, jnp.where(again & lacking, state.chosen.size * 5 // 4, 0))
        return working_set.choose(problem, point, jnp.where(again & state.chosen.member, 1, near), least)

    if total <= len(state.gram) and (gram_cost(problem, total) <= lanes or total <= 64):  # choosing would cost more
        chosen = working_set.everything(problem)
    else:
        chosen = lax.cond(rebuild, choose, lambda: state.chosen)
    curvature, size = problem.curvature(point, state.upkeep.damping), jnp.where(rebuild, chosen.size, 0)
    gram = partial_gram(problem.design, curvature, chosen.unknowns, size, state.gram, Sketch(coarse=coarse))
    return state._replace(chosen=chosen, gram=gram, coarse=jnp.where(rebuild, coarse, state.coarse)), rebuild


def _evaluate_all(problem: LinearObjective, point: Point, targets: Array, moves: Array, chosen: WorkingSet) -> Point:
    """The points at `targets`, which differ from `point` by `moves` on the working set."""
    if problem.outputs > 1 or 4 * len(chosen.unknowns) > len(point.x) or len(targets) == 1:
        return over_window(problem.evaluate, targets)
    scores = point.scores[None] + problem.design.times_some(moves, chosen.unknowns, chosen.size)[:, :, None]
    return over_window(problem.point, targets, scores)


def _follow(problem: LinearObjective, model: Quadratic, start: Iterate, unknowns: Array, window: Window) -> Iterate:
    """The model's minimiser at each strength, each started from a straight line through the last two."""
    unit, root = problem.unit[unknowns], jnp.sqrt(problem.metric[unknowns])

    def solve(carry: tuple[Iterate, Array, Array], lam: Array) -> tuple[tuple[Iterate, Array, Array], Iterate]:
        at, velocity, last_lam = carry
        penalty = model.penalty.with_strength(lam)
        guess = at.x
        if len(window.lams) > 1:
            guess = jnp.clip(at.x + jnp.clip(lam - last_lam, -last_lam, last_lam) * velocity, *penalty.face(at.x))
        # The gap is about the worst violation times the size of x. Each further try asks for more.
        allowed = problem.tol * jnp.minimum(unit, problem.scale / jnp.sum(jnp.abs(guess) * root))
        allowed *= jnp.maximum(0.3 ** (window.tries + 1).astype(unit.dtype), 1e-6)
        at_lam = model._replace(penalty=penalty)
        if not problem.rows.loss.quadratic:  # the model is not worth solving much better than it is true
            allowed = jnp.maximum(allowed, 0.01 * unit * jnp.max(at_lam.violation(at) / unit))
        end = minimise_quadratic(at_lam, at, guess, jnp.maximum(allowed, epsilon(unit) * unit / 100))
        return (end, ratio(end.x - at.x, lam - last_lam), lam), end

    return lax.scan(solve, (start, jnp.zeros_like(start.x), window.lams[0]), window.lams)[1]


import os

AHEAD = int(os.environ.get("AHEAD", 16))
