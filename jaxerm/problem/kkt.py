"""A check of optimality that shares nothing with the solvers: it differentiates the risk as the user wrote it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import by_row, epsilon, ratio
from jaxerm.core.component import brief
from jaxerm.data.origin import shift, typical_rows
from jaxerm.data.precision import snapshot
from jaxerm.models import LinearParams
from jaxerm.penalties.base import Unpenalised
from jaxerm.problem.fit import Fit
from jaxerm.problem.null_model import build_objective
from jaxerm.problem.risk import Risk


class KKT(NamedTuple):
    """How far some parameters are from meeting the optimality conditions.

    Attributes:
        residual: the largest violation.
        stationarity: the violation of each parameter, as a share of the loss's typical slope at the null model, for a
            column of unit variance. It is 0 where minus the gradient is a subgradient of the penalty.
        gradient: of the mean loss, in the user's units.
        feasible: whether the constraints hold and the scores are in the loss's domain.
        satisfied: whether it is feasible and `residual` is within the tolerance.
    """

    residual: Any
    stationarity: LinearParams
    gradient: LinearParams
    feasible: Any
    satisfied: Any

    def __repr__(self) -> str:
        return (
            "KKT("
            + ", ".join(f"{name}={brief(getattr(self, name))}" for name in ("satisfied", "residual", "feasible"))
            + ")"
        )


def kkt(problem: Risk, fit: Fit | LinearParams, *, tol: float | None = None) -> KKT:
    """Check a fit, or any parameters, against a risk's optimality conditions.

    `tol` is by default 1e-6, or 1e-3 in float32.

    >>> risk = Risk([[-1.0], [1.0]], [0.0, 4.0])
    >>> [bool(kkt(risk, LinearParams(jnp.array([slope]), 2.0)).satisfied) for slope in (2.0, 1.9)]
    [True, False]
    """
    risk, params = snapshot(problem), fit.params if isinstance(fit, Fit) else LinearParams(*fit)
    if (found := jnp.shape(params.coef)) != (wanted := (risk.X.shape[1], *risk.score_shape[1:])):
        raise ValueError(f"The fit's coef has shape {found}, but the risk's has {wanted}. Check one fit at a time.")
    precision = risk.precision(params)
    X, origin = shift(
        risk.X, typical_rows(len(risk.X), risk.weights) if risk.model.intercept else None, precision.dtype
    )
    tol = (1e-6 if precision.dtype.itemsize == 8 else 1e-3) if tol is None else tol
    return precision.run(_report, risk._with(X=X).cast(precision), *precision.cast((origin.point, params, tol)))


@jax.jit
def _report(risk: Risk, origin: Array, params: LinearParams, tol: Array) -> KKT:
    with jax.default_matmul_precision("highest"):
        coef, moved = params.coef, params._replace(intercept=params.intercept + origin @ params.coef)
        value, gradient = jax.value_and_grad(lambda params: risk.mean_loss(risk.scores(params)))(moved)
        design = risk.model.design(risk.X, risk.shares(), origin)
        scales, _ = build_objective(risk, design, tol)
    pull = gradient.intercept * risk.model.intercept
    across = pull[None] if pull.ndim else pull
    metric, unit = (vector.reshape(-1, *coef.shape[1:]) for vector in (scales.metric, scales.unit))
    stiffness = scales.stiffness.reshape(pull.shape)

    # A proximal gradient step in the penalty's units, with the intercept taken at the columns' means.
    scale, penalty = by_row(design.scale, coef), risk.penalty or Unpenalised()
    x, step = coef / scale, 1 / metric[: len(coef)]
    slope = (gradient.coef - by_row(design.centre, coef) * across) * scale
    violations = LinearParams(
        jnp.abs(x - penalty.prox(x - step * slope, step)) / jnp.sqrt(step), jnp.abs(pull) / jnp.sqrt(stiffness)
    )

    # Scores are known no better than the terms that they are summed from.
    terms = jnp.sum(
        jnp.abs(coef) * by_row(jnp.abs(origin + design.centre) + jnp.sqrt(design.norms) / design.scale, coef), axis=0
    )
    rounding = 2 * epsilon(coef) * (terms + jnp.abs(params.intercept)) * jnp.sqrt(stiffness)
    stationarity = jax.tree.map(
        lambda violation: ratio(
            jnp.maximum(violation - jnp.broadcast_to(rounding, violation.shape), 0),
            jnp.broadcast_to(unit[0], violation.shape),
        ),
        violations,
    )
    residual = jnp.maximum(jnp.max(stationarity.coef), jnp.max(stationarity.intercept))
    feasible = jnp.isfinite(value + penalty(x))
    gradient = gradient._replace(coef=gradient.coef + by_row(origin, coef) * across)
    return KKT(residual, stationarity, gradient, feasible, feasible & (residual <= tol))
