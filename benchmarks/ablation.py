"""What each correction of variance is worth, and what the hand-written numerical code is worth."""

import math
import sys
import timeit
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from numba import njit
from scipy.linalg import blas, lapack

import bayes_basis as bb
from bayes_basis._lapack import invert_cholesky
from bayes_basis._threads import single_threaded_blas
from bayes_basis.emulators.correlation import correlate
from bayes_basis.emulators.tiles import TILE, multiply_tile
from bayes_basis.problem import Domain
from benchmarks import traps
from benchmarks.exact.problem import Floats
from benchmarks.exact.records import PROBLEMS as EXACT
from benchmarks.exact.run import labelled, perfect_observations
from benchmarks.problems import PROBLEMS

type Case = tuple[bb.Ensemble, bb.Observations, dict[str, float]]

OFF = {
    "scale": 1.0,
    "remainder": 0.0,
    "local": 1.0,
    "added": 0.0,
    "floor": 0.0,
    "outside": 0.0,
    "variance_factors": 1.0,
}
SEEDS = range(8)


def held_out(name: str, scale: float) -> Iterator[Case]:
    problem = PROBLEMS[name]()
    for truth, observations in problem.cases(scale, len(SEEDS)):
        yield problem.train, observations, dict(truth)


def outlying(seed: int) -> Case:
    ensemble = bb.idealised.ensemble(random_seed=seed)
    return ensemble, bb.idealised.observations(random_seed=seed), dict(bb.idealised.TRUTH)


def pooled(name: str, seed: int) -> Case:
    """Three waves of the default loop."""
    problem, nroy, ensemble = EXACT[name], None, None
    priors = {f"x{i}": (0.0, 1.0) for i in range(problem.d)}
    truth, z = problem.observe(seed)
    observations = perfect_observations(labelled(problem, z)[0], problem.sd)
    for _ in range(3):
        if ensemble is not None:
            nroy = bb.history_match(bb.fit_emulator(ensemble, observations), observations, nroy)
        design = (nroy.design if nroy else partial(bb.design, priors))(30, random_seed=seed)
        runs = bb.Ensemble(design, labelled(problem, problem.simulate(design.to_numpy())), priors)
        ensemble = ensemble.pool(runs) if ensemble else runs
    return ensemble, observations, dict(zip(priors, truth, strict=True))


def outcome(case: Case, corrections: bb.Corrections) -> dict[str, float]:
    ensemble, observations, truth = case
    emulator = bb.fit_emulator(ensemble, observations, corrections=corrections)
    row = {"lost": 1, "predicted": emulator.validate().runs["coverage"].mean()}
    try:
        nroy = bb.history_match(emulator, observations)
    except bb.TerminalCaseError, bb.EmptyNROYError:
        return row
    space = ensemble.space
    unit = nroy.problem.search(Domain(space), np.random.default_rng(0)).unit[-1]
    low, high = np.quantile(unit, [0.05, 0.95], axis=0)
    true = space.to_unit(space.values(truth))[0]
    return row | {
        "lost": int(not nroy.contains(truth)[0]),
        "covered": np.mean((low <= true) & (true <= high)),
        "log width": np.mean(np.log(high - low)),
    }


def corrections() -> None:
    warnings.simplefilter("ignore")  # runs set aside in the reference ensembles
    groups = {
        "Held-out runs": [
            *held_out("famous", 1),
            *held_out("front", 0.2),
            *held_out("smooth", 0.2),
        ],
        "Outlying truth": [*map(outlying, SEEDS)],
        "Jump or noise": [
            traps.case(name, bb.design, seed, perfect=True)
            for name in ("rare_regime", "noise_that_grows")
            for seed in SEEDS
        ],
        "Pooled waves": [pooled(name, seed) for name in ("plume", "front") for seed in SEEDS[:4]],
    }
    heads = [f"{name} ({len(cases)})" for name, cases in groups.items()]
    print("| Switched off |", " | ".join(heads), "| Predictions cover |\n" + "|---" * 6 + "|")
    default: dict[str, pd.DataFrame] = {}
    for off in [{}, *({name: value} for name, value in OFF.items())]:
        cells, predicted = [], []
        for name, cases in groups.items():
            table = pd.DataFrame([outcome(case, bb.Corrections(**off)) for case in cases])
            width = np.exp(
                np.mean(table["log width"] - default.setdefault(name, table)["log width"])
            )
            cells.append(f"{table['lost'].sum()}, {table['covered'].mean():.0%}, ×{width:.2f}")
            predicted.append(table["predicted"].mean())
        label = f"`{next(iter(off))}`" if off else "Nothing"
        print(f"| {label} | {' | '.join(cells)} | {np.mean(predicted):.0%} |", flush=True)


