"""A linear model whose coefficients must lie in a ball. Its solution carries the constraint's multiplier last."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import ratio
from jaxerm.problem.certificate import tangent_problem
from jaxerm.problem.empirical import Report
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.null_model import build_objective
from jaxerm.problem.objective import Point
from jaxerm.problem.prepared import Prepared
from jaxerm.problem.sensitivity import Sensitivity


class Multipliers(NamedTuple):
    """Those of the rows and of the ball, under the names that a fit gives them."""

    dual: Array
    lam: Array


class BallObjective(LinearObjective):
    """Solvers see the ball as any other penalty. Only the report differs."""

    @classmethod
    def build(cls, data: Prepared, tol: Array, key: Array | None, held: bool) -> tuple[BallObjective, Point]:
        problem, point = build_objective(data, tol, key, held)
        return cls(**vars(problem)), point

    def report(self, point: Point) -> Report:
        (x, objective, dual), lam = super().report(point), tangent_problem(self, point).penalty.penalty.strength
        return Report(jnp.append(x, lam), objective, Multipliers(dual, lam))  # type: ignore[arg-type]

    def params(self, x: Array) -> Any:
        return super().params(x[: len(self.metric)])


class BallSensitivity(NamedTuple):
    """The conditions of the relaxed problem, and the constraint as an equation while its multiplier is positive."""

    problem: LinearObjective

    @classmethod
    def of(cls, data: Prepared) -> BallSensitivity:
        return cls(Sensitivity.of(data).problem)

    def _relaxed(self, lam: Array) -> Sensitivity:
        return Sensitivity(self.problem._with(penalty=self.problem.penalty.relaxed(lam)))

    def _overshoot(self, x: Array, moving: Array) -> Array:
        ball = self.problem.penalty.penalty.ball
        assert ball is not None
        return jnp.where(
            moving[-1], ball.overshoot(jnp.where(self.problem.penalty.penalised & moving[:-1], x[:-1], 0)), 0
        )

    def moving(self, x: Array) -> Array:
        return jnp.append(self._relaxed(x[-1]).moving(x[:-1]), x[-1] > 0)

    def stationarity(self, x: Array, moving: Array) -> Array:
        relaxed = self._relaxed(jnp.where(moving[-1], x[-1], 0))
        return jnp.append(relaxed.stationarity(x[:-1], moving[:-1]), self._overshoot(x, moving))

    def results(self, x: Array, moving: Array) -> tuple[Any, Array, Multipliers, Array]:
        lam = jnp.where(moving[-1], x[-1], 0)
        params, _, dual, placed = self._relaxed(lam).results(x[:-1], moving[:-1])
        cost = self._relaxed(0 * lam).lagrangian(placed, jnp.ones_like(moving[:-1]))
        return params, cost + lam * self._overshoot(x, moving), Multipliers(dual, lam), jnp.append(placed, lam)

    def solve(self, hessian: Callable[[Array], Array], right: Array, x: Array, moving: Array) -> Array:
        """The system is a saddle, so the multiplier is eliminated, which takes two solves of the relaxed problem's."""
        relaxed, normal = self._relaxed(x[-1]), hessian(jnp.zeros_like(x).at[-1].set(1))[:-1]

        def solve(right: Array) -> Array:
            return relaxed.solve(lambda move: hessian(jnp.append(move, 0))[:-1], right, x[:-1], moving[:-1])

        free, turn = lax.map(solve, jnp.stack([right[:-1], normal]))
        change = ratio(jnp.vdot(normal, free) - right[-1], jnp.vdot(normal, turn))
        return jnp.append(free - change * turn, change)
