"""The learning problem, as a value."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import by_row, is_traced
from jaxerm.core.component import Condition, Pytree, static
from jaxerm.data.checks import as_numbers, as_values
from jaxerm.data.frames import check_aligned
from jaxerm.data.intake import Stored
from jaxerm.data.labels import Labels, find_labels
from jaxerm.data.meshes import check_placement
from jaxerm.data.precision import Precision, snapshot
from jaxerm.data.schema import Layout, Schema
from jaxerm.linalg.shards import row_at
from jaxerm.losses import as_loss
from jaxerm.losses.base import Loss, Target
from jaxerm.metrics import Metric
from jaxerm.models import Linear, Model
from jaxerm.models.base import Frame
from jaxerm.penalties import Penalty
from jaxerm.problem import holdout, risk_checks
from jaxerm.problem.classes import coded, scores_each
from jaxerm.problem.fit import Fit

if TYPE_CHECKING:
    from jaxerm.problem.stream import Stream


class Risk(Pytree):
    """sum_i w_i * loss(model(x_i) + offset_i, y_i) / sum_i w_i + penalty(coef).

    Args:
        X: (n, p) features: an array, a pandas or polars frame, or a SciPy sparse matrix. They are never modified.
        y: (n,) targets or labels of any type, or (n, k) for k targets, over which the loss sums.
        model: a linear model by default.
        loss: a loss, a family, or any function `loss(score, y)` of two numbers. `Squared` by default.
        penalty: none by default.
        weights: (n,). Weight k is k copies of a row, and weight 0 is an absent row.
        offset: added to the scores, and of their shape.
        classes: the labels, or their number. Needed only for `Categorical` with a traced `y`.
        categorical: more columns that are factors, besides a frame's text and categorical ones: by name, or for an
            array by position.

    >>> risk = Risk([[0.0], [1.0]], [1.0, 3.0])
    >>> float(risk.objective(erm.models.LinearParams(coef=[2.0], intercept=0.0)))
    0.5
    """

    X: Any
    target: Any  # y, or its class indices
    model: Model
    loss: Loss
    penalty: Penalty | None
    weights: Any
    offset: Any
    labels: Labels | None
    schema: Schema | None
    partial: bool = static(repr=False)  # whether these are only some rows, which need not hold every class

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        model: Model = Linear(),
        loss: Any = None,
        penalty: Penalty | None = None,
        weights: Any = None,
        offset: Any = None,
        classes: Any = None,
        categorical: Any = None,
        _partial: bool = False,
    ) -> None:
        risk_checks.check_kind("model", model, Model, "models.Linear()")
        loss = _as_loss(loss, model)
        risk_checks.check_kind("penalty", penalty, Penalty | None, "penalties.L1(0.1)")
        penalty = model.default_penalty if penalty is None else penalty
        model.check(loss, penalty)
        check_aligned(X=X, y=y, weights=weights, offset=offset)
        weights = None if weights is None else as_numbers("weights", weights)
        # With no intercept, the levels of the first factor stand in for it.
        references = int(not model.centred) if model.linear and penalty is None else None
        X, schema = model.intake.first(X, categorical, references, weights, _partial)
        offset = None if offset is None else as_numbers("offset", offset)
        labelled = loss.target is not Target.NUMBERS
        advice = "For labels use a loss that classifies, such as losses.Logistic() or families.Categorical()."
        y = as_values("y", y) if labelled else as_numbers("y", y, advice)
        check_placement(X=X, y=y, weights=weights, offset=offset)
        risk_checks.check_rows(X, y, weights, loss)
        if classes is not None and not labelled:
            raise ValueError(f"classes were given, but loss={loss!r} takes numbers, not labels. Leave them out.")
        binary = loss.target is not Target.INDICES
        many = not binary or (loss.against_rest and y.ndim == 1)
        labels = find_labels(y, classes, binary, many, repr(loss)) if labelled else None
        target = y if labels is None else labels.encode(y)
        self._set(X=X, target=target, model=model, loss=loss, penalty=penalty)
        self._set(weights=weights, offset=offset, labels=labels, schema=schema, partial=_partial)
        self._set(model=model.bound(X, self.score_shape[1:]).under(loss, offset is not None))
        self._set(penalty=penalty and penalty.bound(getattr(X, "sources", range(X.shape[-1]))))
        risk_checks.check_values(self)

    @staticmethod
    def from_batches(batches: Any, **options: Any) -> "Stream":
        """A risk over data that is not held in memory, for `SGD`.

        Args:
            batches: an iterable of (X, y), (X, y, weights) or dicts of `Risk`'s arguments, or a function that makes
                one. A generator gives one epoch only.
            options: `model`, `loss`, `penalty`, `classes` and `categorical`, as for a `Risk`.
        """
        from jaxerm.problem.stream import Stream  # which is made of risks

        return Stream(batches, options)

    def on_rows(self, X: Any, y: Any, weights: Any = None, offset: Any = None) -> Risk:
        """The same model and loss on other rows, such as held-out ones, which need not hold every class."""
        if (offset is None) != (self.offset is None):
            raise ValueError("These rows must have an offset if, and only if, the rows that are fitted have one.")
        options = {"model": self.model, "loss": self.loss, "penalty": self.penalty, "classes": self.classes}
        check_aligned(X=X, y=y, weights=weights, offset=offset)
        if (found := (X := self.model.intake.matched(X, self.schema)).shape[1:]) != self.X.shape[1:]:
            raise ValueError(f"X has rows of shape {found}, but those that are fitted have {self.X.shape[1:]}.")
        if (found := jnp.shape(y := as_values("y", y))[1:]) != self.target.shape[1:]:
            raise ValueError(f"y has rows of shape {found}, but those that are fitted have {self.target.shape[1:]}.")
        return Risk(Stored(X, self.schema), y, weights=weights, offset=offset, _partial=True, **options)

    def conditions(self) -> Iterable[Condition]:
        """What the input must satisfy, besides being finite."""
        yield from self.loss.conditions()
        yield from self.model.conditions()
        if self.penalty is not None:
            yield from self.penalty.conditions()
        counted = True
        if (weights := self.weights) is not None:
            yield Condition("weights", weights, weights >= 0, "at least 0")
            yield Condition("The largest of the weights", weights.max(), weights.max() > 0, "positive")
            counted = by_row(weights > 0, self.target)
        if self.labels is None:
            yield from self.loss.target_conditions(self.target)
        else:
            yield from self.labels.conditions(self.target, None if self.partial or self.model.exhaustive else counted)

    @property
    def y(self) -> Any:
        return self.target if self.labels is None else self.labels.decode(self.target)

    @property
    def classes(self) -> Any:
        return None if self.labels is None else self.labels.classes

    @property
    def score_shape(self) -> tuple[int, ...]:
        if self.labels is not None and scores_each(self.loss, len(self.labels)):
            return (len(self.target), len(self.labels))
        return self.target.shape

    @property
    def strength(self) -> Any:
        """The penalty's `lam`, or 0 if there is none."""
        return 0.0 if self.penalty is None or self.penalty.strength is None else self.penalty.strength

    def with_strength(self, lam: Any) -> Risk:
        """The risk with another `strength`, unchecked."""
        return self._with(penalty=self.penalty and self.penalty.with_strength(lam))

    @property
    def levels(self) -> tuple[int, ...]:
        """For each column of X, how many levels its codes stand for, or 0 if it holds numbers."""
        coded = self.schema is not None and self.schema.layout is Layout.CODES
        return tuple(map(len, self.schema.levels)) if coded else (0,) * self.X.shape[1]  # type: ignore[union-attr]

    @property
    def stored(self) -> Stored:
        """X with its names and levels, which a fit matches to its own."""
        return Stored(self.X, self.schema)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return None if self.schema is None else self.schema.feature_names

    def column_name(self, column: int) -> str:
        """What an error calls a column of X."""
        return f"column {self.feature_names[column]!r}" if self.feature_names else f"column {column}"

    @property
    def outputs(self) -> int:
        """How many scores a row has."""
        return math.prod(self.score_shape[1:])

    @property
    def template(self) -> Any:
        """The shapes of the model's parameters."""
        return self.model.template_for(self.X, self.score_shape[1:])

    @property
    def unknowns(self) -> int:
        """How many numbers the parameters hold."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.template))

    @property
    def takes_floats(self) -> bool:
        """Whether X is computed with in the call's precision. Only a user's model sees integers as they are."""
        return self.model.takes_floats or self.X.dtype.kind not in "iub"

    @property
    def dtype(self) -> Any:
        """The precision of a risk that has been `cast`."""
        return self.X.dtype if self.takes_floats else jnp.result_type(float)

    def replace(self, **changes: Any) -> Risk:
        """A risk with some arguments changed, and checked again."""
        names = ("model", "loss", "penalty", "weights", "offset")
        arguments: dict[str, Any] = {name: getattr(self, name) for name in names} | {"X": self.stored} | changes
        if "penalty" not in changes and self.penalty == self.model.default_penalty:
            arguments["penalty"] = None
        if "X" in changes and self.schema is not None:
            arguments.setdefault("categorical", self.schema.factors_in(changes["X"]))
        if "y" not in changes:
            arguments["y"] = self.y
        if self.labels is not None and _as_loss(arguments["loss"], arguments["model"]).target is not Target.NUMBERS:
            keeps_classes = "y" not in changes or (is_traced(changes["y"]) and self.score_shape != self.target.shape)
            arguments.setdefault("classes", self.classes if keeps_classes else None)
        return Risk(**arguments, _partial=self.partial)

    def split(self, fraction: float, *, key: Array | None = None) -> tuple[Risk, Risk]:
        """Two risks: on a random `fraction` of the rows, and on the rest. Each class is divided in that proportion."""
        return holdout.split(self, fraction, key)

    def evaluate(self, fit: Fit, metric: Metric | None = None) -> Any:
        """A metric of the fit on these rows, by default the mean loss: one number a lane, and NaN for a failed one."""
        return holdout.evaluate(self, fit, metric)

    def objective(self, params: Any) -> Any:
        """The value of the risk at these parameters."""
        risk, params = snapshot(self), self.checked_params("params", params)
        precision = risk.precision(params)
        return precision.run(_objective, risk.cast(precision), precision.cast(params, self.model.greedy))

    def checked_params(self, name: str, params: Any) -> Any:
        """The parameters as arrays, if they have this risk's shapes."""
        return risk_checks.checked_params(self, name, params)

    def precision(self, *others: Any) -> Precision:
        """The precision of a call on this risk and some other settings."""
        data = (self.X, self.target, self.weights, self.offset)
        return Precision.of(data, (self.model, self.loss, self.penalty, others), host=self.model.keeps_precision)

    def cast(self, precision: Precision) -> Risk:
        """The risk with its numbers in this precision."""
        kept: dict[str, Any] = {} if self.labels is None else {"labels": self.labels, "target": self.target}
        kept |= {} if self.takes_floats else {"X": self.X}
        return precision.cast(self._with(**dict.fromkeys(kept)))._with(**kept)

    def given_shares(self) -> Array | None:
        """`shares`, or None if they are equal."""
        return None if self.weights is None else self.shares()

    def frame(self) -> Frame:
        """The units in which the penalty applies."""
        return self.model.frame(self.X, self.score_target(), self.given_shares())

    def score_target(self) -> Array | None:
        """The model's scores in a perfect fit, if the loss is one of score - y."""
        if not self.loss.translates:
            return None
        return self.target if self.offset is None else self.target - self.offset

    def shares(self) -> Array:
        """The weights, scaled to sum to one."""
        if self.weights is None:
            return jnp.full(len(self.X), 1 / len(self.X), self.dtype)
        weights = self.weights / jax.lax.stop_gradient(jnp.max(self.weights))
        return weights / jnp.sum(weights)

    def coded_y(self) -> Array:
        """y as the loss takes it."""
        return coded(self.loss, self.target, self.score_shape, self.dtype)

    def scores(self, params: Any) -> Array:
        """The scores of the rows. A row of weight 0 whose loss is not finite gets a harmless one."""
        scores = self.model(params, self.X) + (0 if self.offset is None else self.offset)
        if self.weights is None:
            return scores
        finite = jnp.isfinite(self.loss(scores, self.coded_y()))
        harmless = by_row(self.weights > 0, finite) | finite
        typical = jax.lax.stop_gradient(row_at(scores, jnp.argmax(self.weights)))
        return jnp.where(by_row(harmless, scores), scores, typical)

    def mean_loss(self, scores: Array) -> Array:
        values = self.loss(scores, self.coded_y())
        return jnp.sum(by_row(self.shares(), values) * values)

    def penalty_at(self, params: Any) -> Array | float:
        if self.penalty is None:
            return 0.0
        if self.model.greedy:  # in an ensemble the penalty is that of each member's own fit
            return 0.0 if self.model.default_penalty is None else self.penalty(params)
        if self.model.has_kernel:
            return self.strength / 2 * self.model.squared_norm(params, self.X)  # type: ignore[attr-defined]
        leaves = jax.tree.leaves(self.model.fold(params, self.frame().inverse))
        flags = jax.tree.leaves(self.model.penalised(params))
        return sum(self.penalty(leaf) for leaf, flag in zip(leaves, flags, strict=True) if flag)

    def __repr__(self) -> str:
        if not hasattr(self.X, "shape"):
            return super().__repr__()
        given = [f"{name}=..." for name in ("weights", "offset") if getattr(self, name) is not None]
        parts = [f"{name}={getattr(self, name)!r}" for name in ("model", "loss", "penalty")]
        return f"Risk({' x '.join(map(str, self.X.shape))}, {', '.join(parts + given)})"


@jax.jit
def _objective(risk: Risk, params: Any) -> Array:
    with jax.default_matmul_precision("highest"):
        return risk.mean_loss(risk.scores(params)) + risk.penalty_at(params)


def _as_loss(loss: Any, model: Model) -> Loss:
    return model.default_loss() if loss is None else as_loss(loss)
