"""Every public call at small, usual and tenfold sizes: first call, second call and peak memory.

Each size runs in a new process, with compiled code already on disk. Peak memory needs Linux.
"""

import gc
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import bayes_basis as bb

from . import baselines
from .baselines import seconds
from .simulators import synthetic

_REPEAT_BELOW = 8.0  # seconds; a longer call is timed once


class Size(NamedTuple):
    runs: int
    parameters: int
    vectors: int
    side: int
    waves: int = 1


SIZES = {
    "small": Size(30, 1, 2, 10),
    "usual": Size(100, 11, 5, 100),
    "five waves": Size(100, 11, 5, 100, 5),
    "many runs": Size(2000, 11, 5, 100),
    "many parameters": Size(400, 40, 40, 100),
    "many cells": Size(100, 11, 5, 1000),
}


def calls(size: Size, folder: Path, made: dict[str, Any]) -> Iterator[tuple[str, Callable]]:
    """Each call in turn. The caller stores its result in `made`."""

    def runs(seed: int) -> tuple[Any, Any, Any]:
        return synthetic(size.runs, size.parameters, (size.side, size.side), seed)

    design, outputs, priors = runs(0)
    truth = synthetic(2, size.parameters, (size.side, size.side), 99)[1].isel(run=0, drop=True)
    sd = size.side / 100
    observations = bb.Observations(
        truth + np.random.default_rng(0).normal(0, sd, truth.shape), error=bb.cov.WhiteNoise(sd=sd)
    )
    store = folder / "runs.nc"
    outputs.assign_coords(run=design.index).to_netcdf(store)

    yield "design", lambda: bb.design(priors, size.runs, random_seed=0)
    yield "open_ensemble", lambda: bb.open_ensemble(design, store, priors)
    yield "open_ensemble (peer)", lambda: xr.load_dataset(store).nbytes
    ensemble = made["open_ensemble"]
    yield "fit_emulator", lambda: bb.fit_emulator(ensemble, observations, size.vectors)
    emulator, within = made["fit_emulator"], None
    points = ensemble.space.frame(np.random.default_rng(1).random((10**5, size.parameters)))
    if size.runs <= 100:

        def peer() -> tuple[baselines.Processes, np.ndarray]:
            scores, vectors = baselines.principal_components(ensemble.matrix, size.vectors)
            return baselines.Processes(ensemble.inputs, scores), vectors

        yield "fit_emulator (peer)", peer
        fits, vectors = made["fit_emulator (peer)"]

        def predict() -> None:
            mean, spread = fits.predict(points[:20].to_numpy() - 0.5)
            _ = ensemble.matrix.mean(axis=0) + mean @ vectors, np.sqrt(spread**2 @ vectors**2)

        yield "predict, 20 points (peer)", predict
        yield "implausibility, 1e5 points (peer)", lambda: fits.predict(points.to_numpy() - 0.5)
    yield "validate", emulator.validate
    yield "predict, 20 points", lambda: emulator.predict(points[:20])
    yield "sample, 20 fields", lambda: emulator.sample(points[:20], random_seed=0)
    yield "sobol", emulator.sobol
    for seed in range(1, size.waves):
        earlier = bb.Ensemble(*runs(seed)[:2], priors=priors)
        fit = bb.fit_emulator(earlier, observations, size.vectors)
        within = bb.history_match(fit, observations, within)
    yield "history_match", lambda: bb.history_match(emulator, observations, within)
    nroy = made["history_match"]
    yield "implausibility, 1e5 points", lambda: nroy.implausibility(points)
    yield "contains, 1e5 points", lambda: nroy.contains(points)
    yield "fraction", lambda: bb.NROY(nroy.waves, nroy.seed).fraction
    yield "nroy.sample(1000)", lambda: nroy.sample(1000, random_seed=0)
    yield "nroy.design(100)", lambda: nroy.design(100, random_seed=0)
    yield "save", lambda: bb.save(nroy, folder / "nroy.nc")
    yield "load", lambda: bb.load(folder / "nroy.nc").threshold
    yield "plots.lattice", lambda: bb.plots.lattice(nroy).savefig(folder / "lattice.png")
    yield (
        "calibrate, 4 × 250 draws",
        lambda: bb.calibrate(emulator, observations, nroy, draws=250, random_seed=0),
    )
    fields = bb.PosteriorFields(made["calibrate, 4 × 250 draws"], emulator, observations)
    yield "posterior fields, 20", lambda: fields.sample("reality", n_draws=20, random_seed=0)


def _memory(key: str) -> float:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[key].split()[0]) / 1024


def measure(size: Size) -> None:
    """Print a line of JSON for each call."""
    made: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, call in calls(size, Path(folder), made):
            gc.collect()
            Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
            before = _memory("VmRSS")
            cold = seconds(lambda name=name, call=call: made.update({name: call()}))
            peak = _memory("VmHWM") - before
            warm = seconds(call) if cold < _REPEAT_BELOW else cold
            print(json.dumps([name, cold, warm, peak]), flush=True)


def main(names: list[str]) -> None:
    columns = []
    for name in names:
        command = [sys.executable, "-m", __spec__.name, "--measure", name]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        columns.append({call: rest for call, *rest in map(json.loads, output.splitlines())})

    def cell(column: dict[str, list[float]], call: str) -> str:
        cold, warm, peak = column[call]
        peer = column.get(f"{call} (peer)")
        ratio = f", **×{peer[1] / warm:.1f}**" if peer else ""
        return f"{cold:.2f} / {warm:.2f}, {peak:.0f}{ratio}"

    print("First / second call in seconds, extra peak MiB, and speed over the peer in bold.\n")
    print(f"| Call | {' | '.join(names)} |\n|---{'|---' * len(names)}|")
    for label, values in zip(Size._fields, zip(*map(SIZES.get, names), strict=True), strict=True):
        print(f"| *{label}* | {' | '.join(map(str, values))} |")
    for call in (call for call in columns[0] if not call.endswith("(peer)")):
        print(f"| {call} | {' | '.join(cell(column, call) for column in columns)} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(SIZES[sys.argv[2]])
    else:
        main(sys.argv[1:] or list(SIZES))
