"""Fitting a family that leaves its shape to be estimated, as `NegativeBinomial()` does theta.

The fit at a fixed shape and the best shape for fixed scores are found in turn. The two are nearly independent, so a few
rounds reach the joint maximum of the likelihood. Shapes are handled as logarithms.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxerm.core.arrays import epsilon, namespace
from jaxerm.data.precision import Precision
from jaxerm.models import Linear
from jaxerm.problem.fit import ConvergenceError, Fit
from jaxerm.problem.holdout import row_scores, spoil
from jaxerm.problem.risk import Risk
from jaxerm.problem.rows import Rows
from jaxerm.problem.status import Status

_ROUNDS = 100

type Solve = Callable[[Risk], Fit]


def solve_with_shape(risk: Risk, solve: Solve, precision: Precision, strict: bool) -> Fit:
    """The fit at the shape of greatest likelihood. Its `loss` holds that shape."""
    family: Any = risk.loss
    xp, tol = jnp if precision.traced else np, float(np.finfo(precision.dtype).eps) ** 0.5
    bare = risk._with(X=np.zeros((len(risk.target), 0)), model=Linear(), penalty=None, offset=None).cast(precision)

    def fit_at(shape: Any) -> tuple[Fit, Any]:
        fit = solve(risk._with(loss=family.with_shape(xp.exp(shape))))
        return fit, precision.cast(row_scores(risk, fit))

    def alternate(state: tuple[Any, ...]) -> tuple[Any, ...]:
        shape, _, _, count = state
        better, inside = precision.run(_best_shape, bare, fit_at(shape)[1], shape)
        return better, abs(better - shape), inside, count + 1

    def unsettled(state: tuple[Any, ...]) -> Any:
        return (state[1] > tol) & (state[3] < _ROUNDS)

    def search(start: Any) -> tuple[Any, Any]:
        state = (start, xp.full_like(start, np.inf), xp.asarray(True), xp.asarray(0))
        if precision.traced:
            state = lax.while_loop(unsettled, alternate, state)
        while not precision.traced and unsettled(state):
            state = alternate(state)
        code = xp.where(state[1] <= tol, Status.CONVERGED.value, Status.MAX_STEPS.value)
        return state[0], xp.where(state[2], code, Status.NO_MINIMUM.value).astype(start.dtype)

    start = xp.zeros((), precision.dtype)
    if precision.traced:
        slope = lambda shape: jax.grad(_log_likelihood)(shape, bare, fit_at(shape)[1])
        divide = lambda times, right: right / times(jnp.ones_like(right))
        shape, code = lax.custom_root(slope, start, lambda _, start: search(start), divide, has_aux=True)
    else:
        shape, code = search(start)
    fit = fit_at(shape)[0]
    missed = ~fit.failed & (code != Status.CONVERGED.value)
    if precision.traced and strict:
        fit = spoil(fit, missed)
        fit = fit._with(loss=family.with_shape(jnp.exp(shape) + jnp.where(fit.failed, jnp.nan, 0)))
    fit = fit._with(code=namespace(fit.code).where(missed, code, fit.code).astype(fit.code.dtype)[()])
    if not precision.traced and strict and missed:
        cause = family.shape_runs_off if code == Status.NO_MINIMUM else f"it still moved after {_ROUNDS} rounds."
        raise ConvergenceError(f"The shape of loss={family!r} has no estimate: {cause}", fit)
    return fit


def _log_likelihood(shape: Array, risk: Risk, scores: Array) -> Array:
    family: Any = risk.loss
    rows, scores = Rows.of(risk), scores.reshape(len(scores), -1)
    scores = jnp.where(rows.weights > 0, scores, scores[jnp.argmax(rows.weights)][None])
    return jnp.sum(rows.mean(family.with_shape(jnp.exp(shape)).log_prob(scores, rows.y)))


@jax.jit
def _best_shape(risk: Risk, scores: Array, start: Array) -> tuple[Array, Array]:
    """By Newton's method inside a bracket, and whether it is short of the shape at which only rounding is left."""
    slope, eps = lambda shape: jax.grad(_log_likelihood)(shape, risk, scores), epsilon(start)
    rows = Rows.of(risk)
    limit = jnp.log(jnp.maximum(jnp.max(rows.mean(rows.y)), 1) * eps**-0.35)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        shape, low, high, _, count = state
        rise, bend = jax.jvp(slope, (shape,), (jnp.ones_like(shape),))
        low, high = jnp.where(rise > 0, shape, low), jnp.where(rise > 0, high, shape)
        newton = shape - rise / bend
        moved = jnp.where((bend < 0) & (newton >= low) & (newton <= high), newton, (low + high) / 2)
        return moved, low, high, jnp.abs(moved - shape), count + 1

    state: Any = (start, jnp.full_like(start, -20), limit + 1, jnp.full_like(start, jnp.inf), jnp.array(0))
    shape = lax.while_loop(lambda state: (state[3] > eps**0.6) & (state[4] < 60), step, state)[0]
    return jnp.minimum(shape, limit), shape < limit
