"""Global search with a population: into tiny regions and to a posterior, both by tempering.

Points live in the prior's unit cube, where the prior is uniform.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from bayes_basis._progress import progress
from bayes_basis._types import Floats
from bayes_basis.search.moves import Evaluate, Tuning, move, resample

SMALLEST_VOLUME = 1e-150
_INSIDE = 0.3  # share of a population inside, from which the rest can just be dropped
_UNLIKELY = 8.0  # a fall in log density beyond the worst point, at which a score may stop
_MIXED = 0.5  # long moves in a stage, below which copies of a point mostly stay together
_STIFFEST = 10.0  # rise in log density across the better points, where their scores are tied
_EFFECTIVE = 0.4  # share of effective points kept at each temperature
_MOVES_ON_THE_WAY = 3  # more are of use only at the last temperature
_MAX_STAGES = 300


class Score(Protocol):
    """Maps points to scores, which are at most 1 inside. Above `stop` a lower bound will do."""

    def __call__(self, unit: Floats, /, stop: float) -> Floats: ...


class Descent(NamedTuple):
    """Where a descent ended. If it found no point inside, `volume` is 0.

    It is `mixed` if every stage renewed the points, so that its own unevenness is small.
    """

    unit: Floats
    scores: Floats
    volume: float
    relative_variance: float
    mixed: bool = True


def inside(scores: Floats) -> Floats:
    """The log density of the uniform distribution on {score ≤ 1}."""
    return np.where(scores <= 1, 0.0, -np.inf)


def descend(score: Score, unit: Floats, rng: np.random.Generator, moves: float = 2) -> Descent:
    """Uniform points in {score ≤ 1} and its volume, from points that are uniform around it.

    The population follows exp(−stiffness × the excess of score² over 1), ever stiffer. Unlike a
    hard level, that has a rounded shape that proposals fit, and shrinks faster in many dimensions.
    """
    n, scores, tuning = len(unit), score(unit, np.inf), Tuning()
    volume, variance, stiffness = 1.0, 0.0, 0.0
    for _ in progress(iter(range(_MAX_STAGES)), "Narrowing"):
        excess = _excess(scores)
        if not excess.any() and not stiffness:
            return Descent(unit, scores, volume, variance)
        if not (finite := excess[np.isfinite(excess)]).size:
            break
        least, middle = finite.min(), np.quantile(finite, _INSIDE, method="lower")
        gathered = middle - least < 0.02 * least and (volume < 1e-4 or finite.max() == least)
        if gathered or volume < SMALLEST_VOLUME:
            break  # at a minimum that lies outside
        if last := middle == 0:
            weights, stop, target = (scores <= 1).astype(float), 1.0, inside
        else:
            rise = next_rise(least - excess, _STIFFEST / (middle - least + 1e-3 * least))
            weights, stiffness = np.exp(rise * (least - excess)), stiffness + rise
            volume *= np.exp(-rise * least)
        volume *= weights.mean()
        variance += (np.mean(weights**2) / weights.mean() ** 2 - 1) / n
        chosen = resample(weights, n, rng)
        if not last:
            stop = np.sqrt(1 + excess[chosen].max() + _UNLIKELY / stiffness)
            target = partial(_soft, stiffness=stiffness, stop=stop)
        evaluate = partial(score, stop=stop)
        unit, scores = move(unit[chosen], scores[chosen], evaluate, target, rng, moves, tuning)
        if last:
            return Descent(unit, scores, volume, variance, tuning.least_moves > _MIXED)
    return Descent(unit, scores, 0.0, 0.0)


def _excess(scores: Floats) -> Floats:
    """Of the square, since a score that grows like a distance would give too sharp a peak."""
    return np.asarray(scores.clip(1) ** 2 - 1)


def _soft(scores: Floats, stiffness: float, stop: float) -> Floats:
    return np.where(scores <= stop, -stiffness * _excess(scores), -np.inf)


def next_rise(gaps: Floats, most: float) -> float:
    """The r, up to `most`, at which weights exp(r × gaps) leave enough points effective.

    The largest of the `gaps` is 0. Those that are −∞ are not counted.
    """
    gaps = gaps[np.isfinite(gaps)]

    def surplus(log_rise: float) -> float:
        weights = np.exp(np.exp(log_rise) * gaps)
        return float(weights.mean() ** 2 / np.mean(weights**2) - _EFFECTIVE)

    if surplus(np.log(most)) >= 0:
        return most
    return float(np.exp(brentq(surplus, -700, np.log(most), xtol=0.01)))


type Soften = Callable[[Floats, float], Floats]
"""From what was evaluated at some points, their log density at a strength from 0 to 1.

