"""An objective that is known only through autodiff, and its restriction to a face of the penalty."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon
from jaxerm.core.lanes import when
from jaxerm.linalg.cholesky import Cholesky
from jaxerm.linalg.gram import Sketch
from jaxerm.penalties.base import Face, Unpenalised
from jaxerm.problem.objective import Objective, Point
from jaxerm.problem.program.flat import dense_jacobian, on_every_entry

_RADIUS = 10  # times the size of x, for a step along which there is no curvature


class OpaqueObjective(Objective):
    """A subclass writes `evaluate`, of which all else is derivatives."""

    opaque = True

    def exact_hessian(self, x: Array) -> Array:
        return dense_jacobian(lambda x: self.evaluate(x).gradient, x)

    def hessian(self, point: Point, damping: Array, sketch: Sketch) -> Array:
        """Negative curvature is turned positive, and too little is raised until Newton's step is of a sane length."""
        root, eps = jnp.sqrt(self.metric), epsilon(point.x)
        ridge = jnp.diag(self.penalty.diagonal_curvature(point.x))
        scaled = (self.exact_hessian(point.x) + ridge) / root[:, None] / root[None]
        scaled = jnp.where(jnp.isfinite(scaled), scaled, 0)

        def convexified() -> Array:
            values, vectors = jnp.linalg.eigh(scaled)
            radius = _RADIUS * jnp.max(root * jnp.maximum(jnp.abs(point.x), 1))
            least = jnp.max(jnp.abs(self.total_gradient(point)) / root) / radius
            values = jnp.where(jnp.abs(values) > 10 * eps * jnp.max(jnp.abs(values)), jnp.abs(values), eps**0.5)
            return (vectors * jnp.maximum(values, least)[None]) @ vectors.T

        convex = jnp.all(jnp.diagonal(scaled) > 0) & (Cholesky.of(scaled).least_pivot > 10 * eps)
        scaled = when(~convex, convexified, scaled)
        return scaled * root[:, None] * root[None] + jnp.diag(damping * self.metric) - ridge

    def on_face(self, x: Array) -> OnFace:
        """The objective where the penalty is smooth around x."""
        smooth = on_every_entry(Unpenalised(), len(x))
        return OnFace(smooth, self.metric, self.unit, self.scale, self.tol, self, self.penalty.face(x))


class OnFace(OpaqueObjective):
    """The whole objective, penalty included, as a smooth one. A line that meets the face's edge follows it."""

    whole: OpaqueObjective
    face: Face

    @property
    def noise(self) -> Array | float:
        return self.whole.noise

    def restricted(self, point: Point) -> Point:
        """A point of the whole objective as one of this, which keeps it as its `scores`."""
        gradient = jnp.where(self.face.moving, self.whole.total_gradient(point), 0)
        return Point(point.x, self.whole.total(point), gradient, point)

    def evaluate(self, x: Array) -> Point:
        return self.restricted(self.whole.evaluate(jnp.clip(x, *self.face)))

    def ray(self, start: Point, direction: Array) -> Callable[[Array, Array], tuple[Point, Array]]:
        def probe(t: Array, x: Array) -> tuple[Point, Array]:
            point = self.evaluate(x)
            return point, jnp.vdot(jnp.where(point.x == x, point.gradient, 0), direction)

        return probe

    def exact_hessian(self, x: Array) -> Array:
        hessian = dense_jacobian(lambda x: self.whole.total_gradient(self.whole.evaluate(x)), x)
        return jnp.where(self.face.moving[:, None] & self.face.moving[None], hessian, jnp.diag(self.metric))
