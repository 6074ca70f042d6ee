"""Bagging, forests, AdaBoost, stagewise modelling and boosting."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble

import jaxerm as erm
from jaxerm import families, kernels, losses, models, penalties, solvers
from jaxerm.core.platform import algorithms_for
from jaxerm.data.resample import resample
from jaxerm.models import AdaBoost, Bagging, Boosting, Forest, Stagewise, Tree

slow = pytest.mark.slow
_random = np.random.default_rng(1)
X, NEW = _random.normal(size=(2, 200, 4)).astype(np.float32).astype(float)
y, y_new = (2 * np.sin(rows[:, 0]) + rows[:, 1] + _random.normal(size=200) / 2 for rows in (X, NEW))
w = np.arange(200) % 4
BOOST = Boosting(8, max_depth=3)


def fit(model, y=y, X=X, key=None, **options):
    return erm.minimize(erm.Risk(X, y, model=model, **options), key=key)


def leaves_of(values):
    return [np.isclose(values, value, rtol=0, atol=1e-13) for value in np.unique(values)]


def test_a_forest_averages_its_trees_and_judges_rows_by_those_that_left_them_out():
    forest = fit(Forest(30, max_features=2))
    means = forest.staged(X)
    trees = np.diff(means * np.arange(1, 31)[:, None], axis=0, prepend=0)
    unseen = abs(trees - y) > 1e-9  # a full tree fits the rows that it drew
    assert 0.33 < unseen.mean() < 0.40
    bag = forest.out_of_bag
    np.testing.assert_allclose(bag.predictions, np.sum(trees * unseen, axis=0) / unseen.sum(axis=0), atol=1e-9)
    np.testing.assert_allclose(forest.predict(X), means[-1])
    assert bag.error == pytest.approx(np.mean((bag.predictions - y) ** 2)) == pytest.approx(2 * bag.loss)
    assert bag.error == pytest.approx(np.mean((forest.predict(NEW) - y_new) ** 2), rel=0.35)
    assert forest.importances.sum() == pytest.approx(1) and forest.importances[:2].sum() > 0.8
    np.testing.assert_array_equal(fit(Forest(30, max_features=2)).predict(NEW), forest.predict(NEW))
    assert not np.allclose(fit(Forest(30, max_features=2), key=jax.random.key(1)).predict(NEW), forest.predict(NEW))


@slow
def test_a_forest_of_classes_draws_columns_evenly_and_ignores_absent_rows():
    labels = np.array(["a", "b", "c"])[np.digitize(y, [-1, 1])]
    model, loss = Forest(200, max_features=1, max_depth=1), families.Categorical()
    forest = fit(model, labels, loss=loss, weights=w)
    assert np.all(abs(np.bincount(forest.params.members.feature[:, 0]) - 50) < 25)
    assert np.mean(forest.out_of_bag.predictions == labels) > 0.45
    order = np.argsort(w == 0, kind="stable")
    moved = fit(model, labels[order], np.where(w[:, None] > 0, X, NEW)[order], loss=loss, weights=1e-9 * w[order])
    np.testing.assert_allclose(moved.predict_proba(NEW), forest.predict_proba(NEW), atol=1e-12)
    assert erm.Risk(X, labels, model=Forest(), loss=loss).model.base.drawn_columns(50) == 7


@pytest.mark.parametrize("weights", [[1, 0, 3, 6], [0.5, 0, 0.7, 2], [1, 0, 3, 1e8]], ids=["copies", "whole", "many"])
def test_a_resample_has_the_moments_of_drawing_with_replacement(weights):
    weights, count = jnp.array(weights, float), 300
    draws = jax.lax.map(lambda key: resample(key, weights, 4, float), jax.random.split(jax.random.key(0), count))
    whole = weights[0] == 1
    variance = weights * (1 - weights / weights.sum()) if whole else weights**2 * 2 / 3
    assert np.all(abs(draws.mean(axis=0) - weights) <= 4 * np.sqrt(variance / count) + 1e-4 * weights)
    assert np.all(draws >= 0) and np.allclose(draws.var(axis=0)[:3], variance[:3], rtol=0.3)


@slow
@pytest.mark.parametrize(
    ("base", "penalty", "solver"),
    [
        (models.Linear(), penalties.L1(0.1), None),
        (models.Kernel(kernels.RBF(0.2)), penalties.L2(0.01), None),
        (models.MLP((8,)), None, solvers.SGD(learning_rate=0.05, epochs=20, batch_size=50)),
    ],
    ids=["lasso", "kernel", "network"],
)
def test_any_model_can_be_bagged(base, penalty, solver):
    bag = erm.minimize(erm.Risk(X, y, model=Bagging(base, 4), penalty=penalty), solver)
    assert np.mean((bag.predict(NEW) - y_new) ** 2) < 0.3 * y_new.var()
    assert np.isnan(bag.out_of_bag.predictions).mean() == pytest.approx(0.632**4, abs=0.08)
    if base.linear:
        coef, intercept = bag.params.members
        np.testing.assert_allclose(bag.predict(NEW), NEW @ coef.mean(axis=0) + intercept.mean())
        assert coef[:, 0].std() > 0.01 and np.any(coef[:, 2:] == 0)


@pytest.mark.parametrize("kind", [Bagging, Stagewise])
def test_members_in_float32_keep_the_digits_of_timestamps(kind, float32_mode, tmp_path):
    solver = solvers.SGD(learning_rate=0.05, epochs=5, batch_size=50)

    def fitted(start):
        validation = (NEW + start, y_new) if kind is Stagewise else None
        return erm.minimize(erm.Risk(X + start, y, model=kind(models.MLP((8,)), 2)), solver, validation=validation)

    near, far = fitted(0.0), fitted(1.7e9)
    erm.save(far, tmp_path / "fit")
    np.testing.assert_allclose(erm.load(tmp_path / "fit").predict(NEW + 1.7e9), near.predict(NEW), atol=1e-4)
    np.testing.assert_allclose(near.model(near.params, jnp.asarray(NEW)), near.predict(NEW), atol=1e-4)


@pytest.mark.parametrize(
    "base",
    [models.Linear(), models.Kernel(kernels.RBF(0.2)), models.Kernel(kernels.RBF(0.2), landmarks=20)],
    ids=["linear", "kernel", "landmarks"],
)
def test_traced_members_keep_the_digits_of_timestamps(base, float32_mode):
    def predictions(lam, start):
        return fit(Bagging(base, 2), X=X + start, penalty=penalties.L2(lam)).predict(NEW + start)

    near, far = (
        jax.vmap(lambda lam, start=start: predictions(lam, start))(jnp.array([0.1, 1])) for start in (0, 1.7e9)
    )
    np.testing.assert_allclose(far, near, atol=1e-4)


@pytest.mark.parametrize("cuts", [[0], pytest.param([-1, 1], marks=slow)], ids=["two", "three"])
def test_adaboost_is_scikit_learns(cuts):
    labels = np.digitize(y, cuts)
    ours, peer = fit(AdaBoost(15), labels), ensemble.AdaBoostClassifier(n_estimators=15).fit(X, labels)
    np.testing.assert_allclose(ours.params.errors, peer.estimator_errors_)
    np.testing.assert_allclose(2 * ours.params.weights, peer.estimator_weights_)
    np.testing.assert_array_equal(ours.staged(NEW), list(peer.staged_predict(NEW)))
    np.testing.assert_allclose(ours.importances, peer.feature_importances_, atol=1e-12)
    np.testing.assert_array_equal(ours.predict_proba(NEW).argmax(axis=1), ours.predict(NEW))


def test_stagewise_stumps_under_the_exponential_loss_are_adaboost():
    stagewise, adaboost = fit(Stagewise(Tree(1), 15), y > 0, loss=losses.Exponential()), fit(AdaBoost(15), y > 0)
    np.testing.assert_allclose(stagewise.params.weights, adaboost.params.weights, rtol=1e-10)
    np.testing.assert_allclose(stagewise.decision_function(NEW), adaboost.decision_function(NEW), atol=1e-10)
    errors = adaboost.params.errors
    assert adaboost.objective == pytest.approx(np.prod(2 * np.sqrt(errors * (1 - errors))))


def test_adaboost_stops_at_a_perfect_or_useless_learner():
    perfect = fit(AdaBoost(15), X[:, 2] > 0)
    assert perfect.steps == 1 and perfect.params.errors.tolist() == [0] and np.isfinite(perfect.params.weights[0])
    np.testing.assert_array_equal(perfect.predict(X), X[:, 2] > 0)
    corners = np.tile([[0.0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0]], (50, 1))
    useless = fit(AdaBoost(15), corners.sum(axis=1) == 1, corners)
    assert useless.steps == 0 and useless.status is erm.Status.FINISHED and np.all(useless.predict_proba(NEW) == 0.5)


@slow
def test_stagewise_linear_fits_reach_the_linear_optimum():
    counts = np.floor(np.exp(y / 2))
    staged = fit(Stagewise(models.Linear(), 60), counts, loss=families.Poisson())
    best = erm.minimize(erm.Risk(X, counts, loss=families.Poisson()))
    np.testing.assert_allclose(staged.predict(NEW), best.predict(NEW), rtol=1e-4)


def test_boosting_squares_is_scikit_learns_at_any_scale():
    peer, ours = ensemble.GradientBoostingRegressor(n_estimators=8).fit(X, y), fit(BOOST)
    np.testing.assert_allclose(ours.staged(X), list(peer.staged_predict(X)), atol=1e-12)
    assert ours.rules(0).startswith("x0 <= ") and ours.importances.argmax() == 0
    scaled = fit(BOOST, 1e-9 * y + 1e-3, 1e9 * X)
    np.testing.assert_allclose((scaled.predict(1e9 * NEW) - 1e-3) * 1e9, ours.predict(NEW), atol=1e-6)
    assert fit(BOOST, np.full(200, 3.7)).predict(NEW) == pytest.approx(np.full(200, 3.7), abs=1e-14)


@slow
def test_boosting_weights_are_repeated_rows_and_a_users_loss_is_the_built_in_one():
    signs, loss = np.sign(y), losses.Logistic()
    scores = fit(BOOST, signs, loss=loss, weights=1e-6 * w).decision_function(NEW)
    own = fit(BOOST, signs.repeat(w), X.repeat(w, axis=0), loss=lambda score, y: jnp.logaddexp(0, -y * score))
    np.testing.assert_allclose(own.decision_function(NEW), scores, atol=1e-9)


@slow
def test_a_leaf_takes_a_shrunk_newton_step_from_the_best_constant():
    counts, exposure = np.floor(np.exp(y / 2)), 0.5 + w
    boosted = fit(Boosting(1, 0.5, 2, l2=3.0, min_leaf=10), counts, loss=families.Poisson(), offset=np.log(exposure))
    rate = counts.sum() / exposure.sum()
    steps = boosted.decision_function(X, offset=0 * y) - np.log(rate)
    for leaf in leaves_of(steps):
        mean = rate * exposure[leaf].sum()
        assert leaf.sum() >= 10 and steps[leaf][0] == pytest.approx(0.5 * (counts[leaf].sum() - mean) / (mean + 3))


@slow
@pytest.mark.parametrize(
    "loss", [losses.Quantile(0.3), lambda score, y: jnp.maximum(0.3 * (y - score), 0.7 * (score - y))]
)
def test_a_kinked_loss_gets_exact_leaves(loss):
    values = fit(Boosting(1, 1.0, 2), loss=loss).predict(X)
    assert len(leaves_of(values)) == 4
    for leaf in leaves_of(values):
        assert np.sum(y[leaf] < values[leaf] - 1e-12) <= 0.3 * leaf.sum() <= np.sum(y[leaf] <= values[leaf] + 1e-12)


@slow
@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (families.Gamma(link="inverse"), np.exp(y)),
        (families.Categorical(), np.digitize(y, [-1, 2.5])),
        (losses.Huber(0.01), np.column_stack([100 * y, X[:, 3]])),
    ],
    ids=["domain", "classes", "flat"],
)
def test_full_steps_never_raise_the_loss(loss, target):
    risk = erm.Risk(X, target, model=Boosting(8, 1.0, 3), loss=loss)
    boosted = erm.minimize(risk, record=True)
    objectives = boosted.history.objective
    assert np.all(np.diff(objectives) < 0) and objectives[-1] == pytest.approx(risk.objective(boosted.params))
    assert objectives[-1] < erm.minimize(risk.replace(model=Boosting(8, 1e-9, 3)), record=True).objective / 2


def test_validation_keeps_the_best_stage_and_a_bar_shows(capsys):
    model = Boosting(200, 0.5, 3, subsample=0.7, max_features=3, patience=5)
    boosted = erm.minimize(erm.Risk(X, y, model=model), validation=(NEW, y_new), progress=True)
    curve, stages = boosted.history.validation, boosted.staged(NEW)
    assert len(curve) == boosted.steps + 5 < 200 and len(stages) == boosted.steps == curve.argmin() + 1
    np.testing.assert_allclose(np.mean((stages - y_new) ** 2, axis=1) / 2, curve[: len(stages)])
    assert boosted.objective == pytest.approx(np.mean((boosted.predict(X) - y) ** 2) / 2)
    assert "Boosting" in capsys.readouterr().err


@slow
@pytest.mark.parametrize(
    ("model", "loss"), [(Forest(3, max_depth=3), None), (Boosting(3, max_depth=2), losses.Absolute())]
)
def test_jit_vmap_and_derivatives_with_the_splits_fixed(model, loss):
    total = lambda y: jnp.sum(fit(model, y[:199], X[:199], loss=loss).predict(NEW) ** 2)
    push = NEW[:, 0]
    values, slopes = jax.device_get(jax.jit(jax.vmap(jax.value_and_grad(total)))(y + np.outer([0, 1e-7, -1e-7], push)))
    assert slopes[0] @ push == pytest.approx((values[1] - values[2]) / 2e-7, rel=1e-4)


@slow
@pytest.mark.parametrize("copies", [1, 90], ids=["few rows", "rounded sums"])
def test_an_accelerator_boosts_the_same_trees(copies):
    random = np.random.default_rng(2)
    frame = pd.DataFrame(random.normal(size=(200 * copies, 2)), columns=["u", "v"])
    frame["g"] = random.choice(list("abcdefgh"), len(frame))
    target = np.sin(3 * frame.u) + frame.g.isin(["b", "g"]) * frame.v
    frame.loc[::7, "u"] = np.nan
    with algorithms_for("gpu"):
        scattered = fit(BOOST, target, frame)
    np.testing.assert_allclose(scattered.predict(frame), fit(BOOST, target, frame).predict(frame), atol=1e-10)
    assert scattered.objective < 0.75 * target.var() / 2


@slow
def test_large_data_grows_the_same_trees(monkeypatch):
    """Rows that do not fit the cache are fetched ahead, or moved together."""
    rows, target = np.tile(X, (6, 1)), np.tile(y, 6)
    monkeypatch.setattr("jaxerm.trees.occupied.CACHED", 0)
    monkeypatch.setattr("jaxerm.trees.histograms.CACHED", 0)
    np.testing.assert_array_equal(fit(Tree(), target, rows, weights=np.tile(w, 6)).predict(X)[w > 0], y[w > 0])
    np.testing.assert_allclose(fit(BOOST, target, rows).predict(NEW), fit(BOOST).predict(NEW), atol=1e-12)


@slow
def test_spam_is_filtered_as_well_as_by_scikit_learn(shared_data):
    table = pd.read_csv(shared_data / "bench" / "spam.csv.gz").to_numpy()
    rows, labels = table[:, :-1].astype(float), table[:, -1].astype(str)
    for model, peer in [
        (Forest(50), ensemble.RandomForestClassifier(50, random_state=0)),
        (Boosting(), ensemble.HistGradientBoostingClassifier(max_depth=6, max_iter=50)),
    ]:
        ours, theirs = fit(model, labels[::2], rows[::2], loss=losses.Logistic()), peer.fit(rows[::2], labels[::2])
        assert np.mean(ours.predict(rows[1::2]) == labels[1::2]) > theirs.score(rows[1::2], labels[1::2]) - 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Forest(0), "Forest's n must be an integer of at least 1"),
        (lambda: Forest(5, max_features=0), "Forest's max_features"),
        (lambda: Bagging("tree", 5), "base must be a model"),
        (lambda: Boosting(learning_rate=0.0), "learning_rate must be one number above 0"),
        (lambda: Boosting(subsample=1.5), "subsample"),
        (lambda: Boosting(l2=-1), "l2"),
        (lambda: Boosting(max_depth=0), "max_depth"),
        (lambda: fit(Forest(), penalty=penalties.L2(0.1)), "a tree has none"),
        (lambda: fit(BOOST, penalty=penalties.L1(0.1)), "means nothing for Boosting"),
        (lambda: fit(BOOST, y > 0, loss=losses.ZeroOne()), "no slope"),
        (lambda: fit(AdaBoost(), loss=losses.Squared()), "exponential loss"),
        (lambda: erm.minimize(erm.Risk(X, y, model=Forest()), solvers.SGD()), "solver= means nothing for Forest"),
        (lambda: fit(Bagging(models.Linear()), X=np.where(X > 2, np.nan, X)), "missing"),
        (lambda: fit(BOOST).out_of_bag, "leaves no rows out"),
        (lambda: fit(BOOST).rules(), r"Say which, as in rules\(0\)"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
