"""The group lasso."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxerm.core.arrays import Frozen, as_array, epsilon, ratio, safe_sqrt
from jaxerm.core.component import Condition, static
from jaxerm.penalties.base import Blocks, Face, Penalty, by_source, not_negative


class GroupLasso(Penalty):
    """lam * sum_g weights_g * |coef_g|, where coef_g holds the coefficients of the columns in group g.

    `groups` has one id a column. By default each column of X is a group, so that a factor's levels form one. `weights`
    has one entry a group, in the sorted order of the ids, and is 1 by default, whatever the group's size. With several
    targets or classes, a group spans them all.

    >>> float(GroupLasso(2.0, groups=["a", "a", "b"])(jnp.array([3.0, -4.0, 1.0])))
    12.0
    """

    lam: Any
    groups: Any = static(default=None)
    weights: Any = None
    sources: Any = static(default=None, init=False, repr=False)  # the default groups

    separable = False
    homogeneous = keeps_signs = True

    def __post_init__(self) -> None:
        self._set(lam=as_array(self.lam), weights=as_array(self.weights), sources=None)
        if self.groups is None:
            return
        ids = np.asarray(getattr(self.groups, "values", self.groups), dtype=object)
        if ids.ndim != 1 or any(entry is None or np.ndim(entry) for entry in ids):
            raise ValueError("GroupLasso's groups must hold one group id for each column of X, such as [0, 0, 1].")
        self._set(groups=Frozen(ids.tolist()))

    def bound(self, sources: Any) -> Penalty:
        if self.groups is None:
            return self._with(sources=Frozen(sources))
        return self._with(groups=Frozen(by_source(self.groups.values, sources)))

    @property
    def leaves_free(self) -> bool:  # type: ignore[override]
        return self.weights is not None

    @property
    def blocks(self) -> Blocks:
        _, ids, sizes = np.unique((self.groups or self.sources).values, return_inverse=True, return_counts=True)
        return Blocks(ids.astype(np.int32), len(sizes), int(sizes.max()))

    def take(self, *position: Array) -> Penalty:
        ids, total, largest = self.blocks
        weights = jnp.ones(total, jnp.result_type(self.lam, 1.0)) if self.weights is None else self.weights
        return _GroupNorms(self.lam, jnp.asarray(weights), jnp.asarray(ids)[position[0]], largest)

    def _on_flat(self, coef: Array) -> Penalty:
        grouped = self if self.groups or self.sources else self.bound(np.arange(len(coef)))
        return grouped.take(jnp.arange(coef.size) // (coef.size // len(coef)))

    def __call__(self, coef: Array) -> Array:
        return self._on_flat(coef)(coef.ravel())

    def prox(self, coef: Array, step: ArrayLike) -> Array:
        step = jnp.ravel(step) if jnp.ndim(step) else step
        return self._on_flat(coef).prox(coef.ravel(), step).reshape(coef.shape)

    def face(self, coef: Array) -> Face:
        return Face(*(bound.reshape(coef.shape) for bound in self._on_flat(coef).face(coef.ravel())))

    def strength_range(self, pull: Array, curvature: Array) -> tuple[Array, Array]:
        return self._on_flat(pull).strength_range(pull.ravel(), curvature)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        ids, total, _ = self.blocks
        if len(ids) != shape[0]:
            raise ValueError(
                f"GroupLasso's groups has {len(ids)} ids, but X has {shape[0]} columns. Give one a column."
            )
        if self.weights is not None and np.shape(self.weights) != (total,):
            raise ValueError(
                f"GroupLasso's weights has shape {np.shape(self.weights)}, but there are {total} groups. "
                "Give one weight a group, in the sorted order of the ids."
            )
        self._check_numbers("lam")

    def conditions(self) -> Iterable[Condition]:
        return not_negative(self, "lam", "weights")


class _GroupNorms(Penalty):
    """lam * sum_g weights_g * |coef[ids == g]| on a vector. With no ids, the vector is one group."""

    lam: Any
    weights: Array
    ids: Array | None
    largest: int = static()

    separable = False
    homogeneous = keeps_signs = True

    @property
    def rates(self) -> Array:
        return self.lam * self.weights

    def _total(self, values: Array) -> Array:
        return jnp.sum(values) if self.ids is None else jax.ops.segment_sum(values, self.ids, len(self.weights))

    def _spread(self, values: Array) -> Array:
        return values if self.ids is None else values[self.ids]

    def _norms(self, coef: Array) -> Array:
        return safe_sqrt(self._total(coef * coef))

    def __call__(self, coef: Array) -> Array:
        return jnp.sum(self.rates * self._norms(coef))

    def prox(self, coef: Array, step: ArrayLike) -> Array:
        if jnp.ndim(step) == 0:
            return coef * self._spread(jnp.maximum(1 - ratio(step * self.rates, self._norms(coef)), 0))
        cut = self._spread(self.rates) * step
        radius = self._spread(self._radius(coef, cut))
        return jnp.where(cut == 0, coef, coef * ratio(radius, radius + cut))

    def _radius(self, coef: Array, cut: Array) -> Array:
        """The norm r of each group of the prox, which solves |coef / (r + cut)| = 1, or is 0.

        The reciprocal of that norm is concave and rising in r, so Newton's method climbs to the root. It starts
        where no entry of the quotient is above 1, so that none can overflow.
        """

        def rise(radius: Array, coef: Array, cut: Array) -> tuple[Array, Array]:
            reach = self._spread(radius) + cut
            squares = ratio(coef, reach) ** 2
            norm = safe_sqrt(self._total(squares))
            return (norm - 1) * ratio(norm**2, self._total(ratio(squares, reach))), norm

        def climb(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            change, norm = rise(state[0], *lax.stop_gradient((coef, cut)))
            return state[0] + jnp.maximum(change, 0), jnp.any(norm > 1 + epsilon(coef) ** 0.5), state[2] + 1

        excess = lax.stop_gradient(jnp.where(cut > 0, jnp.abs(coef) - cut, 0))
        least = jnp.max(excess) if self.ids is None else jax.ops.segment_max(excess, self.ids, len(self.weights))
        start = (jnp.maximum(least, 0), jnp.array(True), jnp.array(0))
        radius = lax.while_loop(lambda state: state[1] & (state[2] < 60), climb, start)[0]
        # The last step is taken outside the loop, where it gives the root its derivative.
        return jnp.where(radius > 0, jnp.maximum(radius + rise(radius, coef, cut)[0], 0), 0)

    def face(self, coef: Array) -> Face:
        pinned = self._spread((self._norms(coef) == 0) & (self.rates > 0))
        return Face(*(jnp.where(pinned, 0.0, bound) for bound in Face.everywhere(coef)))

    def strength_range(self, pull: Array, curvature: Array) -> tuple[Array, Array]:
        return jnp.max(ratio(self._norms(pull), self.weights)), jnp.zeros((), pull.dtype)

    @property
    def blocks(self) -> Blocks:
        return Blocks(self.ids, len(self.weights), self.largest)

    def take(self, *position: Array) -> Penalty:
        assert self.ids is not None
        return self._with(ids=self.ids[position[0]])

    def take_block(self, position: Array) -> Penalty:
        assert self.ids is not None
        return self._with(weights=self.weights[self.ids[position[0]]], ids=None)
