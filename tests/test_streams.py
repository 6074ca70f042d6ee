"""Training on batches. It takes the steps that it would take in memory, and a bad batch loses no work."""

import itertools
import threading
import weakref

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Z, changed, counts, flat, repeats, thirds, y

import jaxerm as erm
from jaxerm import Status, families, losses
from jaxerm.models import MLP, Linear
from jaxerm.penalties import L1
from jaxerm.solvers import SGD, Newton, ProjectedSGD


def cut(*arrays, size=32):
    return ([array[start : start + size] for array in arrays] for start in range(0, len(arrays[0]), size))


def train(batches, epochs=1, **options):
    return erm.minimize(
        erm.Risk.from_batches(batches, penalty=L1(0.1)), SGD(learning_rate=0.1, epochs=epochs), **options
    )


def by_hand(batches):
    """The intercept and coefficients after a proximal step on each batch, which counts by its rows."""
    x = np.zeros(6)
    for X, target in batches:
        errors = X @ x[1:] + x[0] - target
        x -= 0.1 * np.append(errors.sum(), errors @ X) / 32
        x[1:] -= np.clip(x[1:], -0.01 * len(X) / 32, 0.01 * len(X) / 32)
    return x


def test_a_list_a_function_and_a_memory_map_give_the_same_epochs_and_the_true_objective(tmp_path):
    np.save(tmp_path / "X.npy", Z)
    mapped, x = np.load(tmp_path / "X.npy", mmap_mode="r"), by_hand(list(cut(Z, y)) * 3)
    dicts = [{"X": jax.numpy.asarray(X), "y": list(target)} for X, target in cut(Z, y)]
    for batches in (list(cut(Z, y)), lambda: cut(Z, y), lambda: cut(mapped, y), dicts):
        fit = train(batches, epochs=3)
        assert fit.status is Status.FINISHED and fit.steps == 12
        assert_allclose(flat(fit), x, rtol=1e-12)
        assert_allclose(fit.objective, np.mean((Z @ x[1:] + x[0] - y) ** 2) / 2 + 0.1 * abs(x[1:]).sum(), rtol=1e-12)


def test_a_generator_gives_one_epoch_and_no_objective_and_may_reuse_its_buffer():
    def reusing():
        buffer = np.empty((32, 5))
        for X, target in cut(Z, y):
            buffer[: len(X)] = X
            yield buffer[: len(X)], target

    fit = train(reusing())
    assert_allclose(flat(fit), by_hand(cut(Z, y)), rtol=1e-12)
    assert np.isnan(fit.objective) and not fit.converged


def test_weights_offsets_and_halves_act_as_they_do_in_memory():
    settings, offset = {"loss": families.Poisson(), "penalty": L1(0.05)}, y / 10
    batches = [dict(zip(("X", "y", "weights", "offset"), b, strict=True)) for b in cut(Z, counts, repeats, offset)]
    fit = erm.minimize(erm.Risk.from_batches(batches, **settings), ProjectedSGD(learning_rate=0.05, epochs=2))
    solver = ProjectedSGD(learning_rate=0.05, epochs=2, batch_size=32, sampling="cyclic")
    held = erm.minimize(erm.Risk(Z, counts, weights=repeats, offset=offset, **settings), solver)
    assert_allclose(np.hstack([*fit.halves, fit.objective]), np.hstack([*held.halves, held.objective]), rtol=1e-12)


def test_the_default_learns_raw_columns_from_one_row_at_a_time():
    X, target = Z * [1, 1e3, 1e-3, 10, 1] + [0, 2020, 0, -50, 1e4], 1e6 + 1e3 * y
    fit = erm.minimize(erm.Risk.from_batches(lambda: cut(X, target, size=1)))
    assert_allclose(fit.objective, np.mean((fit.predict(X) - target) ** 2) / 2, rtol=1e-9)
    design = np.c_[Z, np.ones(100)]
    assert fit.objective < 1.01 * 1e6 * np.linalg.lstsq(design, y)[1][0] / 200


def test_a_network_learns_labels_that_its_first_batch_lacks_and_stops_early():
    names = np.array(["low", "middle", "high"])[thirds]
    rows = np.append(np.flatnonzero(thirds == 0)[:16], np.arange(64))
    stream = erm.Risk.from_batches(
        list(cut(Z[rows], names[rows], size=16)),
        model=MLP((16,)),
        loss=families.Categorical(),
        classes=np.unique(names),
    )
    fit = erm.minimize(stream, SGD(optax.adam, learning_rate=0.03, epochs=300), validation=(Z[64:], names[64:]))
    assert len(fit.history.validation) < 300 and np.mean(fit.predict(Z[64:]) == names[64:]) > 0.6
    chances = fit.predict_proba(Z[64:])[np.arange(36), np.searchsorted(fit.classes, names[64:])]
    assert_allclose(-np.log(chances).mean(), fit.history.validation.min(), rtol=1e-9)


