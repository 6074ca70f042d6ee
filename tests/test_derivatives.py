"""Derivatives through a solve, against finite differences and closed forms. See also test_properties.py."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Z, bits, central_difference, changed, counts, flat, repeats, solve, uniform, with_ones, y

import jaxerm as erm
from jaxerm.families import Poisson
from jaxerm.losses import Huber, Logistic
from jaxerm.models import Linear
from jaxerm.penalties import L1, L2, Box, ElasticNet
from jaxerm.solvers import FISTA

INPUTS = {
    "lam": 0.05,
    "l1_ratio": 0.6,
    "factors": np.array([1.0, 0.5, 3.0, 2.0, 1.0]),
    "lower": np.array([-9.0, -1.2, -9.0, -9.0, -9.0]),
    "upper": 0.6,
    "delta": 0.9,
    "X": Z * [1, 1, 2, 3, 1] + 2,
    "y": y,
    "weights": 1.0 * repeats,
    "offset": uniform,
    "new": Z[:4],
}


def outputs(given):
    """Everything that a fit reports, for a problem with a coefficient at each bound and one at zero."""
    penalty = ElasticNet(given["lam"], given["l1_ratio"], given["factors"]) + Box(given["lower"], given["upper"])
    rows = {name: given[name] for name in ("X", "y", "weights", "offset")}
    fit = erm.minimize(erm.Risk(**rows, loss=Huber(given["delta"]), penalty=penalty), tol=1e-12)
    return jnp.hstack([*fit.params, fit.objective, fit.dual, fit.predict(given["new"], offset=uniform[:4])])


@jax.jit
def forward(direction):
    return jax.jvp(outputs, (INPUTS,), (direction,))[1]


@functools.cache
def backward():
    mix = np.random.default_rng(2).normal(size=111)
    return mix, jax.jit(jax.grad(lambda given: mix @ outputs(given)))(INPUTS)


@pytest.mark.parametrize("name", INPUTS)
def test_both_modes_match_finite_differences_in_each_input(name):
    move = np.random.default_rng(1).random(np.shape(INPUTS[name]))  # positive, as a weight of 0 can only rise
    at = lambda step: np.asarray(outputs(INPUTS | {name: INPUTS[name] + step * move}))
    expected = (4 * at(1e-6) - 3 * at(0.0) - at(2e-6)) / 2e-6
    assert np.abs(expected).max() > 1e-2
    slope = forward({key: np.zeros(np.shape(value)) for key, value in INPUTS.items()} | {name: np.asarray(move)})
    assert_allclose(slope, expected, atol=1e-6)
    mix, gradient = backward()
    assert_allclose(np.vdot(gradient[name], move), mix @ slope, rtol=1e-9)


@pytest.mark.parametrize(("outer", "inner"), [(jax.jacfwd, jax.jacrev), (jax.jacrev, jax.jacrev)], ids=["fr", "rr"])
def test_second_derivatives_match_those_of_the_closed_form(outer, inner):
    def arguments(settings):
        return Z * (1 + settings[1] * uniform[:, None]), jnp.exp(settings[2] * counts), settings[0]

    def implicit(settings):
        X, weights, lam = arguments(settings)
        fit = solve(X, y, penalty=L2(lam), weights=weights)
        return jnp.sum(fit.params.coef**3) + fit.params.intercept**2 + fit.objective

    def explicit(settings):
        X, weights, lam = arguments(settings)
        X, shares = jnp.c_[np.ones(100), X], weights / weights.sum()
        x = jnp.linalg.solve(X.T @ (shares[:, None] * X) + lam * np.diag([0, 1, 1, 1, 1, 1]), X.T @ (shares * y))
        return jnp.sum(x[1:] ** 3) + x[0] ** 2 + shares @ (X @ x - y) ** 2 / 2 + lam * x[1:] @ x[1:] / 2

    settings = np.array([0.3, 0.5, 0.1])
    assert_allclose(jax.jit(outer(inner(implicit)))(settings), jax.jit(jax.hessian(explicit))(settings), rtol=1e-8)


def test_a_glm_lasso_has_a_second_derivative_whatever_the_solver():
    def coef(lam):
        risk = erm.Risk(Z, counts, loss=Poisson(), penalty=L1(lam), model=Linear(standardize=True))
        return erm.minimize(risk, FISTA(), tol=1e-12).params.coef

    slope = lambda lam: jax.jvp(coef, (lam,), (1.0,))
    both = jax.jit(lambda lam: jax.jvp(slope, (lam,), (1.0,)))
    expected = central_difference(lambda step: both(0.3 + step)[0])
    assert_allclose(both(0.3)[1], expected, atol=1e-6)
    assert np.abs(expected[1]).max() > 0.01


def test_a_value_that_a_user_s_loss_closes_over_has_a_derivative():
    def total(level):
        fit = solve(Z, y, loss=lambda score, y: (score - level * y) ** 2)
        return fit.params.intercept + fit.params.coef.sum()

    assert_allclose(jax.grad(total)(2.0), np.linalg.lstsq(with_ones(Z), y)[0].sum(), rtol=1e-8)


def test_a_path_is_differentiated_with_its_own_grid():
    """Scaling y scales a lasso's grid and fits alike, so each is its own derivative."""

    def path(scale):
        found = erm.path(erm.Risk(Z, scale * y, penalty=L1(1.0)), count=6, ratio=0.01)
        return jnp.hstack([found.lams[:, None], found.fits.predict(Z[:3])])

    value, slope = jax.jit(lambda scale: jax.jvp(path, (scale,), (1.0,)))(1.0)
    assert_allclose(slope, value, atol=1e-7)


