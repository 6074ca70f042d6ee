"""Links. A link g ties the score to the mean: score = g(mean)."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special as jsp
from jax.typing import ArrayLike, DTypeLike

from jaxerm.core.component import Component
from jaxerm.core.function import UserFunction
from jaxerm.families import search, special
from jaxerm.losses import logit


class Link(Component):
    """The mean as a function of the score, and the logarithms of it that likelihoods are made of."""

    name: ClassVar[str | None] = None
    positive = False  # whether every score has a mean above 0
    below_one = False

    def mean(self, score: Array) -> Array:
        raise NotImplementedError

    def score(self, mean: Array) -> Array:
        raise NotImplementedError

    def log_mean(self, score: Array) -> Array:
        return special.log_or_zero(self.mean(score))

    def complement(self, score: Array) -> Array:
        """1 - mean."""
        return 1 - self.mean(score)

    def log_complement(self, score: Array) -> Array:
        return special.log_or_zero(self.complement(score))

    def admits(self, score: Array) -> Array:
        """Whether the link itself is defined at the score, whatever range the family allows the mean."""
        return jnp.isfinite(self.mean(score))

    def interior(self, dtype: DTypeLike) -> Array:
        """A score inside the domain of every family."""
        return self.score(jnp.asarray(0.5, dtype))

    def tame(self, score: Array, failures: Array) -> Array:
        """A score with the same likelihood, at which failures * log_complement is not 0 * inf."""
        return score

    def __repr__(self) -> str:
        return repr(self.name)


class Identity(Link):
    name = "identity"

    def mean(self, score: Array) -> Array:
        return score

    def score(self, mean: Array) -> Array:
        return mean


class Log(Link):
    name = "log"
    positive = True

    def mean(self, score: Array) -> Array:
        return jnp.exp(score)

    def score(self, mean: Array) -> Array:
        return jnp.log(mean)

    def log_mean(self, score: Array) -> Array:
        return score

    def complement(self, score: Array) -> Array:
        # The derivative of expm1 is its value plus one, which loses a small mean.
        return jnp.where(score < -1, 1 - jnp.exp(score), -jnp.expm1(score))


class Inverse(Link):
    name = "inverse"

    def mean(self, score: Array) -> Array:
        return 1 / score

    def score(self, mean: Array) -> Array:
        return 1 / mean

    def log_mean(self, score: Array) -> Array:
        return -jnp.log(score)


class InverseSquared(Link):
    name = "inverse_squared"

    def mean(self, score: Array) -> Array:
        return score**-0.5

    def score(self, mean: Array) -> Array:
        return mean**-2

    def log_mean(self, score: Array) -> Array:
        return -0.5 * jnp.log(score)


class Sqrt(Link):
    name = "sqrt"

    def mean(self, score: Array) -> Array:
        return score**2

    def score(self, mean: Array) -> Array:
        return jnp.sqrt(mean)

    def log_mean(self, score: Array) -> Array:
        return 2 * special.log_or_zero(score)

    def admits(self, score: Array) -> Array:
        return score >= 0


class Logit(Link):
    name = "logit"
    positive = below_one = True

    def mean(self, score: Array) -> Array:
        return logit.chances(score)[0]

    def score(self, mean: Array) -> Array:
        return jnp.log(mean / (1 - mean))

    def log_mean(self, score: Array) -> Array:
        return logit.log_chances(score)[0]

    def complement(self, score: Array) -> Array:
        return logit.chances(score)[1]

    def log_complement(self, score: Array) -> Array:
        return logit.log_chances(score)[1]


class Probit(Link):
    name = "probit"
    positive = below_one = True

    def mean(self, score: Array) -> Array:
        return jsp.ndtr(score)

    def score(self, mean: Array) -> Array:
        return jsp.ndtri(mean)

    def log_mean(self, score: Array) -> Array:
        return special.log_normal_cdf(score)

    def complement(self, score: Array) -> Array:
        return self.mean(-score)

    def log_complement(self, score: Array) -> Array:
        return self.log_mean(-score)


class Cloglog(Link):
    """mean = 1 - exp(-rate), the chance of any event when events come at rate = exp(score)."""

    name = "cloglog"
    positive = below_one = True

    def _rate(self, score: Array) -> Array:
        return jnp.exp(jnp.where(score > 7, 7, score))  # beyond 7, exp(-rate) is 0 in any precision

    def mean(self, score: Array) -> Array:
        return -jnp.expm1(-self._rate(score))

    def score(self, mean: Array) -> Array:
        return jnp.log(-jnp.log1p(-mean))

    def log_mean(self, score: Array) -> Array:
        rate = self._rate(score)
        small = rate < 0.25
        # log(mean / rate) = -rate / 2 + log(sinh(rate / 2) / (rate / 2)), and the last term is even.
        even = special.polynomial([0, 1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800, 1 / 479001600], rate**2)
        return jnp.where(small, score - 0.5 * rate + even, jnp.log1p(-jnp.exp(-jnp.where(small, 1, rate))))

    def complement(self, score: Array) -> Array:
        return jnp.exp(-self._rate(score))

    def log_complement(self, score: Array) -> Array:
        return -jnp.exp(score)

    def tame(self, score: Array, failures: Array) -> Array:
        return special.tame(score, failures)


class UserLink(Link):
    """mean = function(score)."""

    function: UserFunction

    def mean(self, score: Array) -> Array:
        return self.function(score)

    def score(self, mean: Array) -> Array:
        return search.invert(self.mean, mean)

    def interior(self, dtype: DTypeLike) -> Array:
        return jax.lax.stop_gradient(search.nearest(self.mean, jnp.asarray(0.5, dtype), search.grid(dtype)))

    def __repr__(self) -> str:
        return repr(self.function)


type LinkLike = str | Link | Callable[[Array], ArrayLike]

KINDS: dict[str | None, type] = {
    link.name: link for link in (Identity, Log, Inverse, InverseSquared, Sqrt, Logit, Probit, Cloglog, UserLink)
}


def as_link(link: LinkLike, names: tuple[str, ...], family: str) -> Link:
    """One of the links that a family knows by name, or a user's inverse link."""
    if isinstance(link, UserLink):
        return link
    if callable(link) and not isinstance(link, type):
        return UserLink(UserFunction(link, arity=1))
    name = link.name if isinstance(link, Link) else link
    if not isinstance(name, str) or name not in names:
        raise ValueError(
            f"link={link!r} is not a link for {family}. Pass one of {', '.join(map(repr, names))}, "
            "or the inverse link as a function from the score to the mean."
        )
    return KINDS[name]()
