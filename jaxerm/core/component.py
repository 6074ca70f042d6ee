"""Frozen dataclasses that are pytrees, and the conditions that their settings must meet."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple, Self, dataclass_transform

import jax
import numpy as np

from jaxerm.core.arrays import is_traced


def static(**options: Any) -> Any:
    """A field that is part of the pytree's structure, so that a new value compiles anew."""
    return dataclasses.field(metadata={"static": True}, **options)


class Condition(NamedTuple):
    """What an input must satisfy. Broken, it is a ValueError if concrete and a status if traced."""

    name: str
    value: Any
    holds: Any  # a boolean for each entry of value
    requirement: str  # completes "<name> must be ..."


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field, static))
class Pytree:
    """Every subclass is a frozen dataclass whose fields are leaves unless marked `static`.

    Unflattening skips `__init__` and `__post_init__`, which therefore see only what a caller wrote.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False, init="__init__" not in vars(cls))  # type: ignore[call-overload]
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = tuple(field.name for field in fields if field.metadata.get("static"))
        free = tuple(field.name for field in fields if field.name not in fixed)
        keys = tuple(jax.tree_util.GetAttrKey(name) for name in free)

        def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            values = vars(node)
            return [values[name] for name in free], tuple([values[name] for name in fixed])

        def flatten_with_keys(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children, structure = flatten(node)
            return list(zip(keys, children, strict=True)), structure

        def unflatten(structure: tuple[Any, ...], children: Iterable[Any]) -> Any:
            node = object.__new__(cls)
            vars(node).update(zip(fixed + free, (*structure, *children), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def _set(self, **values: Any) -> None:
        """Store fields during construction, which a frozen dataclass otherwise forbids."""
        vars(self).update(values)

    def _with(self, **changes: Any) -> Self:
        """A copy with some fields changed, unchecked."""
        node = object.__new__(type(self))
        vars(node).update(vars(self), **changes)
        return node

    def __repr__(self) -> str:
        shown = [
            f"{field.name}={brief(value)}"
            for field in dataclasses.fields(self)  # type: ignore[arg-type]
            if field.repr and (value := getattr(self, field.name)) is not field.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


class Component(Pytree):
    """A loss, penalty, model or solver: a value made of its settings."""

    def conditions(self) -> Iterable[Condition]:
        """What the settings must satisfy. Written with operators, to serve NumPy values and tracers alike."""
        return ()

    def __eq__(self, other: object) -> bool:
        (mine, structure), (theirs, other_structure) = jax.tree.flatten(self), jax.tree.flatten(other)
        return structure == other_structure and all(map(np.array_equal, mine, theirs, strict=True))  # type: ignore[operator]

    def __hash__(self) -> int:
        return hash(type(self))


def brief(value: Any) -> str:
    """A value in a few characters, for printing."""
    if isinstance(value, jax.Array) and is_traced(value):
        return f"<traced {value.dtype}{list(value.shape)}>"
    if isinstance(value, float | np.ndarray | np.generic | jax.Array):
        options = {"float_kind": "{:.6g}".format}
        text = np.array2string(np.asarray(value), threshold=8, separator=", ", formatter=options)  # type: ignore[arg-type]
        return " ".join(text.split())
    return repr(value)
