"""A solve as it is handed to the device, and what comes back."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import safe_sqrt
from jaxerm.core.component import Pytree, static
from jaxerm.core.function import Staged
from jaxerm.data.checks import all_hold
from jaxerm.linalg.design import is_rounding, moments
from jaxerm.problem.fit import History
from jaxerm.problem.prepared import Prepared
from jaxerm.problem.status import Status

FEW_BITS = 16  # a float32 column whose spread is within this many roundings of its mean has lost its information


class Task(Pytree):
    """Everything that a solve needs but the penalty's strengths."""

    data: Prepared
    solver: Any
    tol: Any
    max_steps: Any
    init: Any  # parameters in the user's units
    state: Any  # of the fit that `init` came from
    key: Array | None
    validation: Prepared | None
    observer: Staged | None  # the function of the parameters to record
    recorded_steps: int | None = static()
    held: bool = static()  # whether the penalty is known to leave no coefficient free, which spares compiling much

    def entered(self) -> "Task":
        return self._with(data=self.data.entered(), validation=self.validation and self.validation.entered())

    def at(self, lam: Array) -> Prepared:
        """The data, with its penalty at this strength."""
        risk = self.data.risk
        return self.data._with(risk=risk._with(penalty=risk.penalty and risk.penalty.with_strength(lam)))

    def start(self) -> Any:
        """`init` for the moved data."""
        return None if self.init is None else self.data.risk.model.fold(self.init, self.data.frame.inverse)

    def observe(self, params: Any) -> Any:
        """What the user asked to record of the moved data's parameters."""
        if self.observer is None:
            return None
        values = self.observer(self.data.risk.model.fold(params, self.data.frame))
        return jax.tree.map(lambda leaf: leaf.astype(self.tol.dtype), values)

    def random_key(self) -> Array:
        return (
            jax.random.key(0)
            if self.key is None
            else jax.random.wrap_key_data(jax.random.bits(self.key, (2,), jnp.uint32))
        )

    def is_valid(self, lam: Array) -> Array:
        """Whether the input passes the checks that raise for concrete input. The columns' moments stand in for X."""
        data = self.at(lam)
        risk = data.risk
        mean, variance = moments(risk.X.reshape(len(risk.X), -1), risk.given_shares())
        numbers, conditions = [variance, risk.target, risk.weights, risk.offset], [*risk.conditions()]
        if self.validation is not None:
            held_out = self.validation.risk._with(penalty=None)
            numbers += [held_out.X, held_out.target, held_out.weights, held_out.offset]
            conditions += held_out.conditions()
        valid = jnp.all(jnp.array([jnp.all(jnp.isfinite(leaf)) for leaf in jax.tree.leaves(numbers)]))
        valid &= all_hold([*conditions, *self.solver.conditions()]) & (self.tol > 0) & (self.max_steps > 0)
        valid &= ~jnp.any(_underflows(jnp.maximum(safe_sqrt(variance), jnp.abs(mean))))
        if risk.loss.translates:
            valid &= ~_underflows(jnp.max(jnp.abs(risk.target)))
        if data.rounded:
            valid &= ~jnp.any((variance > 0) & is_rounding(safe_sqrt(variance), mean + data.frame.centre, FEW_BITS))
        return valid


class Result(NamedTuple):
    """Every array has one lane for each strength. The first four have derivatives."""

    params: Any  # for the moved data
    objective: Array
    dual: Any  # None for a stream
    x: Any  # the solver's unknowns, for the implicit derivative
    code: Array
    steps: Array
    residual: Array
    gap: Array
    culprit: Array
    history: History | None
    state: Any = None
    halves: Any = None


class Engine(Protocol):
    """A way to solve: in one piece under a transformation, or in chunks for a long direct call."""

    def solve(self, task: Task, lams: Array) -> Result: ...

    def begin(self, task: Task, lams: Array) -> tuple[Any, Any]:
        """What stays fixed, and the run."""

    def advance(self, task: Task, fixed: Any, run: Any, budget: Array) -> Any: ...

    def position(self, task: Task, run: Any) -> tuple[int, int | None, bool]:
        """How many units are done, of how many, and whether the run is over."""

    def conclude(self, task: Task, fixed: Any, run: Any, lams: Array) -> Result: ...


def _underflows(size: Array) -> Array:
    """Whether numbers of this size are not zero, but their squares would be lost."""
    return (size > 0) & (size < least_size(size.dtype))


def least_size(dtype: Any) -> float:
    return float(jnp.finfo(dtype).tiny / jnp.finfo(dtype).eps) ** 0.5


def usable(lams: Array) -> Array:
    return (lams >= 0) & (lams < jnp.inf)


def flag_unusable(code: Array, lams: Array) -> Array:
    return jnp.where(usable(lams), code, Status.INVALID_INPUT.value)
