"""A proximal Newton step that needs only products with X, for when a Gram matrix would be too large or too dense.

Sweeps down the columns of a sparse X, or else a proximal gradient step, find which unknowns move. Conjugate gradients
then run past the edges of that face, and are projected back, which lets thousands stop at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio, select
from jaxerm.linalg.conjugate import Solution, conjugate_gradient
from jaxerm.linalg.gram import Curvature
from jaxerm.linalg.scalar import repeat
from jaxerm.penalties.flat import FlatPenalty
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point
from jaxerm.solvers import model_step, working_set
from jaxerm.solvers.column_sweeps import Weighted, sweep
from jaxerm.solvers.quadratic import Iterate

_ROUNDS = 50
_FORCING = 0.2  # the share of its violation that an inexact model is left with


class _Round(NamedTuple):
    at: Iterate
    rate: Array  # of the proximal gradient step, over the diagonal
    limit: Array  # of conjugate gradients. It grows while their moves survive projection.
    number: Array
    unfinished: Array


class Products(NamedTuple):
    """The loss's quadratic model and the penalty, in the unknowns that are `used`."""

    problem: LinearObjective
    curvature: Curvature
    diagonal: Array
    means: Array  # of the stored columns, under the first output's curvature
    used: Array
    penalty: FlatPenalty

    @classmethod
    def of(cls, problem: LinearObjective, curvature: Curvature, used: Array) -> Products:
        design, weights = _among(problem, used).design, curvature.diagonal
        weights = weights if curvature.coupling is None else weights - curvature.coupling**2
        totals = jnp.sum(weights, axis=0)
        means, variances = lax.map(design.matrix.moments, ratio(weights, totals[None]).T)
        squares = (variances + (means - design.centre[None]) ** 2) * design.scale[None] ** 2
        diagonal = (jnp.pad(squares.T, ((0, int(design.intercept)), (0, 0)), constant_values=1) * totals[None]).ravel()
        return cls(problem, curvature, jnp.maximum(diagonal, problem.slight), means[0], used, problem.penalty)

    def times(self, direction: Array, wanted: Array) -> Array:
        """The Hessian's product in the `wanted` entries. The direction is 0 in all others."""
        some = _among(self.problem, wanted)
        return jnp.where(wanted, some.transposed_times(self.curvature.times(some.model_scores(direction))), 0)

    def moved(self, at: Iterate, x: Array) -> Iterate:
        return Iterate(x, at.gradient + self.times(x - at.x, self.used))

    def violation(self, at: Iterate) -> Array:
        return self.penalty.violation(at.x, at.gradient, self.diagonal)

    def minimise(self, at: Iterate, allowed: Array) -> Iterate:
        design, penalty = _among(self.problem, self.used).design, self.penalty
        # Without kinks there is no face to find, and sweeps would lead away from the minimiser of least norm.
        sweeps = design.matrix.walks and penalty.penalty.separable and not penalty.penalty.smooth
        sweeps &= self.problem.outputs == 1
        allowed += 2 * epsilon(at.x) * jnp.max(jnp.abs(at.x) * jnp.sqrt(self.diagonal))

        def round_(state: _Round) -> _Round:
            if sweeps:
                weighted = Weighted(design, self.curvature.diagonal[:, 0], self.means, self.diagonal)
                at, rate = sweep(weighted, penalty, self.used, state.at, allowed), state.rate
            else:
                at, rate = self._identify(state.at, state.rate)

            def slide(_: Array, state: _Round) -> _Round:
                at, whole = self._slide(state.at, allowed, state.limit)
                limit = jnp.where(whole, jnp.minimum(2 * state.limit, 2048), jnp.maximum(state.limit // 2, 2))
                return _Round(at, rate, limit, state.number, unfinished(at))

            state = _Round(at, rate, state.limit, state.number + 1, unfinished(at))
            return repeat(state.unfinished, slide, state)

        def unfinished(at: Iterate) -> Array:
            return jnp.any(self.violation(at) > allowed)

        first = _Round(at, jnp.ones((), at.x.dtype), jnp.int32(8), jnp.int32(0), jnp.array(True))
        return lax.while_loop(lambda state: state.unfinished & (state.number < _ROUNDS), round_, first).at

    def _backtracked(
        self, start: Iterate, length: Array, trial: Callable[[Array], Array], shorter: float
    ) -> tuple[Iterate, Array]:
        """The first trial(length) that lowers the model, as the length shrinks, and that length."""
        before = self.penalty(start.x)

        def attempt(state: tuple[Iterate, Array, Array]) -> tuple[Iterate, Array, Array]:
            at = self.moved(start, trial(state[1]))
            change = jnp.vdot(start.gradient + at.gradient, at.x - start.x) / 2 + self.penalty(at.x) - before
            lower = change <= 4 * epsilon(change) * before
            return select(lower, at, start), state[1] * jnp.where(lower, 1, shorter), ~lower & (state[1] > 1e-9)

        return lax.while_loop(lambda state: state[2], attempt, (start, length, jnp.array(True)))[:2]

    def _identify(self, start: Iterate, rate: Array) -> tuple[Iterate, Array]:
        """A proximal gradient step, and the rate for the next: that which would have been best for this one."""

        def trial(rate: Array) -> Array:
            return jnp.where(
                self.used,
                self.penalty.prox(start.x - rate / self.diagonal * start.gradient, rate / self.diagonal),
                start.x,
            )

        at, rate = self._backtracked(start, rate, trial, 0.25)
        move = at.x - start.x
        bend = jnp.vdot(move, at.gradient - start.gradient)
        return at, jnp.where(bend > 0, jnp.minimum(ratio(jnp.vdot(move, move * self.diagonal), bend), 1), rate)

    def _slide(self, start: Iterate, allowed: Array, limit: Array) -> tuple[Iterate, Array]:
        """Conjugate gradients on the face of the penalty, and whether their whole move was taken."""
        penalty, face = self.penalty, self.penalty.face(start.x)
        moving, inverse = face.moving & self.used, 1 / (self.diagonal + penalty.diagonal_curvature(start.x))
        descent, scale = jnp.where(moving, -start.gradient - penalty.gradient(start.x), 0), jnp.sqrt(inverse) / allowed
        enough = jnp.maximum(0.7, 0.1 * jnp.max(jnp.where(moving, 0, self.violation(start) / allowed)))
        move = conjugate_gradient(
            lambda move: (self.times(move, moving) + jnp.where(moving, penalty.curvature(start.x, move), 0), None),
            Solution(jnp.zeros_like(descent), descent, None),
            lambda left: left * inverse,
            lambda now: jnp.any(jnp.abs(now.residual) * scale > enough),
            limit,
        ).x

        def project(_: Array, state: tuple[Iterate, Array]) -> tuple[Iterate, Array]:
            return self._backtracked(*state, lambda length: jnp.clip(start.x + length * move, *face), 0.4)

        at, length = repeat(jnp.any(move != 0), project, (start, jnp.ones((), move.dtype)))
        return at, length == 1


def _among(problem: LinearObjective, unknowns: Array) -> LinearObjective:
    """The objective with products that need only be right in these unknowns."""
    columns = jnp.any(unknowns.reshape(-1, problem.outputs), axis=1)[: problem.design.columns]
    return problem._with(design=problem.design._with(values=problem.design.matrix.among(columns)))


def step(problem: LinearObjective, point: Point, damping: Array, tries: Array, eased: Array) -> tuple[Point, Array]:
    """The next point, and the step length that the line search took."""
    near = working_set.nearness(problem, point, jnp.full_like(problem.tol, 1.1))
    used = problem.penalty.face(point.x).moving | (near > 0)
    model = Products.of(problem, problem.curvature(point, damping), used)
    start = Iterate(point.x, jnp.where(used, point.gradient, 0))
    exact = problem.rows.loss.quadratic & jnp.all(used) & ~eased
    allowed = model_step.accuracy(problem, slice(None), point.x, tries)
    allowed = jnp.maximum(
        allowed, jnp.where(exact, 0, _FORCING) * problem.unit * jnp.max(model.violation(start) / problem.unit)
    )
    end = model_step.minimise(model, start, allowed)
    new, length = model_step.search(_among(problem, used), point, model, end, end.x)
    return _among(problem, jnp.ones_like(used)).point(new.x, new.scores), length
