"""Every solver reaches the optimum that other libraries and closed forms give."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from problems import Z, bits, counts, flat, repeats, solve, thirds, uniform, with_ones, y
from scipy import optimize
from sklearn import linear_model, svm

import jaxerm as erm
from jaxerm.families import Binomial, Categorical, Poisson
from jaxerm.losses import Logistic, SquaredHinge
from jaxerm.models import Linear
from jaxerm.penalties import L1, L2, Box, ElasticNet, GroupLasso
from jaxerm.solvers import FISTA, LBFGS, CoordinateDescent, Direct, Newton, Solver

RAW = Z @ np.triu(np.ones((5, 5))) * [100, 1, 1, 0.1, 1] + [0, 50, 2020, 0, 0]  # correlated, in mixed units
EXACT = {"tol": 1e-14, "max_iter": 100_000}


def ridge(X, y, lam):
    centred = X - X.mean(axis=0)
    coef = np.linalg.solve(centred.T @ centred + len(X) * lam * np.eye(X.shape[1]), centred.T @ y)
    return np.append(y.mean(axis=0) - X.mean(axis=0) @ coef, coef)


def flat_peer(estimator):
    return np.append(estimator.intercept_, estimator.coef_.T)


class GradientSteps(Solver):
    """Proximal gradient descent with a fixed step, as a user would write it."""

    rate: float

    def step(self, problem, point, state):
        step = self.rate / problem.metric
        return problem.evaluate(problem.penalty.prox(point.x - step * point.gradient, step)), state


@pytest.mark.parametrize("solver", [None, CoordinateDescent(), Newton(), LBFGS(), FISTA()], ids=repr)
def test_all_solvers_agree_on_ridge(solver):
    fit = erm.minimize(erm.Risk(RAW, y, penalty=L2(0.1)), solver)
    assert fit.solver == type(solver or Direct()).__name__
    assert_allclose(flat(fit), ridge(RAW, y, 0.1), rtol=1e-6)


@pytest.mark.parametrize("solver", [None, LBFGS()], ids=repr)
def test_logistic_ridge_matches_scikit_learn(solver):
    fit = erm.minimize(erm.Risk(RAW, bits, loss=Logistic(), penalty=L2(0.01)), solver)
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(RAW, bits)  # lam = 1 / n
    assert fit.solver == type(solver or Newton()).__name__
    assert_allclose(flat(fit), flat_peer(peer), rtol=1e-6)
    assert_allclose(fit.predict_proba(RAW), peer.predict_proba(RAW), atol=1e-7)


@pytest.mark.parametrize("solver", [None, CoordinateDescent("random"), GradientSteps(0.2)], ids=repr)
def test_the_lasso_matches_scikit_learn(solver):
    fit = erm.minimize(erm.Risk(Z, y, penalty=L1(0.1)), solver)
    peer = linear_model.Lasso(0.1, **EXACT).fit(Z, y)
    assert fit.solver == type(solver or CoordinateDescent()).__name__
    assert_allclose(flat(fit), flat_peer(peer), atol=1e-7)
    assert_array_equal(fit.support, peer.coef_ != 0)
    assert_allclose(fit.dual, (y - peer.predict(Z)) / 100, atol=1e-8)


def test_a_step_that_is_too_long_is_reported_as_diverged():
    with pytest.raises(erm.ConvergenceError, match="not finite after step") as caught:
        erm.minimize(erm.Risk(Z, y, penalty=L1(0.1)), GradientSteps(1e6))
    assert caught.value.fit.status is erm.Status.DIVERGED


def test_a_solver_that_does_not_move_is_reported_as_stalled():
    with pytest.raises(erm.ConvergenceError, match="GradientSteps stalled") as caught:
        erm.minimize(erm.Risk(Z, y, penalty=L1(0.1)), GradientSteps(1e-300))
    assert caught.value.fit.status is erm.Status.STALLED


def test_random_order_repeats_without_a_key():
    risk, solver = erm.Risk(RAW, y, penalty=L1(0.01)), CoordinateDescent("random")
    fit = erm.minimize(risk, solver)
    assert_array_equal(flat(erm.minimize(risk, solver)), flat(fit))
    assert_allclose(erm.minimize(risk, solver, key=jax.random.PRNGKey(1)).objective, fit.objective, rtol=1e-8)


@pytest.mark.parametrize("steps", [1, 3, 10, 30, 100, 300])
@pytest.mark.parametrize("weights", [[1.0, 1.0, 1.0], [0.0, 1.0, 0.0]], ids=["all held", "some free"])
def test_the_gap_of_an_early_iterate_bounds_its_error(steps, weights):
    risk = erm.Risk(RAW, bits, loss=Logistic(), penalty=GroupLasso(0.02, [0, 0, 1, 1, 2], weights))
    early, best = erm.minimize(risk, FISTA(), max_steps=steps, strict=False), erm.minimize(risk, FISTA())
    assert early.objective - best.objective - 1e-14 <= early.gap <= early.objective


@pytest.mark.parametrize("solver", [CoordinateDescent(), FISTA()], ids=repr)
def test_blocks_meet_the_group_lasso_s_conditions(solver):
    groups, lam = np.array([0, 0, 1, 1, 2]), 0.05
    risk = erm.Risk(Z, bits, loss=Logistic(), penalty=GroupLasso(lam, groups, np.ones(3)))
    fit = erm.minimize(risk, solver)
    coef, pull = fit.params.coef, Z.T @ (bits - 1 / (1 + np.exp(-with_ones(Z) @ flat(fit)))) / 100
    assert fit.support.tolist() == [True, True, False, False, True]
    assert np.linalg.norm(pull[groups == 1]) <= lam
    for active in (groups == 0, groups == 2):
        assert_allclose(pull[active], lam * coef[active] / np.linalg.norm(coef[active]), atol=1e-7)


def test_bounds_match_bounded_least_squares():
    lower, upper = np.array([0.1, -1.0, -np.inf, 0.5, -np.inf]), np.array([np.inf, 1.0, -0.2, 0.5 + 1e-9, np.inf])
    peer = optimize.lsq_linear(with_ones(RAW), y, (np.append(-np.inf, lower), np.append(np.inf, upper)), "bvls", 1e-14)
    fit = solve(RAW, y, penalty=Box(lower, upper))
    assert np.all((lower <= fit.params.coef) & (fit.params.coef <= upper))
    assert_allclose(flat(fit), peer.x, rtol=1e-6)


def test_several_targets_with_groups_of_one_are_the_multi_task_lasso():
    targets = np.column_stack([y, counts, bits])
    fit = solve(Z, targets, penalty=GroupLasso(0.3, np.arange(5)))
    peer = linear_model.MultiTaskLasso(0.3, **EXACT).fit(Z, targets)
    assert_allclose(flat(fit), flat_peer(peer), atol=1e-7)
    assert_allclose(fit.predict(Z), peer.predict(Z), atol=1e-7)


def test_targets_of_very_different_sizes_are_each_solved_as_if_alone():
    targets, weights = np.column_stack([1e-8 * y, 1e4 * y]), np.tile([1e-8, 1e4], (5, 1))
    coef = solve(Z, targets, penalty=L1(0.1, weights)).params.coef
    assert_allclose(coef / weights, np.tile(solve(Z, y, penalty=L1(0.1)).params.coef, (2, 1)).T, atol=1e-7)


def test_categorical_matches_scikit_learn():
    labels = np.array(["low", "middle", "high"])[thirds]
    fit = solve(Z, labels, loss=Categorical(), penalty=L2(0.01))
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10).fit(Z, labels)
    assert_allclose(flat(fit), flat_peer(peer), atol=1e-6)
    assert_allclose(fit.predict_proba(Z), peer.predict_proba(Z), atol=1e-7)
    assert_array_equal(fit.predict(Z), peer.predict(Z))
    assert_allclose(
        solve(Z, labels, loss=Categorical(), penalty=L2(0.0)).predict_proba(Z),
        sm.MNLogit(labels, with_ones(Z)).fit(disp=False).predict(),
        atol=1e-7,
    )


def test_a_categorical_lasso_meets_its_conditions():
    fit = solve(Z, thirds, loss=Categorical(), penalty=L1(0.03))
    errors = (np.eye(3)[thirds] - fit.predict_proba(Z)) / 100
    pull = Z.T @ errors
    assert 0 < fit.support.sum() < 15 and np.abs(pull).max() <= 0.03 + 1e-8
    assert_allclose(pull[fit.support], 0.03 * np.sign(fit.params.coef[fit.support]), atol=1e-8)
    assert_allclose(errors.sum(axis=0), 0, atol=1e-8)


def test_wide_ridge_matches_the_closed_form_for_several_targets():
    X, targets = np.random.default_rng(1).normal(size=(20, 150)) + 3, np.column_stack([y, counts])[:20]
    fit = solve(X, targets, penalty=L2(0.05))
    assert fit.solver == "Direct"
    assert_allclose(flat(fit), ridge(X, targets, 0.05), atol=1e-10)


def correlated(rows, columns, decades):
    """Columns with a common factor, in units that span some decades, and a noisy score of the first few."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    return X * 10 ** random.uniform(-decades / 2, decades / 2, columns), X[:, :3].sum(axis=1) + random.normal(size=rows)


