"""Inputs of the kinds that break such libraries in real use. Each must hold at the default settings."""

import math
import re
from decimal import Decimal

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Z, amounts, bits, changed, compilations, counts, flat, repeats, solve, uniform, y

import jaxerm as erm
from jaxerm.families import Bernoulli, Gamma, Poisson
from jaxerm.losses import Logistic
from jaxerm.penalties import L1, L2, GroupLasso


def assert_digits(found, printed):
    """Each number is right to the digits shown, and a bare 0 is exact."""
    for value, digits in zip(np.ravel(found), printed.split(), strict=True):
        half_a_digit = 0 if digits == "0" else 0.51 * 10.0 ** Decimal(digits).as_tuple().exponent
        assert abs(value - float(digits)) <= half_a_digit, f"{found} is not {printed}"


def test_a_tiny_target_is_fitted_as_well_as_any():
    assert_digits(1e8 * solve(Z, 1e-8 * y, penalty=L1(1e-9)).params.coef, "0.78691 -1.79281 0 0 0.43425")


def test_columns_in_raw_units_need_no_scaling():
    fit = solve(Z * [1e5, 1, 1, 1, 0.01] + [5e5, 40, 2020, 0, 0], bits, loss=Logistic(), penalty=L2(1e-4))
    assert_digits(fit.objective, "0.4084979")
    assert_digits(fit.params.coef, "1.0766e-5 -2.1465 -0.2264 0.1655 6.4649")


def test_the_gap_closes_with_free_columns():
    fit = solve(Z, y, penalty=L1(10, weights=(0, 1, 1, 1, 0)))
    assert_digits(flat(fit), "0.19881 0.77772 0 0 0 0.40127")
    assert fit.gap <= 1e-8 * y.var() / 2


SEPARATED = {
    "all rows": (Z, Z[:, 0] > 0, "separat.*column 0"),
    "ten rows": (np.column_stack([Z, bits * (np.arange(100) < 10)]), bits, "separat.*column 5"),
}


@pytest.mark.parametrize("rows", SEPARATED)
def test_separated_classes_have_no_minimum_without_a_penalty(rows):
    X, labels, cause = SEPARATED[rows]
    with pytest.raises(erm.ConvergenceError, match=cause) as caught:
        solve(X, labels, loss=Logistic())
    assert caught.value.fit.status is erm.Status.NO_MINIMUM
    assert solve(X, labels, loss=Logistic(), penalty=L2(0.01)).converged


@pytest.mark.parametrize("penalty", [None, L2(0.01)], ids=repr)
def test_counts_that_are_all_zero_have_no_minimum(penalty):
    with pytest.raises(erm.ConvergenceError, match="y is all zero") as caught:
        solve(Z, np.zeros(100), loss=Poisson(), penalty=penalty)
    assert caught.value.fit.status is erm.Status.NO_MINIMUM


def test_twin_columns_share_one_coefficient():
    X = np.column_stack([Z, Z[:, 0]])
    fit = solve(X, y)
    assert_allclose(fit.predict(X), solve(Z, y).predict(Z), atol=1e-10)
    assert_digits(fit.params.coef[0] + fit.params.coef[5], "0.93188")
    assert_allclose(fit.params.coef[0], fit.params.coef[5], rtol=1e-8)


@pytest.mark.parametrize(("loss", "target"), [(None, y), (Logistic(), bits)], ids=["squared", "logistic"])
@pytest.mark.parametrize("spread", [1.0, 1e-3])
def test_a_column_repeated_in_kelvin_adds_nothing(loss, target, spread):
    celsius = Z * [spread, 1, 1, 1, 1]
    X = np.column_stack([celsius, celsius[:, 0] + 273.15])  # twins, but for the rounding of the sum
    expected = solve(celsius, target, loss=loss).decision_function(celsius)
    assert_allclose(solve(X, target, loss=loss).decision_function(X), expected, atol=1e-6)


def test_fewer_rows_than_columns_are_interpolated_with_least_norm():
    X = Z[:3]
    fit, scale = solve(X, y[:3]), X.std(axis=0)
    assert_allclose(fit.predict(X), y[:3], atol=1e-10)
    assert_allclose(fit.params.coef * scale, np.linalg.pinv((X - X.mean(axis=0)) / scale, 1e-10) @ y[:3], atol=1e-9)


