"""Exact posteriors, sampled by tempering, and how far other draws are from them.

`python -m benchmarks.exact.posterior` fills the cache ahead of time.
"""

import math
import time
import zlib
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import optimize, special, stats
from scipy.cluster.vq import vq

from benchmarks.exact import records
from benchmarks.exact.problem import Floats, Problem

# Two independent samples of this size are about 0.03 apart, and are not trusted beyond the limit.
DRAWS, AGREEMENT = 2000, 0.045
TAIL = 8  # degrees of freedom in a proposal


def distance(draws: Floats, exact: Floats) -> float:
    """Return the Kolmogorov–Smirnov distance between the marginals, averaged over parameters."""
    return float(stats.ks_2samp(draws, exact, method="asymp").statistic.mean())


def coverage(draws: Floats, truth: Floats) -> float:
    """Return the share of parameters whose central 90% interval holds the true value."""
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    return float(np.mean((low <= truth) & (truth <= high)))


def score(draws: Floats, problem: Problem, seed: int) -> dict[str, float]:
    """Compare draws with the exact posterior. `sd_ratio` is a geometric mean over parameters."""
    exact, truth = exact_posterior(problem, seed), problem.observe(seed)[0]
    return {
        "distance": distance(draws, exact),
        "sd_ratio": float(stats.gmean(draws.std(axis=0) / exact.std(axis=0))),
        "coverage": coverage(draws, truth),
        "exact_coverage": coverage(exact, truth),
    }


def exact_posterior(problem: Problem, seed: int) -> Floats:
    """Return two independent samples, pooled, after checking that they agree.

    They are cached under a checksum of z, so a changed problem is sampled afresh.
    """
    z = problem.observe(seed)[1]
    path = records.cache() / f"{problem.name}-{seed}-{zlib.crc32(z.astype('f4')):08x}.npy"
    if not path.exists():
        log_likelihood = partial(problem.log_likelihood, z=z)
        for effort in math.ceil(problem.d / 6) * np.array([1, 4]):  # mixing slows with d
            rngs = np.random.default_rng([seed, effort]).spawn(2)
            pair = [sample(log_likelihood, problem.d, rng, effort=effort) for rng in rngs]
            if distance(*pair) <= AGREEMENT:
                break
        else:
            raise RuntimeError(
                f"Two samples of {problem.name}, seed {seed}, are {distance(*pair):.3f} apart, "
                f"and at most {AGREEMENT} was expected."
            )
        np.save(path, np.vstack(pair))
    return np.load(path)


def sample(
    log_likelihood: Callable[[Floats], Floats], d: int, rng: np.random.Generator, *, effort: int = 1
) -> Floats:
    """Sample the posterior under a uniform prior on the unit cube, by sequential Monte Carlo.

    The likelihood's power rises from 0 to 1 in steps that each halve the effective sample size.
    `effort` multiplies the number of particles on the way, and of moves at the end.
    """
    points = rng.random((effort * DRAWS // 2, d))
    logs, power = log_likelihood(points), 0.0
    while power < 1:
        previous, power = power, _next_power(logs, power)
        weights = special.softmax((power - previous) * logs)
        chosen = rng.choice(len(points), DRAWS if power == 1 else len(points), p=weights)
        points, logs = points[chosen], logs[chosen]
        for _ in range(5 * effort if power == 1 else 1):
            _move(points, logs, log_likelihood, power, rng)
    return points


def _next_power(logs: Floats, power: float) -> float:
    def spare_size(new: float) -> float:
        return 1 / np.square(special.softmax((new - power) * logs)).sum() - len(logs) / 2

    return 1.0 if spare_size(1.0) >= 0 else optimize.brentq(spare_size, power, 1.0, xtol=1e-15)


def _move(
    points: Floats,
    logs: Floats,
    log_likelihood: Callable[[Floats], Floats],
    power: float,
    rng: np.random.Generator,
) -> None:
    """Make Metropolis–Hastings moves in place, half of the population at a time.

    Each half takes its proposals from the other, so that no point's proposal depends on itself.
    Draws from a mixture cross between modes and along ridges; differences of points work locally.
    """
    n, d = points.shape
    halves = rng.permutation(n).reshape(2, -1)
    for movers, others in (halves, halves[::-1]):
        guides = points[others]
        mixture = _Mixture(guides, rng)
        for independent in (True, False) * 4:
            if independent:
                proposed = mixture.draw(len(movers), rng)
                log_odds = mixture.log_density(points[movers]) - mixture.log_density(proposed)
            else:
                scale = np.exp(rng.uniform(-2, 0.5, (len(movers), 1))) / np.sqrt(d)
                proposed = points[movers] + scale * (guides - rng.permutation(guides))
                log_odds = np.zeros(len(movers))
            inside = np.all((proposed > 0) & (proposed < 1), axis=1)
            new = np.full(len(movers), -np.inf)
            new[inside] = log_likelihood(proposed[inside])
            taken = -rng.exponential(size=len(movers)) < power * (new - logs[movers]) + log_odds
            points[movers[taken]], logs[movers[taken]] = proposed[taken], new[taken]


class _Mixture:
    """Student-t distributions of equal weight: one for all the points, and one for each cluster."""

    def __init__(self, points: Floats, rng: np.random.Generator) -> None:
        n, d = points.shape
        scaled = points / points.std(axis=0)
        centres = rng.choice(scaled, min(8, n // (12 * d)), replace=False)
        for _ in range(5):
            labels = vq(scaled, centres)[0]
            centres = np.array([scaled[labels == k].mean(axis=0) for k in np.unique(labels)])
        groups = [points, *(points[labels == k] for k in np.unique(labels))]
        groups = [group for group in groups if len(group) > 4 * d]
        ridge = 1e-4 * np.cov(points.T)  # keeps a cluster of repeated points from being singular
        self.means = np.array([group.mean(axis=0) for group in groups])
        self.roots = np.linalg.cholesky([np.cov(group.T) + ridge for group in groups])
        self.whiteners = np.linalg.inv(self.roots).mT

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        part = rng.integers(len(self.means), size=n)
        steps = rng.standard_normal((n, self.means.shape[1]))
        steps /= np.sqrt(rng.chisquare(TAIL, (n, 1)) / TAIL)
        return self.means[part] + np.einsum("nij,nj->ni", self.roots[part], steps)

    def log_density(self, points: Floats) -> Floats:
        """Up to a constant."""
        white = (points - self.means[:, None]) @ self.whiteners
        squares = np.einsum("kni,kni->kn", white, white)
        log_volumes = np.log(self.roots.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
        parts = -(TAIL + points.shape[1]) / 2 * np.log1p(squares / TAIL) - log_volumes
        return np.logaddexp.reduce(parts)


def main() -> None:
    for problem, seed in records.cases(records.parser(__doc__).parse_args()):
        start = time.process_time()
        apart = distance(*np.split(exact_posterior(problem, seed), 2))
        seconds = time.process_time() - start
        print(f"{problem.name}, seed {seed}: {apart:.3f} apart, {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
