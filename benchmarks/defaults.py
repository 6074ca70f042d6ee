"""Times everyday calls at default settings against a peer's defaults, and ranks them from the worst ratio up.

Accuracy is not matched here: jaxerm's default tolerances are far tighter than its peers'.
"""

import argparse
import sys
import time
import warnings
from functools import cache

import jax.numpy as jnp
import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn import ensemble, kernel_approximation, linear_model, metrics, pipeline, preprocessing, svm, tree

import jaxerm as erm
from benchmarks import table
from benchmarks.isolate import Crashed, GaveUp, isolated, time_limit
from benchmarks.measure import median_time
from jaxerm import families, kernels, losses, models, penalties
from jaxerm.sklearn import Classifier, Regressor


class Table:
    """Correlated, skewed columns in units of their own, with a target of each kind."""

    def __init__(self, rows, columns):
        random = np.random.default_rng(1)
        plain = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1)) / 2
        self.X = np.exp(plain / 3) * random.uniform(1, 10, columns)
        self.Y = plain[:, :8] @ random.normal(size=(min(8, columns), 5)) / 2 + random.normal(size=(rows, 5))
        self.y, self.bits, self.classes = self.Y[:, 0].copy(), self.Y[:, 0] > 0, self.Y.argmax(axis=1)
        self.amounts, self.frame = np.exp(self.y / 3), pd.DataFrame(self.X).add_prefix("x")

    def fit(self, y=None, X=None, **settings):
        return erm.minimize(erm.Risk(self.X if X is None else X, self.y if y is None else y, **settings))


def _fits(rows, columns, peer, target="y", **settings):
    return (
        (rows, columns),
        lambda t: t.fit(getattr(t, target), **settings),
        lambda t: peer.fit(t.X, getattr(t, target)),
    )


def _after(prepare, call):
    """Times `call` alone."""
    prepared = cache(prepare)

    def timed(t):
        return call(prepared(t), t)

    timed.prepare = prepared
    return timed


def _resampled_lassos(t):
    for rows in np.random.default_rng(0).integers(len(t.y), size=(100, len(t.y))):
        linear_model.Lasso(0.05).fit(t.X[rows], t.y[rows])


_LASSO, _RIDGE, _RBF, _LOGIT = penalties.L1(0.05), penalties.L2(1e-3), kernels.RBF(0.01), losses.Logistic()
_NYSTROM = pipeline.make_pipeline(kernel_approximation.Nystroem(gamma=0.01, n_components=300), linear_model.Ridge(30))
CALLS = {
    "Least squares": _fits(50_000, 60, linear_model.LinearRegression()),
    "Ridge, wide": _fits(400, 8000, linear_model.Ridge(0.4), penalty=_RIDGE),
    "Lasso": _fits(30_000, 200, linear_model.Lasso(0.05), penalty=_LASSO),
    "Lasso, wide": _fits(300, 6000, linear_model.Lasso(0.05), penalty=_LASSO),
    "Lasso of 5 targets": _fits(3000, 300, linear_model.Lasso(0.05), "Y", penalty=_LASSO),
    "Group lasso of 5 targets": _fits(
        1000, 1000, linear_model.MultiTaskLasso(0.2), "Y", penalty=penalties.GroupLasso(0.2)
    ),
    "Non-negative least squares": _fits(
        5000, 200, linear_model.LinearRegression(positive=True), penalty=penalties.NonNegative()
    ),
    "Huber": _fits(30_000, 40, linear_model.HuberRegressor(), loss=losses.Huber()),
    "Gamma": _fits(
        30_000, 40, linear_model.GammaRegressor(alpha=1e-3), "amounts", loss=families.Gamma(), penalty=_RIDGE
    ),
    "Softmax": _fits(
        20_000, 60, linear_model.LogisticRegression(alpha=20), "classes", loss=families.Categorical(), penalty=_RIDGE
    ),
    "Logistic ridge, wide": _fits(
        500, 5000, linear_model.LogisticRegression(alpha=0.5), "bits", loss=_LOGIT, penalty=_RIDGE
    ),
    "Squared hinge": _fits(30_000, 60, svm.LinearSVC(C=1 / 30), "bits", loss=losses.SquaredHinge(), penalty=_RIDGE),
    "Support vector regression": _fits(
        4000, 10, svm.SVR(gamma=0.01, C=0.25),
        model=models.Kernel(_RBF), loss=losses.EpsilonInsensitive(0.1), penalty=_RIDGE,
    ),
    "Kernel ridge on 300 landmarks": _fits(
        30_000, 10, _NYSTROM, model=models.Kernel(_RBF, landmarks=300), penalty=_RIDGE
    ),
    "One tree": _fits(30_000, 15, tree.DecisionTreeRegressor(), model=models.Tree()),
    "Forest of 5 classes": _fits(
        3000, 30, ensemble.RandomForestClassifier(n_jobs=-1), "classes",
        model=models.Forest(), loss=families.Categorical(),
    ),
    "Boosting, few rows": _fits(3000, 50, ensemble.HistGradientBoostingRegressor(), model=models.Boosting()),
    "Lasso on JAX arrays": (
        (30_000, 200),
        _after(lambda t: jnp.asarray(t.X), lambda X, t: t.fit(X=X, penalty=_LASSO).objective.block_until_ready()),
        _after(lambda t: t.X.astype(np.float32), lambda X, t: linear_model.Lasso(0.05).fit(X, t.y)),
    ),
    "`Regressor` on a frame": (
        (200, 8), lambda t: Regressor().fit(t.frame, t.y), lambda t: linear_model.LinearRegression().fit(t.frame, t.y)
    ),
    "`Classifier` on a frame": (
        (20_000, 50),
        lambda t: Classifier().fit(t.frame, t.bits),
        lambda t: linear_model.LogisticRegression().fit(t.frame, t.bits),
    ),
    "`predict_proba`": (
        (100_000, 50),
        _after(lambda t: t.fit(t.bits, loss=_LOGIT), lambda fit, t: fit.predict_proba(t.X)),
        _after(lambda t: linear_model.LogisticRegression().fit(t.X, t.bits), lambda fit, t: fit.predict_proba(t.X)),
    ),
    "`predict`, one row": (
        (200, 8),
        _after(Table.fit, lambda fit, t: fit.predict(t.X[:1])),
        _after(lambda t: linear_model.LinearRegression().fit(t.X, t.y), lambda fit, t: fit.predict(t.X[:1])),
    ),
    "`cross_validate`, logistic, 10 strengths": (
        (4000, 50),
        lambda t: erm.cross_validate(erm.Risk(t.X, t.bits, loss=_LOGIT, penalty=_RIDGE), np.logspace(-4, 4, 10) / 4000),
        lambda t: linear_model.LogisticRegressionCV().fit(t.X, t.bits),
    ),
    "`cross_validate`, ridge, leave one out": (
        (3000, 200),
        lambda t: erm.cross_validate(erm.Risk(t.X, t.y, penalty=_RIDGE), np.logspace(-4, 2, 30), folds="loo"),
        lambda t: linear_model.RidgeCV(3000 * np.logspace(-4, 2, 30)).fit(t.X, t.y),
    ),
    "`bootstrap`, 100 lassos": (
        (2000, 50), lambda t: erm.bootstrap(erm.Risk(t.X, t.y, penalty=_LASSO), 100), _resampled_lassos
    ),
    "`summary` with its fit, logistic": (
        (30_000, 30),
        lambda t: erm.summary(risk := erm.Risk(t.X, t.bits, loss=families.Bernoulli()), erm.minimize(risk)),
        lambda t: sm.Logit(t.bits, sm.add_constant(t.X)).fit(disp=False).summary(),
    ),
    "`metrics.auc`": (
        (500_000, 1), lambda t: erm.metrics.auc(t.bits, t.X[:, 0]), lambda t: metrics.roc_auc_score(t.bits, t.X[:, 0])
    ),
    "`kernels.gram`": (
        (3000, 30), lambda t: kernels.gram(_RBF, t.X), lambda t: metrics.pairwise.rbf_kernel(t.X, gamma=0.01)
    ),
    "`features.polynomial`": (
        (20_000, 20),
        lambda t: erm.features.polynomial(t.X),
        lambda t: preprocessing.PolynomialFeatures().fit_transform(t.X),
    ),
}  # fmt: skip

