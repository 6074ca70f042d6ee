"""The result of a solve."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxerm.core.arrays import is_traced, namespace
from jaxerm.core.component import Pytree, brief, static
from jaxerm.data.checks import as_matrix, as_numbers, check_finite
from jaxerm.data.labels import Labels
from jaxerm.data.origin import Origin, shift, typical_rows
from jaxerm.data.precision import Precision
from jaxerm.losses.base import Loss, Target
from jaxerm.models import Linear, LinearParams
from jaxerm.problem.status import Status


class History(NamedTuple):
    """What `record=True` keeps after each step. Under a transformation it is padded to `max_steps` with NaN."""

    objective: Any
    residual: Any


class Anchor(NamedTuple):
    """A point near the data and its score, from which predictions keep digits that the intercept has lost."""

    origin: Origin
    score: Any


class Fit(Pytree):
    """What `minimize` returns. It is a pytree: under `vmap` or in a path, every array gains a leading axis.

    Attributes:
        params: the model's parameters, such as `coef` and `intercept`.
        objective: the risk at `params`.
        steps: how many steps the solver took.
        residual: the largest violation of the optimality conditions, free of the data's scale.
        gap: a bound on how far `objective` is above its minimum, or NaN where no dual is known.
        dual: for each row, minus its share of the weight times the slope of its loss.
        history: what `record` asked for, or None.
        solver: the name of the solver.
    """

    params: LinearParams
    objective: Any
    code: Any
    steps: Any
    residual: Any
    gap: Any
    dual: Any
    history: History | None
    anchor: Anchor
    loss: Loss
    labels: Labels | None
    model: Linear = static()
    solver: str = static()
    has_offset: bool = static()
    feature_names: None = static(default=None)

    @property
    def status(self) -> Any:
        """How the solve ended: a `Status`, or an integer array if traced or batched."""
        return self.code if is_traced(self.code) or np.ndim(self.code) else Status(int(self.code))

    @property
    def converged(self) -> Any:
        return self.code == Status.CONVERGED.value

    @property
    def support(self) -> Any:
        """Which coefficients are not zero."""
        return abs(self.params.coef) > 0

    @property
    def classes(self) -> Any:
        """The sorted labels, or None if the loss takes numbers."""
        return None if self.labels is None else self.labels.classes

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The scores, offset included: (n,), or (n, k) for k targets or classes."""
        X, lanes, coef = as_matrix(X), np.ndim(self.objective), self.params.coef
        if X.shape[1] != coef.shape[lanes]:
            raise ValueError(f"X has {X.shape[1]} columns, but the fit has {coef.shape[lanes]}.")
        check_finite("X", X)
        offset = self._checked_offset(offset, (len(X), *coef.shape[lanes + 1 :]))
        precision = Precision.of((coef, X, offset))
        if precision.host and precision.dtype == np.float64:  # no digits to save, so X need not be copied
            return _scores(np, lanes, X, coef, self.params.intercept, offset)
        xp = np if precision.host else jnp
        X, origin = shift(X, typical_rows(len(X)) if self.model.intercept else None, precision.dtype)
        coef, anchor, offset = precision.cast((coef, self.anchor, offset))
        with jax.default_matmul_precision("highest"):
            away = Origin(*(part.reshape((1,) * lanes + part.shape) for part in origin)).offset_from(anchor.origin)
            level = anchor.score + xp.sum(away.reshape(away.shape + (1,) * (coef.ndim - away.ndim)) * coef, axis=lanes)
            return _scores(xp, lanes, X, coef, level, offset)

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """The labels if the loss classifies, and otherwise the mean of y."""
        if self.labels is None:
            return self._mean(X, offset)
        if self.loss.target is Target.BITS:  # under some links the even chance is not at score 0
            values = self._mean(X, offset) - 0.5
        else:
            values = self.decision_function(X, offset=offset)
        xp, lanes = namespace(values), np.ndim(self.objective)
        if self.loss.target is Target.INDICES:
            codes = xp.where(xp.isnan(values).any(axis=-1), -1, values.argmax(axis=-1))
        else:
            codes = xp.where(xp.isnan(values), -1, values > 0)
        return _mapped(Labels.decode, lanes if self.labels.known is None else 0)(self.labels, codes)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The probability of each of `classes`, along a last axis."""
        if self.labels is None:
            raise ValueError(f"loss={self.loss!r} takes numbers, so the fit has no classes. Use predict for the mean.")
        mean = self._mean(X, offset)
        return mean if self.loss.target is Target.INDICES else namespace(mean).stack([1 - mean, mean], axis=-1)

    def _mean(self, X: Any, offset: Any) -> Any:
        scores = self.decision_function(X, offset=offset)
        if self.loss.translates:
            return scores
        precision = Precision.of((scores,), self.loss)
        return precision.run(_mean, *precision.cast((self.loss, scores)), lanes=np.ndim(self.objective))

    def _checked_offset(self, offset: Any, shape: tuple[int, ...]) -> Any:
        if offset is None:
            if self.has_offset:
                raise ValueError("This fit was made with an offset, so predicting needs one too. Pass offset=.")
            return None
        offset = as_numbers("offset", offset)
        if offset.shape != shape:
            raise ValueError(f"offset has shape {offset.shape}, but must have the scores' {shape}.")
        check_finite("offset", offset)
        return offset

    def __repr__(self) -> str:
        solved = isinstance(self.code, np.ndarray | np.generic | jax.Array) and self.code.dtype.kind == "i"
        if is_traced(self) or not solved:  # a tree of shapes or tangents has no status
            return super().__repr__()
        codes, lanes = np.asarray(self.code), self.code.ndim
        if lanes:
            counts = ", ".join(f"{np.sum(codes == code)} {Status(code).name}" for code in np.unique(codes))
            head = f"Fit of shape {codes.shape} by {self.solver}: {counts}"
        else:
            head = f"Fit by {self.solver}: {self.status.name} after {self.steps} step{'s' * int(self.steps != 1)}"
        sizes = np.asarray(self.support).reshape(*codes.shape, -1)
        rows = {
            "objective": brief(self.objective),
            "gap": f"{np.max(self.gap):.2g}" + " at most" * bool(lanes),
            "residual": f"{np.max(self.residual):.2g}" + " at most" * bool(lanes),
            "non-zero": f"{brief(np.asarray(sizes.sum(axis=-1)))} of {sizes.shape[-1]}",
        }
        if not lanes:
            rows |= {"coef": brief(self.params.coef), "intercept": brief(self.params.intercept)}
        if self.labels is not None and self.labels.known is not None:
            rows["classes"] = repr(self.labels.known)
        return "\n".join([head, *(f"  {name:<10} {text}" for name, text in rows.items())])


def _scores(xp: Any, lanes: int, X: Any, coef: Any, level: Any, offset: Any) -> Any:
    """X @ coef + level + offset for every lane, in one product."""
    scores = xp.moveaxis(xp.tensordot(coef, X, (lanes, 1)), -1, lanes) + xp.expand_dims(level, lanes)
    return scores if offset is None else scores + offset.reshape((1,) * lanes + offset.shape)


def _mapped(function: Callable[..., Any], lanes: int) -> Callable[..., Any]:
    for _ in range(lanes):
        function = jax.vmap(function)
    return function


@functools.partial(jax.jit, static_argnames="lanes")
def _mean(loss: Loss, scores: Any, lanes: int) -> Any:
    return _mapped(lambda loss, scores: loss.mean(scores), lanes)(loss, scores)


class ConvergenceError(RuntimeError):
    """A solve failed. `fit` holds its last iterate and its status."""

    def __init__(self, message: str, fit: Fit) -> None:
        super().__init__(message)
        self.fit = fit

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.fit)
