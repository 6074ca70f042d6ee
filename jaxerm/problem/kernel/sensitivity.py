"""A kernel machine's optimality conditions near a solution, in a form that JAX can differentiate.

Each x is the rows' unknowns, the intercept and the scores, stacked. The conditions are the gradient of a Lagrangian, so
their Jacobian is symmetric. They need no inverse of K, which is often singular to within rounding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, index
from jaxerm.linalg.gram import Curvature
from jaxerm.linalg.tiled import TiledCholesky
from jaxerm.models import KernelParams
from jaxerm.problem.kernel.dual import DualObjective, Heights
from jaxerm.problem.kernel.smooth import SmoothObjective
from jaxerm.problem.kernel.system import Root, System
from jaxerm.problem.prepared import Prepared

_ROOM = 4096  # the most rows on a kink whose matrix is factorised


def _parts(x: Array) -> tuple[Array, Array, Array]:
    rows = len(x) // 2
    return x[:rows], x[rows : rows + 1], x[rows + 1 :]


class SmoothSensitivity(NamedTuple):
    """The Lagrangian is mean loss(scores) + lam * coef' (scores - offset - intercept - K coef / 2)."""

    problem: SmoothObjective

    @classmethod
    def of(cls, data: Prepared) -> SmoothSensitivity:
        return cls(SmoothObjective.of(data.risk, keep_absent=True))

    def moving(self, x: Array) -> Array:
        return jnp.ones(x.shape, bool)

    def _counted(self, scores: Array) -> Array:
        return self.problem.rows.harmless(scores, self.problem.level)

    def stationarity(self, x: Array, moving: Array) -> Array:
        problem, lam, (coef, level, scores) = self.problem, self.problem.lam, _parts(x)
        level, total = (level, -lam * jnp.sum(coef, axis=0, keepdims=True)) if problem.intercept else (0 * level, level)
        ties = lam * (scores - problem.shift - level - problem.times(coef))
        return jnp.concatenate([ties, total, problem.rows.slopes(self._counted(scores)) + lam * coef])

    def results(self, x: Array, moving: Array) -> tuple[Any, Array, Array, Array]:
        problem, rows, (coef, level, scores) = self.problem, self.problem.rows, _parts(x)
        ridge, scores = problem.lam / 2 * jnp.vdot(coef, scores - problem.shift - level), self._counted(scores)
        objective = jnp.sum(rows.mean(rows.loss(scores, rows.y))) + ridge
        return problem.params(x), objective, -rows.slopes(scores).reshape(-1, *problem.shape), x

    def solve(self, hessian: Callable[[Array], Array], right: Array, x: Array, moving: Array) -> Array:
        problem, rows, lam = self.problem.stored(), self.problem.rows, self.problem.lam
        (ties, total, change), scores = _parts(right), self._counted(_parts(x)[2])
        problem, curvature = problem._with(stiffness=rows.stiffness(scores)), rows.curvature(scores)
        change -= curvature.times(ties / lam)

        def solve(change: Array, hard: Array) -> tuple[Array, Array]:
            move = problem.newton(Root.of(curvature), change, -total[0] / lam, epsilon(x) ** 0.8, hard)
            level = move.x[-1:] if problem.intercept else total
            answer = jnp.concatenate([move.x[:-1], level, ties / lam + move.image + move.x[-1:]])
            return jnp.where(move.solved, answer, jnp.nan), move.factorised

        answer, hard = solve(change, jnp.array(False))
        if rows.loss.convex or rows.coupled:
            return answer
        return _with_true_curvature(lambda change: solve(change, hard)[0], change, answer, curvature, problem, scores)


