"""A model's optimality conditions near a solution, in a form that JAX can differentiate."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.cholesky import Cholesky
from jaxerm.linalg.conjugate import Solution, conjugate_gradient
from jaxerm.linalg.gram import partial_gram, tiled
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.network import NetworkObjective
from jaxerm.problem.prepared import Prepared

_DIRECT = 512  # the most moving unknowns whose Hessian is factorised


@jax.custom_jvp
def optimal_value(sensitivity: Any, unknowns: Array, moving: Array) -> Array:
    """The Lagrangian is stationary in the unknowns, so it has a derivative even where they are not unique."""
    return sensitivity.lagrangian(unknowns, moving)


@optimal_value.defjvp
def _envelope(primals: Any, tangents: Any) -> tuple[Array, Array]:
    sensitivity, unknowns, moving = primals
    return jax.jvp(lambda sensitivity: sensitivity.lagrangian(unknowns, moving), (sensitivity,), tangents[:1])


class Sensitivity(NamedTuple):
    """Unlike a solver's objective it keeps the rows of weight 0, on which the derivative in a weight depends."""

    problem: Any

    @classmethod
    def of(cls, data: Prepared) -> Sensitivity:
        if not data.risk.model.linear:
            return cls(NetworkObjective.of(data.risk, keep_absent=True))
        return cls(LinearObjective.for_derivative(data))

    def moving(self, x: Array) -> Array:
        return self.problem.penalty.face(x).moving

    def _placed(self, x: Array, moving: Array) -> Array:
        """x, with the unknowns that do not move tied to their bounds."""
        return jnp.where(moving, x, self.problem.penalty.face(lax.stop_gradient(x)).lower)

    def _scores(self, x: Array) -> Array:
        return self.problem.rows.harmless(self.problem.scores(x), self.problem.level)

    def stationarity(self, x: Array, moving: Array) -> Array:
        """The gradient along the face, which is zero at a solution."""
        problem, x = self.problem, self._placed(x, moving)
        gradient = problem.pull_back(x, problem.rows.slopes(self._scores(x))) + problem.penalty.gradient(x)
        return jnp.where(moving, gradient, 0)

    def results(self, x: Array, moving: Array) -> tuple[Any, Array, Array, Array]:
        """The parameters, objective, dual and x."""
        problem, x = self.problem, self._placed(x, moving)
        dual = -problem.rows.slopes(self._scores(x)).reshape(-1, *problem.shape)
        return problem.params(x), optimal_value(self, x, moving), dual, x

    def lagrangian(self, x: Array, moving: Array) -> Array:
        """The objective, with the unknowns that do not move at their bounds."""
        problem, rows, x = self.problem, self.problem.rows, self._placed(x, moving)
        return jnp.sum(rows.mean(rows.loss(self._scores(x), rows.y))) + problem.penalty(x) - problem.penalty.constant(x)

    def solve(self, hessian: Callable[[Array], Array], right: Array, x: Array, moving: Array) -> Array:
        """The least-norm solution of the face's Newton system, or NaN if it has none that rounding leaves intact."""
        eps = epsilon(right)
        diagonal, precondition = self._preconditioner(x, moving)
        right = jnp.where(moving, right, 0)
        size = jnp.max(jnp.abs(right) * lax.rsqrt(diagonal))
        right = ratio(right, size)
        solution, left, _ = conjugate_gradient(
            lambda v: (hessian(v), None),
            Solution(jnp.zeros_like(right), right, None),
            precondition,
            lambda now: jnp.sum(now.residual**2 / diagonal) > eps**1.6,
            limit=min(100 + 20 * len(x), 20_000),
        )
        solved = jnp.sum(left * left / diagonal) <= eps**1.2
        curved = jnp.abs(jnp.vdot(solution, right)) >= 10 * eps * jnp.sum(solution * solution * diagonal)
        return jnp.where(moving, jnp.where(solved & curved, size * solution, jnp.nan), 0)

    def _preconditioner(self, x: Array, moving: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The Hessian's rough diagonal, and its inverse: exact if few unknowns move, and otherwise the diagonal's."""
        if not isinstance(self.problem, LinearObjective):
            return jnp.ones_like(x), lambda left: left
        problem, design, total = self.problem, self.problem.design, len(x)
        curvature, ridge = problem.rows.curvature(self._scores(x)), problem.penalty.diagonal_curvature(x)
        diagonal = (design.all_norms[:, None] * jnp.sum(curvature.diagonal, axis=0)[None]).ravel() + ridge
        diagonal = jnp.where(diagonal > 0, diagonal, 1)

        room = tiled(min(total, _DIRECT, (design.rows + 1) * problem.outputs))
        count = jnp.sum(moving, dtype=jnp.int32)
        size = jnp.where(count <= room, count, 0)
        used = jnp.arange(room) < size
        unknowns = jnp.nonzero(moving, size=room, fill_value=0)[0].astype(jnp.int32)
        gram = partial_gram(design, curvature, unknowns, size, jnp.zeros((room, room), x.dtype))
        gram = jnp.where(used[:, None] & used[None], gram + jnp.diag(ridge[unknowns]), 0)
        factor = Cholesky.of(gram, epsilon(x) ** 0.5)

        def precondition(left: Array) -> Array:
            exact = factor.solve(jnp.where(used, left[unknowns], 0))
            return (left / diagonal).at[jnp.where(used, unknowns, total)].set(exact, mode="drop")

        return diagonal, precondition
