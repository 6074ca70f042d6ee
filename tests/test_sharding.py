"""Rows and lanes split over four devices."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from scipy.special import expit

import jaxerm as erm
from jaxerm import families, kernels, losses, models, penalties, solvers

ROWS = 8400  # so that a network takes them in chunks
_random = np.random.default_rng(0)
X = _random.normal(size=(ROWS, 4)) + np.array([0, 0, 100, 0])
y = X @ [1.0, -2.0, 0.0, 0.5] + _random.normal(size=ROWS)
bits = (_random.random(ROWS) < expit(y)) * 1.0
FRAME = pd.DataFrame({"x": X[:, 0], "g": _random.choice(list("abc"), ROWS), "h": _random.choice(list("uv"), ROWS)})
LASSO = erm.Risk(X, y, penalty=penalties.L1(0.1))
LANDMARKS = erm.Risk(X, y, model=models.Kernel(kernels.RBF(0.2), landmarks=20), penalty=penalties.L2(1e-3))
slow = pytest.mark.slow


def mesh_of(kind):
    return jax.make_mesh((4,), ("rows",), (kind,))


def split(values, mesh, *spec):
    return jax.device_put(values, NamedSharding(mesh, PartitionSpec(*(spec or ["rows"]))))


def longest_transfer(compiled):
    """The longest axis of any array that crosses devices."""
    moves = re.findall(r"= (.*?) (?:all-\w+|all-to-all|collective-\w+|reduce-scatter)(?:-start)?\(", compiled.as_text())
    shapes = " ".join(shape for move in moves for shape in re.findall(r"\[([\d,]*)\]", move))
    return max(map(int, re.findall(r"\d+", shapes)), default=0)


def scores(fit):
    return fit.decision_function(FRAME[:50] if fit.schema else X[:50])


TRAIN = solvers.SGD(optax.adam, epochs=2, batch_size=400)
CASES = {
    "lasso path": (LASSO, lambda risk: erm.path(risk, count=5).fits),
    "logistic": (erm.Risk(X, bits, loss=losses.Logistic()), erm.minimize),
    "twin columns": pytest.param(erm.Risk(X[:, [0, 1, 1, 3]], y), erm.minimize, marks=slow),
    "factors": pytest.param(erm.Risk(FRAME, bits, loss=families.Poisson()), erm.minimize, marks=slow),
    "cross-validation": pytest.param(
        LASSO, lambda risk: erm.cross_validate(risk, [0.1, 1.0], folds=3).best, marks=slow
    ),
    "sgd": pytest.param(LASSO, lambda risk: erm.minimize(risk, solvers.SGD(epochs=2, batch_size=400)), marks=slow),
    "boosting": pytest.param(erm.Risk(X, y, model=models.Boosting(3, max_depth=2, bins=31)), erm.minimize, marks=slow),
    "landmarks": pytest.param(LANDMARKS, erm.minimize, marks=slow),
    "network": (erm.Risk(X, y, model=models.MLP((5,))), lambda risk: erm.minimize(risk, TRAIN)),
}


@pytest.mark.parametrize(("risk", "solve"), list(CASES.values()), ids=list(CASES))
def test_a_sharded_fit_is_the_whole_one_and_only_parameters_cross_devices(risk, solve):
    sharded = erm.shard(risk)
    compiled = jax.jit(solve).lower(sharded).compile()
    assert 0 < longest_transfer(compiled) < 100  # a working set's Gram matrix, or each shard's landmarks
    np.testing.assert_allclose(scores(compiled(sharded)), scores(solve(risk)), atol=1e-6)


@slow
@pytest.mark.parametrize(
    ("loss", "columns", "solver"), [(losses.Hinge(), 3, None), (losses.Logistic(), 40, solvers.LBFGS())]
)
def test_other_solvers_take_sharded_rows(loss, columns, solver):
    wider = np.random.default_rng(1).normal(size=(400, columns)) + y[:400, None] / 3
    risk = erm.Risk(wider, bits[:400], loss=loss, penalty=penalties.L2(0.01))
    whole = erm.minimize(risk).params.coef
    np.testing.assert_allclose(erm.minimize(erm.shard(risk), solver).params.coef, whole, atol=1e-7)


def test_rows_that_the_mesh_does_not_divide_are_padded():
    risk = erm.Risk(X[:101], y[:101], penalty=penalties.L2(0.1))
    sharded = erm.shard(risk)
    assert sharded.X.sharding.shard_shape(sharded.X.shape) == (26, 4)
    assert sharded.weights.tolist() == [1] * 101 + [0] * 3
    np.testing.assert_allclose(scores(erm.minimize(sharded)), scores(erm.minimize(risk)), atol=1e-9)


@slow
def test_a_mesh_with_explicit_axes_works_too():
    mesh, whole = mesh_of(AxisType.Explicit), erm.minimize(LASSO)
    X_split, y_split = split(X, mesh), split(y, mesh)
    risk = LASSO.replace(X=X_split, y=y_split)
    fit = erm.minimize(risk)
    np.testing.assert_allclose(fit.predict(X_split) - y_split, whole.predict(X) - y, atol=1e-6)
    assert fit.dual.sharding.spec == PartitionSpec("rows") and erm.kkt(risk, fit).satisfied
    assert erm.cross_validate(risk, [0.1, 1.0], folds=3).best_lam == 0.1
    with jax.set_mesh(mesh):
        objective = lambda lam, X, y: erm.minimize(erm.Risk(X, y, penalty=penalties.L1(lam))).objective
        slope = jax.jit(jax.grad(objective))(0.1, X_split, y_split)
    assert slope == pytest.approx(abs(whole.params.coef).sum())


@slow
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_lanes_can_be_sharded_instead(kind):
    lams = np.geomspace(1, 0.01, 8)
    grid = jax.jit(jax.vmap(lambda lam: erm.minimize(LASSO.replace(penalty=penalties.L1(lam))).params.coef))
    compiled = grid.lower(split(lams, mesh_of(kind))).compile()
    coef = compiled(split(lams, mesh_of(kind)))
    assert longest_transfer(compiled) == 0 and coef.sharding.shard_shape(coef.shape) == (2, 4)
    np.testing.assert_allclose(coef, erm.path(LASSO, lams).fits.params.coef, atol=1e-6)


def test_what_cannot_be_sharded_is_refused():
    mesh, other = mesh_of(AxisType.Auto), Mesh(np.array(jax.devices()[:2]), ("rows",))
    for call, message in [
        (lambda: erm.Risk(split(X, mesh), split(y, other)), r"X and y are on different meshes.*\[0, 1\]"),
        (lambda: erm.Risk(split(X, mesh, None, "rows"), y), "only its rows"),
        (lambda: erm.shard(erm.Risk(scipy.sparse.csr_array(X), y)), "sparse X cannot be sharded"),
        (lambda: erm.minimize(erm.shard(LASSO), solvers.SVRG()), "SVRG.*sharded"),
        (lambda: erm.shard(LASSO).split(0.5), "Split the risk first"),
        (lambda: jax.jit(erm.shard)(LASSO), "outside jit"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert jnp.shape(erm.Risk(split(X, mesh), y).X) == X.shape
