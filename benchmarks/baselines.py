"""What a careful user would write with SciPy and scikit-learn."""

import time
import warnings
from collections.abc import Callable

import numpy as np
from scipy import linalg, stats
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import KFold

from bayes_basis._types import Floats

_CHUNK = 2000  # points at a time, which is fastest for scikit-learn's temporaries


def seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """The shortest of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


class Processes:
    """One scikit-learn Matérn 5/2 process for each column of `outputs`."""

    def __init__(self, inputs: Floats, outputs: Floats) -> None:
        kernel = ConstantKernel() * Matern(np.ones(inputs.shape[1]), nu=2.5) + WhiteKernel(1e-3)
        with warnings.catch_warnings(action="ignore"):  # inactive inputs reach their bounds
            self.fits = [
                GaussianProcessRegressor(kernel, normalize_y=True).fit(inputs, column)
                for column in outputs.T
            ]

    def predict(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Mean and sd, (points, outputs)."""
        chunks = np.array_split(inputs, -(-len(inputs) // _CHUNK))
        parts = [np.hstack([fit.predict(x, return_std=True) for x in chunks]) for fit in self.fits]
        return tuple(np.stack(parts, axis=-1))


def principal_components(fields: Floats, q: int) -> tuple[Floats, Floats]:
    """Scores (n, q) and orthonormal vectors (q, ℓ)."""
    left, spread, vectors = np.linalg.svd(fields - fields.mean(axis=0), full_matrices=False)
    return left[:, :q] * spread[:q], vectors[:q]


class Fields:
    """`Processes` for the leading principal components of the runs."""

    def __init__(self, inputs: Floats, fields: Floats, q: int) -> None:
        scores, self.vectors = principal_components(fields, q)
        self.mean, self.processes = fields.mean(axis=0), Processes(inputs, scores)
        self.n_inputs = inputs.shape[1]

    def predict(self, inputs: Floats) -> tuple[Floats, Floats]:
        mean, sd = self.processes.predict(inputs)
        return self.mean + mean @ self.vectors, np.sqrt(sd**2 @ self.vectors**2)

    def sample(self, inputs: Floats, rng: np.random.Generator) -> Floats:
        return self.mean + rng.normal(*self.processes.predict(inputs)) @ self.vectors

    def sobol(self) -> object:
        """Of the scores alone, not of each cell."""

        def means(x: Floats) -> Floats:
            return np.array([fit.predict(x.T) for fit in self.processes.fits])

        return stats.sobol_indices(func=means, n=4096, dists=[stats.uniform(-0.5)] * self.n_inputs)


def cross_validate(inputs: Floats, fields: Floats, q: int) -> list[tuple[Floats, Floats]]:
    folds = KFold(5).split(inputs)
    return [Fields(inputs[fit], fields[fit], q).predict(inputs[test]) for fit, test in folds]


def implausibility(
    inputs: Floats, fields: Floats, z: Floats, scaled_cells: Floats, sd: float, points: Floats
) -> Floats:
    """Theorem 1 on five vectors, for squared-exponential error, by one dense Cholesky factor."""
    covariance = cdist(scaled_cells, scaled_cells, "sqeuclidean")
    covariance = np.exp(-0.5 * covariance.clip(max=200, out=covariance), out=covariance)
    root = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    anomalies = (np.vstack([fields, z]) - fields.mean(axis=0)) / sd
    white = linalg.solve_triangular(root, anomalies.T, lower=True, check_finite=False).T
    scores, vectors = principal_components(white[:-1], 5)
    target = vectors @ white[-1]
    mean, spread = Processes(inputs, scores).predict(points)
    error = np.sum((white[-1] - target @ vectors) ** 2)
    return error + np.sum((target - mean) ** 2 / (1 + spread**2), axis=1)
