"""The loss as a function of the scores, and the scales that a null model gives it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax, nn

from jaxerm.core.arrays import by_row, epsilon, ratio
from jaxerm.linalg.gram import Curvature
from jaxerm.linalg.shards import row_at, take
from jaxerm.losses.base import Loss, Target
from jaxerm.problem.risk import Risk


class Scales(NamedTuple):
    """What makes tolerances relative."""

    stiffness: Array  # (k,) the loss's typical curvature
    unit: Array  # (k,) its typical slope, over the root of the stiffness
    scale: Array  # the null model's excess over a perfect fit
    floor: Array  # the mean loss of a perfect fit


class Rows(NamedTuple):
    """The mean loss of (n, k) scores."""

    loss: Loss
    y: Array
    weights: Array  # (n, 1), summing to one

    @classmethod
    def of(cls, risk: Risk, keep_absent: bool = False) -> Rows:
        y, weights = risk.coded_y(), risk.shares()
        if risk.weights is not None and not keep_absent:  # whatever an absent row holds, it must not overflow
            y = jnp.where(by_row(weights > 0, y), y, row_at(y, jnp.argmax(weights)))
        return cls(risk.loss, y if risk.loss.target is Target.INDICES else y.reshape(len(y), -1), weights[:, None])

    @property
    def coupled(self) -> bool:
        return self.loss.target is Target.INDICES

    def mean(self, values: Array) -> Array:
        """The weighted mean of each column."""
        return jnp.sum(self.weights * values.reshape(len(values), -1), axis=0)

    def _weighted(self, function: Callable[[Array, Array], Array], scores: Array) -> Array:
        """The weights times function(scores, y). XLA's CPU code for an (n, 1) matrix is up to 9x slower."""
        if scores.shape[1] == 1:
            return (self.weights[:, 0] * function(scores[:, 0], self.y[:, 0]))[:, None]
        return self.weights * function(scores, self.y).reshape(len(scores), -1)

    def excess(self, scores: Array) -> Array:
        return jnp.sum(self._weighted(self.loss.excess, scores).ravel())

    def slopes(self, scores: Array) -> Array:
        return self._weighted(self.loss.slope, scores)

    def curvature(self, scores: Array, least: Array | float = 0.0) -> Curvature:
        coupling = self.loss.coupling(scores, self.y)
        diagonal = self._weighted(self.loss.newton_curvature, scores) + self.weights * least
        return Curvature(diagonal, None if coupling is None else jnp.sqrt(self.weights) * coupling)

    def harmless(self, scores: Array, level: Array) -> Array:
        """The scores, with `level` for an absent row whose loss overflows. Other absent rows keep their derivative."""
        overflows = ~jnp.isfinite(self.loss(lax.stop_gradient(scores), self.y))
        return jnp.where(by_row(overflows, scores) & (self.weights == 0), level[None], scores)

    def take(self, rows: Array, factor: Array | float) -> Rows:
        """Some rows, with their weights times a factor."""
        return Rows(self.loss, take(self.y, rows), take(self.weights, rows) * factor)

    def level(self, outputs: int) -> Array:
        """The loss's guess at the best constant score. It is inside the domain."""
        y = nn.one_hot(self.y, outputs, dtype=self.weights.dtype) if self.coupled else self.y
        return self.loss.start(y, self.weights)

    def constant_scores(self, constant: Array, offset: Array | None, level: Array) -> Array:
        """The scores of a model that is constant. Absent rows get `level`."""
        if offset is None:
            return jnp.broadcast_to(constant[None], (len(self.weights), len(constant)))
        return jnp.where(self.weights > 0, constant[None] + offset, level[None])

    def stiffness(self, scores: Array) -> Array:
        """Each output's typical curvature, or where the loss is flat that of a parabola of its slope and height."""
        if self.loss.quadratic:
            return jnp.ones(scores.shape[1], scores.dtype)
        curvature = self.mean(self.loss.newton_curvature(scores, self.y))
        height = jnp.abs(self.mean(self.loss.excess(scores, self.y)))
        parabola = ratio(self.mean(self.loss.slope(scores, self.y) ** 2), 2 * height)
        stiffness = jnp.where(curvature > 1e-3 * parabola * self.loss.has_floor, curvature, parabola)
        return jnp.where(stiffness > 0, stiffness, 1)

    def scales(self, scores: Array, tol: Array) -> Scales:
        """The scales, given the null model's scores."""
        stiffness, eps = self.stiffness(scores), epsilon(scores)
        energy = self.mean(self.loss.slope(scores, self.y) ** 2) / stiffness  # twice what a parabola would have to fall
        # A null model that fits to within rounding must not ask for more than that.
        rounding = stiffness * self.mean(scores**2) * (100 * eps) ** 2 / jnp.maximum(tol, eps)
        return Scales(
            stiffness,
            unit=jnp.sqrt(jnp.maximum(energy, jnp.maximum(rounding, jnp.finfo(scores.dtype).tiny))),
            scale=jnp.maximum(self.excess(scores) if self.loss.has_floor else jnp.sum(energy) / 2, jnp.sum(rounding)),
            floor=jnp.sum(self.mean(self.loss(scores, self.y) - self.loss.excess(scores, self.y))),
        )

    def best_constant(self, offset: Array | None, level: Array) -> Array:
        """The null model's intercepts, if need be by Newton's method with step halving. Solvers refine them."""
        if offset is None and (self.loss.start_is_best or not self.loss.smooth):
            return level

        def newton(state: tuple[Array, Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array, Array]:
            best, least, step, _, count = state
            trial = self.constant_scores(best + step, offset, level)
            value = self.excess(trial)
            fresh = -jnp.sum(self.slopes(trial), axis=0) / self.stiffness(trial)
            better = value < least
            unfinished = ~(jnp.abs(least - value) <= 1e-4 * jnp.abs(value)) | jnp.isinf(value)
            kept = jnp.where(better, best + step, best), jnp.where(better, value, least)
            return *kept, jnp.where(better, fresh, step / 2), unfinished, count + 1

        start = level
        if offset is not None:  # one of these keeps every score on the domain's side of `level`
            typical = self.mean(offset)
            counted = jnp.where(self.weights > 0, offset, typical[None])
            guesses = level[None] - jnp.stack([typical, counted.min(axis=0), counted.max(axis=0)])
            values = lax.map(lambda guess: self.excess(self.constant_scores(guess, offset, level)), guesses)
            start = guesses[jnp.argmin(values)]
        state = (start, jnp.array(jnp.inf, level.dtype), jnp.zeros_like(level), jnp.array(True), jnp.array(0))
        return lax.while_loop(lambda state: state[3] & (state[4] < 30), newton, state)[0]
