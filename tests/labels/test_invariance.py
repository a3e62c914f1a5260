"""However runs and observations are arranged, the implausibility is the same."""

from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_basis as bb

PRIORS = {"a": (0, 1), "b": (0, 1)}
DESIGN = pd.DataFrame(np.random.default_rng(0).random((16, 2)), columns=list(PRIORS))
POINTS = pd.DataFrame(np.random.default_rng(1).random((6, 2)), columns=list(PRIORS))
UNITS = {"K": (1, 0), "degC": (1, -273.15), "degF": (1.8, -459.67), "mK": (1000, 0)}
GRID = xr.Dataset(
    coords={
        "time": ("time", [1.0, 2.0], {"units": "days"}),
        "lat": ("lat", [-40.1, 0.2, 40.3], {"units": "degrees_north"}),
        "lon": ("lon", [10.1, 100.1, 190.1, 280.1], {"units": "degrees_east"}),
    }
)


def simulate(a, b):
    field = 280 + 9 * a * np.cos(GRID.lat / 30 + b) + 5 * b * GRID.time * np.sin(GRID.lon / 57 + a)
    return field.rename("tas").drop_attrs(deep=False).assign_attrs(units="K")


RUNS = simulate(*(xr.DataArray(DESIGN[k].to_numpy(), {"run": DESIGN.index}) for k in PRIORS))
Z = simulate(0.4, 0.6).where((GRID.lat > 0) | (GRID.lon < 200))
SD = Z.copy(data=np.random.default_rng(2).uniform(0.2, 1, Z.shape))


def rearranged(field, rng, mesh, difference=False):
    """The same field with its cells, dimensions, conventions and units changed at random."""
    units = str(rng.choice(list(UNITS)))
    scale, offset = UNITS[units]
    field = (field * scale + offset * (not difference)).assign_attrs(units=units)
    if rng.random() < 0.5:
        field["lon"] = field.lon.copy(data=(field.lon.values + 180) % 360 - 180)
    if rng.random() < 0.5:
        field["time"] = ("time", 24 * field.time.values, {"units": "hours"})
    if rng.random() < 0.3:
        field["lat"] = ("lat", np.radians(field.lat.values), {"units": "radians"})
    if rng.random() < 0.3:
        field["lon"] = field.lon.astype("float32")
    if mesh:
        field = field.stack(node=["lat", "lon"]).reset_index("node")
    field = field.isel({dim: rng.permutation(n) for dim, n in field.sizes.items() if dim != "run"})
    return field.transpose(*rng.permutation(field.dims).tolist())


def implausibility(ensemble, z, sd):
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=sd))
    assert observations.align(ensemble).size == Z.count()
    emulator = bb.fit_emulator(ensemble, observations, n_vectors=3)
    nroy = bb.history_match(emulator, observations, random_seed=0)
    return np.asarray(nroy.implausibility(POINTS))


@cache
def expected():
    return implausibility(bb.Ensemble(DESIGN, RUNS, PRIORS), Z, SD)


@settings(derandomize=True, deadline=None, max_examples=8, phases=["generate"])
@given(st.integers(0, 2**32), st.booleans())
def test_arrangement_and_units_leave_the_implausibility_alone(seed, mesh):
    rng = np.random.default_rng(seed)
    labels = np.array([f"r{k}" for k in rng.permutation(16)])
    design = DESIGN.set_axis(labels).sample(frac=1, random_state=rng)[["b", "a"]]
    runs = RUNS.assign_coords(run=labels)
    first, second = (
        bb.Ensemble(
            design.loc[design.index.isin(wave.run.values)], rearranged(wave, rng, mesh), PRIORS
        )
        for wave in (runs.isel(run=slice(9)), runs.isel(run=slice(9, None)))
    )
    z, sd = rearranged(Z, rng, mesh), rearranged(SD, rng, mesh, difference=True)
    np.testing.assert_allclose(implausibility(first.pool(second), z, sd), expected(), rtol=1e-3)


def test_wrong_labels_do_change_it():
    wrong = implausibility(bb.Ensemble(DESIGN, RUNS, PRIORS), Z, SD.assign_coords(time=[2.0, 1.0]))
    assert not np.allclose(wrong, expected(), rtol=1e-2)
