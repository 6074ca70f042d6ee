"""`minimize` for a model that is built step by step, with no solver."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.arrays import Frozen, by_row, is_traced, ratio
from jaxerm.core.platform import accelerated
from jaxerm.data.checks import all_hold, check_finite, checked_key
from jaxerm.data.labels import Labels
from jaxerm.data.origin import Origin, shift, typical_rows
from jaxerm.data.precision import Precision
from jaxerm.ensembles.adaboost import fit_adaboost
from jaxerm.ensembles.bagging import fit_bagging
from jaxerm.ensembles.boosting import fit_boosting
from jaxerm.ensembles.stagewise import fit_stagewise
from jaxerm.linalg.shards import shards_of
from jaxerm.problem.classes import means, winners
from jaxerm.problem.fit import Anchor, ConvergenceError, Fit
from jaxerm.problem.greedy import Job, Outcome, OutOfBag
from jaxerm.problem.holdout import spoil
from jaxerm.problem.risk import Risk
from jaxerm.problem.status import Status
from jaxerm.solve.boundary import fields_of
from jaxerm.solve.exhaustive import try_all
from jaxerm.solve.options import Options, held_out_rows
from jaxerm.solve.task import usable
from jaxerm.solvers import Solver
from jaxerm.trees.single import fit_tree
from jaxerm.trees.steps import weighted

ALGORITHMS: dict[str, Callable[[Job], Outcome]] = {
    "tree": fit_tree,
    "bagging": fit_bagging,
    "adaboost": fit_adaboost,
    "stagewise": fit_stagewise,
    "boosting": fit_boosting,
    "exhaustive": try_all,
}


def solve_greedy(risk: Risk, lams: Any, solver: Solver | None, options: Options, solve_at: Any) -> tuple[Any, Fit]:
    """The strengths and the fits at them, as from `solve_at`, which fits the members of an ensemble."""
    model: Any = risk.model
    _refuse_what_means_nothing(model, lams, solver, options)
    validation = held_out_rows(risk, options.validation)
    missing = _has_missing(risk)
    precision = risk.precision(lams, solver, validation, options.key, options.tol)
    members = _Members(solve_at, solver, options.tol, options.max_steps, options.strict)

    origin = _origin(risk, precision)
    unchecked = precision.traced or shards_of(risk.X) > 1

    def run() -> tuple[Outcome, dict[str, Any]]:
        job = Job(
            risk=_prepared(risk, precision, origin),
            lams=precision.cast(lams),
            key=checked_key(options.key),
            validation=validation and _prepared(validation, precision, origin),
            record=options.record,
            progress=options.progress,
            precision=precision,
            accelerated=accelerated() or shards_of(risk.X) > 1,
            solve=members,
        )
        outcome = ALGORITHMS[model.algorithm](job)
        found = _judge(job.risk, job.validation, outcome._replace(params=None, history=None), unchecked)
        return outcome._replace(scores=None, unseen=None), found

    outcome, found = precision.run(run)
    fit = _as_fit(risk._with(model=model._with(missing=True)) if missing else risk, outcome, found, precision)
    if origin is not None:
        bias = model.absorber(fit.params)
        fit = fit._with(params=model.shifted(fit.params, bias, -origin.point), anchor=Anchor(origin, bias))
    if precision.traced:
        fit = spoil(fit, fit.failed if options.strict else fit.code == Status.INVALID_INPUT.value)
    elif np.any(fit.code == Status.INVALID_INPUT.value):
        raise ValueError("X has infinite values, or the rows fail another check. Replace them, or drop those rows.")
    elif options.strict and np.any(fit.failed):
        raise ConvergenceError(_failure(risk, fit), fit)
    return np.reshape(0.0, 1) + risk.strength if outcome.lam is None else outcome.lam.reshape(-1), fit


@dataclasses.dataclass(frozen=True)
class _Members:
    """Fits a member of an ensemble with the call's solver and limits."""

    solve_at: Any
    solver: Solver | None
    tol: Any
    max_steps: Any
    strict: bool

    def __call__(self, risk: Risk, key: Array) -> Fit:
        options = {"tol": self.tol, "max_steps": self.max_steps, "strict": self.strict}
        return self.solve_at(risk, None, self.solver, key=key, progress=False, **options)[1]


def _refuse_what_means_nothing(model: Any, lams: Any, solver: Solver | None, options: Options) -> None:
    name, base = type(model).__name__, model
    while hasattr(base, "_base"):
        base = base._base
    given = {"init": options.init}
    if base.greedy:
        given |= {"solver": solver, "tol": options.tol, "max_steps": options.max_steps}
    if not hasattr(model, "patience"):
        given |= {"validation": options.validation, "record": options.record or None}
    for option, value in given.items():
        if value is not None:
            raise ValueError(
                f"{option}= means nothing for {name}, which has no solver and is shaped by its own settings. "
                "Leave it out."
            )
    if not isinstance(options.record, bool):
        raise ValueError(f"record must be True or False for {name}. For its stages' predictions use fit.staged(X).")
    if lams is not None and model.default_penalty is None:
        raise ValueError(f"{name} has no path. Make a risk for each strength, and give cross_validate their list.")


def _has_missing(risk: Risk) -> bool:
    """Whether X is known to have missing values. It raises for any that the model cannot take."""
    if is_traced(risk.X) or shards_of(risk.X) > 1 or np.isfinite(risk.X).all():
        return False
    check_finite("X", risk.X, risk.model.takes_missing)
    return True


