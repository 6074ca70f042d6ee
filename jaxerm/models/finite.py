"""A finite class of hypotheses."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxerm.core.arrays import as_array
from jaxerm.core.component import static
from jaxerm.core.function import Staged
from jaxerm.losses import Loss
from jaxerm.models.base import Model, shaped
from jaxerm.penalties import Penalty


class Choice(NamedTuple):
    """The empirical risk of every hypothesis, and the position of the first of the best."""

    risks: Any
    index: Any  # type: ignore[assignment]


class Finite(Model):
    """A class of a few functions. A fit tries them all, so it minimises any loss exactly, `ZeroOne` included.

    A hypothesis gives a score for each row of X, and must treat each row alone. A positive score, or True, stands for
    the last of two classes. The parameters are a `Choice`.

    Args:
        hypotheses: a list of functions of X or, with `over`, one function of a candidate and X.
        over: the candidates: an array, or a pytree of arrays, with one along the first axis for each hypothesis. This
            form compiles as quickly for a million as for one.

    >>> cuts = Finite(lambda cut, X: X[:, 0] > cut, over=[0.5, 1.5, 2.5])
    >>> fit = erm.minimize(erm.Risk([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1], model=cuts, loss=erm.losses.ZeroOne()))
    >>> int(fit.params.index), fit.params.risks.tolist(), fit.status.name
    (1, [0.25, 0.0, 0.25], 'CONVERGED')
    """

    score: Any  # of a candidate, on one row
    over: Any
    count: int = static()
    whole: tuple[bool, ...] = static()  # which leaves of `over` are integers, since every leaf is cast to floats

    algorithm = "exhaustive"
    greedy = exhaustive = keeps_precision = True

    def __init__(self, hypotheses: Any, over: Any = None) -> None:
        if over is None:
            hypotheses, over = _by_position(hypotheses)
        elif not callable(hypotheses):
            raise ValueError("With over=, Finite's hypotheses must be one function of a candidate and X.")
        listed = isinstance(over, list | tuple) and all(np.isscalar(entry) for entry in over)
        over = as_array(over) if listed else over
        leaves = jax.tree.leaves(over)
        lengths = {np.shape(leaf)[:1] for leaf in leaves}
        if len(lengths) != 1 or lengths & {(), (0,)}:
            raise ValueError(
                "Finite's over must hold arrays with one entry or more along a first axis of the same length, "
                f"but has shapes {[np.shape(leaf) for leaf in leaves]}."
            )
        whole = tuple(leaf.dtype.kind in "iub" for leaf in leaves)
        self._set(score=hypotheses, over=over, count=len(leaves[0]), whole=whole)

    def scores_of(self, index: Array, X: Array) -> Array:
        """Those of one hypothesis."""
        leaves, structure = jax.tree.flatten(jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self.over))
        leaves = [leaf.astype(jnp.int32) if whole else leaf for leaf, whole in zip(leaves, self.whole, strict=True)]
        # It was traced for one row, so that it serves batches of every size.
        return jax.vmap(lambda row: self.score(jax.tree.unflatten(structure, leaves), row[None])[0])(X).astype(X.dtype)

    def __call__(self, params: Choice, X: Array, key: Array | None = None) -> Array:
        failed = jnp.isnan(jnp.asarray(params.risks)[params.index])
        return jnp.where(failed, jnp.nan, self.scores_of(params.index, X))

    def check(self, loss: Loss, penalty: Penalty | None) -> None:
        if penalty is not None:
            raise ValueError(f"penalty={penalty!r} applies to coefficients, and Finite has none. Leave it out.")

    def bound(self, X: Any, shape: tuple[int, ...]) -> Finite:
        source = self.score.function if isinstance(self.score, Staged) else self.score
        if source is None:  # it has passed through a transformation, and stays as it was traced
            return self
        leaves, structure = jax.tree.flatten(self.over)
        candidate = [
            jax.ShapeDtypeStruct(leaf.shape[1:], jnp.int32 if whole else jnp.float32)
            for leaf, whole in zip(leaves, self.whole, strict=True)
        ]
        score = Staged(source, jax.tree.unflatten(structure, candidate), shaped(1, *X.shape[1:]))
        if (found := getattr(score.output_shapes(), "shape", None)) != (1, *shape):
            raise ValueError(
                f"A hypothesis must give scores of shape {(1, *shape)} for one row of shape {(1, *X.shape[1:])}, "
                f"but gives {found}. Write it for a batch of rows, as in X[:, 0] > 1."
            )
        return self._with(score=score)

    def support(self, params: Choice, dual: Any) -> Any:
        """Which hypotheses are as good as the best."""
        return params.risks == params.risks.min(axis=-1, keepdims=True)

    def describe(self, params: Choice) -> dict[str, str]:
        return {"hypothesis": f"{params.index}, of {self.count}"}

    def __repr__(self) -> str:
        return f"Finite({self.count} hypotheses)"


def _by_position(hypotheses: Any) -> tuple[Any, np.ndarray]:
    """A list of functions, as one function over their positions."""
    functions = list(hypotheses) if np.iterable(hypotheses) else []
    if not functions or not all(map(callable, functions)):
        raise ValueError("Finite's hypotheses must list one function of X or more. For one of a candidate, pass over=.")

    def score(position: Array, X: Array) -> Array:
        # A new lambda each time, or JAX would answer from its own cache.
        branches = [lambda X, function=function: jnp.asarray(function(X), X.dtype) for function in functions]
        try:
            return jax.lax.switch(position, branches, X)
        except TypeError:
            if len(shapes := {jax.eval_shape(branch, X).shape for branch in branches}) == 1:
                raise
            raise ValueError(f"Every hypothesis must give scores of one shape, but they give {shapes}.") from None

    return score, np.arange(len(functions))
