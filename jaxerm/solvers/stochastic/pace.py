"""The learning rate that is chosen when the user gives none."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import ratio, safe_sqrt
from jaxerm.linalg.design import Design
from jaxerm.linalg.shards import shards_of
from jaxerm.models.base import Frame
from jaxerm.problem.risk import Risk
from jaxerm.solvers.stochastic.sgd import SGD


class Pace(NamedTuple):
    """rate = boost / (steady + noisy * sqrt(1 + step / horizon)). Only the part that fights noise decays."""

    steady: Array
    noisy: Array
    horizon: Array
    boost: Array  # falls after an epoch that got worse, and recovers after one that got better
    last: Array  # that epoch's mean objective

    @classmethod
    def of(cls, risk: Risk, solver: SGD, frame: Frame, stiffness: Array, endless: bool) -> Pace:
        """For standardised data. `endless` says that the risk's rows are only the first of many."""
        rows, widest = len(risk.X), max(max(leaf.shape, default=1) for leaf in jax.tree.leaves(risk.template))
        batch_size, plain = solver.batch_size or rows, solver.plain
        numbers: tuple[Any, Any, Any]
        if not risk.model.linear:
            numbers = (20 * jnp.maximum(stiffness, 0.25) if plain else max(300, 35 * widest**0.5), 0, 1)
        elif plain:  # a batch's curvature is that of all rows, plus a row's share of its squared length
            noise = (risk.X.shape[1] + 1) / batch_size * (1 if endless else 1 - batch_size / rows)
            numbers = (stiffness * _largest_eigenvalue(risk, frame), stiffness * noise, 10 * widest / batch_size)
        else:
            numbers = (0, 20, 20)
        return cls(*(jnp.asarray(number, risk.dtype) for number in (*numbers, 1, jnp.inf)))

    def rate(self, step: Array, epochs: Array, gradient: Any, plain: bool) -> Array:
        scheduled = 1 / (self.steady + self.noisy * jnp.sqrt(1 + step / self.horizon))
        # Noise alone would shrink the boost geometrically, and freeze the iterates short of the optimum.
        least = 1 / ((self.steady + self.noisy) * (1 + epochs.astype(step.dtype)))
        rate = jnp.clip(least, self.boost * scheduled, scheduled)
        if not plain:
            return rate
        # No step moves the scores by much more than their spread, whatever an outlier or an exponential asks for.
        length = safe_sqrt(sum((jnp.sum(leaf * leaf) for leaf in jax.tree.leaves(gradient)), jnp.zeros_like(rate)))
        return rate / jnp.maximum(1, 2 * rate * length)

    def after_epoch(self, objective: Array) -> Pace:
        return self._replace(
            boost=jnp.minimum(1, self.boost * jnp.where(objective < self.last, 1.1, 0.8)), last=objective
        )


def _largest_eigenvalue(risk: Risk, frame: Frame) -> Array:
    """Of the standardised columns' second moments, by a few power steps on a sample of rows. It is at least 1."""
    step, weights = -(-len(risk.X) // 1024), risk.shares()
    if shards_of(risk.X) == 1:
        X, weights = risk.X[::step], weights[::step]
    else:  # the same sample, left where it is
        X, weights = risk.X, jnp.where(jnp.arange(len(weights)) % step == 0, weights, 0)
    centre = jnp.zeros_like(frame.scale) if frame.centre is None else frame.centre
    sample = Design(X, centre, frame.scale, jnp.ones_like(centre), intercept=False)
    weights = ratio(weights, jnp.sum(weights))[:, None]

    def power(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        image = sample.transposed_times(weights * sample.times(carry[0]))
        size = safe_sqrt(jnp.sum(image * image))
        return ratio(image, size), size

    start = jnp.cos(jnp.arange(sample.columns, dtype=risk.dtype) ** 2)[:, None]
    return jnp.maximum(lax.fori_loop(0, 8, power, (start, jnp.zeros((), risk.dtype)))[1], 1)
