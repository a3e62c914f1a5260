"""Switches, constraints, joint priors, failures and widened priors, against known answers.

    python -m benchmarks.spaces exact failures random widening raikoke

`raikoke` needs BAYES_BASIS_DATA.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.stats import ks_2samp

import bayes_basis as bb
from case_studies.data import raikoke

X = np.linspace(0, 1, 40)
SCHEMES = {"kain": (0.0, 0.0), "tiedtke": (0.15, 0.03), "zm": (-0.2, -0.02)}
DEFAULTS = {"a": 0.5, "b": 0.55, "c": 0.3, "scheme": "kain", "n": 2}
BOX = dict.fromkeys("abc", (0, 1))
COV = 0.04 * np.array([[1, 0.9], [0.9, 1]])


def simulate(design: pd.DataFrame) -> np.ndarray:
    """A bump on a wave. A scheme acts mostly as a shift in `a` would, so its levels are modes."""
    table = pd.DataFrame(DEFAULTS | dict(design), design.index)
    a, b, c, n = (table[[name]].to_numpy(float) for name in "abcn")
    shift, tilt = np.array(list(SCHEMES.values()))[
        pd.Index(SCHEMES).get_indexer(table["scheme"])
    ].T[..., None]
    bump = (1 + a + shift) * np.exp(-(((X - 0.3 - 0.3 * b) / 0.25) ** 2))
    return bump + np.sin(4 * X + c) * (0.5 + c) + (tilt + 0.1 / n) * np.cos(9 * X)


def observe(truth: dict[str, Any], sd: float, rng: np.random.Generator) -> bb.Observations:
    z = rng.normal(simulate(pd.DataFrame([truth]))[0], sd)
    return bb.Observations(z, bb.cov.WhiteNoise(sd=sd), discrepancy=0)


def run(design: pd.DataFrame, priors: Any, failed: Any = False, **options: Any) -> bb.Ensemble:
    outputs = np.where(np.reshape(failed, (-1, 1)), np.nan, simulate(design))
    return bb.Ensemble(design, outputs, priors, **options)


def match(ensemble: bb.Ensemble, observations: bb.Observations, within: Any = None) -> bb.NROY:
    return bb.history_match(bb.fit_emulator(ensemble, observations), observations, within)


def draws(nroy: bb.NROY, rng: Any) -> pd.DataFrame:
    posterior = bb.calibrate(nroy.emulator, nroy.observations, nroy, random_seed=rng)["posterior"]
    return pd.DataFrame({name: posterior[name].values.ravel() for name in nroy.space.names})


def weighted(prior: pd.DataFrame, observations: bb.Observations) -> pd.DataFrame:
    """The exact posterior, by resampling draws from the prior that NumPy made."""
    parts = (simulate(prior[k : k + 10_000]) for k in range(0, len(prior), 10_000))
    misfit = np.hstack([np.sum((each - observations.values) ** 2, axis=1) for each in parts])
    misfit /= observations.error.sd**2
    weights = np.exp(-0.5 * (misfit - misfit.min()))
    assert weights.sum() ** 2 / np.sum(weights**2) > 1500, "too few effective draws"
    return prior.sample(50_000, weights=weights, replace=True, random_state=0)


def distance(found: pd.DataFrame, exact: pd.DataFrame) -> float:
    """The worst error in a level's probability, or the worst KS distance if there are no levels."""
    if levels := [name for name in ("scheme", "n") if name in found]:
        shares = [
            [each[name].value_counts(normalize=True) for each in (found, exact)] for name in levels
        ]
        return max(one.sub(other, fill_value=0).abs().max() for one, other in shares)
    return max(ks_2samp(found[name], exact[name]).statistic for name in found)


