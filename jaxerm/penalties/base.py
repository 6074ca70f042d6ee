"""What a solver may ask of a penalty."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxerm.core.arrays import as_array
from jaxerm.core.component import Component, Condition, brief

if TYPE_CHECKING:
    from jaxerm.penalties.balls import NormBall


class Face(NamedTuple):
    """The interval around each coefficient on which a penalty is smooth. At a kink or a bound it is one point."""

    lower: Array
    upper: Array

    @classmethod
    def everywhere(cls, coef: Array) -> Face:
        return cls(jnp.full_like(coef, -jnp.inf), jnp.full_like(coef, jnp.inf))

    @property
    def moving(self) -> Array:
        return self.lower < self.upper


class Penalty(Component):
    """A function of the coefficients. A new one writes `__call__`, `prox` and, if it has kinks, `face`.

    A setting named `lam` is its strength, which `path` varies. A setting in `per_column` may have one entry for
    each column of X, or for each coefficient. Optimality checks, gaps and derivatives follow from these.
    """

    convex = True
    separable = True  # a sum of terms in one coefficient each
    smooth = False
    quadratic = False  # a weighted sum of squares
    homogeneous = False  # doubling the coefficients doubles it
    prunes = False  # a function of a tree, not of coefficients
    constraint = False  # zero or infinite
    radial = False  # its strength is a radius, so that a larger one is weaker
    selects = False  # some minimiser has no more non-zero coefficients than X has rows
    leaves_free = True  # however strong it is, it may not pull every coefficient to zero
    keeps_signs = False  # it is even in each coefficient, and rises with its size
    has_tangent = False  # whether optimality is judged by its `tangent`
    strength_name = "lam"
    per_column = ("weights", "lower", "upper")  # the settings that may be arrays

    def __post_init__(self) -> None:
        self._set(**{field.name: as_array(getattr(self, field.name)) for field in dataclasses.fields(self)})  # type: ignore[arg-type]

    def __call__(self, coef: Array) -> Array:
        raise NotImplementedError

    def prox(self, coef: Array, step: ArrayLike) -> Array:
        """The z that minimises penalty(z) + sum((z - coef)^2 / (2 * step)). `step` is one number, or one an entry."""
        raise NotImplementedError

    def face(self, coef: Array) -> Face:
        return Face.everywhere(coef)

    def tangent(self, coef: Array, target: Array, step: ArrayLike) -> Penalty:
        """A convex penalty with the same optimality conditions at `coef`, whose gradient step leads to `target`."""
        return self

    @property
    def ball(self) -> "NormBall | None":
        """The term that bounds a norm, if there is one."""
        return None

    def relaxed(self, lam: Any) -> Penalty:
        """The penalty with its `ball` replaced by a cost of this strength, the constraint's multiplier."""
        raise NotImplementedError

    def bound(self, sources: Any) -> Penalty:
        """The penalty with its defaults filled in. `sources` has the column of X that each row of `coef` comes from.

        A setting with one entry for each such column is repeated for each level of a factor.
        """
        given = {name: value for name in self.per_column if np.ndim(value := vars(self).get(name, 0))}
        return self._with(**{name: by_source(value, sources) for name, value in given.items()})

    @property
    def strength(self) -> Any:
        """`lam` or the radius, or None if there is no such setting."""
        return getattr(self, self.strength_name, None)

    def with_strength(self, lam: Any) -> Penalty:
        return self._with(**{self.strength_name: lam}) if hasattr(self, self.strength_name) else self

    def strength_range(self, pull: Array, curvature: Array) -> tuple[Array, Array]:
        """The strength at which the fit is null or nearly so, and one at which it is nearly unpenalised, or 0.

        `pull` is minus the loss's gradient at the null fit, and `curvature` its Hessian's diagonal, in the shape of
        the coefficients. A penalty that leaves this out has no default grid.
        """
        return jnp.zeros((), pull.dtype), jnp.zeros((), pull.dtype)

    def take(self, *position: Array) -> Penalty:
        """The penalty on the vector `coef[position]`."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[position[: leaf.ndim]] if jnp.ndim(leaf) else leaf, self)

    def take_block(self, position: Array) -> Penalty:
        """`take`, for the block of a vector's entry `position[0]`. Entries of other blocks will be passed as 0."""
        return self.take(position)

    @property
    def blocks(self) -> Blocks | None:
        """Which coefficients must move together, if it is not separable."""
        return None

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise unless the settings suit coefficients of this shape."""
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if field.metadata.get("static") or (value := getattr(self, field.name)) is field.default:
                continue
            self._check_numbers(field.name)
            if np.shape(value) not in ((), shape[:1], shape):
                raise ValueError(
                    f"{type(self).__name__}'s {field.name} has shape {np.shape(value)}, "
                    f"but must have one entry for each of X's {shape[0]} columns."
                )

    def _check_numbers(self, name: str) -> None:
        """Raise unless this setting is one real number or, where that is allowed, an array of them."""
        value, many, name = getattr(self, name), name in self.per_column, f"{type(self).__name__}'s {name}"
        if not (isinstance(value, int | float | Array) or (hasattr(value, "dtype") and value.dtype.kind in "fiub")):
            raise ValueError(f"{name} must be a number{' or an array of numbers' * many}, but is {brief(value)}.")
        if np.ndim(value) and not many:
            raise ValueError(
                f"{name} has shape {np.shape(value)}, but must be one number. "
                "For a grid of values use erm.path or jax.vmap."
            )

    @property
    def terms(self) -> tuple[Penalty, ...]:
        """The simple penalties that it is the sum of."""
        return (self,)

    def __add__(self, other: Penalty) -> Penalty:
        if not isinstance(other, Penalty):
            return NotImplemented
        from jaxerm.penalties.sums import add  # a sum is itself a penalty

        return add(self, other)


class Blocks(NamedTuple):
    """A partition of the coefficients."""

    ids: Any  # the block of each entry, below `total`
    total: int
    largest: int  # the size of the largest block


class Unpenalised(Penalty):
    """What solvers see when a problem has no penalty."""

    smooth = quadratic = True

    def __call__(self, coef: Array) -> Array:
        return jnp.zeros((), coef.dtype)

    def prox(self, coef: Array, step: ArrayLike) -> Array:
        return coef


def by_source(values: Any, sources: Any) -> Any:
    """One value for each of `sources`, if there is one for each source column. Any others are left as they are."""
    return values[np.asarray(sources)] if len(sources) != len(values) == sources[-1] + 1 else values


def overwhelming(dtype: Any) -> float:
    """A strength that outweighs any loss, and whose square is still finite."""
    return float(jnp.finfo(dtype).max) ** 0.4


def not_negative(owner: Penalty, *names: str) -> Iterable[Condition]:
    """The conditions that these settings are finite and at least 0, where given."""
    for name in names:
        if (value := getattr(owner, name)) is not None:
            holds = (value >= 0) & (value < np.inf)
            yield Condition(f"{type(owner).__name__}'s {name}", value, holds, "finite and at least 0")
