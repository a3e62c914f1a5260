"""The idealised function: waves of 60 runs, and negative controls."""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import bayes_basis as bb
from bayes_basis import idealised
from case_studies.data import pulmonary
from case_studies.data.idealised import patterns

# A sine wave through the cells, which no simulator here can make, in sds of the error.
PATTERN_HEIGHTS = {f"a foreign pattern, {height} sd high": height for height in (2, 3)}


def waves(seed: int, published: bool, pooled: bool) -> tuple[bool, float]:
    """Whether three waves keep the truth, and the share that they leave."""
    rng = np.random.default_rng(seed)
    options = {"patterns": patterns() if published else None, "random_seed": rng}
    observations = idealised.observations(**options)
    ensemble, nroy = idealised.ensemble(**options), None
    for _ in range(3):
        if nroy:
            runs = idealised.ensemble(design=nroy.design(60, random_seed=rng), **options)
            ensemble = ensemble.pool(runs) if pooled else runs
        try:
            nroy = bb.history_match(bb.fit_emulator(ensemble, observations), observations, nroy)
        except bb.TerminalCaseError, bb.EmptyNROYError:
            return False, 1.0
    return bool(nroy.contains(idealised.TRUTH)[0]), nroy.region.rough_volume


def control(seed: int, study: str, fault: str) -> str:
    """The outcome of matching a run of the simulator, plus noise, under a fault."""
    rng = np.random.default_rng(seed)
    if study == "pulmonary":
        ensemble, stated = pulmonary.ensemble([1]), pulmonary.observations()
        clean = pulmonary.ensemble([2]).matrix[seed]
    else:
        ensemble = idealised.ensemble(patterns=patterns(), random_seed=rng)
        stated = idealised.observations(patterns=patterns(), random_seed=rng)
        truth = ensemble.space.frame(ensemble.space.values(idealised.TRUTH))
        run = idealised.simulate(truth, patterns=patterns(), random_seed=rng)
        clean = ensemble.layout.flatten(run)[0]
    alignment = stated.align(ensemble)
    values, error, discrepancy = clean + alignment.sample_error(1, rng)[0], *alignment.errors
    if fault in PATTERN_HEIGHTS:
        wave = np.sin(2 * np.pi * (np.arange(len(clean)) / rng.uniform(5, 25) + rng.random()))
        values += PATTERN_HEIGHTS[fault] * alignment.sample_error(50, rng).std() * wave
    elif fault == "errors a tenth of the truth":
        error, discrepancy = (w and bb.cov.Scaled(w, sd=0.1) for w in alignment.errors)
    observations = bb.Observations(ensemble.layout.label(values), error, discrepancy)
    try:
        bb.history_match(bb.fit_emulator(ensemble, observations), observations)
    except (bb.TerminalCaseError, bb.EmptyNROYError) as caught:
        return caught.cause
    return "passed"


def report_waves(pool: ProcessPoolExecutor) -> None:
    print("| Patterns | Pooled | Truth kept | Median share | Under 0.1% | Under 2% |")
    print("|---|---|---|---|---|---|")
    for published, pooled in ((True, True), (False, True), (False, False)):
        run = partial(waves, published=published, pooled=pooled)
        kept, share = np.transpose([*pool.map(run, range(20))])
        print(
            f"| {'Published' if published else 'Default'} | {'yes' if pooled else 'no'} "
            f"| {kept.sum():.0f} | {np.median(share):.3%} | {np.sum(share < 0.001)} "
            f"| {np.sum(share < 0.02)} |",
            flush=True,
        )


def report_controls(pool: ProcessPoolExecutor) -> None:
    print("| Ensemble | Fault | Outcomes of 20 seeds |\n|---|---|---|")
    for study in ("pulmonary", "idealised"):
        for fault in ("none", *PATTERN_HEIGHTS, "errors a tenth of the truth"):
            outcomes = Counter(pool.map(partial(control, study=study, fault=fault), range(20)))
            counts = ", ".join(f"{outcome} {count}" for outcome, count in outcomes.items())
            print(f"| {study} | {fault} | {counts} |", flush=True)


if __name__ == "__main__":
    reports = {"waves": report_waves, "controls": report_controls}
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        for name in sys.argv[1:] or reports:
            reports[name](pool)
