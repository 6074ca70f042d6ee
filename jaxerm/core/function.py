"""A user's function as a pytree, cached by what it computes and not by which object it is."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

_ARRAY_CONSTANT = re.compile(r"stablehlo\.constant .*: tensor<\d")


@dataclasses.dataclass(frozen=True)
class _Code:
    """A function's jaxpr in each precision that it can run in. Equal programs are equal."""

    text: str
    name: str = dataclasses.field(compare=False)
    jaxprs: dict[np.dtype, Any] = dataclasses.field(compare=False)


@jax.tree_util.register_pytree_node_class
class UserFunction:
    """A function of `arity` scalars, applied entry by entry.

    Flattening traces it afresh: the arrays and tracers that it closes over become leaves, and its lowered text
    becomes the structure. So a fresh lambda compiles nothing, a changed global is seen, and closed-over values
    have derivatives.

    >>> double = UserFunction(lambda x: 2 * x, arity=1)
    >>> double(jnp.array([1.0, 2.0])).tolist()
    [2.0, 4.0]
    >>> jax.tree.structure(double) == jax.tree.structure(UserFunction(lambda z: 2 * z, arity=1))
    True
    """

    def __init__(self, function: Callable[..., Any], arity: int) -> None:
        self._function, self._arity = function, arity
        self._traced: tuple[list[Any], _Code] | None = None

    def __call__(self, *args: ArrayLike) -> Array:
        dtype = jnp.result_type(float, *args)
        arrays = jnp.broadcast_arrays(*(jnp.asarray(arg, dtype) for arg in args))
        values = jax.vmap(self._on_scalars)(*(array.ravel() for array in arrays))
        return values.reshape(arrays[0].shape).astype(dtype)

    def _on_scalars(self, *args: Array) -> Array:
        if self._traced is None:
            value = jnp.asarray(self._function(*args))
            if value.shape != ():
                raise ValueError(
                    f"{self!r} must give one number for each entry, but gave shape {value.shape}. "
                    "Write it for a single score; it is applied to all rows for you."
                )
            return value
        closure, code = self._traced
        dtype = args[0].dtype if args[0].dtype in code.jaxprs else next(iter(code.jaxprs))
        jaxpr = code.jaxprs[dtype]
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise ValueError(f"{self!r} closes over arrays and was traced with x64 on, so it cannot run with x64 off.")
        closure = [jnp.asarray(value, var.aval.dtype) for value, var in zip(closure, jaxpr.constvars, strict=True)]
        return jax.core.eval_jaxpr(jaxpr, closure, *(arg.astype(dtype) for arg in args))[0]

    def _trace(self, dtype: np.dtype) -> tuple[list[Any], Any, str]:
        """The closed-over values, the jaxpr, and the lowered text, which unlike the jaxpr shows nested constants."""
        scalars = [jax.ShapeDtypeStruct((), dtype)] * self._arity
        # A new lambda each time, or JAX would answer from its own cache.
        closed: Any = jax.make_jaxpr(lambda *args: self._on_scalars(*args))(*scalars)
        shapes = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in closed.jaxpr.constvars]
        run = jax.jit(lambda closure, *args: jax.core.eval_jaxpr(closed.jaxpr, closure, *args))
        return list(closed.consts), closed.jaxpr, run.lower(shapes, *scalars).as_text()

    def tree_flatten(self) -> tuple[list[Any], _Code]:
        if self._traced is not None:
            return self._traced
        own = jnp.result_type(float)
        closure, jaxpr, text = self._trace(own)
        jaxprs = {own: jaxpr}
        # JAX caches an array's conversion, so closed-over arrays, those in a nested jit too, stay in one precision.
        if not closure and not _ARRAY_CONSTANT.search(text):
            other = np.dtype(np.float32 if own == np.float64 else np.float64)
            # With the flag to match, or a float32 program would hold float64 constants and fail once x64 is off.
            # An array of shape () looks like any other number above, and shows itself only by failing here.
            with jax.enable_x64(other == np.float64), contextlib.suppress(TypeError, ValueError):
                other_closure, other_jaxpr, other_text = self._trace(other)
                if not other_closure:
                    jaxprs[other], text = other_jaxpr, "".join(sorted([text, other_text]))
        return closure, _Code(text, repr(self), jaxprs)

    @classmethod
    def tree_unflatten(cls, code: _Code, closure: Iterable[Any]) -> Self:
        node = object.__new__(cls)
        node._traced = (list(closure), code)
        return node

    @property
    def closes_over_arrays(self) -> bool:
        """If so, it runs only in the precision that JAX had when it was flattened."""
        return len(self.tree_flatten()[1].jaxprs) == 1

    def __repr__(self) -> str:
        if self._traced is not None:
            return self._traced[1].name
        return getattr(self._function, "__name__", repr(self._function))
