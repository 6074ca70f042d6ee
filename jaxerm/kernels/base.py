"""What a model may ask of a kernel, and the kernels that are made of others."""

import dataclasses
import numbers
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxerm.core.arrays import as_array, index, stack_one
from jaxerm.core.component import Component, Condition, brief
from jaxerm.core.function import Staged

Points = Any  # rows as a kernel has embedded them: a pytree of arrays with a leading axis of rows


class Kernel(Component):
    """A positive semidefinite function of two rows. A new one writes only `__call__`.

    Kernels add and multiply, with each other and with numbers.

    >>> kernel = 2 * erm.kernels.RBF(1.0) + erm.kernels.Linear()
    >>> float(kernel([3.0, 4.0], [3.0, 4.0]))
    27.0
    """

    stationary = False  # whether it depends on x - z alone, so that the data may be moved near zero
    definite = False  # whether `conditions` make it positive semidefinite. If not, each fit tests that.
    precomputed = False  # whether X holds its values

    __array_ufunc__ = None  # so that a NumPy number times a kernel is a kernel

    def __post_init__(self) -> None:
        self._set(**{name: as_array(value) for name, value in self._settings().items()})

    def _settings(self) -> dict[str, Any]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if not field.metadata.get("static")}

    def __call__(self, x: Any, z: Any) -> Any:
        raise NotImplementedError

    def bound(self, columns: int) -> Kernel:
        """The kernel, made ready for rows of this length. It raises if its settings do not suit them."""
        return self

    def cost(self, columns: int) -> float:
        """About how many nanoseconds a value takes, which decides whether values are worth keeping."""
        return 4 + columns / 4

    def embed(self, X: Array, near: Array) -> Points:
        """The work that is done once for each row. `near` is a point among the data, the same for both arguments."""
        return X

    def between(self, A: Points, B: Points) -> Array:
        """The matrix of its values. Rows go a few at a time, since each pair may hold a row's worth of numbers."""
        against = lambda a: jax.vmap(lambda b: self(a, b))(B)
        return lax.map(against, A, batch_size=min(len(A), max(1, 2**21 // B.size))).astype(A.dtype)

    def times(self, A: Points, B: Points, coef: Array) -> Array:
        return self.between(A, B) @ coef

    def diagonal(self, points: Points) -> Array:
        return jax.vmap(lambda point: index(self.between(stack_one(point), stack_one(point)), (0, 0)))(points)

    def __add__(self, other: Any) -> Kernel:
        return Sum(self, _operand(other))

    def __radd__(self, other: Any) -> Kernel:
        return Sum(_operand(other), self)

    def __mul__(self, other: Any) -> Kernel:
        return Product(self, _operand(other))

    def __rmul__(self, other: Any) -> Kernel:
        return Product(_operand(other), self)


class Vectorised(Kernel):
    """A kernel that writes `between`. Called on two rows it gives a number, and on two matrices their Gram matrix."""

    definite = True

    def __call__(self, x: Any, z: Any) -> Any:
        from jaxerm.kernels.matrix import gram  # which takes kernels

        x, z = as_array(x), as_array(z)
        rows = [part if np.ndim(part) == 2 else np.reshape(part, (1, -1)) for part in (x, z)]
        return gram(self, *rows)[tuple(slice(None) if np.ndim(part) == 2 else 0 for part in (x, z))]

    def between(self, A: Points, B: Points) -> Array:
        raise NotImplementedError

    def cost(self, columns: int) -> float:
        return 2 + columns / 40

    def bound(self, columns: int) -> Kernel:
        """A setting is one number or, if it is a scale, one for each column."""
        for name, value in self._settings().items():
            label, many = f"{type(self).__name__}'s {name}", name in ("gamma", "length_scale")
            shape = np.shape(value)
            if not (isinstance(value, numbers.Real | np.ndarray | Array) or (value is None and name == "gamma")):
                raise ValueError(f"{label} must be a number, but is {value!r}.")
            if shape not in ((), (columns,) * many):
                wanted = f"one number, or one for each of X's {columns} columns" if many else "one number"
                raise ValueError(f"{label} has shape {shape}, but must be {wanted}. For a grid use jax.vmap.")
        return self

    def _in_range(self, name: str, may_vanish: bool = True) -> Iterable[Condition]:
        if (value := getattr(self, name)) is not None:
            holds = (value >= 0 if may_vanish else value > 0) & (value < np.inf)
            wanted = "at least 0, or the kernel is not positive semidefinite" if may_vanish else "positive"
            yield Condition(f"{type(self).__name__}'s {name}", value, holds, f"finite and {wanted}")


class Constant(Vectorised):
    """The same value for every pair of rows. A number in a sum or product of kernels stands for it."""

    value: Any

    stationary = True

    def conditions(self) -> Iterable[Condition]:
        return self._in_range("value")

    def between(self, A: Points, B: Points) -> Array:
        return jnp.full((len(A), len(B)), self.value, A.dtype)

    def __repr__(self) -> str:
        return brief(self.value)


class _Pair(Vectorised):
    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        if self.left.precomputed or self.right.precomputed:
            raise ValueError("Precomputed() cannot be part of a sum or product. Add or multiply the matrices instead.")

    @property
    def stationary(self) -> bool:  # type: ignore[override]
        return self.left.stationary and self.right.stationary

    @property
    def definite(self) -> bool:  # type: ignore[override]
        return self.left.definite and self.right.definite

    def conditions(self) -> Iterable[Condition]:
        return (*self.left.conditions(), *self.right.conditions())

    def bound(self, columns: int) -> Kernel:
        return self._with(left=self.left.bound(columns), right=self.right.bound(columns))

    def cost(self, columns: int) -> float:
        return self.left.cost(columns) + self.right.cost(columns) - 2

    def embed(self, X: Array, near: Array) -> Points:
        return self.left.embed(X, near), self.right.embed(X, near)


class Sum(_Pair):
    """left(x, z) + right(x, z)."""

    def between(self, A: Points, B: Points) -> Array:
        return self.left.between(A[0], B[0]) + self.right.between(A[1], B[1])

    def __repr__(self) -> str:
        return f"({self.left!r} + {self.right!r})"


class Product(_Pair):
    """left(x, z) * right(x, z)."""

    def between(self, A: Points, B: Points) -> Array:
        return self.left.between(A[0], B[0]) * self.right.between(A[1], B[1])

    def __repr__(self) -> str:
        return f"{self.left!r} * {self.right!r}"


class UserKernel(Kernel):
    """function(x, z), for two rows."""

    function: Any

    def __call__(self, x: Any, z: Any) -> Any:
        return self.function(x, z)

    def bound(self, columns: int) -> Kernel:
        source = self.function.function if isinstance(self.function, Staged) else self.function
        if source is None:  # it has passed through a transformation, and stays as it was traced
            return self
        function = Staged(source, *[jax.ShapeDtypeStruct((columns,), np.float32)] * 2)
        if (shape := getattr(function.output_shapes(), "shape", None)) != ():
            raise ValueError(
                f"The kernel {function!r} must give one number for two rows, but gives shape {shape}. "
                "Write it for a single pair of rows; it is applied to all pairs for you."
            )
        return self._with(function=function)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))


def as_kernel(kernel: Any) -> Kernel:
    """A `Kernel` unchanged, or a function `k(x, z)` of two rows as one."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, type):
        raise ValueError(f"kernel={kernel.__name__} is a class. Call it to make a kernel: {kernel.__name__}(...).")
    if not callable(kernel) or isinstance(kernel, Component):
        raise ValueError(
            f"kernel={brief(kernel)} is not a kernel. Pass an object such as kernels.RBF(0.5), or a function k(x, z)."
        )
    return UserKernel(kernel)


def _operand(other: Any) -> Kernel:
    return Constant(other) if isinstance(other, numbers.Real | np.ndarray | Array) else as_kernel(other)
