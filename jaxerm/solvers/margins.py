"""A loss that is flat beyond a margin, such as the squared hinge.

If a weak penalty leaves the classes separated, the rows that hold the fit are barely inside their margins. A step that
ignores the others is cut short at the first that it meets, so they would come in one by one. Under a stronger penalty
the margin is soft, and many come in at once.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import ratio
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, Window, of_the_inner

_PACE = 0.3  # each strength, as a share of the last


class Eased(Solver):
    """Steps of `inner` at a strength that falls to the one wanted, as fast as the steps can follow."""

    inner: Solver

    name, max_steps, patience, random = map(of_the_inner, ["name", "max_steps", "patience", "random"])

    def init(self, problem: LinearObjective, point: Point) -> tuple[Array, Any]:
        return jnp.full_like(point.value, jnp.inf), self.inner.init_window(problem, point, 1)

    def step_window(
        self, problem: LinearObjective, point: Point, state: tuple[Array, Any], window: Window
    ) -> tuple[Point, tuple[Array, Any]]:
        (last, inner), wanted = state, window.lams[0]
        size = problem.at(jnp.ones_like(last)).penalty(point.x)
        violation = problem.at(last).penalty.violation(point.x, point.gradient, problem.metric)
        behind = jnp.max(violation) > 0.5 * jnp.max(jnp.abs(point.gradient) / jnp.sqrt(problem.metric))
        lam = jnp.where(last < jnp.inf, jnp.where(behind, last, _PACE * last), _first(problem, point, size))
        overlapping = (size > 0) & (lam * size < 1e-3 * point.value)
        lam = jnp.where(overlapping | (wanted == 0), wanted, jnp.maximum(lam, wanted))
        points, inner = self.inner.step_window(problem, point, inner, window._replace(lams=lam[None]))
        return points, (lam, inner)


def _first(problem: LinearObjective, point: Point, size: Array) -> Array:
    """Below the strength for which a warm start is about optimal, or else well below that of the null fit."""
    pull, curvature = (jnp.where(problem.penalty.penalised, values, 0) for values in (-point.gradient, problem.metric))
    penalty = problem.penalty.penalty
    cold = penalty.strength_range(pull, curvature)[0] * (1e-6 if penalty.smooth else 0.03)
    return jnp.minimum(cold, jnp.where(size > 0, _PACE * ratio(jnp.vdot(pull, point.x), 2 * size), jnp.inf))


def past_margins(solver: Solver, risk: Risk) -> Solver:
    """The solver, eased if the classes may well be separable."""
    penalty = risk.penalty
    weakens = penalty is not None and penalty.strength is not None and penalty.convex and not penalty.radial
    separable = risk.loss.has_margin and risk.model.linear and len(risk.X) < 30 * risk.X.shape[1]
    return Eased(solver) if weakens and separable else solver
