"""Speed and accuracy of the shallow-ice model, and the spread of its ensembles."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.stats import qmc

from models import ice_sheet
from models.ice_sheet import halfar


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()

    print("| Halfar dome after 25,000 years | L1 error / volume | Error at the summit |")
    print("|---|---|---|")
    for km in (80, 40, 20):
        numerical, exact = halfar.solve(1000 * km)
        error = np.abs(numerical - exact).sum() / exact.sum()
        print(f"| Cells of {km} km | {error:.2%} | {numerical.max() / exact.max() - 1:.2%} |")

    unit = qmc.LatinHypercube(len(ice_sheet.PRIORS), rng=0).random(options.runs)
    points = qmc.scale(unit, *np.transpose(list(ice_sheet.PRIORS.values())))
    design = [dict(zip(ice_sheet.PRIORS, point, strict=True)) for point in points]
    wall, cpu = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(options.threads) as pool:
        fields = np.stack(list(pool.map(lambda row: ice_sheet.simulate(**row).values, design)))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    covered = (fields > 0).mean(axis=0) >= 0.8

    print(f"\n| {options.runs} runs on {options.threads} threads | Value |\n|---|---|")
    print(f"| Runs a minute | {60 * options.runs / wall:.0f} |")
    print(f"| CPU seconds a run | {cpu / options.runs:.2f} |")
    print(f"| Cells under ice in at least 80% of runs | {covered.sum():,} |")
    print(f"| Mean sd of thickness there | {1000 * fields.std(axis=0)[covered].mean():.0f} m |")


if __name__ == "__main__":
    main()