def test_rank_is_judged_after_scaling():
    units = np.array([1e-6, 1, 1, 1e3, 1e7])
    assert_digits(solve(Z * units, y).params.coef * units, "0.93188 -1.91153 0.05518 0.04294 0.53068")


@pytest.mark.parametrize(("X", "target"), [(Z, np.full(100, 3.7)), (Z[:1], y[:1])], ids=["constant", "one row"])
def test_nothing_to_fit_converges_to_the_intercept(X, target):
    fit = solve(X, target, penalty=L1(0.1))
    assert fit.converged
    assert_array_equal(fit.params.coef, 0)
    assert_allclose(fit.params.intercept, target[0], rtol=1e-15)


def test_nothing_to_fit_still_has_a_grid():
    path = erm.path(erm.Risk(Z, np.full(100, 3.7), penalty=L1(0.1)))
    assert np.all(np.isfinite(path.lams) & (path.lams > 0))
    assert_array_equal(path.fits.params.coef, 0)
    assert_allclose(path.fits.params.intercept, 3.7, rtol=1e-15)


def test_the_grid_follows_the_weights():
    risk = erm.Risk(Z, y, penalty=L1(1.0))
    weighted = erm.path(risk.replace(weights=repeats))
    assert_digits([weighted.lams[0], erm.path(risk).lams[0]], "1.630391 1.795847")
    repeated = risk.replace(X=Z.repeat(repeats, axis=0), y=y.repeat(repeats))
    for same in map(erm.path, [repeated, risk.replace(weights=1e-12 * repeats)]):
        assert_allclose(same.lams, weighted.lams, rtol=1e-12)
        assert_allclose(flat(same.fits), flat(weighted.fits), atol=1e-7)


def test_exposure_is_an_offset_or_a_weight():
    time = 0.1 + uniform
    as_offset = solve(Z, counts, loss=Poisson(), penalty=L2(0.1), offset=np.log(time))
    as_weight = solve(Z, counts / time, loss=Poisson(), penalty=L2(0.1 / time.mean()), weights=time)
    for fit in (as_offset, as_weight):
        assert_digits(flat(fit), "0.64862 0.44212 -0.80108 0.04378 -0.00711 0.27425")


def test_new_data_and_strengths_neither_compile_nor_leave_arrays_behind():
    random = np.random.default_rng(1)
    solve(Z, y, penalty=L1(0.1))
    arrays = len(jax.live_arrays())
    with compilations() as compiled:
        for lam in random.random(20).tolist():
            solve(random.normal(size=Z.shape), random.normal(size=y.shape), penalty=L1(lam))
    assert not compiled
    assert len(jax.live_arrays()) <= arrays


def test_a_wide_lasso_and_its_derivative_form_no_square_matrix():
    X = np.random.default_rng(2).normal(size=(30, 50000))

    def coef_and_slope(X):
        return jax.jvp(lambda lam: solve(X, X[:, 0], penalty=L1(lam)).params.coef, (0.5,), (1.0,))

    program = jax.jit(coef_and_slope).lower(X)
    shapes = set(re.findall(r"tensor<((?:\d+x)+)", program.as_text()))
    assert X.size <= max(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes) <= 10 * X.size
    coef, slope = program.compile()(X)
    assert_digits(coef[0], "0.49484")
    assert_allclose(slope[0], -1 / X[:, 0].var(), rtol=1e-9)
    assert_array_equal(np.array([coef, slope])[:, 1:], 0)


@pytest.mark.parametrize(("loss", "target"), [(Bernoulli(), changed(bits, 7, 2)), (Poisson(), changed(counts, 7, -1))])
def test_a_target_out_of_range_is_named(loss, target):
    with pytest.raises(ValueError, match=r"^y .*row 7\b"):
        solve(Z, target, loss=loss)


def test_many_float32_rows_keep_a_nearly_collinear_column():
    first, second = np.random.default_rng(1).normal(size=(200000, 2)).T
    X = np.column_stack([first + 2020, first + 0.01 * second]).astype(np.float32)
    assert_allclose(solve(X, (first + second).astype(np.float32)).params.coef, [-99, 100], rtol=0.01)


