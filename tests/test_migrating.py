"""Every row of docs/migrating.md, run as it is written there."""

import re
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import logsumexp
from sklearn import ensemble, kernel_ridge, linear_model, model_selection, svm, tree

import jaxerm as erm

PAGE = (Path(__file__).resolve().parents[1] / "docs" / "migrating.md").read_text(encoding="utf-8")

random = np.random.default_rng(0)
n, p = 60, 4
X = random.normal(size=(n, p)) * [1, 2, 0.5, 1] + 0.3
signal = X @ [1, -0.5, 0, 0.2] + random.logistic(size=n)
NUMBERS, BITS, CLASSES = 3 * np.exp(signal / 5), (signal > 0) * 1, np.digitize(signal, [-1, 1])
SYMBOLS = {"np": np, "erm": erm, "X": X, "X1": sm.add_constant(X), "n": n, "p": p}
SYMBOLS |= {"a": 0.05, "r": 0.33, "C": 0.7, "g": 0.2, "e": 0.3, "w": random.uniform(0.5, 2, n)}
SYMBOLS |= {"f": np.arange(1.0, p + 1), "lams": np.geomspace(1, 0.01, 8), "ids": np.arange(n) % 3}


def names(*modules):
    return {name: getattr(module, name) for module in modules for name in module.__all__}


OURS = SYMBOLS | names(erm.kernels, erm.losses, erm.families, erm.penalties, erm.models)
OURS |= {"scaled": erm.models.Linear(standardize=True), "bare": erm.models.Linear(intercept=False)}
PEERS = vars(sm) | names(ensemble, linear_model, svm, tree) | vars(kernel_ridge) | vars(model_selection)
PEERS |= SYMBOLS


def rows(heading):
    table = PAGE.split(f"\n## {heading}")[1].split("\n## ")[0]
    found = re.findall(r"^\| `(.+?)`[^|]*\| `(.+)` \|$", table, re.MULTILINE)
    assert len(found) == table.count("\n|") - 2 > 0
    return pytest.mark.parametrize(("theirs", "ours"), found)


def risk_of(ours):
    """The risk that a row describes, with a y of the kind that it takes."""
    y = CLASSES if "Categorical" in ours else BITS if re.search("Logistic|Bernoulli|Hinge|AdaBoost", ours) else NUMBERS
    return eval(f"erm.Risk(X, y, {ours})", OURS | {"y": y})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*C.* was deprecated:FutureWarning")
@rows("scikit-learn")
def test_scikit_learn_fits_the_same_function(theirs, ours):
    risk, peer = risk_of(ours), eval(theirs, PEERS)
    tight = {"tol": 1e-9, "max_iter": 10**6}
    peer.set_params(**{name: tight[name] for name in tight if hasattr(peer, name)}).fit(X, risk.y)
    method = "decision_function" if hasattr(peer, "coef_") or hasattr(peer, "support_") else "predict"
    method = method if hasattr(peer, method) else "predict"
    np.testing.assert_allclose(getattr(erm.minimize(risk), method)(X), getattr(peer, method)(X), atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@rows("statsmodels")
def test_statsmodels_finds_the_same_coefficients(theirs, ours):
    risk = risk_of(ours)
    coef, intercept = erm.minimize(risk).params
    expected = eval(theirs, PEERS | {"y": risk.y}).params
    np.testing.assert_allclose(np.r_[intercept, coef][-len(expected) :], expected, atol=1e-4)


def random_point(risk):
    """Parameters, with the quantities that objectives are written in."""
    shape = risk.score_shape[1:]
    b, intercept = random.normal(size=(p, *shape)) / 20, random.normal(size=shape) * risk.model.intercept
    score, y = X @ b + intercept, risk.y
    terms = {"b": b, "y": y, "z": (b.T * X.std(axis=0)).T, "sum": np.sum, "maximum": np.maximum}
    if shape:
        terms["log_loss"] = np.mean(logsumexp(score, axis=1) - score[np.arange(n), y])
    else:
        terms |= {"RSS": np.sum((y - score) ** 2), "m": (2 * y - 1) * score}
        terms["log_loss"] = np.mean(np.logaddexp(0, score) - y * score)
    return erm.models.LinearParams(b, intercept), SYMBOLS | terms


def assert_proportional(objective, ours):
    risk = risk_of(ours)
    points = [random_point(risk) for _ in range(4)]
    ratios = [eval(objective, terms) / risk.objective(params) for params, terms in points]
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-10)
    assert ratios[0] > 0


