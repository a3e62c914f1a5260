"""Small analyses to draw, one of them under names that HTML and matplotlib would misread."""

from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

import bayes_basis as bb
from benchmarks.simulators import unit_design

NAMES = ("$a^{$ & <script>alert(1)<script>", "_b")
FIELD = "_$\\nope$ <img src=x>"


@pytest.fixture(scope="session")
def analyse():
    """History match fields a φ + b ψ on any template, so that the truth is known."""

    def analyse(template, *, sd=0.3, names=("a", "b"), truth=0.5, n_runs=20, **options):
        rng = np.random.default_rng(0)
        design, _ = unit_design(n_runs, len(names), 1)
        design.columns = list(names)
        phase = np.linspace(0, 2 * np.pi, template.size, endpoint=False) + 0.3
        patterns = np.sin(np.outer(np.arange(1, len(names) + 1), phase))

        def simulate(points):
            values = 5 + (points @ patterns).reshape(-1, *template.shape)
            return xr.DataArray(values, template.coords, ("run", *template.dims)) + template

        outputs = simulate(design.to_numpy()).rename(template.name)
        clean = simulate(np.full((1, len(names)), truth)).isel(run=0).rename(template.name)
        ensemble = bb.Ensemble(design, outputs, dict.fromkeys(names, (0, 1)), **options)
        error = bb.cov.WhiteNoise(sd=sd)
        observations = bb.Observations(clean + rng.normal(0, sd, clean.shape), error, 0)
        emulator = bb.fit_emulator(ensemble, observations)
        return SimpleNamespace(
            ensemble=ensemble,
            observations=observations,
            emulator=emulator,
            nroy=bb.history_match(emulator, observations),
        )

    return analyse


@pytest.fixture(scope="session")
def series():
    return xr.DataArray(np.zeros(40), {"time": ("time", np.arange(40.0), {"units": "s"})}, "time")


@pytest.fixture(scope="session")
def toy(analyse, series):
    """Two parameters, whose NROY space is a disc."""
    return analyse(series.rename("flow"))


@pytest.fixture(scope="session")
def odd(analyse, series):
    """A calibration with a discrepancy, under awkward names."""
    case = analyse(series.rename(FIELD).rename(time="$t_$"), names=NAMES)
    discrepancy = bb.cov.Matern32(sd=0.1, lengthscale={"$t_$": 5})
    z = bb.Observations(case.observations.values, case.observations.error, discrepancy)
    case.observations, case.nroy = z, bb.history_match(case.emulator, z)
    case.idata = bb.calibrate(case.emulator, z, case.nroy, draws=400, random_seed=0)
    return case


@pytest.fixture(scope="session")
def report(odd, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return bb.write_report(path, odd.nroy, odd.idata, title="</title><script>é")
