"""Any JAX function as a model."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.component import static
from jaxerm.core.function import Staged
from jaxerm.data.checks import as_numbers
from jaxerm.models.base import Model, shaped


class Function(Model):
    """score = apply(params, X), for any pytree of parameters. `params` is where a fit starts.

    `apply` takes a batch of rows, of any shape and dtype, and must treat each row alone. `penalised` says which leaves
    a penalty applies to: a pytree of booleans with the structure of `params`, or a function from `params` to one. By
    default they are the leaves with two axes or more, so that biases are free.

    >>> model = Function(lambda params, X: X @ params["w"], {"w": jnp.zeros(2)}, penalised={"w": True})
    >>> model({"w": jnp.array([1.0, 2.0])}, jnp.array([[3.0, 4.0]])).tolist()
    [11.0]
    """

    apply: Any
    params: Any
    mask: tuple[bool, ...] = static(repr=False)
    shape: tuple[int, ...] | None = static(repr=False)

    takes_floats, shardable = False, True

    def __init__(self, apply: Any, params: Any, penalised: Any = None) -> None:
        if not callable(apply):
            raise ValueError(f"Function's apply must be a function apply(params, X), but is {apply!r}.")
        leaves = jax.tree.leaves(params)
        if not leaves or not all(
            isinstance(leaf, float | int | np.ndarray | np.generic | jax.Array) for leaf in leaves
        ):
            raise ValueError("Function's params must be a pytree of arrays. Let `apply` close over anything else.")
        if penalised is None:
            mask = [np.ndim(leaf) > 1 for leaf in leaves]
        else:
            try:
                mask = jax.tree.leaves(
                    jax.tree.broadcast(penalised(params) if callable(penalised) else penalised, params)
                )
            except ValueError as error:
                raise ValueError("Function's penalised must be booleans in the structure of its params.") from error
        self._set(apply=apply, params=params, mask=tuple(map(bool, mask)), shape=None)

    def __call__(self, params: Any, X: Array, key: Array | None = None) -> Array:
        if self.shape is None:
            return self.apply(params, X)
        # It was traced for one row, so that it serves batches of every size.
        return jax.vmap(lambda row: self.apply(params, row[None]).reshape(self.shape))(X)

    def as_input(self, X: Any) -> Any:
        X = as_numbers("X", X)
        if X.ndim == 0:
            raise ValueError("X must have a row for each example, but is one number.")
        return X

    def bound(self, X: Any, shape: tuple[int, ...]) -> Function:
        row = jax.ShapeDtypeStruct((1, *X.shape[1:]), jax.dtypes.canonicalize_dtype(X.dtype))
        source = self.apply.function if isinstance(self.apply, Staged) else self.apply
        if source is None:  # it has passed through a transformation, and stays as it was traced
            return self
        apply = Staged(source, self.template(0, shape), row)
        found = apply.output_shapes()
        if getattr(found, "size", None) != math.prod(shape) or found.shape not in ((1, *shape), (1, *shape, 1)):
            raise ValueError(
                f"Function's apply must give scores of shape {(1, *shape)} for one row of shape {row.shape}, "
                f"but gives {getattr(found, 'shape', type(found).__name__)}. "
                "Write it for a batch, or wrap it in jax.vmap."
            )
        return self._with(apply=apply, shape=shape)

    def for_prediction(self) -> Function:
        return self._with(params=None)

    def template(self, columns: int, shape: tuple[int, ...]) -> Any:
        return jax.tree.map(lambda leaf: shaped(*np.shape(leaf)), self.params)

    def start(self, key: Array | None, template: Any, dtype: Any) -> Any:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), self.params)

    def penalised(self, params: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(params), self.mask)

    def __repr__(self) -> str:
        return f"Function({getattr(self.apply, '__name__', self.apply)})"
