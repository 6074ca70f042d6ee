"""The one entry point."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.arrays import Frozen, by_row, index, is_traced
from jaxerm.core.component import Condition
from jaxerm.data.checks import check_finite, enforce, on_host
from jaxerm.data.labels import Labels
from jaxerm.data.origin import Origin, shift, typical_rows
from jaxerm.data.precision import Precision, snapshot
from jaxerm.models import LinearParams
from jaxerm.problem.fit import Anchor, Fit
from jaxerm.problem.risk import Risk
from jaxerm.problem.status import Status
from jaxerm.solve.choice import checked_solver, default_tol
from jaxerm.solve.derivative import differentiable_solve
from jaxerm.solve.failure import raise_for_failure
from jaxerm.solve.task import Task
from jaxerm.solvers import Solver


def minimize(
    problem: Risk,
    solver: Solver | None = None,
    *,
    tol: Any = None,
    max_steps: Any = None,
    init: Fit | LinearParams | None = None,
    key: Array | None = None,
    strict: bool = True,
    record: bool = False,
) -> Fit:
    """Minimise a risk. The call works under `jit`, `vmap` and `grad`, in any order.

    Args:
        problem: what to minimise.
        solver: by default the fastest sound one, which `fit.solver` names.
        tol: a bound on both the scaled residual and the gap, as a share of the null model's excess loss. By default
            1e-10 for a smooth objective and 1e-8 for others, or 1e-5 in float32.
        max_steps: by default the solver's own limit.
        init: a fit or parameters to start from.
        key: for a solver that is random. By default a fixed one.
        strict: if False, a failed solve gives its last iterate and status, where it would raise or give NaN.
        record: keep the objective and the residual after each step, in `fit.history`.

    Raises:
        ValueError: for bad input.
        ConvergenceError: if the solve fails, and is not under a transformation.

    >>> from jaxerm import penalties
    >>> fit = minimize(Risk([[-1.0], [1.0]], [0.0, 4.0], penalty=penalties.L1(0.5)))
    >>> fit.params.coef.tolist(), float(fit.params.intercept), fit.status.name
    ([1.5], 2.0, 'CONVERGED')
    """
    return solve_at(
        problem, None, solver, tol=tol, max_steps=max_steps, init=init, key=key, strict=strict, record=record
    )[1]


def solve_at(
    risk: Risk,
    lams: Any,
    solver: Solver | None = None,
    *,
    tol: Any = None,
    max_steps: Any = None,
    init: Fit | LinearParams | None = None,
    key: Array | None = None,
    strict: bool = True,
    record: bool = False,
) -> tuple[Any, Fit]:
    """The strengths and the fits at them. `lams` is a vector, a `Grid` that makes one, or None for a single fit."""
    if not isinstance(risk, Risk):
        raise ValueError(f"The problem must be an erm.Risk(X, y, ...), but is a {type(risk).__name__}.")
    risk = snapshot(risk)
    solver = checked_solver(risk, solver)
    start = _checked_start(risk, init)
    precision = risk.precision(lams, solver, tol, max_steps, start, key)
    tol = default_tol(risk, precision.dtype) if tol is None else tol
    max_steps = solver.max_steps if max_steps is None else max_steps
    enforce(_conditions(*on_host((tol, max_steps)), record))
    if precision.traced and isinstance(risk.X, np.ndarray):
        check_finite("X", risk.X)

    single = lams is None
    if single:
        lams = 0.0 if risk.penalty is None or risk.penalty.strength is None else risk.penalty.strength
    rows = typical_rows(len(risk.X), risk.weights) if risk.model.intercept else None
    prepared, origins = _prepare(risk, rows, precision)
    task = Task(
        risk=prepared,
        origin=None,
        solver=precision.cast(solver),
        tol=precision.cast(tol),
        max_steps=max_steps if is_traced(max_steps) else np.int32(min(max_steps, 2**31 - 1)),
        init=None,
        key=(np.zeros(2, np.uint32) if key is None else key) if solver.random else None,
        rounded=precision.dtype == np.float32 and risk.X.dtype.kind == "f" and risk.X.dtype.itemsize < 8,
        recorded_steps=int(max_steps) if record else None,
    )
    arguments = (task, origins, rows, precision.cast(lams), precision.cast(start))
    lams, fields, culprits = precision.run(_fit, *arguments, single=single, mask=strict and precision.traced)

    shared = (fields.pop("origin") or origins[0], precision.cast(risk.loss), risk.labels)
    if not single:
        xp = np if precision.host else jnp
        shared = jax.tree.map(lambda leaf: xp.broadcast_to(leaf, (len(lams), *np.shape(leaf))), shared)
    anchor = Anchor(shared[0], fields.pop("score"))
    statics = {"model": risk.model, "solver": type(solver).__name__, "has_offset": risk.offset is not None}
    fit = Fit(**fields, anchor=anchor, loss=shared[1], labels=shared[2], **statics)
    if not precision.traced:
        if record:
            steps = int(np.max(np.asarray(fit.steps)))
            fit = fit._with(history=index(fit.history, (..., slice(steps))))
        raise_for_failure(risk, fit, lams, culprits, float(tol), int(max_steps), strict)
    return lams, fit


def _conditions(tol: Any, max_steps: Any, record: bool) -> list[Condition]:
    whole = np.ndim(max_steps) == 0 and max_steps % 1 == 0
    return [
        Condition("tol", tol, np.ndim(tol) == 0 and tol > 0, "one positive number"),
        Condition("max_steps", max_steps, np.ndim(max_steps) == 0 and whole & (max_steps > 0), "a positive integer"),
        Condition("record", record, isinstance(record, bool), "True or False"),
        Condition("max_steps", max_steps, not (record and is_traced(max_steps)), "a Python integer with record=True"),
    ]


def _checked_start(risk: Risk, init: Fit | LinearParams | None) -> LinearParams | None:
    if init is None:
        return None
    params = init.params if isinstance(init, Fit) else init
    shapes = ((risk.X.shape[1], *risk.score_shape[1:]), risk.score_shape[1:])
    if not isinstance(params, tuple) or tuple(map(np.shape, params)) != shapes:
        raise ValueError(f"init must be a Fit or its params, with coef of shape {shapes[0]} and intercept {shapes[1]}.")
    return LinearParams(*(part if isinstance(part, jax.Array) else np.asarray(part) for part in params))


def _prepare(risk: Risk, rows: Any, precision: Precision) -> tuple[Risk, list[Origin | None]]:
    """The risk as it goes to the device, and the origins of X and y if they are NumPy's, which are moved here."""
    origins: list[Origin | None] = [None, None]
    for i, name in enumerate(["X", "target"] if risk.loss.translates else ["X"]):
        if isinstance(values := getattr(risk, name), np.ndarray):
            values, origins[i] = shift(values, rows, precision.dtype)
            risk = risk._with(**{name: values})
    penalty = None if risk.penalty is None else risk.penalty.with_strength(None)
    labels = None if risk.labels is None else Labels(Frozen(np.arange(len(risk.labels))))
    return risk._with(penalty=penalty, labels=labels).cast(precision), origins


