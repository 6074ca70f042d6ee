"""The tasks and contestants of stochastic training. Imports are local, since any library may be missing.

Training has no tolerance, so where accuracy is raced for, rung k of the ladder of tolerances stands for k epochs.
"""

import gzip
import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.contestant import Contestant
from benchmarks.task import Task

FASHION = Path("/usr/share/datasets/fashion-mnist")  # from Debian's dataset-fashion-mnist
RATE = 1e-3


@dataclass(frozen=True)
class Training(Task):
    """Train a network by Adam, in float32, to a held-out accuracy or R^2 of `goal`. An answer is a predictor."""

    hidden: tuple[int, ...] = ()
    batch_size: int = 32
    epochs: int | None = None  # None for as few as reach the goal
    goal: float = 0.0

    def cast(self, dtype, order="C"):
        return replace(self, X=np.asarray(self.X, np.float32, order))

    @property
    def classes(self):
        return int(self.y.max()) + 1 if self.loss == "categorical" else 0

    def objectives(self, predict):
        """How far the score falls short of the goal."""
        X, y = self.held_out
        guess = np.asarray(predict(X))
        score = np.mean(guess == y) if self.classes else 1 - np.mean((guess - y) ** 2) / y.var()
        return np.maximum([self.goal - score], 0)


def small_network(data):
    X, y, loss = data.simulate(6400, 20, active=10)
    X, y = X.astype(np.float32), y.astype(np.float32)
    return Training(
        X[::2], y[::2], np.zeros(1), loss, held_out=(X[1::2], y[1::2]), hidden=(32, 32), epochs=10, goal=0.87
    )


def fashion(epochs, goal):
    def read(name, header):
        with gzip.open(FASHION / f"{name}-ubyte.gz") as file:
            return np.frombuffer(file.read(), np.uint8, offset=header)

    train, test = (
        (read(f"{part}-images-idx3", 16).reshape(-1, 784) / np.float32(255), read(f"{part}-labels-idx1", 8).astype(int))
        for part in ("train", "t10k")
    )
    settings = {"hidden": (256, 128), "batch_size": 128, "epochs": epochs, "goal": goal}
    return Training(*train, np.zeros(1), "categorical", held_out=test, **settings)


def _epochs(tol):
    return None if tol is None else max(1, round(-2 * math.log10(tol)))


def our_sgd(task, tol=None):
    import jaxerm as erm

    return erm.minimize(erm.Risk(task.X, task.y), erm.solvers.SGD(epochs=_epochs(tol))).params


def sklearn_sgd(task, tol, skipped_epochs):
    """Without averaging it stays a thousand times too far from the optimum."""
    from sklearn.linear_model import SGDRegressor

    epochs = _epochs(tol)
    start = 1 + min(skipped_epochs, epochs - 1) * len(task.y)
    model = SGDRegressor(penalty=None, max_iter=epochs, tol=None, average=start, random_state=0).fit(task.X, task.y)
    return model.coef_, model.intercept_


def our_network(task, tol=None):
    """In a race to the goal it chooses its own rate. Otherwise it takes the very steps that the peers do."""
    import jax
    import optax

    import jaxerm as erm

    loss = erm.families.Categorical() if task.classes else None
    rate, epochs = (RATE, task.epochs) if task.epochs else (None, _epochs(tol))
    solver = erm.solvers.SGD(optax.adam, learning_rate=rate, epochs=epochs, batch_size=task.batch_size)
    risk = erm.Risk(task.X, task.y, model=erm.models.MLP(task.hidden), loss=loss)
    return jax.block_until_ready(erm.minimize(risk, solver)).predict


def sklearn_network(task, tol):
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    epochs = task.epochs or _epochs(tol)
    settings = {"alpha": 0, "learning_rate_init": RATE, "max_iter": epochs, "n_iter_no_change": epochs}
    model = (MLPClassifier if task.classes else MLPRegressor)(batch_size=task.batch_size, random_state=0)
    return model.set_params(hidden_layer_sizes=task.hidden, **settings).fit(task.X, task.y).predict


def torch_network(task, tol):
    import torch
    from torch import nn

    torch.manual_seed(0)
    X, y = torch.from_numpy(task.X), torch.from_numpy(task.y)
    widths = (X.shape[1], *task.hidden, task.classes or 1)
    model = nn.Sequential(*[part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())][:-1])
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
    loss = nn.functional.cross_entropy if task.classes else nn.functional.mse_loss
    for _ in range(task.epochs or _epochs(tol)):
        for rows in torch.randperm(len(X)).split(task.batch_size):
            optimizer.zero_grad()
            loss(model(X[rows]).squeeze(1), y[rows]).backward()
            optimizer.step()

    def predict(X):
        scores = model(torch.from_numpy(X)).detach().numpy()
        return scores.argmax(axis=1) if task.classes else scores[:, 0]

    return predict


def oracle(task, tol):
    return lambda X: task.held_out[1]


_linear, _network = partial(Contestant, order="C", loose=1e-3), partial(Contestant, order="C", loose=1.0)

SGD = _linear("jaxerm SGD", "jaxerm", our_sgd, work=our_sgd)  # each count of epochs compiles, which `work` leaves out
SKLEARN_SGD = [
    _linear(
        f"scikit-learn, averaged from epoch {skipped + 1}", "sklearn", sklearn_sgd, options={"skipped_epochs": skipped}
    )
    for skipped in (1, 0)
]
NETWORK = _network("jaxerm MLP", "jaxerm", our_network, work=our_network)
TORCH = _network("PyTorch, fused Adam", "torch", torch_network)
SKLEARN = _network("scikit-learn MLP", "sklearn", sklearn_network)
ORACLE = _network("the held-out targets", "numpy", oracle)
