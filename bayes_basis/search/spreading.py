"""From a few points inside a region to uniform points all over their part of it."""

from dataclasses import dataclass, field

import numpy as np

from bayes_basis._types import Bools, Floats
from bayes_basis.search.mixture import StudentMixture
from bayes_basis.search.moves import move, resample
from bayes_basis.search.populations import Descent, Score, inside

_PROPOSALS = 8  # for each point that is wanted, as many of them fall outside
_UNCAPPED = 0.95
_MAX_ROUNDS = 30  # each can about double the points' spread
_GROWTH = (
    0.1  # in the log of the points' extent over a few rounds, below which they fill their part
)
_SHORT = 0.01  # the relative variance of a descent of four stages, which seldom goes astray
_FEW = 10  # dimensions, beyond which importance sampling is no better than a descent
_LEAST_MISSED = 0.5  # of the known points, which may also stray into the tips of a region


@dataclass(frozen=True, eq=False)
class Growth:
    """Follows a population that spreads. Slow growth takes more `rounds` to show."""

    rounds: int = 2
    _extents: list[float] = field(default_factory=list)

    def has_ended(self, unit: Floats) -> bool:
        """Whether these points reach no further than those of `rounds` ago, or time is up."""
        extents = self._extents
        extents.append(np.linalg.slogdet(np.atleast_2d(np.cov(unit.T)))[1] / 2)
        stalled = len(extents) > self.rounds and extents[-1] < extents[-1 - self.rounds] + _GROWTH
        return stalled or len(extents) == _MAX_ROUNDS


def completed(found: Descent, score: Score, hints: Floats, rng: np.random.Generator) -> Descent:
    """`found`, with the part of the region around the `hints` measured afresh where that is better.

    A descent may miss that part, or come on it late and by luck, which misjudges its size.
    """
    known, n = hints[score(hints, 1.0) <= 1], len(found.unit)
    if not len(known):
        return found
    reached = bool(found.volume) and _beyond(found.unit, known, rng).mean() < _LEAST_MISSED
    if reached and (found.relative_variance < _SHORT or known.shape[1] > _FEW):
        return found
    other = spread(score, known, n, rng)
    if other is None or (reached and other.relative_variance > found.relative_variance):
        return found
    if not found.volume or not (rest := _beyond(other.unit, found.unit, rng)).any():
        return other
    weights = np.append(found.volume * rest, np.full(n, other.volume)) / n
    chosen, volume = rng.permutation(resample(weights, n, rng)), weights.sum()
    unit, scores = np.vstack([found.unit, other.unit]), np.append(found.scores, other.scores)
    share = other.volume / volume
    variance = (1 - share) ** 2 * found.relative_variance + share**2 * other.relative_variance
    return Descent(unit[chosen], scores[chosen], volume, variance, found.mixed)


def _beyond(sample: Floats, points: Floats, rng: np.random.Generator) -> Bools:
    """Which `points` are further out than any of the `sample`."""
    mixture = StudentMixture.fit(sample, rng)
    # The margin is a fall in log density that allows for points which the fit never saw.
    edge = mixture.log_density(sample).min() - sample.shape[1]
    return np.asarray(mixture.log_density(points) < edge)


def spread(score: Score, known: Floats, n: int, rng: np.random.Generator) -> Descent | None:
    """`n` uniform points and the volume, by importance sampling that widens from `known` points.

    None if there are too few of those to give a shape.
    """
    unit, growth = known, Growth()
    while True:
        if len(np.unique(unit, axis=0)) <= unit.shape[1] + 1:
            return None
        mixture = StudentMixture.fit(unit, rng).widened()
        points = mixture.draw(_PROPOSALS * n, rng)
        points = points[np.all((points > 0) & (points < 1), axis=1)]
        if not len(points := points[score(points, 1.0) <= 1]):
            return None
        weights = np.exp(-mixture.log_density(points))
        # In many dimensions one weight would take all. The moves make up for capping them.
        unit = points[resample(weights.clip(max=np.quantile(weights, _UNCAPPED)), n, rng)]
        unit, scores = move(unit, np.zeros(n), lambda u: score(u, 1.0), inside, rng, 2)
        # The volume itself is too noisy to show when it has stopped growing.
        if growth.has_ended(unit):
            break
    variance = np.sum((weights / weights.sum()) ** 2) - 1 / (_PROPOSALS * n)
    return Descent(unit, scores, float(weights.sum() / (_PROPOSALS * n)), float(variance))
