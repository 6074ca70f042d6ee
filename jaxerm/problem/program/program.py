"""A general program, as a value."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxerm.core.arrays import is_float, is_traced, namespace
from jaxerm.core.component import Pytree, brief, static
from jaxerm.data.checks import as_numbers, enforce, first, on_host
from jaxerm.data.precision import Precision
from jaxerm.penalties import Penalty
from jaxerm.problem.program.functions import Dual, Functions


class Program(Pytree):
    """Minimise fun(x, *args) + penalty(x), subject to inequalities(x, *args) <= 0 and equalities(x, *args) == 0.

    Args:
        fun: a smooth JAX function that gives a scalar.
        x0: the start, which need not be feasible: an array, or any pytree of them.
        args: more arguments for all three functions. The solution has derivatives in their floats.
        penalty: on all entries of x, such as `Box(lower, upper)` or `L1(lam)`.
        inequalities, equalities: each a smooth function that gives an array or a pytree, or a list or dict of these.
        convex: a promise that `fun` and `inequalities` are convex, and `equalities` is affine.

    >>> program = Program(lambda x: x @ x, [0, 0], equalities=lambda x: x.sum() - 2, convex=True)
    >>> fit = erm.minimize(program)
    >>> fit.params.round(4).tolist(), float(fit.dual.equalities.round(4))
    ([1.0, 1.0], -2.0)
    """

    x0: Any
    args: Any  # with None for those that are not arrays
    penalty: Penalty | None  # on the flattened x
    functions: Functions
    convex: bool = static()
    layout: Any = static()  # the structure of a `Dual`, and its leaves' shapes

    def __init__(
        self,
        fun: Callable[..., Any],
        x0: Any,
        *,
        args: Any = (),
        penalty: Penalty | None = None,
        inequalities: Any = None,
        equalities: Any = None,
        convex: bool = False,
    ) -> None:
        x0 = _floats("x0", x0)
        if not any(leaf.size for leaf in jax.tree.leaves(x0)):
            raise ValueError("x0 holds no numbers. Give a start, such as jnp.zeros(3).")
        _check_finite("x0", x0)
        args, literals = _split(tuple(args) if isinstance(args, tuple | list) else (args,))
        functions = Functions(fun, Dual(inequalities, equalities), x0, args, literals)
        leaves, structure = jax.tree.flatten(functions.output_shapes()[1])
        self._set(x0=x0, args=args, functions=functions, layout=(structure, tuple(leaf.shape for leaf in leaves)))
        self._set(penalty=None if penalty is None else _flat_penalty(penalty, x0), convex=bool(convex))
        if self.convex and penalty is not None and not penalty.convex:
            raise ValueError(f"convex=True, but penalty={penalty!r} is not convex. Leave one of them out.")

    @property
    def unknowns(self) -> int:
        return _count(self.x0)

    @property
    def template(self) -> Dual:
        """The shapes of the constraints' values."""
        structure, shapes = self.layout
        return structure.unflatten(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)

    @property
    def counts(self) -> Dual:
        """How many constraints there are of each kind."""
        return Dual(*map(_count, self.template))

    @property
    def constrained(self) -> bool:
        return any(self.counts)

    @property
    def strength(self) -> Any:
        """The penalty's `lam`, or 0 if there is none."""
        return 0.0 if self.penalty is None or self.penalty.strength is None else self.penalty.strength

    def with_strength(self, lam: Any) -> Program:
        return self._with(penalty=self.penalty and self.penalty.with_strength(lam))

    def objective(self, x: Any) -> Any:
        """fun(x, *args) + penalty(x)."""
        return self._values(x)[0]

    def constraints(self, x: Any) -> Dual:
        """The values of the inequalities and of the equalities."""
        return self._values(x)[1]

    def lagrangian(self, x: Any, dual: Any) -> Any:
        """objective(x) + u . inequalities(x) + v . equalities(x), where `dual` is (u, v)."""
        value, constraints = self._values(x)
        multipliers, constraints = joined(self.checked_dual("dual", dual)), joined(constraints)
        return value + jnp.sum(multipliers * jnp.where((multipliers == 0) & jnp.isinf(constraints), 0, constraints))

    def _values(self, x: Any) -> tuple[Any, Dual]:
        x = jax.tree.map(jnp.asarray, self.checked_params("x", x))
        value, constraints = self.functions(x, jax.tree.map(jnp.asarray, self.args))
        return value if self.penalty is None else value + self.penalty(joined(x)), constraints

    def checked_params(self, name: str, x: Any) -> Any:
        """x as arrays, if it has the shapes of x0."""
        return _shaped_like(name, x, self.x0, "x0")

    def checked_dual(self, name: str, dual: Any) -> Dual:
        """A pair of multipliers as a `Dual`, if it has the shapes of the constraints. None stands for zeros."""
        if not isinstance(dual, tuple | list) or len(dual) != 2:
            raise ValueError(f"{name} must be a pair of multipliers, (inequalities, equalities), such as fit.dual.")
        return Dual(
            *(
                jax.tree.map(lambda leaf: np.zeros(leaf.shape), like)
                if given is None
                else _shaped_like(f"{name}.{kind}", given, like, kind)
                for kind, given, like in zip(Dual._fields, dual, self.template, strict=True)
            )
        )

    def precision(self, *others: Any) -> Precision:
        """That of the x64 flag, unless x0 and args are all float32."""
        floats = [leaf for leaf in jax.tree.leaves((self.x0, self.args)) if is_float(leaf)]
        return Precision.of((max(floats, key=lambda leaf: leaf.dtype.itemsize),), (self, others), host=False)

    def cast(self, precision: Precision) -> Program:
        args = jax.tree.map(lambda leaf: precision.cast(leaf) if is_float(leaf) else leaf, self.args)
        return self._with(x0=precision.cast(self.x0), args=args, penalty=precision.cast(self.penalty))

    def __repr__(self) -> str:
        if not all(hasattr(leaf, "size") for leaf in jax.tree.leaves(self.x0)):
            return super().__repr__()
        sizes = {"unknowns": self.unknowns, **self.counts._asdict(), "penalty": self.penalty, "convex": self.convex}
        shown = [f"{name}={brief(value)}" for name, value in sizes.items() if value]
        return f"Program({self.functions!r}, {', '.join(shown)})"


