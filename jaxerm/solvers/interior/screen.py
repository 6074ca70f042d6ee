"""With many rows, only those near their kinks need the interior point method.

A fit to the smoothed loss shows which they are. Every other term is taken to stay on its side, which makes their sum
linear, and that sum is bounded below by 0 like the terms. So the small problem is a relaxation, and its solution is the
whole problem's if no term has changed sides.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import ratio
from jaxerm.linalg.cholesky import Cholesky
from jaxerm.linalg.design import Design
from jaxerm.linalg.shards import shards_of
from jaxerm.losses import Pieces
from jaxerm.problem.kinked.piecewise import Piecewise, Solution

_WORTHWHILE = 2e6  # multiplications in a step from which the time saved repays compiling
_NEWTON_STEPS = 30
_LENGTHS = (0, 0.01, 0.05, 0.25, 0.6, 1, 1.6, 4)  # at which a line search reads the slope


def capacity(X: Any, width: int, terms: int) -> int | None:
    """How many terms the small problem has, or None if it would save too little."""
    room = 10 * width + 200 + len(X) // 200
    pays = len(X) * terms >= 3 * room and len(X) * (width**2 + 300) >= _WORTHWHILE and width <= 1000
    return room if pays and shards_of(X) == 1 else None


class Sketch(NamedTuple):
    """A rough solution, whose loss was smoothed within `width` of each kink."""

    x: Array
    scores: Array
    width: Array


def _rows_of(problem: Piecewise, terms: Array) -> Array:
    """The (terms, unknowns) block of the design."""
    design = problem.design
    return design.block(terms % design.rows, jnp.arange(design.width, dtype=jnp.int32)).T


def smoothed_fit(problem: Piecewise, start: Sketch, room: int) -> Sketch:
    """Newton's method, while the smoothing narrows until about half of `room` terms are within it."""
    (kinks, left, right), costs, rises = problem.pieces, problem.costs, problem.rises
    norms, counted = problem.design.all_norms, problem.rises > 0
    lots = jnp.arange(kinks.size, dtype=jnp.uint32).reshape(kinks.shape) * jnp.uint32(2654435769)  # evenly spread
    lots, lengths = lots.astype(kinks.dtype) / 2.0**32, jnp.array(_LENGTHS, kinks.dtype)

    def slopes(scores: Array, width: Array) -> Array:
        return left + (right - left) * jnp.clip(0.5 + (scores[None] - kinks) / (2 * width), 0, 1)

    def step(state: tuple[Sketch, Array, Array]) -> tuple[Sketch, Array, Array]:
        (x, scores, width), _, steps = state
        near = counted & (jnp.abs(scores[None] - kinks) < width)
        count = jnp.sum(near, dtype=width.dtype)
        share = jnp.minimum(0.9 * room / jnp.maximum(count, 1), 1)
        (terms,) = jnp.nonzero((near & (lots < share)).ravel(), size=room, fill_value=-1)
        bends = jnp.where(terms >= 0, rises.ravel()[terms], 0) / (2 * width * share)
        block = _rows_of(problem, terms.astype(jnp.int32)) * jnp.sqrt(bends)[:, None]
        gram = block.T @ block
        # The lasso is replaced by a parabola above it, and a column that these rows miss gets a typical curvature.
        lasso = ratio(costs.right - costs.left, 2 * jnp.abs(x) + width / problem.lengths / len(x) ** 0.5)
        typical = norms * jnp.maximum(jnp.sum(bends), jnp.mean(rises) / width)
        missed = jnp.maximum(typical / 4 - jnp.diagonal(gram), 1e-6 * typical)
        curvature = costs.ridge + lasso
        gradient = problem.gradient(slopes(scores, width)) + curvature * x
        move = -Cholesky.of(gram + jnp.diag(curvature + missed)).solve(gradient)
        shift = problem.scores(move)

        def slope(length: Array) -> Array:
            loss = jnp.sum((problem.weights * shift)[None] * slopes(scores + length * shift, width))
            return loss + move @ (curvature * (x + length * move))

        length = jnp.interp(jnp.zeros_like(width), lax.map(slope, lengths), lengths)
        travelled = length * jnp.sqrt(problem.weights @ shift**2) / width
        narrowing = jnp.clip(0.6 * room / jnp.maximum(count, 1), jnp.clip(travelled / 2, 0.3, 1), 2)
        settled = (share == 1) & (travelled < 0.25) & (length > 0.25)
        return Sketch(x + length * move, scores + length * shift, width * narrowing), settled, steps + 1

    state = (start, jnp.array(False), jnp.int32(0))
    return lax.while_loop(lambda state: ~state[1] & (state[2] < _NEWTON_STEPS), step, state)[0]


def distances(problem: Piecewise, sketch: Sketch) -> Array:
    """How far each term is from its kink."""
    distance = jnp.abs(sketch.scores[None] - problem.pieces.kinks) / sketch.width
    return jnp.where(problem.rises > 0, distance, jnp.inf).astype(jnp.float32)


def relaxed(problem: Piecewise, sketch: Sketch, terms: Array) -> tuple[Piecewise, Array]:
    """The problem on these terms and one for the sum of the others, and the slopes that those are taken to have."""
    kinks, left, right = problem.pieces
    sides = jnp.where(sketch.scores[None] > kinks, right, left)
    sides = sides.ravel().at[terms].set(0).reshape(kinks.shape)
    weights = problem.weights[terms % problem.design.rows]
    weight = jnp.mean(weights)
    row, kink = problem.gradient(sides) / weight, jnp.sum(problem.weights[None] * sides * kinks) / weight
    rest = jnp.stack([kink, jnp.zeros_like(kink), jnp.ones_like(kink)])
    own = [jnp.append(part.ravel()[terms], last)[None] for part, last in zip(problem.pieces, rest, strict=True)]
    values, norms = jnp.concatenate([_rows_of(problem, terms), row[None]]), problem.design.all_norms
    design = Design(values, jnp.zeros_like(norms), jnp.ones_like(norms), norms, intercept=False)
    return problem._replace(design=design, weights=jnp.append(weights, weight), pieces=Pieces(*own)), sides


def lifted(problem: Piecewise, small: Solution, terms: Array, sides: Array) -> tuple[Solution, Array]:
    """The small problem's solution as the whole one's, and which terms have changed sides."""
    at = problem.solution(small.x, sides.ravel().at[terms].set(small.slopes[0, :-1]).reshape(sides.shape))
    crossed = (problem.pieces.slopes(at.scores) - sides) * (at.scores[None] - problem.pieces.kinks) > 0
    return at, (crossed & (problem.rises > 0)).ravel().at[terms].set(False).reshape(sides.shape)
