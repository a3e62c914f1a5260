"""Draws from a target, by NUTS or by tempering, cut down to those inside the NROY space."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import nutpie

from bayes_basis._batches import slices
from bayes_basis._convergence import Convergence
from bayes_basis._progress import progress
from bayes_basis._threads import single_threaded_blas, thread_count
from bayes_basis._types import Floats
from bayes_basis.inference.targets import Description, Target
from bayes_basis.search.moves import resample
from bayes_basis.search.populations import temper

MIN_EFFICIENCY = 0.5
_FEWEST_VISITS = 0.75  # for each draw; a few repeats cost less than running the chains again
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
    efficiency
        The share of the draws inside that is effective under their importance weights.
    """

    sampler: str
    points: Floats
    description: Description
    statistics: dict[str, np.ndarray]
    kept: float
    divergent: float
    efficiency: float

    @cached_property
    def convergence(self) -> Convergence:
        """Of the values as users get them. Steps that were left out must not diverge either."""
        chains, draws, size = self.points.shape
        if not draws:
            return Convergence(np.inf, 0.0, self.divergent)
        values = [each.reshape(chains, draws, -1) for each in self.description.values.values()]
        divergent = max(self.divergent, float(self.statistics["diverging"].mean()))
        table = np.concatenate(values, axis=-1)
        moving = np.ptp(table, axis=(0, 1)) > 0  # a correlation matrix has constant entries
        found = Convergence.of(table[..., moving] if moving.any() else table, divergent)
        if self.sampler == "nuts":
            return found
        distinct = len(np.unique(self.points.reshape(-1, size), axis=0))
        return found._replace(ess=min(found.ess, distinct))

    def faults(self, draws: int) -> list[str]:
        """What stops these from being `draws` trustworthy draws in each chain."""
        checks = {
            f"only {self.kept:.0%} of draws were in the NROY space": self.points.shape[1] < draws,
            "the importance weights are uneven": self.efficiency < MIN_EFFICIENCY,
        }
        own = [fault for fault, failed in checks.items() if failed]
        return own + self.convergence.faults(len(self.points) * draws)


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
    at_once, traces = thread_count() if target.threaded else 1, []
    options |= {"chains": 1, "cores": 1, "progress_bar": False, "return_raw_trace": True}
    with single_threaded_blas():
        for batch in progress(slices(len(starts), at_once), "Sampling"):
            models = [target.nutpie_model(x, stiffness) for x in starts[batch]]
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
    followed = np.array([column(stats, "logp") for _, (stats,) in traces])
    return _resampled("nuts", target, points, statistics, draws, rng, followed)


def run_smc(
    target: Target, chains: int, draws: int, size: int, moves: float, rng: np.random.Generator
) -> Chains:
    """Independent populations of `size`, each reduced to `draws` that are inside."""
    populations = [
        temper(target.log_weight, target.population(size, rng), rng, moves).unit[-1]
        for _ in progress(range(chains), "Tempering")
    ]
    points = np.array([target.points(rng.permutation(unit)) for unit in populations])
    statistics = {"diverging": np.zeros((chains, size), bool)}
    return _resampled("smc", target, points, statistics, draws, rng)


def _resampled(
    sampler: str,
    target: Target,
    points: Floats,
    statistics: dict[str, np.ndarray],
    draws: int,
    rng: np.random.Generator,
    followed: Floats | None = None,
) -> Chains:
    """Each chain's visits to the space, evenly spaced by weight: a chain for the restricted law."""
    flat = points.reshape(-1, points.shape[-1])
    description = target.describe(flat)
    inside = description.inside
    ratios = 0.0 if followed is None else target.log_ratio(flat, description, followed.ravel())
    logs = np.where(inside, ratios, -np.inf).reshape(points.shape[:2])
    visits = np.isfinite(logs).sum(axis=1).min()
    count = draws if visits >= _FEWEST_VISITS * draws else visits
    chosen, efficiency = np.empty((len(points), 0), np.intp), 1.0
    if count:
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        chosen = np.array([k * len(w) + resample(w, count, rng) for k, w in enumerate(weights)])
        effective = weights.sum(axis=1) ** 2 / np.sum(weights**2, axis=1)
        efficiency = float(effective.sum() / inside.sum())
    return Chains(
        sampler,
        flat[chosen],
        description.take(chosen),
        {name: values.ravel()[chosen] for name, values in statistics.items()},
        float(inside.mean()),
        float(statistics["diverging"].mean()),
        efficiency,
    )
