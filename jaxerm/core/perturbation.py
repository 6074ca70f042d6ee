"""What derivative rules share: which inputs move, and the tangent of a solve that failed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero


class Perturbation(NamedTuple):
    """A pytree of inputs, and the tangents of those of its leaves that have one, by position."""

    tree: Any
    moves: dict[int, Array]

    @classmethod
    def of(cls, tree: Any, tangents: Any) -> Perturbation:
        moves = enumerate(jax.tree.leaves(tangents))
        return cls(tree, {i: move for i, move in moves if not isinstance(move, SymbolicZero) and _is_real(move)})

    @property
    def values(self) -> dict[int, Array]:
        """The leaves that move."""
        leaves = jax.tree.leaves(self.tree)
        return {i: leaves[i] for i in self.moves}

    def at(self, values: dict[int, Array]) -> Any:
        """The tree with other values for the leaves that move."""
        leaves, structure = jax.tree.flatten(self.tree)
        return jax.tree.unflatten(structure, [values.get(i, leaf) for i, leaf in enumerate(leaves)])

    def spoiled(self, failed: Array, tangents: Any) -> Any:
        """The results' tangents, which for a failed solve are NaN unless no input moves."""
        any_move = jnp.where(failed, sum(map(jnp.sum, self.moves.values()), 0.0), 0)

        def spoil(move: Array) -> Array:
            return jnp.where(failed, nan_unless_zero(jnp.full_like(move, any_move)), move) if _is_real(move) else move

        return jax.tree.map(spoil, tangents)


def nan_unless_zero(change: Array) -> Array:
    """Posing as a symmetric linear solve lets JAX apply the same map to cotangents."""
    return lax.custom_linear_solve(lambda v: v, change, lambda _, v: jnp.where(v == 0, v, jnp.nan), symmetric=True)


def _is_real(tangent: Array) -> bool:
    return tangent.dtype != jax.dtypes.float0
