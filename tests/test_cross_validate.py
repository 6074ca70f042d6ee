"""Cross-validation against separate refits, and what it promises about folds, failures and transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Z, bits, central_difference, changed, compilations, flat, repeats, uniform, y
from sklearn.linear_model import LassoCV, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit

import jaxerm as erm
from jaxerm import losses, metrics, models, penalties
from jaxerm.selection.folds import make_folds
from jaxerm.solve.stand_in import stand_ins

IDS = np.arange(100) % 5
UNEVEN = np.digitize(np.arange(100), [10, 30, 45, 80])
LAMS = np.array([0.3, 0.01, 1.0, 0.1])
LASSO = erm.Risk(Z, y, penalty=penalties.L1(1.0))
RIDGE = erm.Risk(Z, y, penalty=penalties.L2(1.0))
LOGISTIC = erm.Risk(Z, bits, loss=losses.Logistic(), penalty=penalties.L2(1.0))

_random = np.random.default_rng(1)
TALL = _random.normal(size=(2000, 5)) * [1, 10, 0.1, 1, 1] + [0, 5, 0, -20, 0]
TARGET, OFFSET = TALL @ [1, 0.1, 3, 0, 0] + _random.normal(size=2000), _random.normal(size=2000)
TALL_IDS, TALL_WEIGHTS = np.arange(2000) % 3, _random.random(2000) * (np.arange(2000) % 7 > 0)


def ridge_scores(X, target, weights, ids, lam, standardize=False):
    """Half the held-out squared error of scikit-learn's ridge on each fold."""
    scores = []
    for held in ids[None] == np.unique(ids)[:, None]:
        own = weights[~held]
        centred = X - np.average(X[~held], axis=0, weights=own)[None]
        spread = np.sqrt(np.average(centred[~held] ** 2, axis=0, weights=own)) if standardize else np.ones(X.shape[1])
        columns = centred / np.where(spread > 0, spread, 1)[None]
        peer = Ridge(lam * own.sum(), solver="svd").fit(columns[~held], target[~held], own)
        scores.append(np.average((peer.predict(columns[held]) - target[held]) ** 2, weights=weights[held]) / 2)
    return scores


@pytest.mark.usefixtures("float32_mode")
def test_lasso_scores_and_choice_match_scikit_learn_in_float64():
    cv = erm.cross_validate(LASSO, LAMS, folds=IDS, metric=metrics.squared_error, tol=1e-13)
    peer = LassoCV(alphas=LAMS, cv=PredefinedSplit(IDS), tol=1e-14).fit(Z, y)
    assert type(cv.scores) is np.ndarray and cv.scores.dtype == cv.best.params.coef.dtype == np.float64
    assert_allclose(cv.scores[:, np.argsort(-LAMS)], peer.mse_path_.T, rtol=1e-9)
    assert cv.best_lam == peer.alpha_
    assert_allclose(flat(cv.best), np.append(peer.intercept_, peer.coef_), atol=1e-9)


def test_uneven_weighted_folds_count_by_their_weight_and_give_the_one_standard_error_rule():
    cv = erm.cross_validate(RIDGE.replace(weights=repeats), LAMS, folds=np.array(list("abcde"))[UNEVEN])
    scores = np.transpose([ridge_scores(Z, y, repeats, UNEVEN, lam) for lam in LAMS])
    masses = np.bincount(UNEVEN, repeats)
    mean = np.average(scores, axis=0, weights=masses)
    error = np.sqrt(np.average((scores - mean) ** 2, axis=0, weights=masses) / 4)
    assert_allclose(cv.scores, scores, rtol=1e-10)
    assert_allclose([cv.mean, cv.standard_error], [mean, error], rtol=1e-9)
    assert cv.best_lam == LAMS[mean.argmin()] < cv.lam_1se == LAMS[mean <= (mean + error)[mean.argmin()]].max()
    peer = Ridge(cv.lam_1se * repeats.sum()).fit(Z, y, repeats)
    assert_allclose(cv.best_1se.predict(Z), peer.predict(Z), atol=1e-10)


