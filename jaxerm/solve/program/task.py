"""The solve of a program, as it is handed to the device."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.component import static
from jaxerm.core.jaxprs import is_arithmetic
from jaxerm.data.checks import all_hold
from jaxerm.linalg.scalar import native
from jaxerm.penalties import Penalty
from jaxerm.problem.objective import Objective, Point
from jaxerm.problem.program.barrier import BarrierObjective
from jaxerm.problem.program.flat import FlatProgram, is_finite
from jaxerm.problem.program.program import Program, joined
from jaxerm.problem.program.quadratic import QuadraticProgram, is_small_quadratic
from jaxerm.problem.program.sensitivity import ProgramSensitivity
from jaxerm.problem.status import Status
from jaxerm.solve.task import BaseTask, Result
from jaxerm.solvers.driver import RUNNING

_SMALL = 4000  # entries of an array


class ProgramTask(BaseTask):
    """`init` is an x and its multipliers."""

    data: Program
    accelerated: bool = static(default=False)
    matrices: QuadraticProgram | None = None

    @property
    def penalty(self) -> Penalty | None:
        return self.data.penalty

    @property
    def convex(self) -> bool:
        return self.data.convex and not self.data.constrained  # an interior point gains nothing from a warm start

    @property
    def size(self) -> int:
        return sum(jnp.size(leaf) for leaf in jax.tree.leaves(self.data)) + sum(self.data.counts)

    @property
    def work(self) -> int:
        """A step with constraints is a factorisation or a whole solve."""
        return self.size * (500 if self.data.constrained else 20) + 10_000

    @property
    def abreast(self) -> int | None:
        return None if self.accelerated else 1

    def entered(self) -> ProgramTask:
        # Without the barrier, XLA would spend minutes folding closed-over arrays into constants.
        return self._with(data=jax.lax.optimization_barrier(self.data))

    @jax.default_matmul_precision("highest")
    def solved(self, solve: Callable[[ProgramTask, Array], Result], lams: Array) -> Result:
        """A small program would spend its time dispatching operations, so it runs as one kernel where it can."""
        program = FlatProgram(self.data.with_strength(lams[0]))
        if not self.solver.self_contained or self.recorded_steps is not None or self.accelerated or len(lams) > 1:
            return solve(self, lams)
        if not self.solver.takes_constraints:
            small = self.data.unknowns <= _SMALL and is_arithmetic(program.as_written, program.x0, _SMALL)
            return native(lambda: solve(self, lams))() if small and self.penalty is None else solve(self, lams)
        if not is_small_quadratic(program):
            return solve(self, lams)
        task = self._with(matrices=QuadraticProgram.of(program))
        result = native(lambda: solve(task, lams))()
        x = result.x[0, : self.data.unknowns]  # the matrices' terms may cancel where the user's own do not
        return result._replace(objective=(program(x)[0] + program.penalty(x))[None])

    def begin(self, lam: Array) -> tuple[Objective, Point, Array]:
        init = self.init and tuple(jnp.asarray(joined(part), self.tol.dtype) for part in self.init)
        problem, point = BarrierObjective.of(self.matrices or FlatProgram(self.data.with_strength(lam)), self.tol, init)
        return problem, point, jnp.where(is_finite(point), RUNNING, Status.INVALID_INPUT.value)

    def sensitivity(self, lam: Array) -> ProgramSensitivity:
        return ProgramSensitivity(FlatProgram(self.data.with_strength(lam)))

    def is_valid(self, lam: Array) -> Array:
        penalty = self.data.with_strength(lam).penalty
        return super().is_valid(lam) & all_hold(() if penalty is None else penalty.conditions())
