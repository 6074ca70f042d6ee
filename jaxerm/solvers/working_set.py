"""Choosing the unknowns that coordinate descent works on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import ratio
from jaxerm.linalg.gram import tiled
from jaxerm.linalg.scalar import CHUNK
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point

_LARGEST = 4096


class WorkingSet(NamedTuple):
    unknowns: Array  # the first `size` count. The entries of a block are adjacent.
    size: Array
    member: Array  # for each unknown of the problem

    @property
    def used(self) -> Array:
        return jnp.arange(len(self.unknowns)) < self.size

    def gather(self, vector: Array) -> Array:
        """The set's entries of a vector over all unknowns, then zeros."""
        return jnp.where(self.used, vector[self.unknowns], 0)

    def scatter(self, entries: Array, vector: Array) -> Array:
        """The vector with the set's entries replaced."""
        return vector.at[jnp.where(self.used, self.unknowns, len(vector))].set(entries, mode="drop")

    def seated_after(self, old: WorkingSet) -> WorkingSet:
        """The same set, with each unknown that the old one had in its old place, as far as that is below `size`."""
        stays = old.used & self.used & self.member[old.unknowns]
        seated = old.scatter(stays, jnp.zeros_like(self.member))
        (arrivals,) = jnp.nonzero(self.used & ~seated[self.unknowns], size=len(stays), fill_value=0)
        return self._replace(unknowns=jnp.where(stays, old.unknowns, self.unknowns[arrivals[jnp.cumsum(~stays) - 1]]))


def capacity(problem: LinearObjective) -> int:
    """The most unknowns that a working set holds. Its Gram matrix is then about the size of X, or less."""
    design, penalty = problem.design, problem.penalty
    if penalty.penalty.selects:
        needed = 3 * design.rows * problem.outputs // 2  # some minimiser has at most one non-zero a row
    else:
        needed = max(2 * design.rows * problem.outputs, int((design.rows * design.width) ** 0.5))
    block = 1 if penalty.blocks is None else penalty.blocks.largest
    room = min(len(problem.metric), max(min(needed, _LARGEST), 128, 2 * block + problem.outputs))
    return tiled(room, CHUNK if room > CHUNK else 8)


def may_crowd(problem: LinearObjective) -> bool:
    """Whether a convex problem's solution may move more unknowns than a working set holds. Others' sets take turns."""
    penalty, room = problem.penalty.penalty, capacity(problem)
    return penalty.convex and room < len(problem.metric) and (not penalty.selects or room >= _LARGEST)


def crowded(problem: LinearObjective, point: Point) -> Array:
    return jnp.sum(problem.penalty.face(point.x).moving) > capacity(problem) * 7 // 8


def empty(problem: LinearObjective) -> WorkingSet:
    return WorkingSet(jnp.zeros(capacity(problem), jnp.int32), jnp.int32(0), jnp.zeros(len(problem.metric), bool))


def _place(problem: LinearObjective, unknowns: Array) -> Array:
    """Sorting by this keeps a block's entries together, or else a target's, which leaves whole tiles empty."""
    if (blocks := problem.penalty.blocks) is not None:
        return blocks.ids[unknowns]
    column, output = jnp.divmod(unknowns, problem.outputs)
    return output * problem.design.width + column


def everything(problem: LinearObjective) -> WorkingSet:
    total = len(problem.metric)
    unknowns = jnp.arange(total)
    if problem.outputs > 1 or problem.penalty.blocks is not None:
        unknowns = jnp.argsort(_place(problem, unknowns))
    return WorkingSet(
        jnp.pad(unknowns.astype(jnp.int32), (0, capacity(problem) - total)), jnp.int32(total), jnp.ones(total, bool)
    )


def nearness(problem: LinearObjective, point: Point, reach: Array) -> Array:
    """For each unknown, a number in (0, 1] if it would move were the loss to pull `reach` times as hard, or else 0."""
    penalty, pull = problem.penalty.tangent(point.x, point.gradient, problem.metric), reach * point.gradient
    return jnp.minimum(
        ratio(penalty.violation(point.x, pull, problem.metric) * jnp.sqrt(problem.metric), jnp.abs(pull)), 1
    )


def choose(problem: LinearObjective, point: Point, near: Array, least: Array) -> WorkingSet:
    """The unknowns that move, then those that want to, then `near` ones: at most twice the first, or `least`."""
    penalty, room, total = problem.penalty, capacity(problem), len(point.x)
    moving = penalty.face(point.x).moving
    count = jnp.sum(moving, dtype=jnp.int32)
    violation = penalty.violation(point.x, point.gradient, problem.metric) / problem.unit
    priority = jnp.where(violation > 0, violation, near - 1)
    # In a crowd the moving unknowns must compete too, or no other would ever get in.
    priority = jnp.where(~penalty.penalised | (moving & ~crowded(problem, point)), jnp.inf, priority).astype(
        jnp.float32
    )
    if (blocks := penalty.blocks) is not None:
        priority = jax.ops.segment_max(priority, blocks.ids, blocks.total)[blocks.ids]
    spare = 1 if blocks is None else blocks.largest
    limit = jnp.maximum(count + jnp.maximum(count, 2 * spare), least)
    size = jnp.minimum(jnp.minimum(jnp.sum(priority > -1, dtype=jnp.int32), limit), room)
    size = jnp.where((total <= room) & (4 * size > 3 * total), total, size)

    _, ranked = lax.top_k(priority, min(room, total))
    member = jnp.zeros(total, bool).at[ranked].set(jnp.arange(len(ranked)) < size, unique_indices=True)
    place = _place(problem, ranked)
    if blocks is not None:  # only whole blocks
        member = jax.ops.segment_min(member.astype(jnp.int32), blocks.ids, blocks.total)[blocks.ids] > 0
    _, unknowns = lax.sort((jnp.where(member[ranked], place, total + 1), ranked), num_keys=1)
    return WorkingSet(jnp.pad(unknowns, (0, room - len(unknowns))), jnp.sum(member, dtype=jnp.int32), member)
