"""Linear models whose loss has a kink, against peers, published fits and their own optimality conditions.

Most tests give `ElasticNet` and weights to 100 x 5 data, so that one program serves each loss.
"""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Z, bits, central_difference, changed, compilations, flat, lane, repeats, thirds, uniform, y
from scipy import optimize, sparse
from sklearn.svm import SVC, SVR, LinearSVC

import jaxerm as erm
from jaxerm import solvers
from jaxerm.losses import Absolute, EpsilonInsensitive, Hinge, Quantile, ZeroOne
from jaxerm.models import Linear
from jaxerm.penalties import L1, L2, MCP, Box, ElasticNet, GroupLasso, L1Ball, NonNegative

slow = pytest.mark.slow


def risk_of(X, y, loss, lam=0.0, l1_ratio=0.0, weights=None, **settings):
    weights = np.ones(len(y), X.dtype) if weights is None else weights.astype(X.dtype)
    return erm.Risk(X, y, loss=loss, penalty=ElasticNet(lam, l1_ratio), weights=weights, **settings)


def checked(risk, **options):
    """A fit that `kkt` accepts."""
    fit = erm.minimize(risk, **options)
    assert fit.solver == "InteriorPoint" and erm.kkt(risk, fit).satisfied
    return fit


def linear_program(X, y, tau, lam=0.0, weights=None):
    """The least objective of the lasso with a quantile loss or, if `tau` is None, with the hinge."""
    (n, p), weights = X.shape, np.ones(len(y)) if weights is None else weights
    above, below = (1 - y, y) if tau is None else (1 - tau, tau)
    A, costs = np.column_stack([X, np.ones(n)]), np.append(np.full(p, lam), 0)
    costs = np.concatenate([costs, costs, above * weights / weights.sum(), below * weights / weights.sum()])
    equations = sparse.hstack([A, -A, -sparse.eye(n), sparse.eye(n)])
    return optimize.linprog(costs, A_eq=equations, b_eq=2 * y - 1 if tau is None else y).fun