def _cases(rng: np.random.Generator, m: int = 1_500_000) -> Iterator[tuple[str, Any, list, Any]]:
    def table(values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, columns=list("abc")[: values.shape[1]])

    p = [0.5, 0.3, 0.2]
    priors = {
        "a": (0, 1),
        "b": (0, 1),
        "scheme": bb.Choice(list(SCHEMES), p),
        "n": pm.DiscreteUniform.dist(1, 4),
    }
    levels = {"scheme": rng.choice(list(SCHEMES), m, p=p), "n": rng.integers(1, 5, m)}
    yield "levels", priors, [], table(rng.random((m, 2))).assign(**levels)
    order = [bb.LinearConstraint({"a": 1, "b": -1}, upper=0)]
    yield "constraint", BOX, order, table(np.sort(rng.random((m, 2)))).assign(c=rng.random(m))
    priors = {("a", "b"): pm.MvNormal.dist([0.5, 0.5], cov=COV), "c": (0, 1)}
    normal = table(rng.multivariate_normal([0.5, 0.5], COV, m))
    yield "correlated", priors, [], normal.assign(c=rng.random(m))
    shares = [2.0, 3.0, 1.0]
    yield (
        "simplex",
        {("a", "b", "c"): pm.Dirichlet.dist(shares)},
        [],
        table(rng.dirichlet(shares, m)),
    )


def exact(seeds: int) -> None:
    """Two waves of ten runs a parameter. The truth is a draw from the prior."""
    for name, priors, constraints, prior in _cases(np.random.default_rng(0)):
        results = []
        for seed in range(seeds):
            rng, n = np.random.default_rng(seed), 10 * prior.shape[1]
            truth = dict(prior.iloc[seed])
            if constraints:  # On the constraint, so that it cuts the posterior.
                truth["a"] = truth["b"]
            observations, options = observe(truth, 0.2, rng), {"constraints": constraints}
            first = run(bb.design(priors, n, random_seed=rng, **options), priors, **options)
            nroy = match(first, observations)
            pooled = first.pool(run(nroy.design(n, random_seed=rng), priors, **options))
            found = draws(match(pooled, observations, nroy), rng)
            results.append(distance(found, weighted(prior, observations)))
        print(f"{name}: mean {np.mean(results):.3f}, worst {max(results):.3f}", flush=True)


REGIONS: dict[str, tuple[Callable[[Any], Any], dict[str, float]]] = {
    "a > 0.7": (lambda x: x["a"] > 0.7, {"a": 0.69}),
    "a > 0.6 and b > 0.6": (lambda x: (x["a"] > 0.6) & (x["b"] > 0.6), {"a": 0.59, "b": 0.8}),
    "a b > 0.45": (lambda x: x["a"] * x["b"] > 0.45, {"a": 0.66, "b": 0.66}),
    "a disc": (lambda x: np.hypot(x["a"] - 0.9, x["b"] - 0.9) < 0.4, {"a": 0.61, "b": 0.61}),
}


def failures(seeds: int) -> None:
    """40 runs, and a truth about 0.01 outside the region. The next design has 30 runs."""
    for name, (fails, truth) in REGIONS.items():
        rows = []
        for seed in range(seeds):
            rng, point = np.random.default_rng(seed), {k: DEFAULTS[k] for k in BOX} | truth
            design, observations = bb.design(BOX, 40, random_seed=rng), observe(point, 0.15, rng)
            nroy = match(run(design, BOX, fails(design)), observations)
            blind = match(run(design, BOX, fails(design), learn_failures=False), observations)
            shares = [fails(each.design(30, random_seed=rng)).mean() for each in (nroy, blind)]
            rows.append([*shares, nroy.contains(point)[0]])
        learned, unlearned, kept = np.transpose(rows)
        print(
            f"{name}: next design fails {learned.mean():.1%} (at most 5% in "
            f"{np.sum(learned <= 0.05)} seeds; {unlearned.mean():.1%} without learning); truth "
            f"kept in {kept.sum():.0f} of {seeds}",
            flush=True,
        )


