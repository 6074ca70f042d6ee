"""Metrics against scikit-learn, and what they promise about weights, NaN, precision and bad input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn import metrics as reference

from jaxerm import families, losses, metrics

rng = np.random.default_rng(0)
N = 40
W = np.arange(N) % 4 * rng.random(N)
Y, MEAN = rng.gamma(2, size=(2, N))
YS, MEANS = rng.gamma(2, size=(2, N, 3))
BITS, TIED = rng.integers(2, size=N), rng.integers(-2, 3, size=N) * 1.0
CLASSES, GUESSES = rng.integers(3, size=(2, N))
CHANCES = softmax(rng.normal(size=(N, 3)), axis=1)


def times(factor, function):
    return lambda *args, **options: factor * function(*args, **options)


CASES = [
    (metrics.squared_error, Y, MEAN, reference.mean_squared_error),
    (metrics.squared_error, YS, MEANS, reference.mean_squared_error),
    (metrics.absolute_error, YS, MEANS, reference.mean_absolute_error),
    (metrics.r2, Y, MEAN, reference.r2_score),
    (metrics.r2, YS, MEANS, reference.r2_score),
    (metrics.zero_one, CLASSES, GUESSES * 1.0, reference.zero_one_loss),
    (metrics.accuracy, CLASSES, GUESSES * 1.0, reference.accuracy_score),
    (metrics.log_loss, CLASSES, CHANCES, reference.log_loss),
    (metrics.log_loss, 2 * BITS - 1, expit(TIED), reference.log_loss),
    (metrics.auc, BITS, TIED, reference.roc_auc_score),
    (metrics.auc, (YS > 2) * 1, MEANS, reference.roc_auc_score),
    (metrics.Deviance(families.Poisson()), np.floor(Y), MEAN, reference.mean_poisson_deviance),
    (metrics.deviance(families.Gamma("inverse")), Y, MEAN, reference.mean_gamma_deviance),
    (metrics.Deviance(families.Categorical()), CLASSES, CHANCES, times(2, reference.log_loss)),
    (metrics.MeanLoss(losses.Squared()), YS, MEANS, times(3 / 2, reference.mean_squared_error)),
    (metrics.MeanLoss(lambda score, y: jnp.abs(score - y)), Y, MEAN, reference.mean_absolute_error),
]
every_case = pytest.mark.parametrize("metric, y, prediction, peer", CASES, ids=[repr(case[0]) for case in CASES])


@every_case
def test_numpy_input_matches_scikit_learn_in_float64_with_x64_off(metric, y, prediction, peer):
    with jax.enable_x64(False):
        plain, weighted = metric(y, prediction), metric(y, prediction, W)
    assert type(plain) is np.float64
    assert_allclose([plain, weighted], [peer(y, prediction), peer(y, prediction, sample_weight=W)], rtol=1e-13)


@every_case
def test_a_nan_counts_exactly_when_its_row_does(metric, y, prediction, peer):
    ignored, counted = prediction.copy(), prediction.copy()
    ignored[0], ignored[4], counted[1] = np.nan, np.inf, np.nan
    expected = [peer(y, prediction, sample_weight=W), np.nan]
    assert_allclose([metric(y, ignored, W), metric(y, counted, W)], expected, rtol=1e-13)
    lanes = jax.jit(jax.vmap(lambda metric, *args: metric(*args), (None, None, 0, None)))
    assert_allclose(lanes(metric, y, np.stack([ignored, counted]), W), expected, rtol=1e-13)


@every_case
def test_shapes_are_never_broadcast(metric, y, prediction, peer):
    for args in [
        (y, prediction[..., None]),
        (y[:-1], prediction),
        (y, prediction, W[:, None]),
        (y[:0], prediction[:0]),
    ]:
        with pytest.raises(ValueError, match="shape"):
            metric(*args)


@pytest.mark.parametrize("metric", [metrics.r2, metrics.Deviance(families.Poisson())], ids=repr)
def test_float32_stays_float32(metric):
    value = metric(Y.astype(np.float32), MEAN.astype(np.float32), W)
    assert type(value) is np.float32
    assert_allclose(value, metric(Y, MEAN, W), rtol=1e-6)


def test_a_row_of_weight_zero_spoils_no_gradient():
    metric, score = metrics.MeanLoss(families.Poisson()), np.where(W == 0, np.resize([np.nan, 1e3, np.inf], N), TIED)
    slope = jax.jit(jax.grad(lambda score: metric(Y, score, W)))(score)
    assert_allclose(slope, W / W.sum() * (np.exp(TIED) - Y))


def test_the_derivative_in_a_weight_of_zero_is_one_sided():
    slope = jax.jit(jax.grad(lambda weights: metrics.squared_error(Y, MEAN, weights)))(W)
    errors = (Y - MEAN) ** 2
    assert_allclose(slope, (errors - np.average(errors, weights=W)) / W.sum())


@pytest.mark.parametrize("names", [["no", "yes"], np.array(["no", "yes"], object), [1, 2], [False, True], [0.5, 1.5]])
def test_any_two_sorted_labels_serve(names):
    names, chance = np.asarray(names), expit(TIED)
    both = np.stack([1 - chance, chance], axis=1)
    for metric in (metrics.auc, metrics.log_loss):
        assert_allclose([metric(names[BITS], chance), metric(names[BITS], both)], metric(BITS, chance))
    assert metrics.accuracy(names[BITS], names[GUESSES % 2]) == metrics.accuracy(BITS, GUESSES % 2)


def test_class_indices_need_not_all_be_present():
    assert_allclose(metrics.log_loss([2, 2], CHANCES[:2]), -np.log(CHANCES[:2, 2]).mean())


def test_an_undefined_metric_is_nan():
    assert np.isnan(metrics.r2(np.full(N, 0.1), MEAN, W))
    assert np.isnan(metrics.auc(BITS, TIED, weights=BITS))


def test_a_mean_on_the_edge_is_perfect_or_infinitely_wrong():
    metric = metrics.Deviance(families.Tweedie(1.5))
    assert (metric([0.0], [0.0]), metric([1.0], [0.0])) == (0, np.inf)
    assert (metrics.log_loss([0, 1], [0.0, 1.0]), metrics.log_loss([0, 1], [1.0, 1.0])) == (0, np.inf)


def test_unsigned_integers_do_not_wrap_round():
    assert metrics.absolute_error(np.array([3], np.uint8), np.array([1], np.uint8)) == 2


@pytest.mark.parametrize(
    "metric, args, message",
    [
        (metrics.squared_error, (Y, MEAN, W - 0.01), "weights must be finite and at least 0; the first bad row is 0"),
        (metrics.squared_error, (Y, MEAN, 0 * W), "must not all be 0"),
        (metrics.accuracy, (BITS, expit(TIED)), "not scores or probabilities"),
        (metrics.auc, (CLASSES, TIED), "two labels"),
        (metrics.log_loss, (CLASSES, expit(TIED)), "exactly 2 different labels"),
        (metrics.log_loss, (BITS, TIED), "from 0 to 1"),
        (metrics.log_loss, (CLASSES, CHANCES / 2), "sum to 1"),
        (metrics.MeanLoss(losses.Logistic()), (BITS, TIED), r"-1 or \+1 for Logistic"),
        (metrics.MeanLoss(families.Categorical()), (CLASSES + 1, CHANCES), "number of classes"),
    ],
)
def test_senseless_input_is_an_error_or_nan_when_traced(metric, args, message):
    with pytest.raises(ValueError, match=message):
        metric(*args)
    assert np.isnan(jax.jit(lambda *args: metric(*args))(*args))


def test_text_is_not_compared_with_numbers():
    with pytest.raises(ValueError, match="text"):
        metrics.accuracy(["0", "1"], [0, 1])


def test_each_metric_knows_its_direction_and_the_losses_it_suits():
    fitted = [losses.Squared(), losses.Logistic(), families.Bernoulli(), families.Categorical()]
    table = [
        (metrics.squared_error, True, [1, 0, 0, 0]),
        (metrics.r2, False, [1, 0, 0, 0]),
        (metrics.zero_one, True, [0, 1, 1, 1]),
        (metrics.accuracy, False, [0, 1, 1, 1]),
        (metrics.log_loss, True, [0, 1, 1, 1]),
        (metrics.auc, False, [0, 1, 1, 0]),
        (metrics.Deviance(families.Poisson()), True, [1, 0, 0, 0]),
        (metrics.MeanLoss(losses.Exponential()), True, [0, 1, 0, 0]),
    ]
    for metric, lower_is_better, suits in table:
        assert (metric.lower_is_better, [metric.suits(loss) for loss in fitted]) == (lower_is_better, suits)


@pytest.mark.parametrize("metric", [metrics.accuracy, metrics.zero_one])
@pytest.mark.parametrize(
    "y, labels",
    [
        (["a", "b"], np.array(["a", None])),
        ([1, 2], np.array([1, np.iinfo(np.int64).min])),
        (jnp.array([1, 2], jnp.int32), np.array([1, np.iinfo(np.int64).min])),
        ([1, 2], jnp.array([1, np.iinfo(np.int32).min], jnp.int32)),
    ],
)
def test_the_label_of_a_failed_fit_counts_as_nan(metric, y, labels):
    with jax.enable_x64(False):
        assert np.isnan(metric(y, labels))
        assert metric(y, labels, [1, 0]) == (metric is metrics.accuracy)
