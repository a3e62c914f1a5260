"""Calibration against the same model written as a plain PyMC graph, and a test for false modes.

python -m benchmarks.sampling [speed] [process] [modes] [sketch] [--seeds N]
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.stats import ks_2samp

import bayes_basis as bb

from . import simulators

FALSE_MODE = 23.0  # lrrA is about 20.6 there, and above 25 in the true mode


def plain_model(match) -> pm.Model:
    """The likelihood of a wave, as a careful user would write it with PyTensor's operations."""
    kernel, misfit, ensemble = match.emulator.cautious_kernel, match.misfit, match.emulator.ensemble
    space = ensemble.space
    n = kernel.weights.shape[1] - 1 - len(space.names)
    runs = -kernel.anchors[:, : len(space.names), :n].mT / 2  # scaled, (q, n, d)
    with pm.Model() as model:
        theta = pt.stack([pm.Uniform(name, *p.support) for name, p in space.priors.items()])
        x = (theta - space.centre) / space.width
        r = pt.sqrt((((kernel.scale * x)[:, None] - runs) ** 2).sum(axis=-1) + 1e-300)
        trend = pt.tile(pt.concatenate([[1.0], x]), (len(runs), 1))
        features = pt.concatenate([(1 + r + r**2 / 3) * pt.exp(-r), trend], axis=1)
        mean = (features * kernel.weights).sum(axis=1)
        solved = (kernel.triangle @ features[:, :, None])[:, :, 0] ** 2
        share = 1 + kernel.nugget - solved[:, :n].sum(axis=1) + solved[:, n:].sum(axis=1)
        variance, loadings = kernel.variance * share * misfit.inflation, misfit.loadings
        if misfit.band:
            covariance = np.eye(len(runs)) + (loadings * variance) @ loadings.T
            pm.MvNormal("z", loadings @ mean, covariance, observed=misfit.target)
        else:
            scale = loadings.diagonal()
            pm.Normal("z", scale * mean, pt.sqrt(1 + scale**2 * variance), observed=misfit.target)
    return model


def run(method: str, nroy: bb.NROY, draws: int = 1000):
    if method == "bayes_basis":
        return bb.calibrate(nroy.emulator, nroy.observations, nroy, draws=draws, random_seed=0)
    with plain_model(nroy.waves[-1].match):
        return pm.sample(draws, chains=4, nuts_sampler="nutpie", quiet=True, random_seed=0)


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
    print("| Problem | ESS/s of calibrate | Plain graph | Ratio | Plain, sampling only | Ratio |")
    print("|---|---|---|---|---|---|")
    for name, build in [
        ("n = 100, d = 11, q = 5", eleven_parameters),
        ("Pulmonary", pulmonary_wave),
    ]:
        nroy, rates = build(), []
        for method in ("bayes_basis", "plain"):
            run(method, nroy, 200)  # warms the caches
            start = time.perf_counter()
            idata = run(method, nroy, 2500)
            seconds = time.perf_counter() - start
            ess = float(az.ess(idata).to_dataset().to_dataarray().min())
            rates.append(ess / seconds)
        ours, plain, bare = *rates, ess / idata.posterior.attrs["sampling_time"]
        print(
            f"| {name} | {ours:.0f} | {plain:.0f} | {ours / plain:.1f} | {bare:.0f} | "
            f"{ours / bare:.1f} |"
        )


def process() -> None:
    """From a new process with a fitted wave to a posterior, before and after compiling."""
    print("| New process, pulmonary | calibrate, s | Plain graph, s | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "wave.pickle")
        path.write_bytes(pickle.dumps(pulmonary_wave()))
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        for state in ("Nothing compiled yet", "Warm caches"):
            seconds = []
            for method in ("bayes_basis", "plain"):
                start = time.perf_counter()
                command = [sys.executable, "-m", __spec__.name, "--child", method, str(path)]
                subprocess.run(command, check=True, env=os.environ | caches)
                seconds.append(time.perf_counter() - start)
            ours, plain = seconds
            print(f"| {state} | {ours:.1f} | {plain:.1f} | {ours / plain:.2f} |")


def sketch() -> None:
    """Draws weighted back from the sketch, against those of NUTS on the exact density."""
    from .problems import PROBLEMS

    print("| Problem | Speed-up | Largest KS distance | Between two exact runs | Ratios of sds |")
    print("|---|---|---|---|---|")
    observations = bb.idealised.observations(random_seed=0)
    emulator = bb.fit_emulator(bb.idealised.ensemble(random_seed=0), observations)
    waves = {
        "Idealised, 60 runs": bb.history_match(emulator, observations),
        "Pulmonary, 100 runs": pulmonary_wave(),
        "Pulmonary, 300 runs": pulmonary_wave((1, 2, 3), 9),
    }
    for name in ("famous", "front", "smooth"):
        problem = PROBLEMS[name]()
        _, observations = next(problem.cases(0.2, 1))
        emulator = bb.fit_emulator(problem.train, observations)
        waves[f"{name}, error ×0.2"] = bb.history_match(emulator, observations)

    def draws(nroy: bb.NROY, seed: int) -> tuple[float, np.ndarray]:
        start, given = time.perf_counter(), (nroy.emulator, nroy.observations, nroy)
        idata = bb.calibrate(*given, draws=5000, random_seed=seed)
        return time.perf_counter() - start, idata.posterior.to_dataset().to_dataframe().to_numpy()

    for name, nroy in waves.items():
        run("bayes_basis", nroy)  # warms the caches
        seconds, ours = draws(nroy, 0)
        with patch("bayes_basis.inference.tape_target.worth_sketching", return_value=False):
            (slower, exact), (_, again) = draws(nroy, 1), draws(nroy, 2)
        gap, chance = (ks_2samp(each, exact).statistic.max() for each in (ours, again))
        ratios = ours.std(axis=0) / exact.std(axis=0)
        print(
            f"| {name} | {slower / seconds:.1f} | {gap:.3f} | {chance:.3f} | "
            f"{ratios.min():.2f} to {ratios.max():.2f} |",
            flush=True,
        )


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
    parser.add_argument("studies", nargs="*", choices=["speed", "process", "modes", "sketch"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    studies = {"speed": speed, "process": process, "sketch": sketch}
    studies["modes"] = lambda: modes(options.seeds)
    if options.child:
        run(options.child[0], pickle.loads(Path(options.child[1]).read_bytes()))
    else:
        for study in options.studies or studies:
            studies[study]()
            print()
