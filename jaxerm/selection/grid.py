"""The default strengths of a path."""

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon
from jaxerm.core.component import Pytree, static
from jaxerm.problem.linear import LinearObjective
from jaxerm.solve.derivative import differentiable_solve
from jaxerm.solve.task import Task


class Grid(Pytree):
    """`count` strengths, evenly spaced in their logarithm, from the null fit's down to `ratio` times that."""

    ratio: Array | None
    count: int = static()

    def __call__(self, task: Task) -> Array:
        data = task.at(jnp.ones_like(task.tol))
        risk, problem = data.risk, LinearObjective.of(data)
        assert risk.penalty is not None
        rows, design = problem.rows, problem.design
        scores = jnp.broadcast_to(rows.level(risk.outputs)[None], (design.rows, risk.outputs))
        stiffness = jnp.sum(rows.curvature(scores).diagonal, axis=0)
        curvature = design.norms[:, None] * jnp.where(stiffness > 0, stiffness, 1)[None]
        if _null_is_constant(task):
            dual = -rows.slopes(scores)
        else:  # an offset or free columns take a solve, at a strength that holds every other coefficient at zero
            tight = task._with(
                tol=jnp.minimum(task.tol, epsilon(scores) ** 0.7), init=None, recorded_steps=None, observer=None
            )
            huge = jnp.full(1, jnp.finfo(scores.dtype).max ** 0.4, scores.dtype)
            dual = jnp.reshape(differentiable_solve(tight, huge).dual, scores.shape)
        top, bottom = risk.penalty.strength_range(design.transposed_times(dual)[: design.columns], curvature)

        # The margin keeps rounding from letting a coefficient in at the top. With nothing to fit, any grid will do.
        top = jnp.where(top > 0, top * (1 + min(epsilon(top) ** 0.5, 1e-5)), 1)
        usual = jnp.where(bottom > 0, bottom / top, 1e-2 if design.rows < design.columns else 1e-4)
        ratio = usual if self.ratio is None else self.ratio
        return top * lax.exp(jnp.log(ratio) * jnp.linspace(0, 1, self.count, dtype=top.dtype))


def _null_is_constant(task: Task) -> bool:
    risk = task.at(task.tol).risk
    assert risk.penalty is not None
    plain = all(getattr(term, "weights", None) is None and not hasattr(term, "upper") for term in risk.penalty.terms)
    return plain and risk.offset is None and risk.model.centred and risk.loss.start_is_best
