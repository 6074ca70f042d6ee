"""A solve as it is handed to the device, and what comes back."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import select
from jaxerm.core.component import Pytree, static
from jaxerm.core.function import Staged
from jaxerm.data.checks import all_hold
from jaxerm.models.base import Frame, Layered
from jaxerm.penalties import Penalty
from jaxerm.problem.fit import History
from jaxerm.problem.forms import form_of
from jaxerm.problem.objective import Objective, Point
from jaxerm.problem.prepared import Prepared
from jaxerm.problem.recession import intercept_recedes
from jaxerm.problem.status import Status
from jaxerm.solvers.driver import RUNNING

_FAR = 100  # times the null model's excess. From a start so much worse than it, a solve is slower and less accurate.


class BaseTask(Pytree):
    """Everything that a solve needs but the penalty's strengths.

    The driver, the derivative, the vmap rule and the chunks know a risk or a program only through these methods.
    """

    data: Any  # the problem, in whose floats the solve has derivatives
    solver: Any
    tol: Any
    max_steps: Any
    init: Any  # parameters in the user's units
    key: Array | None
    observer: Staged | None  # the function of the parameters to record
    recorded_steps: int | None = static()

    kinked = False  # whether the residual need not vanish at a solution, so that a stall is no failure

    @property
    def penalty(self) -> Penalty | None:
        raise NotImplementedError

    @property
    def convex(self) -> bool:
        """Whether a warm start is sure to end where a cold one would."""
        raise NotImplementedError

    @property
    def work(self) -> int:
        """Roughly that of one step or epoch, in entries read."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        """How many entries the data has."""
        raise NotImplementedError

    @property
    def abreast(self) -> int | None:
        """How many lanes of a vmap advance at once, or None for all."""
        return None if self.solver.together else 1

    @property
    def origin(self) -> Any:
        """Where X was moved from."""
        return None

    def placed(self) -> Self:
        """The task on the device, for a call of many programs."""
        return jax.device_put(self)

    def entered(self) -> Self:
        """The task inside a compiled call."""
        return self

    def solved(self, solve: Callable[[Self, Array], Result], lams: Array) -> Result:
        """solve(self, lams), in whatever form is fastest."""
        return solve(self, lams)

    def begin(self, lam: Array) -> tuple[Objective, Point, Array]:
        """The objective, its first point, and RUNNING or the status with which the solve ends at once."""
        raise NotImplementedError

    def sensitivity(self, lam: Array) -> Any:
        """The optimality conditions, in a form that JAX can differentiate."""
        raise NotImplementedError

    def restore(self, params: Any) -> tuple[Any, Any]:
        """The solve's parameters in the user's units, and the first layer's bias at the `origin`."""
        return params, None

    def observe(self, params: Any) -> Any:
        """What the user asked to record of the solve's parameters."""
        if self.observer is None:
            return None
        return jax.tree.map(lambda leaf: leaf.astype(self.tol.dtype), self.observer(self.restore(params)[0]))

    def random_key(self) -> Array:
        return (
            jax.random.key(0)
            if self.key is None
            else jax.random.wrap_key_data(jax.random.bits(self.key, (2,), jnp.uint32))
        )

    def is_valid(self, lam: Array) -> Array:
        """Whether the input passes the checks that raise for concrete input."""
        return all_hold(self.solver.conditions()) & (self.tol > 0) & (self.max_steps > 0)


