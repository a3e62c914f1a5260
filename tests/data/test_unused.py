"""Every observation is used, or counted and named."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_basis as bb
from bayes_basis.plots._verdict import reach

NOISE, PRIORS = bb.cov.WhiteNoise(sd=0.1), {"a": (0, 1)}


def make(n=20, cells=19):
    design = pd.DataFrame({"a": np.linspace(0, 1, n)})
    values = 1 + np.outer(design.a, np.linspace(1, 2, cells))
    return design, xr.DataArray(values, {"x": np.arange(cells) * 10.0}, ["run", "x"], "y")


@pytest.mark.parametrize(("n", "value"), [(750, -np.inf), (750, np.nan), (20, -np.inf)])
def test_one_run_does_not_mask_a_target_for_all(n, value):
    design, field = make(n)
    field[5, 3] = value
    with pytest.warns(UserWarning, match=f"1 of {n} runs: 5"):
        ensemble = bb.Ensemble(design, field, PRIORS)
    aligned = bb.Observations(field[0, :7], NOISE).align(ensemble)
    assert (aligned.size, aligned.n_unused, aligned.unused_note) == (7, 0, "")


def test_the_log_of_zero_in_many_runs_is_a_gap():
    design, field = make()
    field[:6, 3] = -np.inf
    with pytest.warns(UserWarning, match="Masked 1 cells"):
        assert bb.Ensemble(design, field, PRIORS).n_runs == 20


def test_unused_observations_are_counted_and_named():
    design, field = make()
    z = xr.Dataset({"y": field[8], "depth": 3.0})
    field = field[:, :17].where(field.x != 30)
    ensemble = bb.Ensemble(design, field, PRIORS)
    observations = bb.Observations(z, NOISE)
    aligned = observations.align(ensemble)
    assert [each.names() for each in aligned.unused] == [["x=30"], ["x=170", "x=180"], ["depth"]]
    assert aligned.unused_note.startswith(
        "4 of 20 observations are not used. 'y' is left out at x=30"
    )
    emulator = bb.fit_emulator(ensemble)
    nroy = bb.history_match(emulator, observations, random_seed=0)
    for summarised in (nroy, bb.fit_emulator(ensemble, observations)):
        assert "4 of 20 observations are not used" in " ".join(repr(summarised).split())
    answer = reach(nroy)
    assert answer.tone == "caution" and aligned.unused_note in answer.detail


@pytest.mark.parametrize("code", [-999, np.float32(-999.9), 9999, 1e20, 9.96921e36])
@pytest.mark.parametrize("transform", [None, "log"])
def test_a_code_for_a_missing_value_is_named(code, transform):
    design, field = make()
    ensemble = bb.Ensemble(design, field, PRIORS, transform=transform)
    with pytest.raises(ValueError, match=r"'x=40'.*missing value"):
        bb.Observations(field[8].where(field.x != 40, code), NOISE).align(ensemble)


def test_outliers_wrong_units_and_real_nines_are_no_codes():
    design, field = make()
    for runs, z, value in [(1, 1, 500), (1, 600, 999), (500, 500, 999), (50, 50, 99)]:
        ensemble = bb.Ensemble(design, runs * field, PRIORS)
        observations = bb.Observations((z * field[8]).where(field.x != 40, value), NOISE)
        assert observations.align(ensemble).size == 19
