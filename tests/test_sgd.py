"""Stochastic and first-order solvers on linear models, against iterates computed by hand and the known optimum."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Z, bits, central_difference, changed, compilations, flat, repeats, signal, with_ones, y
from scipy import stats
from scipy.special import expit

import jaxerm as erm
from jaxerm import Status, families, losses
from jaxerm.penalties import L1, L2, Box
from jaxerm.solvers import SGD, SVRG, GradientDescent, ProjectedSGD
from jaxerm.solvers.sampling import epoch_batches

ONES = with_ones(Z)
IN_ORDER = {"epochs": 3, "batch_size": 32, "sampling": "cyclic"}  # the last batch has 4 rows
BATCHES = [slice(start, start + 32) for start in range(0, 100, 32)] * 3
LASSO = erm.Risk(Z, y, penalty=L1(0.3))


def squared_gradient(x, rows, weights=np.ones(100)):
    """Of a batch's mean loss, in the intercept and then the coefficients."""
    return (weights / weights.mean() * (ONES @ x - y))[rows] @ ONES[rows] / len(y[rows])


def portion(rows):
    return len(y[rows]) / 32


def soft(x, cut):
    return np.append(x[0], np.sign(x[1:]) * np.maximum(abs(x[1:]) - cut, 0))


def test_sgd_takes_the_weighted_proximal_steps_of_a_schedule_and_records_them():
    risk, x, seen = LASSO.replace(weights=repeats), np.zeros(6), []
    for step, rows in enumerate(BATCHES):
        rate = portion(rows) * 0.3 / (1 + step)
        seen.append(x := soft(x - rate * squared_gradient(x, rows, repeats), rate * 0.3))
    solver = SGD(learning_rate=lambda step: 0.3 / (1 + step), **IN_ORDER)
    fit = erm.minimize(risk, solver, record=lambda params: params.coef)
    assert_allclose(flat(fit), x, rtol=1e-12)
    assert fit.status is Status.FINISHED and fit.steps == 12

    objectives = [np.average((ONES @ x - y) ** 2, weights=repeats) / 2 + 0.3 * abs(x[1:]).sum() for x in seen[3::4]]
    assert_allclose(fit.history.values, np.array(seen)[3::4, 1:], rtol=1e-12)
    assert_allclose([*fit.history.objective, fit.objective], [*objectives, objectives[-1]], rtol=1e-12)

    with compilations() as compiled:
        solver = SGD(learning_rate=lambda t: 0.3 / (1 + t), **IN_ORDER)
        erm.minimize(risk, solver, record=lambda fitted: fitted.coef)
    assert not compiled


def test_projected_sgd_steps_on_two_halves_and_clips_them():
    intercept, plus, minus = 0.0, np.zeros(5), np.zeros(5)
    for rows in BATCHES:
        gradient = squared_gradient(np.append(intercept, plus - minus), rows)
        rate = 0.4 * portion(rows)
        intercept -= rate * gradient[0]
        plus, minus = np.maximum([plus - rate * (0.3 + gradient[1:]), minus - rate * (0.3 - gradient[1:])], 0)
    fit = erm.minimize(LASSO, ProjectedSGD(learning_rate=0.4, **IN_ORDER))
    assert_allclose(fit.halves, (plus, minus), rtol=1e-12)
    assert_allclose(flat(fit), np.append(intercept, plus - minus), rtol=1e-12)


def test_projected_sgd_projects_onto_a_far_box_and_averages_as_documented():
    x, seen = np.zeros(6), []
    for rows in BATCHES:
        x = x - 0.1 * portion(rows) * squared_gradient(x, rows)
        seen.append(x := np.append(x[0], np.clip(x[1:], 1e4, 2e4)))
    weights = np.repeat([1.0, 8.0, 27.0], 4) * np.append([t * (t + 1) * (t + 2) / 120 for t in range(1, 5)], [1] * 8)
    fit = erm.minimize(erm.Risk(Z, y, penalty=Box(1e4, 2e4)), ProjectedSGD(learning_rate=0.1, average=True, **IN_ORDER))
    assert_allclose(flat(fit), np.average(seen, axis=0, weights=weights), rtol=1e-12)


