"""Draws from a target, by NUTS or by tempering, cut down to those inside the NROY space."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import nutpie
from arviz_stats.base import array_stats

from bayes_basis._progress import progress
from bayes_basis._threads import single_threaded_blas, thread_count
from bayes_basis._types import Floats
from bayes_basis.inference.targets import Description, Target
from bayes_basis.matching.search import temper

MAX_RHAT, MAX_DIVERGENT = 1.01, 0.005
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


@dataclass(frozen=True, eq=False)
class Chains:
    """Arrays of shape (chains, draws, ...).

    Attributes
    ----------
    kept, divergent
        The shares, of all the draws made, that were inside and that diverged.
    """

    sampler: str
    points: Floats
    description: Description
    statistics: dict[str, np.ndarray]
    kept: float
    divergent: float

    @cached_property
    def rhat(self) -> float:
        """The worst rank-normalised split R-hat."""
        if self.points.shape[1] < 4:
            return np.inf
        # One chain is compared with itself, half against half.
        points = self.points if len(self.points) > 1 else _halves(self.points)
        return float(np.nan_to_num(array_stats.rhat(points, 0, 1), nan=np.inf).max())

    @cached_property
    def ess(self) -> float:
        """The least bulk effective sample size."""
        if self.points.shape[1] < 4:
            return 0.0
        distinct = len(np.unique(self.points.reshape(-1, self.points.shape[-1]), axis=0))
        ess = float(np.nan_to_num(array_stats.ess(self.points, 0, 1)).min())
        return min(ess, distinct) if self.sampler == "smc" else ess

    def faults(self, draws: int) -> list[str]:
        """What stops these from being `draws` trustworthy draws in each chain."""
        enough = min(400, len(self.points) * draws / 5)
        checks = {
            f"only {self.kept:.0%} of draws were in the NROY space": self.points.shape[1] < draws,
            f"R-hat is {self.rhat:.3f}, above {MAX_RHAT}": self.rhat > MAX_RHAT,
            f"the effective sample size is {self.ess:.0f}, under {enough:.0f}": self.ess < enough,
            f"{self.divergent:.1%} of steps diverged": self.divergent > MAX_DIVERGENT,
        }
        return [fault for fault, failed in checks.items() if failed]


def _halves(points: Floats) -> Floats:
    return points[0, : points.shape[1] // 2 * 2].reshape(2, -1, points.shape[-1])


def run_nuts(
    target: Target,
    starts: Floats,
    draws: int,
    length: int,
    stiffness: float,
    rng: np.random.Generator,
    **options: Any,
) -> Chains:
    """A chain of `length` from each start, reduced to `draws` that are inside."""
    batch, traces = thread_count() if target.threaded else 1, []
    options |= {"chains": 1, "cores": 1, "progress_bar": False, "return_raw_trace": True}
    with single_threaded_blas():
        for first in progress(range(0, len(starts), batch), "Sampling"):
            models = [target.nutpie_model(x, stiffness) for x in starts[first : first + batch]]
            running = [
                nutpie.sample(
                    model, draws=length, seed=int(rng.integers(1, 2**31)), blocking=False, **options
                )
                for model in models
            ]
            traces += [chain.wait().get_arrow_trace() for chain in running]

    def column(table: Any, name: str) -> np.ndarray:
        return np.array(table.column(name).to_pylist()[-length:])

    points = np.array([column(values, "point") for (values,), _ in traces])
    statistics = {
        name: np.array([column(stats, key) for _, (stats,) in traces])
        for key, name in _STATISTICS.items()
    }
    return _filtered("nuts", target, points, statistics, draws)


def run_smc(
    target: Target, chains: int, draws: int, size: int, moves: float, rng: np.random.Generator
) -> Chains:
    """Independent populations of `size`, each reduced to `draws` that are inside."""
    populations = [
        temper(target.log_weight, target.population(size, rng), rng, moves).unit[-1]
        for _ in progress(range(chains), "Tempering")
    ]
    points = np.array([target.points(rng.permutation(unit)) for unit in populations])
    return _filtered("smc", target, points, {"diverging": np.zeros((chains, size), bool)}, draws)


def _filtered(
    sampler: str, target: Target, points: Floats, statistics: dict[str, np.ndarray], draws: int
) -> Chains:
    """Evenly spaced visits of each chain to the space: a Markov chain for the restricted law."""
    flat = points.reshape(-1, points.shape[-1])
    description = target.describe(flat)
    inside = target.inside(description.values).reshape(points.shape[:2])
    count = min(draws, inside.sum(axis=1).min())
    chosen = np.array(
        [
            chain * len(row) + np.flatnonzero(row)[:: max(row.sum() // draws, 1)][:count]
            for chain, row in enumerate(inside)
        ]
    )
    return Chains(
        sampler,
        flat[chosen],
        Description(*({k: v[chosen] for k, v in group.items()} for group in description)),
        {name: values.ravel()[chosen] for name, values in statistics.items()},
        float(inside.mean()),
        float(statistics["diverging"].mean()),
    )
