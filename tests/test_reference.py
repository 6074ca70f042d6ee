"""Published coefficients, reproduced at the default settings."""

import json

import numpy as np
import pandas as pd
import pytest
from problems import flat, solve

import jaxerm as erm
from jaxerm import families, models, penalties

FAMILIES = {"binomial": families.Bernoulli, "gamma": families.Gamma, "poisson": families.Poisson}


@pytest.fixture
def load(shared_data):
    def load(data, name):
        """The table, its columns for this model, the target, and the model's record."""
        record = json.loads((shared_data / "reference" / f"{data}.json").read_text())
        model = next(model for model in record["models"] if model["name"] == name)
        table = pd.read_csv(shared_data / "reference" / record["data"])
        columns = [table.eval(term) for term in model["terms"] if term != "intercept"]
        return table, np.column_stack(columns).astype(float), table[model["formula"].split()[0]].to_numpy(), model

    return load


def assert_published(found, model, quantity="coef"):
    check = model["checks"][quantity]
    published = np.array(check["published"], float)
    allowed = check["rtol"] * np.abs(published) if "rtol" in check else np.array(check["atol"])
    np.testing.assert_array_less(np.abs(found - published), allowed)


@pytest.mark.parametrize("data", ["norris", "pontius", "longley", "filip"])
def test_least_squares_has_the_certified_digits(load, data):
    _, X, y, model = load(data, "least_squares")
    assert_published(flat(solve(X, y)), model)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        ("admissions", "logit"),
        ("clotting", "lot1"),
        ("clotting", "lot2"),
        ("dobson", "poisson"),
        ("saheart", "logit"),
        ("saheart", "logit_table_4_2"),
        ("spector", "logit"),
        ("spector", "probit"),
    ],
)
def test_a_glm_has_every_printed_digit(load, data, name):
    _, X, y, model = load(data, name)
    assert_published(flat(solve(X, y, loss=FAMILIES[model["family"]](link=model["link"]))), model)


@pytest.fixture
def prostate(load):
    def split(name):
        """The training rows, the test rows and the model's record. Columns are scaled over all rows."""
        table, X, y, model = load("prostate", name)
        X, train = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1), table["train"].to_numpy() == 1
        return (X[train], y[train]), (X[~train], y[~train]), model

    return split


def test_prostate_least_squares(prostate):
    train, (X, y), model = prostate("least_squares")
    fit = solve(*train)
    assert_published(flat(fit), model)
    assert_published(np.mean((fit.predict(X) - y) ** 2), model, "test_mse")


def test_prostate_ridge_about_the_mean(prostate):
    (X, y), _, model = prostate("ridge")
    penalty = penalties.L2(model["computed"]["lambda"] / len(y))
    fit = solve(X, y - y.mean(), model=models.Linear(intercept=False), penalty=penalty)
    assert fit.params.intercept == 0
    assert_published(np.append(y.mean(), fit.params.coef), model)


def test_prostate_ridge_with_a_free_intercept(prostate):
    (X, y), _, model = prostate("ridge_free_intercept")
    assert_published(solve(X, y, penalty=penalties.L2(model["computed"]["lambda"] / len(y))).params.coef, model)


def test_prostate_lasso(prostate):
    train, (X, y), model = prostate("lasso")
    fit = solve(*train, model=models.Linear(standardize=True), penalty=penalties.L1(model["computed"]["alpha"]))
    assert_published(flat(fit), model)
    assert (flat(fit) == 0).tolist() == [digits == "0" for digits in model["checks"]["coef"]["published"]]
    assert_published(np.mean((fit.predict(X) - y) ** 2), model, "test_mse")


def test_diabetes_columns_enter_and_leave_in_the_published_order(load):
    _, X, y, model = load("diabetes", "lasso_path")
    X = (X - X.mean(axis=0)) / np.linalg.norm(X - X.mean(axis=0), axis=0)
    knots = np.array(model["computed"]["alpha_at_each_move"])
    lams = np.concatenate([[2 * knots[0]], np.sqrt(knots[1:] * knots[:-1]), [0]])
    path = erm.path(erm.Risk(X, y, penalty=penalties.L1(1.0)), lams)

    changes = np.diff(path.fits.support.astype(int), axis=0)
    moves = [("+" if changes[i, j] > 0 else "-") + model["terms"][j] for i, j in np.argwhere(changes)]
    assert moves == model["checks"]["moves"]["published"]
    assert_published(np.abs(path[-1].params.coef).sum(), model, "l1_norm_at_zero_penalty")
    assert_published(1 - np.var(y - path[-1].predict(X)) / np.var(y), model, "r_squared_at_zero_penalty")
