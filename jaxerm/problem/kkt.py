"""A check of optimality that shares nothing with the solvers: it differentiates the risk as the user wrote it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import by_row, epsilon
from jaxerm.core.component import brief
from jaxerm.data.origin import shift, typical_rows
from jaxerm.data.precision import snapshot
from jaxerm.linalg.design import Design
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
        shown = [f"{name}={brief(getattr(self, name))}" for name in ("satisfied", "residual", "feasible")]
        return f"KKT({', '.join(shown)})"


def kkt(problem: Risk, fit: Fit | LinearParams, *, tol: float | None = None) -> KKT:
    """Check a fit, or any parameters, against a risk's optimality conditions.

    `tol` is by default 1e-6, or 1e-3 in float32.

    >>> risk = Risk([[-1.0], [1.0]], [0.0, 4.0])
    >>> [bool(kkt(risk, LinearParams([slope], 2.0)).satisfied) for slope in (2.0, 1.9)]
    [True, False]
    """
    if not isinstance(problem, Risk):
        raise ValueError(f"The problem must be an erm.Risk(X, y, ...), but is a {type(problem).__name__}.")
    risk = snapshot(problem)
    params = risk.checked_params("fit", fit.params if isinstance(fit, Fit) else fit)
    precision = risk.precision(params, tol)
    if tol is None:
        tol = 1e-6 if precision.dtype.itemsize == 8 else 1e-3
    rows = typical_rows(len(risk.X), risk.weights) if risk.model.intercept else None
    X, origin = shift(risk.X, rows, precision.dtype)
    return precision.run(_report, risk._with(X=X).cast(precision), *precision.cast((origin.point, params, tol)))


@jax.jit
def _report(risk: Risk, origin: Array, params: LinearParams, tol: Array) -> KKT:
    """`origin` has been taken from the risk's X, but `params` are for X as it was."""
    coef, penalty = params.coef, risk.penalty or Unpenalised()
    with jax.default_matmul_precision("highest"):
        moved = params._replace(intercept=params.intercept + origin @ coef)
        value, gradient = jax.value_and_grad(lambda params: risk.mean_loss(risk.scores(params)))(moved)
        design = risk.model.design(risk.X, risk.shares(), origin)
        stiffness, unit = _null_scales(risk, design, tol)

    def per_column(values: Array) -> Array:
        return by_row(values, coef)

    def per_output(values: Array) -> Array:
        return jnp.broadcast_to(values, coef.shape)

    # A proximal gradient step in the penalty's units, with the intercept taken at the columns' means.
    pull = gradient.intercept * risk.model.intercept
    x = coef / per_column(design.scale)
    slope = (gradient.coef - per_column(design.centre) * per_output(pull)) * per_column(design.scale)
    step = 1 / (per_column(jnp.where(design.norms > 0, design.norms, 1)) * per_output(stiffness))
    violation = jnp.abs(x - penalty.prox(x - step * slope, step)) / jnp.sqrt(step)

    # Scores are known no better than the terms that they are summed from.
    sizes = jnp.abs(origin + design.centre) + jnp.sqrt(design.norms) / design.scale
    terms = jnp.sum(jnp.abs(coef) * per_column(sizes), axis=0) + jnp.abs(params.intercept)
    rounding = 2 * epsilon(coef) * terms * jnp.sqrt(stiffness)
    stationarity = LinearParams(
        jnp.maximum(violation - per_output(rounding), 0) / per_output(unit),
        jnp.maximum(jnp.abs(pull) / jnp.sqrt(stiffness) - rounding, 0) / unit,
    )

    residual = jnp.maximum(jnp.max(stationarity.coef), jnp.max(stationarity.intercept))
    feasible = jnp.isfinite(value + penalty(x))
    gradient = gradient._replace(coef=gradient.coef + per_column(origin) * per_output(pull))
    return KKT(residual, stationarity, gradient, feasible, feasible & (residual <= tol))


def _null_scales(risk: Risk, design: Design, tol: Array) -> tuple[Array, Array]:
    """For each output, the loss's typical curvature and slope at the null model. They depend on the risk alone."""
    null, shape = build_objective(risk, design, tol)[0], risk.score_shape[1:]
    return null.stiffness.reshape(shape), null.unit[: null.outputs].reshape(shape)
