"""Make the file that every later release must open, and the answers that it must give.

Run ``python -m tests.storage.make_fixture`` once for each new format version. The files of a
version that has been released are never made again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import bayes_basis as bb
from bayes_basis.storage.schema import VERSION
from tests.storage.answers import answers

FOLDER = Path(__file__).parent / "fixtures"
HEAT, FLOW = "chaleur d'été", "flow m/s"
PRIORS = {
    "drag coefficient": (0.0, 1.0),
    "débit": pm.LogNormal.dist(0, 0.3),
    "tilt": pm.Triangular.dist(0, 1, 0.4),
}


def simulate(design):
    """Two fields: a masked map, and a positive series in a model's calendar at named sites."""
    drag, rate, tilt = (xr.DataArray(design[name].to_numpy(), dims="run") for name in PRIORS)
    x = xr.DataArray(np.linspace(0, 1, 5), coords={"x": np.linspace(0, 1, 5)})
    y = xr.DataArray(np.linspace(0, 1, 4), coords={"y": np.linspace(0, 1, 4)})
    months = xr.date_range("2000-01-01", periods=4, freq="MS", calendar="360_day", use_cftime=True)
    time = xr.DataArray(np.arange(4.0), coords={"time": months})
    site = xr.DataArray([1.0, 2.0], coords={"site": ["Tromsø", "a/b c"]})
    heat = (np.sin(2 * x + drag) * rate + tilt * y).where(x + y < 1.7)
    flow = rate * np.exp(-0.2 * drag * time) + tilt * site
    return xr.Dataset({HEAT: heat.assign_attrs(units="°C"), FLOW: flow}, attrs={"checked": True})


def wave(design):
    design = design.set_axis([f"run {i}/é" for i in range(len(design))])
    return bb.Ensemble(
        design, simulate(design), PRIORS, log_parameters=["débit"], transform={FLOW: "log"}
    )


def make_chain():
    """Two waves on a basis, then one cell by cell."""
    truth = simulate(pd.DataFrame([[0.4, 1.1, 0.5]], columns=list(PRIORS))).isel(run=0)
    noise = bb.cov.WhiteNoise(sd=0.05)
    smooth = bb.cov.Matern32(sd=0.05, lengthscale={"time": "45D"})
    first = bb.Observations(truth, error={HEAT: noise, FLOW: smooth + noise})
    learned = bb.cov.ExpQuad(sd=pm.HalfNormal.dist(0.02), lengthscale={"x": 0.5, "y": 0.5})
    second = bb.Observations(truth[[HEAT]].where(truth.x > 0), error=noise, discrepancy=learned)

    emulator = bb.fit_emulator(wave(bb.design(PRIORS, 16, random_seed=0)), first, n_vectors=3)
    nroy = bb.history_match(emulator, first)
    ensemble = wave(nroy.sample(14, random_seed=0))
    nroy = bb.history_match(bb.fit_emulator(ensemble, second, n_vectors=3), second, within=nroy)
    return bb.match_cells(bb.fit_cell_emulator(ensemble), first, within=nroy)


if __name__ == "__main__":
    chain = make_chain()
    inside, anywhere = chain.sample(4, random_seed=1), bb.design(PRIORS, 4, random_seed=1)
    points = pd.concat([inside, anywhere], ignore_index=True)
    FOLDER.mkdir(exist_ok=True)
    bb.save(chain, FOLDER / f"format_{VERSION}.nc")
    expected = {"points": points.to_dict("list"), "answers": answers(chain, points)}
    (FOLDER / f"format_{VERSION}.json").write_text(json.dumps(expected) + "\n")
