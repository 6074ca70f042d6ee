"""A program's objective and constraints, as one function that is traced, and the errors for those that cannot be."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, errors

from jaxerm.core.function import Staged

_SHAPE_ERRORS = (errors.NonConcreteBooleanIndexError, errors.ConcretizationTypeError)
_NUMPY_ERRORS = (errors.TracerArrayConversionError, errors.TracerIntegerConversionError)


class Dual(NamedTuple):
    """One number for each constraint, in the shapes of the constraints' values. For a kind that is absent, none."""

    inequalities: Any
    equalities: Any


@jax.tree_util.register_pytree_node_class
class Functions(Staged):
    """From x and args to the objective and the constraints' values. `literals` are the args that are not arrays."""

    either_precision = False

    def __init__(self, fun: Any, constraints: Dual, x: Any, args: Any, literals: Any) -> None:
        super().__init__(fun, x, args)
        self._constraints, self._literals, self._shapes = constraints, literals, {}  # type: ignore[var-annotated]
        for name, functions in [("fun", fun), *constraints._asdict().items()]:
            if not all(map(callable, [fun] if name == "fun" else jax.tree.leaves(functions, is_leaf=callable))):
                raise ValueError(f"{name} must be a function of (x, *args), such as lambda x: x[0] - 1.")

    def _source(self, x: Any, args: Any) -> tuple[Array, Dual]:
        args = jax.tree.map(lambda a, b: b if a is None else a, args, self._literals, is_leaf=lambda a: a is None)
        dtype = jax.tree.leaves(x)[0].dtype

        def each(name: str, functions: Any) -> Any:
            if functions is None:
                return jnp.zeros(0, dtype)
            values = jax.tree.map(lambda g: _call(name, g, x, args), functions, is_leaf=callable)
            return jax.tree.map(lambda leaf: _real(name, leaf, dtype), values)

        with jax.default_matmul_precision("highest"):
            value = _scalar(_call("fun", self.function, x, args), dtype)
            constraints = Dual(*map(each, Dual._fields, self._constraints, strict=True))
        for name, values in constraints._asdict().items():
            shapes = jax.tree.map(lambda leaf: str(leaf.shape), values)
            if shapes != (first := self._shapes.setdefault(name, shapes)):
                raise ValueError(
                    f"The shape of {name} has changed from {first} to {shapes}. "
                    "It must give the same number of constraints on every call."
                )
        return value, constraints


def _call(name: str, function: Callable[..., Any], x: Any, args: Any) -> Any:
    try:
        return function(x, *args)
    except _SHAPE_ERRORS as error:
        raise ValueError(
            f"{name} depends on the values of x or args for a shape or a Python branch, as in x[x > 0] or `if x > 0`. "
            "Its shape must not change: compute every entry, and choose with jnp.where."
        ) from error
    except _NUMPY_ERRORS as error:
        raise ValueError(f"{name} passes x or args to NumPy or Python. Write it with jax.numpy.") from error


def _real(name: str, value: Any, dtype: Any) -> Array:
    kind = jnp.result_type(value) if isinstance(value, int | float) or hasattr(value, "dtype") else type(value)
    if not (jnp.issubdtype(kind, jnp.floating) or jnp.issubdtype(kind, jnp.integer)):
        advice = " For a <= b or a == b, give a - b." if name != "fun" else ""
        raise ValueError(f"{name} must give real numbers, but gave {getattr(kind, '__name__', kind)}.{advice}")
    return jnp.asarray(value, dtype)


def _scalar(value: Any, dtype: Any) -> Array:
    if isinstance(value, tuple | list | dict) or value is None or jnp.shape(value) != ():
        found = f"shape {value.shape}" if hasattr(value, "shape") else f"a {type(value).__name__}"
        raise ValueError(f"The objective, fun, must give a scalar, but gave {found}. Sum it, or pick one entry.")
    return _real("fun", value, dtype)