def test_sgd_on_the_perceptron_loss_is_the_classic_algorithm():
    signs, x = np.sign(signal), np.zeros(6)
    for row, sign in [*zip(ONES, signs, strict=True)] * 100:
        x = x + sign * row * (sign * (row @ x) <= 0)
    solver = SGD(learning_rate=1.0, epochs=100, batch_size=1, sampling="cyclic")
    fit = erm.minimize(erm.Risk(Z, signs, loss=losses.Perceptron()), solver)
    assert_allclose(flat(fit), x, rtol=1e-12)
    assert_array_equal(fit.predict(Z), signs)


def test_a_ready_optimiser_equals_an_optax_loop_and_a_fresh_one_compiles_nothing():
    def objective(x, rows):
        margins = (2 * bits[rows] - 1) * (ONES[rows] @ x)
        return portion(rows) * (jnp.logaddexp(0, -margins).mean() + 0.05 * x[1:] @ x[1:])

    optimizer, x = optax.adam(0.1), jnp.zeros(6)
    state = optimizer.init(x)
    for rows in BATCHES:
        change, state = optimizer.update(jax.grad(objective)(x, rows), state)
        x = optax.apply_updates(x, change)
    risk = erm.Risk(Z, bits, loss=losses.Logistic(), penalty=L2(0.1))
    assert_allclose(flat(erm.minimize(risk, SGD(optax.adam(0.1), **IN_ORDER))), x, rtol=1e-10)
    with compilations() as compiled:
        erm.minimize(risk, SGD(optax.adam(0.1), **IN_ORDER))
    assert not compiled


def test_a_short_shuffled_batch_is_averaged_over_its_own_rows():
    """With equal rows every batch then gives the same step, whatever its size."""
    fit = erm.minimize(erm.Risk(0 * Z, np.ones(100), penalty=L1(0.3)), shuffled(0.5, epochs=5))
    assert_allclose(1 - fit.params.intercept, 0.5**20, rtol=1e-9)


def test_gradient_descent_takes_a_given_step_in_the_users_units():
    X, x = Z * [1, 2, 3, 0.1, 1] + 1, np.zeros(6)
    for _ in range(7):
        x = soft(x - 0.05 * (with_ones(X) @ x - y) @ with_ones(X) / 100, 0.05 * 0.3)
    fit = erm.minimize(LASSO.replace(X=X), GradientDescent(0.05), max_steps=7, strict=False)
    assert_allclose(flat(fit), x, rtol=1e-11)
    with pytest.raises(erm.ConvergenceError, match=r"diverged at step \d+.*smaller learning_rate, such as 0.5"):
        erm.minimize(LASSO.replace(X=X), GradientDescent(5.0))


def test_svrg_converges_to_the_optimum_of_coordinate_descent():
    risk = erm.Risk(Z * [1, 1e3, 1e-2, 1, 50] + 7, bits, loss=losses.Logistic(), penalty=L1(0.02))
    fit, best = erm.minimize(risk, SVRG()), erm.minimize(risk)
    assert fit.converged
    assert_allclose(fit.predict_proba(risk.X), best.predict_proba(risk.X), atol=1e-7)
    assert_array_equal(fit.support, best.support)


def test_projected_sgd_reaches_the_optimum_of_coordinate_descent():
    risk = LASSO.replace(X=Z * [1, 1e3, 1e-2, 1, 50] + 7)
    fit, best = erm.minimize(risk, ProjectedSGD()), erm.minimize(risk)
    assert -1e-14 <= fit.objective - best.objective <= min(fit.gap, 1e-5 * best.objective)
    assert_allclose(fit.halves[0] - fit.halves[1], fit.params.coef, atol=1e-14)
    assert np.min(fit.halves) >= 0


def raw_problem(name, seed):
    """Correlated, skewed or heavy-tailed columns, in units from thousandths to thousands."""
    random = np.random.default_rng(seed)
    X = np.c_[random.standard_t(2.5, (2000, 3)), random.lognormal(0, 1.2, (2000, 2)), random.random(2000) < 0.05]
    X[:, 1] += X[:, 0]
    scores = np.tanh((X - X.mean(axis=0)) / X.std(axis=0) / 3) @ random.uniform(-2, 2, (6, 3))
    loss, target = {
        "squared": (losses.Squared(), 1e6 + 1e4 * (scores[:, 0] + random.standard_t(3, 2000))),
        "logistic": (losses.Logistic(), random.random(2000) < expit(scores[:, 0] - 2)),
        "poisson": (families.Poisson(), random.poisson(np.exp(scores[:, 0] / 2 + 4))),
        "categorical": (families.Categorical(), (scores + random.gumbel(size=(2000, 3))).argmax(axis=1)),
    }[name]
    return erm.Risk(X * [1e-3, 1, 1e3, 10, 1e4, 1] + [0, 2020, 0, 0, 1e6, 0], target, loss=loss)


