"""Which rows are in which node, on a CPU: one list of rows, in which each node has a span."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.linalg.scalar import native, read, repeat
from jaxerm.trees.bins import Binned
from jaxerm.trees.loops import load, over, peek, store
from jaxerm.trees.splits import Batch, Splits


class RowLists(NamedTuple):
    order: Array
    spare: Array  # where a span is sorted into its two sides
    spans: Array  # (nodes, 2), each one's start and stop

    @classmethod
    def of(cls, rows: int, capacity: int, counted: Array | None = None) -> RowLists:
        """All rows, or the counted ones, in the root."""
        order, stop = jnp.arange(rows, dtype=jnp.int32), jnp.int32(rows)
        if counted is not None:
            order, stop = native(_listed)(counted, order)
        return cls(order, order, jnp.zeros((capacity, 2), jnp.int32).at[0, 1].set(stop))

    def window(self, batch: Batch, width: int) -> Array:
        """The spans of a batch."""
        return read(self.spans, (batch.first, 0), (width, 2))

    def route(self, data: Binned, batch: Batch, splits: Splits, children: Array, whole: bool = False) -> RowLists:
        """With `whole`, the batch has most of the rows, so that all are copied back at once."""
        start, stop = self.window(batch, len(children)).T
        stop = jnp.where(children > 0, stop, start)
        plan = jnp.stack([start, stop, splits.feature, splits.below, splits.missing_left], axis=1, dtype=jnp.int32)
        data = data._with(low=data.low[:0], high=None)  # only the codes are read
        order, spare, middle = native(functools.partial(_partition, whole=whole))(
            data, plan, splits.levels_left, batch.count, *self[:2], start
        )
        places = jnp.where(children > 0, children, len(self.spans))[:, None] + jnp.arange(2)[None]
        halves = jnp.stack([start, middle, middle, stop], axis=1).reshape(-1, 2, 2)
        return RowLists(spare if whole else order, spare, self.spans.at[places].set(halves, mode="drop"))

    def leaves(self, left: Array, count: Array) -> Array:
        spans = self.spans * (left == 0)[:, None]
        return native(_label)(self.order, spans, count, self.spare)


def _listed(counted: Array, order: Array) -> tuple[Array, Array]:
    def add(row: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        order, count = state
        kept = load(counted, row)
        return store(order, (count,), row * kept), count + kept

    return repeat(len(order), add, (order, jnp.int32(0)))


def _partition(
    data: Binned, plan: Array, levels_left: Array, count: Array, order: Array, spare: Array, middles: Array, whole: bool
) -> tuple[Array, Array, Array]:
    def node(slot: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        order, spare, middles = state
        start, stop, feature, below, missing_left = load(plan, slot)
        split = Splits(None, feature, below, None, missing_left > 0, levels_left)  # type: ignore[arg-type]

        def place(at: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            """Rows that go left fill the span from its start, and the others from its end."""
            spare, middle = state
            row = load(order, at)
            code = load(data.codes, row, feature) if data.by_column is None else load(data.by_column, feature, row)
            left = split.sends_left(data, slot, code.astype(jnp.int32))
            left = lax.optimization_barrier(left.astype(jnp.int32))
            return store(spare, (middle + (1 - left) * (stop - 1 - at),), row), middle + left

        spare, middle = over(start, stop, place, (spare, start))
        if not whole:
            order = over(start, stop, lambda at, order: store(order, (at,), peek(spare, at)), order)
        return order, spare, store(middles, (slot,), middle)

    return repeat(count, node, (order, spare, middles))


def _label(order: Array, spans: Array, count: Array, leaves: Array) -> Array:
    def node(node: Array, leaves: Array) -> Array:
        return over(*load(spans, node), lambda at, leaves: store(leaves, (load(order, at),), node), leaves)  # type: ignore[call-arg]

    return repeat(count, node, leaves)
