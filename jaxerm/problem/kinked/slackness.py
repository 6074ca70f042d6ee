"""Complementary slackness: where each row lies, and whether its multiplier agrees."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.arrays import by_row, is_traced, ratio
from jaxerm.core.component import Pytree, static
from jaxerm.losses import Loss, Pieces, Target


class Slackness(Pytree):
    """Arrays of the scores' shape, which print as a table. A row of weight 0 is in none of the three masks.

    Attributes:
        beyond: the rows beyond the margin, or inside the tube of `EpsilonInsensitive`. Their multiplier must be 0.
        on: the rows on the margin, or on any kink. Their multiplier may lie anywhere between its bounds.
        inside: the rows inside the margin, or any that have a loss. Their multiplier must be at a bound.
        multiplier: `dual` over the row's share of the weight. For the SVM, its size is alpha / C.
        violation: how far the multiplier is from what the row's place allows.
    """

    beyond: Any
    on: Any
    inside: Any
    multiplier: Any
    violation: Any
    margin: bool = static()

    @classmethod
    def of(cls, loss: Loss, y: Array, scores: Array, shares: Array, dual: Array, near: Array) -> Slackness:
        """`y` is as the loss takes it, `shares` is (n,), and a score within `near` of a kink is on it."""
        shares = jnp.broadcast_to(by_row(shares, scores), scores.shape)
        least, most = slope_range(loss.pieces(y), scores, near)
        counted, multiplier = shares > 0, ratio(dual, shares)
        violation = jnp.where(counted, jnp.abs(multiplier + jnp.clip(-multiplier, least, most)), jnp.abs(dual))
        on, flat = least < most, (least == 0) & (most == 0)
        masks = counted & flat, counted & on, counted & ~on & ~flat
        return cls(*masks, multiplier, violation, loss.target is Target.SIGNS)

    def __repr__(self) -> str:
        if is_traced(self) or not hasattr(self.on, "dtype"):
            return super().__repr__()
        names = ("beyond the margin", "on it", "inside it") if self.margin else ("at no loss", "on a kink", "at a loss")
        lines = [f"{'':<17} {'rows':>7}  {'|multiplier|':<20} violation"]
        for name, mask in zip(names, map(np.asarray, (self.beyond, self.on, self.inside)), strict=True):
            sizes, worst = np.abs(np.asarray(self.multiplier)[mask]), np.asarray(self.violation)[mask].max(initial=0)
            span = " to ".join(dict.fromkeys(f"{end(sizes):.3g}" for end in (np.min, np.max))) if mask.any() else ""
            lines.append(f"{name:<17} {mask.sum():>7}  {span:<20} {worst:.1g}")
        return "\n".join(lines)


def slope_range(pieces: Pieces, scores: Array, near: Array | float) -> tuple[Array, Array]:
    """The least and the largest slope within `near` of each score."""
    least = jnp.where((scores - near)[None] > pieces.kinks, pieces.right, pieces.left)
    most = jnp.where((scores + near)[None] < pieces.kinks, pieces.left, pieces.right)
    return jnp.sum(least, axis=0), jnp.sum(most, axis=0)
