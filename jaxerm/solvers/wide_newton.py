"""Newton's method for one score and far more columns than rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon, stack_one
from jaxerm.core.lanes import when
from jaxerm.data.meshes import is_split
from jaxerm.linalg import woodbury
from jaxerm.linalg.cholesky import Cholesky
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, Window
from jaxerm.solvers.hessian_model import Upkeep
from jaxerm.solvers.line_search import line_search


def is_wide(risk: Risk) -> bool:
    return risk.outputs == 1 and risk.unknowns > max(500, 2 * len(risk.X)) and not is_split(risk.X)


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
        return _State(gram, jnp.full_like(point.x, jnp.nan), Upkeep.start(gram.dtype))

    def step_window(
        self, problem: LinearObjective, point: Point, state: _State, window: Window
    ) -> tuple[Point, _State]:
        problem, design = problem.at(window.lams[0]), problem.design
        ridge = problem.penalty.diagonal_curvature(point.x)
        roots = jnp.sqrt(problem.curvature(point, state.upkeep.damping).diagonal)
        wanted = woodbury.strengthened(ridge, jnp.maximum(problem.metric, design.all_norms * jnp.sum(roots**2)))
        growth = (wanted / state.ridge)[: design.columns]
        stale = ~(jnp.max(growth) < 2 * jnp.min(growth))
        fresh = lambda: (woodbury.row_gram(design, jnp.ones_like(point.scores), wanted), wanted)
        gram, made_with = when(stale, fresh, state[:2])
        growth = jnp.where(stale, 1, jnp.max(growth))

        matrix = roots * gram * roots.T / growth + jnp.eye(design.rows, dtype=gram.dtype)
        factor = Cholesky.of(matrix, 4 * epsilon(matrix))
        system = woodbury.Woodbury(design, roots, growth * made_with, factor.solve)
        gradient = problem.total_gradient(point)
        negligible = 1e-8 * jnp.sum(gradient**2 / (problem.metric + ridge))
        ascent = system.solve(ridge, gradient[:, None], problem.metric, negligible)[:, 0]
        new, length = line_search(problem, point, point.x - ascent, flat=0.05)
        upkeep = state.upkeep.after_step(jnp.array(True), jnp.ones_like(length), length)
        return stack_one(new), _State(gram, made_with, upkeep)