@pytest.mark.parametrize("name", ["squared", "logistic", "poisson", "categorical"])
def test_the_default_rate_works_on_raw_heavy_tailed_data(name):
    """The fit closes all but a thousandth of the null model's distance to the optimum, which Newton's method finds."""
    for seed in range(4):
        risk = raw_problem(name, seed)
        fit, best = erm.minimize(risk, SGD()), erm.minimize(risk)
        null = erm.minimize(risk.replace(X=0 * risk.X))
        assert fit.objective - best.objective <= 1e-3 * (null.objective - best.objective)
        assert fit.objective - best.objective <= fit.gap + 1e-12 * abs(best.objective)


@pytest.mark.parametrize("rows", [1, 7, 64])
def test_shuffles_are_permutations_and_about_uniform(rows):
    keys = jax.random.split(jax.random.key(0), 4000)
    batches, counted = map(np.asarray, jax.jit(jax.vmap(lambda key: epoch_batches(key, rows, 5, "shuffle")))(keys))
    orders = batches[counted].reshape(4000, rows).astype(int)
    assert (np.sort(orders) == np.arange(rows)).all()
    if rows > 1:  # where each row lands, and how far the first two are apart
        for draws in (orders[:, 0], orders[:, -1], (orders[:, 1] - orders[:, 0]) % rows - 1):
            assert stats.chisquare(np.bincount(draws)).pvalue > 1e-3


def test_sampling_with_replacement_misses_about_a_third_of_the_rows():
    batches, _ = epoch_batches(jax.random.key(0), 10_000, 100, "replace")
    assert abs(len(np.unique(batches)) / 10_000 - (1 - 1 / np.e)) < 0.015 and batches.max() < 10_000


def shuffled(rate, epochs=5):
    return SGD(learning_rate=rate, epochs=epochs, batch_size=32)


def test_a_short_batch_in_a_fixed_order_does_not_move_the_optimum():
    solver = SGD(learning_rate=1e-3, epochs=5000, batch_size=32, sampling="cyclic")
    assert_allclose(flat(erm.minimize(LASSO, solver)), flat(erm.minimize(LASSO)), atol=2e-3)


def test_a_fit_is_converged_only_if_its_certificate_says_so():
    rough, exact = erm.minimize(LASSO, shuffled(0.1)), erm.minimize(LASSO)
    assert rough.status is Status.FINISHED and not rough.converged and not rough.failed
    assert 0 < rough.objective - exact.objective <= rough.gap
    assert erm.minimize(LASSO, shuffled(0.1), tol=0.9).converged


def test_a_key_decides_the_shuffle_and_no_key_repeats():
    fits = [flat(erm.minimize(LASSO, shuffled(0.1), key=jax.random.key(seed))) for seed in (0, 0, 1)]
    assert (fits[0] == fits[1]).all() and (fits[0] != fits[2]).any()
    assert_array_equal(flat(erm.minimize(LASSO, shuffled(0.1))), flat(erm.minimize(LASSO, shuffled(0.1))))


def test_a_diverging_run_stops_early_and_names_the_step():
    with pytest.raises(erm.ConvergenceError, match=r"diverged at step \d .*learning_rate, such as 10\b") as caught:
        erm.minimize(LASSO, shuffled(100.0))
    assert caught.value.fit.status is Status.DIVERGED and np.isfinite(flat(caught.value.fit)).all()


def readout(rate, lam, scale, key):
    """A number that depends on all that a fit gives, and the status."""
    fit = erm.minimize(erm.Risk(scale * Z, y, penalty=L1(lam)), shuffled(rate), key=key)
    return fit.predict(Z[:10] + 1) @ y[:10] + fit.objective + fit.dual @ bits, fit.status


