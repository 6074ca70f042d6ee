"""Precision, failure, transformations, caching and side effects."""

import importlib
import inspect
import pickle
import pkgutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Z, bits, changed, compilations, counts, flat, lane, solve, thirds, uniform, with_ones, y

import jaxerm as erm
from jaxerm import Status
from jaxerm.families import Categorical, Poisson
from jaxerm.losses import Logistic
from jaxerm.penalties import L1, L2

LEAST_SQUARES = np.linalg.lstsq(with_ones(Z), y)[0]
SECONDS = np.array([1.7e9, 0, 0, 0, 0])  # makes column 0 a timestamp
WORDS = np.where(bits, "yes", "no")


def lasso(lam, X=Z, y=y, **settings):
    return solve(X, y, penalty=L1(lam), **settings)


def results(fit):
    return [*fit.params, fit.objective, fit.gap, fit.dual, fit.predict(Z)]


def test_numpy_data_is_solved_in_float64_with_x64_off(float32_mode):
    fit = solve(Z, y)
    assert_allclose(flat(fit), LEAST_SQUARES, atol=1e-13)
    classifier = solve(Z, WORDS, loss=Logistic(), penalty=L2(0.01))
    for result in [*results(fit), erm.Risk(Z, y).objective(fit.params), classifier.predict_proba(Z)]:
        assert isinstance(result, np.ndarray | np.generic) and result.dtype == np.float64
    assert erm.kkt(erm.Risk(Z, y), fit, tol=1e-12).satisfied
    assert not jax.config.jax_enable_x64
    assert (jnp.asarray(Z) + jnp.asarray(y)[:, None]).dtype == np.float32  # JAX caches conversions by identity


def test_float32_data_stays_float32_and_converges():
    fit = lasso(0.1, Z.astype(np.float32))
    assert all(isinstance(part, np.ndarray | np.generic) and part.dtype == np.float32 for part in results(fit))
    assert_allclose(flat(fit), flat(lasso(0.1)), atol=1e-4)
    assert erm.kkt(erm.Risk(Z.astype(np.float32), y, penalty=L1(0.1)), fit).satisfied


def test_jax_data_follows_the_flag(float32_mode):
    risk = erm.Risk(jnp.asarray(Z * [1e4, 1, 1, 1, 0.01] + 3), counts, loss=Poisson(), penalty=L1(0.01))
    fit = erm.minimize(risk)
    assert all(isinstance(part, jax.Array) and part.dtype == np.float32 for part in results(fit))
    assert erm.kkt(risk, fit).satisfied


def test_timestamps_keep_their_digits_to_fit_and_to_predict(float32_mode):
    X, exact = Z + SECONDS, lasso(0.1)
    assert_allclose(lasso(0.1, X).predict(X), exact.predict(Z), atol=1e-5)

    @jax.jit
    def traced(lam):
        fit = lasso(lam, X, y + 1e3)
        return fit, fit.predict(X[:7])

    fit, predictions = traced(0.1)
    assert fit.params.coef.dtype == np.float32
    assert_allclose(fit.params.coef, exact.params.coef, atol=1e-4)
    for found in (predictions, fit.predict(X[:7])):
        assert_allclose(found, exact.predict(Z[:7]) + 1e3, atol=1e-3)


def test_a_float32_column_with_few_bits_left_is_refused():
    with pytest.raises(ValueError, match=r"column 0 .* last few bits. Centre it.*x64"):
        lasso(0.1, (100 * Z + SECONDS).astype(np.float32))


def test_a_concrete_solve_inside_jit_runs_at_once_in_float64(float32_mode):
    fits = []

    @jax.jit
    def predict(X):
        fits.append(solve(Z, y))
        return fits[0].predict(X)

    assert_allclose(predict(Z), with_ones(Z) @ LEAST_SQUARES, atol=1e-5)
    assert_allclose(flat(fits[0]), LEAST_SQUARES, atol=1e-13)


def test_a_failed_direct_call_raises_with_its_last_fit():
    risk = erm.Risk(Z, counts, loss=Poisson())
    with pytest.raises(erm.ConvergenceError, match=r"Newton used all of max_steps=2 .*tol=.*strict=False") as caught:
        erm.minimize(risk, max_steps=2)
    last = erm.minimize(risk, max_steps=2, strict=False)
    assert last.status is Status.MAX_STEPS and not last.converged and last.steps == 2
    assert np.isfinite(flat(last)).all()
    assert_array_equal(flat(pickle.loads(pickle.dumps(caught.value)).fit), flat(last))


def test_a_failed_lane_is_nan_and_predicts_no_label():
    labels = np.array([10, 20, 30])[np.digitize(Z[:, 0], [-0.5, 0.5])]  # separated

    @jax.jit
    @jax.vmap
    def fit_and_predict(lam):
        fit = solve(Z, labels, loss=Categorical(), penalty=L2(lam))
        return fit, fit.predict(Z)

    fits, predicted = fit_and_predict(np.array([0.0, 0.01, -1.0, np.nan]))
    assert fits.status.tolist() == [Status.NO_MINIMUM, Status.CONVERGED, Status.INVALID_INPUT, Status.INVALID_INPUT]
    alone, failed = solve(Z, labels, loss=Categorical(), penalty=L2(0.01)), lane(fits, [0, 2, 3])
    assert_allclose(flat(lane(fits, 1)), flat(alone), atol=1e-8)
    assert_array_equal(predicted[1], alone.predict(Z))
    assert np.isnan(flat(failed)).all() and np.isnan(failed.predict_proba(Z)).all()
    assert not np.isin([lane(predicted, [0, 2, 3]), failed.predict(Z)], labels).any()


