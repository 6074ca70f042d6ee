"""Choosing the unknowns that coordinate descent works on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.linalg.design import tiled
from jaxerm.linalg.scalar import CHUNK
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.objective import Point

_LARGEST = 4096  # beyond this, working sets take turns


class WorkingSet(NamedTuple):
    unknowns: Array  # the first `size` count. They are in order, with the entries of a block adjacent.
    size: Array
    member: Array  # for each unknown of the problem


def capacity(problem: LinearObjective) -> int:
    """The most unknowns that a working set holds. Its Gram matrix is then about the size of X, or less."""
    design, penalty = problem.design, problem.penalty
    if penalty.penalty.separable and all(term.homogeneous for term in penalty.penalty.terms):
        needed = 3 * design.rows * problem.outputs // 2  # some minimiser has at most one non-zero a row
    else:
        needed = max(2 * design.rows * problem.outputs, int((design.rows * design.width) ** 0.5))
    block = 1 if penalty.blocks is None else penalty.blocks.largest
    return tiled(min(len(problem.metric), max(min(needed, _LARGEST), 128, 2 * block + problem.outputs)), CHUNK)


def empty(problem: LinearObjective) -> WorkingSet:
    return WorkingSet(jnp.zeros(capacity(problem), jnp.int32), jnp.int32(0), jnp.zeros(len(problem.metric), bool))


def choose(problem: LinearObjective, point: Point, reach: Array, least: int) -> WorkingSet:
    """The unknowns that move now, and those that would if the loss pulled `reach` times as hard.

    The strongest come first, and the set is at most twice the moving ones, or `least`.
    """
    penalty, room, total = problem.penalty, capacity(problem), len(point.x)
    moving = penalty.face(point.x).moving
    count = jnp.sum(moving, dtype=jnp.int32)
    crowded = count > room * 7 // 8  # then moving unknowns must compete too, or no other would ever get in
    pull = penalty.violation(point.x, jnp.where(crowded, 1, reach) * point.gradient, problem.metric) / problem.unit
    priority = jnp.where(~penalty.penalised | (moving & ~crowded), jnp.inf, pull).astype(jnp.float32)
    if (blocks := penalty.blocks) is not None:
        priority = jax.ops.segment_max(priority, blocks.ids, blocks.total)[blocks.ids]
    spare = 1 if blocks is None else blocks.largest
    limit = jnp.maximum(count + jnp.maximum(count * GROW // 4, 2 * spare), least)
    size = jnp.minimum(jnp.minimum(jnp.sum(priority > 0, dtype=jnp.int32), limit), room)
    size = jnp.where((total <= room) & (4 * size > 3 * total), total, size)

    _, ranked = lax.top_k(priority, min(room, total))
    member = jnp.zeros(total, bool).at[ranked].set(jnp.arange(len(ranked)) < size, unique_indices=True)
    place = ranked
    if blocks is not None:  # only whole blocks
        member = jax.ops.segment_min(member.astype(jnp.int32), blocks.ids, blocks.total)[blocks.ids] > 0
        place = blocks.ids[ranked]
    _, unknowns = lax.sort((jnp.where(member[ranked], place, total + 1), ranked), num_keys=1)
    return WorkingSet(jnp.pad(unknowns, (0, room - len(unknowns))), jnp.sum(member, dtype=jnp.int32), member)


GROW = 4
