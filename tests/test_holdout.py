"""Splitting a risk, and judging a fit on held-out rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Z, bits, counts, repeats, thirds, uniform, y
from sklearn import metrics as reference

import jaxerm as erm
from jaxerm import families, losses, metrics, penalties

WORDS = np.array(["no", "yes"])[bits.astype(int)]
NUMBERED = erm.Risk(np.arange(100.0)[:, None], y, weights=repeats, offset=uniform)
LOGISTIC = erm.Risk(Z, WORDS, loss=losses.Logistic(), penalty=penalties.L2(0.1), weights=repeats)
RIDGE = erm.Risk(Z, y, penalty=penalties.L2(0.1), weights=repeats)


def test_split_deals_every_row_once_with_its_weight_and_offset():
    parts = NUMBERED.split(0.8)
    rows = [part.X[:, 0].astype(int) for part in parts]
    assert [len(own) for own in rows] == [80, 20]
    assert_array_equal(np.sort(np.concatenate(rows)), np.arange(100))
    for part, own in zip(parts, rows, strict=True):
        assert_array_equal([part.y, part.weights, part.offset], [y[own], repeats[own], uniform[own]])


def test_split_follows_its_key_alone_traced_or_not():
    held = lambda key: NUMBERED.split(0.8, key=key)[1].X
    assert_array_equal(held(None), held(None))
    assert_array_equal(jax.jit(held)(jax.random.key(1)), held(jax.random.PRNGKey(1)))
    assert not np.array_equal(held(jax.random.key(1)), held(jax.random.key(2)))


def test_split_divides_each_class_in_proportion():
    labels = np.repeat(["a", "b", "c"], [80, 15, 5])
    for seed in range(5):
        _, test = erm.Risk(Z, labels, loss=families.Categorical()).split(0.8, key=jax.random.key(seed))
        assert np.unique(test.y, return_counts=True)[1].tolist() == [16, 3, 1]


@pytest.mark.parametrize("fraction, cause", [(80, "between 0 and 1"), (np.nan, "between"), (0.999, "one part empty")])
def test_split_refuses_a_bad_fraction(fraction, cause):
    with pytest.raises(ValueError, match=cause):
        NUMBERED.split(fraction)


@pytest.mark.usefixtures("float32_mode")
def test_evaluate_matches_scikit_learn_in_float64():
    fit, classifier = erm.minimize(RIDGE), erm.minimize(LOGISTIC)
    mean, chance, weighted = fit.predict(Z), classifier.predict_proba(Z)[:, 1], {"sample_weight": repeats}
    pairs = [
        (RIDGE.evaluate(fit), reference.mean_squared_error(y, mean, **weighted) / 2),
        (RIDGE.evaluate(fit, metrics.r2), reference.r2_score(y, mean, **weighted)),
        (LOGISTIC.evaluate(classifier), reference.log_loss(WORDS, chance, **weighted)),
        (LOGISTIC.evaluate(classifier, metrics.log_loss), reference.log_loss(WORDS, chance, **weighted)),
        (LOGISTIC.evaluate(classifier, metrics.auc), reference.roc_auc_score(WORDS, chance, **weighted)),
        (
            LOGISTIC.evaluate(classifier, metrics.accuracy),
            reference.accuracy_score(WORDS, classifier.predict(Z), **weighted),
        ),
    ]
    assert all(type(ours) is np.float64 for ours, _ in pairs)
    assert_allclose(*zip(*pairs, strict=True), rtol=1e-13)


def test_evaluate_uses_the_offset_and_refuses_scores_on_another_scale():
    risk = erm.Risk(Z, counts, loss=families.Poisson(), penalty=penalties.L2(0.1), weights=repeats, offset=uniform)
    fit = erm.minimize(risk)
    expected = reference.mean_poisson_deviance(counts, fit.predict(Z, offset=uniform), sample_weight=repeats)
    assert_allclose(risk.evaluate(fit, metrics.Deviance(families.Poisson())), expected, rtol=1e-13)
    with pytest.raises(ValueError, match="Give the risk the fit's loss"):
        erm.Risk(Z, counts, offset=uniform).evaluate(fit)


def test_evaluate_matches_labels_by_name_when_the_held_out_rows_lack_a_class():
    fit = erm.minimize(erm.Risk(Z, thirds, loss=families.Categorical(), penalty=penalties.L2(0.1), weights=repeats))
    X, labels = Z[thirds > 0], thirds[thirds > 0]
    held = erm.Risk(X, labels, loss=families.Categorical())
    assert_allclose(held.evaluate(fit, metrics.accuracy), np.mean(fit.predict(X) == labels), rtol=1e-13)
    assert_allclose(held.evaluate(fit), reference.log_loss(labels, fit.predict_proba(X), labels=[0, 1, 2]), rtol=1e-13)


def test_each_lane_has_its_own_metric_and_a_failed_one_is_nan():
    def accuracy(lams):
        fits = jax.vmap(lambda lam: erm.minimize(LOGISTIC.replace(penalty=penalties.L2(lam))))(lams)
        return LOGISTIC.evaluate(fits, metrics.accuracy)

    expected = [LOGISTIC.evaluate(erm.minimize(LOGISTIC), metrics.accuracy), np.nan]
    assert_allclose(accuracy(jnp.array([0.1, -1.0])), expected, rtol=1e-13)
    assert np.isnan(LOGISTIC.evaluate(erm.minimize(LOGISTIC, max_steps=1, strict=False), metrics.accuracy))


@pytest.mark.parametrize(
    "risk, metric, cause",
    [
        (RIDGE, metrics.accuracy, "cannot judge a fit made with loss=Squared"),
        (RIDGE, "r2", "must be a metric"),
        (RIDGE, metrics.Deviance(families.Gamma()), "y must be"),
        (LOGISTIC, None, "Give the risk the fit's loss"),
        (erm.Risk(Z, y[:, None]), None, "Nothing is broadcast"),
    ],
)
def test_evaluate_says_why_it_cannot(risk, metric, cause):
    with pytest.raises(ValueError, match=cause):
        risk.evaluate(erm.minimize(RIDGE), metric)