def test_minimize_can_be_jitted_as_it_is():
    fit = jax.jit(erm.minimize)(erm.Risk(Z, WORDS, loss=Logistic(), penalty=L2(0.01)))
    direct = solve(Z, WORDS, loss=Logistic(), penalty=L2(0.01))
    assert_allclose(flat(fit), flat(direct), atol=1e-10)
    assert_array_equal(fit.predict(Z), direct.predict(Z))


def test_nested_vmaps_over_data_and_strengths_match_loops():
    random = np.random.default_rng(1)
    data, lams = np.stack([Z, Z[::-1] + 5]), np.array([[0.3, 0.01], [0.0, 1.0]])
    targets, weights = np.stack([y, changed(y, 0, np.nan), counts]), random.random((3, 100))

    def fit(X, y, weights, lam):
        return lasso(lam, X, y, weights=weights)

    batched = fit
    for axes in [(None, None, None, 0), (None, 0, 0, None), (0, None, None, None), (None, None, None, 0)]:
        batched = jax.vmap(batched, axes)
    fits = jax.jit(batched)(data, targets, weights, lams)
    for i, j, k, m in np.ndindex(2, 2, 3, 2):
        found = lane(fits, (i, j, k, m))
        if k == 1:
            assert found.status is Status.INVALID_INPUT
        else:
            assert_allclose(flat(found), flat(fit(data[j], targets[k], weights[k], lams[i, m])), atol=1e-6)


def test_a_vmap_over_the_strength_is_warm_started():
    lams = np.random.default_rng(0).permutation(np.geomspace(0.1, 0.09, 8))
    fit = lambda lam: solve(Z, counts, loss=Poisson(), penalty=L2(lam))
    fits, alone = jax.vmap(fit)(lams), [fit(lam) for lam in lams]
    assert_allclose(fits.params.coef, [one.params.coef for one in alone], atol=1e-8)
    assert np.sum(fits.steps) < 0.8 * sum(one.steps for one in alone)


def test_a_fit_passes_through_jit_vmap_and_pickle():
    fits = [solve(Z, WORDS, loss=Logistic(), penalty=L2(lam)) for lam in (0.01, 1.0)]
    for copy in (jax.jit(lambda fit: fit)(fits[0]), pickle.loads(pickle.dumps(fits[0]))):
        assert copy.status is Status.CONVERGED and copy.solver == "Newton"
        assert_array_equal(copy.predict(Z), fits[0].predict(Z))
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *fits)
    indices = jax.jit(jax.vmap(lambda fit: fit.predict(Z)))(stacked)
    assert_array_equal(fits[0].classes[indices], [fit.predict(Z) for fit in fits])


def test_a_fit_prints_as_a_few_lines():
    lines = repr(lasso(0.1)).splitlines()
    assert lines[0].startswith("Fit by CoordinateDescent: CONVERGED after")
    assert len(lines) < 10 and "3 of 5" in "".join(lines)
    assert "ShapeDtypeStruct" in repr(jax.eval_shape(lambda fit: fit, lasso(0.1)))


def test_new_values_of_any_numeric_type_do_not_recompile():
    risk = erm.Risk(Z, bits, loss=Logistic(), penalty=L2(0.01))
    erm.minimize(risk)
    with compilations() as compiled:
        for lam in (1, np.float32(0.1), np.array(0.2)):
            erm.minimize(risk.replace(penalty=L2(lam)), tol=1e-5, max_steps=77, strict=False)
        erm.minimize(risk.replace(X=thirds[:, None] * (Z > 0), y=WORDS))
        assert not compiled
        jax.jit(lambda x: x + 1)(uniform)
        assert len(compiled) == 1


LEVEL = 0.0


def test_a_user_s_loss_is_cached_by_what_it_computes(monkeypatch):
    def fit():
        return solve(Z, y, loss=lambda score, y: (score - y - LEVEL) ** 2)

    assert_allclose(flat(fit()), LEAST_SQUARES, atol=1e-9)
    with compilations() as compiled:
        fit()
    assert not compiled
    monkeypatch.setitem(globals(), "LEVEL", 3.0)
    assert_allclose(flat(fit()) - LEAST_SQUARES, [3, 0, 0, 0, 0, 0], atol=1e-9)


def test_importing_makes_no_array_and_sets_no_flag():
    script = """
import jax
before = dict(jax.config.values)
import jaxerm
assert jax.config.values == before
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
assert not jax.live_arrays()
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)


def test_every_signature_can_be_read_as_jit_and_help_read_it():
    modules = [importlib.import_module(found.name) for found in pkgutil.walk_packages(erm.__path__, "jaxerm.")]
    parts = [part for module in modules for part in vars(module).values()]
    parts += [member for part in parts if isinstance(part, type) for member in vars(part).values()]
    ours = [part for part in parts if inspect.isfunction(part) and part.__module__.startswith("jaxerm.")]
    assert erm.minimize in ours and erm.Risk.__init__ in ours
    for function in ours:
        assert isinstance(inspect.signature(function), inspect.Signature)
