"""Weighted measures of predictions, called as `metric(y, prediction, weights=None)`.

NumPy input gives a NumPy scalar in its own precision, and JAX input a JAX scalar. Input that makes no sense is a
ValueError, or NaN when it is traced. Rows of weight 0 are inert, and a NaN on any other row makes the metric NaN.
So does a label that a failed fit predicts: NaN, None, or the least integer of its type.
"""

import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxerm.core.arrays import by_row, is_traced
from jaxerm.core.component import Component
from jaxerm.families import Family
from jaxerm.losses import Loss, Target, as_loss

Values = Any  # a NumPy or a JAX array


class Reads(enum.Enum):
    """Which of a fit's predictions a metric takes."""

    MEAN = enum.auto()  # loss.mean(score), with y coded as for the loss
    LABEL = enum.auto()  # class indices, or NaN for a failed fit, with y as class indices
    PROBABILITIES = enum.auto()  # (n, k), or (n,) for the positive class, with y as class indices
    SCORE = enum.auto()  # the raw score, with y coded as for the loss


class _Rows:
    """The arrays of one call, all NumPy or all JAX. This is where rows of weight 0 are made inert."""

    def __init__(self, y: Values, prediction: Values, weights: Values, missing: Values, xp: Any) -> None:
        self.xp, self.valid, self.complete = xp, True, True
        self.absent, self.counted_row = weights == 0, xp.argmax(weights)
        self.require(xp.isfinite(weights) & (weights >= 0), "weights must be finite and at least 0")
        self.require(weights.max() > 0, "weights must not all be 0")
        self.shares = weights / weights.sum()
        self.y, self.prediction = self._mend(y), self._mend(prediction)
        self.complete = (self.y == self.y).all() & (self.prediction == self.prediction).all()
        self.complete &= ~(missing & ~by_row(self.absent, missing)).any()

    def _mend(self, values: Values) -> Values:
        """Absent rows keep their finite values, on which the derivative in their weight depends."""
        xp, absent = self.xp, by_row(self.absent, values)
        usable = xp.isfinite(values) if values.dtype.kind == "f" else values == values
        spare = xp.where(usable, values, values[self.counted_row[None]])
        return xp.where(absent, spare if xp is np else jax.lax.stop_gradient(spare), values)

    def mean(self, values: Values) -> Values:
        """The weighted mean of each column."""
        values = self.xp.where(by_row(self.absent, values) & ~self.xp.isfinite(values), 0, values)
        return (by_row(self.shares, values) * values).sum(axis=0)

    def require(self, holds: Values, message: str) -> None:
        """Raise unless `holds` on all counted rows. If that is not known yet, or a NaN is to blame, give NaN."""
        holds = holds | self.xp.logical_not(self.complete)
        if holds.ndim:
            holds = holds | by_row(self.absent, holds)
        if is_traced(holds):
            self.valid = self.valid & holds.all()
        elif not np.all(holds):
            place = f"; the first bad row is {np.argwhere(~np.asarray(holds))[0, 0]}" if holds.ndim else ""
            raise ValueError(f"{message}{place}.")

    def require_probabilities(self) -> None:
        chances = self.prediction
        self.require((chances >= 0) & (chances <= 1), "prediction must be probabilities, from 0 to 1")
        if chances.ndim > self.y.ndim:
            self.require(abs(chances.sum(axis=1) - 1) < 1e-2, "prediction must be probabilities that sum to 1 in a row")

    def classes(self, count: int) -> Values:
        """y as class indices: as it is if it holds only such indices, and otherwise by the order of its labels."""
        xp, labels = self.xp, self.y.ravel()  # absent rows too show which classes there are
        numeric = labels.dtype.kind in "biuf"
        indexed = ((labels >= 0) & (labels < count) & (labels % 1 == 0)).all() if numeric else False
        ordered = xp.sort(labels)
        ranks = xp.cumsum(ordered != xp.concatenate([ordered[:1], ordered[:-1]]))
        self.require(
            indexed | (ranks[-1] == count - 1),
            f"y must hold exactly {count} different labels, or class indices below {count}",
        )
        ranked = ranks[xp.searchsorted(ordered, self.y)]
        return xp.where(indexed, self.y, ranked).astype(int) if numeric else ranked


