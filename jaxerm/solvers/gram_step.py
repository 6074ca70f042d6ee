"""A proximal Newton step on the Gram matrix of a working set. For the squared loss it solves many strengths."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import index, ratio, stack_one
from jaxerm.linalg.gram import Sketch, partial_gram
from jaxerm.linalg.kept import KeptColumns
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point
from jaxerm.solvers import model_step, working_set
from jaxerm.solvers.base import Window
from jaxerm.solvers.driver import over_window
from jaxerm.solvers.hessian_model import Upkeep, above_rounding, gram_cost, secant_update
from jaxerm.solvers.quadratic import Iterate, Quadratic
from jaxerm.solvers.working_set import WorkingSet

_FEW = 64  # unknowns


class _Trend(NamedTuple):
    """Where the path went in the last step, which suggests where it goes next."""

    farthest: Point  # at the least strength tried
    velocity: Array  # of x, as the strength changes


class State(NamedTuple):
    chosen: WorkingSet
    gram: Array
    upkeep: Upkeep
    coarse: Array  # whether the Gram matrix was computed in float32
    trend: _Trend
    kept: KeptColumns | None  # along a wide path


def start(problem: LinearObjective, point: Point, lanes: int) -> State:
    room, dtype = working_set.capacity(problem), point.x.dtype
    trend = _Trend(point._replace(scores=None), jnp.zeros_like(point.x))
    wide = 2 * room * problem.design.rows <= problem.design.matrix.size
    keeps = wide and lanes > 1 and problem.outputs == 1 and problem.penalty.blocks is None
    kept = KeptColumns(jnp.zeros((room, problem.design.rows), dtype)) if keeps else None
    gram = jnp.zeros((room, room), dtype)
    return State(working_set.empty(problem), gram, Upkeep.start(dtype), jnp.array(False), trend, kept)


def step(
    problem: LinearObjective, point: Point, state: State, window: Window, reached: Array, eased: Array
) -> tuple[Point, State]:
    """`reached` is the least strength tried so far, and `eased` says that these are not yet the ones wanted."""
    state, rebuilt = _renew(problem, point, state, window, reached)
    chosen, model = state.chosen, _model(problem, state, window.key)
    start = Iterate(chosen.gather(point.x), chosen.gather(point.gradient))
    if not problem.rows.loss.quadratic:
        return _newton_step(problem, point, state, window, model, start, rebuilt)

    rough = eased | (rebuilt & (chosen.size < len(point.x)) & (len(window.lams) == 1))  # the set will change again
    ends, velocities = _follow(problem, chosen, model, start, chosen.gather(state.trend.velocity), window, rough)
    points = _evaluate_all(problem, point, state, ends.x, start.x)
    velocity = chosen.scatter(velocities[-1], jnp.zeros_like(point.x))
    return points, state._replace(trend=_Trend(index(points, -1)._replace(scores=None), velocity))


def _model(problem: LinearObjective, state: State, key: Array | None) -> Quadratic:
    unknowns, used = state.chosen.unknowns, state.chosen.used
    order = (
        None if key is None else jnp.argsort(jnp.where(used, jax.random.uniform(key, used.shape), 2)).astype(jnp.int32)
    )
    return Quadratic.of(
        state.gram, problem.slight[unknowns], state.chosen.size, problem.penalty.take(unknowns, used), order
    )


def _newton_step(
    problem: LinearObjective,
    point: Point,
    state: State,
    window: Window,
    model: Quadratic,
    start: Iterate,
    rebuilt: Array,
) -> tuple[Point, State]:
    """Minimise the model, search along the way there, and learn from the gradient that is found."""
    chosen = state.chosen
    end = index(_follow(problem, chosen, model, start, jnp.zeros_like(start.x), window, rough=jnp.array(True))[0], 0)
    new, length = model_step.search(problem, point, model, end, chosen.scatter(end.x, point.x))
    change = jnp.where(above_rounding(problem, point, new), chosen.gather(new.gradient - point.gradient), 0)
    return stack_one(new), state._replace(
        gram=secant_update(state.gram, length * (end.x - start.x), length * (end.gradient - start.gradient), change),
        upkeep=state.upkeep.after_step(rebuilt, jnp.where(window.tries > 0, 1, 0.1), length),
    )


def _renew(problem: LinearObjective, point: Point, state: State, window: Window, reached: Array) -> tuple[State, Array]:
    """A new working set and Gram matrix, if the old set lacks an unknown that wants to move or the matrix is stale."""
    total, lanes, quadratic = len(point.x), len(window.lams), problem.rows.loss.quadratic
    hardest = problem.at(window.lams[-1]).penalty
    lacking = jnp.any(~state.chosen.member & (hardest.violation(point.x, point.gradient, problem.metric) > 0))
    stale = ~(state.upkeep.debt < gram_cost(problem, state.chosen.size))
    # The Gram matrix only shapes steps, so float32 will do until it gets in the way.
    coarse = (window.tries < 2) & (problem.tol >= 1e-5) if quadratic else window.tries < 12
    rebuild = lacking | (state.chosen.size == 0) | (stale & (not quadratic)) | (state.coarse & ~coarse)

    def choose() -> WorkingSet:
        if lanes == 1 or problem.penalty.penalty.radial:
            near = working_set.nearness(problem, point, jnp.full_like(problem.tol, 4))
        else:
            lam = jnp.minimum(reached, window.lams[0])
            reach = jnp.clip(1.3 * ratio(lam, window.lams[-1]), 2, 1e6)
            near = working_set.nearness(problem.at(lam), state.trend.farthest, reach)
        # A second try keeps the first one's set and widens it, or two sets could take turns for ever.
        again = window.tries > 0
        cheap = min(int((25 * total * (1 + lanes / 2)) ** 0.5), max(problem.design.rows // 4, 64))
        least = jnp.maximum(cheap, jnp.where(again & lacking, state.chosen.size * 5 // 4, 0))
        if state.kept is not None:  # only new columns cost, and a set that proves too small wastes the window
            least = jnp.maximum(least, 3 * jnp.sum(point.x != 0, dtype=jnp.int32) // 2 + problem.design.rows // 3)
        chosen = working_set.choose(problem, point, jnp.where(again & state.chosen.member, 1, near), least)
        return chosen if state.kept is None else chosen.seated_after(state.chosen)

    few = total <= (4 * _FEW if quadratic else _FEW)  # the squared loss needs its Gram matrix only once
    if total <= len(state.gram) and (gram_cost(problem, total) <= lanes or few):  # choosing would cost more
        chosen = working_set.everything(problem)
    else:
        chosen = lax.cond(rebuild, choose, lambda: state.chosen)
    if state.kept is not None:
        fresh = chosen.used & ~(state.chosen.used & (chosen.unknowns == state.chosen.unknowns))
        kept, gram = state.kept.refilled(
            problem.design, problem.rows.weights, chosen.unknowns, fresh, chosen.size, state.gram
        )
        return state._replace(chosen=chosen, gram=gram, kept=kept), rebuild
    curvature, size = problem.curvature(point, state.upkeep.damping), jnp.where(rebuild, chosen.size, 0)
    gram = partial_gram(problem.design, curvature, chosen.unknowns, size, state.gram, Sketch(coarse=coarse))
    return state._replace(chosen=chosen, gram=gram, coarse=jnp.where(rebuild, coarse, state.coarse)), rebuild


def _evaluate_all(problem: LinearObjective, point: Point, state: State, ends: Array, start: Array) -> Point:
    """The points that are `point` but for their values on the working set."""
    targets = over_window(lambda end: state.chosen.scatter(end, point.x), ends)
    if state.kept is None:
        return over_window(problem.evaluate, targets)
    moves = state.kept.times(ends - start[None], state.chosen.size)
    return over_window(functools.partial(problem.carried, point), targets, point.scores[None] + moves[:, :, None])


def _follow(
    problem: LinearObjective,
    chosen: WorkingSet,
    model: Quadratic,
    start: Iterate,
    velocity: Array,
    window: Window,
    rough: Array,
) -> tuple[Iterate, Array]:
    """The model's minimiser at each strength, each started from a straight line through the last two, and its slope.

    A `rough` model is not worth solving to more than a few further digits.
    """
    unit = problem.unit[chosen.unknowns]

    def solve(carry: tuple[Iterate, Array, Array], lam: Array) -> tuple[Any, tuple[Iterate, Array]]:
        at, velocity, last_lam = carry
        penalty = model.penalty.with_strength(lam)
        guess = at.x
        if len(window.lams) > 1:
            guess = jnp.clip(at.x + jnp.clip(lam - last_lam, -last_lam, last_lam) * velocity, *penalty.face(at.x))
        allowed = model_step.accuracy(problem, chosen.unknowns, guess, window.tries)
        allowed *= 1e-3 if len(problem.unit) <= _FEW else 1  # more digits cost less than checking a second try
        at_lam = model._replace(penalty=penalty)
        allowed = jnp.maximum(allowed, jnp.where(rough, 0.003 * unit * jnp.max(at_lam.violation(at) / unit), 0))
        if len(window.lams) > 1:  # once the set is nearly full it will prove too small, so spend no more on it
            full = (8 * jnp.sum(penalty.face(at.x).moving & model.used) > 7 * model.size) & (lam != window.lams[0])
            allowed = jnp.where(full & (model.size < min(len(unit), len(problem.unit))), jnp.inf, allowed)
        # Moving from `start` each time drops the rounding that the running gradient has gathered.
        end = model_step.minimise(at_lam, at_lam.moved(start, guess) if len(window.lams) > 1 else at, allowed)
        velocity = jnp.where(lam == last_lam, velocity, ratio(end.x - at.x, lam - last_lam))
        return (end, velocity, lam), (end, velocity)

    return lax.scan(solve, (start, velocity, window.lams[0]), window.lams)[1]