@jax.jit
def sweep(rates, lams, keys, scale, used):
    """Each lane's readout and status, and the gradient of the used lanes' sum in all three settings."""

    def total(rates, lams, scale):
        values, status = jax.vmap(readout, (0, 0, None, 0))(rates, lams, scale, keys)
        return jnp.sum(jnp.where(used, values, 0)), (values, status)

    slopes, (values, status) = jax.grad(total, (0, 1, 2), has_aux=True)(rates, lams, scale)
    return values, status, slopes


RATES, LAMS, KEYS = np.array([0.05, 0.2, 0.1]), np.array([0.1, 0.01, 0.3]), np.arange(6, dtype=np.uint32).reshape(3, 2)


def test_vmap_over_rates_lambdas_and_keys_equals_a_loop():
    keys = jax.random.wrap_key_data(KEYS)
    values = sweep(RATES, LAMS, keys, 1.0, np.ones(3, bool))[0]
    assert_allclose(values, [readout(RATES[i], LAMS[i], 1.0, keys[i])[0] for i in range(3)], rtol=1e-12)


def test_the_gradient_through_training_equals_finite_differences():
    keys = jax.random.wrap_key_data(KEYS)
    rates, lams, scale = sweep(RATES, LAMS, keys, 1.0, np.arange(3) == 1)[2]
    for found, move in zip([rates[1], lams[1], scale], np.eye(3), strict=True):
        settings = np.array([RATES[1], LAMS[1], 1.0])
        expected = central_difference(lambda h: readout(*settings + h * move, keys[1])[0], 1e-6)  # noqa: B023
        assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("rate", "status"), [(100.0, Status.DIVERGED), (1e300, Status.DIVERGED), (np.nan, Status.INVALID_INPUT)]
)
def test_a_failed_lane_spoils_no_other_lane_and_no_shared_gradient(rate, status):
    keys, others = jax.random.wrap_key_data(KEYS), np.arange(3) != 1
    values, codes, slopes = sweep(changed(RATES, 1, rate), LAMS, keys, 1.0, others)
    sound_values, _, sound_slopes = sweep(RATES, LAMS, keys, 1.0, others)
    assert_array_equal(codes, [Status.FINISHED, status, Status.FINISHED])
    assert_array_equal(values, changed(sound_values, 1, np.nan))
    assert_array_equal(np.hstack(slopes), np.hstack(sound_slopes))
    assert np.isnan(sweep(changed(RATES, 1, rate), LAMS, keys, 1.0, ~others)[2][0][1])


def test_no_lane_of_a_sweep_copies_the_data():
    X = jax.ShapeDtypeStruct((1000, 37), float)
    train = lambda X, rate: erm.minimize(erm.Risk(X, X[:, 0]), shuffled(rate)).params
    assert "3x1000x37" not in jax.jit(jax.vmap(train, (None, 0))).lower(X, RATES).as_text()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SGD("adam"), "optimizer must be an optax optimiser"),
        (lambda: SGD(optax.adam(0.1), learning_rate=0.1), "has its own rate"),
        (lambda: SGD(learning_rate=-1.0), "learning_rate must be one finite number"),
        (lambda: SGD(learning_rate=np.ones(2)), "learning_rate must be one finite number"),
        (lambda: SGD(epochs=0), "epochs must be a positive integer"),
        (lambda: SGD(batch_size=2.5), "batch_size must be a positive integer"),
        (lambda: SGD(sampling="random"), "sampling must be one of"),
        (lambda: SVRG(batch_size=0), "batch_size must be a positive integer"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        erm.minimize(LASSO, make())


@pytest.mark.parametrize(
    ("solver", "options", "message"),
    [
        (SGD(), {"max_steps": 10}, "takes epochs="),
        (SGD(), {"validation": Z}, "validation must be a Risk or a pair"),
        (SGD(), {"validation": (Z[:, :2], y)}, r"In validation: X has rows of shape \(2,\)"),
        (SGD(), {"validation": (changed(Z, (3, 1), np.nan), y)}, "In validation: X has 1 missing.*row 3, column 1"),
        (SVRG(), {"validation": (Z, y)}, "Use solvers.SGD"),
    ],
)
def test_bad_options_are_named(solver, options, message):
    with pytest.raises(ValueError, match=message):
        erm.minimize(LASSO, solver, **options)


def test_only_sgd_takes_the_perceptron_loss():
    with pytest.raises(ValueError, match=r"has a kink.*solvers\.SGD"):
        erm.minimize(erm.Risk(Z, bits, loss=losses.Perceptron()), GradientDescent())
