"""How often one wave keeps and covers the truth.

Each test run, plus noise from W, stands in for the observations.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

import bayes_basis as bb

from .problems import PROBLEMS

SCALES = (0.2, 1, 5)


def measure(name: str, scale: float) -> dict[str, object]:
    warnings.simplefilter("ignore")  # runs set aside in the reference ensembles
    threadpool_limits(1)
    problem = PROBLEMS[name]()
    error = problem.error(scale)
    observations = bb.Observations(problem.test.outputs.isel(run=0), error, discrepancy=0)
    options = {"test": problem.test, "n_cases": 100, "random_seed": 0}
    ours = bb.rehearse(problem.train, observations, **options)
    widths = [np.ptp(prior.support) for prior in problem.train.space.priors.values()]
    return {
        "problem": name,
        "scale": scale,
        "cases": len(ours.cases),
        "ruled_out": ours.cases["ruled_out"].sum(),
        "fraction": ours.fraction,
        "coverage": ours.coverage,
        "rmse": np.sqrt(np.mean((ours.parameters["rmse"] / widths) ** 2)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=[*PROBLEMS])
    parser.add_argument("--scales", nargs="+", type=float, default=SCALES)
    options = parser.parse_args()
    print("| Ensemble | Error | Cases | Ruled out | NROY share | Coverage | RMSE / range |")
    print("|---|---|---|---|---|---|---|")
    line = (
        "| {problem} | ×{scale:g} | {cases} | {ruled_out} | {fraction:.2%} | {coverage:.1%} "
        "| {rmse:.3f} |"
    )
    with ProcessPoolExecutor() as pool:
        for row in pool.map(measure, *zip(*product(options.problems, options.scales), strict=True)):
            print(line.format(**row), flush=True)


if __name__ == "__main__":
    main()
