"""Other libraries' contestants. Imports are local, since any of them may be missing.

Iteration limits are lifted, so that only the tolerance stops a solver.
"""

import os
from dataclasses import replace

import numpy as np

from benchmarks.contestant import Contestant

CORES = os.cpu_count()
MANY = 1_000_000


def _centred(task):
    """For solvers without an intercept: centred data, and the function that completes their (lams, p) coef."""
    x_mean, y_mean = task.X.mean(axis=0), task.y.mean()
    return task.X - x_mean, task.y - y_mean, lambda coef: (coef, y_mean - coef @ x_mean)


def sklearn_path(task, **settings):
    from sklearn.linear_model import enet_path

    X, y, answer = _centred(task)
    _, coef, _ = enet_path(X, y, l1_ratio=task.l1_ratio, alphas=task.lams, copy_X=False, max_iter=MANY, **settings)
    return answer(coef.T)


def sklearn_lars(task, tol=None):
    """The exact path, which is linear between its knots, so it has no use for `tol`."""
    from sklearn.linear_model import lars_path

    X, y, answer = _centred(task)
    gram = X.T @ X if len(X) >= X.shape[1] else None
    knots, _, coef = lars_path(X, y, Gram=gram, alpha_min=task.lams[-1], method="lasso", max_iter=10 * X.shape[1])
    return answer(np.array([np.interp(-task.lams, -knots, column) for column in coef]).T)


def sklearn_fit(task, **settings):
    from sklearn import linear_model

    lam = task.lams[0]
    if task.loss == "logistic":
        model = linear_model.LogisticRegression(alpha=0, max_iter=MANY, **settings)
    elif task.loss == "poisson":
        model = linear_model.PoissonRegressor(alpha=0, max_iter=MANY, **settings)
    elif task.l1_ratio == 0:
        model = linear_model.Ridge(lam * len(task.y), **settings)
    else:
        model = linear_model.ElasticNet(lam, l1_ratio=task.l1_ratio, max_iter=MANY, **settings)
    model.fit(task.X, task.y)
    return model.coef_, model.intercept_


def sklearn_cv(task, **settings):
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    LassoCV(alphas=task.lams, cv=PredefinedSplit(task.folds), n_jobs=CORES, max_iter=MANY, **settings).fit(
        task.X, task.y
    )


def glmnet_path(task, n_splits=0, **settings):
    from glmnet import ElasticNet, LogitNet

    model = {"squared": ElasticNet, "logistic": LogitNet}[task.loss](
        lambda_path=task.lams, standardize=False, n_splits=n_splits, max_iter=100 * MANY, **settings
    )
    model.fit(task.X, task.y, groups=task.folds)
    return model.coef_path_.reshape(task.X.shape[1], -1).T, model.intercept_path_


def glmnet_cv(task, **tol):
    glmnet_path(task, n_splits=task.folds.max() + 1, n_jobs=CORES, scoring="mean_squared_error", **tol)


def _adelie_settings(task, settings):
    return {"alpha": task.l1_ratio, "progress_bar": False, "max_iters": 100 * MANY, **settings}


def adelie_path(task, **settings):
    import adelie

    glm = {"squared": adelie.glm.gaussian, "logistic": adelie.glm.binomial}[task.loss](task.y)
    if "tol" in settings:
        settings["irls_tol"] = settings["tol"]
    state = adelie.grpnet(task.X, glm, lmda_path=task.lams, early_exit=False, **_adelie_settings(task, settings))
    return state.betas, state.intercepts


def adelie_gram_path(task, **settings):
    import adelie

    X, y, answer = _centred(task)
    gram, products = (X.T @ X).T / len(y), y @ X / len(y)
    settings = _adelie_settings(task, settings)
    return answer(adelie.gaussian_cov(gram, products, lmda_path=task.lams, early_exit=False, **settings).betas)


