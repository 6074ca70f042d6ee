"""Least squares on tall data: a few rows that stand in for many.

A linear model with the squared loss sees [X, y] only through its means and covariances, whatever the penalty, and
standardised or not. A fold's are the whole data's less those of its own rows. Any rows that have the same means and
covariances pose the same problem, and one more row than there are columns is enough.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxerm.core.arrays import by_row
from jaxerm.core.platform import accelerated
from jaxerm.problem.fit import Fit
from jaxerm.problem.holdout import row_weights
from jaxerm.problem.prediction import apply_model
from jaxerm.problem.prepared import least_size
from jaxerm.problem.risk import Risk

_WORTHWHILE = 2**13  # entries of X below which nothing is saved
_CONDITION = {4: 1e4, 8: 1e7}  # of the covariances, by the bytes of their sums, whose accuracy loses this factor
_STRIP = 2**19  # entries copied at a time, which stay in the cache
_LARGE = 2**19  # entries of X from which a call with no folds gains by it
_NARROW = 600  # columns. With more, one sparse fit costs less than their Gram matrix.


def is_worth_condensing(risk: Risk, lams: Any) -> bool:
    """Whether one fit, or with `lams` a path, is quicker on stand-ins, if there are any."""
    needs_gram = lams is not None or risk.penalty is None or risk.penalty.quadratic
    pays = risk.X.size >= _LARGE and (needs_gram or risk.X.shape[1] <= _NARROW) and not accelerated()
    return pays and _is_least_squares(risk)


def _is_least_squares(risk: Risk) -> bool:
    return risk.model.linear and risk.loss.quadratic and isinstance(risk.X, np.ndarray)


def stand_ins(risk: Risk, folds: np.ndarray | None, allowed: bool) -> Callable[[int], Risk | None]:
    """A function from a fold to a small risk with the objective of all other rows, or to None if there is none.

    `folds` holds each row's, from 0. Fold -1 is no fold.
    """
    if not (allowed and _is_least_squares(risk)):
        return lambda fold: None
    rows, width = len(risk.X), risk.X.shape[1] + risk.outputs
    if rows < 4 * width or risk.X.size < _WORTHWHILE:
        return lambda fold: None
    ids = np.full(rows, -2) if folds is None else folds
    for dtype in dict.fromkeys([risk.precision().dtype, np.dtype(float)]):  # float32 sums are quicker, and often do
        make, held = _condensed(risk, ids, dtype)
        if (whole := make(-1)) is not None:
            break
    ready = {-1: whole} | {fold: make(fold) for fold in held}
    return lambda fold: ready.pop(fold) if fold in ready else make(fold)


def _condensed(risk: Risk, ids: np.ndarray, dtype: np.dtype) -> tuple[Callable[[int], Risk | None], list[int]]:
    """A function from a fold to its stand-in, and the folds whose sums it holds."""
    width, counted = risk.X.shape[1] + risk.outputs, np.flatnonzero(row_weights(risk))
    with np.errstate(all="ignore"):  # the solve reports what is not finite
        centre = np.mean(_table(risk, counted[:: 1 + len(counted) // 256], np.zeros(1 + width)), axis=0).astype(dtype)
        centre[0] = 0
        # BLAS threads spin for a while after each product, and would slow the solves. So as many folds as the memory
        # of X would hold are made before any solve starts.
        own = {fold: _gram(risk, ids == fold, centre) for fold in range(min(ids.max() + 1, len(ids) // width))}
        whole = _gram(risk, ~np.isin(ids, list(own)), centre) + sum(own.values())

    @np.errstate(all="ignore")
    def make(fold: int) -> Risk | None:
        left = whole - (own.pop(fold) if fold in own else _gram(risk, ids == fold, centre))
        # The subtraction errs in proportion to the whole data's sums, so conditioning is judged in their units.
        return _stand_in(risk, left, centre, units=np.sqrt(np.diagonal(whole)))

    return make, list(own)


def _stand_in(risk: Risk, gram: np.ndarray, centre: np.ndarray, units: np.ndarray) -> Risk | None:
    """The risk on a few rows with this Gram matrix's moments, or None if rounding would change the answer."""
    underflows = np.min(units**2) < gram[0, 0] * least_size(centre.dtype) ** 2
    if underflows or (factor := _sound_factor(gram / np.outer(units, units), _CONDITION[centre.itemsize])) is None:
        return None
    factor = factor * units[None] / np.sqrt(gram[0, 0])  # its first row holds the means, and the rest are centred
    mean, spread, dtype = factor[0, 1:] + centre[1:], factor[1:, 1:], risk.precision().dtype
    if np.any(abs(mean) * np.finfo(dtype).eps ** 0.25 > np.linalg.norm(spread, axis=0)):
        return None  # adding the mean back would round the spread away
    X, y = np.split((mean[None] + _balanced(spread)).astype(dtype), [risk.X.shape[1]], axis=1)
    y = y.reshape(len(y), *risk.target.shape[1:])
    return risk._with(X=X, target=y, weights=None, offset=None if risk.offset is None else np.zeros_like(y))