class Metric(Component):
    """One number for a set of predictions. A subclass writes `_measure`, and says what it `reads` and `suits`."""

    lower_is_better = True
    reads = Reads.MEAN

    @property
    def has_slope(self) -> bool:
        """Whether it changes when a score changes a little, so that a gradient can improve it."""
        return self.reads is not Reads.LABEL

    def suits(self, loss: Loss) -> bool:
        """Whether it can judge a fit made with this loss."""
        return (loss.target is Target.NUMBERS) == (self.reads is Reads.MEAN)

    def __call__(self, y: Values, prediction: Values, weights: Values = None) -> Values:
        given = (y, prediction) if weights is None else (y, prediction, weights)
        on_jax = any(isinstance(value, jax.Array) for value in (*given, *jax.tree.leaves(self)))
        arrays = [value if isinstance(value, jax.Array) else np.asarray(value) for value in given]
        self._check_shapes(*arrays)
        if self.reads is not Reads.LABEL and _is_text(arrays[1]):
            raise ValueError(f"{self!r} takes numbers as its prediction, but was given text.")
        if on_jax and any(array.dtype.kind in "USO" for array in arrays):
            arrays, on_jax = [np.asarray(array) for array in arrays], False  # JAX cannot hold such labels
        xp: Any = jnp if on_jax else np
        missing = _missing_labels(arrays[1]) if self.reads is Reads.LABEL else np.False_  # before JAX narrows an int64
        y, prediction, *rest = (xp.asarray(array) for array in arrays)
        inexact = [array for array in (y, prediction) if xp.issubdtype(array.dtype, xp.floating)]
        dtype = xp.result_type(*inexact, xp.float32) if inexact else xp.result_type(float)
        weights = rest[0].astype(dtype) if rest else xp.ones(len(y), dtype)
        with np.errstate(all="ignore"):
            rows = _Rows(y, prediction, weights, missing, xp)
            value = self._measure(rows) if on_jax or rows.complete else np.nan
        return xp.where(rows.valid & rows.complete, value, xp.nan).astype(dtype)[()]

    def _measure(self, rows: _Rows) -> Values:
        raise NotImplementedError

    def _shapes_fit(self, y: Values, prediction: Values) -> bool:
        return y.shape == prediction.shape

    def _check_shapes(self, y: Values, prediction: Values, weights: Values = None) -> None:
        if y.ndim not in (1, 2) or y.size == 0:
            raise ValueError(f"y must have shape (n,) or (n, k) and not be empty, but has shape {y.shape}.")
        if not self._shapes_fit(y, prediction):
            raise ValueError(
                f"{self!r} cannot compare y of shape {y.shape} with a prediction of shape {prediction.shape}. "
                "Nothing is broadcast."
            )
        if weights is not None and weights.shape != y.shape[:1]:
            raise ValueError(f"weights must have shape {y.shape[:1]}, one for each row, but has shape {weights.shape}.")


def _is_text(labels: Values) -> bool:
    kind = labels.dtype.kind
    return kind in "UST" or (kind == "O" and any(isinstance(label, str) for label in labels.flat))


def _missing_labels(labels: Values) -> Values:
    """Where a failed fit has put what stands for NaN among labels that are not floats."""
    if labels.dtype.kind == "i":
        return labels == np.iinfo(labels.dtype).min
    return np.equal(labels, np.array(None)) if labels.dtype.kind == "O" else np.False_


def _has_a_column_a_class(y: Values, prediction: Values) -> bool:
    return y.ndim == 1 and prediction.ndim == 2 and len(prediction) == len(y) and prediction.shape[1] > 1


def _numbers(rows: _Rows) -> tuple[Values, Values]:
    """y and the prediction as floats, whose difference neither wraps round nor is a boolean's."""
    return rows.y.astype(rows.shares.dtype), rows.prediction.astype(rows.shares.dtype)


