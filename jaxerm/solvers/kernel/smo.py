"""Sequential minimal optimisation, in two levels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import index, ratio, shrank, stack_one
from jaxerm.core.component import Condition, static
from jaxerm.core.lanes import when
from jaxerm.kernels import blocks
from jaxerm.linalg.scalar import parts, repeat, write
from jaxerm.problem.kernel.dual import DualObjective, Heights
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, Window, positive_integers
from jaxerm.solvers.kernel.block import CHUNK, Block, by_faces, by_pairs
from jaxerm.solvers.kernel.cache import BATCH, RowCache

_WORTH_KEEPING = 4  # nanoseconds for a value of the kernel. A cheaper one is computed as fast as it is stored and read.


class _State(NamedTuple):
    gram: Array  # of the block
    cache: RowCache | None


class SMO(Solver):
    """Sequential minimal optimisation, for a piecewise-linear loss with the penalty `L2`, in bounded memory.

    A step takes a block of rows: those on a kink, and a sample of those that are not optimal. It improves their duals
    two at a time, and by Newton steps where pairs are slow. Then it updates every score.

    Args:
        block: the most rows in a block, whose Gram matrix is stored. By default 2560 to 4096, as the rows grow.
        cache: the most bytes in which to keep rows of a kernel that is costly to compute.
    """

    block: int | None = static(default=None)
    cache: int = static(default=2**30)

    max_steps = 1000
    patience = 30
    by_rows = True
    shardable = False

    def conditions(self) -> Iterable[Condition]:
        yield from positive_integers(self, "block", "cache")
        yield Condition("block", self.block, self.block is None or self.block >= 8, "at least 8")

    def obstacles(self, risk: Risk) -> Iterable[str]:
        if not risk.loss.piecewise_linear:
            yield f"needs a piecewise-linear loss such as losses.Hinge(), but loss={risk.loss!r}"
        if not (risk.model.linear or risk.model.has_kernel) or getattr(risk.model, "landmarks", None):
            yield f"needs a linear model, or a kernel model without landmarks, but model={risk.model!r}"
        penalty = risk.penalty
        if penalty is None or not penalty.quadratic or len(jax.tree.leaves(penalty)) != 1:
            yield f"needs the penalty L2 without weights, but penalty={penalty!r}"

    def init(self, problem: DualObjective, point: Any) -> _State:
        """Without an intercept the block's last place is no row, but an unknown that is free to take up any sum."""
        rows, dtype, spare = len(problem.sizes), point.x.dtype, int(not problem.intercept)
        room = min(rows + spare, self.block or max(2560, min(rows // 4, 4096)))
        room = room if room <= CHUNK else parts(room, CHUNK) * CHUNK
        if room >= rows + spare:
            return _State(
                jnp.pad(blocks.matrix(problem.kernel, problem.points, problem.points), (0, room - rows)), None
            )
        slots = min(room, self.cache // (rows * dtype.itemsize))
        cached = problem.cost > _WORTH_KEEPING and slots >= BATCH
        return _State(jnp.zeros((room, room), dtype), RowCache.empty(slots, rows, dtype) if cached else None)

    def step_window(self, problem: DualObjective, point: Any, state: _State, window: Window) -> tuple[Any, _State]:
        problem = problem.at(window.lams[0])

        def improve(output: Array, now: tuple[Array, Array, _State]) -> tuple[Array, Array, _State]:
            u, image, state = now
            column = lambda leaf: lax.dynamic_index_in_dim(leaf, output, axis=-1, keepdims=False)
            own = problem._with(heights=jax.tree.map(column, problem.heights))
            new, change, state = _round(own, column(u), column(image), state, problem.spread[output], window.tries)
            return u.at[:, output].set(new), image.at[:, output].add(change), state

        u, image, state = repeat(problem.outputs, improve, (point.x[:-1], point.image, state))
        sizes = (jnp.sum(problem.sizes * jnp.abs(dual), axis=0) for dual in (point.x[:-1], u))
        # Both the image and the zero sum are kept by adding changes.
        u, image = when(jnp.any(shrank(*sizes)), lambda: (even := problem.feasible(u), problem.times(even)), (u, image))
        return stack_one(problem.at_dual(u, image)), state


def _round(
    problem: DualObjective, u: Array, image: Array, state: _State, spread: Array, tries: Array
) -> tuple[Array, Array, _State]:
    """One block of one output. It gives the new dual, and the change in its image."""
    (gram, cache), total, lam = state, len(u), problem.lam
    rising, falling = problem.pulls(u, image)
    free, level = rising == falling, problem.best_level(rising, falling)
    violation = 2 * jnp.maximum(jnp.max(rising) - level, level - jnp.min(falling)) / spread
    if problem.intercept:  # far from the optimum the extremes are a poor guide
        level = jnp.where(
            jnp.any(free), ratio(jnp.sum(jnp.where(free, rising, 0)), jnp.sum(free, dtype=u.dtype)), level
        )
    rising, falling, room, enough = rising - level, falling - level, len(gram), problem.tol / 2

    if whole := room >= total + (not problem.intercept):
        rows, size, target = jnp.minimum(jnp.arange(room), total - 1), jnp.int32(total), enough
    else:
        rows, size = _choose(rising / spread, falling / spread, room, costly=cache is not None, seed=tries)
        size = jnp.where(violation > enough, size - (not problem.intercept), 0)
        gram = _fill(problem, gram, rows, size)
        target = jnp.maximum(violation * jnp.minimum(0.1, 3 * violation), enough)

    places, heights = jnp.arange(room), jax.tree.map(lambda leaf: leaf[:, rows], problem.heights)
    counted, spare = places < size, (places == size) & (not problem.intercept)
    slope, lower, upper = _on_pieces(heights, u[rows], rising[rows], falling[rows])
    lower, upper = jnp.where(spare, -jnp.inf, lower * counted), jnp.where(spare, jnp.inf, upper * counted)
    start = Block(u[rows] * counted, lam * slope * counted, lower, upper, size + (not problem.intercept))

    diagonal, target = problem.sizes[rows, 0] ** 2 * counted, lam * spread * target
    block = by_pairs(start, gram, diagonal, target)
    polish = (jnp.sum(block.free) < 300) & (target < 1e-5 * lam * spread) & (start.violation > target)
    block = by_faces(block, gram, diagonal, polish | (block.violation > 2 * target))

    new = u.at[jnp.where(counted, rows, total)].set(block.u, mode="drop")
    if whole:
        change = gram[:total] @ ((block.u - start.u) * counted)
    elif cache is None:
        change = problem.times((new - u)[:, None])[:, 0]
    else:
        change, cache = cache.times(problem.kernel, problem.points, new - u)
    return new, change, _State(gram, cache)


def _choose(rising: Array, falling: Array, room: int, costly: bool, seed: Array) -> tuple[Array, Array]:
    """Rows by falling claim to a place in the block, and how many to take.

    The worst violators are much alike, and a block of them alone would swing the fit to and fro. So the rows on a kink
    come first, as they hold it steady. Then come violators at random, and then the rows that are nearest to being so.
    """
    free, violation = rising == falling, jnp.clip(jnp.maximum(rising, -falling), -1e30, 1e30).astype(jnp.float32)
    chance = jax.random.uniform(jax.random.key(seed), violation.shape, jnp.float32)
    claim = jnp.where(violation > 0, 1 + chance, violation)
    kept = lax.top_k(jnp.where(free, violation * (1 + chance), -1), 3 * room // 4)[1]
    claim = claim.at[kept].add(2.0 * free[kept]).at[jnp.stack([jnp.argmax(rising), jnp.argmin(falling)])].set(5)
    size = jnp.minimum(2 * CHUNK + 3 * jnp.sum(free, dtype=jnp.int32) // 2, room) if costly else jnp.int32(room)
    return lax.top_k(claim, room)[1], jnp.minimum(parts(size, CHUNK) * CHUNK, room)


def _fill(problem: DualObjective, gram: Array, rows: Array, size: Array) -> Array:
    """The Gram matrix of the first so many rows, from the tiles of one triangle. It is zero at the next place."""
    side = min(CHUNK, len(rows))
    tiles = rows.reshape(-1, side)

    def add_strip(i: Array, gram: Array) -> Array:
        own = index(problem.points, tiles[i])

        def add_tile(j: Array, gram: Array) -> Array:
            tile = problem.kernel.between(own, index(problem.points, tiles[j]))
            if not problem.intercept:
                first, second = (which * side + jnp.arange(side) < size for which in (i, j))
                tile = jnp.where(first[:, None] & second[None], tile, 0)
            return write(write(gram, (j * side, i * side), tile.T), (i * side, j * side), tile)

        return repeat(i + 1, add_tile, gram)

    return repeat(parts(size, side), add_strip, gram)


def _on_pieces(heights: Heights, u: Array, rising: Array, falling: Array) -> tuple[Array, Array, Array]:
    """The slope and ends of one straight piece for each row. At a break it takes the side on which it gains more."""
    (below, above), rises = heights.around(u), rising > -falling
    between, slope = ~jnp.any(u[None] == heights.breaks, axis=0), jnp.where(rises, rising, falling)
    ends = jnp.where(between | ~rises, below, u), jnp.where(between | rises, above, u)
    return jnp.where(jnp.isfinite(slope), slope, 0), *ends