def test_a_metric_that_should_be_high_is_maximised():
    cv = erm.cross_validate(LOGISTIC, LAMS, folds=IDS, metric=metrics.auc)
    peer = erm.path(LOGISTIC.replace(weights=IDS != 2), LAMS)[0]
    assert_allclose(cv.scores[2, 0], roc_auc_score(bits[IDS == 2], peer.decision_function(Z[IDS == 2])), rtol=1e-12)
    assert cv.mean[cv.best_index] == cv.mean.max() > cv.mean.min()


def test_drawn_folds_are_even_stratified_and_follow_the_key():
    folds = [erm.cross_validate(LOGISTIC, LAMS, key=key).folds for key in (None, None, jax.random.key(1))]
    assert_array_equal(folds[0], folds[1])
    assert not np.array_equal(folds[0], folds[2])
    for ids in folds:
        assert np.bincount(ids).tolist() == [20] * 5 and np.ptp(np.bincount(ids, bits)) == 1


def test_rows_of_weight_zero_change_nothing_even_in_drawn_folds():
    counted = repeats > 0
    moved = np.argsort(~counted, kind="stable")
    one = erm.cross_validate(RIDGE.replace(weights=repeats), LAMS)
    other = erm.Risk(Z[moved], np.where(counted, y, 1e6)[moved], penalty=RIDGE.penalty, weights=repeats[moved])
    assert_allclose(erm.cross_validate(other, LAMS).scores, one.scores, rtol=1e-10)


def test_the_default_grid_is_that_of_all_rows_and_everything_shares_one_solve_program():
    with compilations() as seen:
        cv = erm.cross_validate(LASSO.replace(weights=repeats), folds=UNEVEN, count=7)
    assert sum("solve_whole" in details["fun_name"] for details in seen) == 1
    assert_allclose(cv.lams, 1.630391 * np.geomspace(1, 1e-4, 7), rtol=1e-6)
    with compilations() as seen:
        erm.cross_validate(LASSO.replace(y=-y), folds=UNEVEN[::-1], count=7)
    assert not seen


def test_a_constant_target_gives_finite_strengths_and_the_null_fit():
    cv = erm.cross_validate(LASSO.replace(y=np.full(100, 3.7)), count=7)
    assert np.isfinite(cv.lams).all() and cv.usable.all() and cv.best.converged
    assert_array_equal(flat(cv.best), [3.7, 0, 0, 0, 0, 0])


def test_a_list_of_risks_is_compared_as_given_and_one_needs_no_penalty():
    cv = erm.cross_validate([RIDGE.replace(penalty=penalties.L2(lam)) for lam in (10.0, 0.05, 0.01)], folds=IDS)
    expected = np.transpose([ridge_scores(Z, y, np.ones(100), IDS, lam) for lam in (10.0, 0.05, 0.01, 0.0)])
    assert_allclose(cv.scores, expected[:, :3], rtol=1e-10)
    assert (cv.best_index, cv.index_1se) == (2, 1)
    assert_allclose(cv.best.params.coef, Ridge(1.0).fit(Z, y).coef_, rtol=1e-10)
    assert_allclose(erm.cross_validate(erm.Risk(Z, y), folds=IDS).scores, expected[:, 3:], rtol=1e-10)


def test_a_failed_fit_is_reported_and_never_chosen():
    # One row alone keeps the classes from being separated, so without its fold the unpenalised fit has no minimum.
    labels = changed(1.0 * (Z[:, 0] > 0), np.abs(Z[:, 0]).argmax(), Z[np.abs(Z[:, 0]).argmax(), 0] < 0)
    risk, fold = LOGISTIC.replace(y=labels), np.abs(Z[:, 0]).argmax() % 5
    with pytest.warns(RuntimeWarning, match=f"1 of 4 candidates failed.*lam=0.* without fold {fold} .*NO_MINIMUM"):
        cv = erm.cross_validate(risk, changed(LAMS, 1, 0), folds=IDS)
    assert cv.usable.tolist() == [True, False, True, True] and cv.best_lam == 0.1
    assert cv.status[fold, 1] == erm.Status.NO_MINIMUM
    assert_array_equal(np.isnan(cv.scores), cv.status != erm.Status.CONVERGED)
    with pytest.raises(erm.ConvergenceError, match=r"No candidate.*separated"):
        erm.cross_validate(risk, np.zeros(4), folds=IDS)


