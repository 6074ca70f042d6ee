"""What every model offers, and the change of units that lets it be fitted on standardised data."""

import functools
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxerm.core.arrays import by_row, safe_sqrt
from jaxerm.core.component import Component
from jaxerm.data.checks import as_matrix
from jaxerm.data.intake import Intake
from jaxerm.data.origin import Origin
from jaxerm.data.schema import Layout
from jaxerm.linalg.design import moments
from jaxerm.linalg.matrix import Matrix
from jaxerm.losses import Loss, Squared
from jaxerm.penalties import Penalty


class Frame(NamedTuple):
    """Units in which score = level + spread * model(params, (X - centre) * scale). None changes nothing."""

    centre: Any = None
    scale: Any = None
    level: Any = None
    spread: Any = None

    @classmethod
    def standard(cls, X: Array, y: Array | None, weights: Array | None, centred: bool = True) -> Frame:
        """The units in which the columns of X, and of y if it is given, have mean 0 and variance 1."""

        def describe(values: Array) -> tuple[Array | None, Array]:
            mean, variance = moments(values, weights)
            size = safe_sqrt(variance if centred else variance + mean**2).reshape(values.shape[1:])
            return mean.reshape(values.shape[1:]) if centred else None, jnp.where(size > 0, size, 1)

        centre, size = describe(X)
        return cls(centre, 1 / size, *(() if y is None else describe(y)))

    def inputs(self, X: Array) -> Array:
        X = X if self.centre is None else X - self.centre[None]
        return X if self.scale is None else X * self.scale[None]

    def scores(self, outputs: Array) -> Array:
        outputs = outputs if self.spread is None else outputs * self.spread[None]
        return outputs if self.level is None else outputs + self.level[None]

    @property
    def inverse(self) -> Frame:
        centre, scale, level, spread = self
        return Frame(
            None if centre is None else -centre * (1 if scale is None else scale),
            None if scale is None else 1 / scale,
            None if level is None else -level / (1 if spread is None else spread),
            None if spread is None else 1 / spread,
        )


