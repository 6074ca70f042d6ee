"""Penalties that are not convex, and sparse matrices."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from benchmarks import ours, peers
from benchmarks.case import Case
from benchmarks.contestant import Contestant
from benchmarks.data import fit, path
from benchmarks.task import Task

GAMMA = 3.0


@dataclass(frozen=True)
class Concave(Task):
    """Least squares with MCP. Libraries stop at different stationary points, so stationarity is what is judged."""

    def objectives(self, answer):
        """At each lambda, what steps along single columns could gain in all, as a share of the null model's excess."""
        coef, intercept = (np.asarray(part, float) for part in answer)
        pull = (self.y - coef @ self.X.T - intercept[:, None]) @ self.X / len(self.y)
        slope = np.maximum(self.lams[:, None] - np.abs(coef) / GAMMA, 0)
        left = np.where(coef == 0, np.maximum(np.abs(pull) - slope, 0), pull - np.sign(coef) * slope)
        return (left**2 / self.X.var(axis=0)).sum(axis=1) / self.y.var()


def our_mcp(task, **tol):
    import jaxerm as erm

    return erm.path(erm.Risk(task.X, task.y, penalty=erm.penalties.MCP(1.0, GAMMA)), task.lams, **tol).fits.params


def skglm_mcp(task, **tol):
    from skglm import MCPRegression

    params = MCPRegression(gamma=GAMMA, max_iter=1000, **tol).path(task.X, task.y, task.lams)[1]
    return params[:-1].T, params[-1]


@dataclass(frozen=True)
class SparseTask(Task):
    def cast(self, dtype, order="C"):
        """Order "C" is for libraries that like rows."""
        kind = sparse.csr_array if order == "C" else sparse.csc_array
        return replace(self, X=kind(self.X, dtype=dtype), y=self.y.astype(dtype))


def words(data, share, rows=20_000, columns=50_000, length=50):
    """Rows of 50 words. A word's frequency is inverse to its rank, and a tenth of them matter."""
    rng, rows = np.random.default_rng(data.seed), round(rows * data.scale)
    frequency = rng.permutation(1 / (np.arange(columns) + 10))
    places = np.repeat(np.arange(rows), length), rng.choice(columns, rows * length, p=frequency / frequency.sum())
    X = sparse.csc_array(
        (rng.exponential(size=rows * length) + 0.5, tuple(part.astype(np.int32) for part in places)), (rows, columns)
    )
    score = X @ (rng.standard_normal(columns) * (rng.random(columns) < 0.1))
    y = rng.binomial(1, special.expit(3 * (score - score.mean()) / score.std())).astype(float)
    return SparseTask(**vars(fit((X, y, "logistic"), share)))


def liblinear(task, tol=1e-4):
    """Its intercept is penalised, so that column is scaled up until the penalty on it no longer counts."""
    from sklearn.linear_model import LogisticRegression

    settings = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 100, "max_iter": peers.MANY}
    model = LogisticRegression(alpha=task.lams[0] * len(task.y), tol=tol, **settings).fit(task.X, task.y)
    return model.coef_, model.intercept_


def skglm_sparse(task, **tol):
    return peers.skglm_path(replace(task, X=sparse.csc_matrix(task.X)), **tol)


SKGLM_MCP = Contestant("skglm", "skglm", skglm_mcp, tight=1e-7)
SKGLM = Contestant("skglm", "skglm", skglm_sparse, loose=1e-4, tight=1e-8)
LIBLINEAR = Contestant("liblinear", "sklearn.linear_model", liblinear, order="C", tight=1e-6)
OURS = replace(ours.FIT, order="F", loose=1e-2)

CASES = {
    "mcp": Case(
        "MCP path, 100 lambdas, 500 x 10000",
        lambda data: Concave(**vars(path(data.simulate(500, 10_000)))),
        Contestant("jaxerm.path", "jaxerm", our_mcp, order="C", loose=1e-4), [SKGLM_MCP], "2x",
    ),
    "sparse-500": Case(
        "Sparse logistic lasso, 20000 x 50000, 500 active",
        lambda data: words(data, share=0.0135),
        OURS, [SKGLM, LIBLINEAR], "2x",
    ),
    "sparse-10000": Case(
        "Sparse logistic lasso, 20000 x 50000, 10000 active",
        lambda data: words(data, share=0.0007),
        OURS, [LIBLINEAR, SKGLM], "1x",
    ),
}  # fmt: skip