def tall(X, dtype=np.float64):
    model = models.Linear(standardize=True)
    return erm.Risk(X.astype(dtype), TARGET, model=model, penalty=penalties.L2(1), weights=TALL_WEIGHTS, offset=OFFSET)


@pytest.mark.parametrize(
    "X, stands_in",
    [
        (TALL, True),
        (changed(TALL, (slice(None), 4), TALL[:, 0]), False),
        (changed(TALL, (slice(None), 4), TALL[:, 0] + 1e-6 * TALL[:, 4]), False),
        (changed(TALL, (TALL_IDS != 0, 4), 0), False),
        (TALL + np.array([[1e9, 0, 0, 0, 0]]), False),
    ],
    ids=["plain", "twin columns", "near twins", "constant without a fold", "far from zero"],
)
def test_tall_least_squares_equals_refits_whether_or_not_a_few_rows_stand_in(X, stands_in):
    risk = tall(X)
    assert (stand_ins(risk, make_folds(risk, TALL_IDS, None, None).ids, True)(0) is not None) == stands_in
    cv = erm.cross_validate(risk, LAMS, folds=TALL_IDS)
    expected = [ridge_scores(X, TARGET - OFFSET, TALL_WEIGHTS, TALL_IDS, lam, standardize=True) for lam in LAMS]
    far = abs(X).max() > 1e6  # a score's own rounding is then 1e-7
    assert_allclose(cv.scores, np.transpose(expected), rtol=1e-7 if far else 1e-11)
    own = erm.path(risk, LAMS)[int(cv.best_index)]
    assert cv.best.has_offset
    assert_allclose(cv.best.objective, own.objective, rtol=1e-12)
    assert_allclose(cv.best.dual, own.dual, atol=1e-9 if far else 1e-14)


@pytest.mark.parametrize("gap", [1.0, 3e-3], ids=["float32 sums", "float64 sums"])
@pytest.mark.parametrize("unit", [1.0, 1e-12, 1e15])
def test_tall_float32_counts_keep_their_digits(gap, unit):
    random = np.random.default_rng(0)
    X = random.poisson(0.3, (100_000, 6)).astype(float)
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    X, y = (unit * X).astype(np.float32), (X.sum(axis=1) + random.normal(size=len(X))).astype(np.float32)
    rows = np.c_[X.astype(float) / unit, np.ones(len(X))]
    exact, fit = np.linalg.lstsq(rows, y.astype(float))[0], erm.minimize(erm.Risk(X, y))
    assert np.std(X.astype(float) @ fit.params.coef - rows @ exact) < 2e-5 * y.std()
    assert_allclose(fit.objective, np.mean((rows @ exact - y) ** 2) / 2, rtol=1e-5)


def test_tall_float32_data_stays_float32():
    cv = erm.cross_validate(tall(TALL, np.float32), LAMS, folds=TALL_IDS)
    assert cv.scores.dtype == cv.mean.dtype == cv.best.dual.dtype == cv.best_lam.dtype == np.float32
    assert_allclose(cv.scores, erm.cross_validate(tall(TALL), LAMS, folds=TALL_IDS).scores, rtol=1e-5)


def validated(lams, X, weights, key=None):
    return erm.cross_validate(erm.Risk(X, y, penalty=penalties.L1(1.0), weights=weights), lams, key=key, tol=1e-13)


def test_jit_and_vmap_give_the_direct_answer_and_a_bad_lane_spoils_only_itself():
    keys, grids = jax.random.split(jax.random.key(0), 3), np.stack([LAMS, changed(LAMS, 2, -1), -LAMS])
    lanes = jax.jit(jax.vmap(lambda lams, key: validated(lams, Z, repeats, key)))(grids, keys)
    for lane in (0, 1):
        direct, usable = validated(LAMS, Z, repeats, keys[lane]), grids[lane] > 0
        assert_allclose(lanes.scores[lane], np.where(usable[None], direct.scores, np.nan), rtol=1e-9)
        assert (lanes.best_lam[lane], lanes.lam_1se[lane]) == (direct.best_lam, direct.lam_1se)
        assert_allclose(lanes.best.params.coef[lane], direct.best.params.coef, atol=1e-9)
    assert np.isnan(lanes.best_lam[2]) and np.isnan(lanes.best.params.coef[2]).all() and not lanes.best.converged[2]


