"""The tasks and contestants of kernel machines. Imports are local, since any library may be missing."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from benchmarks.case import Case
from benchmarks.contestant import Contestant
from benchmarks.task import Task
from benchmarks.training import fashion


def rbf(X, Z, gamma):
    """In place, and by a symmetric product if Z is X."""
    gram, left, right = X @ Z.T, (X * X).sum(axis=1), (Z * Z).sum(axis=1)
    gram *= 2 * gamma
    gram -= gamma * left[:, None]
    gram -= gamma * right[None]
    return np.exp(gram, out=gram)


@dataclass(frozen=True, eq=False)
class Machine(Task):
    """An RBF machine: an SVM on y of -1 and +1, or ridge without an intercept. An answer is (coef, intercept)."""

    gamma: float = 1.0

    def objectives(self, answer):
        coef, intercept = np.asarray(answer[0], float).reshape(len(self.lams), -1), np.reshape(answer[1], (-1, 1))
        X, y, used = self.X - self.X.mean(axis=0, dtype=float), self.y.astype(float), coef.any(axis=0)
        sums = np.hstack([coef[:, used] @ rbf(X[used], X[at : at + 2000], self.gamma) for at in range(0, len(X), 2000)])
        scores, size = sums + intercept, self.lams / 2 * (coef * sums).sum(axis=1)
        if self.loss == "hinge":
            return (np.maximum(0, 1 - y * scores).mean(axis=1) + size) / (1 - abs(y.mean()))
        return (((scores - y) ** 2).mean(axis=1) / 2 + size) / (np.mean(y**2) / 2)

    __hash__ = object.__hash__  # so that a fit can be kept for timing its predictions
    __eq__ = object.__eq__


def curved(data, rows, columns=20):
    """Gaussian columns, and a noisy target with an interaction, a wave and a linear part."""
    rng = np.random.default_rng(data.seed)
    X = rng.standard_normal((round(rows * data.scale), columns))
    return X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:8].sum(axis=1) / 2 + rng.standard_normal(len(X)) / 2


def svm(X, signal):
    """With scikit-learn's defaults: C = 1 and gamma="scale"."""
    signs, gamma = np.where(signal > 0, 1.0, -1.0), 1 / (X.shape[1] * float(X.var()))
    return Machine(X.astype(float), signs, np.array([1 / len(X)]), "hinge", gamma=gamma)


def garments(data):
    images, rows = fashion(None, 0), round(10_000 * data.scale)
    return svm(images.X[:rows], images.y[:rows] % 2)


def ridge(data, alphas, folds=None):
    X, y = curved(data, 4000)
    return Machine(X, y, np.array(alphas) / len(X), gamma=0.05, folds=folds and np.arange(len(X)) % folds)


def _risk(task):
    import jaxerm as erm

    hinge = task.loss == "hinge"
    model, loss = erm.models.Kernel(erm.kernels.RBF(task.gamma), hinge), erm.losses.Hinge() if hinge else None
    return erm.Risk(task.X, task.y, model=model, loss=loss, penalty=erm.penalties.L2(task.lams[0]))


def _our_fit(task, tol=None):
    import jaxerm as erm

    return erm.minimize(_risk(task), tol=tol, strict=False)  # the task judges it, at any tol


def our_fit(task, tol=None):
    return _our_fit(task, tol).params[:2]


def our_path(task, tol=None):
    import jaxerm as erm

    return erm.path(_risk(task), task.lams, tol=tol).fits.params[:2]


def our_search(task, tol=None):
    import jaxerm as erm

    return erm.cross_validate(_risk(task), task.lams, folds=task.folds, tol=tol)


def _libsvm_fit(task, tol=1e-3, precomputed=False):
    from sklearn.svm import SVC

    settings = {"C": 1 / (task.lams[0] * len(task.y)), "tol": tol, "cache_size": 2000}
    if precomputed:
        return SVC(kernel="precomputed", **settings).fit(rbf(task.X, task.X, task.gamma), task.y)
    return SVC(gamma=task.gamma, **settings).fit(task.X, task.y)


def libsvm(task, tol=1e-3, precomputed=False):
    model, coef = _libsvm_fit(task, tol, precomputed), np.zeros(len(task.y))
    coef[model.support_] = model.dual_coef_[0]
    return coef, model.intercept_


def predictions(fit):
    """What times a fit's predictions on 5000 rows. It fits once, on its first call."""
    kept = cache(fit)
    return lambda task, tol=None: kept(task).predict(task.X[:5000])


_our_kept, _libsvm_kept = predictions(_our_fit), predictions(_libsvm_fit)


def our_predictions(task, tol=None):
    return _our_kept(task)


def libsvm_predictions(task, tol=None):
    return _libsvm_kept(task)


def sklearn_ridge(task, tol=None):
    from sklearn.kernel_ridge import KernelRidge

    fits = (KernelRidge(lam * len(task.y), kernel="rbf", gamma=task.gamma).fit(task.X, task.y) for lam in task.lams)
    return [fit.dual_coef_ for fit in fits], 0.0


def sklearn_search(task, tol=None):
    """The fits and predictions that `GridSearchCV` makes, without its refit."""
    for fold in range(task.folds.max() + 1):
        kept = task.folds != fold
        coef, _ = sklearn_ridge(replace(task, X=task.X[kept], y=task.y[kept]))
        for own in coef:
            rbf(task.X[~kept], task.X[kept], task.gamma) @ own


_contestant = partial(Contestant, order="C", loose=1e-3, tight=1e-8)
OURS = _contestant("jaxerm", "jaxerm", our_fit, tight=1e-11)
LIBSVM = _contestant("libsvm", "sklearn", libsvm, loose=1e-5)
GRAM = _contestant("libsvm, given a NumPy Gram matrix", "sklearn", libsvm, options={"precomputed": True}, loose=1e-5)
RIDGE = _contestant("scikit-learn", "sklearn", sklearn_ridge, loose=1.0)
SEARCH = _contestant("jaxerm", "jaxerm", our_path, work=our_search, tight=1e-11)

CASES = {
    "svm": Case("RBF SVM, 10000 x 20", lambda data: svm(*curved(data, 10_000)), OURS, [LIBSVM], "6x", reference=OURS),
    "svm_images": Case("RBF SVM, Fashion-MNIST, 10000 x 784", garments, OURS, [LIBSVM], "10x", reference=OURS),
    "svm_gram": Case(
        "RBF SVM, Fashion-MNIST, against a precomputed matrix", garments, OURS, [GRAM], "2x", reference=OURS
    ),
    "svm_predict": Case(
        "SVM prediction, 5000 rows",
        lambda data: svm(*curved(data, 10_000)),
        _contestant("jaxerm", "jaxerm", None, work=our_predictions),
        [_contestant("libsvm", "sklearn", None, work=libsvm_predictions)],
        "20x",
    ),
    "kernel_ridge": Case("Kernel ridge, 4000 x 20", lambda data: ridge(data, [1.0]), OURS, [RIDGE], "2x"),
    "kernel_ridge_weak": Case(
        "Kernel ridge, 4000 x 20, alpha = 0.01", lambda data: ridge(data, [0.01]), OURS, [RIDGE], "2x"
    ),
    "kernel_grid": Case(
        "Kernel ridge, 30 lambdas, 5 folds",
        lambda data: ridge(data, np.geomspace(100, 1e-3, 30), folds=5),
        SEARCH,
        [_contestant("scikit-learn grid search", "sklearn", None, work=sklearn_search)],
        "10x",
        reference=SEARCH,
    ),
}
