"""jaxerm's contestants. Imports are local, so that no peer's process loads JAX."""

import os
import subprocess
import sys
from functools import cache, partial

import numpy as np

from benchmarks.contestant import Contestant


def _risk(task, lam):
    import jaxerm as erm
    from jaxerm import families, losses, penalties

    loss = {"squared": losses.Squared, "logistic": losses.Logistic, "poisson": families.Poisson}[task.loss]()
    mixed = partial(penalties.ElasticNet, l1_ratio=task.l1_ratio)
    penalty = {0: penalties.L2, 1: penalties.L1}.get(task.l1_ratio, mixed)(lam) if task.lams.any() else None
    return erm.Risk(task.X, task.y, loss=loss, penalty=penalty)


def _answer(fit):
    return np.asarray(fit.params.coef), np.asarray(fit.params.intercept)


def _jax_for(task):
    """JAX in the task's precision: under a transformation it is the flag that decides."""
    import jax

    jax.config.update("jax_enable_x64", task.X.dtype == np.float64)
    return jax


def fit(task, **tol):
    import jaxerm as erm

    return _answer(erm.minimize(_risk(task, float(task.lams[0])), **tol))


def path(task, **tol):
    import jaxerm as erm

    return _answer(erm.path(_risk(task, 1.0), task.lams, **tol).fits)


def cross_validate(task, **tol):
    import jaxerm as erm

    return _answer(erm.cross_validate(_risk(task, 1.0), task.lams, folds=task.folds, **tol).best)


def shuffled_vmap(task, **tol):
    import jaxerm as erm

    shuffle = np.random.default_rng(0).permutation(len(task.lams))
    solve = _jax_for(task).vmap(lambda lam: erm.minimize(_risk(task, lam), **tol))
    return tuple(part[np.argsort(shuffle)] for part in _answer(solve(task.lams[shuffle].astype(task.X.dtype))))


@cache
def _held_out_gradient(jax, **tol):
    import jaxerm as erm

    def held_out_loss(weights, lam, X, y, X_held, y_held):
        fit = erm.minimize(erm.Risk(X, y, penalty=erm.penalties.L1(lam, weights)), **tol)
        return ((fit.predict(X_held) - y_held) ** 2).mean()

    return jax.jit(jax.grad(held_out_loss))


def gradient(task, **tol):
    weights = np.ones(task.X.shape[1], task.X.dtype)
    slope = _held_out_gradient(_jax_for(task), **tol)(weights, float(task.lams[0]), task.X, task.y, *task.held_out)
    assert np.isfinite(slope).all(), "the solve under jax.grad failed"


def start_python(task, code):
    # An installed package has its bytecode, so let the checkout keep its own.
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""}, check=True)


_ours = partial(Contestant, module="jaxerm", order="C", loose=1e-4)

FIT = _ours("jaxerm.minimize", solve=fit)
PATH = _ours("jaxerm.path", solve=path)
CV = _ours("jaxerm.cross_validate", solve=path, work=cross_validate)
VMAP = _ours("jax.vmap", solve=shuffled_vmap)
GRADIENT = _ours("jax.grad", solve=fit, work=gradient)
IMPORT = _ours("import jaxerm", solve=None, work=start_python, options={"code": "import jaxerm"})
IMPORT_JAX = Contestant("import jax", "jax", None, start_python, {"code": "import jax"})
