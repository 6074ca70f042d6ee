"""What a greedy algorithm is given, and what it gives back."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxerm.core.arrays import over_lanes
from jaxerm.core.component import brief
from jaxerm.data.precision import Precision
from jaxerm.models.tree import is_tree

if TYPE_CHECKING:
    from jaxerm.problem.fit import Fit
    from jaxerm.problem.risk import Risk


class Job(NamedTuple):
    risk: "Risk"  # in the call's precision
    lams: Any  # a vector of strengths, a grid that makes one, or None
    key: Array
    validation: "Risk | None"
    record: bool
    progress: bool | None
    precision: Precision
    accelerated: bool
    solve: "Callable[[Risk, Array], Fit]"  # fits a base model, with a key

    @property
    def direct(self) -> bool:
        """Whether results are concrete, so that Python can show progress, use threads and trim them."""
        return not self.precision.traced


class Outcome(NamedTuple):
    """Along a path, each array has a lane for each strength."""

    params: Any
    scores: Any  # of the fitted rows, without their offset
    steps: Any
    lam: Any = None
    code: Any = None  # of a base fit that failed, or FINISHED
    history: Any = None
    unseen: Any = None  # each row's score from the members that did not draw it


class OutOfBag(NamedTuple):
    """How a bagged fit does on each row, judged only by the members that did not draw it.

    Attributes:
        predictions: as from `fit.predict`. A row that every member drew has NaN, or no label.
        scores: as from `fit.decision_function`.
        error: over the other rows, the weighted share of wrong labels, or the mean squared error.
        loss: their mean loss.
    """

    predictions: Any
    scores: Any
    error: Any
    loss: Any


def importances(fit: "Fit") -> Any:
    if not hasattr(fit.model, "importances"):
        raise ValueError(f"Importances need trees, but model={fit.model!r}.")
    precision = Precision.of((fit.objective,), (fit.model, fit.params), host=fit.model.keeps_precision)
    return precision.run(_importances, fit.model, precision.cast(fit.params, whole=True), lanes=np.ndim(fit.code))


@functools.partial(jax.jit, static_argnames="lanes")
def _importances(model: Any, params: Any, lanes: int) -> Array:
    return over_lanes(type(model).importances, lanes)(model, params)


def described(fit: "Fit") -> list[str]:
    """The lines of a fit's printed form. For a tree they end with its first rules."""
    single = np.ndim(fit.code) == 0
    rows = {"objective": brief(fit.objective)} | (fit.model.describe(fit.params) if single else {})
    if fit.labels is not None and fit.labels.known is not None:
        rows["classes"] = repr(fit.labels.known)
    if fit.unseen is not None:
        rows["out of bag"] = f"error {brief(fit.unseen.error)}"
    lines = [f"{name:<10} {text}" for name, text in rows.items()]
    if single and is_tree(fit.model):
        lines += fit.rules(max_depth=None if fit.steps < 32 else 4).splitlines()
    return [f"  {line}" for line in lines]
