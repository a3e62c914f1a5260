"""Global search with a population: into tiny regions by levels, and to a posterior by tempering.

Points live in the prior's unit cube, where the prior is uniform.
"""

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


class Tempered(NamedTuple):
    """Populations from the prior (first) to the posterior (last).

    Stage t follows prior × likelihood^powers[t], whose log mass is log_evidence[t].
    """

    unit: Floats  # (stages, n, d)
    log_likelihood: Floats  # (stages, n)
    powers: Floats
    log_evidence: Floats

    def pooled(self) -> tuple[Floats, Floats]:
        """All the points, with log weights that make them one sample of the prior.

        Unlike a plain sample, it resolves every scale down to the posterior's.
        """
        densities = np.outer(self.powers, self.log_likelihood) - self.log_evidence[:, None]
        log_weights = -logsumexp(densities, axis=0) - np.log(self.unit.shape[1])
        return self.unit.reshape(-1, self.unit.shape[-1]), log_weights


def temper(
    log_likelihood: Evaluate, unit: Floats, rng: np.random.Generator, moves: float = 3
) -> Tempered:
    """Sequential Monte Carlo from `unit`, a prior sample at which the likelihood is finite.

    The likelihood may be zero elsewhere, which restricts the prior.
    """
    stages = [(unit, log_likelihood(unit), 0.0, 0.0)]
    while stages[-1][2] < 1:
        unit, values, power, log_evidence = stages[-1]
        gaps = values - values.max()
        step = _next_step(gaps, 1 - power) if len(stages) < _MAX_STAGES else 1 - power
        weights = np.exp(step * gaps)
        log_evidence += step * values.max() + np.log(weights.mean())
        power = 1.0 if step == 1 - power else power + step
        chosen = resample(weights, len(unit), rng)
        target = partial(np.multiply, power)
        moved = move(unit[chosen], values[chosen], log_likelihood, target, rng, moves)
        stages.append((*moved, power, log_evidence))
    return Tempered(*(np.array(part) for part in zip(*stages, strict=True)))


def _next_step(gaps: Floats, remaining: float) -> float:
    def surplus(log_step: float) -> float:
        weights = np.exp(np.exp(log_step) * gaps)
        return float(weights.mean() ** 2 / np.mean(weights**2) - _EFFECTIVE)

    if surplus(np.log(remaining)) >= 0:
        return remaining
    return float(np.exp(brentq(surplus, -200, np.log(remaining), xtol=0.01)))
