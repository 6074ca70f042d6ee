"""The cross-entropy of log-odds s, ups * log(1 + e^-s) + downs * log(1 + e^s), and its derivatives in s.

Every function here starts from the same e^-|s|, which never overflows and which XLA computes once for all of them.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def _fold(score: Array) -> tuple[Array, Array, Array]:
    """Whether s >= 0, |s| and e^-|s|. Unlike `abs`, `where` keeps derivatives of every order on one side at 0."""
    up = score >= 0
    size = jnp.where(up, score, -score)
    return up, size, jnp.exp(-size)


def chances(score: Array) -> tuple[Array, Array]:
    """The sigmoid of the score and one minus it, each to full relative accuracy."""
    up, _, odds = _fold(score)
    large = 1 / (1 + odds)
    small = odds * large
    return jnp.where(up, large, small), jnp.where(up, small, large)


def log_chances(score: Array) -> tuple[Array, Array]:
    up, size, odds = _fold(score)
    large = -jnp.log1p(odds)
    small = large - size
    return jnp.where(up, large, small), jnp.where(up, small, large)


def loss(score: Array, ups: Array, downs: Array) -> Array:
    up, size, odds = _fold(score)
    return jnp.where(up, downs, ups) * size + (ups + downs) * jnp.log1p(odds)


def slope(score: Array, ups: ArrayLike, downs: ArrayLike) -> Array:
    chance, complement = chances(score)
    return chance * downs - complement * ups


def curvature(score: Array) -> Array:
    """The second derivative when ups + downs = 1."""
    chance, complement = chances(score)
    return chance * complement
