"""One small data set for most tests. Each new shape compiles anew, so tests that share this one share programs."""

import contextlib

import jax
import numpy as np
from scipy.special import expit

import jaxerm as erm

_random = np.random.default_rng(0)
Z, _noise, uniform = _random.normal(size=(100, 5)), _random.normal(size=100), _random.random(100)
signal = Z @ [1, -2, 0, 0, 0.5]
y = signal + _noise
bits = (uniform < expit(signal)) * 1.0
counts = np.floor(np.exp(signal / 2) + uniform)
amounts = np.exp(y / 2)
thirds = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
repeats = np.arange(100) % 4

for _array in (Z, uniform, signal, y, bits, counts, amounts, thirds, repeats):
    _array.flags.writeable = False


def solve(X, y, **settings):
    """The fit of a risk, at the default settings."""
    return erm.minimize(erm.Risk(X, y, **settings))


def flat(fit):
    """The intercept, then the coefficients."""
    return np.append(fit.params.intercept, fit.params.coef)


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def changed(array, position, value):
    """A copy with some entries replaced."""
    copy = np.array(array, np.result_type(np.asarray(array), np.asarray(value)))
    copy[position] = value
    return copy


def lane(tree, position):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[position], tree)


def central_difference(function, step=1e-5):
    """The slope at 0 of a function from a number to a pytree."""
    return jax.tree.map(lambda ahead, behind: (ahead - behind) / (2 * step), function(step), function(-step))


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each program that is compiled, or loaded from the cache on disk."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
