"""Metropolis-Hastings chains with independent proposals, which can all be evaluated beforehand."""

from collections.abc import Iterator

import numpy as np

from bayes_basis._progress import progress
from bayes_basis._types import Floats
from bayes_basis.inference.samplers.chains import MAX_REPEATS, Chains, Effort
from bayes_basis.inference.samplers.target import Target
from bayes_basis.inference.samplers.walkers import Walkers

_MAX_THINNING = 16  # beyond this, local moves are the cheaper way to a fresh draw
_PILOT = 500  # proposals from which the thinning is foreseen
_LAZY_PASSES = 4  # after which the wall is so often met that all proposals are tested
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
    offered, offers = np.empty((effort.chains, 0, target.size)), np.empty((effort.chains, 0))
    starts, thinning = rng.choice(len(settled), effort.chains), 1
    while thinning <= _MAX_THINNING:
        for _ in progress(range(offers.shape[1] // effort.draws, thinning), "Sampling"):
            points = mixture.draw(count, rng)
            weights = np.fmax(target.log_density(points), -np.inf) - mixture.log_density(points)
            offered = np.hstack([offered, points.reshape(effort.chains, effort.draws, -1)])
            offers = np.hstack([offers, weights.reshape(effort.chains, -1)])
        if thinning == 1:
            pilot = np.where(target.allows(points[:_PILOT]), weights[:_PILOT], -np.inf)
            if (thinning := _thinning(settled, pilot)) > 1:
                continue
        paths = [
            _path(target, walkers.points[start], settled[start], own, logs, rng)
            for start, own, logs in zip(starts, offered, offers, strict=True)
        ]
        points, weights = (
            np.array(part)[:, thinning - 1 :: thinning] for part in zip(*paths, strict=True)
        )
        densities = weights.ravel() + mixture.log_density(points.reshape(count, -1))
        yield Chains("metropolis", target, points, densities=densities.reshape(weights.shape))
        thinning *= 2


def _path(
    target: Target,
    start: Floats,
    weight: float,
    offered: Floats,
    offers: Floats,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """One chain and its log weights. A proposal meets the wall only if the chain would go to it."""
    points, offers = np.vstack([start, offered]), np.append(weight, offers)
    luck, tested = rng.standard_exponential(len(offers)), np.arange(len(offers)) == 0
    for attempt in range(_LAZY_PASSES + 2):
        visits = _visits(offers, luck)
        doubtful = np.unique(visits) if attempt < _LAZY_PASSES else np.arange(len(offers))
        doubtful = doubtful[~tested[doubtful]]
        outside = doubtful[~target.allows(points[doubtful])] if len(doubtful) else doubtful
        if not len(outside):
            break
        offers[outside], tested[doubtful] = -np.inf, True
    return points[visits[1:]], offers[visits[1:]]


def _thinning(settled: Floats, offered: Floats) -> int:
    """The steps between draws that leave few repeats, from the log weights of both samples."""
    staying = 1 - np.exp(np.minimum(offered - settled[:, None], 0)).mean(axis=1)
    for steps in range(1, _MAX_THINNING + 1):
        repeats = staying**steps
        if repeats.mean() < 0.7 * MAX_REPEATS and np.mean(repeats > 0.9) < _MAX_STUCK:
            return steps
    return _MAX_THINNING + 1


def _visits(weights: Floats, luck: Floats) -> list[int]:
    """The point that the chain is at after each step, given log weights that begin with its own."""
    visits, place, current = [], 0, weights[0]
    for step, (weight, bonus) in enumerate(zip(weights.tolist(), luck.tolist(), strict=True)):
        if weight + bonus > current:
            current, place = weight, step
        visits.append(place)
    return visits
