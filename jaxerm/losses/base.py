"""What a solver may ask of a loss. Only `__call__` must be written; the rest follows by autodiff."""

import enum
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.component import Component, Condition
from jaxerm.losses.pieces import Pieces


class Target(enum.Enum):
    """What `y` is to a loss, and how labels are coded when it is called."""

    NUMBERS = enum.auto()
    SIGNS = enum.auto()  # two labels, as -1 and +1
    BITS = enum.auto()  # two labels, as 0 and 1
    INDICES = enum.auto()  # k labels, as 0 .. k - 1, with k scores a row


class Loss(Component):
    """The price of a score, entry by entry, and infinite where the score is outside its domain."""

    target = Target.NUMBERS

    @property
    def convex(self) -> bool:
        """Whether it is known to be convex in the score. Only then is a duality gap reported."""
        return True

    @property
    def quadratic(self) -> bool:
        """Whether it is (score - y)^2 / 2 up to a constant, so that one Gram matrix serves every iterate."""
        return False

    @property
    def may_recede(self) -> bool:
        """Whether it can fall for ever as a score runs off to infinity, so that no minimiser may exist."""
        return True

    @property
    def has_margin(self) -> bool:
        """Whether it is smooth, and flat beyond some margin."""
        return False

    @property
    def has_floor(self) -> bool:
        """Whether `excess` is 0 at a perfect fit. If not, the infimum is unknown and `excess` is the loss itself."""
        return True

    @property
    def smooth(self) -> bool:
        """Whether its slope is continuous. If not, `slope` is a subgradient."""
        return True

    @property
    def piecewise_linear(self) -> bool:
        """Whether it is made of straight pieces that `pieces` lists, so that it can be minimised exactly."""
        return False

    @property
    def has_support_vectors(self) -> bool:
        """Whether it is that of a support vector machine, whose fit rests on the rows with a multiplier."""
        return False

    @property
    def against_rest(self) -> bool:
        """Whether more than two classes are fitted one against the rest, with a score and a y of -1 or +1 for each."""
        return False

    @property
    def translates(self) -> bool:
        """Whether it depends on score - y alone, so that y may be moved near zero before it is rounded."""
        return self.quadratic

    @property
    def start_is_best(self) -> bool:
        """Whether `start` is exactly the best constant score, and has its derivatives."""
        return self.quadratic

    def __call__(self, score: Array, y: Array) -> Array:
        raise NotImplementedError

    def excess(self, score: Array, y: Array) -> Array:
        """The loss less its infimum over scores, without cancellation. Solvers minimise this."""
        return self(score, y)

    def slope(self, score: Array, y: Array) -> Array:
        """The derivative in the score."""
        return jax.grad(lambda score: jnp.sum(self(score, y)))(score)

    def curvature(self, score: Array, y: Array) -> Array:
        """The second derivative in the score. Where scores are coupled, it is the diagonal term alone."""
        return jax.jvp(lambda score: self.slope(score, y), (score,), (jnp.ones_like(score),))[1]

    def pieces(self, y: Array) -> Pieces:
        """Its kinks and the slopes on their two sides, if it is `piecewise_linear`."""
        raise NotImplementedError

    def coupling(self, score: Array, y: Array) -> Array | None:
        """The q for which a row's Hessian is diag(curvature) - q q', or None if its scores are independent."""
        return None

    def newton_curvature(self, score: Array, y: Array) -> Array:
        """A curvature that is never negative, and is the true one for a convex loss."""
        return jnp.abs(self.curvature(score, y))

    def start(self, y: Array, weights: Array) -> Array:
        """A finite score inside the domain, near the best constant one, for each column of `y`.

        `y` is (n, k), and `weights` is (n, 1) and sums to one.
        """
        return jnp.zeros(y.shape[1:], weights.dtype)

    def target_conditions(self, y: Any) -> Iterable[Condition]:
        """What a finite numeric `y` must satisfy."""
        return ()

    def mean(self, score: Array) -> Array:
        """What a score predicts: the mean of `y`, or for labels the chance of the positive class (or of each)."""
        return score
