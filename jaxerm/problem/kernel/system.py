"""The linear system behind a kernel machine's Newton step, and behind its derivative."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.conjugate import Solution, conjugate_gradient
from jaxerm.linalg.gram import Curvature
from jaxerm.linalg.tiled import TiledCholesky


class Root(NamedTuple):
    """For each row, a B whose B B' is its curvature: diag(diagonal) - coupling * along'."""

    diagonal: Array
    coupling: Array | None = None

    @classmethod
    def of(cls, curvature: Curvature) -> Root:
        return cls(jnp.sqrt(curvature.diagonal), curvature.coupling)

    def times(self, z: Array) -> Array:
        if self.coupling is None:
            return self.diagonal * z
        along = ratio(self.coupling, self.diagonal)
        return self.diagonal * z - self.coupling * jnp.sum(along * z, axis=1, keepdims=True)

    def transposed_times(self, v: Array) -> Array:
        if self.coupling is None:
            return self.diagonal * v
        along = ratio(self.coupling, self.diagonal)
        return self.diagonal * v - along * jnp.sum(self.coupling * v, axis=1, keepdims=True)

    def split(self, v: Array, curved: Array) -> tuple[Array, Array]:
        """The t and the rest for which v = B t + rest, where t takes only the `curved` entries."""
        t = jnp.where(curved, ratio(v, self.diagonal), 0)
        return t, jnp.where(curved, 0, v) if self.coupling is None else v - self.times(t)

    def level(self, totals: Array) -> Array:
        """The (1, k) move of all scores whose curvature sums to these totals."""
        sums = jnp.sum(self.diagonal**2, axis=0)
        if self.coupling is None:
            return ratio(totals, sums)[None]
        # Adding one number to all of a row's scores changes nothing, so that move is given some curvature.
        matrix = jnp.diag(sums * (1 + 4 * epsilon(sums))) - self.coupling.T @ self.coupling + jnp.mean(sums) / len(sums)
        return jnp.linalg.solve(matrix, totals)[None]


class Answer(NamedTuple):
    z: Array
    image: Array  # K B z
    level: Array  # (1, k)
    miss: Array  # the length of each column's residual


class System(NamedTuple):
    """(B' K B + ridge) z + B' 1 level = right. With an intercept the columns of B z have given totals."""

    times: Callable[[Array], Array]  # by K
    root: Root
    ridge: Array | float
    intercept: bool

    def project(self, z: Array) -> Array:
        """The nearest z whose totals are zero."""
        return z - self._lift(jnp.sum(self.root.times(z), axis=0)) if self.intercept else z

    def _lift(self, totals: Array) -> Array:
        return self.root.transposed_times(self.root.level(totals))

    def solve(
        self, right: Array, totals: Array, target: Array, limit: int, factor: TiledCholesky | None = None
    ) -> Answer:
        """By conjugate gradients, until each column's residual is within its `target`."""
        root = self.root
        units = jnp.where(target > 0, target, 1)[None]  # so that a small column is not lost beside a large one
        units = units if root.coupling is None else jnp.max(units)

        def apply(z: Array) -> tuple[Array, Array]:
            image = self.times(root.times(z))
            return self.project(root.transposed_times(image) + self.ridge * z), image

        z = self._lift(totals) / units if self.intercept else jnp.zeros_like(right)
        product, image = lax.cond(jnp.any(z != 0), apply, lambda z: (z, z), z)
        z, left, image = conjugate_gradient(
            apply,
            Solution(z, self.project(self.project(right / units)) - product, image),
            self.project if factor is None else self._preconditioner(factor),
            lambda now: jnp.any(jnp.sum(self.project(now.residual) ** 2, axis=0) > 1),
            limit,
        )
        z, image = z * units, image * units
        rest = right - root.transposed_times(image) - self.ridge * z
        level = root.level(jnp.sum(root.times(rest), axis=0)) if self.intercept else jnp.zeros_like(z[:1])
        return Answer(z, image, level, jnp.linalg.norm(self.project(left) * units, axis=0))

    def _preconditioner(self, factor: TiledCholesky) -> Callable[[Array], Array]:
        if not self.intercept:
            return factor.solve
        border = self.root.diagonal[:, :1]

        def precondition(left: Array) -> Array:
            both = factor.solve(jnp.concatenate([border, left], axis=1))
            totals = border.T @ both
            return self.project(both[:, 1:] - both[:, :1] * ratio(totals[:, 1:], totals[:, :1]))

        return precondition