# Neither is a test dependency, so these are their documented objectives, in the order of the page. z is b for
# standardised columns. glmnet's Gaussian one is for y / sd(y), at lambda / sd(y).
NET = "a * (r * sum(abs(z)) + (1 - r) / 2 * sum(z**2))"
DOCUMENTED = {
    "glmnet(X, y, lambda=a)": "RSS / (2 * n) + a * sum(abs(z))",
    "glmnet(X, y, lambda=a, standardize=FALSE)": "RSS / (2 * n) + a * sum(abs(b))",
    "glmnet(X, y, lambda=a, alpha=r)": f"RSS / y.var() / (2 * n) + {NET.replace('z', '(z / y.std())')} / y.std()",
    "glmnet(X, y, lambda=a, penalty.factor=f)": "RSS / (2 * n) + a * sum(f * p / sum(f) * abs(z))",
    'glmnet(X, y, "binomial", lambda=a, alpha=r)': f"log_loss + {NET}",
    'glmnet(X, y, "multinomial", lambda=a, alpha=r)': f"log_loss + {NET}",
    "LBFGS(ridge_regression).run(w0, a, data)": "RSS / (2 * n) + 0.5 * a * sum(b**2)",
    "LBFGS(l2_multiclass_logreg).run(w0, a, data)": "log_loss + 0.5 * a * sum(b**2)",
    "ProximalGradient(least_squares, prox_lasso).run(w0, a, data)": "RSS / (2 * n) + a * sum(abs(b))",
    "ProximalGradient(least_squares, prox_elastic_net).run(w0, (a, g), data)": (
        "RSS / (2 * n) + a * (sum(abs(b)) + g * 0.5 * sum(b**2))"
    ),
    "ProximalGradient(binary_logreg, prox_lasso).run(w0, a, data)": "log_loss + a * sum(abs(b))",
}


@rows("glmnet")
def test_glmnet_documents_the_same_objective(theirs, ours):
    assert_proportional(DOCUMENTED[theirs], ours)


@rows("jaxopt")
def test_jaxopt_documents_the_same_objective(theirs, ours):
    if "projection_l1_ball" not in theirs:
        return assert_proportional(DOCUMENTED[theirs], ours)
    risk, edge = risk_of(ours), SYMBOLS["r"] * np.array([0.1, -0.2, 0.3, 0.4])
    inside, outside = (risk.objective((stretch * edge, 0.0)) for stretch in (0.99, 1.01))
    assert inside == pytest.approx(np.mean((X @ (0.99 * edge) - risk.y) ** 2) / 2) and outside == np.inf


@rows("Textbooks")
def test_a_textbook_objective_is_a_multiple_of_ours(theirs, ours):
    assert_proportional(theirs, ours)


@pytest.mark.slow
@rows("Paths")
def test_paths_selection_and_inference_agree(theirs, ours):
    risks = {"lasso": risk_of("penalty=L1(a)"), "plain": risk_of("")}
    risks["svm"] = erm.minimize(risk_of("loss=Hinge(), penalty=L2(1 / (C * n))"))
    np.testing.assert_allclose(
        eval(ours, OURS | risks), eval(theirs, PEERS | {"y": NUMBERS, "labels": BITS}), atol=1e-3
    )