def joined(tree: Any) -> Any:
    """The entries of a pytree as one vector."""
    leaves = jax.tree.leaves(tree)
    return namespace(*leaves).concatenate([leaf.ravel() for leaf in leaves] or [np.zeros(0)])


def shaped(vector: Any, like: Any) -> Any:
    """The reverse of `joined`."""
    leaves, structure = jax.tree.leaves(like), _structure(like)
    ends = np.cumsum([0, *(math.prod(leaf.shape) for leaf in leaves)])
    return structure.unflatten(vector[ends[i] : ends[i + 1]].reshape(leaf.shape) for i, leaf in enumerate(leaves))


def entry_name(name: str, like: Any, position: int) -> str:
    """How a user would write the entry at this position of the `joined` pytree."""
    marks = shaped(np.arange(_count(like)) == position, like)
    path, mark = next((path, mark) for path, mark in jax.tree.leaves_with_path(marks) if mark.any())
    return name + jax.tree_util.keystr(path) + (str(list(first(mark))) if mark.ndim else "")


def _structure(tree: Any) -> Any:
    return jax.tree.structure(tree)


def _count(tree: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))


def _is_array(node: Any) -> bool:
    """Whether it is a list of numbers, or of such lists, and so stands for one array."""
    return isinstance(node, list) and all(np.isscalar(entry) or _is_array(entry) for entry in node)


def _floats(name: str, tree: Any) -> Any:
    def convert(leaf: Any) -> Any:
        leaf = as_numbers(name, leaf)
        return leaf if is_float(leaf) else leaf.astype(float)

    return jax.tree.map(convert, tree, is_leaf=_is_array)


def _check_finite(name: str, tree: Any) -> None:
    if not is_traced(tree) and not np.isfinite(values := joined(on_host(tree))).all():
        position = int(np.argmin(np.isfinite(values)))
        raise ValueError(f"{entry_name(name, tree, position)} is {values[position]}, but the start must be finite.")


def _split(args: tuple[Any, ...]) -> tuple[Any, Any]:
    """The arrays and floats, and the rest, which may then set a shape or choose a branch."""

    def is_numeric(leaf: Any) -> bool:
        return isinstance(leaf, float | np.number | np.ndarray | jax.Array) or hasattr(leaf, "to_numpy")

    def as_array(leaf: Any) -> Any:
        return leaf if isinstance(leaf, jax.Array) else as_numbers("args", np.asarray(leaf))

    arrays = jax.tree.map(lambda leaf: as_array(leaf) if is_numeric(leaf) else None, args)
    return arrays, jax.tree.map(lambda leaf: None if is_numeric(leaf) else leaf, args)


def _shaped_like(name: str, tree: Any, like: Any, source: str) -> Any:
    structure = _structure(like)
    try:
        leaves = [_floats(name, as_numbers(name, part)) for part in structure.flatten_up_to(tree)]
    except TypeError, ValueError:
        leaves = None
    if leaves is None or [leaf.shape for leaf in leaves] != [leaf.shape for leaf in jax.tree.leaves(like)]:
        found, wanted = (jax.tree.map(np.shape, side, is_leaf=_is_array) for side in (tree, like))
        raise ValueError(f"{name} must be numbers of shape {wanted}, like {source}, but has shape {found}.")
    return structure.unflatten(leaves)


def _flat_penalty(penalty: Any, x0: Any) -> Penalty:
    """The penalty with each setting that is shaped like x0 made a vector."""
    if not isinstance(penalty, Penalty):
        raise ValueError(f"penalty must be a penalty such as penalties.Box(0, 1), but is {penalty!r}.")
    unknowns = _count(x0)

    def spread(leaf: Any, setting: Any) -> Any:
        return namespace(setting).broadcast_to(as_numbers("penalty", setting), leaf.shape)

    def flatten(setting: Any) -> Any:
        if not isinstance(setting, dict):
            return setting.ravel() if np.ndim(setting) > 1 and setting.size == unknowns else setting
        try:
            return joined(jax.tree.map(spread, x0, setting))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"A penalty's setting that is a dict must have the keys and shapes of x0: {error}"
            ) from None

    penalty = jax.tree.map(flatten, penalty, is_leaf=lambda node: isinstance(node, dict))
    try:
        penalty.check_shape((unknowns,))
    except ValueError as error:
        raise ValueError(f"{error} For a Program, the columns are the {unknowns} entries of x0.") from None
    enforce(on_host(penalty).conditions())
    return penalty
