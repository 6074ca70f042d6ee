"""What conjugate gradients need to know of a penalty that is a sum of norms of blocks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import ratio
from jaxerm.linalg.probes import scattered
from jaxerm.penalties.flat import FlatPenalty


def _totals(penalty: FlatPenalty, values: Array) -> Array:
    """For each entry, the sum over its block."""
    blocks = penalty.blocks
    assert blocks is not None
    return jax.ops.segment_sum(values, blocks.ids, blocks.total)[blocks.ids]


def preconditioner(penalty: FlatPenalty, x: Array, diagonal: Array) -> Callable[[Array], Array]:
    """The inverse of a diagonal plus the norms' Hessian, by the Sherman-Morrison formula.

    A norm curves equally in every direction across its block, and not at all along it. So one probe tells how much.
    """
    probe = scattered(x.shape, x.dtype)
    bent = penalty.curvature(x, probe) - penalty.diagonal_curvature(x) * probe
    across = ratio(bent, _totals(penalty, jnp.abs(bent)))
    steepness = jnp.abs(ratio(_totals(penalty, across * bent), _totals(penalty, across * probe)))
    inverse, along = 1 / (diagonal + steepness), ratio(x, _totals(penalty, jnp.abs(x)))
    along *= inverse * jnp.sqrt(ratio(steepness, _totals(penalty, along * along * diagonal * inverse)))
    return lambda descent: descent * inverse + along * _totals(penalty, along * descent)


def room(penalty: FlatPenalty, slope: Array, x: Array, direction: Array) -> Array:
    """How far each entry's block can go before its norm's tangent is 0. Beyond that the model falls for ever."""
    height, rate = _totals(penalty, slope[:, None] * jnp.stack([x, direction], axis=1)).T
    return jnp.where(rate < 0, jnp.maximum(height, 0) / -rate, jnp.inf)
