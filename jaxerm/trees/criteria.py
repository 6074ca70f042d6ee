"""How much a split lowers the impurity, from weighted sums over the rows on its left and over all of a node's rows."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy

from jaxerm.core.arrays import epsilon
from jaxerm.core.component import Component, static


class Sums(NamedTuple):
    """Of the weights, (..., 1), and of the weights times the targets less a centre, (..., k)."""

    mass: Array
    targets: Array

    def without(self, part: Sums) -> Sums:
        """The rest. Its mass is never less than the rounding of the subtraction."""
        return Sums(jnp.maximum(self.mass - part.mass, epsilon(self.mass) * self.mass), self.targets - part.targets)

    def mean(self, centre: Array) -> Array:
        return centre + self.targets / self.mass


class Criterion(Component):
    """`unit` is the targets' typical size. Gains are in units of `scale`, so that no square overflows."""

    def gain(self, left: Sums, whole: Sums, centre: Array, unit: Array) -> Array:
        raise NotImplementedError

    def scale(self, unit: Array) -> Any:
        return 1.0

    def noise(self, spread: Array, unit: Array) -> Any:
        """A gain for each unit of weight that may be mere rounding, if the targets are about `spread` apart."""
        return 8 * epsilon(unit)


class Variance(Criterion):
    """`factor` times the variance. That of the classes' indicators is Gini's index."""

    factor: float = static()

    def gain(self, left: Sums, whole: Sums, centre: Array, unit: Array) -> Array:
        inverse = 1 / whole.mass
        share = left.mass * inverse
        excess = (left.targets - share * whole.targets) * (inverse / unit)
        balance = share * jnp.maximum(1 - share, epsilon(share))
        return _total(excess * excess) * (whole.mass / balance)[..., 0]

    def scale(self, unit: Array) -> Any:
        return self.factor * unit**2

    def noise(self, spread: Array, unit: Array) -> Any:
        return (64 * epsilon(unit) * spread / unit) ** 2


class Shrunk(Variance):
    """The fall in a quadratic loss if each leaf's value is shrunk towards 0, as by `l2` more weight there."""

    l2: Any

    def gain(self, left: Sums, whole: Sums, centre: Array, unit: Array) -> Array:
        def fall(part: Sums) -> Array:
            total = (part.targets + centre * part.mass) / unit
            return _total(total * (total / (part.mass + self.l2)))

        return fall(left) + fall(whole.without(left)) - fall(whole)


class Divergence(Criterion):
    """An impurity whose fall is each side's weight times the divergence of its mean from the node's."""

    def divergence(self, side: Array, node: Array) -> Array:
        raise NotImplementedError

    def gain(self, left: Sums, whole: Sums, centre: Array, unit: Array) -> Array:
        node = whole.mean(centre)
        gain = sum(
            side.mass[..., 0] * self.divergence(jnp.maximum(side.mean(centre), 0), node)
            for side in (left, whole.without(left))
        )
        return jnp.where(gain < jnp.inf, jnp.maximum(gain, 0), 0)


class Entropy(Divergence):
    """In nats. With `binary`, each target is the share of one of two classes."""

    binary: bool = static()

    def divergence(self, side: Array, node: Array) -> Array:
        def terms(side: Array, node: Array) -> Array:
            return _total(jnp.where((side > 0) & (node > 0), xlogy(side, side / node), 0))

        return terms(side, node) + (terms(1 - side, 1 - node) if self.binary else 0)


class Error(Divergence):
    """The weight that is not in a leaf's leading class."""

    binary: bool = static()

    def divergence(self, side: Array, node: Array) -> Array:
        lead = lambda shares: _total(jnp.maximum(shares, 1 - shares)) if self.binary else jnp.max(shares, axis=-1)
        return lead(side) - lead(node)


class Deviance(Divergence):
    """Half the deviance of a family whose mean is positive, which is its loss up to a constant."""

    family: Any

    def divergence(self, side: Array, node: Array) -> Array:
        side = jnp.minimum(side, 1) if self.family.below_one else side
        return _total(self.family.deviance_of_mean(jnp.broadcast_to(node, side.shape), side)) / 2

    def noise(self, spread: Array, unit: Array) -> Any:
        return 0.0


def _total(values: Array) -> Array:
    return values[..., 0] if values.shape[-1] == 1 else jnp.sum(values, axis=-1)