@functools.partial(jax.jit, static_argnames=["single", "mask"])
def _fit(
    task: Task, origins: list[Origin | None], rows: Any, lams: Any, start: LinearParams | None, single: bool, mask: bool
) -> tuple[Array, dict[str, Any], Array]:
    """Solve, and put the results in the user's units. With `mask`, those of a failed lane are NaN."""
    risk, zero = task.risk, jnp.zeros((), task.tol.dtype)
    x_origin, y_origin = origins
    if x_origin is None:
        X, x_origin = shift(risk.X, rows, zero.dtype)
        risk = risk._with(X=X)
    if y_origin is None and risk.loss.translates:
        y, y_origin = shift(risk.target, rows, zero.dtype)
        risk = risk._with(target=y)
    level = zero if y_origin is None else y_origin.point

    with jax.default_matmul_precision("highest"):
        if start is not None:
            start = start._replace(intercept=start.intercept + x_origin.point @ start.coef - level)
        task = task._with(risk=risk, origin=x_origin.point, init=jax.lax.stop_gradient(start))
        lams = lams(task) if callable(lams) else jnp.reshape(lams, -1)
        params, outcome, history = differentiable_solve(task, lams)

        lanes, shape = len(lams), risk.score_shape
        coef = params.coef.reshape(lanes, -1, *shape[1:])
        score = params.intercept.reshape(lanes, *shape[1:]) + jnp.broadcast_to(level, shape[1:])[None]
        intercept = score - jnp.tensordot(coef, x_origin.point, (1, 0))
    fields = {
        "params": LinearParams(coef, intercept),
        "score": score,
        "objective": outcome.report.objective,
        "dual": outcome.report.dual.reshape(lanes, *shape),
    }
    # Adding NaN, unlike selecting it, keeps the failed lane's NaN derivative.
    spoiled = outcome.code != Status.CONVERGED.value if mask else outcome.code == Status.INVALID_INPUT.value
    fields = jax.tree.map(lambda leaf: leaf + by_row(jnp.where(spoiled, jnp.nan, zero), leaf), fields)
    fields |= {"code": outcome.code, "steps": outcome.steps, "residual": outcome.residual, "gap": outcome.gap}
    fields["history"] = history
    return (
        lams,
        {**(index(fields, 0) if single else fields), "origin": x_origin if origins[0] is None else None},
        outcome.culprit,
    )
