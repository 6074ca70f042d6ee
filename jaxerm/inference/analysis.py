"""The numbers of a summary, in one compiled program."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import by_row, epsilon, ratio
from jaxerm.inference.assumptions import Assumptions
from jaxerm.inference.covariance import Basis, Clusters, covariance
from jaxerm.inference.freedom import effective_df
from jaxerm.linalg.gram import Curvature
from jaxerm.models import LinearParams
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.prediction import Anchor
from jaxerm.problem.prepared import Prepared


class Spread(NamedTuple):
    """A row's score under each of some `params` gives a vector z, and its own score has variance z' middle z."""

    params: LinearParams
    anchor: Anchor | None
    middle: Array
    aliased: Array  # the entries of z that are 0 on every row whose mean the data determines


class Counts(NamedTuple):
    """Each row's weight is how many observations it stands for, times the precision of each."""

    counts: Array
    precisions: Array

    @classmethod
    def of(cls, weights: Array, frequencies: bool) -> Counts:
        if frequencies:
            return cls(weights, jnp.ones_like(weights))
        return cls((weights > 0).astype(weights.dtype), jnp.where(weights > 0, weights, 1))

    @property
    def total(self) -> Array:
        return jnp.sum(self.counts * self.precisions)


@functools.partial(jax.jit, static_argnames=["plan", "room"])
def analyse(
    data: Prepared,
    fitted: tuple[LinearParams, Array, Array, Any, Array],
    given: Array,
    clusters: Clusters | None,
    plan: Assumptions,
    room: int | None,
) -> tuple[dict[str, Any], Array]:
    """The fields of a `Summary`, and whether the fit is foreign to the risk.

    `fitted` holds its parameters, scores, objective and `lam`, and whether it failed. `given` is a known dispersion.
    """
    with jax.default_matmul_precision("highest"):
        data, (params, scores, objective, lam, failed) = data.entered(), fitted
        problem, weights = LinearObjective.of(data), data.risk.weights
        level = jnp.zeros_like(problem.level) + (0 if data.frame.level is None else data.frame.level)  # taken from y
        scores = scores.reshape(len(scores), -1) - level[None]
        scores = jnp.where(problem.rows.weights > 0, scores, problem.level[None])
        tally = Counts.of(jnp.ones_like(scores[:, 0]) if weights is None else weights, plan.frequencies)
        x = problem.unknowns(params)
        foreign = ~failed & _is_foreign(problem, x, scores, level, objective)

        curvatures = _curvatures(problem, scores, plan)
        coef = _stacked(params, problem.design.intercept)
        fields: dict[str, Any] = {"observations": jnp.sum(tally.counts), "clusters": None, "spread": None}
        if plan.penalised:
            df = effective_df(problem, x, lam, curvatures[0], room) + (0 if problem.rows.loss.smooth else jnp.nan)
            aliased = jnp.zeros(coef.shape, bool)
        else:
            blur = problem.blur[:: problem.outputs]
            basis = Basis.of(problem.design, jnp.mean(curvatures[0].diagonal, axis=1, keepdims=True), blur)
            vectors, anchor = _in_user_units(data, problem, basis)
            units = _stacked(vectors, problem.design.intercept)
            coef = coef[:, 1:] - coef[:, :1] if problem.rows.coupled else coef
            # The columns that an aliased one is made of take over its coefficient.
            coef -= units @ jnp.where(basis.aliased[:, None], ratio(coef, jnp.diagonal(units)[:, None]), 0)
            aliased = jnp.broadcast_to(basis.aliased[:, None], coef.shape)
            df = jnp.sum(~aliased).astype(coef.dtype)
        aliased, free = aliased.T.ravel(), problem.outputs - problem.rows.coupled
        fields |= {"coef": jnp.where(aliased, jnp.nan, coef.T.ravel()), "aliased": aliased, "df": df}
        fields["df_residual"] = free * fields["observations"] - df
        fields["df_null"] = free * (fields["observations"] - problem.design.intercept)
        fields |= _fit_measures(problem, scores, tally, plan, given, fields["df_residual"])

        if plan.errors is not None:
            if clusters is not None:
                fields["clusters"] = jnp.sum(clusters.blank.at[clusters.codes].add(tally.counts) > 0).astype(df.dtype)
            # The first of several classes is the reference, and has no coefficients.
            bends, pulls = jax.tree.map(lambda leaf: leaf[:, -free:], (curvatures, problem.rows.slopes(scores)))
            middle = covariance(problem.design, basis, plan, bends, pulls, tally.counts, clusters)
            middle *= _factor(plan, fields, tally, free)
            units = jnp.kron(jnp.eye(free, dtype=units.dtype), units)
            fields["covariance"] = jnp.where(aliased[:, None] | aliased[None], jnp.nan, units @ middle @ units.T)
            fields["spread"] = Spread(vectors, anchor, middle, basis.aliased)
        spoil = lambda leaf: leaf if leaf.dtype == bool else leaf + jnp.where(failed | foreign, jnp.nan, 0)
        return jax.tree.map(spoil, {"covariance": None} | fields), foreign


