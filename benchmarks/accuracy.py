"""How often the truth is kept and covered, by default and by the paper's recipe.

Each test run, plus noise from W, stands in for the observations. About a quarter of an hour.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bayes_basis as bb

from .problems import PROBLEMS

SCALES = (0.2, 1, 5)


def measure(name: str, scale: float) -> dict[str, object]:
    warnings.simplefilter("ignore")  # runs set aside in the reference ensembles
    threadpool_limits(1)
    problem = PROBLEMS[name]()
    observations = bb.Observations(problem.test.outputs.isel(run=0), error=problem.error(scale))
    options = {"test": problem.test, "n_cases": 100, "random_seed": 0}
    ours = bb.rehearse(problem.train, observations, **options)
    paper = bb.rehearse(problem.train, observations, method="paper", bound="field", **options)
    widths = [np.ptp(prior.support) for prior in problem.train.space.priors.values()]
    return {
        "problem": name,
        "scale": scale,
        "cases": len(ours.cases),
        "paper": paper.cases["ruled_out"].sum(),
        "paper_coverage": paper.coverage,
        "ruled_out": ours.cases["ruled_out"].sum(),
        "fraction": ours.fraction,
        "coverage": ours.coverage,
        "rmse": np.sqrt(np.mean((ours.parameters["rmse"] / widths) ** 2)),
    }


def main(names: list[str]) -> None:
    print(
        "| Ensemble | Error | Cases | Paper: ruled out | Paper: coverage | Ruled out | NROY share "
        "| Coverage | RMSE / range |\n|---|---|---|---|---|---|---|---|---|"
    )
    line = (
        "| {problem} | ×{scale} | {cases} | {paper} | {paper_coverage:.0%} | {ruled_out} "
        "| {fraction:.2%} | {coverage:.1%} | {rmse:.3f} |"
    )
    rows = []
    with ProcessPoolExecutor() as pool:
        for row in pool.map(measure, *zip(*product(names, SCALES), strict=True)):
            print(line.format(**row).replace("nan%", "–"), flush=True)
            rows.append(row)
    table = pd.DataFrame(rows)
    cases, paper, ours = table[["cases", "paper", "ruled_out"]].sum()
    coverage = np.average(table["coverage"], weights=table["cases"])
    print(f"| All | | {cases} | {paper / cases:.1%} | | {ours / cases:.2%} | | {coverage:.1%} | |")


if __name__ == "__main__":
    main(sys.argv[1:] or list(PROBLEMS))
