import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_basis as bb

N_RUNS = 12


@pytest.fixture(scope="session")
def design():
    return pd.DataFrame({"a": np.linspace(0, 1, N_RUNS)})


@pytest.fixture(scope="session")
def build(design):
    """Return an ensemble whose runs are `field` times 1 + a."""

    def ensemble(field, **options):
        runs = (xr.DataArray(1 + design.a.to_numpy(), dims="run") * field).rename("y")
        return bb.Ensemble(design, runs.assign_attrs(field.attrs), {"a": (0, 1)}, **options)

    return ensemble


@pytest.fixture
def from_files(design, tmp_path):
    """Return the ensemble of a file for each of `runs`."""

    def ensemble(runs, **options):
        for i, run in enumerate(runs):
            run.rename("y").to_netcdf(tmp_path / f"{i}.nc")
        return bb.open_ensemble(design, tmp_path / "{run}.nc", {"a": (0, 1)}, **options)

    return ensemble


@pytest.fixture(scope="session")
def curvilinear():
    """A field that is linear in latitude and longitude, on a bent grid across the date line."""
    j, i = np.mgrid[:6, :7]
    lat, lon = 10 + 3.0 * j + 0.1 * i**2, 170 + 4.0 * i + 0.7 * j
    places = {"lat": (("j", "i"), lat), "lon": (("j", "i"), (lon + 180) % 360 - 180)}
    return xr.DataArray(2 * lat + lon, {"j": range(6), "i": range(7), **places}, ["j", "i"])
