"""Ridge systems of a wide design, by the Woodbury identity on the Gram matrix of its rows.

That is stable only if no ridge is very weak. So weak ones are strengthened in it, and it preconditions conjugate
gradients, which need just a step or two if none was.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.conjugate import Solution, conjugate_gradient
from jaxerm.linalg.design import Design
from jaxerm.linalg.panels import Panels


def strengthened(ridge: Array, norms: Array) -> Array:
    """Where there is no ridge, rounding decides which minimiser is found, so more digits are kept."""
    least = 30 * epsilon(norms) * max(len(norms), 100)
    return jnp.maximum(ridge, jnp.where(ridge > 0, least, max(least, epsilon(norms) ** 0.5)) * norms)


def row_gram(design: Design, roots: Array, ridge: Array) -> Array:
    """diag(roots) X diag(1 / ridge) X' diag(roots), without the intercept."""
    return Panels(design, roots[:, 0], jnp.sqrt(_inverse(design, ridge))).row_gram()


def _inverse(design: Design, ridge: Array) -> Array:
    return jnp.where(jnp.arange(design.width) < design.columns, 1 / ridge, 0)


class Woodbury(NamedTuple):
    """`by_rows` solves with the identity plus `row_gram(design, roots, ridge)`."""

    design: Design
    roots: Array  # (n, 1)
    ridge: Array
    by_rows: Callable[[Array], Array]

    def solve(self, ridge: Array, right: Array, metric: Array, negligible: Array) -> Array:
        """With X' diag(roots**2) X + diag(ridge), until the residual's square over the `metric` is negligible."""
        design, eps, diagonal = self.design, epsilon(right), (metric + ridge)[:, None]

        def apply(step: Array) -> tuple[Array, None]:
            product = design.transposed_times(self.roots**2 * design.times(step))
            return product + (ridge + eps * metric)[:, None] * step, None

        enough = jnp.maximum(eps**1.5 * jnp.sum(right**2 / diagonal), negligible)
        start = Solution(jnp.zeros_like(right), right, None)
        unfinished = lambda now: jnp.sum(now.residual**2 / diagonal) > enough
        return conjugate_gradient(apply, start, self._precondition, unfinished, limit=200).x

    def _precondition(self, left: Array) -> Array:
        design, roots, inverse = self.design, self.roots, _inverse(self.design, self.ridge)[:, None]
        solved = self.by_rows(roots * jnp.pad(design.times(inverse * left), ((0, 0), (0, 1)), constant_values=1))
        pulls, of_ones = roots * solved[:, :-1], roots * solved[:, -1:]
        if not design.intercept:
            return inverse * (left - design.transposed_times(pulls))
        level = ratio(left[-1] - jnp.sum(pulls, axis=0), jnp.sum(of_ones))
        return (inverse * (left - design.transposed_times(pulls + of_ones * level[None]))).at[-1].set(level)
