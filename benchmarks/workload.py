"""The public calls in the order of an analysis, each beside the fastest peer that does its job."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import bayes_basis as bb

from .simulators import synthetic


class Size(NamedTuple):
    runs: int
    parameters: int
    vectors: int
    cells: int
    waves: int = 1


class Call(NamedTuple):
    """`powers` bounds the growth of its time in each entry of a `Size`, as the method requires."""

    name: str
    powers: tuple[float, ...]
    ours: Callable[[], Any]
    peer: Callable[[], Any] | None = None


SIZES = {
    "small": Size(30, 1, 2, 100),
    "usual": Size(100, 11, 5, 10**4),
    "many runs": Size(2000, 11, 5, 10**4),
    "many parameters": Size(100, 40, 5, 10**4),
    "many vectors": Size(100, 11, 40, 10**4),
    "many cells": Size(100, 11, 5, 10**6),
    "five waves": Size(100, 11, 5, 10**4, 5),
    "wide": Size(400, 40, 40, 10**4),
}
_READ, _FIT, _FIELDS = (1, 1, 0, 1, 0), (3, 2, 3, 1, 0), (2, 1, 2, 1, 0)
_SCREEN, _SEARCH, _WHOLE = (2, 1, 1, 0, 1), (2, 2, 3, 0, 2), (3, 2, 3, 1, 2)


class Analysis:
    """A simulator of one size. `made` holds the result of each call so far, by its name."""

    def __init__(self, size: Size, folder: Path) -> None:
        self.size, self.folder, self.made = size, folder, {}
        self.shape = (round(size.cells**0.5),) * 2
        self.design, outputs, self.priors = self.runs(0)
        outputs.assign_coords(run=self.design.index).to_netcdf(folder / "runs.nc")
        self.sd, truth = self.shape[0] / 100, synthetic(2, size.parameters, self.shape, 99)[1][0]
        self.z = truth + np.random.default_rng(0).normal(0, self.sd, self.shape)
        self.observations = bb.Observations(self.z, error=bb.cov.WhiteNoise(sd=self.sd))
        self.unit = np.random.default_rng(1).random((10**5, size.parameters))
        # Peers, and calls that repeat a whole analysis many times, would take many minutes.
        self.modest = size.runs <= 100 and size.parameters <= 11 and size.vectors <= 5
        self.quick = self.modest and size.cells <= 10**4 and size.waves == 1

    def runs(self, seed: int) -> tuple[Any, Any, Any]:
        return synthetic(self.size.runs, self.size.parameters, self.shape, seed)

    def calls(self) -> Iterator[Call]:
        for stage in (self.opening, self.emulating, self.matching, self.calibrating):
            for call in stage():
                yield call if self.modest else call._replace(peer=None)

    def opening(self) -> Iterator[Call]:
        from scipy.stats import qmc

        (n, d, *_), store = self.size, self.folder / "runs.nc"
        yield Call("import", (0,) * 5, _importer("bayes_basis"), _importer("xarray"))
        yield Call(
            "design",
            (2, 2, 0, 0, 0),
            lambda: bb.design(self.priors, n, random_seed=0),
            lambda: qmc.LatinHypercube(d, optimization="random-cd", rng=0).random(n),
        )
        if self.quick:
            shape = self.shape

            def campaign() -> bb.Ensemble:
                folder = tempfile.mkdtemp(dir=self.folder)
                return bb.run_simulator(
                    lambda point: np.full(shape, point["x1"]), self.design, folder, self.priors
                )

            def program() -> bb.Ensemble:
                folder, command = tempfile.mkdtemp(dir=self.folder), bb.Command(["echo", "{{x1}}"])
                return bb.run_simulator(command, self.design, folder, self.priors)

            yield Call("run_simulator", _READ, campaign)
            yield Call("run_simulator, a Command", _READ, program)
        table = self.z.to_series().iloc[:: -(-self.z.size // 10**5)].rename("value").reset_index()
        table = table.assign(sd=self.sd)
        yield Call("Observations.from_table", _READ, lambda: bb.Observations.from_table(table))
        yield Call(
            "open_ensemble",
            _READ,
            lambda: bb.open_ensemble(self.design, store, self.priors),
            lambda: xr.load_dataset(store),
        )

    def emulating(self) -> Iterator[Call]:
        from . import baselines

        ensemble, q = self.made["open_ensemble"], self.size.vectors
        inputs, matrix = ensemble.inputs, ensemble.matrix
        yield Call(
            "fit_emulator",
            _FIT,
            lambda: bb.fit_emulator(ensemble, self.observations, q),
            lambda: baselines.Fields(inputs, matrix, q),
        )
        emulator, peer = self.made["fit_emulator"], self.made.get("fit_emulator (peer)")
        few, rng = ensemble.space.frame(self.unit[:20]), np.random.default_rng(0)
        scaled = self.unit[:20] - 0.5
        crossed = (lambda: baselines.cross_validate(inputs, matrix, q)) if self.quick else None
        yield Call("validate", _FIT, emulator.validate, crossed)
        yield Call(
            "predict, 20 fields",
            _FIELDS,
            lambda: emulator.predict(few),
            lambda: peer.predict(scaled),
        )
        yield Call(
            "sample, 20 fields",
            _FIELDS,
            lambda: emulator.sample(few, random_seed=0),
            lambda: peer.sample(scaled, rng),
        )
        yield Call("sobol", (1, 2, 2, 1, 0), emulator.sobol, lambda: peer.sobol())
        yield Call("main_effects", (1, 2, 1, 1, 0), lambda: emulator.main_effects(5))
        if self.quick:
            yield Call("fit_cell_emulator", _FIT, lambda: bb.fit_cell_emulator(ensemble))
            cells = self.made["fit_cell_emulator"]
            yield Call("match_cells", _WHOLE, lambda: bb.match_cells(cells, self.observations))
            yield Call(
                "rehearse, 20 cases",
                _WHOLE,
                lambda: bb.rehearse(ensemble, self.observations, n_cases=20, n_vectors=q),
            )

    def matching(self) -> Iterator[Call]:
        emulator, observations, within = self.made["fit_emulator"], self.observations, None
        for seed in range(1, self.size.waves):
            earlier = bb.Ensemble(*self.runs(seed))
            fit = bb.fit_emulator(earlier, observations, self.size.vectors)
            within = bb.history_match(fit, observations, within)
        yield Call(
            "history_match", _WHOLE, lambda: bb.history_match(emulator, observations, within)
        )
        nroy, peer = self.made["history_match"], self.made.get("fit_emulator (peer)")
        points, path = nroy.space.frame(self.unit), self.folder / "nroy.nc"

        def screen() -> None:
            peer.processes.predict(self.unit - 0.5)

        yield Call("implausibility, 1e5", _SCREEN, lambda: nroy.implausibility(points), screen)
        yield Call("contains, 1e5", _SCREEN, lambda: nroy.contains(points), screen)
        yield Call("fraction", _SEARCH, lambda: bb.NROY(nroy.waves, nroy.seed).fraction)
        yield Call("nroy.sample(1000)", _SEARCH, lambda: nroy.sample(1000, random_seed=0))
        yield Call("nroy.design(100)", _SEARCH, lambda: nroy.design(100, random_seed=0))
        yield Call("outlook", _SEARCH, nroy.outlook)
        yield Call("match_runs", _FIELDS, lambda: bb.match_runs(emulator.ensemble, observations))
        outputs, plain = emulator.ensemble.outputs, self.folder / "plain.nc"

        def write() -> None:
            outputs.to_netcdf(plain)
            with plain.open("r+b") as file:
                os.fsync(file.fileno())

        one, kept = self.size.waves == 1, (2, 1, 1, 1, 1)
        yield Call("save", kept, lambda: bb.save(nroy, path), write if one else None)
        read = (lambda: xr.load_dataset(plain)) if one else None
        yield Call("load", kept, lambda: bb.load(path), read)
        if self.quick:
            from distributed import Client

            with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
                yield Call(
                    "contains, 1e5, on Dask", _SCREEN, lambda: nroy.contains(points, client=client)
                )

    def calibrating(self) -> Iterator[Call]:
        import arviz as az
        import matplotlib.pyplot as plt
        import pymc as pm

        from .sampling import run

        nroy, folder = self.made["history_match"], self.folder
        emulator, observations = nroy.emulator, self.observations
        plain = (lambda: run("nutpie", nroy)) if self.size.waves == 1 else None
        yield Call("calibrate", _WHOLE, lambda: run("calibrate", nroy), plain)
        idata = self.made["calibrate"]
        fields = bb.PosteriorFields(idata, emulator, observations)
        yield Call("posterior fields, 20", _FIT, lambda: fields.sample("reality", 20))

        def pairs() -> None:
            with az.rc_context({"plot.max_subplots": None}):
                az.plot_pair(idata, backend="matplotlib").savefig(folder / "pairs.png")
            plt.close("all")

        yield Call(
            "plots.lattice",
            _SEARCH,
            lambda: bb.plots.lattice(nroy).savefig(folder / "lattice.png"),
            pairs if self.size.parameters > 1 else None,
        )
        yield Call("write_report", _WHOLE, lambda: bb.write_report(folder / "a.html", nroy, idata))
        yield Call("run_waves, from the runs", _WHOLE, self._waves)
        if self.quick:
            noise = bb.cov.WhiteNoise(sd=pm.HalfNormal.dist(2 * self.sd))
            learned = bb.Observations(self.z, error=noise)
            yield Call(
                "calibrate, learned sd",
                _WHOLE,
                lambda: bb.calibrate(emulator, learned, random_seed=0),
            )
            yield Call(
                "compare_methods",
                _WHOLE,
                lambda: bb.compare_methods(emulator, observations, random_seed=0),
            )

    def _waves(self) -> object:
        """One turn of the loop, up to the next design. No simulator is run."""
        folder, ensemble = tempfile.mkdtemp(dir=self.folder), self.made["open_ensemble"]
        options = {"emulator_options": {"n_vectors": self.size.vectors}, "report": False}
        given = self.priors, self.observations, folder
        return bb.run_waves(None, *given, max_runs=100, ensemble=ensemble, **options)


def _importer(name: str) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, "-c", f"import {name}"], check=True)