@pytest.mark.parametrize("order", ["path", "vmap of grad", "grad of vmap of jit"])
def test_the_lasso_s_objective_rises_by_the_norm_of_its_coefficients(order, float32_mode):
    objective = lambda lam: solve(Z, y, penalty=L1(lam)).objective
    slopes = {
        "path": jax.jit(jax.grad(lambda lams: erm.path(erm.Risk(Z, y, penalty=L1(1.0)), lams).fits.objective.sum())),
        "vmap of grad": jax.vmap(jax.jit(jax.grad(objective))),
        "grad of vmap of jit": jax.grad(lambda lams: jax.vmap(jax.jit(objective))(lams).sum()),
    }[order]
    lams = [0.1, 3.0, 0.7]
    norms = [np.abs(solve(Z, y, penalty=L1(lam)).params.coef).sum() for lam in lams]
    assert_allclose(slopes(jnp.array(lams)), norms, atol=1e-4)


def test_a_failed_lane_has_a_nan_derivative_and_spoils_no_other():
    labels = Z[:, 0] > 0  # separated, so there is no minimum without a penalty
    size = lambda lam, X: solve(X, labels, loss=Logistic(), penalty=L2(lam)).params.coef[0]

    @jax.jit
    @functools.partial(jax.grad, argnums=(0, 1))
    def gradient(lams, X, used):
        return jnp.sum(jnp.where(used, jax.vmap(size, (0, None))(lams, X), 0))

    lams = np.array([0.1, 0.0, -1.0, np.nan])
    in_lams, in_X = gradient(lams, Z, np.arange(4) == 0)
    assert_allclose(in_lams, [central_difference(lambda step: size(0.1 + step, Z)), 0, 0, 0], rtol=1e-6)
    assert_allclose(np.vdot(in_X, Z), central_difference(lambda step: size(0.1, (1 + step) * Z)), rtol=1e-6)
    for failed in (1, 2):
        in_lams, in_X = gradient(lams, Z, np.isin(np.arange(4), [0, failed]))
        assert_array_equal(np.isnan(in_lams), np.arange(4) == failed)
        assert np.isnan(in_X).all()


def test_a_lane_of_bad_data_spoils_no_other_gradient():
    size = lambda lam, y: solve(Z, y, loss=Poisson(), penalty=L2(lam)).params.coef[0]
    targets = np.stack([changed(counts, 7, np.nan), counts, 0 * counts])
    slope = jax.jit(jax.grad(lambda lam: jax.vmap(size, (None, 0))(lam, targets)[1]))(0.1)
    assert_allclose(slope, central_difference(lambda step: size(0.1 + step, counts)), rtol=1e-6)


@jax.jit
def least_squares_slopes(X, X_move, y_move):
    return jax.jvp(lambda X, y: solve(X, y).params, (X, y), (X_move, y_move))[1]


def test_twin_columns_give_the_least_norm_derivative():
    X = changed(Z, np.s_[:, 4], 10 * Z[:, 0])
    slope = least_squares_slopes(X, 0 * X, 1.0 * counts)
    assert_allclose(np.hstack(slope[::-1]), flat(solve(X, counts)), atol=1e-7)


def test_parting_twin_columns_has_no_derivative():
    X = changed(Z, np.s_[:, 4], Z[:, 0])
    assert np.isnan(least_squares_slopes(X, changed(0 * X, np.s_[:, 4], Z[:, 4]), 0 * y).coef).all()


def test_an_ill_conditioned_derivative_is_right_or_nan():
    for closeness in (1e-3, 1e-5, 1e-7, 1e-9):
        X = changed(Z, np.s_[:, 4], Z[:, 0] + closeness * Z[:, 4])
        slope, exact = least_squares_slopes(X, 0 * X, 1.0 * counts).coef, np.linalg.lstsq(with_ones(X), counts)[0][1:]
        if closeness > 1e-6 or not np.isnan(slope).all():
            assert_allclose(slope, exact, rtol=1e-2)


def test_many_moving_coefficients_are_differentiated_without_a_factorisation():
    X = np.random.default_rng(1).normal(size=(40, 700))
    coef = lambda lam: solve(X, bits[:40], penalty=L2(lam)).params.coef
    value, slope = jax.jit(lambda lam: jax.jvp(coef, (lam,), (1.0,)))(0.5)
    assert_allclose(slope, -np.linalg.solve(np.cov(X.T, ddof=0) + 0.5 * np.eye(700), value), atol=1e-12)
