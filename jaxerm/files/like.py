"""Finding, in what the user passes as `like`, the code that a file cannot hold."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxerm.core.arrays import Frozen
from jaxerm.core.paths import by_path
from jaxerm.files.encode import is_function, is_opaque
from jaxerm.files.vocabulary import fields_of

type Place = tuple[str, ...]


class MissingCode(ValueError):
    """`like` lacks something that the file needs."""


class Like:
    """Every part of `like`, with the place where it was found."""

    def __init__(self, like: Any) -> None:
        self.given = like is not None
        self.parts = list(_parts(like, ()))

    def find(self, what: str, place: Place, use: Callable[[Any], Any]) -> Any:
        """The first thing that `use` makes of a part. Parts whose place ends as this one does are tried first."""
        shared = lambda part: sum(itertools.takewhile(bool, map(operator.eq, part[0][::-1], place[::-1], strict=False)))
        for _, part in sorted(self.parts, key=shared, reverse=True):
            if (found := use(part)) is not None:
                return found
        where = f"{what} (at {'.'.join(place)})"
        if self.given:
            raise MissingCode(f"needs {where}, but like= has nothing that matches it. Pass the one that was fitted.")
        raise MissingCode(
            f"needs {where}, and a file holds no code. Pass it with like=, by itself or inside the model, loss, "
            "problem or fit that uses it. For several things pass a tuple."
        )


def _parts(node: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    yield place, node
    for name, child in _children(node).items():
        yield from _parts(child, (*place, name))


def _children(node: Any) -> dict[str, Any]:
    if (fields := fields_of(type(node))) is not None:
        return {name: getattr(node, name) for name in fields}
    if isinstance(node, Frozen) and node.values.dtype == object:
        return {str(i): entry for i, entry in enumerate(node.values)}
    if is_function(node) or is_opaque(node):
        return {}
    return by_path(node, lambda child: child is not node)


def with_leaves(part: Any, leaves: dict[str, Any]) -> Any:
    """A pytree of this part's structure, or None if it has other leaves."""
    paths = by_path(part, is_function)
    if paths.keys() != leaves.keys():
        return None
    return jax.tree.unflatten(jax.tree.structure(part, is_function), [leaves[path] for path in paths])
