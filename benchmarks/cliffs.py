"""Sizes just beside the usual one, at which calls once took minutes. Times are CPU seconds.

python -m benchmarks.cliffs [CASE ...]

Only public calls and their defaults are used, so an earlier release can be timed too. A small
analysis runs first, so that compiling is not counted. "Covered" is the share of the parameters
whose central 90% interval holds the truth, and "sd" is the mean posterior sd over the prior's.
"""

import resource
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayes_basis as bb
from benchmarks.exact.simulators import aquifer
from benchmarks.simulators import synthetic, unit_design

PATIENCE = 360  # seconds, after which a case is given up


class Clock:
    """Times calls by name, and gathers what they found."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.notes: list[str] = []

    def __call__(self, name: str, call: Callable[..., Any], *args: Any, **options: Any) -> Any:
        start = time.process_time()
        try:
            return call(*args, **options)
        finally:
            self.seconds[name] = self.seconds.get(name, 0.0) + time.process_time() - start

    def analyse(self, ensemble, observations, truth=None, *, match: bool = True) -> Any:
        """From the fit to the posterior."""
        emulator, nroy = self("fit", bb.fit_emulator, ensemble, observations), None
        if match:
            nroy = self("match", bb.history_match, emulator, observations)
        self.calibrate(emulator, observations, nroy, truth)
        return nroy

    def calibrate(self, emulator, observations, nroy, truth) -> None:
        idata = self("calibrate", bb.calibrate, emulator, observations, nroy, random_seed=0)
        self.notes.append(f"{idata.attrs['sampler']}, ESS {idata.attrs['min_ess']:.0f}")
        if truth is not None:
            draws = idata.posterior.to_dataset().to_dataframe()[truth.index]
            covered = truth.between(*draws.quantile([0.05, 0.95]).to_numpy()).mean()
            self.notes.append(f"covered {covered:.0%}, sd {draws.std().mean() * 12**0.5:.2g}")
            if nroy is not None:
                self.notes.append("truth kept" if nroy.contains(truth).all() else "TRUTH LOST")


def noisy(field: xr.DataArray, sd: float, **options: Any) -> bb.Observations:
    z = field + np.random.default_rng(0).normal(0, sd, field.shape)
    return bb.Observations(z, bb.cov.WhiteNoise(sd=sd), **options)


def waves_field(
    n_runs: int, d: int, sd: float, shape=(200,), scatter=0.0
) -> tuple[Any, Any, pd.Series]:
    """An ensemble of `synthetic`, with observations of a run that is not in it, and its truth.

    The ensemble's rank is 40, unless each cell of each run is given some `scatter`.
    """
    design, outputs, priors = synthetic(n_runs + 1, d, shape, 0)
    outputs += np.random.default_rng(1).normal(0, scatter, outputs.shape)
    ensemble = bb.Ensemble(design[:-1], outputs[:-1], priors=priors)
    return ensemble, noisy(outputs[-1], sd), design.iloc[-1]


def al5083(clock: Clock) -> None:
    from case_studies.data import al5083

    clock.analyse(al5083.ensemble(), al5083.observations(), match=False)


def well_measured(clock: Clock, d: int) -> None:
    """Each of d parameters has a pattern of its own, and the errors are small."""
    (design, priors), x = unit_design(201, d, 0), np.linspace(0, 1, 200)
    unit = design.to_numpy()
    weights = unit + 0.3 * unit**2 + 0.2 * unit * np.roll(unit, 1, axis=1)
    outputs = weights @ np.cos(np.pi * np.arange(d)[:, None] * x)
    outputs = xr.DataArray(outputs, {"x": x}, ("run", "x"))
    ensemble = bb.Ensemble(design[:-1], outputs[:-1], priors=priors)
    clock.analyse(ensemble, noisy(outputs[-1], 0.02), design.iloc[-1])


def aquifer_waves(clock: Clock, count: int = 4, size: int = 50) -> tuple[Any, Any]:
    rng, priors = np.random.default_rng(0), unit_design(2, 10, 0)[1]
    truth = pd.Series(rng.uniform(0.15, 0.85, 10), list(priors))

    def simulate(points: pd.DataFrame) -> xr.DataArray:
        levels = aquifer(points.to_numpy()).reshape(-1, 3, 50)
        coords = {"test": [1, 2, 3], "x": np.linspace(0, 1, 50)}
        return xr.DataArray(levels, coords, ("run", *coords))

    observations, ensemble, nroy = noisy(simulate(truth.to_frame().T)[0], 0.004), None, None

    def wave() -> None:
        nonlocal ensemble, nroy
        design = (
            nroy.design(size, random_seed=rng) if nroy else bb.design(priors, size, random_seed=0)
        )
        runs = bb.Ensemble(design, simulate(design), priors=priors)
        ensemble = ensemble.pool(runs) if ensemble else runs
        nroy = bb.history_match(bb.fit_emulator(ensemble, observations), observations, nroy)

    for number in range(1, count + 1):
        clock(f"wave {number}" if number == count else "earlier waves", wave)
    clock.calibrate(nroy.emulator, observations, nroy, truth)
    return ensemble, observations


def tenth_wave(clock: Clock) -> None:
    """A wave is a design, a fit and a match."""
    ensemble, observations = aquifer_waves(clock, 10, 20)

    def wave() -> None:
        bb.history_match(bb.fit_emulator(ensemble, observations), observations).design(20)

    clock("one wave on the same runs", wave)


def experiments(clock: Clock) -> None:
    """Fifty settings of a control input."""
    design, priors = unit_design(100, 5, 0)
    design, t = design.rename(columns={"x5": "load"}), np.linspace(0, 4, 40)
    truth = pd.Series([0.3, 0.6, 0.45, 0.7], list(priors)[:4])

    def simulate(points: pd.DataFrame, dim: str) -> xr.DataArray:
        a, b, c, d, load = points.to_numpy().T[..., None]
        curves = (1 + a) * np.exp(-(0.2 + b) * (1 + load) * t) * np.cos((c + d * load) * t)
        return xr.DataArray(curves, {"t": t}, (dim, "t"))

    del priors["x5"]
    ensemble = bb.Ensemble(design, simulate(design, "run"), priors=priors, controls=["load"])
    settings = pd.DataFrame({**truth, "load": np.linspace(0.02, 0.98, 50)})
    observations = noisy(simulate(settings, "experiment"), 0.05, settings=settings[["load"]])
    clock.analyse(ensemble, observations, truth)


def many_runs(clock: Clock) -> None:
    nroy = clock.analyse(*waves_field(2000, 11, 1.0, (100, 100)))
    clock("nroy.sample", nroy.sample, 1000, random_seed=0)


def comparison(clock: Clock) -> None:
    ensemble, observations, _ = waves_field(100, 11, 1.0, (100, 100))
    emulator = bb.fit_emulator(ensemble, observations, 5)
    result = clock("compare_methods", bb.compare_methods, emulator, observations, random_seed=0)
    clock.notes.append(", ".join(dict.fromkeys(result.table["status"])))


def yardstick(clock: Clock) -> None:
    """What the two largest cases are measured against: five processes on 2,000 runs."""
    from benchmarks import baselines

    ensemble = waves_field(2000, 10, 0.1)[0]
    scores = baselines.principal_components(ensemble.matrix, 5)[0]
    clock("scikit-learn", baselines.Processes, ensemble.inputs, scores)


CASES: dict[str, Callable[[Clock], Any]] = {
    "usual": lambda clock: clock.analyse(*waves_field(100, 10, 0.1)),
    "al5083": al5083,
    "14-parameters": lambda clock: well_measured(clock, 14),
    "50-parameters": lambda clock: well_measured(clock, 50),
    "aquifer": aquifer_waves,
    "50-experiments": experiments,
    "2000-runs": many_runs,
    "comparison": comparison,
    "tenth-wave": tenth_wave,
    "2000-rough-runs": lambda clock: clock.analyse(*waves_field(2000, 11, 1.0, (100, 100), 0.05)),
    "100-parameters": lambda clock: clock.analyse(*waves_field(1000, 100, 0.1)),
    "20000-runs": lambda clock: clock.analyse(*waves_field(20_000, 10, 0.1)),
    "scikit-learn": yardstick,
}


def give_up(*_: object) -> None:
    raise TimeoutError


def main(names: list[str]) -> None:
    signal.signal(signal.SIGPROF, give_up)
    Clock().analyse(*waves_field(20, 2, 0.1, (30,)))
    print("| Case | In all | By call | Found | Peak so far, MiB |\n|---|---|---|---|---|")
    for name in names:
        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        try:
            CASES[name](clock := Clock())
        except TimeoutError:
            clock.notes.append("unfinished")
        calls = ", ".join(f"{call} {seconds:.1f}" for call, seconds in clock.seconds.items())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        total, notes = sum(clock.seconds.values()), "; ".join(clock.notes)
        print(f"| {name} | {total:.1f} | {calls} | {notes} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