def on_own_rows(fit: Fit, risk: Risk) -> Fit:
    """A fit to stand-ins as one to the risk's own rows. Only the dual, which has an entry a row, differs."""
    lanes = np.ndim(fit.code)
    if fit.dual is None or fit.dual.shape[lanes:] == risk.score_shape:
        return fit
    scores = apply_model(fit.model, fit.params, fit.anchor, risk.X, lanes).astype(fit.dual.dtype, copy=False)
    weights = row_weights(risk)
    dual = np.subtract(np.asarray(risk.score_target()), scores, out=scores)
    dual *= by_row(weights / weights.sum(dtype=float), risk.target)
    return fit._with(dual=dual)


def _table(risk: Risk, rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Some rows of [1, X, y - offset] - centre, in the precision of the centre."""
    table, columns = np.empty((len(rows), len(centre)), centre.dtype), slice(1, 1 + risk.X.shape[1])
    table[:, 0] = 1
    at = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows  # a slice spares a copy
    np.subtract(risk.X[at], centre[columns], out=table[:, columns])
    y = risk.target[at].astype(float) - (0 if risk.offset is None else risk.offset[at])
    table[:, columns.stop :] = y.reshape(len(rows), -1) - centre[columns.stop :]
    return table


def _gram(risk: Risk, chosen: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The weighted Gram matrix of the chosen rows of `_table`. NumPy, unlike XLA, has a symmetric product."""
    rows, gram = np.flatnonzero(chosen), np.zeros((len(centre),) * 2)
    height = max(min(_STRIP // len(centre), 4096), 4 * len(centre))  # a long float32 sum would drift
    heaviest = 1.0 if risk.weights is None else float(risk.weights.max())
    for start in range(0, len(rows), height):
        table = _table(risk, strip := rows[start : start + height], centre)
        if risk.weights is not None:
            table *= np.sqrt(risk.weights[strip] / heaviest).astype(table.dtype)[:, None]
        gram += table.T @ table
    return gram


def _sound_factor(gram: np.ndarray, condition: float) -> np.ndarray | None:
    """The upper Cholesky factor, unless the matrix is too near to singular."""
    from scipy.linalg.lapack import dpocon  # slow to import

    try:
        factor = np.linalg.cholesky(gram).T
    except np.linalg.LinAlgError:
        return None
    return factor if np.isfinite(factor).all() and dpocon(factor, 1.0)[0] * condition > 1 else None


def _balanced(spread: np.ndarray) -> np.ndarray:
    """One more row than `spread` has, with mean 0 and covariance spread' spread: a reflection of it, rescaled."""
    root, total = np.sqrt(len(spread) + 1), spread.sum(axis=0)
    return np.concatenate([total[None], root * spread - total[None] / (root - 1)])
