"""Tuning by gradient, against a scalar search on scikit-learn's scores."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import Z, bits, y
from scipy.optimize import minimize_scalar
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_score

import jaxerm as erm
from jaxerm import losses, metrics, penalties

IDS = np.arange(100) % 5
NOISY = y + 3 * np.random.default_rng(1).normal(size=100)


def ridge(lam, scale=1.0):
    return erm.Risk(Z, scale * NOISY, penalty=penalties.L2(lam))


def lasso(settings):
    return erm.Risk(Z, y, penalty=penalties.L1(0.1, settings["weights"]))


def peer_score(lam):
    return -cross_val_score(Ridge(80 * lam), Z, NOISY, cv=PredefinedSplit(IDS), scoring="neg_mean_squared_error").mean()


@pytest.fixture(scope="module")
def optimum():
    return np.exp(minimize_scalar(lambda log: peer_score(np.exp(log)), bounds=(-8, 4), method="bounded").x)


@pytest.mark.usefixtures("float32_mode")
@pytest.mark.parametrize("start, scale", [(1e-4, 1.0), (100.0, 1.0), (1.0, 1e-8)])
def test_one_strength_reaches_the_optimum_and_the_result_is_float64(optimum, start, scale):
    tuned = erm.tune(lambda lam: ridge(lam, scale), start, folds=IDS)
    assert tuned.settled and type(tuned.settings) is type(tuned.score) is np.float64
    assert_allclose(tuned.settings, optimum, rtol=1e-2)
    assert_allclose(tuned.score, scale**2 * peer_score(tuned.settings) / 2, rtol=1e-10)
    assert_allclose(tuned.best.params.coef, Ridge(100 * tuned.settings).fit(Z, scale * NOISY).coef_, rtol=1e-10)


def test_a_weight_for_each_column_reaches_a_local_optimum():
    tuned = erm.tune(lasso, {"weights": np.ones(5)}, folds=IDS, metric=metrics.r2)
    factors = 1 + 0.1 * np.vstack([np.eye(5), -np.eye(5)])
    nearby = [lasso({"weights": tuned.settings["weights"] * factor}) for factor in factors]
    assert tuned.settled and tuned.score > tuned.history[0]
    assert erm.cross_validate(nearby, folds=IDS, metric=metrics.r2).mean.max() < tuned.score + 1e-8  # the solves' tol


def test_running_out_of_steps_and_starting_on_a_plateau_are_reported():
    tuned = erm.tune(lasso, {"weights": np.ones(5)}, folds=IDS, metric=metrics.r2, steps=2)
    assert len(tuned.history) == 2 and not tuned.settled
    with pytest.warns(RuntimeWarning, match="none was tuned"):
        tuned = erm.tune(lasso, {"weights": np.full(5, 1e3)}, folds=IDS, metric=metrics.r2)
    assert tuned.settings["weights"].tolist() == [1e3] * 5


@pytest.mark.parametrize(
    "make_risk, start, options, cause",
    [
        (ridge, 0.0, {}, "start must be positive"),
        (lasso, {"weights": np.array([1, 1, -1, 1, 1])}, {}, r"start\['weights'\] must be positive"),
        (ridge, {}, {}, "at least one setting"),
        (ridge(1.0), 1.0, {}, "must be a function"),
        (ridge, 1.0, {"steps": 0}, "steps must be"),
        (lambda lam: ridge(lam).replace(y=bits, loss=losses.Logistic()), 1.0, {"metric": metrics.auc}, "no gradient"),
    ],
)
def test_bad_input_is_named(make_risk, start, options, cause):
    with pytest.raises(ValueError, match=cause):
        erm.tune(make_risk, start, **options)


def test_it_refuses_to_be_traced():
    with pytest.raises(ValueError, match="Call it directly"):
        jax.jit(lambda lam: erm.tune(ridge, lam))(1.0)
