"""A fitted model on new rows, for every lane of a fit at once."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxerm.core.arrays import over_lanes
from jaxerm.core.repeat import run_each
from jaxerm.data.checks import is_numpy
from jaxerm.data.origin import Origin, shift, typical_rows
from jaxerm.data.precision import Precision
from jaxerm.linalg.matrix import Matrix
from jaxerm.models.base import Model
from jaxerm.problem.kernel.prediction import kernel_scores


class Anchor(NamedTuple):
    """A point near the data, and the first layer's output there. From it predictions keep digits that the bias lost."""

    origin: Origin
    bias: Any


def apply_model(model: Model, params: Any, anchor: Anchor | None, X: Any, lanes: int, method: str = "__call__") -> Any:
    """A method of the model on X. All but X have `lanes` leading axes, and so has the result."""
    if model.has_kernel:
        return kernel_scores(model, params, X, lanes)
    precision = Precision.of((jax.tree.leaves(params)[0], X), (model, params), host=model.keeps_precision)
    if model.linear and precision.dtype == np.float64:  # no digits to save, so X need not be moved
        anchor = None
        if precision.host:
            return _linear(lanes, X, *params)
    origin = None
    if is_numpy(X) and (model.takes_floats or X.dtype.kind not in "iub"):
        X, origin = shift(X, None if anchor is None else typical_rows(len(X)), precision.dtype)
    (model, anchor), params = precision.cast((model, anchor)), precision.cast(params, model.greedy)
    if model.greedy and precision.host and anchor is None:
        return _in_blocks(precision, model, params, X, lanes, method)
    if not (precision.host and model.linear):
        return precision.run(_compiled, model, params, anchor, X, origin, lanes=lanes, method=method)
    coef, bias = params  # NumPy compiles nothing for a new number of rows
    if anchor is not None and origin is not None:
        away = origin.offset_from(anchor.origin)
        bias = anchor.bias + np.sum(away.reshape(away.shape + (1,) * (coef.ndim - away.ndim)) * coef, axis=lanes)
    return _linear(lanes, X, coef, bias)


def _in_blocks(precision: Precision, model: Model, params: Any, X: Any, lanes: int, method: str) -> Any:
    """A walk down trees uses one core, so blocks of rows share two. Their few sizes spare compiling for each X."""
    deep = max(leaf.shape[-1] for leaf in jax.tree.leaves(params) if leaf.ndim) > 2**10
    size, axis = min(2 ** (max(len(X), 16) - 1).bit_length(), 2**13 if deep else 2**11), lanes + (method == "staged")
    with jax.core.eval_context(), jax.enable_x64(precision.dtype == np.float64):
        params = jax.device_put(params)

    def block(number: int) -> Any:
        rows = X[number * size : (number + 1) * size]
        rows = rows if len(rows) == size else np.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (X.ndim - 1))
        return precision.run(_compiled, model, params, None, rows, (), lanes=lanes, method=method)

    count = max(-(-len(X) // size), 1)
    blocks = [block(0)] if count == 1 else run_each(block, count, None, threads=True)
    return np.concatenate(blocks, axis)[(slice(None),) * axis + (slice(len(X)),)]


def _linear(lanes: int, X: Any, coef: Any, bias: Any) -> Any:
    if isinstance(X, Matrix):
        scores = np.moveaxis(X @ np.moveaxis(coef, lanes, 0), 0, lanes)
    else:
        scores = np.moveaxis(np.tensordot(coef, X, (lanes, 1)), -1, lanes)
    scores += np.expand_dims(bias, lanes)
    return scores


@functools.partial(jax.jit, static_argnames=["lanes", "method"])
def _compiled(model: Any, params: Any, anchor: Anchor | None, X: Any, origin: Any, lanes: int, method: str) -> Any:
    if origin is None and (model.takes_floats or X.dtype.kind not in "iub"):
        dtype = next((leaf.dtype for leaf in jax.tree.leaves(params) if leaf.dtype.kind == "f"), X.dtype)
        X, origin = shift(X, None if anchor is None else typical_rows(len(X)), dtype)

    def one(model: Any, params: Any, anchor: Anchor | None) -> Any:
        if anchor is not None:
            params = model.shifted(params, anchor.bias, origin.offset_from(anchor.origin))
            model = model.seen_from(origin)
        with jax.default_matmul_precision("highest" if model.keeps_precision else None):
            return getattr(model, method)(params, X)

    return over_lanes(one, lanes)(model, params, anchor)
