"""Numeric columns beside factors, which are kept as codes."""

import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.arrays import namespace
from jaxerm.core.component import static
from jaxerm.linalg.matrix import Dense, Matrix, segment_sums

_BUNDLE = 4096  # factors whose levels have at most this many combinations are summed in one pass


class Factored(Matrix):
    """The matrix that has each numeric column, and in each factor's place an indicator for each of its levels.

    Attributes:
        numbers: (n, d), the numeric columns.
        codes: for each factor, the level of each row.
        levels: for each source column in order, how many levels it has, or 0 if it is numeric.
        referenced: for each factor, whether its level 0 is a reference, which has no indicator.
    """

    numbers: Any
    codes: tuple[Any, ...]
    levels: tuple[int, ...] = static()
    referenced: tuple[bool, ...] = static()

    per_row = ("numbers", "codes")
    scatters = True

    @property
    def sources(self) -> np.ndarray:
        """For each column, the source column that it comes from."""
        widths = np.maximum(self.levels, 1)
        widths[np.flatnonzero(self.levels)] -= np.array(self.referenced, int)
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def numeric(self) -> np.ndarray:
        """The columns that hold `numbers`."""
        return np.flatnonzero(np.array(self.levels)[self.sources] == 0)

    @property
    def _places(self) -> list[np.ndarray]:
        """For each factor, the column of each level. That of a reference is p + 1."""
        sources = self.sources
        return [
            np.append(np.full(int(skips), len(sources) + 1), np.flatnonzero(sources == source)).astype(np.int32)
            for source, skips in zip(np.flatnonzero(self.levels), self.referenced, strict=True)
        ]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), self.numbers.shape[1] + sum(self.levels) - sum(self.referenced)

    @property
    def size(self) -> int:
        return len(self.numbers) * len(self.levels)

    def __getitem__(self, rows: Any) -> Factored:
        xp = namespace(self.numbers, rows)
        return self._with(numbers=xp.asarray(self.numbers)[rows], codes=tuple(xp.asarray(c)[rows] for c in self.codes))

    def times(self, coef: Array) -> Array:
        xp = namespace(self.numbers, coef)
        padded, product = xp.pad(coef, ((0, 2), (0, 0))), Dense(self.numbers).times(coef[self.numeric])
        for places, codes in zip(self._places, self.codes, strict=True):
            product += xp.take(padded[places], codes, axis=0, mode="clip")
        return product

    def _level_sums(self, u: Array) -> list[Array]:
        """For each factor, the (levels, k) sums of u's rows."""
        sizes, sums = [size for size in self.levels if size], {}
        for bundle in _bundles(sizes, min(_BUNDLE, len(u) // 16)):
            shape = [sizes[factor] for factor in bundle]
            joint: Any = sum(self.codes[factor] * math.prod(shape[i + 1 :]) for i, factor in enumerate(bundle))
            table = segment_sums(u, joint, math.prod(shape)).reshape(*shape, -1)
            for i, factor in enumerate(bundle):
                sums[factor] = jnp.sum(table, axis=[axis for axis in range(len(bundle)) if axis != i])
        return [sums[factor] for factor in range(len(sizes))]

    def _in_order(self, numeric: Array, by_level: list[Array]) -> Array:
        """Values for the numeric columns and for each level, as one for each column."""
        order = np.argsort(np.concatenate([self.numeric, *self._places]))[: self.shape[1]]
        return jnp.concatenate([numeric, *by_level])[order]

    def transposed_times(self, u: Array, alone: bool = False) -> Array:
        return self._in_order(Dense(self.numbers).transposed_times(u, alone), self._level_sums(u))

    def moments(self, weights: Array | None) -> tuple[Array, Array]:
        mean, variance = Dense(self.numbers).moments(weights)
        masses = self._level_sums(jnp.ones((len(self), 1), self.dtype) if weights is None else weights[:, None])
        shares = [mass[:, 0] / jnp.sum(mass) for mass in masses]  # so a level that has all the weight is constant
        return self._in_order(mean, shares), self._in_order(variance, [share * (1 - share) for share in shares])

    def entries(self, rows: Array, columns: Array) -> Array:
        some, block = self[rows], jnp.zeros((len(columns), len(rows)), self.dtype)
        for places, codes in zip(self._places, some.codes, strict=True):
            block = jnp.where(columns[:, None] == jnp.asarray(places)[codes][None], 1, block)
        if not len(self.numeric):
            return block
        nearest = jnp.minimum(jnp.searchsorted(self.numeric, columns, method="compare_all"), len(self.numeric) - 1)
        return jnp.where((jnp.asarray(self.numeric)[nearest] == columns)[:, None], some.numbers.T[nearest], block)

    def gram(self, weights: Array, columns: Array) -> Array:
        room, last = len(columns), self.shape[1]
        slots = jnp.full(last + 2, room, jnp.int32).at[columns].set(jnp.arange(room, dtype=jnp.int32), mode="drop")
        slots = slots.at[-1].set(room)
        numbers, numeric = jnp.pad(self.numbers, ((0, 0), (0, 1)), constant_values=1), np.array([*self.numeric, last])
        weighted = weights[:, None] * numbers

        def placed(gram: Array, down: Any, across: Any, values: Array) -> Array:
            return gram.at[slots[down][:, None], slots[across][None]].add(values, mode="drop")

        # One triangle, with half of each block on the diagonal.
        half = placed(jnp.zeros((room, room), weights.dtype), numeric, numeric, weighted.T @ numbers / 2)
        levels, sums = np.concatenate(self._places), jnp.concatenate(self._level_sums(weighted))
        half = placed(half, levels, numeric, sums).at[slots[levels], slots[levels]].add(sums[:, -1] / 2, mode="drop")
        own = [slots[places][codes] for places, codes in zip(self._places, self.codes, strict=True)]
        if pairs := list(itertools.combinations(own, 2)):
            down, across = (jnp.stack(side) for side in zip(*pairs, strict=True))
            half = half.at[down, across].add(weights[None], mode="drop", wrap_negative_indices=False)
        return half + half.T

    def toarray(self) -> Any:
        xp, positions = namespace(self.numbers), np.concatenate([self.numeric, *self._places])
        pairs = zip(self.codes, self._places, strict=True)
        parts = [self.numbers, *(codes[:, None] == xp.arange(len(places))[None] for codes, places in pairs)]
        return xp.concatenate(parts, axis=1, dtype=self.dtype)[:, np.argsort(positions)[: self.shape[1]]]


def _bundles(sizes: list[int], limit: int) -> list[list[int]]:
    """Groups of factors, each with at most `limit` combinations of levels unless it is one factor."""
    bundles: list[list[int]] = []
    for factor in np.argsort(sizes)[::-1].tolist():
        roomy = (own for own in bundles if math.prod(sizes[i] for i in own) * sizes[factor] <= limit)
        if (bundle := next(roomy, None)) is None:
            bundles.append([factor])
        else:
            bundle.append(factor)
    return bundles
