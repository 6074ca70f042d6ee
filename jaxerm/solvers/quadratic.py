"""Coordinate descent on a penalised quadratic, with conjugate gradients once it has found which entries move."""

from typing import Any, NamedTuple, Protocol, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import epsilon, ratio
from jaxerm.linalg.scalar import add_rows, native, read, repeat, sparse_product, write
from jaxerm.penalties.flat import FlatPenalty
from jaxerm.solvers import norms

_ROUNDS = 100


class Iterate(NamedTuple):
    x: Array
    gradient: Array


class Model(Protocol):
    """A quadratic plus a penalty, however it is held."""

    @property
    def penalty(self) -> FlatPenalty: ...

    @property
    def diagonal(self) -> Array: ...

    def moved(self, at: Iterate, x: Array) -> Iterate:
        """The iterate at x, given another."""

    def violation(self, at: Iterate) -> Array: ...

    def minimise(self, at: Iterate, allowed: Array) -> Iterate:
        """Go on until no entry's violation of optimality is above what is `allowed` to it."""

    def _replace(self, *, penalty: Any) -> Self: ...


class Quadratic(NamedTuple):
    """x' gram x / 2 + (a linear term that the iterate's gradient carries) + penalty(x), in the first `size` entries."""

    gram: Array
    diagonal: Array  # positive everywhere
    size: Array
    penalty: FlatPenalty
    order: Array | None  # in which to visit the entries
    steps: Array  # for each entry, a gradient step that cannot overshoot within its block

    @classmethod
    def of(cls, gram: Array, least: Array, size: Array, penalty: FlatPenalty, order: Array | None) -> Quadratic:
        """`least` is a floor for the diagonal. The entries of a block must be adjacent."""
        places = jnp.arange(len(gram), dtype=jnp.int32)
        diagonal = jnp.where(places < size, jnp.maximum(jnp.diagonal(gram), least), 1)
        if (blocks := penalty.blocks) is None:
            return cls(gram, diagonal, size, penalty, order, 1 / diagonal)
        near = places[:, None] + jnp.arange(1 - blocks.largest, blocks.largest)[None]
        inside = jnp.clip(near, 0, size - 1)
        together = (near == inside) & (blocks.ids[inside] == blocks.ids[:, None])
        correlations = jnp.abs(gram[places[:, None], inside]) * lax.rsqrt(diagonal[:, None] * diagonal[inside])
        gershgorin = jnp.maximum(jnp.sum(jnp.where(together, correlations, 0), axis=1), 1)
        return cls(gram, diagonal, size, penalty, order, 1 / (diagonal * gershgorin))

    @property
    def used(self) -> Array:
        return jnp.arange(len(self.diagonal), dtype=jnp.int32) < self.size

    def times(self, direction: Array) -> Array:
        product = sparse_product if self.penalty.blocks is None else native(sparse_product)  # else all is native
        return jnp.where(self.used, product(direction, self.gram, self.size), 0)

    def violation(self, at: Iterate) -> Array:
        return jnp.where(self.used, self.penalty.violation(at.x, at.gradient, self.diagonal), 0)

    def moved(self, at: Iterate, x: Array) -> Iterate:
        return Iterate(x, at.gradient + jnp.where(self.used, native(sparse_product)(x - at.x, self.gram, self.size), 0))

    def minimise(self, at: Iterate, allowed: Array) -> Iterate:
        return (native(_minimise) if self.penalty.blocks is None else _minimise)(self, at, allowed)


def _minimise(model: Quadratic, start: Iterate, allowed: Array) -> Iterate:
    sweep = _sweep if model.penalty.blocks is None else native(_sweep_blocks)

    def round_(carry: tuple[Iterate, Array, Array]) -> tuple[Iterate, Array, Array]:
        at = sweep(model, carry[0])
        rounding = epsilon(at.x) / 2 * jnp.max(jnp.abs(at.x) * jnp.sqrt(model.diagonal))
        at, worst = _slide(model, at, allowed + rounding)
        return at, worst, carry[2] + 1

    carry = (start, jnp.full((), jnp.inf, start.x.dtype), jnp.int32(0))
    return lax.while_loop(lambda carry: (carry[1] > 1) & (carry[2] < _ROUNDS), round_, carry)[0]


def _entry(vector: Array, position: Array) -> Array:
    return read(vector, (position,), (1,))


def _moved(model: Quadratic, gradient: Array, j: Array, x: Array, old: Array) -> Array:
    """The gradient once entry j has changed. Reading the change back from x keeps XLA from copying either."""
    change = (_entry(x, j) - _entry(old, j))[0]
    return add_rows(gradient, model.gram, [j], [change], jnp.where(change == 0, 0, model.size))


def _sweep(model: Quadratic, start: Iterate) -> Iterate:
    """Minimise exactly over each entry in turn."""

    def update(visit: Array, at: Iterate) -> Iterate:
        j = visit if model.order is None else _entry(model.order, visit)[0]
        old, step = _entry(start.x, j), _entry(model.steps, j)
        x = write(at.x, (j,), model.penalty.take(j[None], True).prox(old - step * _entry(at.gradient, j), step))
        return Iterate(x, _moved(model, at.gradient, j, x, start.x))

    x, gradient = repeat(model.size, update, start)
    return Iterate(x, jnp.where(model.used, gradient, 0))


