"""A fitted tree as arrays, and the walk from its root to a leaf."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.sequential import in_turn
from jaxerm.linalg.scalar import native, parts, repeat, write
from jaxerm.linalg.shards import shards_of

_SHALLOW = 8  # levels that are walked without asking whether all rows have arrived
_TOGETHER = 128  # rows that walk in step on a CPU, so that their waits for memory overlap


class Nodes(NamedTuple):
    """One entry a node, with the root first and children after their parent. Unused entries are zero.

    Attributes:
        value: at a leaf, the mean of y or the share of each class (of the last, if there are two and one score). Under
            a loss that no mean minimises, and in boosting, it is a score.
        weight: at a leaf, the weight of its rows.
        gain: how much the node's split lowered the mean impurity.
        feature, threshold: a row goes left if X[feature] <= threshold. For a factor the threshold is -inf.
        left: the left child, or 0 at a leaf. The right child is left + 1.
        missing_left: whether a missing value goes left.
        levels_left: (nodes, words). A factor's code c goes left if bit c % 32 of word c // 32 is set.
    """

    value: Any
    weight: Any
    gain: Any
    feature: Any
    threshold: Any
    left: Any
    missing_left: Any
    levels_left: Any


def pick(array: Array, index: Array) -> Array:
    """array[index], for indices that are known to be in range."""
    return array.at[index.astype(jnp.uint32)].get(mode="promise_in_bounds")


def has_bit(words: Array, row: Array, bit: Array) -> Array:
    """Whether a bit is set in a row of (rows, words) bit sets."""
    bit = jnp.clip(bit, 0, 32 * words.shape[-1] - 1)
    return (pick(words.ravel(), row * words.shape[-1] + (bit >> 5)) >> (bit & 31).astype(jnp.uint32)) & 1 == 1


def find_leaves(nodes: Nodes, X: Array, tree: Any = 0, depth: int | None = None) -> Array:
    """The leaf of each row, at most `depth` levels down. Of trees along leading axes it takes one, by flat index."""
    first = jnp.asarray(tree, jnp.int32) * nodes.left.shape[-1]
    arguments = lax.stop_gradient((nodes._replace(value=None, weight=None, gain=None), X, first))
    if shards_of(X) > 1 or X.size >= 2**31:
        return _walk_all(*arguments)
    return lax.platform_dependent(
        *arguments, cpu=in_turn(functools.partial(_walk_in_blocks, depth=depth)), default=_walk_all
    )


def _walk_all(nodes: Nodes, X: Array, first: Array) -> Array:
    column = lambda feature: jnp.take_along_axis(X, feature[:, None], axis=1)[:, 0]
    return _walk(_Table(nodes, first, None), column, len(X))


class _Table(NamedTuple):
    """The tree whose root is entry `first`. Its `words`, if any, hold each node's child, column and missing side."""

    nodes: Nodes
    first: Array
    words: Array | None

    @property
    def _bits(self) -> int:
        return (self.nodes.left.shape[-1] - 1).bit_length()

    def packed(self, columns: int) -> _Table:
        """With words if they fit, so that a step reads three numbers and not five."""
        nodes, count = self.nodes, self.nodes.left.shape[-1]
        if self._bits + columns.bit_length() > 30:
            return self
        nodes = jax.tree.map(lambda part: lax.dynamic_slice_in_dim(_by_node(part, nodes), self.first, count), nodes)
        return _Table(nodes, jnp.int32(0), (2 * nodes.feature + nodes.missing_left) << self._bits | nodes.left)

    def at(self, array: Array, node: Array) -> Array:
        return pick(array.ravel(), node if self.words is not None else self.first + node)

    def word(self, node: Array) -> Array:
        return self.at(self.nodes.left if self.words is None else self.words, node)

    def child(self, word: Array) -> Array:
        return word if self.words is None else word & (2**self._bits - 1)

    def column_and_side(self, node: Array, word: Array) -> tuple[Array, Array]:
        if self.words is None:
            return self.at(self.nodes.feature, node), self.at(self.nodes.missing_left, node)
        return word >> self._bits + 1, word & 2**self._bits != 0


def _by_node(part: Array, nodes: Nodes) -> Array:
    return part.reshape(nodes.left.size, *part.shape[nodes.left.ndim :])


def _walk_in_blocks(nodes: Nodes, X: Array, first: Array, depth: int | None) -> Array:
    size, (rows, columns), table = min(_TOGETHER, len(X)), X.shape, _Table(nodes, first, None)
    if 16 * rows >= nodes.left.shape[-1]:
        table = table.packed(columns)

    def walk_all(table: _Table, entries: Array, leaves: Array) -> Array:
        def walk(block: Array, leaves: Array) -> Array:
            start = jnp.minimum(block * size, rows - size)
            column = lambda feature: pick(entries, (start + jnp.arange(size, dtype=jnp.int32)) * columns + feature)
            return write(leaves, (start,), _walk(table, column, size, depth))

        return repeat(parts(rows, size), walk, leaves)

    leaves = jnp.zeros(rows, jnp.int32)
    return native(walk_all)(table, X.ravel(), leaves) if rows else leaves


def _walk(table: _Table, column: Any, rows: int, depth: int | None = None) -> Array:
    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        (node, word), nodes = state, table.nodes
        child, (feature, missing_left) = table.child(word), table.column_and_side(node, word)
        x = column(feature)
        left = (x <= table.at(nodes.threshold, node)) | (jnp.isnan(x) & missing_left)
        if nodes.levels_left.shape[-1]:
            left |= has_bit(nodes.levels_left, table.first + node, x.astype(jnp.int32)) & ~jnp.isnan(x)
        node = lax.optimization_barrier(jnp.where(child == 0, node, child + ~left))
        return node, table.word(node)

    root = jnp.zeros(rows, jnp.int32)
    if depth is not None and depth <= _SHALLOW:
        state = root, table.word(root)
        for _ in range(depth):
            state = step(state)
        return state[0]
    return lax.while_loop(lambda state: jnp.max(state[1]) > 0, step, (root, table.word(root)))[0]  # a leaf's word is 0