def _origin(risk: Risk, precision: Precision) -> Origin | None:
    """Where to move X from, if it is about to be rounded and the members can absorb a shift."""
    X = risk.X
    if not (
        risk.model.movable and isinstance(X, np.ndarray) and precision.dtype == np.float32 and X.dtype != np.float32
    ):
        return None
    return shift(X[typical_rows(len(X), risk.weights)], np.arange(3), precision.dtype)[1]


def _prepared(risk: Risk, precision: Precision, origin: Origin | None) -> Risk:
    """In the call's precision, with X where JAX can read it in place, and labels that compile nothing anew."""
    X = risk.X if origin is None else risk.X - origin.high[None] - origin.low[None]
    if isinstance(X, np.ndarray) and risk.takes_floats:
        X = shift(X, None, precision.dtype)[0]
    labels = risk.labels and Labels(Frozen(np.arange(len(risk.labels))))
    return risk._with(X=X, labels=labels).cast(precision)


@functools.partial(jax.jit, static_argnames="unchecked")
def _judge(risk: Risk, validation: Risk | None, outcome: Outcome, unchecked: bool) -> dict[str, Any]:
    """The fields of the fit that follow from the scores. Input that could not be checked before is checked here."""
    valid = jnp.all(jnp.array([_is_valid(rows) for rows in (risk, validation) if unchecked and rows is not None], bool))
    shares, y = risk.shares(), risk.coded_y()

    def judge(outcome: Outcome) -> dict[str, Any]:
        scores = outcome.scores if risk.offset is None else outcome.scores + risk.offset
        objective = jnp.sum(weighted(shares, risk.loss(scores, y)))
        # The exponential loss of a sound classifier may overflow.
        sound = jnp.isfinite(objective if risk.labels is None else jnp.sum(weighted(shares, scores)))
        code = jnp.where(sound, Status.FINISHED.value, Status.DIVERGED.value)
        code = code if outcome.code is None else jnp.where(outcome.code == Status.FINISHED.value, code, outcome.code)
        fine = valid
        if outcome.lam is not None:
            objective, fine = objective + outcome.lam * (1 + outcome.steps), valid & usable(outcome.lam)
        gap = jnp.where(fine & (code == Status.CONVERGED.value), jnp.zeros_like(objective), jnp.nan)
        return {
            "objective": objective,
            "code": jnp.where(fine, code, Status.INVALID_INPUT.value).astype(jnp.int32),
            "residual": gap,
            "gap": gap,
            "dual": None if risk.model.exhaustive else -weighted(shares, risk.loss.slope(scores, y)),
            "unseen": None if outcome.unseen is None else _out_of_bag(risk, outcome.unseen, scores),
        }

    return (jax.vmap(judge) if jnp.ndim(outcome.steps) else judge)(outcome)


def _is_valid(risk: Risk) -> Array:
    X = jax.lax.optimization_barrier(risk.X)
    valid = jnp.all(~jnp.isinf(X) if risk.model.takes_missing else jnp.isfinite(X)) & all_hold(risk.conditions())
    for values in jax.tree.leaves((risk.target, risk.weights, risk.offset)):
        valid &= jnp.all(jnp.isfinite(values))
    return valid


def _out_of_bag(risk: Risk, unseen: Array, fitted: Array) -> OutOfBag:
    """Its predictions of labels are still class indices."""
    loss, judged = risk.loss, ~jnp.isnan(unseen.reshape(len(unseen), -1)[:, 0])
    unseen = unseen if risk.offset is None else unseen + risk.offset
    scores, each = jnp.where(by_row(judged, unseen), unseen, fitted), unseen.shape != risk.target.shape
    if risk.labels is None:
        predictions, blank = means(loss, scores, each), jnp.nan
        errors = (predictions - risk.target) ** 2
    else:
        predictions, blank = winners(loss, scores, each), -1
        errors = (predictions != risk.target).astype(scores.dtype)
    shares = risk.shares() * judged
    shares = jnp.where(jnp.any(shares > 0), ratio(shares, jnp.sum(shares)), jnp.nan)
    error = jnp.sum(weighted(shares, errors)) / (errors.size // len(errors))
    mean_loss = jnp.sum(weighted(shares, loss(scores, risk.coded_y())))
    return OutOfBag(jnp.where(by_row(judged, predictions), predictions, blank), unseen, error, mean_loss)


def _as_fit(risk: Risk, outcome: Outcome, found: dict[str, Any], precision: Precision) -> Fit:
    return Fit(
        **found,
        params=outcome.params,
        steps=outcome.steps,
        history=outcome.history,
        state=None,
        halves=None,
        anchor=None,
        solver="Exhaustive" if risk.model.exhaustive else "Greedy",
        **fields_of(risk, np.shape(found["code"]), precision),
    )


def _failure(risk: Risk, fit: Fit) -> str:
    name, code = type(risk.model).__name__, Status(np.ravel(fit.code)[np.argmax(fit.failed)])
    if code is Status.DIVERGED:
        return (
            f"The objective of {name} for loss={risk.loss!r} is not finite. Rescale y if it is huge, lower a "
            "learning_rate above 1, and check that the offset lets the scores lie in the loss's domain."
        )
    return (
        f"A member of {name} failed with status {code.name}. A penalty such as penalties.L2(1e-4) gives every "
        "member a minimiser. To get the stages so far instead, pass strict=False."
    )
