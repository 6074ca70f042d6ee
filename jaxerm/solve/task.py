"""One solve on the device, from a prepared risk to the results at each strength."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import safe_sqrt, select
from jaxerm.core.component import Pytree, static
from jaxerm.data.checks import all_hold
from jaxerm.linalg.design import Design, is_rounding
from jaxerm.models import LinearParams
from jaxerm.problem.fit import History
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.null_model import build_objective
from jaxerm.problem.objective import Point
from jaxerm.problem.recession import intercept_recedes
from jaxerm.problem.risk import Risk
from jaxerm.problem.status import Status
from jaxerm.solvers import Solver
from jaxerm.solvers.driver import RUNNING, Driver, Outcome, Run, over_window

FEW_BITS = 16  # a float32 column whose spread is within this many roundings of its mean has lost its information


class Task(Pytree):
    """Everything that a solve needs but the penalty's strengths. The risk's X and y have been moved near zero."""

    risk: Risk
    origin: Array  # what was taken from X
    solver: Solver
    tol: Array
    max_steps: Array
    init: LinearParams | None
    key: Array | None
    rounded: bool = static()  # whether X was rounded to float32 before it was moved
    recorded_steps: int | None = static()

    def at(self, lam: Array) -> Risk:
        penalty = self.risk.penalty
        return self.risk if penalty is None else self.risk._with(penalty=penalty.with_strength(lam))

    def design(self) -> Design:
        risk = self.risk
        return risk.model.design(risk.X, None if risk.weights is None else risk.shares(), self.origin)


class Result(NamedTuple):
    """Each array has one lane for each strength. Targets have an axis, even if there is one."""

    params: LinearParams
    outcome: Outcome
    history: History | None


def solve(task: Task, lams: Array) -> Result:
    with jax.default_matmul_precision("highest"):
        driver, run = begin(task, lams)
        return conclude(driver, driver.finish(run), lams)


def begin(task: Task, lams: Array) -> tuple[Driver, Run]:
    # Without the barrier, XLA would spend minutes folding a closed-over X into constants.
    task = jax.lax.optimization_barrier(task)
    usable = _usable(lams)
    lams = jnp.where(usable, lams, jnp.max(jnp.where(usable, lams, 0)))
    risk = task.at(lams[0])
    problem, point = build_objective(risk, task.design(), task.tol)

    verdict = jnp.where(jnp.isfinite(point.value), RUNNING, Status.DIVERGED.value)
    if risk.model.intercept and risk.loss.may_recede and risk.labels is None:
        verdict = jnp.where(intercept_recedes(problem, point), Status.NO_MINIMUM.value, verdict)
    verdict = jnp.where(_valid(task, risk, problem.design) & jnp.any(usable), verdict, Status.INVALID_INPUT.value)
    if task.init is not None:
        point = _warm_start(problem, point, task.init)
    order = jnp.zeros(1, jnp.int32) if len(lams) == 1 else jnp.argsort(-lams).astype(jnp.int32)
    driver = Driver(problem, task.solver, lams, order, task.max_steps, task.key)
    return driver, driver.begin(point, verdict, task.recorded_steps)


def conclude(driver: Driver, run: Run, lams: Array) -> Result:
    problem: Any = driver.problem
    params = over_window(lambda lam, x: problem.at(lam).params(x), driver.lams, run.outcome.report.x)
    code = jnp.where(_usable(lams), run.outcome.code, Status.INVALID_INPUT.value)
    return Result(params, run.outcome._replace(code=code), run.history)


def _usable(lams: Array) -> Array:
    return (lams >= 0) & (lams < jnp.inf)


def _valid(task: Task, risk: Risk, design: Design) -> Array:
    """Whether the input passes the checks that raise for concrete input. The columns' moments stand in for X."""
    numbers = (design.norms, design.centre, risk.target, risk.weights, risk.offset)
    finite = [jnp.all(jnp.isfinite(leaf)) for leaf in jax.tree.leaves(numbers)]
    valid = all_hold(risk.conditions()) & jnp.all(jnp.array(finite)) & (task.tol > 0) & (task.max_steps > 0)
    if task.rounded and risk.model.intercept:
        spread = safe_sqrt(design.norms) / design.scale
        valid &= ~jnp.any((spread > 0) & is_rounding(spread, design.centre + task.origin, FEW_BITS))
    return valid


def _warm_start(problem: LinearObjective, null: Point, params: LinearParams) -> Point:
    """The point of these parameters, unless the objective is not finite there."""
    point = problem.evaluate(problem.penalty.feasible(problem.unknowns(params)))
    return select(jnp.isfinite(point.value), point, null)