def test_derivatives_match_finite_differences_even_beside_a_failed_strength():
    def summary(lams, X, weights):
        cv = validated(lams, X, weights)
        return cv.mean[0] + cv.standard_error[3] + cv.best.params.coef[0]

    point, moves = (LAMS, Z, 1 + uniform), (LAMS * [1, 1, 0, -1], Z[::-1], y)
    expected = central_difference(lambda t: summary(*(a + t * b for a, b in zip(point, moves, strict=True))), 1e-6)
    gradient = jax.jit(jax.grad(summary, (0, 1, 2)))
    for lams in (LAMS, changed(LAMS, 2, -1)):
        assert_allclose(sum(map(jnp.vdot, gradient(lams, *point[1:]), moves, strict=True)), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "risk, options, cause",
    [
        (LASSO, {"folds": 101}, r"more folds \(101\) than rows \(100\)"),
        (LASSO.replace(weights=repeats), {"folds": 80}, r"than rows of positive weight \(75\)"),
        (LASSO, {"folds": 1}, "at least 2"),
        (LASSO, {"folds": 2.5}, "folds must be a count"),
        (LASSO, {"folds": IDS[1:]}, r"each of 100 rows, but has shape \(99,\)"),
        (LASSO, {"folds": np.zeros(100)}, "every row in one fold"),
        (LASSO, {"folds": changed(IDS, 7, np.nan)}, "missing id at row 7"),
        (LASSO.replace(weights=IDS != 3), {"folds": IDS}, "fold 3 is empty"),
        (LOGISTIC.replace(y=np.where(IDS == 2, "rare", "usual")), {"folds": IDS}, "'rare' is missing.*fold 2"),
        (LOGISTIC.replace(y=np.arange(100) == 9), {"folds": "loo"}, "True is missing.*row 9"),
        (LASSO, {"lams": []}, "not empty"),
        (LASSO, {"lams": [0.1, -1]}, "at least 0"),
        (erm.Risk(Z, y), {"lams": LAMS}, "needs a penalty with a strength"),
        (LASSO, {"metric": metrics.auc}, "cannot judge"),
        (LOGISTIC, {"metric": metrics.r2}, "cannot judge"),
        (RIDGE.replace(y=IDS), {"lams": LAMS, "folds": IDS, "metric": metrics.r2}, "no value on fold 0"),
        (LASSO, {"stratify": True}, "needs classes"),
        (LASSO, {"key": 3}, "key must be one JAX key"),
        ([], {}, "or a list of them"),
        ([LASSO, RIDGE], {"lams": LAMS}, "cannot go with a list"),
        ([LASSO, LASSO.replace(y=-y)], {}, "differ in y"),
        ([LASSO, LASSO.replace(loss=losses.Huber(1.0))], {}, "Pass one metric"),
    ],
)
def test_bad_input_is_named(risk, options, cause):
    with pytest.raises(ValueError, match=cause):
        erm.cross_validate(risk, **options)


def test_a_bar_is_shown_only_when_asked_for_or_watched(capsys):
    erm.cross_validate(LASSO, LAMS)
    assert capsys.readouterr().err == ""
    erm.cross_validate(LASSO, LAMS, progress=True)
    assert "cross_validate" in capsys.readouterr().err


def test_a_network_is_scored_as_its_own_refit_is():
    risk, solver = erm.Risk(Z, y, model=models.MLP((4,))), erm.solvers.SGD(epochs=3)
    cv = erm.cross_validate(risk, folds=IDS, solver=solver)
    refit = erm.minimize(risk.replace(weights=IDS != 1), solver)
    assert cv.usable.all() and cv.best.status is erm.Status.FINISHED
    assert_allclose(cv.scores[1, 0], np.mean((refit.predict(Z) - y)[IDS == 1] ** 2) / 2, rtol=1e-12)
    with pytest.raises(ValueError, match="needs a linear model"):
        erm.leave_one_out(risk, refit)