class Model(Component):
    """A pure function of parameters and rows. `shape` below is that of one row's score: () or (k,)."""

    linear = False  # whether the scores are linear in the parameters, which makes a convex loss a convex risk
    random = False  # whether it starts from a key
    centred = False  # whether its parameters can absorb a shift of X and of the scores
    has_kernel = False  # whether its coefficients go with rows, and its penalty is a norm of the function
    greedy = False  # whether it is built step by step, with no solver and no claim to be optimal
    exhaustive = False  # whether it is a greedy one that tries every candidate, and so is optimal after all
    keeps_precision = False  # whether NumPy data is fitted in its own precision. A network follows JAX's flag.
    shardable = False  # whether it can be fitted to rows that are split over devices, without gathering them
    takes_missing = False  # whether X may hold NaN
    takes_floats = True  # whether integers in X are converted
    reads = Layout.DENSE
    default_penalty: ClassVar[Penalty | None] = None

    def __call__(self, params: Any, X: Array, key: Array | None = None) -> Array:
        """The scores of the rows. A key is given only during stochastic training."""
        raise NotImplementedError

    def as_input(self, X: Any) -> Any:
        """X as an array, if the model can take it."""
        return as_matrix(X)

    @property
    def intake(self) -> Intake:
        return Intake(self.reads, self.takes_missing, self.as_input)

    @property
    def movable(self) -> bool:
        """Whether X may be moved near zero for the fit."""
        return self.centred

    def default_loss(self) -> Loss:
        return Squared()

    def check(self, loss: Loss, penalty: Penalty | None) -> None:
        """Raise if the model cannot go with this loss and penalty."""

    def check_rows(self, X: Any, weights: Any) -> Any:
        """Whether it can be fitted to these rows. If they are concrete and it cannot, it raises."""
        return True

    def support(self, params: Any, dual: Any) -> Any:
        """What the fit rests on. Arrays may have leading axes."""
        return jax.tree.map(lambda leaf: abs(leaf) > 0, params)

    def describe(self, params: Any) -> dict[str, str]:
        """Named lines for one fit's printed form."""
        return {"model": repr(self)}

    def bound(self, X: Any, shape: tuple[int, ...]) -> Model:
        """The model, made ready for rows like these."""
        return self

    def fitted_to(self, X: Any, dtype: Any) -> Model:
        """The model as a fit to these rows keeps it."""
        return self.for_prediction()

    def template_for(self, X: Any, shape: tuple[int, ...]) -> Any:
        return self.template(math.prod(X.shape[1:]), shape)

    def under(self, loss: Loss, offset: bool) -> Model:
        """The model, made ready to give scores for this loss."""
        return self

    def for_prediction(self) -> Model:
        """The model without what only training needs."""
        return self

    def template(self, columns: int, shape: tuple[int, ...]) -> Any:
        """The parameters' pytree, with each leaf's `jax.ShapeDtypeStruct`."""
        raise NotImplementedError

    def start(self, key: Array | None, template: Any, dtype: Any) -> Any:
        """The parameters that a fit starts from, in the units of `frame`."""
        return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, dtype), template)

    def penalised(self, params: Any) -> Any:
        """For each leaf, whether a penalty applies to it."""
        raise NotImplementedError

    def frame(self, X: Array, y: Array | None, weights: Array | None) -> Frame:
        """The units in which a penalty applies. `y` is given if it is in the units of the scores."""
        return Frame()

    def fold(self, params: Any, frame: Frame) -> Any:
        """The parameters that compute on plain data what these compute in a frame."""
        return params

    def absorber(self, params: Any) -> Any:
        """The parameters that absorb a shift of X, if any do."""
        return None

    def shifted(self, params: Any, bias: Any, away: Array) -> Any:
        """The parameters for X - away, if `bias` is the `absorber` of those for X."""
        raise NotImplementedError

    def seen_from(self, origin: Origin) -> Model:
        """The fitted model for X - origin, if it keeps rows of its own."""
        return self

    def in_frame(self, params: Any, X: Any, frame: Frame, key: Array | None = None) -> Array:
        """The scores of parameters that act in a frame. A matrix that is not dense cannot be centred, so they move."""
        if isinstance(X, Matrix):
            return self(self.fold(params, frame), X, key)  # type: ignore[arg-type]
        return frame.scores(self(params, frame.inputs(X), key))


class Layered(Model):
    """A model that starts and ends with an affine layer, which can absorb a change of units."""

    reads = Layout.BLOCKS
    shardable = True

    def layers(self, params: Any) -> list[tuple[Array, Array]]:
        """The weights and bias of each layer."""
        raise NotImplementedError

    def from_layers(self, layers: list[tuple[Any, Any]]) -> Any:
        raise NotImplementedError

    def penalised(self, params: Any) -> Any:
        return self.from_layers([(True, False) for _ in self.layers(params)])

    def absorber(self, params: Any) -> Any:
        return self.layers(params)[0][1]

    def shifted(self, params: Any, bias: Any, away: Array) -> Any:
        (weights, _), *rest = self.layers(params)
        return self.from_layers([(weights, bias + jnp.dot(away, weights, precision="highest")), *rest])

    def fold(self, params: Any, frame: Frame) -> Any:
        layers = self.layers(params)
        weights, bias = layers[0]
        weights = weights if frame.scale is None else weights * by_row(frame.scale, weights)
        layers[0] = (
            weights,
            bias if frame.centre is None else bias - jnp.dot(frame.centre, weights, precision="highest"),
        )
        weights, bias = layers[-1]
        if frame.spread is not None:
            weights, bias = weights * frame.spread[None], bias * frame.spread
        layers[-1] = weights, bias if frame.level is None else bias + frame.level
        return self.from_layers(layers)


def affine(X: Array, weights: Array, bias: Array) -> Array:
    return X @ weights + (bias[None] if jnp.ndim(bias) else bias)


@functools.cache
def shaped(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)
