"""Seeded hard problems, solved at default settings and judged against a convex solver.

`python tests/random_problems.py 50 --dtype float32` solves 50 problems for each loss, penalty and shape.
"""

import argparse
import collections
import itertools
import warnings
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import optimize, special

import jaxerm as erm
from jaxerm import families, losses, penalties

# Each is jaxerm's loss, its excess over a perfect fit in NumPy, and the same up to a constant for the convex solver.
LOSSES = {
    "Squared": (losses.Squared(), lambda s, y: (s - y) ** 2 / 2, lambda s, y: cp.square(s - y) / 2),
    "Huber": (
        losses.Huber(1.0),
        lambda s, y: np.where(abs(s - y) < 1, (s - y) ** 2 / 2, abs(s - y) - 0.5),
        lambda s, y: cp.huber(s - y) / 2,
    ),
    "Logistic": (
        losses.Logistic(),
        lambda s, y: np.logaddexp(0, -y * s),
        lambda s, y: cp.logistic(cp.multiply(-y, s)),
    ),
    "Poisson": (
        families.Poisson(),
        lambda s, y: np.exp(s) - y * s - y + special.xlogy(y, y),
        lambda s, y: cp.exp(s) - cp.multiply(y, s),
    ),
    "Hinge": (losses.Hinge(), lambda s, y: np.maximum(0, 1 - y * s), lambda s, y: cp.pos(1 - cp.multiply(y, s))),
    "Quantile": (
        losses.Quantile(0.25),
        lambda s, y: np.maximum(0.25 * (y - s), 0.75 * (s - y)),
        lambda s, y: cp.maximum(0.25 * (y - s), 0.75 * (s - y)),
    ),
    "SquaredHinge": (
        losses.SquaredHinge(),
        lambda s, y: np.maximum(0, 1 - y * s) ** 2,
        lambda s, y: cp.square(cp.pos(1 - cp.multiply(y, s))),
    ),
}
# Each is jaxerm's penalty, from a strength and a column count, and its value at strength 1 in NumPy and for the solver.
PENALTIES = {
    "None": (lambda lam, p: None, lambda coef: 0, lambda coef: 0),
    "L1": (lambda lam, p: penalties.L1(lam), lambda coef: abs(coef).sum(), cp.norm1),
    "L2": (lambda lam, p: penalties.L2(lam), lambda coef: coef @ coef / 2, lambda coef: cp.sum_squares(coef) / 2),
    "Group": (
        lambda lam, p: penalties.GroupLasso(lam, np.arange(p) // 3),
        lambda coef: np.sqrt(np.add.reduceat(coef**2, np.arange(0, len(coef), 3))).sum(),
        lambda coef: sum(cp.norm(coef[j : j + 3]) for j in range(0, coef.size, 3)),
    ),
}
SHAPES = {"tall": (80, 10), "wide": (16, 120), "long": (12_000, 8), "broad": (60, 900)}
KINDS = list(itertools.product(LOSSES, ["None", "L1", "L2"], ["tall", "wide"]))
LARGE_KINDS = list(
    itertools.product(LOSSES, ["None", "L1", "L2"], ["long", "broad"])
)  # for samples, screens and working sets
GROUP_KINDS = list(itertools.product(["Squared", "Huber", "Logistic", "Poisson"], ["Group"], ["tall", "wide"]))
SETS = {"plain": KINDS, "large": LARGE_KINDS, "groups": GROUP_KINDS}


class Problem(NamedTuple):
    """Its arrays are float64, with values that are exact in the precision of the solve."""

    loss: str
    penalty: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    lam: float

    def risk(self, dtype):
        penalty = PENALTIES[self.penalty][0](self.lam, self.X.shape[1])
        X, y, weights = (values.astype(dtype) for values in (self.X, self.y, self.weights))
        return erm.Risk(X, y, loss=LOSSES[self.loss][0], penalty=penalty, weights=weights)

    def value(self, coef, intercept):
        """The objective, less that of a perfect fit."""
        coef, counted = np.asarray(coef, np.longdouble), self.weights > 0
        with np.errstate(over="ignore", invalid="ignore"):
            excess = LOSSES[self.loss][1]((self.X @ coef + intercept)[counted], self.y[counted])
        size = PENALTIES[self.penalty][1](coef)
        return float(np.average(excess, weights=self.weights[counted]) + self.lam * size)

    def null_value(self):
        value = lambda level: self.value(np.zeros(self.X.shape[1]), level)
        reach = 20 if self.loss in ("Logistic", "Poisson") else abs(self.y).max()
        return optimize.minimize_scalar(value, bounds=(-reach, reach), options={"xatol": 1e-9 * reach}).fun

    def standardised(self):
        """The rows that count, with a column of ones, and the columns' centres and scales."""
        X = self.X[self.weights > 0]
        centre, scale = X.mean(axis=0), np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)
        return np.c_[(X - centre) / scale, np.ones(len(X))], centre, scale

    def best_value(self, eps):
        """That of the convex solver's answer. However rough the answer, the optimum is no higher.

        A ridge of `eps` keeps it from fitting the difference between columns that only rounding tells apart.
        """
        (rows, centre, scale), counted = self.standardised(), self.weights > 0
        x, shares = cp.Variable(rows.shape[1]), self.weights[counted] / self.weights.sum()
        coef = cp.multiply(1 / scale, x[:-1])
        size = PENALTIES[self.penalty][2](coef)
        objective = shares @ LOSSES[self.loss][2](rows @ x, self.y[counted]) + (self.lam * size if self.lam else 0)
        objective += eps / 2 * cp.sum_squares(x[:-1]) * (eps > 1e-10)
        try:
            with warnings.catch_warnings(action="ignore"):
                cp.Problem(cp.Minimize(objective)).solve("CLARABEL", tol_gap_abs=1e-13, tol_gap_rel=1e-12)
        except cp.SolverError:
            return np.inf
        return np.inf if x.value is None else self.value(coef.value, x.value[-1] - centre @ coef.value)

    def has_minimiser(self):
        """A linear program looks for a direction along which no row's loss rises, and some fall for ever."""
        if self.loss not in ("Logistic", "Poisson"):
            return True
        rows, y = self.standardised()[0], self.y[self.weights > 0]
        rows = rows[:, -1:] if self.lam else rows
        left, values, _ = np.linalg.svd(rows, full_matrices=False)
        rows = left[:, values > 1e-12 * values[0]]
        falls, stays = (y[:, None] * rows, rows[:0]) if self.loss == "Logistic" else (-rows[y == 0], rows[y > 0])
        found = optimize.linprog(-falls.sum(axis=0), -falls, 0 * falls[:, 0], stays, 0 * stays[:, 0], bounds=(-1, 1))
        return found.fun > -1e-6


