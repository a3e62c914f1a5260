"""Which sampler to use: the cheapest whose draws pass their checks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.stats import ks_2samp

from bayes_basis._types import Floats
from bayes_basis.inference.samplers.chains import Chains, Effort
from bayes_basis.inference.samplers.independent import independent_chains
from bayes_basis.inference.samplers.nuts import nuts_chains
from bayes_basis.inference.samplers.target import Target
from bayes_basis.inference.samplers.walkers import Walkers

_MAX_SEARCHED = 30  # dimensions of a user's model in which walkers can be trusted to weigh modes


def draw(target: Target, effort: Effort, rng: np.random.Generator, *, nuts: bool = False) -> Chains:
    """The first chains without faults and with few repeats, or else the best that there were.

    With `nuts`, NUTS is tried last, as one point at a time costs far more than a batch. A user's
    model with many variables goes straight to it.
    """
    best = None
    for chains in _attempts(target, effort, rng, nuts and target.has_gradient):
        if chains.is_smooth and not chains.faults:
            return chains
        if best is None or not chains.faults or best.faults:
            best = chains
    assert best is not None
    return best


def _attempts(
    target: Target, effort: Effort, rng: np.random.Generator, nuts: bool
) -> Iterator[Chains]:
    if nuts and target.size > _MAX_SEARCHED:
        points = target.start(rng)[0]
        densities = target.restricted(points)
        yield from nuts_chains(target, points[densities >= np.median(densities)], effort, rng)
        return
    walkers = Walkers.settled(target, rng)
    yield from independent_chains(walkers, effort)
    yield from walkers.chains(effort)
    for chains in nuts_chains(target, walkers.points, effort, rng) if nuts else ():
        if not chains.doubts and _misses(chains.flat, walkers.points):
            yield replace(chains, doubts=("the chains miss mass that the search found",))
            break
        yield chains


def _misses(draws: Floats, population: Floats) -> bool:
    """Whether the walkers, rough as they are, disagree with the chains about some marginal."""
    low, high = draws.min(axis=0), draws.max(axis=0)
    apart = (population < low - (high - low) / 8) | (population > high + (high - low) / 8)
    distance = ks_2samp(draws, population, method="asymp").statistic.max()
    return bool(apart.any(axis=1).mean() > 0.01 or distance > 0.15 + 2 / np.sqrt(len(draws)))
