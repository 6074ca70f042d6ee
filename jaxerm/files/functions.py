"""A user's function is never stored. A file keeps what it gave for a few arguments, by which it is known again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxerm.core.arrays import is_traced
from jaxerm.core.function import Staged


class Probe(NamedTuple):
    """Trial `arguments` and their `results`, along a leading axis, and the arrays that the function closed over."""

    arguments: tuple[Any, ...]
    results: list[Any]
    closure: list[Any]

    @classmethod
    def of(cls, function: Staged) -> Probe:
        closure, code = function.tree_flatten()
        size = sum(leaf.size for leaf in jax.tree.leaves(code.inputs))
        random, trials = np.random.default_rng(0), int(np.clip(2048 // max(size, 1), 1, 64))

        def draw(leaf: Any) -> np.ndarray:
            if not jnp.issubdtype(leaf.dtype, jnp.floating):
                whole = random.integers(0, 2, (trials, *leaf.shape)) if leaf.ndim else np.arange(trials)
                return whole.astype(leaf.dtype)  # one integer may pick among branches, so it counts upwards
            sizes = np.geomspace(0.1, 30, trials) if leaf.ndim == 0 else max(leaf.shape[0], 1) ** -0.5
            return (sizes * random.normal(size=(trials, *leaf.shape))).astype(np.float32)

        arguments = jax.tree.map(draw, code.inputs)
        return cls(arguments, _results(function, arguments), closure)

    def restore(self, kind: type[Staged], candidate: Callable[..., Any], lanes: tuple[int, ...]) -> Staged | None:
        """The candidate as the saved fit held it, or None if it computes something else."""
        source = candidate.function if isinstance(candidate, Staged) else candidate
        staged: Any = candidate
        if source is not None:
            staged = object.__new__(kind)
            shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), self.arguments)
            Staged.__init__(staged, source, *shapes)
        own, code = staged.tree_flatten()
        own = [np.broadcast_to(leaf, (*lanes, *leaf.shape)) for leaf in _first_lane(own, code)]
        # The saved arrays are right for every lane, but another release of JAX may close over others.
        for closure in (self.closure, own):
            if [np.shape(leaf) for leaf in closure] == [leaf.shape for leaf in own] or not closure + own:
                function = kind.tree_unflatten(code, closure)
                results = _results(function, self.arguments)
                if len(results) == len(self.results) and all(map(_agree, results, self.results, strict=True)):
                    return function
        return None


def _first_lane(closure: list[Any], code: Any) -> list[Any]:
    if is_traced(closure):
        raise ValueError("A function that closes over traced values cannot be saved or loaded.")
    variables = next(iter(code.jaxprs.values())).constvars
    pairs = zip(map(np.asarray, closure), variables, strict=True)
    return [leaf[(0,) * (leaf.ndim - variable.aval.ndim)] for leaf, variable in pairs]


def _results(function: Staged, arguments: tuple[Any, ...]) -> list[np.ndarray]:
    closure, code = function.tree_flatten()
    plain = Staged.tree_unflatten(code, _first_lane(closure, code))
    with jax.core.eval_context():
        results = jax.jit(lambda plain, arguments: jax.vmap(plain)(*arguments))(plain, arguments)
    return [np.asarray(leaf, np.float32) for leaf in jax.tree.leaves(results)]


def _agree(found: np.ndarray, saved: np.ndarray) -> bool:
    """To within what another device or precision might change. Overflow is left out, since it depends on both."""
    if found.size != saved.size:
        return False
    found, saved = found.ravel(), saved.ravel()
    compared = np.isfinite(found) & np.isfinite(saved)
    alike = np.mean(np.isfinite(found) == np.isfinite(saved)) >= 0.75
    return bool(alike and np.allclose(found[compared], saved[compared], rtol=2e-3, atol=2e-4))
