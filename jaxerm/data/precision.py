"""Which precision a call runs in, and whether its results are NumPy or JAX arrays."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxerm.core.function import Staged
from jaxerm.data.meshes import ExplicitRows, mesh_of_tracers
from jaxerm.linalg.matrix import Matrix


class Precision(NamedTuple):
    """NumPy data, with nothing traced, runs at once in its own precision and gives NumPy results (`host`).

    All else follows JAX's x64 flag.
    """

    dtype: np.dtype
    host: bool
    traced: bool
    explicit: ExplicitRows | None = None

    @classmethod
    def of(cls, data: tuple[Any, ...], settings: Any = None, host: bool = True) -> Precision:
        """For a call on these arrays, of which the first sets the precision, and this pytree of settings.

        With `host=False` it follows the flag whatever the data.
        """
        leaves = jax.tree.leaves(settings, is_leaf=_is_function)
        functions = [leaf for leaf in leaves if _is_function(leaf)]
        arrays = jax.tree.leaves(data)
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in (*arrays, *leaves, *jax.tree.leaves(functions)))
        host = host and not (traced or any(isinstance(array, jax.Array) for array in arrays))
        host = (
            host and not any(function.closes_over_arrays for function in functions) and jax.default_backend() != "tpu"
        )
        single = jnp.issubdtype(data[0].dtype, jnp.floating) and data[0].dtype.itemsize < 8
        double = not single and (host or jax.config.jax_enable_x64)  # type: ignore[attr-defined]
        return cls(
            np.dtype(np.float64 if double else np.float32), host, traced, None if host else ExplicitRows.find(arrays)
        )

    def cast[T](self, tree: T, whole: bool = False) -> T:
        """Every leaf as floats of this precision, but for what a user's function closes over and `whole` numbers."""

        if tree is None:
            return tree

        def convert(leaf: Any) -> Any:
            if _is_function(leaf) or (whole and leaf.dtype.kind in "iub"):
                return leaf
            if isinstance(leaf, Matrix):  # its positions stay integers
                return jax.tree.map(lambda part: convert(part) if part.dtype.kind == "f" else part, leaf)
            if isinstance(leaf, jax.Array) and not self.host:
                return leaf if leaf.dtype == self.dtype and not leaf.weak_type else leaf.astype(self.dtype)  # type: ignore[attr-defined]
            # A view, because JAX caches an array's conversion by identity, whatever the x64 flag was.
            return np.asarray(leaf, self.dtype).view()

        return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, Staged | Matrix))

    def run[T](self, function: Callable[..., T], *args: Any, **static: Any) -> T:
        """Call a jitted function. Unless an argument is traced it runs at once, even inside a `jit`."""
        if self.explicit is not None:
            function, static = functools.partial(self.explicit.run, functools.partial(function, **static)), {}
        if self.traced:
            with mesh_of_tracers(args):
                return function(*args, **static)
        with jax.core.eval_context():
            if not self.host:
                return function(*args, **static)
            with jax.enable_x64(self.dtype == np.float64):
                return jax.tree.map(lambda leaf: np.asarray(leaf)[()], function(*args, **static))


def _is_function(node: Any) -> bool:
    return isinstance(node, Staged)


def snapshot[T](tree: T) -> T:
    """The tree with its users' functions traced, once, as they compute now."""
    return jax.tree.map(lambda leaf: leaf, tree)
