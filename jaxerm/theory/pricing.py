"""The loss of each row, under a fit or any function from X to scores."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm import Fit, Risk
from jaxerm.losses import Hinge, Loss, Target, ZeroOne

type Predictor = Fit | Callable[[Array], Array]


def row_losses(predictor: Predictor, loss: Loss, X: Array, y: Array, classes: Any = None) -> Array:
    """The rows are along a last axis, after a fit's lanes. `classes` are those that a function's scores stand for."""
    counts_errors = loss == ZeroOne()
    if isinstance(predictor, Fit):
        scores, lanes, classes = _scores(predictor, loss, X), jnp.shape(predictor.failed), predictor.classes
    elif callable(predictor):
        scores, lanes = jnp.asarray(predictor(X), float), ()
    else:
        raise ValueError(f"fit must be a Fit or a function from X to scores, but is a {type(predictor).__name__}.")

    each = scores.ndim > len(lanes) + y.ndim  # a score for each class
    if loss.target is not Target.NUMBERS and classes is None:
        classes = (
            np.arange(scores.shape[-1]) if each else jnp.where(jnp.any(y == -1), jnp.array([-1, 1]), jnp.arange(2))
        )
    rows = _as_risk(y, Hinge() if counts_errors else loss, classes)  # ZeroOne alone takes only two classes
    if scores.shape != (*lanes, *rows.score_shape):
        raise ValueError(f"The scores have shape {scores.shape}, but loss={loss!r} needs {rows.score_shape}.")

    spread = lambda values: jnp.broadcast_to(values, (*lanes, *values.shape))
    by_row = lambda values: values.reshape(*lanes, len(y), -1).sum(axis=-1)
    if counts_errors and isinstance(predictor, Fit):  # under some links the classes do not meet at score 0
        losses = predictor.predict(X) != spread(y)
    elif counts_errors and each:
        losses = scores.argmax(axis=-1) != rows.target
    else:
        losses = loss(scores, spread(rows.coded_y()))
    unknown = by_row(jnp.isnan(scores)) + by_row(spread((rows.target < 0) & (rows.classes is not None)))
    return jnp.where(unknown, jnp.nan, by_row(losses))


def _scores(fit: Fit, loss: Loss, X: Array) -> Array:
    if (fit.classes is None) != (loss.target is Target.NUMBERS):
        kinds = ("labels", "numbers") if fit.classes is None else ("numbers", "labels")
        raise ValueError("loss={!r} takes {}, but the fit predicts {}. Leave out `loss`.".format(loss, *kinds))
    return jnp.asarray(fit.predict(X) if loss.translates else fit.decision_function(X))


def _as_risk(y: Array, loss: Loss, classes: Any) -> Risk:
    """A risk that checks and codes y, which need not hold every class."""
    blank = np.zeros((len(y), 1), jnp.result_type(float))
    if loss.target is Target.NUMBERS:
        return Risk(blank, y, loss=loss)
    classes = classes[(0,) * (classes.ndim - 1)]  # lanes may each have a copy
    labels = jnp.broadcast_to(classes[:, None], (len(classes), y.shape[1])) if y.ndim > 1 else classes
    return Risk(np.zeros((len(classes), 1)), labels, loss=loss, classes=classes).on_rows(blank, y)
