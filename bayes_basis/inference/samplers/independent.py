"""Metropolis-Hastings chains with independent proposals, which can all be evaluated beforehand."""

from collections.abc import Iterator

import numpy as np

from bayes_basis._progress import progress
from bayes_basis._types import Floats
from bayes_basis.inference.samplers.chains import MAX_REPEATS, Chains, Effort
from bayes_basis.inference.samplers.walkers import Walkers

_MAX_THINNING = 48  # beyond this, local moves are the cheaper way to a fresh draw
_MAX_STUCK = 0.01  # share of the mass where a chain would stay for over ten draws


def independent_chains(walkers: Walkers, effort: Effort) -> Iterator[Chains]:
    """Ever longer chains from the walkers' mixture, or none if that fits the target too badly.

    Such chains cannot tell that they miss a place which the mixture seldom proposes. The walkers
    can, as they also move locally, so they decide how far to thin.
    """
    target, mixture, rng = walkers.target, walkers.mixture, walkers.rng
    count, settled = effort.chains * effort.draws, walkers.log_weights
    if walkers.acceptance < 1 / _MAX_THINNING:
        return
    proposals: list[Floats] = []
    weights: list[Floats] = []

    def propose(total: int) -> None:
        for _ in progress(range(len(proposals), total), "Sampling"):
            proposals.append(points := mixture.draw(count, rng))
            weights.append(target.restricted(points) - mixture.log_density(points))

    propose(1)
    thinning = _thinning(settled, weights[0])
    starts = rng.choice(len(settled), effort.chains)
    while thinning <= _MAX_THINNING:
        propose(thinning)
        offered = np.vstack(proposals).reshape(effort.chains, -1, target.size)
        offers = np.concatenate(weights).reshape(effort.chains, -1)
        points = [
            np.vstack([walkers.points[start], own])[_visits(settled[start], logs, rng)]
            for start, own, logs in zip(starts, offered, offers, strict=True)
        ]
        yield Chains("metropolis", target, np.array(points)[:, thinning - 1 :: thinning])
        thinning *= 2


def _thinning(settled: Floats, offered: Floats) -> int:
    """The steps between draws that leave few repeats, from the log weights of both samples."""
    staying = 1 - np.exp(np.minimum(offered[:1000] - settled[:, None], 0)).mean(axis=1)
    for steps in range(1, _MAX_THINNING + 1):
        repeats = staying**steps
        if repeats.mean() < 0.7 * MAX_REPEATS and np.mean(repeats > 0.9) < _MAX_STUCK:
            return steps
    return _MAX_THINNING + 1


def _visits(current: float, offered: Floats, rng: np.random.Generator) -> list[int]:
    """The proposal that the chain is at after each step, counted from 1. Its start is 0."""
    bars = offered + rng.standard_exponential(len(offered))
    visits, place = [], 0
    for step, (weight, bar) in enumerate(zip(offered.tolist(), bars.tolist(), strict=True), 1):
        if bar > current:
            current, place = weight, step
        visits.append(place)
    return visits
