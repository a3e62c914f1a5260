"""NUTS, by nutpie. It follows a soft wall, and the steps that end outside are dropped."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from bayes_basis._convergence import MAX_DIVERGENT
from bayes_basis._progress import progress
from bayes_basis._types import Floats
from bayes_basis.inference.samplers.chains import Chains, Effort
from bayes_basis.inference.samplers.target import Target

_STIFFNESS = 100.0  # of the soft wall, which then falls by ½ where √score is 1.1
_SPLIT = 1.2  # an R-hat that longer chains will not mend
_AMPLE_ESS = 1000  # at which R-hat seldom passes its limit by chance
_MAX_LENGTH = 30  # times the draws asked for
_ATTEMPTS = 4
_STATISTICS = {  # nutpie's names, and ArviZ's
    "diverging": "diverging",
    "energy": "energy",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


def nuts_chains(
    target: Target, population: Floats, effort: Effort, rng: np.random.Generator
) -> Iterator[Chains]:
    """Ever more careful chains, from points of `population` that are far apart."""
    starts, walled = _spread(population, effort.chains, rng), target.score(population).any()
    thinning, share, stiffness = 1.0, 0.8 if walled else 1.0, _STIFFNESS
    for attempt in range(1, _ATTEMPTS + 1):
        length = int(effort.draws * min(thinning / share, _MAX_LENGTH))
        paths = [
            run_nutpie(_SoftWall(target, stiffness, population), start, length, effort, rng)
            for start in progress(starts, f"Sampling by NUTS, attempt {attempt}")
        ]
        yield (result := _inside(target, paths, effort.draws))
        rhat, ess, divergent = result.convergence
        if not result.doubts and rhat > _SPLIT:
            return
        if divergent > MAX_DIVERGENT:
            effort = effort._replace(target_accept=1 - (1 - effort.target_accept) / 4)
        if not result.doubts and replace(result, divergent=0.0).faults:
            thinning *= np.clip(_AMPLE_ESS / max(ess, 1), 2, 8)
            effort = effort._replace(tune=2 * effort.tune)
        if walled:
            share = min(share, 0.8 * max(result.kept, 0.01))
            stiffness *= 10 if result.kept < 0.3 else 1


def run_nutpie(
    density: Any, start: Floats, draws: int, effort: Effort, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The `point` and the statistics of each step of one chain.

    `density` maps a point to the log density and its gradient. nutpie's manual does not describe
    `from_pyfunc`, so this is its only use, and a test holds it to its present behaviour.
    """
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    model = from_pyfunc(
        len(start),
        lambda: density,
        lambda *seeds: lambda point: {"point": point.copy()},
        [np.dtype(float)],
        [start.shape],
        ["point"],
        make_initial_point_fn=lambda seed: start.copy(),
    )
    trace = nutpie.sample(
        model,
        draws=draws,
        tune=effort.tune,
        chains=1,
        seed=int(rng.integers(1, 2**31)),
        target_accept=effort.target_accept,
        adaptation="low_rank",
        save_warmup=False,
        progress_bar=False,
    )
    statistics = {name: trace["sample_stats"][key].values[0] for key, name in _STATISTICS.items()}
    return {"point": trace["posterior"]["point"].values[0], **statistics}


class _SoftWall:
    """The target, less ½ stiffness (√score − 1)² outside the wall. Inside, it is exact."""

    def __init__(self, target: Target, stiffness: float, population: Floats) -> None:
        self.target, self.stiffness = target, stiffness
        self.steps = 1e-6 * (population.std(axis=0) + 1e-9)  # rules have no gradients of their own

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        (value,), (slope,) = self.target.with_gradient(point[None])
        if not np.isfinite(value) or self.target.allows(point[None])[0]:
            return float(value), slope
        roots = np.sqrt(self.target.score(np.vstack([point, point + np.diag(self.steps)])))
        if not np.isfinite(roots).all():
            return -np.inf, slope
        force = self.stiffness * (roots[0] - 1)
        slope = slope - force * (roots[1:] - roots[0]) / self.steps
        return float(value - 0.5 * force * (roots[0] - 1)), slope


def _inside(target: Target, paths: list[dict[str, np.ndarray]], draws: int) -> Chains:
    """Each chain's visits to the inside, evenly thinned: a chain for the restricted law."""
    visits = [np.flatnonzero(target.allows(path["point"])) for path in paths]
    length, enough = len(paths[0]["point"]), min(map(len, visits)) >= draws
    kept = sum(map(len, visits)) / (length * len(paths))
    if not enough:
        visits = [np.arange(length)] * len(paths)
    chosen = [each[np.linspace(0, len(each) - 1, draws).astype(int)] for each in visits]
    arrays = {
        name: np.array([path[name][own] for path, own in zip(paths, chosen, strict=True)])
        for name in paths[0]
        if name != "energy" or length == draws  # its differences mean nothing across a gap
    }
    divergent = max(np.mean([path["diverging"] for path in paths]), arrays["diverging"].mean())
    doubts = () if enough else (f"only {kept:.0%} of draws were in the NROY space",)
    return Chains("nuts", target, arrays.pop("point"), arrays, kept, float(divergent), doubts)


def _spread(population: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Points that are far from each other, so that each mode with mass gets a chain."""
    scaled = population / (population.std(axis=0) + 1e-300)
    # Strays, and modes too light to matter, are far from their nearest fiftieth of the population.
    reach = np.quantile(cdist(scaled, scaled), 0.02, axis=1)
    typical = reach <= np.quantile(reach, 0.9)
    population, scaled = population[typical], scaled[typical]
    chosen, gaps = [int(rng.integers(len(scaled)))], np.full(len(scaled), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.sum((scaled - scaled[chosen[-1]]) ** 2, axis=1))
        chosen.append(int(gaps.argmax()))
    return population[chosen]
