"""What the simulations share: fresh samples, repeats, and means with their errors."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm import Risk, Status
from jaxerm.theory.arguments import is_traced

type Sampler = Callable[[Array, int], tuple[Any, Any]]


class Estimate(NamedTuple):
    """A Monte Carlo mean and its standard error. It prints as both, and `float` gives the first."""

    value: Any
    standard_error: Any

    @classmethod
    def of(cls, draws: Array) -> Estimate:
        """From independent draws along the last axis."""
        return cls(draws.mean(axis=-1), draws.std(axis=-1, ddof=1) / draws.shape[-1] ** 0.5)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        if not isinstance(self.value, jax.Array) or is_traced(self.value) or self.value.ndim:
            return f"Estimate(value={self.value!r}, standard_error={self.standard_error!r})"
        return f"{self.value:.4g} ± {self.standard_error:.2g}"


def draw(distribution: Sampler, key: Array, n: int) -> tuple[Array, Array]:
    if not callable(distribution):
        raise ValueError(
            "distribution must be a theory.Regression, a theory.Classification or a function (key, n) -> (X, y), "
            f"but is a {type(distribution).__name__}."
        )
    sample = distribution(key, n)
    if not isinstance(sample, tuple | list) or [jnp.shape(part)[:1] for part in sample] != [(n,), (n,)]:
        raise ValueError(f"distribution(key, {n}) must give a pair (X, y) with {n} rows in each.")
    return jnp.asarray(sample[0]), jnp.asarray(sample[1])


def check_risk(risk: Any, redrawn: bool) -> None:
    if not isinstance(risk, Risk):
        raise ValueError(f"risk must be an erm.Risk(X, y, ...), but is a {type(risk).__name__}.")
    if redrawn and (risk.weights is not None or risk.offset is not None):
        raise ValueError("A distribution draws no weights or offsets, so the risk must have none. Leave them out.")


def redrawn(risk: Risk, distribution: Sampler, key: Array, n: int) -> Risk:
    """The same learning problem on n fresh rows."""
    X, y = draw(distribution, key, n)
    return risk.replace(X=X, y=y, classes=risk.classes)


def warn_of_failures(status: Array, failed: Array) -> None:
    """Failures are seldom a random part of the repeats, so a mean is left NaN and not taken over the others."""
    if is_traced(failed) or not failed.any():
        return
    names = ", ".join(Status(code).name for code in np.unique(np.asarray(status)[np.asarray(failed)]))
    warnings.warn(
        f"{failed.sum()} of {failed.size} fits failed ({names}), so their means are NaN. A small sample may lack a "
        "class or have no minimiser: use more rows, or add a penalty.",
        RuntimeWarning,
        stacklevel=3,
    )
