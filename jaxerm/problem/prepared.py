"""A risk on its way to the device: in the call's precision, with X and y moved near zero."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.arrays import Frozen, safe_sqrt
from jaxerm.core.component import Pytree, static
from jaxerm.data.checks import all_hold, is_numpy
from jaxerm.data.labels import Labels
from jaxerm.data.origin import Origin, shift, typical_rows
from jaxerm.data.precision import Precision
from jaxerm.linalg.design import is_rounding, moments
from jaxerm.models.base import Frame
from jaxerm.problem.risk import Risk

FEW_BITS = 16  # a float32 column whose spread is within this many roundings of its mean has lost its information


class Prepared(Pytree):
    """NumPy data is moved at once, before it is rounded. JAX data is moved by `entered`, inside the compiled call.

    Nothing in its structure would compile anew for other labels or names.
    """

    risk: Risk
    x_origin: Origin | None
    y_origin: Origin | None
    rows: Any  # from which to take the origins that are still to be found
    rounded: bool = static()  # whether X was float32 before it was moved
    shared: bool = static(default=False)  # whether the lanes of a vmap will multiply by X at once

    @classmethod
    def of(cls, risk: Risk, precision: Precision, move: bool = True) -> Prepared:
        moves_x, moves_y = move and risk.model.movable, move and _moves_y(risk)
        rows = typical_rows(len(risk.X), risk.weights) if moves_x or moves_y else None
        X, y, x_origin, y_origin = risk.X, risk.target, None, None
        rounded = moves_x and X.dtype.kind not in "iub" and X.dtype.itemsize < 8
        rounded &= precision.dtype == np.float32
        if is_numpy(X) and risk.takes_floats:
            X, x_origin = shift(X, rows if moves_x else None, precision.dtype)
        if isinstance(y, np.ndarray) and moves_y:
            y, y_origin = shift(y, rows, precision.dtype)
        labels = None if risk.labels is None else Labels(Frozen(np.arange(len(risk.labels))))
        pending = (moves_x and x_origin is None) or (moves_y and y_origin is None)
        risk = risk._with(X=X, target=y, labels=labels, schema=None).cast(precision)
        return cls(risk, x_origin if moves_x else None, y_origin, rows if pending else None, rounded)

    def entered(self) -> Prepared:
        """The data inside a compiled call, all moved."""
        # Without the barrier, XLA would spend minutes folding a closed-over X into constants.
        risk, x_origin, y_origin = self.risk._with(X=jax.lax.optimization_barrier(self.risk.X)), *self.origins
        if self.rows is None:
            return self._with(risk=risk)
        if x_origin is None and risk.model.movable:
            X, x_origin = shift(risk.X, self.rows, risk.dtype)
            risk = risk._with(X=X)
        if y_origin is None and _moves_y(risk):
            y, y_origin = shift(risk.target, self.rows, risk.dtype)
            risk = risk._with(target=y)
        return self._with(risk=risk, x_origin=x_origin, y_origin=y_origin, rows=None)

    def is_valid(self, fitted: bool = True) -> Array:
        """Whether the data passes the checks that raise for concrete input. The columns' moments stand in for X."""
        risk = self.risk if fitted else self.risk._with(penalty=None)
        mean, variance = moments(risk.X, risk.given_shares())
        numbers = jax.tree.leaves([variance, risk.target, risk.weights, risk.offset])
        valid = jnp.all(jnp.array([jnp.all(jnp.isfinite(leaf)) for leaf in numbers])) & all_hold(risk.conditions())
        if not fitted:
            return valid
        valid &= risk.model.check_rows(risk.X, risk.weights)
        valid &= ~jnp.any(_underflows(jnp.maximum(safe_sqrt(variance), jnp.abs(mean))))
        if risk.loss.translates:
            valid &= ~_underflows(jnp.max(jnp.abs(risk.target)))
        if self.rounded:
            valid &= ~jnp.any((variance > 0) & is_rounding(safe_sqrt(variance), mean + self.frame.centre, FEW_BITS))
        return valid

    @property
    def origins(self) -> tuple[Origin | None, Origin | None]:
        return self.x_origin, self.y_origin

    @property
    def frame(self) -> Frame:
        """Parameters for the moved data act in this frame on the user's."""
        centre, level = (None if origin is None else origin.point for origin in self.origins)
        return Frame(centre=centre, level=level)

    def adopt(self, frame: Frame, origins: tuple[Origin | None, Origin | None]) -> Frame:
        """A frame of data that was moved by other origins, as a frame of this data."""

        def moved(position: Any, theirs: Origin | None, own: Origin | None) -> Any:
            if own is None or theirs is None:
                return position
            return jax.lax.stop_gradient(theirs.offset_from(own)) + (0 if position is None else position)

        centre, level = map(moved, (frame.centre, frame.level), origins, self.origins, strict=True)
        return frame._replace(centre=centre, level=level)


def _moves_y(risk: Risk) -> bool:
    return risk.model.centred and risk.loss.translates


def _underflows(size: Array) -> Array:
    """Whether numbers of this size are not zero, but their squares would be lost."""
    return (size > 0) & (size < least_size(size.dtype))


def least_size(dtype: Any) -> float:
    return float(jnp.finfo(dtype).tiny / jnp.finfo(dtype).eps) ** 0.5
