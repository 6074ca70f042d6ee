"""The covariance of a linear model's estimates.

It is found in a basis in which the information is near the identity, so ill-conditioned columns lose no digits by being
squared. Unknowns are ordered output by output, and within each the intercept comes first.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.inference.assumptions import LEVERAGE_POWERS, Assumptions
from jaxerm.linalg.cholesky import Cholesky
from jaxerm.linalg.design import Design
from jaxerm.linalg.gram import Curvature
from jaxerm.linalg.least_norm import triangular_factor
from jaxerm.linalg.shards import take

type Features = Callable[[Array], Array]  # from row numbers to a (rows, features) matrix


class Basis(NamedTuple):
    """Column j of `vectors` combines the design's columns up to j: to unit length, or if it is `aliased` to zero."""

    vectors: Array
    aliased: Array

    @classmethod
    def of(cls, design: Design, weights: Array, blur: Array) -> Basis:
        """Under these (n, 1) weights. Any basis gives one covariance, so it has no derivative."""
        design, weights, blur = lax.stop_gradient((design, weights, blur))
        order = jnp.roll(jnp.arange(design.width), int(design.intercept))
        triangle = triangular_factor(design, jnp.sqrt(weights), weights[:, :0])
        varies = jnp.pad(design.norms > 0, (0, int(design.intercept)), constant_values=True)
        lengths = jnp.where(varies, jnp.linalg.norm(triangle, axis=0), 0)
        columns, noise = ratio(triangle, lengths[None]), epsilon(blur) ** 0.8 + 4 * blur

        def add(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            axes, vectors, aliased = state
            rest, vector = columns[:, order[j]], jax.nn.one_hot(order[j], design.width, dtype=blur.dtype)
            for _ in range(2):  # the second pass removes what rounding left of the first
                parts = axes @ rest
                rest, vector = rest - parts @ axes, vector - parts @ vectors
            length = jnp.linalg.norm(rest)
            nothing = length <= jnp.linalg.norm(vector * noise)
            gain = 1 / jnp.where(nothing, jnp.linalg.norm(vector), length)
            axis = jnp.where(nothing, 0, gain * rest)
            return axes.at[j].set(axis), vectors.at[j].set(gain * vector), aliased.at[j].set(nothing)

        blank = jnp.zeros_like(columns)
        _, vectors, aliased = lax.fori_loop(0, design.width, add, (blank, blank, jnp.zeros(design.width, bool)))
        return cls(vectors.T / jnp.where(lengths > 0, lengths, 1)[:, None], aliased)

    def features(self, design: Design) -> Features:
        kept = jnp.where(self.aliased[None], 0, self.vectors)
        return lambda rows: design.block(rows, jnp.arange(design.width)).T @ kept


class Clusters(NamedTuple):
    codes: Any
    blank: Any  # a zero for each cluster


def covariance(
    design: Design,
    basis: Basis,
    plan: Assumptions,
    curvatures: tuple[Curvature, Curvature],
    pulls: Array,
    counts: Array,
    clusters: Clusters | None,
) -> Array:
    """In the basis, and without the factor for dispersion or small samples.

    Args:
        curvatures: the expected and the observed, times each row's weight.
        pulls: (n, k), each row's slopes times its weight.
        counts: (n,), how many observations each row stands for.
    """
    features, outputs = basis.features(design), pulls.shape[1]
    kept = jnp.tile(~basis.aliased, outputs)

    def inverse_information(curvature: Curvature) -> Array:
        matrix = information(design, features, curvature)
        inverse = Cholesky.of(matrix).solve(jnp.diag(kept.astype(matrix.dtype)))
        return inverse + jnp.where(jnp.any(kept & ~(jnp.diagonal(matrix) > 0)), jnp.nan, 0)

    bread = inverse_information(curvatures[plan.errors != "expected"])
    if not plan.sandwich:
        return bread
    power = LEVERAGE_POWERS[str(plan.errors)]
    hat = inverse_information(curvatures[0]) if power else None

    def gradients(rows: Array, exists: Array) -> Array:
        return _outer(jnp.where(exists[:, None], take(pulls, rows), 0), features(rows))

    def add_rows(total: Array, rows: Array, exists: Array) -> Array:
        share = ratio(1.0, take(counts, rows))
        if hat is not None:  # a row that is fitted exactly, whatever its y, says nothing of the variance
            reach = jnp.sum(features(rows) @ hat * features(rows), axis=1)
            rest = 1 - share * take(curvatures[0].diagonal[:, 0], rows) * reach
            share = share * ratio(1.0, jnp.where(rest > epsilon(rest) ** 0.5, rest, 0)) ** power
        return total + (share[:, None] * gradients(rows, exists)).T @ gradients(rows, exists)

    if clusters is None:
        return bread @ _over_batches(design, add_rows, jnp.zeros_like(bread)) @ bread
    sums = _over_batches(
        design,
        lambda total, rows, exists: total.at[take(clusters.codes, rows)].add(gradients(rows, exists)),
        clusters.blank[:, None] * jnp.zeros_like(bread[:1]),
    )
    return bread @ (sums.T @ sums) @ bread


def information(design: Design, features: Features, curvature: Curvature) -> Array:
    """The sum over rows of the Kronecker product of a row's curvature and its features' outer product."""
    outputs, width = curvature.diagonal.shape[1], jax.eval_shape(features, jnp.arange(1)).shape[1]

    def add(total: Array, rows: Array, exists: Array) -> Array:
        own = jnp.where(exists[:, None], features(rows), 0)
        blocks = (_outer(take(curvature.diagonal, rows), own).T @ own).reshape(outputs, width, 1, width)
        total += (blocks * jnp.eye(outputs, dtype=total.dtype)[:, None, :, None]).reshape(total.shape)
        if curvature.coupling is None:
            return total
        coupled = _outer(take(curvature.coupling, rows), own)
        return total - coupled.T @ coupled

    return _over_batches(design, add, jnp.zeros((outputs * width,) * 2, curvature.diagonal.dtype), width)


def _outer(by_output: Array, features: Array) -> Array:
    return (by_output[:, :, None] * features[:, None]).reshape(len(features), -1)


def _over_batches(design: Design, add: Callable[[Any, Array, Array], Any], total: Array, width: int = 0) -> Array:
    batches = design.batches(width or design.width)
    step = lambda total, number: (add(total, *design.batch(number, batches)), None)
    return lax.scan(step, total, jnp.arange(batches, dtype=jnp.int32))[0]
