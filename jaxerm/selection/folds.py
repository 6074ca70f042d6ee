"""Dividing rows into folds."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxerm.core.arrays import is_traced, namespace
from jaxerm.core.component import brief
from jaxerm.data.checks import as_values, on_host
from jaxerm.problem.holdout import row_weights, shuffled_rows
from jaxerm.problem.risk import Risk


class Folds(NamedTuple):
    ids: Any  # the fold of each row, from 0
    names: np.ndarray  # what the user calls each fold
    weights: Any  # of the rows, when they are held out
    loo: bool

    @property
    def total(self) -> int:
        return len(self.names)

    def masses(self) -> Any:
        """The held-out weight of each fold."""
        xp = namespace(self.ids, self.weights)
        size = {"minlength" if xp is np else "length": self.total}
        return xp.bincount(self.ids, self.weights.astype(float), **size)

    def name(self, fold: Any) -> str:
        return f"{'row' if self.loo else 'fold'} {self.names.tolist()[fold]!r}"


def make_folds(risk: Risk, folds: Any, key: Array | None, stratify: bool | None) -> Folds:
    """The folds that a count, one id a row, or "loo" stands for."""
    rows, weights = len(risk.target), on_host(row_weights(risk))
    if stratify and risk.labels is None:
        raise ValueError(f"stratify=True needs classes, but loss={risk.loss!r} takes numbers. Pass one fold id a row.")
    if isinstance(folds, str) and folds == "loo":
        _check_count(2, weights)
        made = Folds(np.arange(rows), np.arange(rows), weights, loo=True)
    elif isinstance(folds, numbers.Integral):
        count = int(folds)
        _check_count(count, weights)
        order = shuffled_rows(risk, key, risk.labels is not None if stratify is None else stratify)
        made = Folds(namespace(order).argsort(order) % count, np.arange(count), weights, loo=False)
    else:
        made = _given(folds, weights)
    if risk.labels is not None and not is_traced(made.ids, risk.target, risk.weights, risk.labels):
        _check_classes(on_host(risk._with(X=None)), made)
    return made


def _check_count(count: int, weights: Any) -> None:
    rows = len(weights) if is_traced(weights) else np.count_nonzero(weights)
    if count < 2:
        raise ValueError(f"folds must be at least 2, so that some rows are left to fit, but is {count}.")
    if count > rows:
        which = " of positive weight" if rows < len(weights) else ""
        raise ValueError(f"There are more folds ({count}) than rows{which} ({rows}). Use fewer folds, or more rows.")


def _given(folds: Any, weights: Any) -> Folds:
    if is_traced(folds):
        raise ValueError("folds is traced, so they cannot be counted. Close over it, or pass a count and a traced key.")
    ids = np.asarray(as_values("folds", folds))
    if ids.shape != weights.shape:
        found = f"has shape {ids.shape}" if ids.ndim else f"is {folds!r}"
        raise ValueError(f'folds must be a count, "loo", or one fold id for each of {len(weights)} rows, but {found}.')
    missing = [row for row, name in enumerate(ids) if name is None or name != name] if ids.dtype.kind in "fO" else []
    if missing:
        raise ValueError(f"folds has a missing id at row {missing[0]}. Give every row a fold.")
    names, ids = np.unique(ids, return_inverse=True)
    if len(names) < 2:
        raise ValueError("folds puts every row in one fold, which leaves none to fit. Use at least 2 different ids.")
    made = Folds(ids, names, weights, loo=False)
    if not is_traced(weights) and not (masses := made.masses()).all():
        raise ValueError(f"{made.name(masses.argmin())} is empty: all its rows have weight 0. Merge it with another.")
    return made


def _check_classes(risk: Risk, folds: Folds) -> None:
    """A class whose rows all lie in one fold is missing when that fold is held out."""
    counted = row_weights(risk) > 0
    ids = folds.ids[counted]
    for column in risk.target[counted].reshape(len(ids), -1).T:
        for code, label in enumerate(risk.classes.tolist()):
            if len(own := ids[column == code]) and own.min() == own.max():
                raise ValueError(
                    f"Class {brief(label)} is missing from the training rows when {folds.name(own[0])} is held out. "
                    "Spread its rows over two folds or more, or drop or merge the class."
                )