def draw(loss, penalty, shape, dtype, seed):
    """Each of the troubles comes by chance, so that they also come together."""
    kind = (loss, penalty, shape)
    number = KINDS.index(kind) if kind in KINDS else 36 + (LARGE_KINDS + GROUP_KINDS).index(kind)
    random, (n, p) = np.random.default_rng([seed, number]), SHAPES[shape]
    happens = lambda: random.random() < 0.35
    X = random.standard_t(1.5, (n, p)) if happens() else random.normal(size=(n, p))
    if happens():  # nearly collinear
        X[:, 1] = X[:, 0] + 10 ** random.uniform(-6 if dtype == "float64" else -2.5, -1) * X[:, 1]
    if happens():  # rare and binary
        X[:, 2] = random.permutation(n) < random.integers(1, 4)
    if happens():
        X[:, 4] = X[:, 3]
    if happens():
        X[n // 2 : n // 2 + 4] = X[:4]
    score, noise = np.tanh(X[:, :5] @ random.normal(size=5) / 3) * 2, random.standard_t(2 if happens() else 30, n)
    if loss in ("Logistic", "Hinge", "SquaredHinge"):
        y = np.append([-1, 1], np.sign(score + 2 * noise)[2:])
    elif loss == "Poisson":
        y = random.poisson(np.exp(score + random.uniform(-1, 4))) + (np.arange(n) == 0)
    else:
        y = (score + noise + 100 * happens()) * 10 ** (random.uniform(-3, 3) * happens())
    X = (X + random.uniform(-50, 50, p) * happens()) * 10 ** (random.uniform(-8, 8, p) * happens())
    weights = 10 ** (random.uniform(-2, 2, n) * happens()) * np.append([1, 1], random.random(n - 2) > 0.2 * happens())
    X, y, weights = (np.asarray(values, dtype).astype(float) for values in (X, y, weights))
    lam = float(np.asarray(10 ** random.uniform(-8, 3), dtype)) * (penalty != "None")
    return Problem(loss, penalty, X, y, weights, lam)


def directly(risk):
    return erm.minimize(risk, strict=False)


def along_a_path(risk):
    return erm.path(risk, risk.strength * np.logspace(9, 0, 10), strict=False)[-1] if risk.penalty else directly(risk)


def from_afar(risk):
    """Each column starts at up to a million times a unit effect."""
    spread, random = risk.X.std(axis=0), np.random.default_rng(0)
    coef = random.normal(size=len(spread)) * 10 ** random.uniform(0, 6, len(spread)) / np.where(spread > 0, spread, 1)
    init = erm.models.LinearParams(coef.astype(risk.X.dtype), np.zeros((), risk.X.dtype))
    return erm.minimize(risk, init=init, strict=False)


WAYS = {"direct": directly, "path": along_a_path, "afar": from_afar}


def verdict(problem, dtype, way="direct"):
    """ "converged", "false" if a convergence is disproved, "no minimiser" if that is rightly found, or the failure."""
    fit, exists = WAYS[way](problem.risk(dtype)), problem.has_minimiser()
    if not fit.converged:
        return fit.status.name if exists else "no minimiser"
    # Rounding the answer to its precision moves the objective too.
    (coef, intercept), eps = fit.params, np.finfo(dtype).eps
    value, blur = problem.value(coef, intercept), eps * (abs(problem.X) @ abs(coef) + abs(intercept))
    rounding = max(problem.value(coef, intercept + sign * blur) for sign in (-2, 2)) - value
    tol = 1e-5 if dtype == "float32" else 1e-8
    return (
        "converged" if exists and value - problem.best_value(eps) <= tol * problem.null_value() + rounding else "false"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", choices=SETS, default="plain", help="large shapes, or the group lasso")
    parser.add_argument("--way", choices=WAYS, default="direct", help="how the solver comes to the problem")
    args, counts = parser.parse_args(), collections.Counter()
    for kind, seed in itertools.product(SETS[args.set], range(args.seed, args.seed + args.count)):
        counts[found := verdict(draw(*kind, args.dtype, seed), args.dtype, args.way)] += 1
        if found not in ("converged", "no minimiser"):
            print(*kind, seed, found, flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
