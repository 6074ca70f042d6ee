"""A penalty during training: which terms join the gradient, and which follow the step as a prox."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.penalties import NonNegative, Penalty
from jaxerm.penalties.sums import Sum


class Regulariser(NamedTuple):
    """For each leaf of the parameters, `units` has what turns it into what is penalised, or None if it is free."""

    sloped: Penalty | None
    proximal: Penalty | None
    units: list[Array | None]

    @classmethod
    def of(cls, penalty: Penalty | None, units: list[Any], plain: bool, literal: bool, split: bool) -> Regulariser:
        terms = (*(() if penalty is None else penalty.terms), *[NonNegative()] * split)
        if not plain:  # a prox of the rate's size would solve another problem than the optimiser's steps do
            by_slope = [not term.constraint for term in terms]
        else:
            by_slope = [literal and all(term.smooth for term in terms)] * len(terms)
        sloped = tuple(term for term, flag in zip(terms, by_slope, strict=True) if flag)
        proximal = tuple(term for term, flag in zip(terms, by_slope, strict=True) if not flag)
        return cls(Sum(sloped) if sloped else None, Sum(proximal) if proximal else None, units)

    def _map(self, function: Callable[..., Array], theta: Any, *others: Any) -> Any:
        """function(unit, leaf, ...) on the penalised leaves. The others keep the last tree's value."""
        rows = zip(self.units, *map(jax.tree.leaves, (theta, *others)), strict=True)
        leaves = [row[-1] if row[0] is None else function(*row) for row in rows]
        return jax.tree.unflatten(jax.tree.structure(theta), leaves)

    def add_slope(self, theta: Any, gradient: Any, weight: Array, one_sided: bool) -> Any:
        """At a kink the subgradient is 0, or the slope to the right if `one_sided`."""
        if (penalty := self.sloped) is None:
            return gradient

        def add(unit: Array, leaf: Array, gradient: Array) -> Array:
            coef = jnp.maximum(leaf * unit, jnp.finfo(leaf.dtype).tiny) if one_sided else leaf * unit
            return gradient + jnp.where(penalty.face(coef).moving, weight * unit * jax.grad(penalty)(coef), 0)

        return self._map(add, theta, gradient)

    def prox(self, theta: Any, step: Array) -> Any:
        if (penalty := self.proximal) is None:
            return theta
        return self._map(lambda unit, leaf: penalty.prox(leaf * unit, step * unit**2) / unit, theta)

    def value(self, theta: Any) -> Array | float:
        costs = [term for part in self[:2] if part is not None for term in part.terms if not term.constraint]
        pairs = list(zip(self.units, jax.tree.leaves(theta), strict=True))
        return sum(term(leaf * unit) for term in costs for unit, leaf in pairs if unit is not None)
