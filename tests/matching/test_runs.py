"""`match_runs`, against sums written out in full."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.stats import chi2

import bayes_basis as bb

PRIORS = {"a": (0, 1)}
TIME = xr.DataArray(np.arange(12.0), {"time": np.arange(12.0)})
DESIGN = pd.DataFrame({"a": np.linspace(0, 1, 41)})


def simulate(design):
    runs = design.rename_axis("run").to_xarray()
    flow = runs["a"] * TIME + runs.get("load", 0)
    return xr.Dataset({"flow": flow, "peak": flow.max("time")})


def test_a_correlated_field_and_a_named_value():
    runs = simulate(DESIGN)
    z = runs.sel(run=20, drop=True) + 0.1
    error = {"flow": bb.cov.WhiteNoise(sd=0.2), "peak": bb.cov.WhiteNoise(sd=0.3)}
    bias = {"flow": bb.cov.ExpQuad(sd=0.5, lengthscale={"time": 3})}
    table = bb.match_runs(bb.Ensemble(DESIGN, runs, PRIORS), bb.Observations(z, error, bias))

    w = 0.04 * np.eye(12) + 0.25 * np.exp(-0.5 * np.subtract.outer(*[np.arange(12)] * 2) ** 2 / 9)
    gaps = (runs - z).flow.to_numpy()
    squares, peak = np.sum(gaps @ np.linalg.inv(w) * gaps, axis=1), (runs - z).peak / 0.3
    assert_allclose(table["flow"], np.sqrt(squares / 12))
    assert_allclose(table["peak"], peak)
    expected = (squares < chi2.isf(0.0025, 12)) & (np.abs(peak) < 3.023)
    assert table["matches"].tolist() == expected.to_numpy().tolist()
    assert 0 < table["matches"].sum() < 10 and table.attrs["fields"] == ["flow"]


def test_intervals_are_met_one_by_one_and_their_ends_count():
    targets = pd.DataFrame(
        {"output": ["flow", "flow", "peak"], "time": [4, 10, None]}
        | {"lower": [1.2, 0, 0], "upper": [4, 7, 20]}
    )
    ensemble = bb.Ensemble(DESIGN, simulate(DESIGN), PRIORS)
    table = bb.match_runs(ensemble, bb.Observations.from_table(targets))
    assert table.shape == (41, 4)
    assert table["matches"].tolist() == DESIGN.a.between(0.299, 0.701).tolist()
    assert_allclose(table["peak"], (11 * DESIGN.a - 10) / (10 / 3))


def test_a_run_meets_only_the_experiments_at_its_controls():
    design = pd.DataFrame({"a": [0.5, 0.5, 0.5, 0.9], "load": [1.0, 2.0, 1.5, 2.0]})
    ensemble = bb.Ensemble(design, simulate(design), PRIORS, controls=["load"])
    rows = pd.DataFrame(
        {"output": "peak", "experiment": ["light", "heavy", "heavy"], "load": [1.0, 2.0, 2.0]}
        | {"value": [6.0, 7.4, np.nan], "sd": [0.5, 0.1, np.nan]}
        | {"lower": [np.nan, np.nan, 0.0], "upper": [np.nan, np.nan, 15.0]}
    )
    table = bb.match_runs(ensemble, bb.Observations.from_table(rows, controls="load"))
    assert_allclose(table["light: peak"], [1, np.nan, np.nan, np.nan])
    assert_allclose(table.filter(like="heavy").loc[1], [0, 1], atol=1e-9)
    assert table["matches"].tolist() == [True, True, False, False]
    elsewhere = bb.Observations.from_table(rows.assign(load=rows.load + 0.1), controls="load")
    with pytest.raises(ValueError, match="runs at the controls"):
        bb.match_runs(ensemble, elsewhere)
    with pytest.raises(TypeError, match="Ensemble of runs first"):
        bb.match_runs(elsewhere, ensemble)
