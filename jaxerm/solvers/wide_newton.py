"""Newton's method for far more columns than rows, if the loss treats each score alone."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, stack_one
from jaxerm.core.lanes import when
from jaxerm.data.meshes import is_split
from jaxerm.linalg import woodbury
from jaxerm.linalg.cholesky import Cholesky
from jaxerm.losses.base import Target
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, Window
from jaxerm.solvers.hessian_model import Upkeep
from jaxerm.solvers.line_search import line_search


def is_wide(risk: Risk) -> bool:
    rows, columns = risk.X.shape
    coupled = risk.loss.target is Target.INDICES
    return columns > 2 * rows and risk.unknowns > 500 and not (coupled or is_split(risk.X))


class _State(NamedTuple):
    gram: Array  # of the rows
    ridge: Array  # that it was made with
    upkeep: Upkeep


class WideNewton(Solver):
    """One Gram matrix of the rows serves every step, and every strength that keeps the ridge in proportion."""

    max_steps = 500
    patience = 10
    vectorises = True

    @property
    def name(self) -> str:
        return "Newton"

    def init(self, problem: LinearObjective, point: Point) -> _State:
        gram = jnp.zeros((problem.design.rows,) * 2, point.x.dtype)
        return _State(gram, jnp.full(problem.design.width, jnp.nan, gram.dtype), Upkeep.start(gram.dtype))

    def step_window(
        self, problem: LinearObjective, point: Point, state: _State, window: Window
    ) -> tuple[Point, _State]:
        problem, design = problem.at(window.lams[0]), problem.design
        flat = (problem.penalty.diagonal_curvature(point.x), problem.metric, problem.total_gradient(point))
        ridges, metrics, gradients = (vector.reshape(design.width, -1).T for vector in flat)
        curvature = problem.curvature(point, state.upkeep.damping + epsilon(point.x)).diagonal
        stiffest = jnp.max(jnp.maximum(problem.stiffness, jnp.sum(curvature, axis=0)))
        wanted = woodbury.strengthened(jnp.min(ridges, axis=0), stiffest * design.all_norms)
        growth = (wanted / state.ridge)[: design.columns]
        stale = ~(jnp.max(growth) < 2 * jnp.min(growth))
        fresh = lambda: (woodbury.row_gram(design, jnp.ones_like(problem.rows.weights), wanted), wanted)
        gram, made_with = when(stale, fresh, state[:2])
        growth = jnp.where(stale, 1, jnp.max(growth))

        def solve(output: tuple[Array, Array, Array, Array]) -> Array:
            (ridge, metric, gradient), roots = output[:3], jnp.sqrt(output[3])[:, None]
            matrix = roots * gram * roots.T / growth + jnp.eye(design.rows, dtype=gram.dtype)
            system = woodbury.Woodbury(design, roots, growth * made_with, Cholesky.of(matrix, 4 * epsilon(gram)).solve)
            negligible = 1e-8 * jnp.sum(gradient**2 / (metric + ridge))
            return system.solve(ridge, gradient[:, None], metric, negligible)[:, 0]

        ascent = lax.map(solve, (ridges, metrics, gradients, curvature.T)).T.ravel()
        new, length = line_search(problem, point, point.x - ascent, flat=0.05)
        upkeep = state.upkeep.after_step(jnp.array(True), jnp.ones_like(length), length)
        return stack_one(new), _State(gram, made_with, upkeep)