@pytest.mark.parametrize("lam", [1.0, 1e-2, 1e-4])
def test_wide_float32_ridge_converges_on_raw_columns(lam):
    X = (np.random.default_rng(1).normal(size=(20, 150)) * np.repeat([1e3, 1], [5, 145])).astype(np.float32)
    centred = X - X.mean(axis=0, dtype=float)
    residual = 20 * lam * np.linalg.solve(centred @ centred.T + 20 * lam * np.eye(20), y[:20] - y[:20].mean())
    assert_allclose(solve(X, y[:20], penalty=L2(lam)).predict(X), y[:20] - residual, atol=1e-3)


def test_a_float32_poisson_ridge_path_converges_on_raw_columns():
    for seed in range(40):
        random = np.random.default_rng(seed)
        X = random.normal(size=(200, 20))
        target = random.poisson(np.exp(X[:, :5] @ random.normal(size=5) / 2))
        X = X * 10.0 ** random.choice([-2, 0, 0, 3], 20) + random.choice([0, 0, 10], 20)
        path = erm.path(erm.Risk(X.astype(np.float32), target, loss=Poisson(), penalty=L2(1.0)), count=20)
        assert path.fits.converged.all()


@pytest.mark.parametrize("record", [False, True], ids=["passed over", "followed"])
@pytest.mark.parametrize(
    ("penalty", "columns"), [(erm.penalties.L1(0.1), 5), (erm.penalties.L2(0.1), 5), (erm.penalties.L2(0.1), 600)]
)
def test_a_far_start_leaves_no_rounding_behind(penalty, columns, record):
    random = np.random.default_rng(0)
    X = random.normal(size=(60, columns)).astype(np.float32)
    risk = erm.Risk(X, X[:, 0] + random.normal(size=60) > 0, loss=erm.losses.Logistic(), penalty=penalty)
    best = erm.minimize(risk).params
    fit = erm.minimize(risk, init=best._replace(coef=best.coef + 1e6 * (np.arange(columns) < 5)), record=record)
    np.testing.assert_allclose(fit.params.coef, best.coef, atol=1e-4)
    assert erm.kkt(risk, fit).satisfied


def test_poisson_steps_do_not_overflow():
    fit = solve(changed(Z, np.s_[:, 0], 3000 * np.abs(Z[:, 0])), 50 * counts, loss=Poisson(), penalty=L2(1e-4))
    assert_digits(flat(fit), "3.8915 2.73e-5 -0.9220 0.1072 -0.0696 0.2823")


def test_gamma_steps_stay_inside_the_inverse_link_s_domain():
    fit = solve(Z, amounts, loss=Gamma(link="inverse"))
    assert_digits(flat(fit), "0.9544 -0.1702 0.4467 -0.0512 -0.0108 -0.1267")
    assert_digits(fit.decision_function(Z).min(), "0.043")


def test_an_optimum_on_the_edge_of_the_domain_is_a_failure_that_says_so():
    with pytest.raises(erm.ConvergenceError, match="edge of the loss's domain"):
        solve(Z, counts, loss=Poisson(link="identity"))


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_the_lasso_has_a_slope_where_the_full_hessian_is_singular(mode):
    X = np.column_stack([Z, np.random.default_rng(1).normal(size=(100, 195))])

    def coef(lam):
        return (solve(X, y, penalty=L1(lam)).params.coef,) * 2

    slope, coef = jax.jit(mode(coef, has_aux=True))(0.2)
    assert np.count_nonzero(coef) == 8
    assert_digits(np.asarray(slope)[[0, 1, 4]], "-0.98284 0.94730 -0.86186")
    assert_array_equal(slope != 0, coef != 0)


def test_a_group_at_zero_has_slope_zero():
    def coef(lam):
        return (solve(Z, y, penalty=GroupLasso(lam, [0, 0, 1, 1, 2])).params.coef,) * 2

    slope, coef = jax.jit(jax.jacrev(coef, has_aux=True))(0.3)
    assert_digits(coef, "0.7384 -1.6013 0 0 0.2469")
    assert_digits(slope, "-0.585 1.032 0 0 -0.946")
