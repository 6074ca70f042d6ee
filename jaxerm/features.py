"""Feature maps, which let a linear model do what a kernel does. NumPy rows give NumPy features."""

import importlib
import itertools
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxerm.core.arrays import as_array, namespace
from jaxerm.core.component import Condition
from jaxerm.data.checks import as_matrix, check_finite, checked_key, enforce, on_host
from jaxerm.kernels import RBF, Kernel, Polynomial

_LARGEST = 2**31  # entries


def polynomial(X: Any, degree: int = 2, gamma: Any = 1.0, coef0: Any = 1.0) -> Any:
    """Every monomial of up to `degree`, scaled so that the inner product is `kernels.Polynomial(degree, gamma, coef0)`.

    The columns come by degree: the constant, then x0, x1, ..., then x0^2, x0 x1, and so on.

    >>> (polynomial([[1.0, 2.0]], degree=2) ** 2).round(6).tolist()
    [[1.0, 2.0, 8.0, 1.0, 8.0, 16.0]]
    """
    kernel = Polynomial(degree, gamma, coef0)
    X, xp = _checked(X, kernel, math.comb(np.shape(X)[-1] + kernel.degree, kernel.degree))
    gamma = 1 / X.shape[1] if gamma is None else kernel.gamma
    level = xp.full((1, len(X)), xp.sqrt(coef0), X.dtype)
    factors = xp.concatenate([level, X.T * xp.sqrt(xp.asarray(gamma, X.dtype)).reshape(-1, 1)]).copy()  # in C order
    monomials = np.array(list(itertools.combinations_with_replacement(range(len(factors)), kernel.degree)))
    # A factor's k-th appearance divides the number of orderings by k.
    appearances = np.tril(monomials[:, :, None] == monomials[:, None]).sum(axis=2)
    orderings = np.prod(np.arange(1, kernel.degree + 1) / appearances, axis=1)
    first, *others = monomials.T
    products = factors[first]
    for factor in others:
        products *= factors[factor]
    products *= np.sqrt(orderings).astype(X.dtype)[:, None]
    return products.T


def random_fourier(X: Any, count: int = 100, gamma: Any = None, *, key: Array | None = None) -> Any:
    """`count` random waves whose inner product estimates `kernels.RBF(gamma)`, to about 1 / sqrt(count).

    The map depends only on the key and the settings, so pass the same ones for the rows to fit and to predict.

    >>> waves = random_fourier([[0.0, 0.0], [1.0, 1.0]], 5000, gamma=0.5)
    >>> round(float(waves[0] @ waves[1]), 1)
    0.4
    """
    enforce([Condition("count", count, isinstance(count, int | np.integer) and count > 0, "a positive integer")])
    X, xp = _checked(X, RBF(gamma), count)
    pairs, columns = (count + 1) // 2, X.shape[1]
    with jax.ensure_compile_time_eval():  # bits, so that neither the x64 flag nor compilation changes the map
        bits = on_host(jax.random.bits(checked_key(key), (columns + 1, pairs), np.uint32))
    xp = namespace(X, bits, xp.zeros(()))
    chances = ((xp.asarray(bits) >> 9).astype(X.dtype) + 0.5) / 2**23
    normals = importlib.import_module("scipy.special" if xp is np else "jax.scipy.special").ndtri(chances[:-1])
    rates = xp.sqrt(2 * xp.asarray(1 / columns if gamma is None else as_array(gamma), X.dtype)).reshape(-1, 1)
    with jax.default_matmul_precision("highest"):
        angles = X @ (rates * normals) + 2 * math.pi * chances[-1:]  # the phase keeps an unpaired wave unbiased
    return xp.concatenate([xp.cos(angles), xp.sin(angles[:, : count // 2])], axis=1) * math.sqrt(2 / count)


def _checked(X: Any, kernel: Kernel, count: int) -> tuple[Any, Any]:
    """X as floats, and the library to compute with."""
    X = as_matrix(X)
    check_finite("X", X)
    enforce(on_host(kernel.bound(X.shape[1])).conditions())
    if len(X) * count > _LARGEST:
        raise ValueError(f"{count} features of {len(X)} rows would not fit in memory. Use models.Kernel instead.")
    return X if X.dtype.kind == "f" else X * 1.0, namespace(X, *jax.tree.leaves(kernel))