FIXED_ROWS = ["`kernels.gram`"]  # more would not fit in memory, or would go unused
FIXED_COLUMNS = ["`features.polynomial`", "`metrics.auc`"]
PEER_SECONDS = 10  # a peer that needs longer is stopped, and the ratio is then a lower bound


def side(title, shape, ours):
    """The time of one side's first call, and its warm time."""
    data, call = Table(*shape), CALLS[title][1 if ours else 2]

    def seconds():
        start = time.perf_counter()
        with time_limit(120 if ours else PEER_SECONDS):
            call(data)
        return time.perf_counter() - start

    with warnings.catch_warnings(action="ignore"):
        getattr(call, "prepare", id)(data)
        first = seconds()
        return first, first if first > 3 and not ours else median_time(seconds, 0.7)  # a peer compiles nothing


def race(title, shape):
    """The ratio, and the cells of its row."""
    try:
        first, ours = isolated(side, title, shape, True)
    except (GaveUp, Crashed) as reason:
        return 0, ["", "failed", str(reason), ""]
    try:
        theirs, bound = isolated(side, title, shape, False)[1], ""
    except GaveUp:
        theirs, bound = PEER_SECONDS, "over "
    times = [bound + table.duration(theirs), table.duration(ours)]
    return theirs / ours, [*times, f"{bound}{theirs / ours:.2f}x", table.duration(first)]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.defaults", description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the calls whose titles hold one of these")
    parser.add_argument("--rows", type=int, default=1, help="multiply the rows")
    parser.add_argument("--columns", type=int, default=1, help="multiply the columns")
    args, rows = parser.parse_args(), []
    for title in (title for title in CALLS if any(word in title for word in args.words or [""])):
        shape = (CALLS[title][0][0] * args.rows, CALLS[title][0][1] * args.columns)
        if (args.rows > 1 and title in FIXED_ROWS) or (args.columns > 1 and title in FIXED_COLUMNS):
            continue
        ratio, cells = race(title, shape)
        rows.append((ratio, [title, "{} x {}".format(*shape), *cells]))
        print(*rows[-1][1], sep=" | ", file=sys.stderr)
    columns = ["Call", "X", "Peer's time", "jaxerm", "Ratio", "First call"]
    print(table.render([cells for _, cells in sorted(rows)], columns))


if __name__ == "__main__":
    main()
