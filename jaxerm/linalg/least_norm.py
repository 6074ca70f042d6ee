"""Least squares on a design that is ill-conditioned or rank-deficient, by QR and the SVD."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.design import Design
from jaxerm.linalg.scalar import repeat
from jaxerm.linalg.shards import shards_of, take


def triangular_factor(design: Design, roots: Array, right: Array) -> Array:
    """The first rows of R in the QR factorisation of [roots * design, right], a batch of rows at a time."""
    width, side, shards = design.width, design.width + right.shape[1], shards_of(design.values)
    batches = design.batches(width, least=4 * width)

    def absorb(number: Array, triangles: Array) -> Array:
        rows, exists = design.batch(number, batches)
        batch = jnp.concatenate([take(roots, rows) * design.block(rows, jnp.arange(width)).T, take(right, rows)], 1)
        batch = jnp.where(exists[:, None], batch, 0).reshape(shards, -1, side)
        return jnp.linalg.qr(jnp.concatenate([triangles, batch], axis=1), mode="r")

    triangles = repeat(batches, absorb, jnp.zeros((shards, side, side), roots.dtype))  # each shard has its own
    return (triangles[0] if shards == 1 else jnp.linalg.qr(triangles.reshape(-1, side), mode="r"))[:width]


def significant(singular_values: Array) -> Array:
    """Which singular values are more than rounding. The cutoff does not grow with the number of rows."""
    return singular_values > epsilon(singular_values) ** 0.8 * singular_values[0]


class PseudoInverse(NamedTuple):
    """Of a triangular factor stacked on the root of a ridge, in scaled columns: back @ left'."""

    back: Array
    left: Array

    @classmethod
    def of(cls, triangle: Array, ridge: Array, blur: Array) -> PseudoInverse:
        """Directions that are only rounding are dropped. `blur` is how much the columns carried before they came."""
        matrix = jnp.concatenate([triangle, jnp.diag(jnp.sqrt(ridge))])
        units = ratio(1.0, jnp.linalg.norm(matrix, axis=0))
        left, values, across = jnp.linalg.svd(matrix * units[None], full_matrices=False)
        kept = significant(values) & (values > 2 * jnp.linalg.norm(across * blur[None], axis=1))
        return cls(units[:, None] * across.T * jnp.where(kept, ratio(1.0, values), 0)[None], left)

    def least_squares(self, right: Array) -> Array:
        return self.back @ (self.left.T @ right)

    def normal_equations(self, right: Array) -> Array:
        return self.back @ (right @ self.back)
