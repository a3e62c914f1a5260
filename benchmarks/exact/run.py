"""Run the manual's plain loop, with no options, and score each wave against the exact posterior.

Results are added to the cache wave by wave, and cases that are already there are skipped, so the
work can be split between processes and resumed. `python -m benchmarks.exact.report` prints them.
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayes_basis as bb
from benchmarks.exact import records
from benchmarks.exact.posterior import score
from benchmarks.exact.problem import Floats, Problem

REFUSALS = (ValueError, bb.SamplingError)


def perfect_observations(z: xr.DataArray, sd: float) -> bb.Observations:
    """Return observations with white noise, of a simulator that is declared perfect."""
    return bb.Observations(z, bb.cov.WhiteNoise(sd=sd), discrepancy=0)


def labelled(problem: Problem, outputs: Floats) -> xr.DataArray:
    """Put outputs of shape (runs, cells) on the problem's grid."""
    coords = {name: np.asarray(axis) for name, axis in problem.coords.items()}
    values = outputs.reshape(-1, *map(len, coords.values()))
    return xr.DataArray(values, coords, ("run", *coords), name=problem.name)


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def waves(
    problem: Problem, seed: int, count: int, *, share: bool = False
) -> Iterator[dict[str, Any]]:
    """Yield a row of results for each wave. `seconds` is the loop's CPU time so far.

    The waves go on after `calibrate` refuses. Any other refusal leaves no space to design in, so
    it stands for the remaining waves too.
    """
    priors = {f"x{i}": (0.0, 1.0) for i in range(1, problem.d + 1)}
    names, size = list(priors), records.RUNS_PER_PARAMETER * problem.d
    truth, z = problem.observe(seed)
    observations = perfect_observations(labelled(problem, z)[0], problem.sd)
    rng = np.random.default_rng(seed)
    ensemble, nroy, seconds = None, None, 0.0
    for wave in range(1, count + 1):
        start = time.process_time()
        try:
            if nroy is None:
                design = bb.design(priors, size, random_seed=rng)
            else:
                design = nroy.design(size, random_seed=rng)
            outputs = labelled(problem, problem.simulate(design[names].to_numpy()))
            runs = bb.Ensemble(design, outputs, priors=priors)
            ensemble = runs if ensemble is None else ensemble.pool(runs)
            emulator = bb.fit_emulator(ensemble, observations)
            nroy = bb.history_match(emulator, observations, within=nroy)
        except REFUSALS as error:
            for later in range(wave, count + 1):
                yield {"runs": later * size, "kept": 0, "refusal": describe(error)}
            return
        row: dict[str, Any] = {"runs": wave * size}
        try:
            idata = bb.calibrate(emulator, observations, within=nroy, random_seed=rng)
        except REFUSALS as error:
            row["refusal"] = describe(error)
        row["seconds"] = seconds = seconds + time.process_time() - start

        if "refusal" not in row:
            draws = np.column_stack([idata.posterior[name].values.ravel() for name in names])
            row |= score(draws, problem, seed)
        row["kept"] = int(nroy.contains(pd.DataFrame([truth], columns=names))[0])
        yield row | ({"share": nroy.fraction} if share else {})


def main() -> None:
    parser = records.parser(__doc__)
    parser.add_argument("--waves", type=int, default=4, help="of 5 runs a parameter each")
    parser.add_argument("--share", action="store_true", help="also measure the NROY share")
    parser.add_argument("--label", default=records.LIBRARY, help="keeps versions' results apart")
    parser.add_argument("--again", action="store_true", help="replace earlier results")
    options = parser.parse_args()
    for problem, seed in records.cases(options):
        done = records.recorded(options.label, problem, seed)
        if options.share:
            done = done[done["share"].notna() | done["refusal"].notna()]
        if options.again or len(done) < options.waves:
            for row in waves(problem, seed, options.waves, share=options.share):
                records.append(options.label, problem, seed, [row])
                records.show(problem, seed, row)


if __name__ == "__main__":
    main()