At 0 it is that of the starting points, and at 1 the log likelihood.
"""


def to_the_power(log_likelihood: Floats, strength: float) -> Floats:
    """The usual way to soften a likelihood."""
    return strength * log_likelihood if strength else np.zeros(len(log_likelihood))


class Tempered(NamedTuple):
    """Populations from the prior (first) to the posterior (last).

    Stage t follows prior × the likelihood at `strengths[t]`, whose log mass is `log_evidence[t]`.
    """

    unit: Floats  # (stages, n, d)
    values: Floats  # what was evaluated, (stages, n, ...)
    strengths: Floats
    log_evidence: Floats
    soften: Soften

    def pooled(self, most: int) -> tuple[Floats, Floats]:
        """The values at about `most` points, with log weights that make them a sample of the prior.

        Unlike a plain sample, it resolves every scale down to the posterior's.
        """
        stages, n = self.unit.shape[:2]
        values = np.concatenate(self.values[:, :: -(-stages * n // most)])
        densities = [self.soften(values, strength) for strength in self.strengths]
        log_weights = -logsumexp(np.array(densities) - self.log_evidence[:, None], axis=0)
        return values, log_weights - np.log(len(values) / stages)


def temper(
    evaluate: Evaluate,
    unit: Floats,
    rng: np.random.Generator,
    moves: float = 3,
    soften: Soften = to_the_power,
) -> Tempered:
    """Sequential Monte Carlo from `unit`, a prior sample at which the likelihood is finite.

    The likelihood may be zero elsewhere, which restricts the prior. By default `evaluate` gives
    its logarithm.
    """
    stages, tuning = [(unit, evaluate(unit), 0.0, 0.0)], Tuning()
    while stages[-1][2] < 1:
        unit, values, strength, log_evidence = stages[-1]
        strength, logs = _next_stage(values, strength, soften, last=len(stages) == _MAX_STAGES)
        weights = np.exp(logs - logs.max())
        log_evidence += logs.max() + np.log(weights.mean())
        chosen = resample(weights, len(unit), rng)

        def target(values: Floats, strength: float = strength) -> Floats:
            return soften(values, strength)

        effort = moves if strength == 1 else min(moves, _MOVES_ON_THE_WAY)
        moved = move(unit[chosen], values[chosen], evaluate, target, rng, effort, tuning)
        stages.append((*moved, strength, log_evidence))
    units, evaluated, strengths, evidence = (np.array(part) for part in zip(*stages, strict=True))
    return Tempered(units, evaluated, strengths, evidence, soften)


def _next_stage(
    values: Floats, strength: float, soften: Soften, *, last: bool
) -> tuple[float, Floats]:
    """The strength at which enough points are still effective, and their log weights there."""
    now = soften(values, strength)

    def surplus(log_step: float) -> float:
        logs = soften(values, strength + np.exp(log_step)) - now
        if logs.max() == -np.inf:  # a wall that moves in has passed them all
            return -_EFFECTIVE
        weights = np.exp(logs - logs.max())
        return float(weights.mean() ** 2 / np.mean(weights**2) - _EFFECTIVE)

    high, found = np.log(1 - strength), 1.0
    if not last and surplus(high) < 0:
        low = min(np.log(strength) if strength else 0.0, high) - 2
        while surplus(low) < 0:
            low, high = 2 * low, low
        found = strength + float(np.exp(brentq(surplus, low, high, xtol=0.05)))
    return found, soften(values, found) - now