def random(seeds: int) -> None:
    """How often failures that strike at random are taken for a region, and what they change."""
    for share in (0.05, 0.15, 0.3):
        patterns, removed, total = 0, 0.0, 10 * seeds
        for seed in range(total):
            design = bb.design(BOX, 40, random_seed=(rng := np.random.default_rng(seed)))
            space = run(design, BOX, rng.random(40) < share).space
            patterns += space.failures is not None
            removed = max(removed, 1 - bb.NROY.whole(space).fraction if space.failures else 0)
        print(f"{share:.0%} fail: {patterns} of {total} show a region, of at most {removed:.1%}")
    distances = []
    for seed in range(seeds // 2):
        design = bb.design(BOX, 40, random_seed=(rng := np.random.default_rng(seed)))
        observations, failed = observe({"a": 0.5}, 0.2, rng), rng.random(40) < 0.2
        with_failures, without = (
            draws(match(run(design, BOX, each), observations), rng) for each in (failed, False)
        )
        distances.append(distance(with_failures, without))
    print(f"KS from no failures: mean {np.mean(distances):.3f}, worst {max(distances):.3f}")


def widening(seeds: int) -> None:
    """30 runs under b < 1, and a truth at 1.25. New runs come ten at a time, until KS ≤ 0.1.

    A count of 100 means that it was never reached.
    """
    wider, counts = BOX | {"b": (0, 1.5)}, []
    prior = pd.DataFrame(np.random.default_rng(0).random((1_000_000, 3)), columns=list(BOX))
    prior = prior * [0.6, 0.5, 0.5] + [0.2, 1.0, 0.05]  # The likelihood is negligible elsewhere.
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        observations = observe({"b": 1.25}, 0.08, rng)
        truth, old = weighted(prior, observations), run(bb.design(BOX, 30, random_seed=rng), BOX)
        starts = [
            old.pool(run(bb.design(wider, 10, existing=old, random_seed=rng), wider)),
            run(bb.design(wider, 10, random_seed=rng), wider),
        ]
        counts.append([_new_runs(each, observations, truth, rng) for each in starts])
    kept, again = np.transpose(counts)
    print(f"new runs with the old ones: {kept.tolist()}; starting again: {again.tolist()}")


def _new_runs(ensemble: bb.Ensemble, observations: Any, truth: pd.DataFrame, rng: Any) -> int:
    nroy = None
    for count in range(10, 100, 10):
        try:
            nroy = match(ensemble, observations, nroy)
        except bb.EmptyNROYError:
            print(f"Everything was ruled out, after {count} new runs of {ensemble.n_runs}.")
            break
        if distance(draws(nroy, rng), truth) <= 0.1:
            return count
        ensemble = ensemble.pool(run(nroy.design(10, random_seed=rng), ensemble.space.priors))
    return 100


def ash(seeds: int) -> None:
    """One emulator with the forecast as a Choice, against one for each forecast."""
    design, outputs, training = raikoke.load()
    test = design.index.difference(training)
    numbers = {name: prior for name, prior in raikoke.PRIORS.items() if name != "MET"}

    def errors(train: pd.Index, test: pd.Index, priors: Any) -> np.ndarray:
        given = design.loc[train, list(priors)], outputs.loc[train].to_numpy(), priors
        emulator = bb.fit_emulator(bb.Ensemble(*given, log_parameters=raikoke.LOGGED))
        predicted = emulator.predict(design.loc[test])
        return np.array([predicted.mean - outputs.loc[test].to_numpy(), predicted.sd])

    def rmse(misses: np.ndarray) -> str:
        return ", ".join(f"{each:.3f}" for each in np.sqrt(np.mean(misses**2, axis=0)))

    third = design.loc[training].groupby("MET").sample(frac=1 / 3, random_state=0).index
    for train in (third, training):
        start, met = time.process_time(), design["MET"]
        misses, sd = errors(train, test, raikoke.PRIORS)
        covered, seconds = np.mean(abs(misses) < 1.96 * sd), time.process_time() - start
        print(
            f"{len(train)} runs: RMSE {rmse(misses)}, {covered:.0%} covered, {seconds:.0f} s",
            flush=True,
        )
        parts = ((train[met[train] == k], test[met[test] == k]) for k in met[test].unique())
        print(
            f"  in 18: {rmse(np.vstack([errors(*part, numbers)[0] for part in parts]))}", flush=True
        )


STUDIES = {
    "exact": (exact, 5),
    "failures": (failures, 20),
    "random": (random, 10),
    "widening": (widening, 8),
    "raikoke": (ash, 1),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--seeds", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for key in arguments.studies:
        study, usual = STUDIES[key]
        study(arguments.seeds or usual)