def _with_true_curvature(
    solve: Callable[[Array], Array], change: Array, answer: Array, used: Curvature, problem: Any, scores: Array
) -> Array:
    """Iterative refinement, where a loss that is not convex bends the other way from the curvature that was used."""
    rows = problem.rows
    excess = used.diagonal - rows.weights * rows.loss.curvature(scores, rows.y)

    def refine(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        new = solve(change + excess * _parts(state[0])[2])
        moved = jnp.max(jnp.abs(_parts(new - state[0])[2])) > epsilon(new) ** 0.6 * jnp.max(jnp.abs(_parts(new)[2]))
        return new, moved, state[2] + 1

    start = (answer, jnp.any(excess > 0), jnp.int32(0))
    answer, unsettled, _ = lax.while_loop(lambda state: state[1] & (state[2] < 500), refine, start)
    return jnp.where(unsettled, jnp.nan, answer)


class DualSensitivity(NamedTuple):
    """A row whose dual is between two breaks keeps its score on that kink. Any other's dual stays at its break."""

    problem: DualObjective

    @classmethod
    def of(cls, data: Prepared) -> DualSensitivity:
        return cls(DualObjective.of(data.risk, keep_absent=True))

    def _places(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """For each row: its nearest break, whether it is off that break, and its heights' slopes there."""
        problem, (u, _, scores) = self.problem, _parts(lax.stop_gradient(x))
        weights = problem.rows.weights
        heights = Heights.of(problem.pieces.weighted(weights))
        # An absent row's breaks all are 0, and its score says which one it would take.
        by_score = jnp.sum((scores - problem.shift)[None] > heights.kinks, axis=0)
        place = jnp.where(weights > 0, jnp.argmin(jnp.abs(u[None] - heights.breaks), axis=0), by_score)
        nearest = jnp.take_along_axis(heights.breaks, place[None], axis=0)[0]
        free = (weights > 0) & (jnp.abs(u - nearest) > 8 * epsilon(u) * jnp.abs(nearest))
        return nearest, free, *heights.slopes(jnp.where(free, u, nearest))

    def moving(self, x: Array) -> Array:
        free = self._places(x)[1]
        return jnp.concatenate([free, jnp.any(free, axis=0, keepdims=True) & self.problem.intercept, free & False])

    def stationarity(self, x: Array, moving: Array) -> Array:
        problem, (u, level, scores), (free, pinned, _) = self.problem, _parts(x), _parts(moving)
        nearest, _, kinks, _ = self._places(x)
        u = jnp.where(free, u, nearest)
        misses = jnp.where(free, kinks - jnp.where(pinned, level, 0) - problem.times(u) / problem.lam, 0)
        return jnp.concatenate([misses, jnp.where(pinned, -jnp.sum(u, axis=0, keepdims=True), 0), 0 * scores])

    def results(self, x: Array, moving: Array) -> tuple[Any, Array, Array, Array]:
        problem, (u, level, _), (free, pinned, _) = self.problem, _parts(x), _parts(moving)
        nearest, _, rising, falling = self._places(x)
        u = jnp.where(free, u, nearest)
        fitted = problem.times(u) / problem.lam
        level = jnp.where(pinned, level, problem.best_level(rising - fitted, falling - fitted)[None])
        x = jnp.concatenate([u, level, fitted + level + problem.shift])

        # The dual objective: each term's multiplier times its kink, less the penalty.
        kinks, left, right = problem.pieces.weighted(problem.rows.weights)
        held = jnp.where(free, rising, lax.stop_gradient(fitted + level))[None]
        edge = jnp.where(free, rising, jnp.where(problem.rows.weights > 0, rising, held[0]))[None]
        terms = jnp.where(kinks <= edge, -right, -left)
        objective = jnp.sum(terms * kinks) + jnp.sum(jnp.where(free, (u - terms.sum(axis=0)) * held[0], 0))
        params: KernelParams = problem.params(x)
        return params, objective - jnp.vdot(u, fitted) / 2, u.reshape(-1, *problem.shape), x

    def solve(self, hessian: Callable[[Array], Array], right: Array, x: Array, moving: Array) -> Array:
        problem, lam, eps = self.problem, self.problem.lam, epsilon(x)
        entries = lambda i, j: problem.kernel.between(index(problem.points, i), index(problem.points, j))

        def one_output(own: tuple[Array, Array]) -> Array:
            (misses, total, scores), (free, pinned, _) = (_parts(part[:, None]) for part in own)
            factor = TiledCholesky.of(entries, problem.sizes[:, 0] ** 2, free[:, 0], min(len(free), _ROOM))
            system = System(problem.times, Root(free.astype(x.dtype)), 0.0, problem.intercept)
            misses, total = jnp.where(free, -misses, 0), jnp.where(pinned, -total, 0)[0] / lam
            size = jnp.linalg.norm(misses, axis=0) + jnp.abs(total) * jnp.max(problem.sizes) ** 2
            answer = system.solve(misses, total, eps**0.8 * size, 1000, factor)
            move = jnp.concatenate([lam * answer.z, answer.level, 0 * scores])[:, 0]
            return jnp.where(answer.miss[0] <= eps**0.4 * size[0], move, jnp.nan)

        return lax.map(one_output, (right.T, moving.T)).T
