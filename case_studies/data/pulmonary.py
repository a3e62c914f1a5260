"""Pulmonary blood flow: three waves of 100 runs from the SECRET competition of 2023."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import rdata
import scipy.io
import xarray as xr
from numpy.typing import ArrayLike

import bayes_basis as bb

from ._shared import locate

SOURCE = (
    "The files are those of applications/SECRET/data/pulmonary/ in "
    "https://github.com/JSalter90/UQ at commit b463f5e (James Salter and the Exeter team)."
)
PRIORS = {"kMV": (9e4, 3e5), "alpha": (0.83, 0.89), "lrrA": (20.0, 50.0), "lrrV": (20.0, 50.0)}
TRUTH = {"kMV": 2.5e5, "alpha": 0.885, "lrrA": 35.0, "lrrV": 25.0}
FIELDS = ("flow1", "flow2", "pressure")
TIME = 0.85 * np.arange(1, 513) / 512


def ensemble(waves: Iterable[int] = (1,)) -> bb.Ensemble:
    """Return the runs of some of waves 1, 2 and 3, labelled by their published ids."""
    waves = tuple(waves)
    if not waves or not set(waves) <= {1, 2, 3}:
        raise ValueError(f"Expected some of the waves 1, 2 and 3, got {waves}.")
    table = pd.concat(rdata.read_rds(_file(f"designW{wave}.rds")) for wave in waves)
    runs = pd.Index(table["ID"].to_numpy(int), name="run")
    design = pd.DataFrame(table[list(PRIORS)].to_numpy(float), index=runs, columns=list(PRIORS))
    series = np.dstack([rdata.read_rds(_file(f"outputW{wave}.rds")) for wave in waves])
    outputs = _label(series, "run").assign_coords(run=runs).transpose("run", "time")
    return bb.Ensemble(design, outputs, priors=PRIORS)


def stated_error(scale: float = 1.0) -> bb.cov.Covariance:
    """Return the organisers' noise on each series, with its sd multiplied by ``scale``."""
    return bb.cov.Matern32(sd=scale * 5.8**0.5, lengthscale={"time": 0.1})


def observations(error: bb.cov.Covariance | None = None) -> bb.Observations:
    """Return the three noisy series, by default with their stated error."""
    contents = scipy.io.loadmat(_file("obs.mat"))
    values = _label(np.hstack([contents["FlowData"], contents["PressureData"]]))
    return bb.Observations(values, error=stated_error() if error is None else error)


def noise_free_truth() -> xr.Dataset:
    """Return the simulator's output at ``TRUTH``."""
    return _label(rdata.read_rds(_file("true_obs.rds")))


def submitted_draws() -> pd.DataFrame:
    """Return the Exeter team's 500 final draws, which took all three waves."""
    return pd.read_csv(_file("submitted.csv"))


def _file(name: str) -> Path:
    return locate(f"pulmonary/{name}", SOURCE)


def _label(series: ArrayLike, *trailing_dims: str) -> xr.Dataset:
    coords = {"time": ("time", TIME, {"units": "s"}), "field": list(FIELDS)}
    dims = ("time", "field", *trailing_dims)
    return xr.DataArray(np.asarray(series), dims=dims, coords=coords).to_dataset("field")