class SquaredError(Metric):
    """The mean of (prediction - y)^2, averaged over targets.

    >>> float(squared_error([0.0, 0.0], [1.0, 3.0], weights=[3, 1]))
    3.0
    """

    def _measure(self, rows: _Rows) -> Values:
        y, prediction = _numbers(rows)
        return rows.mean((prediction - y) ** 2).mean()


class AbsoluteError(Metric):
    """The mean of |prediction - y|, averaged over targets."""

    def _measure(self, rows: _Rows) -> Values:
        y, prediction = _numbers(rows)
        return rows.mean(abs(prediction - y)).mean()


class R2(Metric):
    """1 - (mean squared error) / (variance of y), averaged over targets. It is NaN for a constant y."""

    lower_is_better = False

    def _measure(self, rows: _Rows) -> Values:
        y, prediction = _numbers(rows)
        shifted = y - y[rows.counted_row][None]  # so that a constant has a variance of exactly 0
        variance = rows.mean((shifted - rows.mean(shifted)[None]) ** 2)
        return rows.xp.where(variance > 0, 1 - rows.mean((prediction - y) ** 2) / variance, np.nan).mean()


def _matches(rows: _Rows) -> Values:
    y, labels = rows.y, rows.prediction
    if _is_text(y) != _is_text(labels):
        raise ValueError("One of y and prediction is text and the other is not, so no label could match.")
    if y.dtype.kind in "biuf" and labels.dtype.kind == "f":
        whole = (labels % 1 == 0) | (y % 1 != 0).any()
        rows.require(whole, "prediction must be labels like those of y, and not scores or probabilities")
    return y == labels


class ZeroOne(Metric):
    """The share of labels that are wrong.

    >>> float(zero_one(["a", "b", "b", "c"], ["a", "b", "c", "c"]))
    0.25
    """

    reads = Reads.LABEL

    def _measure(self, rows: _Rows) -> Values:
        return rows.mean(~_matches(rows)).mean()


class Accuracy(Metric):
    """The share of labels that are right."""

    lower_is_better = False
    reads = Reads.LABEL

    def _measure(self, rows: _Rows) -> Values:
        return 1 - ZeroOne()._measure(rows)


class LogLoss(Metric):
    """The mean of -log(probability of the true class). Nothing is clipped: a sure and wrong row makes it infinite.

    The prediction has a column for each class in sorted order, or is the probability of the last of two.

    >>> round(float(log_loss(["no", "yes"], [0.5, 0.5])), 4)
    0.6931
    """

    reads = Reads.PROBABILITIES

    def _shapes_fit(self, y: Values, prediction: Values) -> bool:
        return y.shape == prediction.shape or _has_a_column_a_class(y, prediction)

    def _measure(self, rows: _Rows) -> Values:
        rows.require_probabilities()
        xp, chances = rows.xp, rows.prediction.astype(rows.shares.dtype)
        if chances.ndim > rows.y.ndim:
            logs = xp.log(xp.take_along_axis(chances, rows.classes(chances.shape[1])[:, None], axis=1))
        else:
            positive = rows.classes(2) == 1
            logs = xp.log(xp.where(positive, chances, 1)) + xp.log1p(-xp.where(positive, 0, chances))
        return rows.mean(-logs).mean()


class AUC(Metric):
    """The chance that a positive row scores above a negative one, with a tie as half. It is NaN for one class only.

    The prediction is anything that rises with the chance of the last of two labels, or both classes' probabilities.

    >>> float(auc([0, 0, 1, 1], [0.1, 0.5, 0.5, 0.9]))
    0.875
    """

    lower_is_better = has_slope = False
    reads = Reads.SCORE

    def suits(self, loss: Loss) -> bool:
        return loss.target in (Target.SIGNS, Target.BITS)

    def _shapes_fit(self, y: Values, prediction: Values) -> bool:
        return y.shape == prediction.shape or (_has_a_column_a_class(y, prediction) and prediction.shape[1] == 2)

    def _measure(self, rows: _Rows) -> Values:
        xp, scores, labels = rows.xp, rows.prediction, rows.y.reshape(len(rows.y), -1)
        if scores.ndim > rows.y.ndim:
            rows.require_probabilities()
            scores = scores[:, 1]
        ordered = xp.sort(xp.where(rows.absent[:, None], labels[rows.counted_row[None]], labels).ravel())
        rows.require((labels == ordered[0]) | (labels == ordered[-1]), "y must be one of two labels for auc")
        columns = zip((labels == ordered[-1]).T, scores.reshape(labels.shape).T, strict=True)
        return xp.stack([self._area(positive, score, rows.shares, xp) for positive, score in columns]).mean()

    def _area(self, positive: Values, score: Values, shares: Values, xp: Any) -> Values:
        order = xp.argsort(score)
        score, ups, downs = score[order], (shares * positive)[order], (shares * ~positive)[order]
        below = xp.cumsum(xp.concatenate([xp.zeros(1), downs]))  # in the widest type, since a running sum drifts
        beaten = below[xp.searchsorted(score, score, side="left")] + below[xp.searchsorted(score, score, side="right")]
        return (ups * beaten).sum() / (2 * below[-1] * ups.sum(dtype=below.dtype))