def awkward(seed, rows=100, columns=5):
    """X, a real target and weights, with ties, twins, rare levels, raw units or no noise."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    X = [
        X.round(),
        np.column_stack([X[:, :-2], random.random((rows, 2)) < 2 / rows]),
        X[:, :1] + 1e-2 * X,
        np.column_stack([X[:, :-2], X[:, 0], np.ones(rows)]),
        np.column_stack([X[:, :-3], np.eye(3)[random.integers(3, size=rows)]]),
        X[random.integers(rows // 4, size=rows)],
    ][seed % 6]
    target = X @ random.normal(size=columns) + random.choice([0, 0.1, 2]) * random.normal(size=rows)
    weights = [np.ones(rows), random.integers(3, size=rows), np.exp(3 * random.normal(size=rows))][random.integers(3)]
    units = 2.0 ** random.choice([-10, 0, 0, 10], columns)
    return X * units, target.round() if seed % 4 == 0 else target, weights * 1.0


@pytest.mark.parametrize("c", [0.01, 1.0, 100.0])
def test_the_svm_and_its_dual_are_libsvms(c):
    risk = risk_of(Z, bits, Hinge(), 1 / (c * 100))
    fit, peer = checked(risk), SVC(C=c, kernel="linear", tol=1e-9).fit(Z, bits)
    assert_allclose(flat(fit), np.append(peer.intercept_, peer.coef_), atol=1e-4)  # its kernel is float32
    assert_array_equal(np.flatnonzero(fit.support), np.sort(peer.support_))
    assert_allclose(100 * fit.dual[peer.support_], peer.dual_coef_[0] / c, atol=1e-4)
    dual_objective = np.abs(fit.dual).sum() - c * 100 / 2 * np.sum((fit.dual @ Z) ** 2)
    assert_allclose([fit.objective, risk.objective(fit.params)], dual_objective, rtol=1e-12)
    assert 0 <= fit.gap < 1e-14


@slow
def test_the_svm_without_an_intercept_is_liblinears():
    fit = checked(risk_of(Z, bits, Hinge(), 0.01, model=Linear(intercept=False)))
    peer = LinearSVC(loss="hinge", C=1, fit_intercept=False, tol=1e-10, max_iter=10**7).fit(Z, bits)
    assert_allclose(flat(fit), np.append(0, peer.coef_), atol=1e-8)


def test_support_vector_regression_is_libsvms():
    fit, peer = checked(risk_of(Z, y, EpsilonInsensitive(0.4), 0.01)), SVR(kernel="linear", epsilon=0.4, tol=1e-9)
    assert_allclose(flat(fit), np.append(peer.fit(Z, y).intercept_, peer.coef_), atol=1e-5)
    assert_array_equal(np.flatnonzero(fit.support), peer.support_)


@pytest.mark.parametrize("tau", [None, 0.05, 0.5])
@pytest.mark.parametrize("lam", [0.0, 0.02, 0.1])
def test_the_lasso_is_the_linear_programs_vertex(tau, lam):
    target, loss = (bits, Hinge()) if tau is None else (y, Quantile(tau))
    risk = risk_of(Z, target, loss, lam, 1.0, repeats)
    fit = checked(risk)
    assert_allclose(fit.objective, linear_program(Z, target, tau, lam, repeats), rtol=1e-12)
    if fit.params.coef.any():  # each unknown that is not exactly 0 is fixed by one row
        assert erm.kkt(risk, fit).slackness.on.sum() == np.count_nonzero(flat(fit))


def test_engels_published_fits(shared_data):
    income, food = np.loadtxt(shared_data / "reference/engel.csv", delimiter=",", skiprows=1).T
    for model in json.loads((shared_data / "reference/engel.json").read_text())["models"]:
        X = (income - income.mean() * model["name"].startswith("centred"))[:, None]
        fit, check = erm.minimize(erm.Risk(X, food, loss=Quantile(model["tau"]))), model["checks"]["coef"]
        assert np.all(abs(flat(fit) - np.array(check["published"], float)) <= check["atol"])
        assert_allclose(len(food) * fit.objective, model["computed"]["minimum"], atol=1e-6)


def test_the_svms_intercept_is_not_penalised():
    fit = checked(risk_of(Z + 100, bits, Hinge(), 0.01))
    assert_allclose(fit.objective, 0.4454608, atol=5e-8)
    assert_allclose(fit.params.coef, [0.7104, -1.4994, -0.1895, 0.18575, 0.5875], atol=5e-5)
    assert_allclose(fit.params.intercept, 20.78, atol=5e-3)


def test_the_svm_takes_raw_units():
    units = np.array([1e4, 1, 1, 1, 1])
    fit = checked(risk_of(Z * units, bits, Hinge(), 0.01))
    assert_allclose(fit.objective, 0.4428436, atol=5e-8)
    assert_allclose(fit.params.coef * units, [0.7274, -1.5219, -0.2209, 0.1918, 0.6239], atol=5e-5)


def test_with_no_free_vector_the_intercept_is_the_middle_of_its_range():
    X = np.pad(np.tile([-2.0, -1, 1, 4], 25)[:, None], ((0, 0), (0, 4)))
    fit = checked(risk_of(X, (X[:, 0] > 0) * 1.0, Hinge(), 20.0))
    assert_allclose([*flat(fit), fit.objective], [-0.1, 0.1, 0, 0, 0, 0, 0.9], atol=1e-14)
    assert_allclose(flat(checked(risk_of(Z, y, Quantile(0.5), 10.0, 1.0))), [np.median(y), 0, 0, 0, 0, 0], atol=1e-14)


def test_a_vanishing_penalty_gives_the_hard_margin():
    labels = (Z[:, 0] + Z[:, 1] > 0) * 1.0
    peer = SVC(C=1e10, kernel="linear", tol=1e-9).fit(Z, labels)
    for lam in (1e-8, 1e-20):
        assert_allclose(checked(risk_of(Z, labels, Hinge(), lam)).params.coef, peer.coef_[0], atol=1e-3)
    assert checked(risk_of(Z, labels, Hinge())).objective == 0


def test_the_median_ignores_how_wild_an_outlier_is():
    mild, wild = (checked(risk_of(Z, changed(y, [3, 7], [size, -size]), Quantile(0.5))) for size in (1e2, 1e13))
    assert_allclose(flat(wild), flat(mild), atol=1e-12)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_a_quantile_fit_scales_with_y(unit):
    fit, other = (checked(risk_of(Z, scale * y, Quantile(0.8), 0.05, 1.0)) for scale in (1, unit))
    assert_allclose(flat(other) / unit, flat(fit), rtol=1e-11)


def test_a_constant_target_leaves_nothing_to_fit():
    for lam in (0.0, 0.1):
        assert_array_equal(flat(checked(risk_of(Z, np.full(100, 3.7), Quantile(0.3), lam, 1.0))), [3.7, 0, 0, 0, 0, 0])


def test_awkward_data_is_solved_exactly():
    for seed in range(48):
        (X, target, weights), lam = awkward(seed), [0.0, 1e-6, 1e-2, 10.0][seed // 6 % 4]
        for tau, target_ in [(0.3, target), (None, (target > np.median(target)) * 1.0)]:
            loss = Hinge() if tau is None else Quantile(tau)
            assert checked(risk_of(X, target_, loss, lam, 0.0, weights), tol=1e-11).gap < 1e-10
            risk = risk_of(X, target_, loss, lam, 1.0, weights)
            assert risk.objective(checked(risk).params) <= linear_program(X, target_, tau, lam, weights) + 1e-7


def test_float32_defaults_converge_on_awkward_data(float32_mode):
    for seed in range(48):
        (X, target, weights), lam = awkward(seed), [0.0, 1e-6, 1e-2, 10.0][seed // 6 % 4]
        X, target = np.float32(X), np.float32(target)
        fit = erm.minimize(risk_of(X, target, Quantile(0.3), lam, 0.5, weights))
        exact = risk_of(np.float64(X), np.float64(target), Quantile(0.3), lam, 0.5, weights)
        assert fit.dual.dtype == np.float32
        assert exact.objective(fit.params) <= erm.minimize(exact).objective + 1e-5 * target.std()


def test_kkt_gives_the_table_of_complementary_slackness():
    risk = risk_of(Z, bits, Hinge(), 0.01, weights=repeats)
    fit = checked(risk)
    table, margins = (
        erm.kkt(risk, fit).slackness,
        np.where(repeats > 0, (2 * bits - 1) * fit.decision_function(Z), np.nan),
    )
    assert_array_equal(
        [table.beyond, table.on, table.inside], [margins > 1 + 1e-9, abs(margins - 1) < 1e-9, margins < 1 - 1e-9]
    )
    assert_array_equal(fit.support, table.on | table.inside)
    assert_allclose(abs(table.multiplier[table.inside]), 1)
    assert re.search(rf"beyond the margin +{table.beyond.sum()} .*\non it +{table.on.sum()} ", repr(erm.kkt(risk, fit)))
    for other in (risk_of(Z, bits, Hinge(), 0.0101, weights=repeats), risk.replace(X=1.001 * Z)):
        assert not erm.kkt(other, fit).satisfied


def test_kkt_finds_multipliers_for_bare_parameters():
    for lam, l1_ratio in [(0.01, 0.0), (0.05, 1.0), (1.0, 1.0)]:
        risk = risk_of(Z, bits, Hinge(), lam, l1_ratio)
        params = erm.minimize(risk).params
        assert erm.kkt(risk, params).satisfied
        assert not erm.kkt(risk, params._replace(coef=params.coef + 1e-3)).satisfied
    assert not erm.kkt(risk_of(Z, bits, Hinge(), 0.2, 1.0), params).satisfied


def test_a_failed_solve_says_so_and_new_settings_compile_nothing():
    with pytest.raises(erm.ConvergenceError, match="InteriorPoint used all of max_steps=2"):
        erm.minimize(risk_of(Z, y, Quantile(0.3), 0.1), max_steps=2)
    with compilations() as seen:
        erm.minimize(risk_of(2 * Z, y + 1, Quantile(0.6), 0.2, 0.5))
    assert not seen


@pytest.mark.parametrize(
    ("settings", "solver", "message"),
    [
        ({"loss": Quantile(1.0)}, None, "tau must be one number strictly between 0 and 1"),
        ({"loss": Quantile(np.array([0.1, 0.9]))}, None, "jax.vmap"),
        ({"loss": EpsilonInsensitive(-0.1)}, None, "eps must be"),
        ({"loss": Hinge(), "penalty": GroupLasso(0.1, [0, 0, 1, 1, 2])}, None, "needs a penalty made of.*SGD"),
        ({"loss": Hinge(), "penalty": MCP(0.1)}, None, "needs a penalty made of"),
        ({"loss": Absolute(), "penalty": L1Ball(1.0)}, solvers.InteriorPoint(), "needs a penalty made of"),
        ({"loss": Hinge()}, solvers.Newton(), "has a kink.*InteriorPoint"),
        ({}, solvers.InteriorPoint(), "piecewise-linear loss"),
        ({"loss": ZeroOne()}, None, "models.Finite"),
    ],
)
def test_bad_input_is_explained(settings, solver, message):
    with pytest.raises(ValueError, match=message):
        erm.minimize(erm.Risk(Z, bits, **settings), solver)


@slow
def test_more_classes_are_fitted_one_against_the_rest():
    labels = np.array(["low", "mid", "high"])[thirds]
    fit = checked(risk_of(Z, labels, Hinge(), 0.01))
    for i, name in enumerate(fit.classes):
        alone = erm.minimize(risk_of(Z, (labels == name) * 1.0, Hinge(), 0.01))
        assert_allclose(fit.decision_function(Z)[:, i], alone.decision_function(Z), atol=1e-10)
        assert np.all(fit.support[:, i] == alone.support)
    assert_array_equal(fit.predict(Z), fit.classes[fit.decision_function(Z).argmax(axis=1)])


@slow
@pytest.mark.parametrize("tau", [None, 0.2])
def test_many_rows_are_screened_and_fall_back_to_all_of_them(tau):
    random, steps = np.random.default_rng(0), []
    plain = random.normal(size=(4000, 24))
    for X, target, weights in [
        (plain, plain[:, 0] + random.normal(size=4000), None),
        *(awkward(i, 4000, 24) for i in range(12)),
    ]:
        target, loss = ((target > np.median(target)) * 1.0, Hinge()) if tau is None else (target, Quantile(tau))
        steps.append(checked(risk_of(X, target, loss, 1e-4, 0.5, weights)).steps)
    # With nothing to learn, most rows are tied on their kink: far more than a screen can hold.
    tied = checked(risk_of(plain, (random.random(4000) < 0.1) * 1.0, loss, 1e-4, 0.5))
    at_bound = np.isin(np.round(4000 * abs(tied.dual), 9), [0, 0.2, 0.8, 1])
    assert steps[0] == 1 and np.sum(~at_bound) > 3000 and not tied.params.coef.any()


@slow
def test_a_wide_problem_and_its_derivative_make_no_square_array():
    X = np.random.default_rng(2).normal(size=(30, 5003))

    def solve(lam):
        fit = erm.minimize(erm.Risk(X, X[:, 0] + y[:30] / 4, loss=Absolute(), penalty=L1(lam)))
        return fit.objective, fit.params.coef

    lowered = jax.jit(lambda lam: jax.jvp(solve, (lam,), (1.0,))).lower(0.3)
    assert not re.search(r"500\dx500\d", lowered.as_text())
    (objective, coef), (slope, moves) = lowered.compile()(0.3)
    assert_allclose(objective, 2 * linear_program(X, X[:, 0] + y[:30] / 4, 0.5, 0.15), rtol=1e-10)
    assert 0 < np.count_nonzero(coef) < 30
    assert_allclose(slope, abs(coef).sum())
    assert_allclose(moves, 0, atol=1e-10)  # a vertex stays where it is


@slow
def test_sparse_and_factor_data_give_the_dense_fit():
    X = np.column_stack([Z[:, :2], np.eye(3)[np.arange(100) % 3]])
    frame = pd.DataFrame({"a": Z[:, 0], "b": Z[:, 1], "g": pd.Categorical(np.arange(100) % 3)})
    dense = checked(risk_of(X, y, Quantile(0.4), 0.01))
    for stored in (sparse.csr_array(X), frame):
        fit = erm.minimize(erm.Risk(stored, y, loss=Quantile(0.4), penalty=L2(0.01)))
        assert_allclose(fit.predict(stored), dense.predict(X), atol=1e-10)


@slow
def test_a_large_sparse_svm_needs_no_factorisation():
    random = np.random.default_rng(0)
    X = sparse.random_array((1500, 4000), density=0.005, rng=random, format="csr")
    labels = X @ random.normal(size=4000) > 0
    fit = checked(erm.Risk(X, labels, loss=Hinge(), penalty=L2(1e-3)))
    pull = fit.dual @ X
    assert_allclose(fit.objective, np.abs(fit.dual).sum() - pull @ pull / 2e-3, rtol=1e-10)


@slow
def test_bounds_hold_exactly():
    fit = checked(erm.Risk(Z, y, loss=Absolute(), penalty=L1(0.01) + Box(upper=0.6) + NonNegative()))
    A, costs = np.column_stack([Z, np.ones(100), -np.eye(100), np.eye(100)]), np.repeat([0.01, 0, 0.01], [5, 1, 200])
    peer = optimize.linprog(costs, A_eq=A, b_eq=y, bounds=[(0, 0.6)] * 5 + [(None, None)] + [(0, None)] * 200)
    assert_allclose(fit.params.coef, peer.x[:5], atol=1e-12)
    assert fit.params.coef[0] == 0.6 and fit.params.coef[1] == 0


@slow
def test_a_default_path_starts_at_the_null_fit_and_serves_cross_validation():
    risk = risk_of(Z, y, Quantile(0.333), 1.0, 1.0)
    cv, path = erm.cross_validate(risk, count=8, folds=3), erm.path(risk, count=8)
    assert not path[0].support.any() and erm.minimize(risk_of(Z, y, risk.loss, 0.99 * path.lams[0], 1.0)).support.any()
    assert_allclose(path.fits.objective, [linear_program(Z, y, 0.333, lam) for lam in path.lams], rtol=1e-10)
    assert_allclose(flat(cv.best), flat(path[int(cv.best_index)]), atol=1e-10)
    ridge, scaled = (erm.path(risk_of(Z, unit * y, risk.loss, 1.0), count=8) for unit in (1, 1e6))
    assert_allclose(scaled.fits.params.coef / 1e6, ridge.fits.params.coef, atol=1e-9)


@slow
def test_quantiles_under_vmap_keep_a_bad_lane_apart():
    taus = np.array([0.1, 1.5, 0.77])
    fits = jax.jit(jax.vmap(lambda tau: erm.minimize(erm.Risk(Z, y, loss=Quantile(tau)))))(taus)
    assert fits.status[1] == erm.Status.INVALID_INPUT and np.isnan(fits.params.coef[1]).all()
    for i in (0, 2):
        assert_allclose(flat(lane(fits, i)), flat(erm.minimize(risk_of(Z, y, Quantile(taus[i])))), atol=1e-12)


@slow
def test_second_derivatives_equal_finite_differences():
    """At the larger strength no row is on the margin, and the rows that are repeated have no unique multipliers."""
    X, labels = (
        np.tile(Z[:50], (2, 1)),
        np.tile(uniform[:50] + Z[:50, 1] > np.median(uniform[:50] + Z[:50, 1]), 2) * 1.0,
    )

    def values(lam, xp=jnp):
        fit = erm.minimize(risk_of(X, labels, Hinge(), lam, 0.2))
        return xp.stack([fit.objective, xp.sum(xp.tanh(fit.decision_function(Z[50:])))])

    both = jax.jit(jax.jacfwd(lambda lam: (jax.jacrev(values)(lam),) * 2, has_aux=True))
    for lam in (0.05, 2.0):
        second, first = both(lam)
        assert_allclose(first, central_difference(lambda h, lam=lam: values(lam + h, np), 1e-5), rtol=1e-6, atol=1e-9)
        assert_allclose(second, central_difference(lambda h, lam=lam: both(lam + h)[1], 1e-6), rtol=1e-5, atol=1e-9)