@pytest.mark.parametrize(
    ("solver", "intercept", "most_steps"), [(None, True, 30), (None, False, 30), (LBFGS(), True, 1000)], ids=repr
)
def test_a_wide_logistic_ridge_path_takes_unequal_units(solver, intercept, most_steps):
    X, score = correlated(60, 700, 6)
    risk = erm.Risk(X, score > 0, model=Linear(intercept), loss=Logistic(), penalty=L2(1.0))
    path = erm.path(risk, [1.0, 1e-2, 1e-5], solver=solver)
    errors = ((score > 0) - path.fits.predict_proba(X)[..., 1]) / 60
    units = X.std(axis=0)
    assert_allclose(errors @ X / units, path.lams[:, None] * path.fits.params.coef / units, atol=1e-9)
    assert not intercept or np.abs(errors.sum(axis=1)).max() < 1e-9
    assert path.fits.steps.max() < most_steps


@pytest.mark.parametrize(("shape", "classes"), [((100, 700), 2), ((60, 300), 3), ((200, 150), 2)])
def test_the_squared_hinge_on_separable_classes_nears_the_hard_margin(shape, classes):
    X, score = correlated(*shape, 2)
    labels = np.digitize(score, [0, 2][: classes - 1])
    fit = solve(X, labels, loss=SquaredHinge(), penalty=L2(1e-7))
    hard = svm.SVC(kernel="linear", C=1e9, tol=1e-8).fit(X, labels == classes - 1).decision_function(X)
    assert_allclose(fit.decision_function(X).reshape(len(X), -1)[:, -1], hard, atol=2e-3)
    assert fit.steps < 100


