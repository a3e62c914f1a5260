"""The samplers against exact posteriors and against PyMC's own, and a test for false modes.

python -m benchmarks.sampling [exact] [speed] [modes] [--seeds N]
"""

import argparse
import time

import arviz as az
import numpy as np
import pymc as pm
from scipy.special import ndtr
from scipy.stats import ks_2samp

import bayes_basis as bb
from bayes_basis.inference.samplers import Effort, Target, draw
from benchmarks import simulators
from benchmarks.exact.posterior import exact_posterior
from benchmarks.exact.problem import Problem
from benchmarks.exact.simulators import DEVELOPMENT

FALSE_MODE = 23.0  # lrrA is about 20.6 there, and above 25 in the true mode


class Simulated(Target):
    """The posterior of a cheap simulator itself, which has the ridges that good emulators have."""

    has_gradient = False

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.z, self.size = problem, problem.observe(seed)[1], problem.d
        self.evaluations = 0

    def start(self, rng):
        return rng.standard_normal((1024, self.size)), False

    def log_density(self, points):
        self.evaluations += len(points)
        return self.problem.log_likelihood(ndtr(points), self.z) - 0.5 * np.sum(points**2, axis=1)

    def with_gradient(self, points):
        raise NotImplementedError

    def score(self, points, stop=np.inf):
        return np.zeros(len(points))

    def variables(self, points):
        return {"x": ndtr(points)}


def exact(n_seeds: int) -> None:
    """From the prior, with no search beforehand. A distance of 0.03 is chance."""
    print("| Simulator | Sampler | Evaluations | Least ESS | Largest KS distance | Faults |")
    print("|---|---|---|---|---|---|")
    for problem in DEVELOPMENT:
        for seed in range(n_seeds):
            target = Simulated(problem, seed)
            chains = draw(target, Effort(1000, 400, 4), np.random.default_rng(seed))
            gaps = ks_2samp(ndtr(chains.flat), exact_posterior(problem, seed), method="asymp")
            print(
                f"| {problem.name} {seed} | {chains.sampler} | {target.evaluations:,} | "
                f"{chains.convergence.ess:.0f} | {gaps.statistic.max():.3f} | "
                f"{'; '.join(chains.faults) or 'none'} |",
                flush=True,
            )


def run(method: str, nroy: bb.NROY, draws: int = 1000):
    if method == "calibrate":
        return bb.calibrate(nroy.emulator, nroy.observations, nroy, draws=draws, random_seed=0)
    with pm.Model():  # without the wall, which would only slow it
        theta = bb.Parameters(nroy.emulator.ensemble)
        bb.FieldLikelihood("z", nroy.emulator, theta, observed=nroy.observations)
        return pm.sample(draws, chains=4, cores=1, nuts_sampler="nutpie", quiet=True, random_seed=0)


def pulmonary_wave(waves=(1,), n_vectors=None) -> bb.NROY:
    from case_studies.data import pulmonary

    observations = pulmonary.observations()
    emulator = bb.fit_emulator(pulmonary.ensemble(waves), observations, n_vectors)
    return bb.history_match(emulator, observations)


def eleven_parameters() -> bb.NROY:
    design, priors = simulators.unit_design(101, 11, 0)
    outputs = simulators.few_active(np.pad(design.to_numpy(), ((0, 0), (0, 9)))).to_numpy()
    noise = np.random.default_rng(0).normal(0, 0.3, outputs[0].shape)
    observations = bb.Observations(outputs[-1] + noise, error=bb.cov.WhiteNoise(sd=0.3))
    ensemble = bb.Ensemble(design[:-1], outputs[:-1], priors=priors)
    return bb.history_match(bb.fit_emulator(ensemble, observations, 5), observations)


def speed() -> None:
    print("| Problem | calibrate, CPU s | Its ESS a second | That of pm.sample | Ratio |")
    print("|---|---|---|---|---|")
    for name, build in [
        ("n = 100, d = 11, q = 5", eleven_parameters),
        ("Pulmonary", pulmonary_wave),
    ]:
        nroy, seconds, rates = build(), [], []
        for method in ("calibrate", "pm.sample"):
            run(method, nroy, 100)  # warms the caches
            start = time.process_time()
            idata = run(method, nroy)
            seconds.append(time.process_time() - start)
            rates.append(float(az.ess(idata).to_dataset().to_dataarray().min()) / seconds[-1])
        ours, plain = rates
        print(f"| {name} | {seconds[0]:.2f} | {ours:.0f} | {plain:.0f} | {ours / plain:.0f} |")


def modes(n_seeds: int) -> None:
    nroy = pulmonary_wave((1, 2, 3), n_vectors=9)
    shares = []
    for seed in range(n_seeds):
        idata = bb.calibrate(nroy.emulator, nroy.observations, nroy, random_seed=seed)
        shares.append(float((idata.posterior["lrrA"] < FALSE_MODE).mean()))
    print("| Seeds, 300 pulmonary runs | Worst share of draws in the false mode |\n|---|---|")
    print(f"| {n_seeds} | {max(shares):.2%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=["exact", "speed", "modes"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    studies = {
        "exact": lambda: exact(options.seeds),
        "speed": speed,
        "modes": lambda: modes(options.seeds),
    }
    for study in options.studies or studies:
        studies[study]()
        print()
