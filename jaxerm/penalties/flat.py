"""A penalty as solvers see it: on one vector of unknowns, some of which it leaves alone."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxerm.core.component import Pytree, static
from jaxerm.penalties.base import Blocks, Face, Penalty


class FlatPenalty(Pytree):
    """`penalty` on the entries of a vector that are `penalised`. Its value is right up to a `constant`."""

    penalty: Penalty
    penalised: Array
    alone: Any  # the positions of the other entries
    outputs: int = static()

    @classmethod
    def over(cls, penalty: Penalty, columns: int, width: int, outputs: int) -> FlatPenalty:
        """For a (width, outputs) matrix, flattened, whose first `columns` rows are the coefficients."""
        row, output = jnp.divmod(jnp.arange(width * outputs), outputs)
        return cls(
            penalty.take(jnp.minimum(row, columns - 1), output),
            row < columns,
            np.arange(columns * outputs, width * outputs),
            outputs,
        )

    def with_strength(self, lam: Array) -> FlatPenalty:
        return self._with(penalty=self.penalty.with_strength(lam))

    def tangent(self, x: Array, gradient: Array, metric: Array) -> FlatPenalty:
        """A convex penalty with the same optimality conditions at x."""
        if not self.penalty.has_tangent:
            return self
        coef, target = (jnp.where(self.penalised, vector, 0) for vector in (x, x - gradient / metric))
        return self._with(penalty=self.penalty.tangent(coef, target, 1 / metric))

    def relaxed(self, lam: Array) -> FlatPenalty:
        return self._with(penalty=self.penalty.relaxed(lam))

    def _project(self, x: Array, step: ArrayLike = 1.0) -> Array:
        for term in reversed(self.penalty.terms):  # a ball is first in a sum, and must come last here
            if term.constraint:
                x = term.prox(x, step)
        return x

    def feasible(self, x: Array, step: ArrayLike = 1.0) -> Array:
        """The nearest point that meets the constraints, in the metric 1 / step."""
        return jnp.where(self.penalised, self._project(jnp.where(self.penalised, x, 0), step), x)

    def _inside(self, x: Array) -> Array:
        """x, with a harmless value in the entries that are left alone."""
        zero = jnp.zeros_like(x)
        return jnp.where(self.penalised, x, zero if self.penalty.radial else self._project(zero))

    def __call__(self, x: Array) -> Array:
        return self.penalty(self._inside(x))

    def constant(self, x: Array) -> Array | float:
        """What the entries that are left alone add to the value. It is 0 if the penalty is 0 at 0."""
        return self.penalty.take(self.alone)(self._inside(x)[self.alone]) if len(self.alone) else 0.0

    def prox(self, x: Array, step: ArrayLike) -> Array:
        return jnp.where(self.penalised, self.penalty.prox(jnp.where(self.penalised, x, 0), step), x)

    def face(self, x: Array) -> Face:
        sides = zip(self.penalty.face(self._inside(x)), Face.everywhere(x), strict=True)
        return Face(*(jnp.where(self.penalised, own, open_) for own, open_ in sides))

    def free(self, x: Array) -> Array:
        """The entries on which the penalty has no hold near x."""
        if self.penalty.has_tangent:  # it may be flat at x, and still hold an entry a short way off
            return ~self.penalised
        return self.face(x).moving & (self.gradient(x) == 0) & (self.curvature(x, jnp.ones_like(x)) == 0)

    def gradient(self, x: Array) -> Array:
        """The gradient along the face of x. Entries that cannot move there have no meaning."""
        return jax.grad(self)(x)

    def curvature(self, x: Array, direction: Array) -> Array:
        """The Hessian along the face of x, times a direction."""
        return jax.jvp(self.gradient, (x,), (direction,))[1]

    def diagonal_curvature(self, x: Array) -> Array:
        """The diagonal of the Hessian of its separable terms."""
        diagonal = jnp.zeros_like(x)
        for term in self.penalty.terms:
            if term.separable:
                diagonal += self._with(penalty=term).curvature(x, jnp.ones_like(x))
        return diagonal

    def violation(self, x: Array, gradient: Array, metric: Array) -> Array:
        """How far each entry is from optimal: its proximal gradient step, in the metric's units."""
        return jnp.abs(x - self.prox(x - gradient / metric, 1 / metric)) * jnp.sqrt(metric)

    def take(self, position: Array, used: ArrayLike) -> FlatPenalty:
        return self._with(penalty=self.penalty.take(position), penalised=self.penalised[position] & used)

    def take_block(self, position: Array, used: ArrayLike) -> FlatPenalty:
        return self._with(penalty=self.penalty.take_block(position), penalised=self.penalised[position] & used)

    @property
    def blocks(self) -> Blocks | None:
        """The penalty's blocks, and one more of the entries that it leaves alone."""
        if (blocks := self.penalty.blocks) is None:
            return None
        ids = jnp.where(self.penalised, blocks.ids, blocks.total)
        return Blocks(ids, blocks.total + 1, blocks.largest * self.outputs)
