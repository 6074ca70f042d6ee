"""Large direct calls take other routes: compiled chunks, stand-in rows, sampled and float32 Hessians."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import Z, bits, flat, with_ones
from scipy.special import expit
from sklearn.linear_model import lasso_path
from tqdm.auto import tqdm

import jaxerm as erm
from jaxerm.losses import Logistic
from jaxerm.penalties import L1

RISK, LAMS = erm.Risk(Z, bits, loss=Logistic(), penalty=L1(0.1)), np.geomspace(0.2, 0.002, 6)


def test_chunks_show_a_bar_and_give_optimal_fits(capsys):
    path = erm.path(RISK, LAMS, progress=True)
    assert "CoordinateDescent" in capsys.readouterr().err
    for lam, fit in zip(LAMS, path, strict=True):
        assert erm.kkt(RISK.replace(penalty=L1(lam)), fit).satisfied


def test_an_interrupt_between_chunks_stops_the_call_and_harms_no_later_one(monkeypatch):
    def interrupt(bar, steps=1):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tqdm, "update", interrupt)
        erm.path(RISK, LAMS, progress=True)
    assert erm.path(RISK, LAMS, progress=True).fits.converged.all()


def test_a_tall_path_has_the_coefficients_and_duals_of_its_own_rows(capsys):
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 30)) + 5
    y, weights, offset = X[:, 0] + random.normal(size=20_000), random.integers(3, size=20_000), random.random(20_000)
    path = erm.path(erm.Risk(X, y, penalty=L1(1.0), weights=weights, offset=offset), count=8)
    assert capsys.readouterr().err == ""  # no terminal, no bar

    rows, target = X.repeat(weights, axis=0), (y - offset).repeat(weights)
    expected = lasso_path(rows - rows.mean(axis=0), target - target.mean(), alphas=path.lams, tol=1e-12)[1]
    assert_allclose(path.fits.params.coef, expected.T, atol=1e-8)
    residuals = y - path[3].predict(X, offset=offset)
    assert_allclose(path[3].dual, weights / weights.sum() * residuals, atol=1e-15)
    assert_allclose(
        path[3].objective, np.average(residuals**2, weights=weights) / 2 + path.lams[3] * abs(expected[:, 3]).sum()
    )


@pytest.fixture(scope="module")
def many_rows():
    random = np.random.default_rng(1)
    X = random.normal(size=(60_000, 60))
    X[:, -1] = np.isin(np.arange(60_000), [17, 1_018, 20_019, 41_020])  # a sample of the rows misses these
    y = (random.random(60_000) < expit(X[:, 0])).astype(float)
    y[X[:, -1] == 1] = [0, 1, 1, 1]
    return X, y


@pytest.mark.parametrize("rare", [False, True])
def test_a_sampled_hessian_still_reaches_the_optimum(many_rows, rare):
    X, y = many_rows
    X = X if rare else np.column_stack([X[:, :-1], X[:, 1] ** 2])
    fit, design = erm.minimize(erm.Risk(X, y, loss=Logistic())), with_ones(X)
    chance = expit(design @ flat(fit))
    newton_step = np.linalg.solve(design.T * (chance * (1 - chance)) @ design, design.T @ (chance - y))
    assert abs(newton_step).max() < 1e-7


def test_a_sampled_hessian_does_not_hide_a_separated_rare_column(many_rows):
    X, y = many_rows
    with pytest.raises(erm.ConvergenceError, match="column 59"):
        erm.minimize(erm.Risk(X, np.maximum(y, X[:, -1]), loss=Logistic()))


def test_nearly_twin_columns_fit_as_well_as_their_difference_does():
    X = np.column_stack([Z[:, :4], Z[:, 0] + 1e-9 * Z[:, 4]])
    fit, plain = (erm.minimize(erm.Risk(columns, bits, loss=Logistic())) for columns in (X, Z))
    assert_allclose(fit.objective, plain.objective, rtol=1e-6)