def test_lbfgs_fits_correlated_classes_in_few_steps():
    X, score = correlated(1000, 80, 1)
    classes = np.digitize(score, [-2, 0, 1, 4])
    fit = erm.minimize(erm.Risk(X, classes, loss=Categorical(), penalty=L2(1e-3)), LBFGS())
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-11).fit(X, classes)
    assert_allclose(fit.predict_proba(X), peer.predict_proba(X), atol=1e-7)
    assert fit.steps < 400


def test_a_weighted_standardised_elastic_net_matches_scikit_learn():
    scale = np.sqrt(np.diag(np.cov(RAW.T, aweights=repeats, ddof=0)))
    fit = solve(RAW, y, model=Linear(standardize=True), penalty=ElasticNet(0.05, 0.7), weights=repeats)
    peer = linear_model.ElasticNet(0.05, l1_ratio=0.7, **EXACT).fit(RAW / scale, y, repeats)
    assert_allclose(fit.params.coef * scale, peer.coef_, atol=1e-7)
    assert_allclose(fit.predict(RAW), peer.predict(RAW / scale), atol=1e-7)


def test_proportions_with_trials_as_weights_match_statsmodels():
    trials = 1 + repeats
    hits = np.minimum(counts, trials)
    fit = solve(Z, hits / trials, loss=Binomial(), weights=trials, offset=uniform)
    peer = sm.GLM(np.column_stack([hits, trials - hits]), with_ones(Z), sm.families.Binomial(), offset=uniform).fit()
    assert_allclose(flat(fit), peer.params, atol=1e-7)
    assert_allclose(fit.predict(Z, offset=uniform), peer.fittedvalues, atol=1e-7)


def test_a_start_changes_the_work_but_not_the_answer():
    risk = erm.Risk(RAW, counts, loss=Poisson())
    cold = solve(RAW, counts, loss=Poisson())
    assert erm.minimize(risk, init=cold).steps <= 1 < cold.steps
    for coef in ([0.01, 0.0, 0.0, 1.0, 1.0], np.full(5, 1e3), np.full(5, -0.01)):  # the second overflows
        assert_allclose(flat(erm.minimize(risk, init=(coef, 0.0))), flat(cold), rtol=1e-7)


def test_record_keeps_each_step():
    risk = erm.Risk(Z, counts, loss=Poisson())
    fit = erm.minimize(risk, record=True)
    objectives, residuals = fit.history.objective, fit.history.residual
    assert len(objectives) == len(residuals) == fit.steps > 2
    assert np.all(np.diff(objectives) <= 1e-14)
    assert_allclose([objectives[-1], residuals[-1]], [fit.objective, fit.residual], rtol=1e-14)
    early = erm.minimize(risk, max_steps=2, strict=False)
    assert early.history is None
    assert_allclose(objectives[1], early.objective, rtol=1e-12)
