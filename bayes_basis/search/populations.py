"""Global search with a population: into tiny regions by levels, and to a posterior by tempering.

Points live in the prior's unit cube, where the prior is uniform.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from bayes_basis._types import Floats
from bayes_basis.search.moves import Evaluate, move, resample

SMALLEST_VOLUME = 1e-150
_SURVIVORS = 0.3  # share kept at each level
_EFFECTIVE = 0.4  # share of effective points kept at each temperature
_MOVES_ON_THE_WAY = 3  # more are of use only at the last temperature
_MAX_STAGES = 300


class Score(Protocol):
    """Maps points to scores, which are at most 1 inside. Above `stop` a lower bound will do."""

    def __call__(self, unit: Floats, /, stop: float) -> Floats: ...


class Descent(NamedTuple):
    """Where subset simulation ended. If it found no point inside, `volume` is 0."""

    unit: Floats
    scores: Floats
    volume: float
    relative_variance: float


def inside(scores: Floats, level: float = 1.0) -> Floats:
    """The log density of the uniform distribution on {score ≤ level}."""
    return np.where(scores <= level, 0.0, -np.inf)


def descend(score: Score, unit: Floats, rng: np.random.Generator, moves: float = 2) -> Descent:
    """Uniform points in {score ≤ 1} and its volume, by subset simulation (Au and Beck 2001)."""
    n, scores = len(unit), score(unit, np.inf)
    volume, variance = 1.0, 0.0
    while volume > SMALLEST_VOLUME:
        level = max(float(np.quantile(scores, _SURVIVORS, method="lower")), 1.0)
        best, kept = scores.min(), scores <= level
        if level == 1 and kept.all():
            return Descent(unit, scores, volume, variance)
        if level > 1 and (kept.all() or (level - best < 0.02 * (best - 1) and volume < 1e-4)):
            break  # the population has gathered at a minimum that lies outside
        volume *= kept.mean()
        variance += (1 - kept.mean()) / kept.sum()
        chosen = resample(kept, n, rng)
        evaluate, target = partial(score, stop=level), partial(inside, level=level)
        unit, scores = move(unit[chosen], scores[chosen], evaluate, target, rng, moves)
        if level == 1:
            return Descent(unit, scores, volume, variance)
    return Descent(unit, scores, 0.0, 0.0)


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
    stages = [(unit, evaluate(unit), 0.0, 0.0)]
    while stages[-1][2] < 1:
        unit, values, strength, log_evidence = stages[-1]
        strength, logs = _next_stage(values, strength, soften, last=len(stages) == _MAX_STAGES)
        weights = np.exp(logs - logs.max())
        log_evidence += logs.max() + np.log(weights.mean())
        chosen = resample(weights, len(unit), rng)

        def target(values: Floats, strength: float = strength) -> Floats:
            return soften(values, strength)

        effort = moves if strength == 1 else min(moves, _MOVES_ON_THE_WAY)
        moved = move(unit[chosen], values[chosen], evaluate, target, rng, effort)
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
        weights = np.exp(logs - logs.max())
        return float(weights.mean() ** 2 / np.mean(weights**2) - _EFFECTIVE)

    high, found = np.log(1 - strength), 1.0
    if not last and surplus(high) < 0:
        low = min(np.log(strength) if strength else 0.0, high) - 2
        while surplus(low) < 0:
            low, high = 2 * low, low
        found = strength + float(np.exp(brentq(surplus, low, high, xtol=0.05)))
    return found, soften(values, found) - now
