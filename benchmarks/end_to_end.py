"""The accuracy problems again, through `fit_emulator`, `history_match` and `calibrate` themselves.

`accuracy` rehearses, which is quick because it samples by tempering and fits only once.
"""

import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import pandas as pd
from threadpoolctl import threadpool_limits

import bayes_basis as bb

from .accuracy import SCALES
from .problems import PROBLEMS

CASES = 6  # for each problem and size of error


def measure(name: str, scale: float) -> list[dict[str, object]]:
    warnings.simplefilter("ignore")  # runs set aside in the reference ensembles
    threadpool_limits(1)
    problem, rows = PROBLEMS[name](), []
    for truth, observations in problem.cases(scale, CASES):
        emulator, row = bb.fit_emulator(problem.train, observations), {"problem": name}
        try:
            nroy = bb.history_match(emulator, observations)
            row["kept"], start = nroy.contains(truth)[0], time.perf_counter()
            idata = bb.calibrate(emulator, observations, nroy, random_seed=0)
        except bb.TerminalCaseError, bb.EmptyNROYError, bb.SamplingError:
            rows.append(row | {"raised": True})
            continue
        low, high = idata.posterior.to_dataset().to_dataframe().quantile([0.05, 0.95]).to_numpy()
        row |= {
            "seconds": time.perf_counter() - start,
            "walkers": idata.attrs["sampler"] == "walkers",
        }
        rows.append(row | {"raised": False, "coverage": truth.between(low, high).mean()})
    return rows


def main(names: list[str]) -> None:
    with ProcessPoolExecutor() as pool:
        found = pool.map(measure, *zip(*product(names, SCALES), strict=True))
        table = pd.DataFrame([row for rows in found for row in rows])
    print(
        "| Ensemble | Cases | Truth kept | Errors raised | By walkers | Coverage | `calibrate` on "
        "one core, s: median | Worst |\n|---|---|---|---|---|---|---|---|"
    )
    for name, rows in [*table.groupby("problem", sort=False), ("All", table)]:
        counts = " | ".join(str(int(rows[key].sum())) for key in ("kept", "raised", "walkers"))
        print(
            f"| {name} | {len(rows)} | {counts} | {rows['coverage'].mean():.1%} | "
            f"{rows['seconds'].median():.1f} | {rows['seconds'].max():.0f} |"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(PROBLEMS))
