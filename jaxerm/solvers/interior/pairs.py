"""A piecewise-linear problem as pairs of slacks and multipliers.

Every kink is treated alike, be it a row's, the lasso's or a bound: value - kink = above - below, with a slope between
`left` and `right`. One pair is (above, right - slope), and the other is (below, slope - left). A bound has one infinite
slope, and so only one pair. An iterate holds the pairs of the rows and of the unknowns. Its free part is x and the
rows' slopes, which may be too small to be found from their distance to a bound.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.saddle import saddle
from jaxerm.losses import Pieces
from jaxerm.problem.barrier import Iterate, Newton
from jaxerm.problem.kinked.active_set import least_curvature
from jaxerm.problem.kinked.piecewise import Piecewise, Solution


class Kinks(NamedTuple):
    """(terms, values) kinks with weighted slopes. Their pairs are (2, terms, values), and have weight 0 if absent."""

    kinks: Array
    left: Array
    right: Array
    weights: Array

    @classmethod
    def of(cls, pieces: Pieces, weights: Array) -> Kinks:
        kinks, left, right = pieces
        present = (jnp.isfinite(kinks) & (right > left))[None] & jnp.isfinite(jnp.stack([right, left]))
        finite = (jnp.where(jnp.isfinite(part), part, 0) for part in pieces)
        return cls(*finite, weights=jnp.where(present, jnp.broadcast_to(weights, present.shape), 0))  # type: ignore[misc]

    def start(self, values: Array, product: Array, typical: Array) -> tuple[Array, Array]:
        """Pairs whose products are all this times their weight. A bound's slack is at least `typical`."""
        beyond, present = values[None] - self.kinks, self.weights > 0
        beyond, near = jnp.stack([beyond, -beyond]), product * ratio(self.weights, (self.right - self.left)[None])
        between = near + near * ratio(2 * near, jnp.hypot(beyond, 2 * near) + jnp.abs(beyond))
        slack = jnp.maximum(beyond, 0) + jnp.where(present & present[::-1], between, typical.reshape(1, 1, -1))
        return jnp.where(present, slack, 0), jnp.where(present, product * ratio(self.weights, slack), 1)

    def slopes(self, multiplier: Array) -> Array:
        """Each weighted slope, from the bound that it is nearer to."""
        (to_right, to_left), (has_right, has_left) = multiplier, self.weights > 0
        from_left = jnp.where(has_left, self.left + to_left, 0)
        return jnp.where(has_right & (~has_left | (to_right < to_left)), self.right - to_right, from_left)

    def misses(self, values: Array, slack: Array, multiplier: Array, change: Array) -> Array:
        """A slope turns by its stiffness times the sum of this and the value's move."""
        aimed = slack + change / multiplier
        return values[None] - self.kinks - aimed[0] + aimed[1]

    def moves(self, turn: Array, slack: Array, multiplier: Array, change: Array) -> tuple[Array, Array]:
        """Those of the pairs, when the slopes turn by this much."""
        turns = jnp.where(self.weights > 0, jnp.stack([-turn, turn]), 0)
        return (change - slack * turns) / multiplier, turns


class Pairs(NamedTuple):
    problem: Piecewise
    rows: Kinks
    unknowns: Kinks

    @classmethod
    def of(cls, problem: Piecewise, lasso: bool, bounded: bool) -> Pairs:
        costs, rises = problem.costs, problem.rises
        zero, steep = jnp.zeros_like(costs.ridge), jnp.full_like(costs.ridge, jnp.inf)
        # No gradient is this large, so a stronger lasso has the same solution and could only overflow.
        most = 2 * problem.lengths * jnp.max(jnp.sum(problem.pieces.right - problem.pieces.left, axis=0))
        terms = [Pieces(zero, jnp.maximum(costs.left, -most), jnp.minimum(costs.right, most))] * lasso
        terms += [Pieces(costs.lower, -steep, zero), Pieces(costs.upper, zero, steep)] * bounded
        own = Pieces(*jnp.array(terms, zero.dtype).reshape(len(terms), 3, len(zero)).swapaxes(0, 1))
        # A row weighs as its copies would. But very light pairs would cut every step short.
        typical = jnp.sum(rises) / jnp.sum(rises > 0, dtype=rises.dtype)
        rows = Kinks.of(problem.pieces.weighted(problem.weights), jnp.maximum(rises, typical / 4))
        return cls(problem, rows, Kinks.of(own, typical))

    @property
    def weights(self) -> tuple[Array, Array]:
        return self.rows.weights, self.unknowns.weights

    def start(self, x: Array, scores: Array, product: Array) -> Iterate:
        """The iterate at x that is on the central path in all but its gradient."""
        spread = self.problem.spread
        pairs = self.rows.start(scores, product, spread), self.unknowns.start(x, product, spread / self.problem.lengths)
        return Iterate((x, self.rows.slopes(pairs[0][1])), *zip(*pairs, strict=True))

    def solution(self, iterate: Iterate) -> Solution:
        (x, slopes), multiplier = iterate.free, iterate.multiplier[0]
        slopes = jnp.where(2 * jnp.abs(slopes) < jnp.minimum(*multiplier), slopes, self.rows.slopes(multiplier))
        return self.problem.solution(x, ratio(slopes, self.problem.weights[None]))

    def newton(self, iterate: Iterate, at: Solution, product: Array) -> Newton:
        """The Newton system, with all but x and the rows' slopes eliminated."""
        problem, x, weights = self.problem, at.x, self.problem.weights[None]
        of_rows, of_unknowns = zip(iterate.slack, iterate.multiplier, strict=True)
        force, size, ridge = problem.force(at.slopes), problem.size(x), problem.costs.ridge
        # Rows yield a little, or else the rounding of the scores would decide the slopes of those that are tied.
        give = 8 * epsilon(size) * size * jnp.sum(weights) / force
        stiffness = ratio(weights, weights * jnp.sum(jnp.divide(*of_rows), axis=0) + give)
        holds, total = ratio(1.0, jnp.sum(jnp.divide(*of_unknowns), axis=0)), jnp.sum(stiffness, axis=0)
        curvature = jnp.maximum(ridge + jnp.sum(holds, axis=0), least_curvature(problem, force, size))
        solve = saddle(problem.design, total, curvature, accuracy=1e-2 * product * jnp.sum(problem.rises))
        gradient = at.gradient + ridge * x + jnp.sum(self.unknowns.slopes(of_unknowns[1]), axis=0)
        shares = ratio(stiffness, total[None]) if len(stiffness) > 1 else jnp.ones_like(stiffness)

        def direction(change: tuple[Array, Array]) -> Iterate:
            misses, own = (
                self.rows.misses(at.scores, *of_rows, change[0]),
                self.unknowns.misses(x, *of_unknowns, change[1]),
            )
            move, pull = solve(-gradient - jnp.sum(holds * own, axis=0), jnp.sum(shares * misses, axis=0))
            turn = shares * pull[None]
            if len(turn) > 1:  # a row's terms trade slope for as long as they disagree about its score
                turn += stiffness * jnp.sum(shares[None] * (misses[:, None] - misses[None]), axis=1)
            rows = self.rows.moves(turn, *of_rows, change[0])
            unknowns = self.unknowns.moves(holds * (move[None] + own), *of_unknowns, change[1])
            return Iterate((move, turn), *zip(rows, unknowns, strict=True))

        return direction