def test_batches_load_on_another_thread_and_are_not_kept():
    threads, copies, alive = set(), [], []

    class Watched(np.ma.MaskedArray):  # the one kind of array that keeps its class when the stream copies it
        def copy(self):
            copies.append(weakref.ref(data := np.array(self)))
            return data

    def endless():
        while True:
            threads.add(threading.current_thread())
            alive.append(sum(copy() is not None for copy in copies))
            yield Watched(Z[:32]), y[:32]

    train(itertools.islice(endless(), 100))
    assert threading.current_thread() not in threads and max(alive) <= 20


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ((changed(Z[:32], (5, 1), np.nan), y[:32]), r"X has 1 missing \(NaN\) value, at row 5, column 1"),
        ((Z[:32], changed(y[:32], 7, np.inf)), "y has 1 infinite value, at row 7"),
        ((Z[:32, :4], y[:32]), r"X has rows of shape \(4,\), but those that are fitted have \(5,\)"),
        ((Z[:32], y[:32, None]), r"y has rows of shape \(1,\)"),
        ((Z[:32], y[:31]), r"y has shape \(31,\), but X has 32 rows"),
        ((Z[:0], y[:0]), "X has no rows"),
        (Z[:32], r"it must be \(X, y\).*is a ndarray"),
        ({"image": Z[:32], "label": y[:32]}, r".*has keys \['image', 'label'\]"),
    ],
)
def test_a_bad_batch_is_named_and_the_fit_so_far_comes_with_it(bad, message):
    good = list(cut(Z, y))
    with pytest.raises(ValueError, match=f"In batch 3 of epoch 0: {message}") as caught:
        train([*good[:3], bad, good[3]])
    assert_allclose(flat(caught.value.fit), by_hand(good[:3]), rtol=1e-12)


def test_training_goes_on_from_the_fit_in_an_error():
    good = list(cut(Z, y))
    with pytest.raises(ValueError, match="In batch 3") as caught:
        train([*good[:3], None])
    assert_allclose(flat(train(good, init=caught.value.fit)), by_hand(good[:3] + good), rtol=1e-12)


def test_an_exhausted_iterator_is_an_error():
    batches = cut(Z, y)
    with pytest.raises(ValueError, match="exhausted after one epoch, but epochs=2"):
        train(cut(Z, y), epochs=2)
    with pytest.raises(ValueError, match="nothing in epoch 1: it is empty or exhausted") as caught:
        train(lambda: batches, epochs=3)
    assert_array_equal(caught.value.fit.steps, 4)
    with pytest.raises(ValueError, match="nothing in epoch 0") as caught:
        train(batches)
    assert caught.value.fit is None


def test_a_diverging_stream_stops_but_a_change_of_scale_does_not():
    with pytest.raises(erm.ConvergenceError, match=r"diverged at step \d .*smaller learning_rate"):
        train(itertools.cycle(cut(100 * Z, y)))
    quiet = [(Z[:32], np.zeros(32))] * 16
    assert_allclose(flat(train([*quiet, *cut(Z, y)])), by_hand(cut(Z, y)), rtol=1e-12)


@pytest.mark.parametrize(
    ("batches", "options", "solver", "message"),
    [
        (3, {}, None, "batches must be an iterable"),
        ([(Z, y)], {}, Newton(), "needs all rows at once"),
        ([(Z, y)], {}, SGD(batch_size=8), "Leave out batch_size"),
        ([(Z, y)], {"weights": repeats}, None, "not weights. Give it in each batch"),
        ([(Z, y)], {"model": Linear(standardize=True)}, None, "needs the columns' variances"),
        ([(Z, thirds)], {"loss": families.Categorical()}, None, r"from_batches\(..., classes=...\)"),
        ([(Z, 0 * thirds)], {"loss": losses.Logistic()}, None, r"only one class.*classes=...\)"),
    ],
)
def test_what_a_stream_cannot_do_is_named(batches, options, solver, message):
    with pytest.raises(ValueError, match=message):
        erm.minimize(erm.Risk.from_batches(batches, **options), solver)