def outside() -> None:
    """This correction is the same at every point, so it matters only where errors are learned."""
    warnings.simplefilter("ignore")
    error = bb.cov.WhiteNoise(sd=pm.LogNormal.dist(np.log(0.05), 1.0))
    for value in (None, 0.0):
        found = []
        for ensemble, stated, _ in held_out("famous", 1):
            observations = bb.Observations(stated.values, error, discrepancy=0)
            corrections = bb.Corrections(outside=value)
            emulator = bb.fit_emulator(ensemble, observations, corrections=corrections)
            fit = bb.Problem.of(emulator, observations, bound="coefficient").error_fit
            found.append(fit.values["error_sd"] / 0.05)
        print(f"outside={value}: the learned sd is {np.median(found):.2f} times the true one")


@njit
def _tiled(triangle: Floats, tiles: Floats, out: Floats) -> None:
    for tile in tiles:
        multiply_tile(triangle, tile, out, True)


@njit(fastmath={"contract"})
def _library_exp(squares: Floats) -> None:
    for i, square in enumerate(squares):
        r = math.sqrt(square)
        squares[i] = (1 + r + square / 3) * math.exp(-r)


def _scipy_inverse(matrix: Floats) -> None:
    lapack.dtrtri(lapack.dpotrf(matrix.T, overwrite_a=True)[0], overwrite_c=True)


def _seconds(job: Callable[[], object]) -> float:
    job()
    return min(timeit.repeat(job, number=3, repeat=30))


def code() -> None:
    def on_two_threads(function: Callable[[Floats], object], matrix: Floats) -> None:
        with ThreadPoolExecutor(2) as pool:
            [*pool.map(lambda _: [function(matrix.copy()) for _ in range(20)], range(2))]

    rng = np.random.default_rng(0)
    print("| Step | Beside | 100 runs | 300 runs |\n|---|---|---|---|")
    ratios: dict[str, list[float]] = {}
    for n in (100, 300):
        triangle, tiles = np.tril(rng.random((n, n))), rng.random((20, n, TILE))
        block, squares = np.asfortranarray(rng.random((n, 20 * TILE))), rng.random(20 * TILE * n)
        matrix = triangle @ triangle.T + np.eye(n)
        pairs = {
            "Triangular product in LLVM | BLAS `dtrmm`": (
                partial(_tiled, triangle, tiles, np.empty((n, TILE))),
                partial(blas.dtrmm, 1.0, triangle.T, block, trans_a=True),
            ),
            "Vectorised `exp` | `math.exp`": (
                partial(correlate, squares.copy(), 1.0, None),
                partial(_library_exp, squares.copy()),
            ),
            "LAPACK without the GIL, two threads | SciPy's wrappers": (
                partial(on_two_threads, invert_cholesky, matrix),
                partial(on_two_threads, _scipy_inverse, matrix),
            ),
        }
        with single_threaded_blas():
            for name, (ours, theirs) in pairs.items():
                ratios.setdefault(name, []).append(_seconds(theirs) / _seconds(ours))
    for name, (small, large) in ratios.items():
        print(f"| {name} | ×{small:.2f} | ×{large:.2f} |")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["corrections", "outside", "code"]:
        {"corrections": corrections, "outside": outside, "code": code}[part]()
