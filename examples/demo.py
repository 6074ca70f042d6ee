"""Fit a lasso path and a logistic lasso path on real data, print their certificates, and plot the coefficients."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer, load_diabetes

import jaxerm as erm
from jaxerm import losses, models, penalties


def lasso_path(data, loss):
    """The columns are in their raw units, so the penalty applies to standardised coefficients."""
    model = models.Linear(standardize=True)
    return erm.path(erm.Risk(data.data, data.target, model=model, loss=loss, penalty=penalties.L1(1.0)))


def print_certificates(title, path):
    """A duality gap bounds how far each fit's objective is above the optimum."""
    fits, count = path.fits, len(path.lams)
    print(f"\n{title}: {np.sum(fits.converged)} of {count} fits converged")
    print(f"{'lambda':>10} {'non-zero':>9} {'objective':>11} {'duality gap':>12} {'KKT residual':>13}")
    for i in np.linspace(0, count - 1, 6, dtype=int):
        size = np.count_nonzero(fits.params.coef[i])
        print(f"{path.lams[i]:10.3g} {size:9} {fits.objective[i]:11.6g} {fits.gap[i]:12.1e} {fits.residual[i]:13.1e}")
    print(f"{'worst':>10} {np.max(fits.gap):34.1e} {np.max(fits.residual):13.1e}")


def plot_coefficients(axes, title, path, data):
    coef = path.fits.params.coef * data.data.std(axis=0)
    lines = axes.semilogx(path.lams, coef)
    largest = np.argsort(-np.abs(coef[-1]))[:5]
    axes.legend([lines[j] for j in largest], [data.feature_names[j] for j in largest])
    axes.set(title=title, xlabel="lambda", ylabel="coefficient per standard deviation")
    axes.invert_xaxis()


def main():
    jobs = [
        ("Lasso, diabetes", load_diabetes(scaled=False), losses.Squared()),
        ("Logistic lasso, breast cancer", load_breast_cancer(), losses.Logistic()),
    ]
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    for axes, (title, data, loss) in zip(figure.subplots(1, 2), jobs, strict=True):
        path = lasso_path(data, loss)
        print_certificates(title, path)
        plot_coefficients(axes, title, path, data)
    figure.savefig("demo.png", dpi=150)
    print(f"\nSaved {Path('demo.png').resolve()}")


if __name__ == "__main__":
    main()
