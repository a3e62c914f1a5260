"""`run_waves` on a curve with two parameters, whose exact posterior can be found on a grid."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_basis as bb
from bayes_basis.sequential import settling

X = np.linspace(0, 1, 30)
PRIORS = {"a": (0, 1), "b": (1, 3)}
SD = 0.05


def curve(a, b):
    return np.sin(3 * a * X + b) + b * np.exp(-(((X - a) / 0.4) ** 2))


Z = np.random.default_rng(0).normal(curve(0.6, 1.8), SD)
OBSERVATIONS = bb.Observations(xr.DataArray(Z, {"x": X}), bb.cov.WhiteNoise(sd=SD), discrepancy=0)


class Simulator:
    def __init__(self, dies_at=None):
        self.calls, self.dies_at = [], dies_at

    def __call__(self, point):
        if self.dies_at is not None and len(self.calls) >= self.dies_at:
            raise KeyboardInterrupt
        self.calls.append(dict(point))
        return xr.DataArray(curve(**point), {"x": X}, name="y")


def call(simulator, folder, priors=PRIORS, observations=OBSERVATIONS, **options):
    options = {"max_runs": 60, "report": False, "random_seed": 0} | options
    with ThreadPoolExecutor(1) as executor:
        return bb.run_waves(simulator, priors, observations, folder, executor=executor, **options)


@pytest.fixture(scope="module", autouse=True)
def fewer_points():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settling, "N_POINTS", 400)
        yield


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return call(Simulator(), tmp_path_factory.mktemp("waves"))


def test_it_settles_on_the_exact_posterior(unbroken):
    assert unbroken.settled and "has settled" in unbroken.stopped and unbroken.design is None
    assert unbroken.waves["runs"].sum() == unbroken.ensemble.n_runs < 60
    grid = {"a": np.linspace(0.55, 0.65, 300), "b": np.linspace(1.65, 1.95, 300)}
    misfit = curve(grid["a"][:, None, None], grid["b"][:, None]) - Z
    density = np.exp(-0.5 * np.sum(misfit**2, axis=-1) / SD**2)
    for name, axis in [("a", 1), ("b", 0)]:
        draws = np.sort(unbroken.idata.posterior[name].values.ravel())
        exact = np.cumsum(density.sum(axis)) / density.sum()
        assert np.abs(np.searchsorted(draws, grid[name]) / len(draws) - exact).max() < 0.08
    saved = bb.load(unbroken.directory / "posterior.nc")
    np.testing.assert_array_equal(saved.posterior["a"], unbroken.idata.posterior["a"])


def test_an_interrupted_call_goes_on_to_the_same_posterior(unbroken, tmp_path, capsys):
    simulator = Simulator()
    for simulator.dies_at in (7, 23):
        with pytest.raises(KeyboardInterrupt):
            call(simulator, tmp_path)
    simulator.dies_at = None
    result = call(simulator, tmp_path, random_seed=None)
    pd.testing.assert_frame_equal(result.waves, unbroken.waves)
    np.testing.assert_array_equal(result.idata.posterior["b"], unbroken.idata.posterior["b"])
    np.testing.assert_array_equal(pd.DataFrame(simulator.calls), unbroken.ensemble.design)
    assert capsys.readouterr().err.count("runs so far") == len(result.waves)


def test_a_spent_budget_is_no_claim_and_can_be_raised(tmp_path):
    simulator = Simulator()
    first = call(simulator, tmp_path, max_runs=12, tolerance=1e-4)
    assert not first.settled and "all 12 runs are spent" in first.stopped
    assert first.waves["runs"].tolist() == [7, 5]
    second = call(lambda point: 1 / 0, tmp_path, max_runs=18, tolerance=1e-4, progress=False)
    assert not second.settled and "no run of wave 3 was usable" in second.stopped
    with pytest.raises(ValueError, match="at least 18"):
        call(simulator, tmp_path, max_runs=12)
    with pytest.raises(ValueError, match="another prior for 'b'"):
        call(simulator, tmp_path, PRIORS | {"b": (1, 4)})
    assert call(simulator, tmp_path, max_runs=18).ensemble.n_runs == len(simulator.calls) == 18


def test_with_no_simulator_it_waits_for_files(unbroken, tmp_path):
    def make(design):
        for label, point in design.iterrows():
            Simulator()(point).to_netcdf(tmp_path / f"out_{label:03d}.nc")

    options = {"outputs": tmp_path / "out_{run:03d}.nc", "variables": "y"}
    first = call(None, tmp_path / "waves", **options)
    assert first.idata is None and "out_000.nc" in first.stopped
    np.testing.assert_array_equal(first.design, unbroken.ensemble.design[:20])
    make(first.design[:10])
    assert call(None, tmp_path / "waves", **options).design.index.tolist() == list(range(10, 20))
    make(first.design[10:18])
    second = call(None, tmp_path / "waves", **options)
    assert second.ensemble.n_runs == 18 and not second.ensemble.dropped and not second.settled
    written = pd.read_csv(tmp_path / "waves/wave_2.csv", index_col="run")
    pd.testing.assert_frame_equal(second.design, written)
    make(pd.concat([first.design[18:], second.design]))
    assert call(None, tmp_path / "waves", **options).ensemble.n_runs == 20 + len(written)


def test_runs_at_hand_stand_in_for_the_first_wave(unbroken, tmp_path):
    simulator, given = Simulator(), unbroken.ensemble.select(np.arange(20))
    result = call(simulator, tmp_path, ensemble=given, max_runs=10)
    assert result.waves["runs"].tolist() == [0, len(simulator.calls)] == [0, 10]
    assert result.ensemble.design.index.tolist() == list(range(30))
    with pytest.raises(ValueError, match="`ensemble` of 20 runs"):
        call(simulator, tmp_path)


def test_fresh_runs_expose_an_emulator_that_is_sure_and_wrong(unbroken):
    problem, design = unbroken.nroy.problem, unbroken.nroy.design(8, random_seed=0)
    outputs = xr.concat([Simulator()(point) for _, point in design.iterrows()], "run")
    values = problem.space.values(unbroken.idata.posterior.to_dataset().to_dataframe()[::10])
    shifts = []
    for bias in (0, SD):
        ratio = settling.error_ratio(
            problem, bb.Ensemble(design, outputs + bias, PRIORS), np.empty(0)
        )
        shifts.append(settling.shift(problem, values, np.empty(0), ratio, np.random.default_rng(0)))
    assert shifts[0] < 0.08 and shifts[1] > 0.16


def test_observations_out_of_reach_are_refused_and_cost_no_run_once_mended(tmp_path):
    simulator, wrong = Simulator(), replace(OBSERVATIONS, values=100 * OBSERVATIONS.values)
    with pytest.raises((bb.TerminalCaseError, bb.EmptyNROYError), match="runs are safe"):
        call(simulator, tmp_path, observations=wrong)
    assert len(simulator.calls) == 30
    assert call(simulator, tmp_path, max_runs=30).ensemble.n_runs == len(simulator.calls) == 30


def test_mistakes_are_caught_before_anything_is_written(tmp_path):
    simulator = Simulator()
    for match, options in {
        "at least 10": {"max_runs": 4},
        "whole number": {"max_runs": 2.5},
        "wave_size": {"wave_size": 2},
        "tolerance": {"tolerance": 5},
        "lgo": {"transform": "lgo"},
        "regresor": {"emulator_options": {"regresor": None}},
        "made elsewhere": {"variables": "y"},
        "bb.Observations": {"observations": Z},
        "bb.Ensemble": {"ensemble": Z},
    }.items():
        with pytest.raises((ValueError, TypeError), match=match):
            call(simulator, tmp_path / "waves", **options)
    with pytest.raises(ValueError, match="in braces"):
        call(None, tmp_path / "waves", outputs="out.nc")
    with pytest.raises(ValueError, match="double braces"):
        call(bb.Command(["echo", "{{c}}"]), tmp_path / "waves")
    assert not simulator.calls and not list(tmp_path.iterdir())
    (tmp_path / "wave_1.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"wave_1\.csv"):
        call(simulator, tmp_path)
