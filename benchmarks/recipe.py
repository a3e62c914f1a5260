"""One wave by default and by the papers' recipe, on problems that played no part in the defaults.

The recipe is that of Salter and Williamson (2022): 95% of the variance, rotated towards the
observations where they need it, and the bound (15). Both are given the true error, and the default
is not told that the simulator is perfect.
"""

import numpy as np
import pandas as pd

import bayes_basis as bb
from benchmarks.exact import records
from benchmarks.exact.problem import Problem
from benchmarks.exact.run import labelled


def match(problem: Problem, seed: int, *, paper: bool) -> dict[str, float]:
    priors = {f"x{i}": (0.0, 1.0) for i in range(problem.d)}
    design, (truth, z) = bb.design(priors, 10 * problem.d, random_seed=seed), problem.observe(seed)
    ensemble = bb.Ensemble(design, labelled(problem, problem.simulate(design.to_numpy())), priors)
    error = bb.cov.WhiteNoise(sd=problem.sd)
    observations = bb.Observations(labelled(problem, z)[0], error, 0 if paper else None)
    try:
        emulator = bb.fit_emulator(ensemble, observations, method="paper" if paper else "robust")
        nroy = bb.history_match(emulator, observations, bound="field" if paper else "calibrated")
    except bb.TerminalCaseError, bb.EmptyNROYError:
        return {"lost": 1, "share": np.nan}
    kept = nroy.contains(dict(zip(priors, truth, strict=True)))[0]
    return {"lost": int(not kept), "share": nroy.region.rough_volume}


def main() -> None:
    print("| Problem | Lost by default | Median share | Lost by the recipe | Median share |")
    print("|---|---|---|---|---|")
    for problem in records.HELD_OUT:
        tables = [
            pd.DataFrame([match(problem, seed, paper=paper) for seed in range(20)])
            for paper in (False, True)
        ]
        cells = (f"{t['lost'].sum()} | {100 * t['share'].median():.2g}%" for t in tables)
        print(f"| {problem.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
