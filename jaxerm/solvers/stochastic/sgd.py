"""The settings of stochastic gradient descent."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.component import Condition, brief, static
from jaxerm.core.function import LibraryFunction, Staged, UserFunction
from jaxerm.linalg.scalar import parts
from jaxerm.problem.risk import Risk
from jaxerm.solvers.base import Solver, needs_linear_model, positive_integers, positive_rate
from jaxerm.solvers.sampling import SAMPLINGS

_PLAIN = LibraryFunction("optax", "sgd")


class _Traced(NamedTuple):
    """A user's optimiser, cached by what it computes."""

    init: Staged
    update: Staged


class SGD(Solver):
    """Stochastic gradient descent with any optax optimiser, for any model. It is differentiated by unrolling.

    Args:
        optimizer: a factory that takes `learning_rate`, such as `optax.adam`, or a ready transformation. By default
            `optax.sgd`, which applies a penalty's prox. Others follow its subgradient, and project onto its bounds.
        learning_rate: a number, or a function of the step count. For a linear model it applies to the user's own
            coefficients, from zero. By default the problem is scaled, and a rate is chosen and adapted.
        epochs: passes over the data. By default enough for a few thousand steps, and at least 10.
        batch_size: rows a step. A last, shorter batch is averaged over its own rows. In a fixed order, or with no
            rate given, its step is shortened in proportion, so that every row counts the same.
        sampling: "shuffle" each epoch, draw rows and "replace" them, or take them in order ("cyclic").
        average: give a running average of the iterates, which favours late ones. By default only if no rate is given.
        patience: with `validation=`, stop after this many epochs without a better score.
    """

    optimizer: Any = static()
    learning_rate: Any
    epochs: int | None = static()
    batch_size: int | None = static()
    sampling: str = static()
    average: bool | None = static()
    patience: int = static()
    ready: bool = static()  # whether the optimiser came with its own rate
    traced: _Traced | None

    random = stochastic = True
    gives_halves = False

    def __init__(
        self,
        optimizer: Any = _PLAIN,
        *,
        learning_rate: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        sampling: str = "shuffle",
        average: bool | None = None,
        patience: int = 10,
    ) -> None:
        ready = hasattr(optimizer, "init") and hasattr(optimizer, "update")
        if not (ready or callable(optimizer)):
            raise ValueError(f"optimizer must be an optax optimiser such as optax.adam, but is {optimizer!r}.")
        if ready and learning_rate is not None:
            raise ValueError("This optimizer has its own rate. Leave out learning_rate, or pass a factory: optax.adam.")
        if not isinstance(optimizer, LibraryFunction):
            optimizer = LibraryFunction.find(optimizer, "optax") or optimizer
        if callable(learning_rate) and not isinstance(learning_rate, UserFunction):
            learning_rate = UserFunction(learning_rate, arity=1)
        self._set(optimizer=optimizer, learning_rate=learning_rate, epochs=epochs, batch_size=batch_size)
        self._set(sampling=sampling, average=average, patience=patience, ready=ready, traced=None)

    def conditions(self) -> Iterable[Condition]:
        yield from positive_integers(self, "epochs", "batch_size", "patience")
        yield Condition("sampling", self.sampling, self.sampling in SAMPLINGS, f"one of {SAMPLINGS}")
        yield from positive_rate(None if callable(self.learning_rate) else self.learning_rate)

    def obstacles(self, risk: Risk) -> Iterable[str]:
        return ()

    @property
    def literal(self) -> bool:  # type: ignore[override]
        return self.ready or self.learning_rate is not None

    @property
    def plain(self) -> bool:
        """Whether a step is the rate times the gradient, which is what a prox must match."""
        return isinstance(self.optimizer, LibraryFunction) and self.optimizer == _PLAIN

    @property
    def evens_batches(self) -> bool:
        """Whether a short batch takes a full step, as is usual. That adds noise, and in a fixed order bias."""
        return self.literal and self.sampling != "cyclic"

    def splits(self, risk: Risk) -> bool:
        """Whether the coefficients are trained as the difference of two non-negative halves."""
        return False

    def bound(self, risk: Risk) -> SGD:
        rows = len(risk.X)
        size = self.batch_size or int(np.clip(rows // 16, 16, 256 if risk.model.linear else 128))
        size = min(size, rows)
        epochs = self.epochs or int(np.clip(parts(4000, parts(rows, size)), 10, 1000 if risk.model.linear else 200))
        average = not self.literal if self.average is None else self.average
        solver = self._with(batch_size=int(size), epochs=int(epochs), average=average)
        if isinstance(self.optimizer, LibraryFunction):
            return solver
        theta = (risk.template, risk.template.coef) if self.splits(risk) else risk.template
        init = Staged(lambda theta: self.init_optimizer(theta), theta)
        rate = jax.ShapeDtypeStruct((), jnp.float32)
        update = Staged(lambda *args: self.update(*args), rate, theta, init.output_shapes(), theta)
        return solver._with(optimizer=None, traced=_Traced(init, update))

    def rate(self, step: Array) -> Array:
        """The rate that the user gave, at this step. A ready optimiser ignores it."""
        if self.learning_rate is None:
            return jnp.ones_like(step)
        return self.learning_rate(step) if callable(self.learning_rate) else self.learning_rate

    def _transformation(self, rate: Any) -> Any:
        return self.optimizer if self.ready else self.optimizer(learning_rate=rate)

    def init_optimizer(self, theta: Any) -> Any:
        return self._transformation(1.0).init(theta) if self.traced is None else self.traced.init(theta)

    def update(self, rate: Any, gradient: Any, state: Any, theta: Any) -> tuple[Any, Any]:
        """The change of the parameters, and the optimiser's next state."""
        if self.traced is None:
            return self._transformation(rate).update(gradient, state, theta)
        return self.traced.update(rate, gradient, state, theta)

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in ("learning_rate", "epochs", "batch_size")}
        shown = [f"{name}={brief(value)}" for name, value in given.items() if value is not None]
        optimizer = f"optax.{self.optimizer!r}" if isinstance(self.optimizer, LibraryFunction) else "..."
        return f"{type(self).__name__}({', '.join([optimizer] * (not self.plain) + shown)})"


class ProjectedSGD(SGD):
    """The lasso as coef = plus - minus, with both non-negative: a stochastic step on each, then clipping at zero.

    `fit.halves` gives the two. Under bounds there is no split, and the step is projected onto them. It takes `SGD`'s
    settings.
    """

    __init__ = SGD.__init__
    gives_halves = True

    def obstacles(self, risk: Risk) -> Iterable[str]:
        yield from needs_linear_model(risk)
        if risk.penalty is not None and not risk.penalty.separable and not risk.penalty.constraint:
            yield f"needs L1, ElasticNet or bounds, but penalty={risk.penalty!r}"

    def splits(self, risk: Risk) -> bool:
        return risk.penalty is None or not any(term.constraint for term in risk.penalty.terms)
