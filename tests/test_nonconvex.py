"""MCP, SCAD and best subset selection."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Z, bits, flat, solve, with_ones, y
from sklearn import linear_model

import jaxerm as erm
from jaxerm.losses import Logistic
from jaxerm.penalties import L2, MCP, SCAD, L0Ball, NonNegative

UNITS = np.array([1e3, 1.0, 0.3, 1e-3, 0.05])
RAW = Z @ np.triu(np.ones((5, 5))) * UNITS + [0, 50, 2020, 0, 0]


def mcp(t, lam, gamma=3.0):
    """As Zhang (2010) gives it."""
    return np.where(abs(t) <= gamma * lam, lam * abs(t) - t**2 / (2 * gamma), gamma * lam**2 / 2)


def scad(t, lam, gamma=3.7):
    """As Fan and Li (2001) give it."""
    middle = (2 * gamma * lam * abs(t) - t**2 - lam**2) / (2 * (gamma - 1))
    return np.where(abs(t) <= lam, lam * abs(t), np.where(abs(t) <= gamma * lam, middle, lam**2 * (gamma + 1) / 2))


LEVELLING = pytest.mark.parametrize(("kind", "formula"), [(MCP, mcp), (SCAD, scad)], ids=["MCP", "SCAD"])


def least_squares(X, y, subset):
    columns = with_ones(X[:, list(subset)] - X[:, list(subset)].mean(axis=0))
    return np.mean((y - columns @ np.linalg.lstsq(columns, y)[0]) ** 2) / 2


def best_subset(X, y, k):
    return min((least_squares(X, y, subset), subset) for subset in itertools.combinations(range(X.shape[1]), k))


@LEVELLING
@pytest.mark.parametrize("step", [0.1, 1.0, 2.7, 3.0, 4.0, 50.0])
def test_the_prox_is_the_global_minimiser_for_any_step(kind, formula, step):
    points, grid = np.linspace(-12, 12, 97), np.linspace(-13, 13, 2601)[:, None]
    assert_allclose(kind(0.8)(points), formula(points, 0.8).sum())
    for penalty, allowed in [(kind(0.8), grid), (kind(0.8) + NonNegative(), abs(grid))]:
        z = np.asarray(penalty.prox(points, step))
        least = np.min(formula(allowed, 0.8) + (allowed - points) ** 2 / (2 * step), axis=0)
        assert np.all(formula(z, 0.8) + (z - points) ** 2 / (2 * step) <= least + 1e-12)


@LEVELLING
def test_no_single_coefficient_can_do_better_on_raw_columns(kind, formula):
    centred = RAW - RAW.mean(axis=0)
    for lam in np.geomspace(3, 1e-3, 12):
        fit = solve(RAW, y, penalty=kind(lam))
        left = y - fit.predict(RAW)
        assert np.isnan(fit.gap) and erm.kkt(erm.Risk(RAW, y, penalty=kind(lam)), fit).satisfied
        for column, coef, unit in zip(centred.T, fit.params.coef, UNITS, strict=True):
            moves = np.append(np.linspace(-4, 4, 801) / unit, -coef)
            change = moves**2 * column.var() / 2 - moves * np.mean(left * column) + formula(coef + moves, lam)
            assert change.min() >= formula(coef, lam) - 1e-9


@LEVELLING
def test_large_coefficients_are_those_of_least_squares_on_the_true_columns(kind, formula):
    fit = solve(Z, y + 3 * Z[:, 4], penalty=kind(0.2))
    assert_array_equal(fit.support, [True, True, False, False, True])
    assert_allclose(flat(fit)[[0, 1, 2, 5]], np.linalg.lstsq(with_ones(Z[:, [0, 1, 4]]), y + 3 * Z[:, 4])[0], atol=1e-7)


@pytest.mark.slow
def test_a_path_starts_where_the_first_coefficient_jumps_in():
    path = erm.path(erm.Risk(Z / 100, y, penalty=MCP(1.0)))
    assert not path[0].support.any() and path[1].support.any() and path[-1].support.all()


@pytest.mark.slow
def test_a_flat_penalty_does_not_hold_separated_classes():
    with pytest.raises(erm.ConvergenceError, match="separated"):
        solve(Z, Z[:, 0] > 0, loss=Logistic(), penalty=MCP(0.05))


@pytest.mark.parametrize("rows", ["training", "all"])
def test_best_subsets_of_the_prostate_data_match_exhaustive_search(shared_data, rows):
    table = np.loadtxt(shared_data / "reference" / "prostate.csv", delimiter=",", skiprows=1)
    weights = table[:, 9] if rows == "training" else np.ones(97)
    risk = erm.Risk(table[:, :8], table[:, 8], weights=weights, penalty=L0Ball(1))
    path, kept = erm.path(risk), table[weights > 0]
    assert path.lams.tolist() == list(range(9))
    for k in range(9):
        least, subset = best_subset(kept[:, :8], kept[:, 8], k)
        for fit in (path[k], erm.minimize(risk.replace(penalty=L0Ball(k)))):
            assert tuple(np.flatnonzero(fit.support)) == subset
            assert_allclose(fit.objective, least, rtol=1e-10)


def test_swaps_undo_a_greedy_first_choice():
    """The third column is the best alone, and of no use beside the two that y is made of."""
    X = np.column_stack([Z[:, :2], Z[:, 0] + Z[:, 1] + 0.3 * Z[:, 2], Z[:, 3:]]) * UNITS
    fits = [solve(X, Z[:, 0] + Z[:, 1], penalty=L0Ball(k)) for k in (1, 2)]
    assert [np.flatnonzero(fit.support).tolist() for fit in fits] == [[2], [0, 1]]


def test_a_subset_takes_one_of_two_equal_columns_and_may_be_smaller_than_k():
    X = np.column_stack([Z[:, :3], Z[:, 1], np.ones(100)])
    for k in (2, 3, 5, 50):
        fit = solve(X, y, penalty=L0Ball(k))
        assert fit.support.sum() == min(k, 3)
        assert_allclose(fit.objective, best_subset(Z[:, :3], y, min(k, 3))[0], rtol=1e-10)


@pytest.mark.slow
def test_logistic_subsets_with_a_ridge_match_exhaustive_search():
    def objective(subset):
        X = RAW[:, list(subset)]
        peer = linear_model.LogisticRegression(alpha=0.01, solver="newton-cholesky", tol=1e-12).fit(X, bits)
        return np.logaddexp(0, (1 - 2 * bits) * peer.decision_function(X)).mean() + 5e-5 * np.sum(peer.coef_**2)

    for k in range(1, 5):
        fit = solve(RAW, bits, loss=Logistic(), penalty=L2(1e-4) + L0Ball(k))
        assert_allclose(fit.objective, min(map(objective, itertools.combinations(range(5), k))), rtol=1e-8)


@pytest.mark.slow
def test_few_true_columns_are_found_among_many():
    X = np.random.default_rng(1).normal(size=(60, 1000))
    target, true = X[:, [7, 300, 999]] @ [2.0, -2.0, 2.0] + 0.1 * y[:60], [7, 300, 999]
    for penalty in (L0Ball(3), MCP(0.4)):
        fit = solve(X, target, penalty=penalty)
        assert np.flatnonzero(fit.support).tolist() == true
        assert_allclose(np.mean((target - fit.predict(X)) ** 2) / 2, least_squares(X, target, true), rtol=1e-7)


@pytest.mark.slow
def test_a_traced_k_that_is_not_whole_is_invalid():
    fits = jax.vmap(lambda k: solve(Z, y, penalty=L0Ball(k)))(np.array([3, 1, 1.5]))
    assert fits.support.sum(axis=1)[:2].tolist() == [3, 1] and fits.status[2] == erm.Status.INVALID_INPUT


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: erm.Risk(Z, y, penalty=L0Ball(1.5)), "L0Ball's k must be a whole number"),
        (lambda: erm.path(erm.Risk(Z, y, penalty=L0Ball(1)), [1, 2.5]), "L0Ball's k must be a whole number"),
        (lambda: erm.Risk(Z, y, penalty=SCAD(0.1, 1.0)), "SCAD's gamma must be finite and above 1"),
        (lambda: MCP(0.1) + L0Ball(2), "cannot be solved exactly"),
    ],
)
def test_bad_settings_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
