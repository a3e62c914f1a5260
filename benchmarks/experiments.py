"""Dropped balls: several experiments, read from a table of measurements.

``measured`` compares SEPIA's ball drop example with its exact posterior. ``many`` times fifty
experiments. ``wrong`` calibrates a wrong law of drag, and predicts a ball that was left out.
"""

import argparse
import time

import numpy as np
import pandas as pd
import xarray as xr
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.stats import kstest

import bayes_basis as bb
from case_studies.data import ball_drop
from case_studies.data.ball_drop import AIR, PRIORS, fall_time

HEIGHTS = xr.DataArray(np.linspace(5, 100, 20), {"height": np.linspace(5, 100, 20)})


def distances(idata: xr.DataTree, table: pd.DataFrame) -> dict[str, float]:
    """The Kolmogorov-Smirnov distance of each parameter from its exact posterior, on a grid."""
    found = {}
    for name, marginal in ball_drop.exact_marginals(table).items():
        axis, mass = marginal.index.to_numpy(), marginal.to_numpy()
        draws, cdf = idata.posterior[name].to_numpy().ravel(), mass.cumsum() - mass / 2
        found[name] = round(kstest(np.interp(draws, axis, cdf), "uniform").statistic, 3)
        print(f"{name}: {draws.mean():.3f} ± {draws.std():.3f}, exact {mass @ axis:.3f}", end=" ")
        print(f"± {np.sqrt(mass @ axis**2 - (mass @ axis) ** 2):.3f}, KS {found[name]}")
    return found


def measured() -> None:
    ensemble, table = ball_drop.ensemble(), ball_drop.measurements()
    observations = bb.Observations.from_table(table, controls=["R", "rho"], discrepancy=0)
    emulator = bb.fit_emulator(ensemble, observations)
    distances(bb.calibrate(emulator, observations, random_seed=0), table)


def simulated(n_runs: int) -> bb.Ensemble:
    """Balls of one density, whose radius is the control."""
    design = bb.design(PRIORS | {"R": (0.04, 0.2)}, n_runs, random_seed=0)
    runs = [fall_time(HEIGHTS, x.R, 400, x.C, x.g) for x in design.itertuples()]
    return bb.Ensemble(design, xr.concat(runs, "run").rename("time"), PRIORS, controls="R")


def many() -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"R": np.repeat(rng.uniform(0.04, 0.2, 50), rng.integers(2, 7, 50))})
    table = table.assign(rho=400, height=rng.uniform(5, 100, len(table)))
    true = fall_time(table.height, table.R, 400, 0.6, 9.8)
    table = table.assign(value=rng.normal(true, 0.03 * true), sd=0.03 * true)
    ensemble = simulated(60)
    for discrepancy in (0, None):
        start = time.process_time()
        observations = bb.Observations.from_table(table, controls="R", discrepancy=discrepancy)
        idata = bb.calibrate(bb.fit_emulator(ensemble, observations), observations, random_seed=0)
        print(f"discrepancy={discrepancy}: {time.process_time() - start:.0f} CPU seconds")
        distances(idata, table)


def real_times(radius: float, friction: float) -> np.ndarray:
    """Reality, in which the air also has a drag in proportion to the speed."""
    square, linear = 3 * 0.5 * AIR / (8 * radius * 400), friction * (0.1 / radius) ** 0.5

    def slope(height: float, state: np.ndarray) -> list[float]:
        return [1 / state[1], 9.8 / state[1] - square * state[1] - linear]

    start = [np.sqrt(2e-4 / 9.8), np.sqrt(2e-4 * 9.8)]  # after a tenth of a millimetre
    return solve_ivp(slope, (1e-4, 100), start, t_eval=HEIGHTS.to_numpy(), rtol=1e-8).y[0]


def misses(parameters: np.ndarray, table: pd.DataFrame) -> np.ndarray:
    return fall_time(table.height, table.R, 400, *parameters) - table.value


def wrong(count: int = 10) -> None:
    ensemble, scores = simulated(80), []
    for seed in range(count):
        rng = np.random.default_rng(seed)
        radii, friction = np.linspace(0.05, 0.19, 7), rng.uniform(0.2, 0.6)
        hidden = radii[1 + seed % 5]
        rows = [
            {"R": radius, "height": float(HEIGHTS[k]), "value": rng.normal(times[k], 0.01)}
            for radius in radii[radii != hidden]
            for times in [real_times(radius, friction)]
            for k in rng.choice(len(HEIGHTS), 8, replace=False)
        ]
        table, truth = pd.DataFrame(rows).assign(sd=0.01), real_times(hidden, friction)
        # The independent discrepancies are told their true size: that of the best fit's misses.
        best = least_squares(
            misses, [0.6, 9.8], bounds=np.array([*PRIORS.values()]).T, args=[table]
        )
        independent = bb.cov.Matern32(sd=np.sqrt(np.mean(best.fun**2)), lengthscale={"height": 50})
        for name, discrepancy in {"learned": None, "independent": independent}.items():
            observations = bb.Observations.from_table(table, controls="R", discrepancy=discrepancy)
            emulator = bb.fit_emulator(ensemble, observations)
            try:
                idata = bb.calibrate(emulator, observations, random_seed=seed)
            except bb.EmptyNROYError, bb.TerminalCaseError:
                print(seed, name, "refused")
                continue
            fields = bb.PosteriorFields(idata, emulator, observations)
            draws = fields.sample("reality", 200, setting={"R": hidden}, random_seed=0).to_numpy()
            low, high = np.quantile(draws, [0.05, 0.95], axis=0)
            crps = np.abs(draws - truth).mean() - np.abs(draws - draws[:, None]).mean() / 2
            scores.append((name, np.mean((low < truth) & (truth < high)), crps))
            print(seed, *scores[-1])
    print(pd.DataFrame(scores, columns=["", "90% coverage", "CRPS (s)"]).groupby("").mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["measured", "many", "wrong"])
    globals()[parser.parse_args().study]()


if __name__ == "__main__":
    main()
