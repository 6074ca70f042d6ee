"""A user's function behaves as a value: cached by what it computes, with what it closes over as leaves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxerm.core.function import UserFunction

X = np.array([0.5, 1.0, 2.0])


@jax.jit
def apply(function, x):
    return function(x)


def scaled(factor):
    return UserFunction(lambda x: jnp.sum(factor * x**2), arity=1)


def test_a_fresh_lambda_is_not_traced_again():
    traces = []
    counted = jax.jit(lambda function: (traces.append(1), function(X))[1])
    for _ in range(3):
        counted(UserFunction(lambda x: jax.nn.softplus(x) + jnp.where(x > 0, x, 0), arity=1))
    assert len(traces) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "inside_jit"])
@pytest.mark.parametrize("kind", [float, np.float64, jnp.asarray, lambda v: np.full(40, v), lambda v: jnp.full(40, v)])
def test_a_changed_value_is_never_stale(kind, wrap):
    state = {}
    function = UserFunction(lambda x: wrap(lambda x: jnp.mean(state["factor"] * x))(x), arity=1)
    for factor in (2.0, 2.0 + 1e-12):
        state["factor"] = kind(factor)
        assert_allclose(apply(function, X), factor * X, rtol=1e-14)


def test_an_array_changed_in_place_is_never_stale():
    factor = np.ones(2)
    function = scaled(factor)
    apply(function, X)
    factor[:] = 3
    assert_allclose(apply(function, X), 6 * X**2)


def test_closed_over_arrays_are_leaves():
    assert jax.tree.structure(scaled(jnp.ones(2))) == jax.tree.structure(scaled(jnp.zeros(2)))
    assert scaled(jnp.ones(2)).closes_over_arrays
    assert not scaled(2.0).closes_over_arrays


def test_closed_over_tracers_pass_through_a_custom_derivative():
    @jax.custom_jvp
    def total(function):
        return function(X).sum()

    total.defjvp(lambda primals, tangents: jax.jvp(lambda function: function(X).sum(), primals, tangents))
    cube = lambda a: jax.jit(total)(scaled(a**3))
    values, size = jnp.array([1.0, 2.0]), (X**2).sum()
    assert_allclose(jax.vmap(cube)(values), values**3 * size)
    assert_allclose(jax.jit(jax.vmap(jax.grad(cube)))(values), 3 * values**2 * size)
    assert_allclose(jax.hessian(cube)(2.0), 12 * size)


@pytest.mark.parametrize("flattened_with_x64", [False, True])
@pytest.mark.parametrize("x64, dtype", [(False, np.float32), (True, np.float32), (True, np.float64)])
def test_it_runs_in_the_precision_of_its_arguments(flattened_with_x64, x64, dtype):
    with jax.enable_x64(flattened_with_x64):
        function = UserFunction(lambda x: jnp.where(x > 0.7, jax.nn.softplus(x), 0.1) / 3, arity=1)
        function = jax.tree.map(lambda leaf: leaf, function)
    with jax.enable_x64(x64):
        value = np.asarray(apply(function, X.astype(dtype)))
    assert value.dtype == dtype
    assert_allclose(value, np.where(X > 0.7, np.logaddexp(0, X), 0.1) / 3, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "inside_jit"])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_closed_over_arrays_survive_turning_x64_on(wrap, shape):
    factor = np.full(shape, 3.0)
    with jax.enable_x64(False):
        function = jax.tree.map(np.array, UserFunction(wrap(lambda x: jnp.mean(factor * x)), arity=1))
    assert_allclose(apply(function, X), 3 * X)


def test_closed_over_float64_arrays_need_x64():
    function = jax.tree.map(np.array, scaled(np.ones(2)))
    with jax.enable_x64(False), pytest.raises(ValueError, match="cannot run with x64 off"):
        apply(function, X.copy())


@pytest.mark.parametrize("use", [lambda function: function(X), jax.tree.leaves])
def test_a_function_with_many_values_is_refused(use):
    with pytest.raises(ValueError, match="one number for each entry"):
        use(UserFunction(lambda x: jnp.stack([x, x]), arity=1))
