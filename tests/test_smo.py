"""Support vector machines, against libsvm, the primal and their own optimality conditions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Z, bits, central_difference, changed, repeats, thirds, uniform, y
from sklearn.svm import SVC, SVR

import jaxerm as erm
from jaxerm import kernels, losses, models, penalties, solvers

slow = pytest.mark.slow
ONES, NEW = np.ones(100), Z[:20] + 0.3


def machine(y=bits, lam=0.01, kernel=kernels.RBF(0.5), X=Z, loss=losses.Hinge(), weights=ONES, **settings):
    model = models.Kernel(kernel, settings.pop("intercept", True))
    return erm.Risk(X, y, model=model, loss=loss, penalty=penalties.L2(lam), weights=weights, **settings)


def libsvm(kind, y, lam, weights=ONES, X=Z, gamma=0.5, **settings):
    counted = weights > 0
    peer = kind(C=1 / (lam * weights.sum()), gamma=gamma, tol=1e-9, **settings)
    return peer.fit(X[counted], y[counted], weights[counted])


@pytest.mark.parametrize("lam", [1.0, 1e-2, 1e-7])
def test_the_svm_is_libsvms(lam):
    risk = machine(lam=lam, X=changed(Z, 0, 1e9), weights=repeats * 1.0)  # row 0 has weight 0
    fit, peer = erm.minimize(risk), libsvm(SVC, bits, lam, repeats)
    assert_allclose(fit.decision_function(NEW), peer.decision_function(NEW), atol=1e-6)  # it caches in float32
    assert_array_equal(np.flatnonzero(fit.support), np.flatnonzero(repeats)[np.sort(peer.support_)])
    assert_allclose(fit.dual, lam * fit.params.coef)
    assert 0 <= fit.gap < 1e-9 and risk.objective(fit.params) == pytest.approx(fit.objective, abs=1e-12)


def test_float32_claims_no_tol_that_rounding_rules_out():
    risk = machine(lam=1e-4, X=Z.astype(np.float32))
    assert erm.minimize(risk).objective == pytest.approx(erm.minimize(machine(lam=1e-4)).objective, abs=1e-5)
    assert not erm.minimize(risk, tol=1e-7, strict=False).converged


def test_a_long_float32_path_on_separated_classes_ends_at_the_hard_margin():
    labels = Z[:, 0] > 0
    X = (Z + np.eye(Z.shape[1])[0] * labels[:, None]).astype(np.float32)
    last = erm.path(machine(labels, X=X), np.logspace(0, -9, 10))[-1]
    peer = SVC(C=1e7, gamma=0.5, tol=1e-9).fit(X, labels)
    assert_allclose(last.decision_function(X), peer.decision_function(X), atol=1e-3)


def test_kkt_gives_the_table_of_complementary_slackness():
    fit = erm.minimize(risk := machine())
    report, margins = erm.kkt(risk, fit), (2 * bits - 1) * fit.decision_function(Z)
    assert report.satisfied and not erm.kkt(machine(lam=0.0101), fit).satisfied
    assert_array_equal(report.slackness.beyond, ~fit.support)
    assert_array_equal(report.slackness.inside, margins < 1 - 1e-6)
    assert_allclose(margins[report.slackness.on], 1)


def test_the_gap_bounds_the_error_at_every_tolerance():
    best = erm.minimize(risk := machine(lam=1e-3))
    for tol in (0.3, 1e-2, 1e-4):
        rough = erm.minimize(risk, tol=tol)
        assert tol >= rough.gap >= rough.objective - best.objective > 0


@slow
def test_support_vector_regression_is_libsvms_in_blocks_smaller_than_the_support():
    risk = machine(y + 1000, 1e-3, loss=losses.EpsilonInsensitive(0.3))
    fit, peer = erm.minimize(risk, solvers.SMO(block=16)), libsvm(SVR, y + 1000, 1e-3, epsilon=0.3)
    assert_allclose(fit.predict(NEW), peer.predict(NEW), atol=1e-5)
    assert fit.support.sum() == len(peer.support_) > 16


@slow
def test_many_columns_and_a_cache_too_small_for_the_support_give_libsvms_fit():
    X = np.random.default_rng(0).normal(size=(700, 70))
    labels, ones = X[:, :5].sum(axis=1) > 0, np.ones(700)
    fit = erm.minimize(machine(labels, 1e-3, kernels.RBF(0.01), X, weights=ones), solvers.SMO(block=300, cache=2**21))
    assert_allclose(fit.decision_function(X), libsvm(SVC, labels, 1e-3, ones, X, 0.01).decision_function(X), atol=1e-6)


@slow
def test_more_classes_are_one_against_the_rest():
    names = np.array(["low", "middle", "high"])[thirds]
    fit = erm.minimize(machine(names))
    wanted = np.column_stack([libsvm(SVC, names == name, 0.01).decision_function(NEW) for name in fit.classes])
    assert_allclose(fit.decision_function(NEW), wanted, atol=1e-6)
    assert_array_equal(fit.predict(NEW), fit.classes[wanted.argmax(axis=1)])


@slow
def test_the_linear_kernel_without_an_intercept_gives_the_primal_fit():
    risk = machine(y, 1e-4, kernels.Linear(), loss=losses.Quantile(0.8), intercept=False, offset=uniform)
    fit, primal = erm.minimize(risk), erm.minimize(risk.replace(model=models.Linear(intercept=False)))
    assert_allclose(Z.T @ fit.params.coef, primal.params.coef, atol=1e-7)
    assert fit.objective == pytest.approx(primal.objective, rel=1e-9)


def test_no_free_vector():
    x, labels = np.array([[-2.0], [-1], [1], [4]]), [-1, -1, 1, 1]
    fit = erm.minimize(erm.Risk(x, labels, loss=losses.Hinge(), penalty=penalties.L2(20.0)), solvers.SMO())
    assert_allclose([fit.params.coef[0], fit.params.intercept, fit.objective], [0.1, -0.1, 0.9])


@slow
def test_svm_unscaled():
    risk = erm.Risk(Z * [1e4, 1, 1, 1, 1], bits, loss=losses.Hinge(), penalty=penalties.L2(0.01))
    fit = erm.minimize(risk, solvers.SMO())
    assert fit.objective == pytest.approx(0.4428436, abs=5e-8)
    assert_allclose(fit.params.coef, [7.274e-5, -1.5219, -0.2209, 0.1918, 0.6239], rtol=3e-4)
    with pytest.raises(erm.ConvergenceError):  # rounding in the kernel's values would hide the other columns
        erm.minimize(risk.replace(X=Z * [1e9, 1, 1, 1, 1]), solvers.SMO())


@slow
def test_vmap_over_lam_and_gamma_is_a_loop():
    scores = lambda lam, gamma: erm.minimize(machine(lam=lam, kernel=kernels.RBF(gamma))).decision_function(NEW)
    lams, gammas = np.array([1e-3, 1.0, 0.0, 1e-2]), np.array([0.1, 0.5])
    grid = jax.jit(jax.vmap(jax.vmap(scores, (0, None)), (None, 0)))(lams, gammas)
    assert np.isnan(grid[:, 2]).all()
    assert_allclose(grid[:, [0, 1, 3]], [[scores(lam, gamma) for lam in lams[lams > 0]] for gamma in gammas], atol=1e-7)


@slow
def test_derivatives_match_differences_in_every_input():
    def error(t, lam):
        loss, weights = losses.Quantile(0.3 + t[0]), repeats + (0.1 + t[1]) * uniform
        risk = machine(y + t[2] * uniform, lam * (1 + t[3]), kernels.RBF(0.2 + t[4]), Z + t[5] * Z**2, loss, weights)
        fit = erm.minimize(risk, tol=1e-13)
        return jnp.sum(fit.predict(NEW) ** 2) + 10 * fit.objective + fit.dual @ y

    both = jax.jit(jax.value_and_grad(error))
    for lam in (1e-3, 1.0):
        wanted = [central_difference(lambda t, move=move, lam=lam: both(t * move, lam)[0], 1e-6) for move in np.eye(6)]
        assert_allclose(both(np.zeros(6), lam)[1], wanted, rtol=1e-5, atol=1e-7)
