"""Data sets, and the tasks made from them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import signal, special

from benchmarks.task import Task

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data" / "bench"


@dataclass(frozen=True)
class Data:
    """A source of (X, y, loss). Simulated data follows the seed and has `scale` times the rows; real data is fixed."""

    seed: int = 0
    scale: float = 1.0

    def simulate(self, n, p, loss="squared", correlation=0.5, active=50):
        """Gaussian columns, with correlation^|i - j| between columns i and j, of which `active` matter."""
        rng, n = np.random.default_rng(self.seed), round(n * self.scale)
        shocks = rng.standard_normal((n, p))
        shocks[:, 1:] *= np.sqrt(1 - correlation**2)
        X = signal.lfilter([1], [1, -correlation], shocks)
        score = X[:, rng.choice(p, active, replace=False)] @ rng.standard_normal(active)
        score /= score.std()
        draw = {
            "squared": lambda: 3 * score + rng.standard_normal(n),
            "logistic": lambda: rng.binomial(1, special.expit(2 * score)),
            "poisson": lambda: rng.poisson(np.exp(score / 2)),
        }
        return X, draw[loss]().astype(float), loss

    def diabetes(self):
        from sklearn.datasets import load_diabetes

        return *load_diabetes(return_X_y=True), "squared"

    def riboflavin(self):
        with np.load(SHARED / "riboflavin.npz") as file:
            return file["X"].astype(float), file["y"].astype(float), "squared"


def lam_max(X, y):
    """The least strength at which the lasso is null, under any canonical link."""
    return np.abs((y - y.mean()) @ X).max() / len(y)


def path(data, count=100, l1_ratio=1.0, folds=None):
    X, y, loss = data
    n, p = X.shape
    lams = lam_max(X, y) / l1_ratio * np.geomspace(1, 1e-2 if p > n else 1e-3, count)
    return Task(X, y, lams, loss, l1_ratio, folds=folds and np.arange(n) % folds)


def fit(data, share=0.0, l1_ratio=1.0, hold_out=False):
    """One fit, at a `share` of lambda max; on the even rows only, if the odd ones are held out."""
    X, y, loss = data
    held_out = None
    if hold_out:
        X, y, held_out = X[::2], y[::2], (X[1::2], y[1::2])
    return Task(X, y, np.array([share * lam_max(X, y)]), loss, l1_ratio, held_out=held_out)