def _sweep_blocks(model: Quadratic, start: Iterate) -> Iterate:
    """Take a proximal gradient step on each block in turn."""
    blocks, room = model.penalty.blocks, len(start.x)
    assert blocks is not None
    ids, span = jnp.where(model.used, blocks.ids, -1), min(blocks.largest, room)
    leads = ids != jnp.append(-1, ids[:-1])

    def update(j: Array, at: Iterate) -> Iterate:
        first = jnp.minimum(j, room - span)
        own_ids, old, gradient, step, kept = (
            read(vector, (first,), (span,)) for vector in (ids, start.x, at.gradient, model.steps, at.x)
        )
        inside = own_ids == _entry(ids, j)
        places = jnp.where(inside, first + jnp.arange(span, dtype=jnp.int32), j)
        new = model.penalty.take_block(places, inside).prox(old - step * gradient, step)
        x = write(at.x, (first,), jnp.where(inside, new, kept))
        count = jnp.sum(inside, dtype=jnp.int32)
        return Iterate(x, repeat(count, lambda i, gradient: _moved(model, gradient, j + i, x, start.x), at.gradient))

    def visit_block(visit: Array, at: Iterate) -> Iterate:
        j = visit if model.order is None else _entry(model.order, visit)[0]
        return repeat(_entry(leads, j)[0], lambda _, at: update(j, at), at)

    x, gradient = repeat(model.size, visit_block, start)
    return Iterate(x, jnp.where(model.used, gradient, 0))


class _Slide(NamedTuple):
    at: Iterate
    way: Array  # from the start. Added to x step by step, it would gather rounding that the gradient does not see.
    moving: Array
    descent: Array  # minus the whole gradient along the face
    direction: Array
    energy: Array
    taken: Array
    worst: Array
    proceed: Array


def _slide(model: Quadratic, start: Iterate, allowed: Array) -> tuple[Iterate, Array]:
    """Conjugate gradients on the face of the penalty, and the worst violation after them as a share of `allowed`.

    An entry that reaches the face's edge stays there. It stops when entries off the face have more to gain.
    """
    penalty = model.penalty
    face = penalty.face(start.x)
    inverse = 1 / (model.diagonal + jnp.maximum(penalty.diagonal_curvature(start.x), 0))
    inverse_root, inverse_allowed = jnp.sqrt(inverse), 1 / allowed

    moving = face.moving & model.used
    slope = jnp.where(moving, penalty.gradient(start.x), 0)
    descent = jnp.where(moving, -start.gradient - slope, 0)
    curved = penalty.blocks is not None  # then the penalty's quadratic model is rough, and its prox is costly
    precondition = norms.preconditioner(penalty, start.x, 1 / inverse) if curved else lambda descent: descent * inverse

    def on_face(descent: Array) -> Array:
        return jnp.max(jnp.abs(descent) * inverse_root * inverse_allowed)

    enough = on_face(descent) / 10

    def judged(
        at: Iterate, way: Array, moving: Array, descent: Array, direction: Array, energy: Array, count: Array
    ) -> _Slide:
        on, off = (
            on_face(descent),
            enough if curved else jnp.max(jnp.where(moving, 0, model.violation(at) * inverse_allowed)),
        )
        proceed = (on > jnp.maximum(1, 0.3 * off)) & (count < 20 + 2 * model.size)
        return _Slide(at, way, moving, descent, direction, energy, count, jnp.maximum(on, off), proceed)

    def advance(slide: _Slide) -> _Slide:
        (x, gradient), descent = slide.at, slide.descent
        energy = jnp.sum(descent * (steepest := jnp.where(slide.moving, precondition(descent), 0)))
        direction = steepest + ratio(energy, slide.energy) * slide.direction
        product = model.times(direction)
        whole = product + penalty.curvature(start.x, direction)
        edge = jnp.where(direction > 0, face.upper, face.lower)
        room = jnp.where(direction == 0, jnp.inf, (edge - x) / direction)
        least = epsilon(x) * jnp.sum(direction * direction * model.diagonal)
        reach = jnp.minimum(room, norms.room(penalty, slope, x, direction)) if curved else room
        length = jnp.minimum(energy / jnp.maximum(jnp.sum(direction * whole), least), jnp.min(reach))
        stopped = reach <= length
        moving = slide.moving & ~stopped
        way = slide.way + length * direction
        x = jnp.where(room <= length, edge, jnp.where(slide.moving, jnp.clip(start.x + way, face.lower, face.upper), x))
        at = Iterate(x, gradient + length * product)
        descent = jnp.where(moving, descent - length * whole, 0)
        return judged(at, way, moving, descent, direction, jnp.where(jnp.any(stopped), 0, energy), slide.taken + 1)

    zeros = jnp.zeros_like(descent)
    first = judged(start, zeros, moving, descent, zeros, jnp.zeros((), descent.dtype), jnp.int32(0))
    slide = lax.while_loop(lambda slide: slide.proceed, advance, first)
    if not curved:
        return slide.at, slide.worst
    at = _backtrack(penalty, start, slide.at)
    return at, jnp.max(model.violation(at) * inverse_allowed)


def _backtrack(penalty: FlatPenalty, start: Iterate, end: Iterate) -> Iterate:
    """Halve a move until it lowers the objective, for a penalty that its quadratic model only approximates."""
    move, turn, before = end.x - start.x, end.gradient - start.gradient, penalty(start.x)

    def too_long(t: Array) -> Array:
        change = t * jnp.vdot(start.gradient + t * turn / 2, move) + penalty(start.x + t * move) - before
        return ~(change <= 4 * epsilon(move) * before) & (t > 0)

    t = lax.while_loop(too_long, lambda t: jnp.where(t > 1e-6, t / 2, 0), jnp.ones((), move.dtype))
    return Iterate(jnp.where(t == 1, end.x, start.x + t * move), start.gradient + t * turn)
