"""Bounds on the size of all the coefficients together."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxerm.core.arrays import epsilon, ratio, safe_sqrt
from jaxerm.core.component import Condition
from jaxerm.penalties.base import Face, Penalty, not_negative, overwhelming
from jaxerm.penalties.bounds import Box
from jaxerm.penalties.norms import L1, L2


class NormBall(Penalty):
    """The constraint norm(coef) <= r. Its solution is that of the `relaxed` penalty at some strength."""

    r: Any

    strength_name = "r"
    separable = False
    constraint = radial = has_tangent = keeps_signs = True

    @property
    def ball(self) -> NormBall:
        return self

    def norm(self, coef: Array) -> Array:
        raise NotImplementedError

    def overshoot(self, coef: Array) -> Array:
        """The constraint in the form that the multiplier goes with: relaxed(1), less its value on the boundary."""
        raise NotImplementedError

    def _rise(self, shrunk: Array, lam: Array, step: Array) -> Array:
        """Newton's step towards the multiplier, from a `lam` whose prox is `shrunk`. It never passes the root."""
        raise NotImplementedError

    def __call__(self, coef: Array) -> Array:
        slack = epsilon(coef) ** 0.7  # a change of units may round the norm past the radius
        return jnp.where(self.norm(coef) > self.r * (1 + slack), jnp.inf, jnp.sum(0 * coef))

    def multiplier(self, coef: Array, step: ArrayLike) -> Array:
        """The strength at which the relaxed penalty's prox is the projection onto the ball."""
        steps, most = _lengths(step, coef), overwhelming(coef.dtype)

        def climbed(ball: NormBall, lam: Array, coef: Array, steps: Array) -> Array:
            return jnp.clip(lam + ball._rise(ball.relaxed(lam).prox(coef, steps), lam, steps), 0, most)

        def climb(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            lam = climbed(fixed[0], state[0], *fixed[1:])
            return lam, lam > state[0] * (1 + 4 * epsilon(coef)), state[2] + 1

        fixed, start = (
            lax.stop_gradient((self, coef, steps)),
            (jnp.zeros((), coef.dtype), jnp.array(True), jnp.array(0)),
        )
        lam = lax.while_loop(lambda state: state[1] & (state[2] < 100), climb, start)[0]
        # The last step is taken outside the loop, where it gives the root its derivative.
        return jnp.where(lam > 0, climbed(self, lam, coef, steps), 0)

    def prox(self, coef: Array, step: ArrayLike) -> Array:
        shrunk = self.tangent(coef, coef, step).prox(coef, _lengths(step, coef))
        norm = self.norm(shrunk)
        return shrunk * lax.stop_gradient(jnp.where(norm >= self.r, ratio(self.r, norm), 1))  # only mends rounding

    def tangent(self, coef: Array, target: Array, step: ArrayLike) -> Penalty:
        return self.relaxed(self.multiplier(target, step))

    def conditions(self) -> Iterable[Condition]:
        return not_negative(self, "r")


class L1Ball(NormBall):
    """The constraint sum_j |coef_j| <= r, which is the lasso in Ivanov's form.

    >>> L1Ball(3.0).prox(jnp.array([3.0, 0.5, -4.0]), step=1.0).tolist()
    [1.0, 0.0, -2.0]
    """

    selects = True

    def norm(self, coef: Array) -> Array:
        return jnp.sum(jnp.abs(coef))

    def overshoot(self, coef: Array) -> Array:
        return self.norm(coef) - self.r

    def relaxed(self, lam: Any) -> Penalty:
        return L1(lam)

    def _rise(self, shrunk: Array, lam: Array, step: Array) -> Array:
        return ratio(self.overshoot(shrunk), jnp.sum(jnp.where(shrunk == 0, 0, step)))

    def face(self, coef: Array) -> Face:
        return L1(1.0).face(coef)


class L2Ball(NormBall):
    """The constraint sqrt(sum_j coef_j^2) <= r, which is ridge regression in Ivanov's form.

    >>> L2Ball(2.5).prox(jnp.array([3.0, -4.0]), step=1.0).tolist()
    [1.5, -2.0]
    """

    def norm(self, coef: Array) -> Array:
        return safe_sqrt(jnp.sum(coef * coef))

    def overshoot(self, coef: Array) -> Array:
        return (jnp.sum(coef * coef) - self.r**2) / 2

    def relaxed(self, lam: Any) -> Penalty:
        return L2(lam)

    def _rise(self, shrunk: Array, lam: Array, step: Array) -> Array:
        """It is taken on the norm's reciprocal, which is concave and nearly straight."""
        norm = self.norm(shrunk)
        decay = jnp.sum(ratio(shrunk, norm) ** 2 * step / (1 + lam * step))
        return jnp.where(self.r > 0, ratio(norm - self.r, self.r * decay), jnp.inf)


class L0Ball(Penalty):
    """The constraint that at most k coefficients are not zero: best subset selection. It is not convex.

    >>> L0Ball(2).prox(jnp.array([3.0, 0.5, -4.0]), step=1.0).tolist()
    [3.0, 0.0, -4.0]
    """

    k: Any

    strength_name = "k"
    convex = separable = False
    constraint = radial = has_tangent = selects = True

    def __call__(self, coef: Array) -> Array:
        return jnp.where(jnp.count_nonzero(coef) > self.k, jnp.inf, jnp.sum(0 * coef))

    def prox(self, coef: Array, step: ArrayLike) -> Array:
        order = jnp.argsort(-lax.stop_gradient(jnp.abs(coef) * lax.rsqrt(_lengths(step, coef))).ravel())
        kept = jnp.zeros(coef.size, bool).at[order].set(jnp.arange(1, coef.size + 1) <= self.k, unique_indices=True)
        return jnp.where(kept.reshape(coef.shape) | jnp.isnan(coef), coef, 0)

    def face(self, coef: Array) -> Face:
        return Face(*(jnp.where(coef == 0, 0.0, bound) for bound in Face.everywhere(coef)))

    def tangent(self, coef: Array, target: Array, step: ArrayLike) -> Penalty:
        """Zeros stay at zero, unless there is room for one more coefficient."""
        reach = jnp.where((coef == 0) & (jnp.count_nonzero(coef) + 1 > self.k), 0, jnp.full_like(coef, jnp.inf))
        return Box(-reach, reach)

    def conditions(self) -> Iterable[Condition]:
        yield Condition("L0Ball's k", self.k, (self.k >= 0) & (self.k % 1 == 0), "a whole number, at least 0")


def _lengths(step: ArrayLike, coef: Array) -> Array:
    """One step for each coefficient. A projection depends only on their ratios, so a step of 0 still makes one."""
    return jnp.broadcast_to(jnp.where(step == 0, 1, step), coef.shape).astype(coef.dtype)
