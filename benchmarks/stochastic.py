"""A chain-binomial epidemic, whose noise runs from nothing to a third of its mean.

``sds`` compares predicted sds with those of many replicates. ``posterior`` compares the posterior
after four waves with a long synthetic likelihood. ``coverage`` tries 100 truths on one ensemble.
"""

import argparse
import time

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import kstest

import bayes_basis as bb

PRIORS = {"beta": (0.1, 0.6), "gamma": (0.05, 0.25)}
LOW, HIGH = np.array(list(PRIORS.values())).T
DAYS = np.arange(5, 51, 5)
ERROR = 2.0


def infectious(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The number infectious on each of `DAYS`, among 1,000 people of whom 10 start so."""
    beta, gamma = points.T
    susceptible, ill, counts = np.full(len(points), 990), np.full(len(points), 10), []
    for _ in range(DAYS[-1]):
        new = rng.binomial(susceptible, -np.expm1(-beta * ill / 1000))
        susceptible, ill = susceptible - new, ill + new - rng.binomial(ill, -np.expm1(-gamma))
        counts.append(ill)
    return np.array(counts, float)[DAYS - 1].T


def ensemble_of(design: pd.DataFrame, rng: np.random.Generator) -> bb.Ensemble:
    runs = infectious(design[list(PRIORS)].to_numpy(), rng)
    return bb.Ensemble(design, xr.DataArray(runs, {"day": DAYS}, ["run", "day"]), PRIORS)


def observed(truth: np.ndarray, rng: np.random.Generator) -> bb.Observations:
    z = rng.normal(infectious(truth[None], rng)[0], ERROR)
    return bb.Observations(z, bb.cov.WhiteNoise(sd=ERROR), discrepancy=0)


def sds(count: int) -> None:
    rng = np.random.default_rng(0)
    points = rng.uniform(LOW, HIGH, (300, 2))
    true = infectious(points.repeat(1000, axis=0), rng).reshape(300, 1000, -1).std(axis=1)
    for n, replicates, option in [
        (200, 1, "auto"),
        (500, 1, "auto"),
        (500, 5, "auto"),
        (500, 1, False),
    ]:
        shares = []
        for seed in range(count):
            design = bb.design(PRIORS, n, replicates=replicates, random_seed=seed)
            emulator = bb.fit_emulator(ensemble_of(design, rng), stochastic=option)
            sd = emulator.predict(pd.DataFrame(points, columns=PRIORS)).sd.to_numpy()
            shares.append(np.mean((sd < 1.5 * true) & (true < 1.5 * sd)))
        print(f"{n} runs, {replicates} at each point, {option=}: {np.round(shares, 3)} within 1.5")


def reference(z: np.ndarray, draws: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Each parameter's grid and distribution function under the synthetic likelihood.

    Means and covariances of 2,000 runs at each of 13 × 13 points, over 6 sds of `draws` each way,
    are smoothed by polynomials.
    """
    reach = 6 * draws.std(axis=0)
    ends = np.clip([draws.mean(axis=0) - reach, draws.mean(axis=0) + reach], LOW, HIGH)
    coarse, fine = (
        np.stack(np.meshgrid(*2 * [np.linspace(-1, 1, k)], indexing="ij"), -1).reshape(-1, 2)
        for k in (13, 81)
    )
    points = ends.mean(axis=0) + coarse * np.diff(ends, axis=0) / 2
    runs = infectious(points.repeat(2000, axis=0), rng).reshape(len(points), 2000, -1)
    covariances = np.array([np.cov(each.T) for each in runs]) + ERROR**2 * np.eye(len(z))
    roots = np.linalg.cholesky(covariances).reshape(len(points), -1)
    terms = [np.polynomial.legendre.legvander2d(*grid.T, [6, 6]) for grid in (coarse, fine)]
    smooth = terms[1] @ np.linalg.pinv(terms[0])
    roots = (smooth @ roots).reshape(len(fine), len(z), -1)
    errors = np.linalg.solve(roots, (z - smooth @ runs.mean(axis=1))[..., None])
    logs = -0.5 * np.sum(errors**2, axis=(1, 2)) - np.linalg.slogdet(roots)[1]
    mass = np.exp(logs - logs.max()).reshape(81, 81)
    found = []
    for k in range(2):
        density = mass.sum(axis=1 - k)
        cdf = np.r_[0, np.cumsum(density[1:] + density[:-1])]
        found.append(np.array([np.linspace(*ends[:, k], 81), cdf / cdf[-1]]))
    return found


def draws_of(idata: xr.DataTree) -> np.ndarray:
    return np.column_stack([idata.posterior[name].to_numpy().ravel() for name in PRIORS])


def posterior(count: int, size: int = 200) -> None:
    distances = []
    for seed in range(count):
        rng, start = np.random.default_rng(seed), time.process_time()
        observations = observed(truth := rng.uniform(LOW, HIGH), rng)
        design, waves, nroy = bb.design(PRIORS, size, replicates=1, random_seed=rng), [], None
        for wave in range(4):
            design = nroy.design(size, random_seed=rng) if wave else design
            waves.append(ensemble_of(design, rng))
            emulator = bb.fit_emulator(bb.Ensemble.concat(waves), observations)
            nroy = bb.history_match(emulator, observations, nroy)
        draws = draws_of(bb.calibrate(emulator, observations, nroy, random_seed=rng))
        seconds, exact = time.process_time() - start, reference(observations.values, draws, rng)
        ranks = [np.interp(each, *cdf) for each, cdf in zip(draws.T, exact, strict=True)]
        distances.append(np.mean([kstest(each, "uniform").statistic for each in ranks]))
        kept = nroy.contains(pd.DataFrame([truth], columns=PRIORS))[0]
        points = len(np.unique(emulator.ensemble.values, axis=0))
        print(
            f"{truth.round(3)}: KS {distances[-1]:.3f}, {kept=}, {points} points, {seconds:.0f} s"
        )
    print(f"KS: mean {np.mean(distances):.3f}, median {np.median(distances):.3f}")


def coverage(count: int) -> None:
    """The density that `calibrate` samples is summed over a grid, which costs far less."""
    rng, covered = np.random.default_rng(0), []
    emulator = bb.fit_emulator(ensemble_of(bb.design(PRIORS, 800, random_seed=rng), rng))
    axes = LOW + (np.arange(70)[:, None] + 0.5) / 70 * (HIGH - LOW)
    grid = np.stack(np.meshgrid(*axes.T, indexing="ij"), axis=-1).reshape(-1, 2)
    moments = None
    for truth in rng.uniform(LOW, HIGH, (count, 2)):
        likelihood = bb.Problem.of(emulator, observed(truth, rng)).likelihood
        moments = moments or likelihood.moments(grid)
        logs = likelihood.errors.at(np.empty(0)).log_density(*moments)
        mass = np.exp(logs - np.logaddexp.reduce(logs)).reshape(70, 70)
        for k, density in enumerate([mass.sum(axis=1), mass.sum(axis=0)]):
            edges = np.linspace(LOW[k], HIGH[k], 71)
            covered.append(0.05 < np.interp(truth[k], edges, np.r_[0, density.cumsum()]) < 0.95)
    print(f"90% intervals cover {np.mean(covered):.1%} of {len(covered)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["sds", "posterior", "coverage"])
    parser.add_argument("count", type=int, help="of seeds or truths")
    options = parser.parse_args()
    globals()[options.study](options.count)


if __name__ == "__main__":
    main()