def _stacked(params: LinearParams, intercept: bool) -> Array:
    coef = params.coef.reshape(len(params.coef), -1)
    return jnp.concatenate([params.intercept.reshape(1, -1), coef]) if intercept else coef


def _in_user_units(data: Prepared, problem: LinearObjective, basis: Basis) -> tuple[LinearParams, Anchor | None]:
    design, origin = problem.design, data.x_origin
    coef = basis.vectors[: design.columns] * design.scale[:, None]
    bias = basis.vectors[-1] - design.centre @ coef if design.intercept else jnp.zeros_like(coef[0])
    if origin is None:
        return LinearParams(coef, bias), None
    return LinearParams(coef, bias - origin.point @ coef), Anchor(origin, bias)


def _is_foreign(problem: LinearObjective, x: Array, scores: Array, level: Array, objective: Array) -> Array:
    """Whether the objective at these scores is not the fit's, by more than a change of the scores' last digits."""
    rows, eps = problem.rows, epsilon(x)
    penalty = problem.penalty(x) - problem.penalty.constant(x)
    losses, blurred = (rows.loss(scores + shift, rows.y) for shift in (0, eps**0.75 * jnp.abs(scores + level[None])))
    allowed = jnp.sum(rows.mean(eps**0.35 * jnp.abs(losses) + jnp.abs(blurred - losses))) + eps**0.35 * jnp.abs(penalty)
    allowed += eps * jnp.sum(rows.mean(jnp.abs(rows.loss(jnp.broadcast_to(problem.level, scores.shape), rows.y))))
    difference = jnp.abs(jnp.sum(rows.mean(losses)) + penalty - objective)
    return ~jnp.isfinite(difference) | (difference > allowed)


def _curvatures(problem: LinearObjective, scores: Array, plan: Assumptions) -> tuple[Curvature, Curvature]:
    """The expected and the observed, times each row's share. With no likelihood, the first weighs rows alike."""
    loss: Any
    loss, y, shares = problem.rows
    coupling = loss.coupling(scores, y)
    observed = Curvature(shares * loss.curvature(scores, y), None if coupling is None else jnp.sqrt(shares) * coupling)
    if plan.likelihood:
        return observed._replace(diagonal=shares * loss.expected_curvature(scores)), observed
    return observed if plan.penalised else Curvature(shares * jnp.ones_like(scores)), observed


def _factor(plan: Assumptions, fields: dict[str, Any], tally: Counts, free: int) -> Array | float:
    """What `covariance` leaves out."""
    if not plan.sandwich:
        return (fields["dispersion"] if plan.likelihood else 1) / tally.total
    count, groups, left = fields["observations"], fields["clusters"], fields["df_residual"] / free
    factor = count / left if groups is None else groups / (groups - 1) * (count - 1) / left
    return jnp.where(left > 0, factor if plan.errors == "HC1" else 1, jnp.nan)


def _fit_measures(
    problem: LinearObjective, scores: Array, tally: Counts, plan: Assumptions, given: Array, df_residual: Array
) -> dict[str, Array]:
    family: Any
    rows, (family, y, _), nan = problem.rows, problem.rows, jnp.full((), jnp.nan, scores.dtype)
    fields = dict.fromkeys(["deviance", "null_deviance", "dispersion", "log_likelihood"], nan)
    if not plan.likelihood:
        return fields
    if family.has_floor:
        fields["deviance"] = 2 * tally.total * rows.excess(scores)
        fields["null_deviance"] = 2 * tally.total * rows.excess(_null_scores(problem))
    fields["dispersion"] = best = given
    if plan.dispersion == "estimated":  # from Pearson's residuals. The likelihood takes the mean deviance, as in R.
        pearson = tally.total * jnp.sum(rows.mean(ratio((y - family.mean(scores)) ** 2, family.variance(scores))))
        fields["dispersion"] = jnp.where(df_residual > 0, pearson / df_residual, nan)
        best = jnp.where(df_residual > 0, fields["deviance"] / jnp.sum(tally.counts), nan)
    log_probs = family.log_prob_of_mean(scores, y, by_row(tally.precisions / best, y))
    total = jnp.sum(jnp.where(tally.counts > 0, tally.counts * log_probs.ravel(), 0))
    return fields | {"log_likelihood": jnp.where(family.has_dispersion | (best == 1), total, nan)}


def _null_scores(problem: LinearObjective) -> Array:
    """Those of the best intercept alone, or of no coefficient at all. The offset stays."""
    scores = lambda problem, constant: problem.rows.constant_scores(constant, problem.offset, problem.level)
    if not problem.design.intercept:
        return scores(problem, jnp.zeros_like(problem.level))
    if problem.offset is None:
        return scores(problem, problem.level)
    fixed = lax.stop_gradient(problem)
    excess = lambda constant: fixed.rows.excess(scores(fixed, constant))

    def refine(_: Array, constant: Array) -> Array:
        step = jnp.linalg.pinv(jax.hessian(excess)(constant), epsilon(constant) ** 0.6) @ jax.grad(excess)(constant)
        return jnp.where(excess(constant - step) < excess(constant), constant - step, constant)

    return scores(problem, lax.fori_loop(0, 4, refine, fixed.rows.best_constant(fixed.offset, fixed.level)))
