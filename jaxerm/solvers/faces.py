"""How a solver of smooth objectives serves a program whose penalty has kinks or bounds."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import index, stack_one
from jaxerm.problem.objective import Point
from jaxerm.problem.program.opaque import OpaqueObjective
from jaxerm.problem.program.program import Program
from jaxerm.solvers.base import Solver, Window, of_the_inner
from jaxerm.solvers.gradient_descent import backtracking_step


class OnFaces(Solver):
    """A proximal gradient step finds a face of the penalty, where all is smooth, and `inner` takes a step on it."""

    inner: Solver

    name, max_steps, patience = map(of_the_inner, ["name", "max_steps", "patience"])

    def init(self, problem: OpaqueObjective, point: Point) -> tuple[Array, Any]:
        face = problem.on_face(point.x)
        # A long first step could leap to another valley.
        return jnp.full_like(point.value, 100), self.inner.init(face, face.restricted(point))

    def step_window(
        self, problem: OpaqueObjective, point: Point, state: tuple[Array, Any], window: Window
    ) -> tuple[Point, tuple[Array, Any]]:
        problem = problem.at(window.lams[0])
        point, lipschitz = backtracking_step(problem, point, state[0] / 2)
        face = problem.on_face(point.x)
        points, inner = self.inner.step_window(face, face.restricted(point), state[1], window)
        return stack_one(index(points, 0).scores), (lipschitz, inner)


def with_faces(solver: Solver, program: Program) -> Solver:
    """The solver, made able to take the program's penalty."""
    return solver if solver.proximal or program.penalty is None or program.penalty.smooth else OnFaces(solver)
