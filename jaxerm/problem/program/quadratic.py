"""A small quadratic program as its matrices, which makes a solve plain arithmetic that compiles to one kernel."""

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.jaxprs import degrees
from jaxerm.linalg.scalar import dot
from jaxerm.problem.objective import Point
from jaxerm.problem.program.flat import Constraints, FlatProgram, RowSizes

_UNKNOWNS, _ENTRIES = 32, 4096  # beyond which library routines are faster


def is_small_quadratic(program: FlatProgram) -> bool:
    unknowns = program.program.unknowns
    if unknowns > _UNKNOWNS or unknowns * len(program.one_sided) > _ENTRIES:
        return False
    objective, constraints = degrees(program.as_written, program.x0)
    return objective <= 2 and constraints <= 1


class QuadraticProgram(FlatProgram):
    """x' hessian x / 2 + slope . x + level, with the constraints x @ normals + offsets."""

    level: Array
    slope: Array
    hessian: Array
    offsets: Array
    normals: Array

    quadratic = True

    @classmethod
    def of(cls, program: FlatProgram) -> QuadraticProgram:
        zero, multipliers = jnp.zeros_like(program.x0), jnp.zeros(len(program.one_sided), program.x0.dtype)
        point, (hessian, normals) = program.point(zero, multipliers), program.second_order(zero, multipliers)
        return cls(program.program, point.value, point.gradient, hessian, point.scores.values, normals)

    def __call__(self, x: Array) -> tuple[Array, Array]:  # type: ignore[override]
        return self.level + jnp.vdot(self.slope + dot(self.hessian, x) / 2, x), x @ self.normals + self.offsets

    def point(self, x: Array, multipliers: Array) -> Point:
        value, constraints = self(x)
        gradient = self.slope + dot(self.hessian, x) + dot(self.normals, multipliers)
        return Point(x, value, gradient, Constraints(constraints, multipliers))

    def second_order(self, x: Array, multipliers: Array) -> tuple[Array, Array]:
        return self.hessian, self.normals

    def gram(self, normals: Array, weights: Array) -> Array:
        """A row at a time, since a product of two matrices is a call to a library."""
        return lax.map(lambda row: dot(normals, row * weights), normals)

    def row_sizes(self, x: Array, multipliers: Array) -> RowSizes:
        hessian, normals = jnp.abs(self.hessian), jnp.abs(self.normals)
        return RowSizes(
            lambda sizes: hessian @ sizes, lambda sizes: sizes @ normals, normals @ jnp.abs(multipliers), True
        )
