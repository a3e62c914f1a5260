"""The idealised simulator of Salter et al. (2019), for demonstrations and tests.

Six parameters weight eight orthogonal patterns on a 10 × 10 grid. The observations are mostly the
first pattern, a ridge along the main diagonal, while a space-filling ensemble is mostly the second,
a ridge beside it. The leading principal components therefore cannot reproduce the observations.

Equation numbers refer to the supplement of Salter, Williamson, Scinocca and Kharin (2019),
"Uncertainty quantification for computer models with spatial output using calibration-optimal
bases", Journal of the American Statistical Association.
"""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import stats

from bayes_basis import cov, parameters
from bayes_basis._types import Floats, Seed
from bayes_basis.data import Ensemble, Observations

__all__ = ["PRIORS", "TRUTH", "default_patterns", "ensemble", "observations", "simulate"]

PRIORS = {f"theta{i}": (-1.0, 1.0) for i in range(1, 7)}
TRUTH = dict(zip(PRIORS, (0.7, 0.01, 0.01, 0.25, 0.8, -0.9), strict=True))

_AXIS = np.arange(1, 11)
_GRID = {"s1": _AXIS, "s2": _AXIS}
_SIMULATOR_SD = 0.05
# (S2) is exp(−d²), and ExpQuad is exp(−d² / 2ℓ²).
_LENGTHSCALE = 0.5**0.5


def default_patterns() -> xr.DataArray:
    """Return eight orthogonal patterns, with dimensions (pattern, s1, s2).

    The first is a ridge on the main diagonal between two low corners, and the second a ridge beside
    it. The others are patches cut from cosine waves, made orthogonal and given a norm of 5.
    """
    offset = _AXIS - _AXIS[:, None]
    ridges = [(offset == 0) - 0.75 * (abs(offset) > 5), offset == 1]
    phase = np.pi * (_AXIS - 0.5) / _AXIS.size
    patches = [
        np.round(np.outer(np.cos(i * phase), np.cos(j * phase)))
        for i, j in [(1, 0), (2, 1), (1, 2), (3, 1), (3, 4), (5, 2)]
    ]
    patterns = np.stack(ridges + patches)
    unit, triangle = np.linalg.qr(patterns.reshape(8, -1).T)
    patterns[2:] = 5 * (unit * np.sign(triangle.diagonal())).T.reshape(patterns.shape)[2:]
    return xr.DataArray(patterns, coords={"pattern": np.arange(1, 9), **_GRID})


def simulate(
    design: pd.DataFrame, *, patterns: ArrayLike | None = None, random_seed: Seed = None
) -> xr.DataArray:
    """Run the idealised function (S1) at each row of a design.

        f(θ) = 1.5 N(θ₄; 0.2, 0.1²) θ₅ / (1.3 + θ₆) φ₁
               + 3 [(10 θ₂² + 5 θ₃²) φ₂ + (θ₃ + 1.5 θ₁θ₂) φ₃ + 2 θ₂ φ₄ + θ₁θ₃ φ₅
                    + θ₁θ₂ φ₆ + θ₂³ φ₇ + (θ₂ + θ₃)² φ₈ + 2] + ε,    ε ~ N(0, 0.05² I)

    Parameters
    ----------
    design
        A row per run, with columns ``theta1`` to ``theta6``.
    patterns
        φ₁ to φ₈, of shape (8, 10, 10) and indexed (pattern, s1, s2). By default,
        :func:`default_patterns`.
    random_seed
        Seeds the noise ε.

    Returns
    -------
    xarray.DataArray
        The fields, with dimensions (run, s1, s2). Runs are labelled by the design's index.
    """
    if missing := [name for name in PRIORS if name not in design]:
        raise ValueError(f"The design needs the columns {list(PRIORS)}; add {missing}.")
    t1, t2, t3, t4, t5, t6 = design[list(PRIORS)].to_numpy(float).T
    weights = [
        1.5 * stats.norm.pdf(t4, 0.2, 0.1) * t5 / (1.3 + t6),
        3 * (10 * t2**2 + 5 * t3**2),
        3 * (t3 + 1.5 * t1 * t2),
        3 * 2 * t2,
        3 * t1 * t3,
        3 * t1 * t2,
        3 * t2**3,
        3 * (t2 + t3) ** 2,
    ]
    mean = 3 * 2 + np.tensordot(weights, _pattern_array(patterns), axes=(0, 0))
    fields = np.random.default_rng(random_seed).normal(mean, _SIMULATOR_SD)
    return xr.DataArray(fields, coords={"run": design.index.to_numpy(), **_GRID}, name="field")


def ensemble(
    n_runs: int = 60,
    *,
    design: pd.DataFrame | None = None,
    patterns: ArrayLike | None = None,
    random_seed: Seed = None,
) -> Ensemble:
    """Run :func:`simulate` at ``design``, or else at a Latin hypercube of ``n_runs`` points."""
    rng = np.random.default_rng(random_seed)
    if design is None:
        design = parameters.design(PRIORS, n_runs, random_seed=rng)
    outputs = simulate(design, patterns=patterns, random_seed=rng)
    return Ensemble(design, outputs.drop_vars("run"), priors=PRIORS)


def observations(*, patterns: ArrayLike | None = None, random_seed: Seed = None) -> Observations:
    """Observe the field at ``TRUTH``, with a draw of observation error.

    The error (S2) has unit variance and correlation exp(−‖s − s′‖²). The discrepancy (S3) has the
    same correlation, with a standard deviation of 0.1 on the main diagonal and 1 elsewhere.
    """
    rng = np.random.default_rng(random_seed)
    truth = simulate(pd.DataFrame([TRUTH]), patterns=patterns, random_seed=rng)
    factor = np.linalg.cholesky(np.exp(-0.5 * ((_AXIS - _AXIS[:, None]) / _LENGTHSCALE) ** 2))
    noise = factor @ rng.standard_normal(factor.shape) @ factor.T
    tolerance = xr.DataArray(np.where(np.eye(_AXIS.size), 0.1, 1.0), coords=_GRID)
    lengthscale = dict.fromkeys(_GRID, _LENGTHSCALE)
    return Observations(
        truth.isel(run=0, drop=True) + noise,
        error=cov.ExpQuad(sd=1.0, lengthscale=lengthscale),
        discrepancy=cov.ExpQuad(sd=tolerance, lengthscale=lengthscale),
    )


def _pattern_array(patterns: ArrayLike | None) -> Floats:
    if patterns is None:
        patterns = default_patterns()
    if isinstance(patterns, xr.DataArray) and set(_GRID) <= set(patterns.dims):
        patterns = patterns.sortby(list(_GRID)).transpose(..., *_GRID)
    array = np.asarray(patterns, dtype=float)
    if array.shape != (8, 10, 10):
        raise ValueError(
            f"Expected patterns of shape (8, 10, 10), got {array.shape}. "
            "Stack eight 10 × 10 fields along the first axis."
        )
    return array
