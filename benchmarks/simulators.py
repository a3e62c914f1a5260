"""Cheap analytic simulators, each hard for an emulator in its own way.

The four fixed ones map points of the unit cube, shaped (runs, parameters), to labelled fields.
"""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit
from scipy.stats import qmc

from bayes_basis._types import Floats, Seed

type Priors = dict[str, tuple[float, float]]


def unit_design(n_runs: int, n_parameters: int, random_seed: Seed) -> tuple[pd.DataFrame, Priors]:
    """Return a Latin hypercube on the unit cube, with columns x1, x2, ..., and its priors."""
    priors = {f"x{i + 1}": (0.0, 1.0) for i in range(n_parameters)}
    points = qmc.LatinHypercube(n_parameters, rng=np.random.default_rng(random_seed)).random(n_runs)
    return pd.DataFrame(points, columns=list(priors)), priors


def smooth(points: Floats) -> xr.DataArray:
    """A broad plume on a slope, on 20 × 20 cells. Five parameters, all active."""
    east, north, width, height, slope = _parameters(points)
    x, y = _axis("x", 20), _axis("y", 20)
    distance2 = (y - 0.35 - 0.3 * north) ** 2 + (x - 0.35 - 0.3 * east) ** 2
    plume = (1 + height) * np.exp(-distance2 / (2 * (0.2 + 0.15 * width) ** 2))
    return (plume + (slope - 0.5) * (x - y)).transpose("run", "y", "x")


def front(points: Floats) -> xr.DataArray:
    """A step about a cell wide, which moves, tilts and bends on 16 × 30 cells. Four parameters."""
    position, tilt, bend, height = _parameters(points)
    x, y = _axis("x", 30), _axis("y", 16)
    edge = 0.25 + 0.5 * position + 0.3 * (tilt - 0.5) * (y - 0.5) + 0.1 * bend * np.sin(np.pi * y)
    return ((1 + height) * expit((edge - x) / 0.01)).transpose("run", "y", "x")


def noisy(points: Floats, random_seed: Seed = None) -> xr.DataArray:
    """A damped oscillation at 300 times, which differs from run to run. Four parameters.

    The noise has a random-walk part, which looks like signal, and a white part.
    """
    amplitude, frequency, damping, drift = _parameters(points)
    time = _axis("time", 300)
    envelope = (1 + amplitude) * np.exp(-(0.5 + 2 * damping) * time)
    mean = envelope * np.sin(2 * np.pi * (1.5 + 0.6 * frequency) * time) + drift * time
    steps, white = np.random.default_rng(random_seed).standard_normal((2, *mean.shape))
    return mean + 0.1 * steps.cumsum(axis=1) / np.sqrt(time.size) + 0.05 * white


def few_active(points: Floats) -> xr.DataArray:
    """Waves on 18 × 18 cells. Of twenty parameters, three are strong, two weak, the rest idle."""
    first, second, third, weak, weaker = _parameters(points[:, [2, 7, 16, 11, 4]])
    x, y = _axis("x", 18), _axis("y", 18)
    strong = np.sin(np.pi * (2 * x + first)) * (1 + second * y) + np.exp(-3 * third * (x + y))
    faint = 0.1 * weak * np.cos(3 * np.pi * y) + 0.05 * weaker**2 * x
    return (strong + faint).transpose("run", "y", "x")


def synthetic(
    n_runs: int, n_parameters: int, shape: tuple[int, ...], random_seed: Seed = None
) -> tuple[pd.DataFrame, xr.DataArray, Priors]:
    """Return the design, outputs and priors of an ensemble of any size, for timing.

        f(x) = Σ_k sin(w_kᵀ x + b_k) φ_k / k,    k = 1, ..., 40

    Each φ_k is a product of one cosine wave per axis. Later terms are rougher both over the grid
    and in x. The function depends on ``n_parameters`` and ``shape`` alone, so another seed gives
    test runs of the same simulator. Dimensions are (time), (y, x) or (time, y, x), each on [0, 1].
    """
    dims = {1: ("time",), 2: ("y", "x"), 3: ("time", "y", "x")}[len(shape)]
    axes = {dim: np.linspace(0, 1, size) for dim, size in zip(dims, shape, strict=True)}
    design, priors = unit_design(n_runs, n_parameters, random_seed)

    fixed, order = np.random.default_rng(0), np.arange(1, 41)
    directions = fixed.standard_normal((n_parameters, order.size))
    directions *= (2 + order / 10) / np.linalg.norm(directions, axis=0)
    shifts = fixed.uniform(0, 2 * np.pi, order.size)
    coefficients = np.sin((design.to_numpy() - 0.5) @ directions + shifts) / order

    patterns = np.ones((order.size, 1))
    for axis in axes.values():
        wavenumber = order ** (1 / len(shape)) * fixed.uniform(0.5, 1.5, order.size)
        phase = np.outer(wavenumber, axis) + fixed.uniform(0, 2, (order.size, 1))
        patterns = (patterns[:, :, None] * np.cos(np.pi * phase)[:, None]).reshape(order.size, -1)
    fields = (coefficients @ patterns).reshape(n_runs, *shape)
    return design, xr.DataArray(fields, dims=("run", *dims), coords=axes, name="field"), priors


def _parameters(points: Floats) -> list[xr.DataArray]:
    return [xr.DataArray(column, dims="run") for column in np.transpose(points)]


def _axis(name: str, size: int) -> xr.DataArray:
    values = np.linspace(0, 1, size)
    return xr.DataArray(values, coords={name: values})
