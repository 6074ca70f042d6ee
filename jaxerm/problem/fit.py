"""The result of a solve."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxerm.core.arrays import is_traced, namespace, over_lanes
from jaxerm.core.component import Condition, Pytree, brief, static
from jaxerm.data.checks import as_numbers, check_finite, enforce
from jaxerm.data.frames import check_aligned
from jaxerm.data.labels import Labels
from jaxerm.data.precision import Precision
from jaxerm.data.schema import Schema
from jaxerm.losses.base import Loss
from jaxerm.models import Model
from jaxerm.models.rules import rules
from jaxerm.problem.classes import means, scores_each, winners
from jaxerm.problem.greedy import OutOfBag, described, importances
from jaxerm.problem.prediction import Anchor, apply_model
from jaxerm.problem.status import Status, is_failure


class History(NamedTuple):
    """What `record=` keeps after each step, or each epoch of `SGD`. Under a transformation it is padded with NaN."""

    objective: Any
    residual: Any  # None for SGD, which finds it only at the end
    values: Any  # of the function given as `record`
    validation: Any  # the mean loss of the held-out rows


class Fit(Pytree):
    """What `minimize` returns. It is a pytree: under `vmap` or in a path, every array gains a leading axis.

    Attributes:
        params: the model's parameters, such as `coef` and `intercept`.
        objective: the risk at `params`.
        steps: how many steps the solver took.
        residual: the largest violation of the optimality conditions, free of the data's scale.
        gap: a bound on how far `objective` is above its minimum, or NaN where no dual is known.
        dual: for each row, minus its share of the weight times the slope of its loss.
        lam: under `L1Ball` or `L2Ball`, the strength at which `L1` or `L2` gives the same fit. Otherwise None.
        history: what `record` asked for, or None.
        state: what `SGD` needs to go on from here, or None.
        halves: for `ProjectedSGD`, the non-negative (plus, minus) whose difference is `coef`.
        solver: the name of the solver.
    """

    params: Any
    objective: Any
    code: Any
    steps: Any
    residual: Any
    gap: Any
    dual: Any
    history: History | None
    state: Any
    halves: Any
    anchor: Anchor | None
    model: Model
    loss: Loss
    labels: Labels | None
    row_shape: tuple[int, ...] = static()
    score_shape: tuple[int, ...] = static()  # of one row
    solver: str = static()
    has_offset: bool = static()
    schema: Schema | None = None
    lam: Any = None
    unseen: OutOfBag | None = None  # with class indices for labels

    @property
    def status(self) -> Any:
        """How the solve ended: a `Status`, or an integer array if traced or batched."""
        return self.code if is_traced(self.code) or np.ndim(self.code) else Status(int(self.code))

    @property
    def converged(self) -> Any:
        return self.code == Status.CONVERGED.value

    @property
    def failed(self) -> Any:
        """Whether it neither converged nor finished its training."""
        return is_failure(self.code)

    @property
    def support(self) -> Any:
        """Which coefficients are not zero. For a network, which entries of each parameter.

        For a support vector machine it is which rows are support vectors, in the shape of `dual`.
        """
        if self.model.linear and self.loss.has_support_vectors and self.dual is not None:
            return abs(self.dual) > 0
        if self.model.greedy and not self.model.exhaustive:
            return self.importances > 0
        return self.model.support(self.params, self.dual)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """A name for each row of `coef`, such as "age" or "area[B]". It is None if X had no names or factors."""
        return None if self.schema is None else self.schema.feature_names

    @property
    def classes(self) -> Any:
        """The sorted labels, or None if the loss takes numbers."""
        return None if self.labels is None else self.labels.classes

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The scores, offset included: (n,), or (n, k) for k targets or classes."""
        return self._scores(X, offset)

    def _scores(self, X: Any, offset: Any, method: str = "__call__") -> Any:
        check_aligned(X=X, offset=offset)
        X = self._checked_rows(X)
        offset, lanes = self._checked_offset(offset, (len(X), *self.score_shape)), np.ndim(self.code)
        scores = apply_model(self.model, self.params, self.anchor, X, lanes, method)
        if offset is None:
            return scores
        shape = (1,) * (scores.ndim - offset.ndim) + offset.shape
        return scores + namespace(scores, offset).asarray(offset, scores.dtype).reshape(shape)

    def features(self, X: Any) -> Any:
        """What a network has learned to make of X: its last hidden layer."""
        if not hasattr(self.model, "features"):
            raise ValueError(f"model={self.model!r} has no hidden layer to give features. Use models.MLP.")
        return apply_model(self.model, self.params, self.anchor, self._checked_rows(X), np.ndim(self.code), "features")

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """The labels if the loss classifies, and otherwise the mean of y."""
        return self._predictions(self.decision_function(X, offset=offset))

    def _predictions(self, scores: Any) -> Any:
        if self.labels is None:
            return self._mean(scores)
        return self._decoded(winners(self.loss, scores, self._scores_each, self._mean))

    def _decoded(self, codes: Any) -> Any:
        assert self.labels is not None
        return over_lanes(Labels.decode, np.ndim(self.code) if self.labels.known is None else 0)(self.labels, codes)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The probability of each of `classes`, along a last axis."""
        return self._chances(self.decision_function(X, offset=offset))

    def _chances(self, scores: Any) -> Any:
        if self.labels is None:
            raise ValueError(f"loss={self.loss!r} takes numbers, so the fit has no classes. Use predict for the mean.")
        mean = self._mean(scores)
        return mean if self._scores_each else namespace(mean).stack([1 - mean, mean], axis=-1)

    @property
    def _scores_each(self) -> bool:
        return self.labels is not None and scores_each(self.loss, len(self.labels))

    def staged(self, X: Any, *, offset: Any = None, method: str = "predict") -> Any:
        """What "predict", "predict_proba" or "decision_function" gives after each stage, along a leading axis."""
        readers = {"predict": self._predictions, "predict_proba": self._chances, "decision_function": lambda s: s}
        enforce([Condition("method", method, method in readers, f"one of {', '.join(readers)}")])
        if not hasattr(self.model, "staged"):
            raise ValueError(f"model={self.model!r} has no stages. Only an ensemble, such as models.Boosting, has.")
        return readers[method](self._scores(X, offset, "staged"))

    @property
    def out_of_bag(self) -> OutOfBag:
        """For `Bagging` and `Forest`: each row's prediction by the members that did not draw it, and their error."""
        if (found := self.unseen) is None:
            raise ValueError(f"model={self.model!r} leaves no rows out. Use models.Bagging or models.Forest.")
        return found if self.labels is None else found._replace(predictions=self._decoded(found.predictions))

    @property
    def importances(self) -> Any:
        """For trees: each column's share of the fall in impurity."""
        return importances(self)

    def rules(self, member: Any = None, *, max_depth: int | None = None) -> str:
        """A tree in words. Of an ensemble's trees, `member` says which."""
        return rules(self, member, max_depth)

    def _mean(self, scores: Any) -> Any:
        if self.loss.translates:
            return scores
        precision = Precision.of((scores,), self.loss)
        return precision.run(
            _mean, *precision.cast((self.loss, scores)), lanes=np.ndim(self.code), each=self._scores_each
        )

    def _checked_rows(self, X: Any) -> Any:
        X = self.model.intake.matched(X, self.schema)
        if X.shape[1:] != self.row_shape:
            found, wanted = (" x ".join(map(str, shape)) or "no" for shape in (X.shape[1:], self.row_shape))
            raise ValueError(f"X has {found} columns, but the fit has {wanted}.")
        check_finite("X", X, self.model.takes_missing)
        return X

    def trimmed(self) -> Fit:
        """The fit without the padding at the end of its history."""
        if self.history is None:
            return self
        lanes = np.ndim(self.code)
        filled = ~np.isnan(np.asarray(self.history.objective)).reshape(-1, self.history.objective.shape[-1]).all(axis=0)
        kept = (*[slice(None)] * lanes, slice(int(np.flatnonzero(filled).max(initial=-1)) + 1))
        return self._with(history=jax.tree.map(lambda leaf: leaf[kept], self.history))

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

    def _headline(self) -> str:
        if not (codes := np.asarray(self.code)).ndim:
            return f"Fit by {self.solver}: {self.status.name} after {self.steps} step{'s' * int(self.steps != 1)}"
        counts = ", ".join(f"{np.sum(codes == code)} {Status(code).name}" for code in np.unique(codes))
        return f"Fit of shape {codes.shape} by {self.solver}: {counts}"

    def __repr__(self) -> str:
        solved = isinstance(self.code, np.ndarray | np.generic | jax.Array) and self.code.dtype.kind == "i"
        if is_traced(self._with(dual=None)) or not solved:  # a tree of shapes or tangents has no status
            return super().__repr__()
        codes, lanes = np.asarray(self.code), self.code.ndim
        if self.model.greedy:
            return "\n".join([self._headline(), *described(self)])
        sizes = np.concatenate(
            [np.reshape(leaf, (*codes.shape, -1)) for leaf in jax.tree.leaves(self.support)], axis=-1
        )
        rows = {
            "objective": brief(self.objective),
            "gap": f"{np.max(self.gap):.2g}" + " at most" * bool(lanes),
            "residual": f"{np.max(self.residual):.2g}" + " at most" * bool(lanes),
            "support"
            if self.loss.has_support_vectors
            else "non-zero": f"{brief(np.asarray(sizes.sum(axis=-1)))} of {sizes.shape[-1]}",
        }
        rows |= {"model": repr(self.model)} if lanes else self.model.describe(self.params)
        if self.model.linear and not lanes and (names := self.feature_names):
            shown = [f"{name} {brief(coef)}" for name, coef in zip(names[:12], self.params.coef, strict=False)]
            rows["coef"] = ", ".join(shown) + ", ..." * (len(names) > 12)
        if self.labels is not None and self.labels.known is not None:
            rows["classes"] = repr(self.labels.known)
        return "\n".join([self._headline(), *(f"  {name:<10} {text}" for name, text in rows.items())])


@functools.partial(jax.jit, static_argnames=["lanes", "each"])
def _mean(loss: Loss, scores: Any, lanes: int, each: bool) -> Any:
    return over_lanes(lambda loss, scores: means(loss, scores, each), lanes)(loss, scores)


class ConvergenceError(RuntimeError):
    """A solve failed. `fit` holds its last iterate and its status."""

    def __init__(self, message: str, fit: Fit) -> None:
        super().__init__(message)
        self.fit = fit

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.fit)
