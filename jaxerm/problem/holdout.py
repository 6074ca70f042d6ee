"""Holding rows out, and judging a fit on them."""

import functools
import numbers
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.arrays import by_row, index, is_traced, namespace, over_lanes, without_nan
from jaxerm.data.checks import checked_key, on_host
from jaxerm.data.meshes import is_split
from jaxerm.data.precision import Precision, snapshot
from jaxerm.families.links import Identity
from jaxerm.losses.base import Loss, Target
from jaxerm.metrics import MeanLoss, Metric, Reads
from jaxerm.problem.classes import coded, means, winners
from jaxerm.problem.fit import Fit
from jaxerm.problem.status import Status

if TYPE_CHECKING:
    from jaxerm.problem.risk import Risk


def split(risk: "Risk", fraction: float, key: Array | None = None) -> "tuple[Risk, Risk]":
    """Two risks: on a random `fraction` of the rows, and on the rest. Each class is divided in that proportion.

    >>> train, test = split(erm.Risk(np.eye(10), np.arange(10.0)), 0.8)
    >>> len(train.y), len(test.y)
    (8, 2)
    """
    rows = len(risk.target)
    if is_split(risk.X):
        raise ValueError(
            "Splitting would move sharded rows between devices. Split the risk first, then shard each part."
        )
    if not isinstance(fraction, numbers.Real) or not 0 < float(fraction) < 1:
        raise ValueError(
            f"fraction must be a plain number between 0 and 1, the first part's share, but is {fraction!r}."
        )
    size = round(fraction * rows)
    if size in (0, rows):
        raise ValueError(f"fraction={fraction} of {rows} rows leaves one part empty. Move it nearer to 0.5.")
    order = shuffled_rows(risk, key, stratify=risk.labels is not None)
    first = np.diff((np.arange(rows + 1) * size + rows // 2) // rows) > 0  # evenly spread, so every class has its share
    xp = namespace(order)
    return take_rows(risk, xp.sort(order[first])), take_rows(risk, xp.sort(order[~first]))


def shuffled_rows(risk: "Risk", key: Array | None, stratify: bool) -> Any:
    """The rows in a random order, class by class if `stratify`. Rows of weight 0 come last, and move no other."""
    rows = len(risk.target)
    with jax.ensure_compile_time_eval():
        noise = jax.random.bits(checked_key(key), (rows,), jnp.uint32)
    classes = risk.target.reshape(rows, -1).T if stratify else ()
    noise, weights, classes = on_host((noise, row_weights(risk), classes))
    xp, counted = namespace(noise, weights, classes), weights > 0
    return xp.lexsort((xp.asarray(noise)[xp.cumsum(counted) - 1], *classes, ~counted))


def row_weights(risk: "Risk") -> Any:
    """The weights, which are 1 if none were given."""
    return np.ones(len(risk.target)) if risk.weights is None else risk.weights


def take_rows(risk: "Risk", rows: Any) -> "Risk":
    """The risk on some rows. It keeps every class, even one that those rows lack."""

    def take(values: Any) -> Any:
        return jnp.asarray(values.view())[rows] if is_traced(rows) and isinstance(values, np.ndarray) else values[rows]

    columns = {name: getattr(risk, name) for name in ("X", "target", "weights", "offset")}
    return risk._with(**{name: take(values) for name, values in columns.items() if values is not None})


def padded(risk: "Risk", size: int) -> "Risk":
    """A concrete risk with rows of weight 0 added, up to this size."""
    rows, weights = len(risk.X), np.asarray(row_weights(risk), float)
    longer = take_rows(risk, np.minimum(np.arange(size), rows - 1)) if size > rows else risk
    return longer._with(weights=np.pad(weights, (0, size - rows)))


def evaluate(risk: "Risk", fit: Fit, metric: Metric | None = None) -> Any:
    """A metric of the fit on the risk's rows, with their weights and offset: by default the mean loss.

    A fit with leading axes gives one number a lane, and a failed lane gives NaN.

    >>> fit = erm.minimize(erm.Risk([[0.0], [1.0]], [0.0, 2.0]))
    >>> round(float(evaluate(erm.Risk([[2.0]], [7.0]), fit, erm.metrics.absolute_error)), 6)
    3.0
    """
    if not isinstance(fit, Fit):
        advice = " For a path pass path.fits." if hasattr(fit, "fits") else ""
        raise ValueError(f"fit must be a Fit, as minimize returns, but is a {type(fit).__name__}.{advice}")
    if (risk.labels is None) != (fit.labels is None) or (metric is None and not _same_scale(risk.loss, fit.loss)):
        raise ValueError(
            f"The fit was made with loss={fit.loss!r}, whose scores mean nothing to this risk's loss={risk.loss!r}. "
            "Give the risk the fit's loss."
        )
    metric = checked_metric(MeanLoss(risk.loss) if metric is None else metric, fit.loss)
    target = risk.target
    if risk.labels and fit.labels and len({None, risk.labels.known, fit.labels.known}) == 3:  # known, and different
        target = fit.labels.encode(risk.y)
    scores = row_scores(risk, fit)
    shape = scores.shape[np.ndim(fit.code) :][: 1 if fit._scores_each else None]
    if shape != target.shape:
        raise ValueError(f"y has shape {target.shape}, but the fit predicts {shape}. Nothing is broadcast.")
    return judge(metric, fit, target, scores, row_weights(risk))


def row_scores(risk: "Risk", fit: Fit) -> Any:
    """The fit's scores on the risk's rows. Those of a failed lane mean nothing, and the caller must mask them."""
    if is_traced(fit.params):  # NaN times a cotangent of zero would spoil the gradient of what all lanes share
        params, anchor = jax.tree.map(
            lambda leaf: leaf if leaf.dtype.kind in "iub" else without_nan(leaf), (fit.params, fit.anchor)
        )
        fit = fit._with(params=params, anchor=anchor)
    return fit.decision_function(risk.stored, offset=risk.offset)


def checked_metric(metric: Any, loss: Loss) -> Metric:
    """The metric, if it can judge fits made with this loss."""
    if not isinstance(metric, Metric):
        raise ValueError(
            f"metric must be a metric such as metrics.squared_error, but is {metric!r}. "
            "For a function of your own pass metrics.MeanLoss(function), or subclass metrics.Metric."
        )
    if not metric.suits(loss):
        choices = "squared_error or r2" if loss.target is Target.NUMBERS else "accuracy or log_loss"
        raise ValueError(
            f"metric={metric!r} cannot judge a fit made with loss={loss!r}. "
            f"Leave it out for the mean loss, or pass metrics.{choices}."
        )
    return snapshot(metric)


def spoil(fit: Fit, lanes: Any) -> Fit:
    """The fit with NaN in these lanes, as a failed solve leaves them under a transformation. They count as failed."""
    xp = namespace(fit.code, lanes)

    def blank(leaf: Any) -> Any:
        if leaf.dtype.kind in "iub":
            return leaf
        return leaf + by_row(xp.where(lanes, np.nan, 0).astype(leaf.dtype), leaf)

    answer = jax.tree.map(
        blank, {name: getattr(fit, name) for name in ("params", "anchor", "halves", "objective", "dual")}
    )
    code = xp.where(lanes & ~fit.failed, Status.INVALID_INPUT.value, fit.code).astype(fit.code.dtype)
    return fit._with(**answer, code=code)


def judge(metric: Metric, fit: Fit, target: Any, scores: Any, weights: Any, rowwise: bool = False) -> Any:
    """The metric of each lane's scores, or with `rowwise` of each row alone, along a last axis."""
    lanes, precision = np.ndim(fit.code), Precision.of((scores, target, weights), (metric, fit.loss))
    arguments = precision.cast((metric, fit.loss, target, scores, weights))
    values = precision.run(_judge, *arguments, fit.failed, lanes=lanes, rowwise=rowwise)
    if not precision.traced and not rowwise:
        for lane in np.argwhere(np.isnan(values) & ~np.asarray(fit.failed))[:1]:
            _explain(precision, *arguments, tuple(lane))
    return values


@functools.partial(jax.jit, static_argnames=["lanes", "rowwise"])
def _judge(
    metric: Metric, loss: Loss, target: Array, scores: Array, weights: Array, spoiled: Array, lanes: int, rowwise: bool
) -> Array:
    def measure(loss: Loss, scores: Array, spoiled: Array) -> Array:
        y, prediction = _as_read(metric, loss, target, scores)
        value = jax.vmap(metric)(y[:, None], prediction[:, None]) if rowwise else metric(y, prediction, weights)
        return value + jnp.where(spoiled, jnp.nan, 0)

    return over_lanes(measure, lanes)(loss, scores, spoiled)


@jax.jit
def _as_read(metric: Metric, loss: Loss, target: Array, scores: Array) -> tuple[Array, Array]:
    """y and the prediction, in the form that the metric reads."""
    each = scores.ndim > target.ndim
    if metric.reads is Reads.PROBABILITIES:
        return target, means(loss, scores, each)
    if metric.reads is not Reads.LABEL:
        y = coded(loss, target, scores.shape, scores.dtype)
        return y, scores if metric.reads is Reads.SCORE else loss.mean(scores)
    codes = winners(loss, scores, each)
    return target, jnp.where(codes < 0, jnp.nan, codes).astype(scores.dtype)


def _explain(
    precision: Precision, metric: Metric, loss: Loss, target: Any, scores: Any, weights: Any, lane: tuple[int, ...]
) -> None:
    """Compiled, a metric answers bad input with NaN. Called on NumPy arrays it raises, and says what is wrong."""
    y, prediction = precision.run(_as_read, metric, index(on_host(loss), lane), target, np.asarray(scores)[lane])
    on_host(metric)(*on_host((y, prediction, weights)))


def _same_scale(one: Loss, other: Loss) -> bool:
    """Whether the two losses read a score alike, as far as is known."""
    if one.target is not Target.NUMBERS or not (one.has_floor and other.has_floor):
        return True
    return type(getattr(one, "link", Identity())) is type(getattr(other, "link", Identity()))
