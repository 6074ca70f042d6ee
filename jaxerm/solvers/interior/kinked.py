"""The interior point method for a linear model whose loss is piecewise linear."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import select, stack_one
from jaxerm.core.component import static
from jaxerm.penalties import Penalty
from jaxerm.problem.kinked.objective import KinkedObjective
from jaxerm.problem.kinked.piecewise import Piecewise, Solution
from jaxerm.problem.objective import Point
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, Window
from jaxerm.solvers.interior import screen
from jaxerm.solvers.interior.pairs import Pairs
from jaxerm.solvers.interior.walk import SURE, Walk, begin, stride

_ROUNDS = 4  # of screening, before all rows are taken
_STRIDES = 60  # in one round


class _Screening(NamedTuple):
    sketch: screen.Sketch
    distances: Array  # of the terms from their kinks, or -1 for those that were found on the wrong side
    hopeful: Array


class _State(NamedTuple):
    walk: Walk | None
    walking: Array
    screening: _Screening | None


class _Plan(NamedTuple):
    """What is the same for every output."""

    lasso: bool
    bounded: bool
    room: int | None  # for screening
    walks: bool
    tol: Array

    @classmethod
    def of(cls, problem: KinkedObjective, solver: KinkedInteriorPoint) -> _Plan:
        terms, design = problem.penalty.penalty.terms, problem.design
        lasso, bounded = any(not (term.quadratic or term.constraint) for term in terms), _is_bounded(terms)
        room = screen.capacity(design.values, design.width, len(problem.pieces.kinks))
        return cls(lasso, bounded, room if solver.screens and not bounded else None, solver.walks, problem.tol)

    def pairs(self, problem: Piecewise) -> Pairs:
        return Pairs.of(problem, self.lasso, self.bounded)

    def blank(self, problem: Piecewise, at: Solution) -> _State:
        """A state of the right shapes. The first step at each strength fills it."""
        start = lambda: begin(self.pairs(problem), at.x, at.scores, problem.spread) if self.walks else None
        walk = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(start))
        sketch, distances = screen.Sketch(at.x, at.scores, problem.spread), jnp.zeros(at.slopes.shape, jnp.float32)
        return _State(
            walk, jnp.array(False), None if self.room is None else _Screening(sketch, distances, jnp.array(True))
        )

    def advance(self, problem: Piecewise, at: Solution, state: _State, tries: Array) -> tuple[Solution, _State]:
        """A round of screening while that may work, and then a step on all rows."""
        state = state._replace(walking=state.walking & (tries > 0))
        if state.screening is None:
            return self._walk(problem, at, state)
        hopeful = (tries == 0) | (state.screening.hopeful & (tries < _ROUNDS))
        return lax.cond(
            hopeful, lambda: self._screen(problem, at, state, tries), lambda: self._walk(problem, at, state)
        )

    def _walk(self, problem: Piecewise, at: Solution, state: _State) -> tuple[Solution, _State]:
        if state.walk is None:
            return at, state
        pairs = self.pairs(problem)
        walk = lax.cond(state.walking, lambda: state.walk, lambda: begin(pairs, at.x, at.scores, _reach(problem, at)))
        walk, best, _ = stride(pairs, walk, self.tol)
        return best, state._replace(walk=walk, walking=jnp.array(True))

    def _screen(self, problem: Piecewise, at: Solution, state: _State, tries: Array) -> tuple[Solution, _State]:
        assert self.room is not None and state.screening is not None
        room = self.room

        def sketched() -> tuple[screen.Sketch, Array]:
            sketch = screen.smoothed_fit(problem, screen.Sketch(at.x, at.scores, 2 * _reach(problem, at)), room)
            return sketch, screen.distances(problem, sketch)

        sketch, distances = lax.cond(tries == 0, sketched, lambda: state.screening[:2])  # type: ignore[index]
        terms = lax.top_k(-distances.ravel(), room)[1]
        small, sides = screen.relaxed(problem, sketch, terms)
        solution, exact = self._solve(small, sketch)
        solution, crossed = screen.lifted(problem, solution, terms, sides)
        count = jnp.sum(crossed)
        screening = _Screening(sketch, jnp.where(crossed, -1, distances), exact & (count > 0) & (count < room // 2))
        return select(exact & (count == 0), solution, at), state._replace(screening=screening)

    def _solve(self, small: Piecewise, sketch: screen.Sketch) -> tuple[Solution, Array]:
        pairs = self.pairs(small)
        walk = begin(pairs, sketch.x, small.scores(sketch.x), sketch.width / 4)
        return lax.while_loop(
            lambda state: ~state[2] & (state[3] < _STRIDES),
            lambda state: (*stride(pairs, state[0], self.tol), state[3] + 1),
            (walk, walk.at, jnp.array(False), jnp.int32(0)),
        )[1:3]


def _is_bounded(terms: Iterable[Penalty]) -> bool:
    return any(term.constraint for term in terms)


def _reach(problem: Piecewise, at: Solution) -> Array:
    """How far the scores may have to move."""
    distance = jnp.sum(problem.rises * jnp.abs(at.scores[None] - problem.pieces.kinks)) / jnp.sum(problem.rises)
    return jnp.maximum(distance, problem.spread)


class KinkedInteriorPoint(Solver):
    """Steps each output that is not yet optimal."""

    screens: bool = static(default=True)
    walks: bool = static(default=True)  # on all rows

    max_steps = 300
    patience = property(lambda self: 60 if self.walks else _ROUNDS)  # type: ignore[assignment]

    @property
    def name(self) -> str:
        return "InteriorPoint"

    def hopeful(self, risk: Risk) -> Solver:
        bounded = risk.penalty is not None and _is_bounded(risk.penalty.terms)
        screens = risk.outputs == 1 and not bounded and screen.capacity(risk.X, risk.X.shape[1] + 1, 1)
        return self._with(walks=not screens)

    @property
    def fallback(self) -> Solver | None:
        return None if self.walks else KinkedInteriorPoint(screens=False)

    def init(self, problem: KinkedObjective, point: Point) -> Any:
        return problem.each_output(_Plan.of(problem, self).blank, problem.solutions(point))

    def step_window(self, problem: KinkedObjective, point: Point, state: Any, window: Window) -> tuple[Point, Any]:
        problem = problem.at(window.lams[0])
        plan = _Plan.of(problem, self)

        def step(own: Piecewise, at: Solution, state: _State) -> tuple[Solution, _State]:
            def advance() -> tuple[Solution, _State]:
                at_new, new = plan.advance(own, at, state, window.tries)
                shift = own.shift_to_middle(at_new.slopes, at_new.scores)
                scores = jnp.where(own.weights > 0, at_new.scores + shift, 0)
                return at_new._replace(x=at_new.x.at[-1].add(shift), scores=scores), new

            # One output alone is stepped only if it needs it, unless it starts as a perfect fit.
            done = own.shortfall(at, plan.tol) <= SURE if problem.outputs > 1 else own.is_perfect(at)
            return lax.cond(done, lambda: (at, state), advance)

        solutions, state = problem.each_output(step, problem.solutions(point), state)
        return stack_one(problem.point_of(solutions)), state
