"""What an ensemble learns from its failed runs."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_basis as bb

pytestmark = pytest.mark.filterwarnings("ignore:Set aside")

PRIORS = dict.fromkeys(["dt", "a", "b"], (0, 1))
DESIGN = bb.design(PRIORS, 60, random_seed=0)
POINTS = pd.DataFrame(np.random.default_rng(1).random((4000, 3)), columns=list(PRIORS))


def run(failed, design=DESIGN, priors=PRIORS, **options):
    outputs = design[["a", "b"]].to_numpy(copy=True)
    outputs[np.asarray(failed)] = np.nan
    return bb.Ensemble(design, outputs, priors, **options)


@pytest.mark.parametrize(
    "fails",
    [
        lambda x: x.dt > 0.7,
        lambda x: (x.dt > 0.55) & (x.a < 0.45),
        lambda x: x.dt * x.a / (0.5 + x.b) > 0.35,
        lambda x: (x.dt > 0.85) | (x.b < 0.15),
    ],
)
def test_a_region_is_found_among_random_failures(fails):
    ensemble = run(fails(DESIGN) | (np.arange(60) % 20 == 7))
    risk, truth = ensemble.failure_risk(POINTS), fails(POINTS)
    assert truth[risk < 0.15].mean() < 0.04 and np.mean(risk[~truth] < 0.15) > 0.8
    assert np.mean(risk[~truth] > 0.98) < 0.005 and np.mean(risk[truth] > 0.9) > 0.4


def test_failures_without_a_pattern_teach_nothing():
    rng = np.random.default_rng(0)
    for share in (0.05, 0.1, 0.2, 0.3, 0.5):
        ensemble = run(rng.random(60) < share)
        assert ensemble.space.failures is None and not ensemble.failure_risk(POINTS).any()


def test_the_region_is_named_saved_and_kept_out_of_designs(tmp_path):
    with pytest.warns(UserWarning, match=r"Failures depend on dt: 18 of the 18 runs.*0\.7"):
        ensemble = run(DESIGN.dt > 0.7)
    bb.save(ensemble, tmp_path / "runs.nc")
    loaded = bb.load(tmp_path / "runs.nc")
    np.testing.assert_array_equal(loaded.failure_risk(POINTS), ensemble.failure_risk(POINTS))
    pd.testing.assert_frame_equal(loaded.failed, DESIGN[DESIGN.dt > 0.7])
    assert bb.design(PRIORS, 30, existing=ensemble, random_seed=0).dt.max() < 0.71
    assert run(DESIGN.dt > 0.7, learn_failures=False).space.failures is None
    beyond = np.array([[0.9, 0.5, 0.5], [0.9, 1.5, 0.5]])  # No run says what happens at the second.
    assert (ensemble.space.failures.score(beyond) > 1).tolist() == [True, False]


def test_a_level_can_be_what_fails():
    priors = PRIORS | {"scheme": bb.Choice(["kain", "zm", "new"])}
    design = bb.design(priors, 36, random_seed=0)
    ensemble = run(design.scheme == "new", design, priors)
    assert "scheme at new" in repr(ensemble)
    assert ensemble.failure_risk(POINTS.assign(scheme="new")).min() > 0.9
    assert ensemble.failure_risk(POINTS.assign(scheme="zm")).max() < 0.1


def test_runs_that_were_not_made_or_were_made_again_are_no_failures():
    design = DESIGN.sort_values("dt", ignore_index=True)
    outputs = xr.DataArray(design.to_numpy(), {"run": design.index}, ("run", "x"))
    assert bb.Ensemble(design, outputs[:40], PRIORS).failed.empty
    crashed = dict.fromkeys(range(40, 60), "exit status 139")
    first = bb.Ensemble(design, outputs[:40], PRIORS, failures=crashed)
    assert first.space.failures is not None
    assert first.pool(bb.Ensemble(design[40:], outputs[40:], PRIORS)).space.failures is None
    late = dict.fromkeys(DESIGN.index[DESIGN.dt > 0.7], "not finished")
    assert bb.Ensemble(DESIGN, outputs.drop_sel(run=list(late)), PRIORS, failures=late).failed.empty
