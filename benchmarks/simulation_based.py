"""Simulation-based calibration of `calibrate`, with a learned discrepancy and without one.

python -m benchmarks.simulation_based [--cases N] [--workers N]

Each data set draws the parameters, and the discrepancy's sd and length scale, from their priors.
If the posterior is right, the rank of each true value among its draws is uniform (Talts et al.
2018). The simulator's own log likelihood is ranked too, because a posterior that ignored the data
would pass on the variables alone (Modrák et al. 2023).
"""

import argparse
import time
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from loky import get_reusable_executor
from scipy import stats

import bayes_basis as bb
from bayes_basis._progress import progress

T = np.linspace(0, 1, 30)
PRIORS = {"a": (0.0, 1.0), "b": (0.0, 1.0)}
NOISE = 0.1
SD, LENGTH = "discrepancy_sd", "discrepancy_lengthscale_t"
LOG_NORMAL = {SD: (np.log(0.1), 0.5), LENGTH: (np.log(0.2), 0.5)}
N_RANKED, LEVEL = 99, 0.05
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


class Outcome(NamedTuple):
    """Each true value's rank as a share, or the name of the error that was raised."""

    ranks: dict[str, float] | str
    cpu_seconds: float


def simulate(a, b) -> np.ndarray:
    return np.multiply.outer(1 + a, np.sin(6 * T)) + np.exp(-np.multiply.outer(1 + 2 * b, T))


def covariance(values) -> np.ndarray:
    """Of z given the parameters, written out so that it owes nothing to the library."""
    r = np.sqrt(3) * np.abs(T[:, None] - T) / values.get(LENGTH, 1.0)
    return NOISE**2 * np.eye(len(T)) + values.get(SD, 0.0) ** 2 * (1 + r) * np.exp(-r)


def with_likelihood(values: dict[str, float], z: np.ndarray) -> dict[str, float]:
    mean = simulate(values["a"], values["b"])
    return values | {
        "log likelihood": stats.multivariate_normal.logpdf(z, mean, covariance(values))
    }


@cache
def emulator() -> bb.Emulator:
    design = bb.design(PRIORS, 30, random_seed=0)
    outputs = xr.DataArray(simulate(*design.to_numpy().T), {"t": T}, ("run", "t"))
    return bb.fit_emulator(bb.Ensemble(design, outputs, priors=PRIORS))


def run_case(seed: int, learned: bool) -> Outcome:
    rng, start = np.random.default_rng(seed), time.process_time()
    truth = {name: rng.uniform(*ends) for name, ends in PRIORS.items()}
    truth |= {name: rng.lognormal(*moments) for name, moments in LOG_NORMAL.items()}
    z = rng.multivariate_normal(simulate(truth["a"], truth["b"]), covariance(truth))
    sd, length = (pm.LogNormal.dist(*moments) for moments in LOG_NORMAL.values())
    discrepancy = bb.cov.Matern32(sd=sd, lengthscale={"t": length}) if learned else 0
    observations = bb.Observations(
        xr.DataArray(z, {"t": T}), bb.cov.WhiteNoise(sd=NOISE), discrepancy
    )
    try:
        idata = bb.calibrate(emulator(), observations, draws=500, chains=2, random_seed=rng)
    except (bb.TerminalCaseError, bb.EmptyNROYError, bb.SamplingError) as error:
        return Outcome(type(error).__name__, time.process_time() - start)

    posterior = idata["posterior"].to_dataset().to_dataframe()
    thinned = posterior.iloc[:: len(posterior) // N_RANKED][:N_RANKED].to_dict("records")
    draws = pd.DataFrame([with_likelihood(draw, z) for draw in thinned])
    true = with_likelihood({name: truth[name] for name in posterior}, z)
    ranks = {
        name: (np.sum(draws[name] < value) + rng.random()) / (N_RANKED + 1)
        for name, value in true.items()
    }
    return Outcome(ranks, time.process_time() - start)


def uniformity(ranks: pd.Series) -> float:
    """A p-value from Kolmogorov–Smirnov tests for a shift, and for too many or too few extremes."""
    folded = np.abs(2 * ranks - 1)
    return min(1.0, 2 * min(stats.kstest(each, "uniform").pvalue for each in (ranks, folded)))


def report(outcomes: dict[str, list[Outcome]]) -> bool:
    """Print the tables, and say whether the learned model passed and the other failed."""
    passed, rows = [], []
    print("| Discrepancy | Calibrated | Errors raised | Adjusted p | Ranks are uniform | CPU, s |")
    print("|---|---|---|---|---|---|")
    for model, cases in outcomes.items():
        errors = Counter(case.ranks for case in cases if isinstance(case.ranks, str))
        ranks = pd.DataFrame([case.ranks for case in cases if not isinstance(case.ranks, str)])
        p_values = ranks.apply(uniformity)
        adjusted = min(1.0, p_values.min() * len(p_values))  # Bonferroni
        passed.append(adjusted > LEVEL)
        raised = ", ".join(f"{count} {name}" for name, count in errors.items()) or "none"
        print(
            f"| {model} | {len(ranks)} of {len(cases)} | {raised} | {adjusted:.2g} | "
            f"{'yes' if passed[-1] else 'no'} | {sum(case.cpu_seconds for case in cases):.0f} |"
        )
        rows += [
            f"| {model} | {name} | {p:.2g} | {ranks[name].between(0.05, 0.95).mean():.1%} |"
            for name, p in p_values.items()
        ]
    print(
        "\n| Discrepancy | Quantity | p | In its 90% interval |\n|---|---|---|---|", *rows, sep="\n"
    )
    return passed == [True, False]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    pool, seeds = get_reusable_executor(options.workers, env=ONE_THREAD), range(options.cases)
    outcomes = {
        model: list(progress(pool.map(run_case, seeds, [learned] * len(seeds)), model, len(seeds)))
        for model, learned in {"Learned": True, "Left out": False}.items()
    }
    if not report(outcomes):
        raise SystemExit("Expected uniform ranks with the discrepancy, and not without it.")


if __name__ == "__main__":
    from benchmarks import simulation_based  # so that workers import its functions by name

    simulation_based.main()
