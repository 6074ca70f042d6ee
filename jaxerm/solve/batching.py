"""How a solve is vmapped: over the strength as one warm-started path, and over anything else lane by lane."""

from typing import Any

import jax
from jax import Array
from jax.custom_batching import custom_vmap

from jaxerm.solve.convergent import solve
from jaxerm.solve.task import Result, Task


@custom_vmap
def batched_solve(task: Task, lams: Array) -> Result:
    return solve(task, lams)


@batched_solve.def_vmap
def _rule(lanes: int, batched: list[Any], task: Task, lams: Array) -> tuple[Result, Any]:
    leaves, structure = jax.tree.flatten((task, lams))
    varies = jax.tree.leaves(batched)
    if not any(varies):  # calling batched_solve here would recurse for ever
        result = solve(task, lams)
    elif not any(varies[:-1]) and _is_convex(task) and not task.solver.literal and task.recorded_steps is None:
        result = batched_solve(task, lams.ravel())
        result = jax.tree.map(lambda leaf: leaf.reshape(*lams.shape, *leaf.shape[1:]), result)
    else:
        # In turn: a vmapped scalar loop is slow, would wait for its slowest lane, and would copy shared data.
        def lane(own: list[Array]) -> Result:
            supply = iter(own)
            merged = [next(supply) if flag else leaf for leaf, flag in zip(leaves, varies, strict=True)]
            return batched_solve(*jax.tree.unflatten(structure, merged))

        result = jax.lax.map(lane, [leaf for leaf, flag in zip(leaves, varies, strict=True) if flag])
    return result, jax.tree.map(lambda _: any(varies), result)


def _is_convex(task: Task) -> bool:
    """Whether a warm start is sure to end where a cold one would."""
    risk = task.data.risk
    return risk.model.linear and risk.loss.convex and (risk.penalty is None or risk.penalty.convex)
