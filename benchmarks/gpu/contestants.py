"""Each takes a case's sizes, puts its data on the device, and gives the call to time, which returns a loss."""

import sys
from itertools import pairwise

import numpy as np

LAM, RATE, EPOCHS = 1e-4, 1e-3, 3


def simulate(rows, columns, labels=False):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns), np.float32)
    active = min(columns, 50)
    y = 2 * X[:, :active].sum(axis=1) / active**0.5 + rng.logistic(size=rows)
    return X, np.float32(y > 0 if labels else y / y.std())


def peak_bytes():
    if "jax" in sys.modules:
        return (sys.modules["jax"].devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    return sys.modules["torch"].cuda.max_memory_allocated() if _torch_has_gpu() else 0


def device_name():
    if "jax" in sys.modules:
        return sys.modules["jax"].devices()[0].device_kind
    return sys.modules["torch"].cuda.get_device_name() if _torch_has_gpu() else "cpu"


def _torch_has_gpu():
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_available()


def _for_jax(*sizes, **options):
    import jax

    return jax.block_until_ready(jax.device_put(simulate(*sizes, **options)))


def _for_torch(*sizes):
    import torch

    return [torch.from_numpy(part).to("cuda" if _torch_has_gpu() else "cpu") for part in simulate(*sizes)]


def our_grid(rows, columns, lams, folds):
    import jaxerm as erm

    X, y = _for_jax(rows, columns, labels=True)

    @erm.algorithms_for("gpu")
    def call():
        risk = erm.Risk(X, y, loss=erm.losses.Logistic(), penalty=erm.penalties.L1(1.0))
        return erm.cross_validate(risk, count=lams, ratio=1e-3, folds=folds, tol=1e-3).mean.min()

    return call


def our_logistic(rows, columns):
    import jaxerm as erm

    X, y = _for_jax(rows, columns, labels=True)

    @erm.algorithms_for("gpu")
    def call():
        return erm.minimize(erm.Risk(X, y, loss=erm.losses.Logistic(), penalty=erm.penalties.L2(LAM))).objective

    return call


def optimistix_logistic(rows, columns):
    import jax
    import jax.numpy as jnp
    import optimistix

    def objective(params, data):
        (coef, intercept), (X, y) = params, data
        scores = jnp.dot(X, coef, precision="highest") + intercept
        return jnp.mean(jnp.logaddexp(0, scores) - y * scores) + LAM / 2 * coef @ coef

    @jax.jit
    def solve(data):
        start = (jnp.zeros(columns), jnp.zeros(()))
        return objective(optimistix.minimise(objective, optimistix.LBFGS(1e-4, 1e-4), start, data).value, data)

    data = _for_jax(rows, columns, labels=True)
    return lambda: solve(data)


def sklearn_logistic(rows, columns):
    from sklearn.linear_model import LogisticRegression

    X, y = simulate(rows, columns, labels=True)

    def call():
        model = LogisticRegression(alpha=LAM * rows).fit(X, y)
        scores = model.decision_function(X)
        return np.mean(np.logaddexp(0, scores) - y * scores) + LAM / 2 * np.sum(model.coef_**2)

    return call


def our_networks(rows, columns, width, batch, networks):
    """The lanes of a sweep over learning rates, here all at the peers' rate."""
    import jax
    import optax

    import jaxerm as erm

    def train(rate, X, y):
        solver = erm.solvers.SGD(optax.adam, learning_rate=rate, epochs=EPOCHS, batch_size=batch)
        return erm.minimize(erm.Risk(X, y, model=erm.models.MLP((width, width))), solver).objective

    sweep, data = jax.jit(jax.vmap(train, (0, None, None))), _for_jax(rows, columns)
    return lambda: sweep(np.full(networks, RATE, np.float32), *data).mean()


def torch_networks(rows, columns, width, batch, networks, prepare=lambda function: function):
    """All networks in one batched product, with TF32 as JAX has it: far faster than a loop over them."""
    import torch

    torch.set_float32_matmul_precision("high")
    X, y = _for_torch(rows, columns)

    def loss(params, X, y):
        hidden = X.expand(networks, -1, -1)
        for depth, (weights, bias) in enumerate(zip(params[::2], params[1::2], strict=True)):
            hidden = torch.baddbmm(bias, hidden.relu() if depth else hidden, weights)
        return (hidden[..., 0] - y).square().mean(dim=1).sum() / 2

    batch_loss = prepare(loss)

    def call():
        torch.manual_seed(0)
        params = [
            (torch.randn(networks, height, outputs, device=X.device) / inputs**0.5).requires_grad_()
            for inputs, outputs in pairwise((columns, width, width, 1))
            for height in (inputs, 1)
        ]
        optimizer = torch.optim.Adam(params, RATE, fused=True)
        for _ in range(EPOCHS):
            for own in torch.randperm(rows, device=X.device).split(batch):
                optimizer.zero_grad()
                batch_loss(params, X[own], y[own]).backward()
                optimizer.step()
        with torch.no_grad():
            return sum(loss(params, *part) for part in zip(X.split(batch), y.split(batch), strict=True)) / (
                networks * rows / batch
            )

    return call


def compiled_networks(**sizes):
    import torch

    return torch_networks(**sizes, prepare=torch.compile)


def our_kernel(rows, columns):
    """The loss is the training rows' mean squared error, as for the peers."""
    import jaxerm as erm

    X, y = _for_jax(rows, columns)
    model = erm.models.Kernel(erm.kernels.RBF(1 / columns), intercept=False)

    @erm.algorithms_for("gpu")
    def call():
        return ((rows * erm.minimize(erm.Risk(X, y, model=model, penalty=erm.penalties.L2(LAM))).dual) ** 2).mean()

    return call


def torch_kernel(rows, columns):
    import torch

    X, y = _for_torch(rows, columns)

    def call():
        gram = torch.cdist(X, X).square_().mul_(-1 / columns).exp_()
        gram.diagonal().add_(rows * LAM)
        return (rows * LAM * torch.cholesky_solve(y[:, None], torch.linalg.cholesky(gram))).square().mean()

    return call


def sklearn_kernel(rows, columns):
    from sklearn.kernel_ridge import KernelRidge

    X, y = simulate(rows, columns)
    return lambda: np.mean((rows * LAM * KernelRidge(rows * LAM, kernel="rbf").fit(X, y).dual_coef_) ** 2)
