"""The derivative of training is JAX's own, through the steps. These two rules mend its edges."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxerm.problem.risk import Risk
from jaxerm.problem.status import is_failure
from jaxerm.solve.derivative import nan_unless_zero
from jaxerm.solve.task import Result


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def isolated(train: Callable[..., Result], *inputs: Any) -> Result:
    """train(*inputs). If it fails its derivative is NaN, yet where it is not used it adds 0 to a gradient."""
    return train(*inputs)


def _isolated_rule(train: Callable[..., Result], primals: Any, tangents: Any) -> tuple[Result, Result]:
    leaves, structure = jax.tree.flatten(primals)
    moves = {
        i: move
        for i, move in enumerate(jax.tree.leaves(tangents))
        if not isinstance(move, SymbolicZero) and move.dtype != jax.dtypes.float0
    }
    result, push = jax.linearize(
        lambda moved: train(*jax.tree.unflatten(structure, [moved.get(i, leaf) for i, leaf in enumerate(leaves)])),
        {i: leaves[i] for i in moves},
    )
    # A run that overflows turns even a zero cotangent into NaN, so it is cut off from its inputs at both ends.
    failed = is_failure(result.code)
    any_move = jnp.where(failed, sum(map(jnp.sum, moves.values()), jnp.zeros_like(result.objective)), 0)

    def mended(move: Array) -> Array:
        if move.dtype == jax.dtypes.float0:
            return move
        return jnp.where(failed, nan_unless_zero(jnp.full_like(move, any_move)), move)

    return result, jax.tree.map(mended, push({i: jnp.where(failed, 0, move) for i, move in moves.items()}))


isolated.defjvp(_isolated_rule, symbolic_zeros=True)


@jax.custom_jvp
def with_derivatives(risk: Risk, params: Any, objective: Array, dual: Array) -> tuple[Array, Array]:
    """The certificate's objective and dual, with the derivatives of the risk's own."""
    return objective, dual


@with_derivatives.defjvp
def _report_rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    def report(risk: Risk, params: Any) -> tuple[Array, Array]:
        scores = risk.scores(params)
        return risk.mean_loss(scores) + risk.penalty_at(params), -jax.grad(risk.mean_loss)(scores)

    return with_derivatives(*primals), jax.jvp(report, primals[:2], tangents[:2])[1]
