"""Arrays on a mesh of devices, as they arrive."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec


def split_axes(value: Any) -> PartitionSpec:
    """How an array is split over devices, as far as is known. A traced one tells only of a mesh's explicit axes."""
    if isinstance(value, jax.core.Tracer):
        return jax.typeof(value).sharding.spec
    split = isinstance(value, jax.Array) and not value.is_fully_replicated
    return getattr(value.sharding, "spec", PartitionSpec("devices")) if split else PartitionSpec()


def is_split(tree: Any) -> bool:
    return any(any(split_axes(leaf)) for leaf in jax.tree.leaves(tree))


def check_placement(**given: Any) -> None:
    """Only rows may be split, and all over one mesh."""
    places: dict[str, Any] = {}
    for name, value in given.items():
        if not isinstance(value, jax.Array):
            continue
        if any(tuple(split_axes(value))[1:]):
            raise ValueError(f"{name} is split over devices as {split_axes(value)}, but only its rows may be.")
        if not isinstance(value, jax.core.Tracer) and value.committed:
            places[name] = getattr(value.sharding, "mesh", value.sharding)
    if any(is_split(given[name]) for name in places):
        (first, place), *others = places.items()
        for name, other in others:
            if other != place:
                raise ValueError(
                    f"{first} and {name} are on different meshes: {_show(given[first])} and {_show(given[name])}. "
                    "Put both on one with jax.device_put, or let erm.shard place a risk of NumPy arrays."
                )


def _show(value: jax.Array) -> str:
    mesh = getattr(value.sharding, "mesh", None)
    return f"device {value.device}" if mesh is None else f"{mesh} over devices {mesh.device_ids.tolist()}"


def mesh_of_tracers(tree: Any) -> contextlib.AbstractContextManager[Any]:
    """Enter a mesh of explicit axes that some tracer is on. Outside it, JAX would not let new arrays meet that one."""
    if jax.sharding.get_abstract_mesh().empty:
        for leaf in jax.tree.leaves(tree):
            if isinstance(leaf, jax.core.Tracer) and (mesh := jax.typeof(leaf).sharding.mesh).explicit_axes:
                return jax.sharding.use_abstract_mesh(mesh)
    return contextlib.nullcontext()


class ExplicitRows(NamedTuple):
    """Rows split over a mesh's explicit axes, on which every contraction would have to say where its result goes."""

    rows: int
    axes: Any
    mesh: Any

    @classmethod
    def find(cls, arrays: list[Any]) -> ExplicitRows | None:
        for array in arrays:
            if isinstance(array, jax.Array) and array.ndim and (sharding := jax.typeof(array).sharding).spec[0]:
                mesh = sharding.mesh if isinstance(array, jax.core.Tracer) else array.sharding.mesh  # type: ignore[attr-defined]
                return cls(len(array), sharding.spec[0], mesh)
        return None

    def run[T](self, function: Callable[..., T], *args: Any) -> T:
        """Leave the partitioning to the compiler. Results with an entry a row come back split, and the rest whole."""

        def place(leaf: Any) -> NamedSharding:
            before = leaf.shape.index(self.rows) if self.rows in leaf.shape else None
            return NamedSharding(self.mesh, PartitionSpec(*([] if before is None else [*[None] * before, self.axes])))

        leaves, structure = jax.tree.flatten(args)
        arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | np.ndarray)}

        def call(arrays: dict[int, Any]) -> T:
            return function(*jax.tree.unflatten(structure, [arrays.get(i, leaf) for i, leaf in enumerate(leaves)]))

        whole = jax.sharding.auto_axes(call, out_sharding=NamedSharding(self.mesh, PartitionSpec()))
        return jax.sharding.auto_axes(call, out_sharding=jax.tree.map(place, jax.eval_shape(whole, arrays)))(arrays)
