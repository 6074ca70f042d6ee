"""A linear model's scores with each row left out, from one Newton step on the unknowns that are free to move.

Without row i, whose share of the weight is s, the objective is proportional to the whole one less s * (that row's loss
+ the penalty): the mean is over less weight, so the penalty counts for less. The first part changes the Hessian by low
rank. The second changes it by a multiple of the penalty's, so one basis that makes both diagonal serves every row. For
ridge regression it serves other strengths too.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxerm.core.arrays import epsilon, index, is_traced, namespace, ratio, stack_one
from jaxerm.core.repeat import advance
from jaxerm.data.precision import snapshot
from jaxerm.linalg.least_norm import significant
from jaxerm.linalg.scalar import dot
from jaxerm.problem.fit import Fit
from jaxerm.problem.holdout import row_scores
from jaxerm.problem.linear import LinearObjective
from jaxerm.problem.prepared import Prepared
from jaxerm.problem.risk import Risk
from jaxerm.problem.sensitivity import Sensitivity
from jaxerm.selection import kernel_ridge


def leave_one_out(risk: Risk, fit: Fit) -> Any:
    """Each row's score, offset included, under the fit without that row. `fit` is the risk's own.

    It is exact for least squares, ridge and kernel ridge regression, with any weights. For a linear model with other
    losses and penalties, or with `standardize`, it is one Newton step with the zero coefficients held at zero. A score
    is NaN if the other rows do not determine it, or if the fit failed.

    >>> risk = Risk([[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0])
    >>> leave_one_out(risk, erm.minimize(risk)).round(6).tolist()
    [-2.0, 2.0, 2.0]
    """
    if not isinstance(risk, Risk) or not isinstance(fit, Fit):
        raise ValueError(
            f"leave_one_out takes a Risk and its Fit, but got {type(risk).__name__}, {type(fit).__name__}."
        )
    if not has_formula(risk):
        raise ValueError(
            "leave_one_out needs a linear model and a smooth loss, with no ball for a penalty, or kernel ridge "
            f"regression without landmarks, but model={risk.model!r}, loss={risk.loss!r} and penalty={risk.penalty!r}. "
            'cross_validate(risk, folds="loo") refits any model without each row.'
        )
    risk = snapshot(risk)
    risk.checked_params("fit", fit.params)
    lams = namespace(risk.strength).reshape(risk.strength, 1)
    fits = stack_one(jax.tree.map(namespace(fit.code).asarray, fit))
    return left_out_scores(risk, lams, fits)[0]


def has_formula(risk: Risk) -> bool:
    if risk.model.has_kernel:
        return risk.loss.quadratic and not risk.model.landmarks  # type: ignore[attr-defined]
    return risk.model.linear and risk.loss.smooth and not (risk.penalty is not None and risk.penalty.radial)


def left_out_scores(risk: Risk, lams: Any, fits: Fit, bar: Any = None) -> Any:
    """`leave_one_out` for each lane of a path."""
    scores = row_scores(risk, fits)
    precision = risk.precision(lams, scores, fits.params)
    data = Prepared.of(risk, precision)
    lanes = (*precision.cast((lams, fits.params.coef, scores, fits.objective)), fits.failed)
    each_lane: Any = kernel_ridge.left_out
    ridge = risk.loss.quadratic and risk.penalty is not None and risk.penalty.quadratic and len(risk.penalty.terms) == 1
    if risk.model.linear:
        room, by_rows = _room(risk, fits)
        each_lane = functools.partial(_each_lane, room=room, by_rows=by_rows, alike=ridge and not precision.traced)

    def run(lanes: tuple[Any, ...]) -> Any:
        scores, foreign = precision.run(each_lane, data, lanes)
        if not precision.traced and np.any(foreign):
            raise ValueError(
                "fit was not made from this risk: their objectives differ. Pass the risk that was minimised, with the "
                "same rows and the same penalty strength."
            )
        return scores

    if precision.traced or len(lams) == 1 or risk.model.has_kernel:
        advance(bar, len(lams))
        return run(lanes)
    bands, parts = _bands(np.asarray(lams), precision.dtype) if ridge else list(np.arange(len(lams))[:, None]), []
    with jax.core.eval_context():
        for band in bands:  # padded, so that all share a program
            parts.append(run(index(lanes, np.resize(band, max(map(len, bands)))))[: len(band)])
            advance(bar, len(band))
        return namespace(*parts).concatenate(parts)[np.argsort(np.concatenate(bands))]


def _bands(lams: np.ndarray, dtype: np.dtype) -> list[np.ndarray]:
    """The positions of strengths that are near enough to share a basis. It loses as many digits as they span."""
    with np.errstate(divide="ignore", invalid="ignore"):
        numbers = np.where(lams > 0, np.log(lams / lams.max()) // (0.4 * np.log(np.finfo(dtype).eps)), -1)
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]


def _room(risk: Risk, fits: Fit) -> tuple[int, bool]:
    """How many unknowns may move one by one, and whether those under a ridge move in the span of the rows instead."""
    outputs, penalty = risk.outputs, risk.penalty
    determined = (len(risk.X) + 1) * outputs  # the most that the rows alone can settle
    room, counted = risk.unknowns, penalty is not None and not penalty.smooth and not is_traced(fits.params.coef)
    if counted:  # rounded up, so that similar fits share a program
        moving = int(np.count_nonzero(np.asarray(fits.params.coef).reshape(len(fits.code), -1), axis=1).max()) + outputs
        room = min(room, max(64, 2 ** moving.bit_length()))
    if room > 2 * determined and penalty is not None and any(term.quadratic for term in penalty.terms):
        return determined, True
    return room if counted else min(room, 2 * determined), False


@functools.partial(jax.jit, static_argnames=["room", "by_rows", "alike"])
def _each_lane(data: Prepared, lanes: tuple[Array, ...], room: int, by_rows: bool, alike: bool) -> tuple[Array, Array]:
    """The left-out scores, and whether each fit is foreign. Lanes are `alike` if their Hessians differ only by lam."""
    data = data.entered()
    whole = Sensitivity.of(data).problem
    origin = jnp.zeros_like(whole.level) + (0 if data.frame.level is None else data.frame.level)  # taken from y

    def lane(own: tuple[Array, ...]) -> tuple[Array, Array]:
        lam, coef, scores, objective, spoiled = own
        problem = whole.at(lam)
        # A failed lane works on zeros, so that its NaN stays out of other lanes' gradients.
        coef, scores = jnp.where(spoiled, 0, coef), scores.reshape(len(scores), -1)
        coef = coef.reshape(-1, problem.outputs) / problem.design.scale[:, None]
        x = jnp.pad(coef, ((0, int(problem.design.intercept)), (0, 0))).ravel()
        counted = jnp.where((problem.rows.weights > 0) & ~spoiled, scores - origin[None], problem.level[None])
        foreign = ~spoiled & _differs(problem, x, counted, origin, objective)
        if shared is None:
            moves = _Steps.of(problem, x, counted, room, by_rows).moves(problem, x, counted, 1.0)
        else:
            moves = shared.moves(problem, x, counted, ratio(lam, middle))
        return (scores + moves + jnp.where(spoiled | foreign, jnp.nan, 0)).reshape(data.risk.score_shape), foreign

    with jax.default_matmul_precision("highest"):
        middle, zero = jnp.sqrt(jnp.min(lanes[0])) * jnp.sqrt(jnp.max(lanes[0])), jnp.zeros_like(whole.blur)
        shared = _Steps.of(whole.at(middle), zero, whole.rows.y, room, by_rows) if alike else None
        return lax.map(lane, lanes)


def _differs(problem: LinearObjective, x: Array, scores: Array, origin: Array, objective: Array) -> Array:
    """Whether the objective here is not the one given, by more than rounding."""
    rows, eps = problem.rows, epsilon(x)
    losses, penalty = rows.loss(scores, rows.y), problem.penalty(x) - problem.penalty.constant(x)
    rounding = eps * jnp.sum(rows.mean((scores + origin[None]) ** 2 * jnp.abs(rows.loss.curvature(scores, rows.y))))
    allowed = eps**0.5 * (jnp.sum(rows.mean(jnp.abs(losses))) + jnp.abs(penalty)) + rounding
    return ~(jnp.abs(jnp.sum(rows.mean(losses)) + penalty - objective) <= allowed)


def _basis(problem: LinearObjective, x: Array, room: int, by_rows: bool) -> tuple[Array, Array]:
    """Rows that span every Newton step, and whether there was room for them."""
    penalty, margin = problem.penalty, 8 * epsilon(x)  # a change of units may have rounded x off its bound
    moving = penalty.face(x * (1 + margin)).moving & penalty.face(x * (1 - margin)).moving
    ridge = penalty.diagonal_curvature(x)
    ridged = moving & (ridge > 0) & by_rows
    single = moving & ~ridged
    basis = jax.nn.one_hot(jnp.nonzero(single, size=room, fill_value=-1)[0], len(x), dtype=x.dtype)
    complete = jnp.sum(single) <= room
    if not by_rows:
        return basis, complete
    rows = jnp.eye(problem.design.rows * problem.outputs, dtype=x.dtype).reshape(
        -1, problem.design.rows, problem.outputs
    )
    if problem.design.intercept:
        rows -= jnp.mean(rows, axis=1, keepdims=True)
    units = jnp.where(ridged, lax.rsqrt(jnp.where(ridged, ridge, 1)), 0)[None]
    spanning = jax.vmap(problem.transposed_times)(rows) * units
    return jnp.concatenate([basis, _whitener(spanning) @ spanning * units]), complete


def _whitener(vectors: Array) -> Array:
    """Combinations of these rows that are orthonormal or zero. Any basis gives one answer, so it has no derivative."""
    vectors = lax.stop_gradient(vectors)
    units = ratio(1.0, jnp.linalg.norm(vectors, axis=1))
    _, values, across = jnp.linalg.svd(jnp.linalg.qr(vectors.T * units[None], mode="r"), full_matrices=False)
    return jnp.where(significant(values), ratio(1.0, values), 0)[:, None] * across * units[None]


class _Steps(NamedTuple):
    """A basis of the Newton steps in which the Hessian is the identity and the penalty's, `bend`, is diagonal."""

    basis: Array
    design: Array  # (n, k, basis), the scores of each
    curvature: Array  # (n, k, k)
    hessian: Array
    bend: Array
    complete: Array

    @classmethod
    def of(cls, problem: LinearObjective, x: Array, scores: Array, room: int, by_rows: bool) -> _Steps:
        rows, penalty, shares = problem.rows, problem.penalty, problem.rows.weights
        basis, complete = _basis(problem, x, room, by_rows)
        diagonal, coupling = rows.loss.curvature(scores, rows.y), rows.loss.coupling(scores, rows.y)
        curvature = diagonal[:, :, None] * jnp.eye(problem.outputs, dtype=x.dtype)[None]
        curvature -= 0 if coupling is None else coupling[:, :, None] * coupling[:, None]

        # Whitened first, ill-conditioned columns lose no digits by being squared.
        design, bends = jax.vmap(problem.model_scores)(basis), jax.vmap(lambda move: penalty.curvature(x, move))(basis)
        roots = (design * jnp.sqrt(shares * jnp.abs(diagonal))[None]).reshape(len(basis), -1)
        ridges = basis * jnp.sqrt(jnp.abs(penalty.diagonal_curvature(x)))[None]
        whiten = _whitener(jnp.concatenate([roots, ridges], axis=1))
        basis, design = whiten @ basis, jnp.einsum("ab,bik->ika", whiten, design)
        bend = basis @ (whiten @ bends).T
        hessian = jnp.einsum("ika,ikb->ab", design, shares[:, :, None] * curvature @ design) + bend

        values, vectors = jnp.linalg.eigh(lax.stop_gradient(hessian))
        turn = vectors * jnp.where(values > epsilon(values) ** 0.7 * values[-1], lax.rsqrt(values), 0)[None]
        turn @= jnp.linalg.eigh(turn.T @ lax.stop_gradient(bend) @ turn)[1]
        return cls(turn.T @ basis, design @ turn, curvature, turn.T @ hessian @ turn, turn.T @ bend @ turn, complete)

    def moves(self, problem: LinearObjective, x: Array, scores: Array, stronger: Array | float) -> Array:
        """How each row's own (k,) scores move when it is left out, if the penalty is this many times stronger."""
        rows, design, shares = problem.rows, self.design, problem.rows.weights
        slopes, push = rows.loss.slope(scores, rows.y), self.basis @ problem.penalty.gradient(x)
        gradient = jnp.einsum("ik,ika->a", shares * slopes, design) + push  # 0 but for the solver's tolerance
        extra = (stronger * (1 - shares) - 1)[:, :, None]
        gains = lax.stop_gradient(1 / (1 + extra * jnp.diagonal(self.bend)[None, None]))
        # As a linear solve it needs no derivative of the eigenvectors, which have none where eigenvalues repeat.
        solved = lax.custom_linear_solve(
            lambda z: z @ self.hessian + extra * (z @ self.bend), design, lambda _, b: b * gains, symmetric=True
        )
        reach = shares[:, :, None] * jnp.sum(solved[:, :, None] * design[:, None], axis=-1)
        drift = jnp.einsum("ikl,il->ik", reach, slopes) + shares * dot(solved, push) - dot(solved, gradient)
        identity = jnp.eye(problem.outputs, dtype=x.dtype)[None]
        rest = identity - reach @ self.curvature  # 1 less the row's leverage
        invert: Any = jnp.linalg.inv if problem.outputs > 1 else jnp.reciprocal
        settled = jnp.max(jnp.abs(invert(lax.stop_gradient(rest))), axis=(1, 2)) < epsilon(x) ** -0.6
        moves = jnp.sum(invert(jnp.where(settled[:, None, None], rest, identity)) * drift[:, None], axis=2)
        return moves + jnp.where(settled & self.complete, 0, jnp.nan)[:, None]
