"""What a careful user would write with SciPy and scikit-learn."""

import time
import warnings
from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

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
