"""Choosing settings by gradient descent on the cross-validated error."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxerm.core.arrays import is_traced
from jaxerm.core.component import Condition, Pytree
from jaxerm.core.progress import progress_bar
from jaxerm.data.checks import as_numbers, enforce
from jaxerm.data.precision import snapshot
from jaxerm.metrics import MeanLoss, Metric
from jaxerm.problem.fit import Fit
from jaxerm.problem.holdout import checked_metric
from jaxerm.problem.risk import Risk
from jaxerm.selection.cross_validate import CrossValidation, conclude
from jaxerm.selection.folds import make_folds
from jaxerm.selection.trials import Plan, mean_score
from jaxerm.solvers import Solver

_SHORTEST, _LONGEST = 1e-3, 2.0  # steps, as the largest change in the logarithm of a setting


class Tuning(Pytree):
    """What `tune` returns.

    Attributes:
        settings: the best that were found, in the form of `start`.
        score: their cross-validated metric. The search has seen these folds, so it flatters them.
        best: the fit to all rows at these settings.
        history: the score of each trial, which is NaN where a fit failed.
        settled: whether the search stopped improving before it ran out of steps.
    """

    settings: Any
    score: Any
    best: Fit
    history: np.ndarray
    settled: bool


def tune(
    make_risk: Callable[[Any], Risk],
    start: Any,
    *,
    folds: Any = 5,
    metric: Metric | None = None,
    key: Array | None = None,
    stratify: bool | None = None,
    steps: int = 100,
    solver: Solver | None = None,
    tol: Any = None,
    max_steps: Any = None,
    progress: bool | None = None,
) -> Tuning:
    """Find a local optimum of the cross-validated metric of `make_risk(settings)`, by L-BFGS in log(settings).

    The search follows JAX's x64 flag. The result's score and fit are those of a direct call.

    Args:
        make_risk: a function that JAX can differentiate, from settings to a risk.
        start: a pytree of positive numbers or arrays.
        folds, key, stratify, solver, tol, max_steps, progress: as for `cross_validate`.
        metric: by default the mean loss at `start`. Like the held-out rows' weights it then stays fixed, or the
            search could win by changing the yardstick.
        steps: the most gradients to take.

    >>> X, noise = np.split(np.random.default_rng(0).normal(size=(30, 6)), [5], axis=1)
    >>> tuned = tune(lambda lam: Risk(X, X[:, 0] + noise[:, 0], penalty=erm.penalties.L2(lam)), 10.0)
    >>> bool(tuned.settings < 1), bool(tuned.score < tuned.history[0])
    (True, True)
    """
    start = _checked_start(start)
    enforce([Condition("steps", steps, isinstance(steps, int) and steps > 0, "a positive integer")])
    first = _made(make_risk, start)
    metric = checked_metric(MeanLoss(first.loss) if metric is None else metric, first.loss)
    if not metric.has_slope:
        raise ValueError(
            f"metric={metric!r} moves only in jumps, so it has no gradient to follow. "
            "Leave it out for the mean loss, or try a grid with cross_validate."
        )
    options = {"solver": solver, "tol": tol, "max_steps": max_steps, "key": key}
    plan = Plan(make_folds(first, folds, key, stratify), metric, options)
    if plan.precision(first, start).traced:
        raise ValueError("tune cannot run under jit, vmap or grad. Call it directly, or transform cross_validate.")

    def validate(settings: Any) -> CrossValidation:
        risk = _made(make_risk, settings)
        return conclude(plan, [risk], [plan.run(risk, None)], listed=False)

    sign = 1 if metric.lower_is_better else -1
    with jax.core.eval_context(), progress_bar(steps, "tune", progress) as bar:
        # The unknowns are the logarithms of settings / start, so that a setting that does not move keeps its digits.
        origin, unravel = ravel_pytree(jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), start))

        def cost(position: Array) -> Array:
            settings = jax.tree.map(lambda leaf, log: jnp.exp(log) * leaf.astype(log.dtype), start, unravel(position))
            return sign * mean_score(plan.run(_made(make_risk, settings), None).scores, plan.folds.masses())[0]

        position, history, settled = _descend(jax.value_and_grad(cost), origin, steps, bar)
        settings = jax.tree.map(lambda leaf, log: leaf * np.exp(np.asarray(log, float)), start, unravel(position))

    final = validate(settings)  # it raises, and says why, if the start cannot be fitted
    if np.isnan(history[0]):
        raise ValueError(
            "The cross-validated score has no finite gradient at `start`. "
            "Start from a stronger penalty, or enable x64 if the data needs more than float32."
        )
    return Tuning(settings, final.mean[0], final.best, sign * np.array(history), settled)


def _descend(
    cost_and_slope: Callable[[Array], tuple[Array, Array]], position: Array, steps: int, bar: Any
) -> tuple[Array, list[float], bool]:
    """L-BFGS that halves a step until it helps. Gives the best position, each trial's cost, and whether it settled.

    The line search is Python's and not optax's, so that a trial may fail and Ctrl-C is heard.
    """
    import optax  # slow to import

    history: list[float] = []

    def trial(position: Array) -> tuple[float, Array]:
        cost, slope = cost_and_slope(position)
        history.append(float(cost) if jnp.isfinite(cost) & jnp.isfinite(slope).all() else np.nan)
        bar.update(1)
        return history[-1], slope

    cost, slope = trial(position)
    if np.isnan(cost):
        return position, history, False
    if not slope.any():
        message = "The score does not change with the settings at `start`, so none was tuned."
        warnings.warn(f"{message} If the penalty holds every coefficient at 0, weaken it.", RuntimeWarning, 3)
        return position, history, True

    memory, unit = optax.scale_by_lbfgs(), abs(slope).max()  # the unit makes the search free of the metric's scale
    state, remember, move = memory.init(position), jax.jit(memory.update), None
    while len(history) < steps:
        if move is None:
            direction, state = remember(slope / unit, state, position)
            if len(history) == 1 or not direction @ (slope / unit) > 0:  # no curvature is known, or it is negative
                direction, state = slope / abs(slope).max(), remember(slope / unit, memory.init(position), position)[1]
            move = -direction / max(1, abs(direction).max() / _LONGEST)
        if abs(move).max() < _SHORTEST:
            return position, history, True
        new_cost, new_slope = trial(position + move)
        if new_cost < cost and new_slope.any():  # from a plateau, such as the null fit's, no gradient leads back
            position, cost, slope, move = position + move, new_cost, new_slope, None
        else:
            move /= 2
    return position, history, False


def _checked_start(start: Any) -> Any:
    if is_traced(start):
        raise ValueError("tune cannot run under jit, vmap or grad. Call it directly, or transform cross_validate.")
    if not jax.tree.leaves(start):
        raise ValueError(f"start must hold at least one setting, but is {start!r}.")

    def checked(path: Any, leaf: Any) -> Any:
        name = f"start{jax.tree_util.keystr(path)}"
        values = np.array(as_numbers(name, leaf), float)
        enforce([Condition(name, values, (values > 0) & (values < np.inf), "positive and finite")])
        return values[()]

    return jax.tree.map_with_path(checked, start)


def _made(make_risk: Callable[[Any], Risk], settings: Any) -> Risk:
    risk = make_risk(settings) if callable(make_risk) else None
    if not isinstance(risk, Risk):
        raise ValueError(
            "make_risk must be a function from settings to a Risk, such as lambda lam: erm.Risk(X, y, ...)."
        )
    return snapshot(risk)
