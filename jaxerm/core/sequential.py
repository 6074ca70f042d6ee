"""A `vmap` that takes its lanes in turn, for code made of scalar loops."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap


def split_lanes[T](args: T, batched: Any) -> tuple[list[Any], Callable[[list[Any]], T]]:
    """For a `vmap` rule: the leaves that have lanes, and a function from one lane of them to its arguments."""
    (leaves, structure), varies = jax.tree.flatten(args), jax.tree.leaves(batched)

    def merged(own: list[Any]) -> T:
        supply = iter(own)
        return jax.tree.unflatten(
            structure, [next(supply) if flag else leaf for leaf, flag in zip(leaves, varies, strict=True)]
        )

    return [leaf for leaf, flag in zip(leaves, varies, strict=True) if flag], merged


def in_turn[T](function: Callable[..., T]) -> Callable[..., T]:
    """The function, with a loop as its `vmap`. Its arguments are pytrees, and it must close over no tracer."""
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def rule(lanes: int, batched: Any, *args: Any) -> tuple[Any, Any]:
        own, merged = split_lanes(args, batched)
        result = jax.lax.map(lambda own: wrapped(*merged(own)), own) if own else function(*args)
        return result, jax.tree.map(lambda _: bool(own), result)

    return wrapped
