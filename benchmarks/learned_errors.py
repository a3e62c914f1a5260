"""What learning the errors costs for each gradient, and whether intervals for reality cover.

python -m benchmarks.learned_errors [gradients] [coverage] [--cases N]
"""

import argparse
import time

import numpy as np
import pymc as pm
import xarray as xr

import bayes_basis as bb

PRIORS = dict.fromkeys(("a", "b", "c", "d"), (0.0, 1.0))
NOISE = 0.1


def simulate(values, size: int) -> xr.DataArray:
    a, b, c, d = np.atleast_2d(values).T[..., None]
    t = np.linspace(0, 1, size)
    fields = (1 + a) * np.sin(6 * t + 2 * b) + 2 * c * np.exp(-(((t - d) / 0.25) ** 2))
    return xr.DataArray(fields, {"t": t}, ("run", "t"), name="y")


def make_ensemble(size: int) -> bb.Ensemble:
    design = bb.design(PRIORS, 100, random_seed=0)
    return bb.Ensemble(design, simulate(design.to_numpy(), size), priors=PRIORS)


def errors(sd, length) -> tuple[bb.cov.Covariance, bb.cov.Covariance]:
    return bb.cov.WhiteNoise(sd=NOISE), bb.cov.Matern32(sd=sd, lengthscale={"t": length})


def unknown_errors() -> tuple[bb.cov.Covariance, bb.cov.Covariance]:
    return errors(pm.HalfNormal.dist(0.5), pm.LogNormal.dist(np.log(0.1), 0.7))


def reality(ensemble: bb.Ensemble, rng: np.random.Generator) -> xr.DataArray:
    """The simulator at random parameters, plus a bias that no parameters remove."""
    field = simulate(rng.random(4), ensemble.layout.size)[0]
    return field + errors(0.3, 0.1)[1].sample(ensemble.layout.cells("y"), 1, rng)[0]


def gradient_cost(emulator: bb.Emulator, observations: bb.Observations) -> tuple[float, float]:
    """Seconds to set the likelihood up, and microseconds for a gradient near the true errors."""
    start, rng = time.process_time(), np.random.default_rng(0)
    likelihood = bb.Problem.of(emulator, observations).likelihood
    values = rng.uniform(0.4, 0.6, (200, len(PRIORS)))
    learned = ([0.3, 0.1] * rng.lognormal(0, 0.05, (len(values), 2)))[:, : len(likelihood.unknowns)]
    likelihood.with_gradient(values, learned)
    seconds, times = time.process_time() - start, []
    for _ in range(3):
        start = time.process_time()
        likelihood.with_gradient(values, learned)
        times.append(time.process_time() - start)
    return seconds, 1e6 * min(times) / len(values)


def gradients() -> None:
    print("| Cells | Fixed errors, µs | Two learned, µs | Ratio | Building the table, s |")
    print("|---|---|---|---|---|")
    costs = []
    for size in (1000, 100_000):
        ensemble, rng = make_ensemble(size), np.random.default_rng(0)
        z = reality(ensemble, rng) + rng.normal(0, NOISE, size)
        observations = bb.Observations(z, *errors(0.3, 0.1))
        emulator = bb.fit_emulator(ensemble, observations, n_vectors=5)
        _, fixed = gradient_cost(emulator, observations)
        seconds, learned = gradient_cost(emulator, bb.Observations(z, *unknown_errors()))
        costs.append((fixed, learned))
        print(f"| {size:,} | {fixed:.1f} | {learned:.1f} | {learned / fixed:.2f} | {seconds:.0f} |")
    print("| Ratio | {:.2f} | {:.2f} | | |".format(*np.divide(costs[1], costs[0])))


def coverage(n_cases: int) -> None:
    size, rng = 120, np.random.default_rng(0)
    ensemble, hidden = make_ensemble(size), np.arange(size) % 20 >= 12
    typical = bb.Observations(ensemble.outputs[0], *errors(0.3, 0.1))
    emulator = bb.fit_emulator(ensemble, typical, rotate=False)
    covered: dict[str, list[float]] = {"Learned": [], "Left out": []}
    for _ in range(n_cases):
        truth = reality(ensemble, rng)
        z = (truth + rng.normal(0, NOISE, size)).where(~hidden)
        for name, covariances in zip(covered, (unknown_errors(), errors(0, 1)[:1]), strict=True):
            observations = bb.Observations(z, *covariances)
            try:
                idata = bb.calibrate(emulator, observations, draws=250, random_seed=rng)
            except bb.TerminalCaseError, bb.EmptyNROYError, bb.SamplingError:
                continue
            draws = bb.PosteriorFields(idata, emulator, observations).sample(random_seed=rng)
            low, high = np.quantile(draws, [0.05, 0.95], axis=0, method="weibull")
            covered[name].append(float(((low < truth) & (truth < high))[hidden].mean()))
    print("| Discrepancy | Data sets calibrated | 90% intervals cover, at unobserved cells |")
    print("|---|---|---|")
    for name, shares in covered.items():
        print(f"| {name} | {len(shares)} of {n_cases} | {np.mean(shares or np.nan):.1%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=["gradients", "coverage"])
    parser.add_argument("--cases", type=int, default=24)
    options = parser.parse_args()
    studies = {"gradients": gradients, "coverage": lambda: coverage(options.cases)}
    for study in options.studies or studies:
        studies[study]()
        print()
