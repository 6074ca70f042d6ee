"""The kernel machine."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.arrays import is_traced
from jaxerm.core.component import Condition, brief, static
from jaxerm.data.checks import enforce, on_host
from jaxerm.data.origin import Origin, shift, typical_rows
from jaxerm.data.precision import Precision
from jaxerm.kernels import as_kernel, blocks
from jaxerm.losses import Loss
from jaxerm.models.base import Frame, Model, shaped
from jaxerm.penalties import Penalty


class KernelParams(NamedTuple):
    """`coef` has an entry for each fitted row, or for each row of `landmarks` if the model has them."""

    coef: Any
    intercept: Any
    landmarks: Any = None


class Centres(NamedTuple):
    """The rows that a fit's coefficients go with, less an origin that keeps their digits."""

    rows: Any
    origin: Origin


class Kernel(Model):
    """score = sum_j coef_j * kernel(x, x_j) + intercept, over the fitted rows x_j. The intercept is never penalised.

    It needs the penalty `L2(lam)`, which is lam / 2 * coef' K coef. With `landmarks=m` the sum is over m rows that
    `minimize`'s key draws (the Nystrom method), and time and memory grow only in proportion to the rows.

    >>> model = Kernel(erm.kernels.Linear(), intercept=False)
    >>> fit = erm.minimize(erm.Risk([[1.0]], [6.0], model=model, penalty=erm.penalties.L2(2.0)))
    >>> fit.params.coef.round(6).tolist(), fit.predict([[5.0]]).round(6).tolist()
    ([2.0], [10.0])
    """

    kernel: Any
    intercept: bool = static(default=True)
    landmarks: int | None = static(default=None)
    centres: Centres | None = dataclasses.field(default=None, repr=False)  # only in a fit

    has_kernel = keeps_precision = True

    def __post_init__(self) -> None:
        self._set(kernel=as_kernel(self.kernel))
        if (count := self.landmarks) is None:
            return
        counts = isinstance(count, int | np.integer) and not isinstance(count, bool) and count > 0
        enforce([Condition("landmarks", count, bool(counts), "a positive integer, the number of rows to draw")])
        if self.kernel.precomputed:
            raise ValueError("landmarks save nothing once the whole matrix is precomputed. Pass the kernel itself.")

    @property
    def centred(self) -> bool:  # type: ignore[override]
        return self.intercept

    @property
    def shardable(self) -> bool:  # type: ignore[override]
        return self.landmarks is not None

    @property
    def movable(self) -> bool:
        return self.kernel.stationary

    def __call__(self, params: KernelParams, X: Array, key: Array | None = None) -> Array:
        centres = params.landmarks
        if self.centres is not None:
            centres = self.centres.rows + self.centres.origin.point[None]
        return self.about(X if centres is None else centres, params, X)

    def about(self, centres: Array, params: KernelParams, X: Array) -> Array:
        """The scores of X, for coefficients that go with these centres."""
        known, new = blocks.embedded(self.kernel, centres, X)
        sums = blocks.product(self.kernel, new, known, params.coef.reshape(len(centres), -1))
        return (sums + jnp.reshape(params.intercept, (1, -1))).reshape(-1, *params.coef.shape[1:])

    def squared_norm(self, params: KernelParams, X: Array) -> Array:
        """coef' K coef, summed over the outputs."""
        centres = X if params.landmarks is None else params.landmarks
        return jnp.vdot(params.coef, self.about(centres, params._replace(intercept=0 * params.intercept), centres))

    def conditions(self) -> Iterable[Condition]:
        return on_host(self.kernel).conditions()

    def check(self, loss: Loss, penalty: Penalty | None) -> None:
        ridge = penalty is not None and penalty.quadratic and len(penalty.terms) == 1
        if penalty is None or not ridge or getattr(penalty, "weights", None) is not None or np.ndim(penalty.strength):
            raise ValueError(
                f"A kernel model needs the penalty L2(lam), with one lam and no weights, but penalty={penalty!r}. "
                "It is the squared norm of the function, without which any targets could be fitted exactly. "
                "Try penalty=penalties.L2(1e-3), or for another penalty a linear model of jaxerm.features."
            )
        lam = on_host(penalty.strength)
        enforce([Condition("The lam of a kernel model's penalty L2", lam, lam > 0, "positive")])

    def check_rows(self, X: Any, weights: Any) -> Any:
        if self.kernel.definite:
            return True
        precision = Precision.of((X, weights), self.kernel)
        definite = precision.run(_seems_definite, *precision.cast((self.kernel, X, weights)))
        if not is_traced(definite) and not definite:
            subject = "The precomputed matrix X" if self.kernel.precomputed else f"The kernel {self.kernel!r} on X"
            raise ValueError(
                f"{subject} is not finite, symmetric and positive semidefinite, so the risk has no minimum. "
                "Use a kernel that is, such as kernels.RBF. kernels.is_psd tests one."
            )
        return definite

    def bound(self, X: Any, shape: tuple[int, ...]) -> Kernel:
        if self.kernel.precomputed and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"With Precomputed(), X must be the square Gram matrix of the fitted rows, but has shape {X.shape}. "
                "To fit some rows pass K[rows][:, rows], and to predict others K[others][:, rows]."
            )
        return self._with(kernel=self.kernel.bound(X.shape[1]), centres=None)

    def fitted_to(self, X: Any, dtype: Any) -> Kernel:
        rows = typical_rows(len(X)) if self.movable else None
        return self._with(centres=Centres(*shift(X[:, :0] if self.kernel.precomputed else X, rows, dtype)))

    def template_for(self, X: Any, shape: tuple[int, ...]) -> KernelParams:
        count = min(len(X), self.landmarks or len(X))
        return KernelParams(shaped(count, *shape), shaped(*shape), self.landmarks and shaped(count, X.shape[1]))

    def fold(self, params: KernelParams, frame: Frame) -> KernelParams:
        if frame.level is not None:
            params = params._replace(intercept=params.intercept + frame.level)
        if frame.centre is not None and params.landmarks is not None:
            params = params._replace(landmarks=params.landmarks + frame.centre[None])
        return params

    def absorber(self, params: KernelParams) -> Any:
        return params.landmarks

    def shifted(self, params: KernelParams, bias: Any, away: Array) -> KernelParams:
        return params if bias is None else params._replace(landmarks=bias - away[None])

    def seen_from(self, origin: Origin) -> Kernel:
        if self.centres is None:
            return self
        away = self.centres.origin.offset_from(origin)
        return self._with(centres=self.centres._replace(origin=Origin(away, 0 * away)))

    def support(self, params: KernelParams, dual: Any) -> Any:
        return abs(dual) > 0

    def describe(self, params: KernelParams) -> dict[str, str]:
        return {"model": repr(self), "intercept": brief(params.intercept)}

    def __repr__(self) -> str:
        settings = ", intercept=False" * (not self.intercept) + f", landmarks={self.landmarks}" * bool(self.landmarks)
        return f"Kernel({self.kernel!r}{settings})"


_seems_definite = jax.jit(blocks.seems_definite)
