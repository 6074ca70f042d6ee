"""The saddle-point system of a design A, with positive diagonal matrices C and D:

    C x + A' u = right,    u = D (A x + shift).

It is factorised on whichever side of A is the shorter, and solved by conjugate gradients if both are long.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.cholesky import Cholesky
from jaxerm.linalg.conjugate import Solution, conjugate_gradient
from jaxerm.linalg.design import Design
from jaxerm.linalg.gram import Curvature, full_gram, partial_gram, tiled
from jaxerm.linalg.least_norm import triangular_factor
from jaxerm.linalg.panels import Panels
from jaxerm.linalg.scalar import repeat
from jaxerm.linalg.shards import shards_of

_SIDE = 4000  # of the largest matrix that is factorised
_WORK_A_PASS = 3000  # a Gram matrix of rows is made if it takes no more multiplications than this many products
_RANK = 512  # columns that a preconditioner takes exactly
_PROBES = 8

type Saddle = Callable[[Array, Array], tuple[Array, Array]]


def times(design: Design, x: Array) -> Array:
    return design.times(x[:, None])[:, 0]


def transposed_times(design: Design, u: Array) -> Array:
    return design.transposed_times(u[:, None])[:, 0]


def saddle(design: Design, rows: Array, columns: Array, accuracy: Array) -> Saddle:
    """A function from (right, shift) to (x, u), for D = diag(rows) and C = diag(columns).

    A row of weight 0 has u = 0, and a column of infinite weight has x = 0. `accuracy` is how much of the second
    equation may be left, as a sum of squares weighted by D, if the solve is iterative.
    """
    whole = shards_of(design.values) == 1  # or else a Gram matrix of rows would gather them
    if design.width <= (min(design.rows, _SIDE) if whole else _SIDE):
        return _by_columns(design, rows, columns)
    softness, counted = 1 / columns, rows > 0
    give = jnp.where(counted, ratio(1.0, rows), 1)
    work = design.rows**2 * design.width
    inverse: Callable[[Array], Array]
    if whole and design.rows <= _SIDE and work <= max(_WORK_A_PASS * design.matrix.size, 1e9):
        inverse = _row_factor(design, softness, counted, give).solve
    else:
        inverse = _row_iteration(design, softness, counted, give, accuracy)

    def solve(right: Array, shift: Array) -> tuple[Array, Array]:
        u = inverse(jnp.where(counted, times(design, softness * right) + shift, 0))
        return softness * (right - transposed_times(design, u)), u

    return solve


def _by_columns(design: Design, rows: Array, columns: Array) -> Saddle:
    """By the normal equations, in C + A' D A."""
    moving = columns < jnp.inf
    gram = jnp.where(moving[:, None] & moving[None], full_gram(design, Curvature(rows[:, None])), 0)

    def panel(_: Array) -> Array:
        return jnp.where(moving[:, None], triangular_factor(design, jnp.sqrt(rows)[:, None], rows[:, None][:, :0]).T, 0)

    factor = _factor(gram, jnp.where(moving, columns, 1), panel, batches=1)

    def solve(right: Array, shift: Array) -> tuple[Array, Array]:
        x = factor.solve(jnp.where(moving, right - transposed_times(design, rows * shift), 0))
        return x, rows * (times(design, x) + shift)

    return solve


def _row_factor(design: Design, softness: Array, counted: Array, give: Array) -> Cholesky:
    """The factor of 1 / D + A (1 / C) A'."""
    panels = Panels(design, counted.astype(give.dtype), jnp.sqrt(softness))
    return _factor(panels.row_gram(), give, panels.at, panels.count)


def _factor(gram: Array, diagonal: Array, panel: Callable[[Array], Array], batches: int) -> Cholesky:
    """The factor of gram + diag(diagonal), where `gram` is the sum of each panel times its transpose.

    Where Cholesky's method loses too many digits, QR of the panels themselves loses only half as many.
    """
    quick = Cholesky.of(gram + jnp.diag(diagonal))

    def absorb(number: Array, upper: Array) -> Array:
        return jnp.linalg.qr(jnp.concatenate([panel(number).T * quick.units[None], upper]), mode="r")

    def careful() -> Array:
        return repeat(batches, absorb, jnp.diag(jnp.sqrt(diagonal) * quick.units)).T

    return quick._replace(lower=lax.cond(quick.least_pivot > epsilon(gram) ** 0.7, lambda: quick.lower, careful))


def _row_iteration(
    design: Design, softness: Array, counted: Array, give: Array, accuracy: Array
) -> Callable[[Array], Array]:
    """The inverse of 1 / D + A (1 / C) A', by conjugate gradients."""
    precondition = _row_preconditioner(design, softness, counted, give)

    def apply(u: Array) -> tuple[Array, None]:
        return give * u + jnp.where(counted, times(design, softness * transposed_times(design, u)), 0), None

    def inverse(right: Array) -> Array:
        return conjugate_gradient(
            apply,
            Solution(jnp.zeros_like(right), right, None),
            precondition,
            lambda now: jnp.sum(now.residual**2 / give) > accuracy,
            limit=2000,
        ).x

    return inverse


def _row_preconditioner(design: Design, softness: Array, counted: Array, give: Array) -> Callable[[Array], Array]:
    """Woodbury's identity for the columns that weigh most, and for the rest a diagonal that random signs estimate."""
    size, eps = tiled(min(_RANK, design.width)), epsilon(give)
    chosen = lax.top_k(jnp.log(softness * design.all_norms).astype(jnp.float32), min(size, design.width))[1]
    is_chosen = jnp.zeros(design.width, bool).at[chosen].set(True)
    signs = jax.random.rademacher(jax.random.key(0), (design.width, _PROBES), give.dtype)
    # A little of the chosen columns stays in the diagonal, or the identity would cancel every digit.
    roots = jnp.sqrt(softness * jnp.where(is_chosen, eps**0.6, 1))
    weights = jnp.where(counted, 1 / (give + jnp.mean(design.times(roots[:, None] * signs) ** 2, axis=1)), 0)
    unknowns, blank = jnp.pad(chosen, (0, size - len(chosen))), jnp.zeros((size, size), give.dtype)
    gram = partial_gram(design, Curvature(weights[:, None]), unknowns, jnp.int32(len(chosen)), blank)
    moving = softness[chosen] > 0
    gram = jnp.where(moving[:, None] & moving[None], gram[: len(chosen), : len(chosen)], 0)
    factor = Cholesky.of(gram + jnp.diag(ratio(1.0, softness[chosen])), jitter=100 * eps)

    def precondition(left: Array) -> Array:
        x = factor.solve(jnp.where(moving, transposed_times(design, weights * left)[chosen], 0))
        return weights * (left - times(design, jnp.zeros_like(softness).at[chosen].set(x)))

    return precondition
