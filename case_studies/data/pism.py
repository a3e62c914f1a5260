"""Greenland's surface speed in PISM (Aschwanden and Brinkerhoff, 2022), as log10 of m/yr."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import bayes_basis as bb

from ._shared import design_ranges, locate

SOURCE = (
    "The folder pism/ is a clone of https://github.com/pism/pism-emulator at commit 895cc0b "
    "(Aschwanden and Brinkerhoff, 2022, doi:10.1029/2022GL099058; GPL-3.0)."
)
BLOWN_UP_SPEED = 1e5
ERROR_FLOOR = 10.0


def design() -> pd.DataFrame:
    """Return all 500 planned runs by id: a Saltelli design, in blocks of ten close points."""
    path = _file("data/samples/velocity_calibration_samples_50.csv")
    return pd.read_csv(path, index_col="id").rename_axis("run")


def beta_priors() -> dict[str, object]:
    """Return the authors' priors: Beta(3, 3), stretched over the range of the design."""
    import pymc as pm

    return {
        name: low + (high - low) * pm.Beta.dist(3, 3)
        for name, (low, high) in design_ranges(design()).items()
    }


def ensemble(
    ids: Iterable[int] = range(500), *, priors: dict[str, object] | None = None
) -> bb.Ensemble:
    """Return log10 speed on the observed cells, by default with uniform priors on the design range.

    Runs that have no file, or that reach ``BLOWN_UP_SPEED`` m/yr, are set aside with a warning.
    """
    table, observed = design(), _observed()["velsurf_mag"]
    return bb.open_ensemble(
        table.loc[list(ids)],
        _file("tests/training_data") / "velsurf_mag_gris_g9000m_id_{run}_0_50.nc",
        priors or design_ranges(table),
        preprocess=lambda run: _log_speed(run["velsurf_mag"].squeeze(drop=True), observed),
        open_kwargs={"decode_times": False},
        blow_up=np.log10(BLOWN_UP_SPEED),
    )


def observations(error: bb.cov.Covariance | None = None) -> bb.Observations:
    """Return log10 of the satellite speeds (MEaSUREs, NSIDC-0670) on 26,237 cells.

    The default error is white. It is the satellites' own, at least ``ERROR_FLOOR`` m/yr, carried to
    the log scale as log10(1 + error / speed). It makes no allowance for the model's discrepancy.
    """
    observed = _observed()
    values = _log_speed(observed["velsurf_mag"], observed["velsurf_mag"])
    if error is None:
        relative = observed["velsurf_mag_error"].clip(min=ERROR_FLOOR) / 10**values
        error = bb.cov.WhiteNoise(sd=np.log10(1 + relative))
    return bb.Observations(values, error=error)


def published_draws() -> pd.DataFrame:
    """Return the authors' calibrated draws, which come from a finer grid."""
    return pd.read_csv(_file("data/samples/lhs_plus_mc_samples.csv"))[design().columns]


def _file(name: str) -> Path:
    return locate(f"pism/{name}", SOURCE)


def _observed() -> xr.Dataset:
    contents = xr.load_dataset(_file("tests/test_data/test_vel_g9000m.nc"))
    return contents[["velsurf_mag", "velsurf_mag_error"]].reset_coords(drop=True)


def _log_speed(speed: xr.DataArray, observed: xr.DataArray) -> xr.DataArray:
    """Count ice-free cells, and any slower than 1 m/yr, as 0; mask the cells not observed."""
    values = np.where(observed.notnull(), np.log10(np.fmax(speed.values, 1.0), dtype=float), np.nan)
    return xr.DataArray(values, coords=observed.coords, dims=observed.dims, name="log10_speed")
