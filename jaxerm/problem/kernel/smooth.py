"""A kernel machine whose loss is smooth. Its unknowns are the coefficients, and its Gram matrix is stored."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio, select
from jaxerm.kernels import blocks
from jaxerm.linalg.tiled import TiledCholesky
from jaxerm.losses import Target
from jaxerm.problem.kernel.base import KernelObjective, KernelPoint
from jaxerm.problem.kernel.system import Answer, Root, System
from jaxerm.problem.objective import Verdict
from jaxerm.problem.prepared import Prepared

SMALL = 600  # rows, whose matrix is quicker to factorise than to iterate on
ROWS_PER_PRODUCT = 130  # a factorisation costs about as much as one product for each so many rows
_FLAT = 1e-3  # of the typical curvature


class Move(NamedTuple):
    x: Array
    image: Array
    solved: Array  # whether the system was solved as well as was asked
    factorised: Array


class SmoothObjective(KernelObjective):
    gram: Array | None = None

    def stored(self) -> SmoothObjective:
        return self._with(gram=blocks.matrix(self.kernel, self.points, self.points))

    def times(self, unknowns: Array) -> Array:
        return super().times(unknowns) if self.gram is None else self.gram @ unknowns

    def imbalance(self, point: KernelPoint) -> Array:
        """Each row's weighted slope plus lam * coef, which is zero at the minimum."""
        return self.rows.slopes(point.scores) + self.lam * point.x[:-1]

    def _curved(self, root: Root) -> Array:
        return root.diagonal**2 > _FLAT * self.rows.weights * self.stiffness[None]

    def newton(self, root: Root, change: Array, totals: Array, accuracy: Array | float, hard: Array) -> Move:
        """The move of x that changes the imbalance, and the sums of the coefficients, by this much.

        It tries plain conjugate gradients, and factorises if they are slow or the system is known to be `hard`.
        """
        rows, lam, gram = len(change), self.lam, self.gram
        assert gram is not None
        # Where the loss is flat a coefficient is known at once. Elsewhere, dividing by lam would cancel digits.
        right, rest = root.split(change, self._curved(root))
        known, image = rest / lam, jnp.zeros_like(rest)
        if not self.rows.loss.quadratic or not self.weighted:  # else there is no flat row, and nothing to compile
            image = lax.cond(jnp.any(known != 0), self.times, jnp.zeros_like, known)
        right, totals = right - root.transposed_times(image), totals - jnp.sum(known, axis=0)
        size = jnp.linalg.norm(right, axis=0) + lam * jnp.abs(totals) / jnp.sqrt(self.stiffness)
        system, target = System(self.times, root, lam, self.intercept), accuracy * size

        scale = root.diagonal[:, 0]
        diagonal = (scale * self.sizes[:, 0]) ** 2 + lam

        def by_factor(dtype: Any = None) -> Answer:
            entries = lambda i, j: scale[i][:, None] * gram[i[:, None], j[None]] * scale[j][None]
            factor = TiledCholesky.of(entries, diagonal, scale > 0, rows, dtype=dtype)
            return system.solve(right, totals, target, 30, factor)

        def by_quickest_factor() -> Answer:
            """A float32 factor takes half the time, and serves if its rounding is small beside lam."""
            if gram.dtype == jnp.float32 or rows <= 2 * SMALL:
                return by_factor()
            coarse = lam > 2e-6 * rows**0.5 * jnp.max(diagonal)
            return lax.cond(coarse, lambda: by_factor(jnp.float32), by_factor)

        if self.outputs > 1 and not self.rows.loss.quadratic:  # the outputs would each need a factor
            answer, hard = system.solve(right, totals, target, 5000), jnp.array(False)
        elif rows <= SMALL:
            answer, hard = by_factor(), jnp.array(True)
        else:
            answer = system.solve(right, totals, target, jnp.where(hard, 0, 20 + rows // ROWS_PER_PRODUCT))  # type: ignore[arg-type]
            hard = ~jnp.all(answer.miss <= target)
            answer = lax.cond(hard, by_quickest_factor, lambda: answer)
        x = jnp.concatenate([known + root.times(answer.z), answer.level])
        solved = jnp.all(answer.miss <= 1e3 * (target if root.coupling is None else jnp.max(target)))
        return Move(x, image + answer.image, solved, hard)

    def certify(self, point: Any, effort: Array, bound: Array | None = None) -> Verdict:
        rows, loss, imbalance = self.rows, self.rows.loss, self.imbalance(point)
        curvature = loss.newton_curvature(point.scores, rows.y)
        slopes = ratio(imbalance, rows.weights)
        size = lambda values: jnp.sqrt(rows.mean(values**2) / self.stiffness) / self.unit
        blur = size(curvature * self.rounding(point) + 2 * epsilon(slopes) * jnp.abs(loss.slope(point.scores, rows.y)))
        residual = jnp.max(jnp.maximum(size(slopes) - blur, 0))
        gap = jnp.sum(imbalance * slopes) / 2 if loss.quadratic else self._gap(point, imbalance, slopes, curvature)
        optimal = (residual <= self.tol) & (gap <= self.tol * self.scale)
        gap = jnp.minimum(gap, self.total(point)) if loss.convex and loss.has_floor else jnp.full_like(gap, jnp.nan)
        return Verdict(residual, gap, optimal, jnp.array(False), jnp.int32(0))

    def _gap(self, point: KernelPoint, imbalance: Array, slopes: Array, curvature: Array) -> Array:
        """The duality gap at lam * coef where a parabola lies below the loss, and at minus its slope elsewhere.

        The first kind of row has a Fenchel-Young gap in the loss, and the second adds to that of the penalty.
        """
        rows, root = self.rows, Root.of(self.rows.curvature(point.scores))
        move = ratio(slopes, curvature)
        if rows.coupled:  # over a move this short, softmax keeps over half its curvature
            steady = jnp.abs(move) <= 0.05
        else:
            steady = 2 * rows.loss.newton_curvature(point.scores - 2 * move, rows.y) > curvature
        curved = self._curved(root) & steady
        t, rest = root.split(imbalance, curved)
        if self.intercept:  # the dual must still sum to zero
            lift = root.transposed_times(root.level(jnp.sum(rest, axis=0) - self.lam * jnp.sum(point.x[:-1], axis=0)))
            t, rest = t + lift, rest - root.times(lift)
        return jnp.sum(t**2) + jnp.sum(jnp.sum(self.sizes * jnp.abs(rest), axis=0) ** 2) / (2 * self.lam)


def smooth_objective(data: Prepared, tol: Array, key: Any, held: bool) -> tuple[SmoothObjective, Any]:
    """The objective, and the null model."""
    problem = SmoothObjective.of(data.risk).stored()
    rows, level = problem.rows, problem.level
    constant = rows.best_constant(problem.offset, level) if problem.intercept else jnp.zeros_like(level)
    zeros = jnp.zeros((len(rows.weights), problem.outputs), level.dtype)
    point = problem.point(jnp.concatenate([zeros, constant[None]]), zeros)
    if not problem.intercept and rows.loss.target is Target.NUMBERS and not rows.loss.translates:
        # Zero may be outside the loss's domain, and then a smoothed constant is tried.
        image, outside = problem.times(rows.weights), ~jnp.isfinite(point.value)
        factor = ratio(level, rows.mean(image))[None]
        inside = problem.point(jnp.concatenate([rows.weights * factor, constant[None]]), image * factor)
        point, constant = select(outside, (inside, level), (point, constant))
    return problem.scaled_at(constant, tol), point