@jax.jit
def _prices(metric: "_LossMetric", prediction: Values, y: Values) -> Values:
    return metric._price(prediction, y)


class _LossMetric(Metric):
    """The weighted mean of something that a loss computes, summed over targets as the loss is."""

    @property
    def _loss(self) -> Loss:
        raise NotImplementedError

    def _price(self, prediction: Values, y: Values) -> Values:
        raise NotImplementedError

    def suits(self, loss: Loss) -> bool:
        return loss.target is self._loss.target

    def _shapes_fit(self, y: Values, prediction: Values) -> bool:
        return (
            _has_a_column_a_class(y, prediction) if self._loss.target is Target.INDICES else y.shape == prediction.shape
        )

    def _measure(self, rows: _Rows) -> Values:
        y, prediction = _numbers(rows)
        for condition in (*self._loss.conditions(), *self._loss.target_conditions(y)):
            rows.require(condition.holds, f"{condition.name} must be {condition.requirement}")
        if prediction.ndim > y.ndim:
            rows.require(y < prediction.shape[1], f"y must be below {prediction.shape[1]}, the number of classes")
        if rows.xp is jnp:
            return rows.mean(_prices(self, prediction, y)).sum()
        # JAX remembers the precision that it gave an array, so it gets views. A user's function is traced out here.
        metric = jax.tree.map(lambda leaf: np.asarray(leaf).view(), self)
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return rows.mean(np.asarray(_prices(metric, prediction, y))).sum()


class MeanLoss(_LossMetric):
    """The mean of loss(score, y), from the raw score and y as the loss codes it: the objective without its penalty.

    >>> from jaxerm.losses import Huber
    >>> float(MeanLoss(Huber(1.0))([0.0, 0.0], [1.0, 4.0]))
    2.0
    """

    loss: Loss

    reads = Reads.SCORE

    def __post_init__(self) -> None:
        self._set(loss=as_loss(self.loss))

    @property
    def _loss(self) -> Loss:
        return self.loss

    def _price(self, prediction: Values, y: Values) -> Values:
        return self.loss(prediction, y)


class Deviance(_LossMetric):
    """The mean unit deviance of predicted means. The family's link plays no part, so any fit of the mean can be judged.

    >>> from jaxerm.families import Poisson
    >>> float(Deviance(Poisson())([0.0, 3.0], [1.0, 3.0]))
    1.0
    """

    family: Family

    def __post_init__(self) -> None:
        if not isinstance(self.family, Family) or not self.family.has_floor:
            raise ValueError(
                f"family={self.family!r} has no deviance. Pass a named family, such as families.Poisson(), "
                "or use metrics.MeanLoss."
            )

    @property
    def _loss(self) -> Loss:
        return self.family

    def _measure(self, rows: _Rows) -> Values:
        if self.family.target is not Target.NUMBERS:
            rows.require_probabilities()
        return super()._measure(rows)

    def _price(self, prediction: Values, y: Values) -> Values:
        return self.family.deviance_of_mean(prediction, y)


squared_error = SquaredError()
absolute_error = AbsoluteError()
r2 = R2()
zero_one = ZeroOne()
accuracy = Accuracy()
log_loss = LogLoss()
auc = AUC()
deviance = Deviance