class Task(BaseTask):
    """The solve of a risk."""

    data: Prepared
    state: Any  # of the fit that `init` came from
    validation: Prepared | None
    held: bool = static()  # whether the penalty is known to leave no coefficient free, which spares compiling much

    @property
    def kinked(self) -> bool:  # type: ignore[override]
        return not self.data.risk.model.keeps_precision

    @property
    def penalty(self) -> Penalty | None:
        return self.data.risk.penalty

    @property
    def convex(self) -> bool:
        risk = self.data.risk
        return risk.model.keeps_precision and risk.loss.convex and (risk.penalty is None or risk.penalty.convex)

    @property
    def work(self) -> int:
        risk = self.data.risk
        batches = len(risk.X) // self.solver.batch_size if self.solver.stochastic else 0
        entries = risk.X.size * risk.outputs if risk.model.linear else len(risk.X) * risk.unknowns // 10
        return entries + 3000 * batches + 10_000

    @property
    def size(self) -> int:
        return self.data.risk.X.size

    @property
    def origin(self) -> Any:
        return self.data.x_origin

    def placed(self) -> Task:
        # JAX data is still to be moved.
        return jax.device_put(self if self.data.rows is None else jax.jit(Task.entered)(self))

    def entered(self) -> Task:
        return self._with(data=self.data.entered(), validation=self.validation and self.validation.entered())

    def at(self, lam: Array) -> Prepared:
        """The data, with its penalty at this strength."""
        return self.data._with(risk=self.data.risk.with_strength(lam))

    def start(self) -> Any:
        """`init` for the moved data."""
        return None if self.init is None else self.data.risk.model.fold(self.init, self.data.frame.inverse)

    def begin(self, lam: Array) -> tuple[Objective, Point, Array]:
        data = self.at(lam)
        risk = data.risk
        key = self.random_key() if risk.model.random else None
        problem, point = form_of(risk).objective(data, self.tol, key, self.held)

        verdict = jnp.where(jnp.isfinite(point.value), RUNNING, Status.DIVERGED.value)
        if risk.model.centred and risk.loss.may_recede and risk.labels is None:
            verdict = jnp.where(intercept_recedes(problem, point), Status.NO_MINIMUM.value, verdict)

        start = self.start()
        if start is None and self.solver.literal and risk.model.linear:
            start = risk.model.start(None, risk.template, risk.dtype)
        if start is not None:
            warm = problem.evaluate(problem.penalty.feasible(problem.unknowns(start)))
            kept = jnp.isfinite(warm.value)
            if self.convex and not self.solver.literal and self.recorded_steps is None:  # only the end matters
                kept &= ~(problem.total(warm) > problem.total(point) + _FAR * problem.scale)
            point = select(kept, warm, point)
        return problem, point, verdict

    def sensitivity(self, lam: Array) -> Any:
        return form_of(self.data.risk).sensitivity(self.at(lam))

    def restore(self, params: Any) -> tuple[Any, Any]:
        return in_user_units(self.data, params)

    def is_valid(self, lam: Array) -> Array:
        valid = super().is_valid(lam) & self.at(lam).is_valid()
        return valid if self.validation is None else valid & self.validation.is_valid(fitted=False)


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

    def solve(self, task: Any, lams: Array) -> Result: ...

    def begin(self, task: Any, lams: Array) -> tuple[Any, Any]:
        """What stays fixed, and the run."""

    def advance(self, task: Any, fixed: Any, run: Any, budget: Array) -> Any: ...

    def position(self, task: Any, run: Any) -> tuple[int, int | None, bool]:
        """How many units are done, of how many, and whether the run is over."""

    def conclude(self, task: Any, fixed: Any, run: Any, lams: Array) -> Result: ...


def in_user_units(data: Prepared, params: Any) -> tuple[Any, Any]:
    """Parameters for the moved data as the user's, and the first layer's bias at X's origin."""
    model, frame = data.risk.model, data.frame
    if not isinstance(model, Layered):
        return model.fold(params, frame), None
    if frame.centre is None:
        return params, None
    at_origin = model.fold(params, Frame(level=frame.level))
    return model.fold(at_origin, Frame(centre=frame.centre)), model.absorber(at_origin)


def usable(lams: Array) -> Array:
    return (lams >= 0) & (lams < jnp.inf)


def flag_unusable(code: Array, lams: Array) -> Array:
    return jnp.where(usable(lams), code, Status.INVALID_INPUT.value)