def adelie_cv(task, **settings):
    """adelie takes neither a grid nor folds: it builds the same grid from these settings, and draws equal folds."""
    import adelie

    glm, settings = adelie.glm.gaussian(task.y), _adelie_settings(task, settings)
    grid = {"min_ratio": task.lams[-1] / task.lams[0], "lmda_path_size": len(task.lams)}
    cv = adelie.cv_grpnet(task.X, glm, n_folds=task.folds.max() + 1, seed=0, **grid, **settings)
    adelie.grpnet(task.X, glm, lmda_path=task.lams[: cv.best_idx + 1], early_exit=False, **settings)


def skglm_path(task, **tol):
    from skglm import datafits, penalties, solvers

    if task.loss == "logistic":
        y, datafit, solver = 2 * task.y - 1, datafits.Logistic(), solvers.ProxNewton(max_iter=1000, **tol)
    else:
        y, datafit, solver = task.y, datafits.Quadratic(), solvers.AndersonCD(max_iter=1000, **tol)
    params, scores, rows = np.zeros(task.X.shape[1] + 1, y.dtype), np.zeros_like(y), []
    for lam in task.lams:
        penalty = penalties.L1(lam) if task.l1_ratio == 1 else penalties.L1_plus_L2(lam, task.l1_ratio)
        params, *_ = solver.solve(task.X, y, datafit, penalty, params, scores)  # updates scores in place
        rows.append(params.copy())
    rows = np.array(rows)
    return rows[:, :-1], rows[:, -1]


def celer_path(task, **tol):
    import celer

    X, y, answer = _centred(task)
    lams = task.lams.astype(X.dtype)
    return answer(celer.celer_path(X, y, "lasso", alphas=lams, max_iter=1000, prune=True, **tol)[1].T)


def glum_fit(task, tol=None):
    from glum import GeneralizedLinearRegressor

    family = {"squared": "normal", "logistic": "binomial", "poisson": "poisson"}[task.loss]
    model = GeneralizedLinearRegressor(family=family, alpha=task.lams[0], l1_ratio=task.l1_ratio, gradient_tol=tol)
    model.fit(task.X, task.y)
    return model.coef_, model.intercept_


def _sklearn(variant, solve, order="F", **options):
    return Contestant(f"scikit-learn ({variant})", "sklearn.linear_model", solve, options=options, order=order)


def _adelie(variant, solve, threads):
    options = {"n_threads": threads}
    return Contestant(f"adelie ({variant})", "adelie", solve, options=options, loose=1e-7, tight=1e-15)


SKLEARN = _sklearn("coordinate descent", sklearn_path, precompute=False)
SKLEARN_GRAM = _sklearn("Gram", sklearn_path, precompute=True)
SKLEARN_LARS = replace(_sklearn("LARS", sklearn_lars), loose=1.0)
SKLEARN_FIT = _sklearn("one fit", sklearn_fit)
SKLEARN_CHOLESKY = _sklearn("Cholesky", sklearn_fit, "C", solver="cholesky")
SKLEARN_CG = _sklearn("conjugate gradients", sklearn_fit, "C", solver="sparse_cg")
SKLEARN_NEWTON = _sklearn("Newton", sklearn_fit, "C", solver="newton-cholesky")
SKLEARN_LBFGS = _sklearn("L-BFGS", sklearn_fit, "C", solver="lbfgs")
GLMNET = Contestant("glmnet", "glmnet", glmnet_path, loose=1e-6, tight=1e-15)
ADELIE = _adelie("1 thread", adelie_path, 1)
ADELIE_THREADS = _adelie("all cores", adelie_path, CORES)
ADELIE_GRAM = _adelie("Gram", adelie_gram_path, 1)
SKGLM = Contestant("skglm", "skglm", skglm_path, tight=1e-8)
CELER = Contestant("celer", "celer", celer_path)
GLUM = Contestant("glum", "glum", glum_fit)

SKLEARN_CV = replace(SKLEARN, work=sklearn_cv)
SKLEARN_GRAM_CV = replace(SKLEARN_GRAM, work=sklearn_cv)
GLMNET_CV = replace(GLMNET, work=glmnet_cv)
ADELIE_CV = replace(ADELIE, work=adelie_cv)
ADELIE_THREADS_CV = replace(ADELIE_THREADS, work=adelie_cv)
