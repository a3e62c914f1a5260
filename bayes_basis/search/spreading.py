"""From a few points inside a region to uniform points all over their part of it."""

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.search.mixture import StudentMixture
from bayes_basis.search.moves import move, resample
from bayes_basis.search.populations import Descent, Score, inside

_PROPOSALS = 8  # for each point that is wanted, as many of them fall outside
_UNCAPPED = 0.95
_MAX_ROUNDS = 30  # each can about double the points' spread
_GROWTH = 1.1  # in the volume over three rounds, below which proposals have reached the edge
_LEAST_MISSED = 0.5  # of the known points, which may also stray into the tips of a region


def completed(found: Descent, score: Score, hints: Floats, rng: np.random.Generator) -> Descent:
    """`found`, together with the part of the region around the `hints`, if it missed that."""
    known = hints[score(hints, 1.0) <= 1]
    if not len(known) or (found.volume and _covers(found.unit, known, rng)):
        return found
    if (other := spread(score, known, len(found.unit), rng)) is None:
        return found
    if not found.volume or _covers(other.unit, found.unit, rng):
        return other
    volumes, n = np.array([found.volume, other.volume]), len(found.unit)
    chosen = rng.permutation(resample(np.repeat(volumes, n), n, rng))
    unit, scores = np.vstack([found.unit, other.unit]), np.append(found.scores, other.scores)
    variance = (volumes / volumes.sum()) ** 2 @ [found.relative_variance, other.relative_variance]
    return Descent(unit[chosen], scores[chosen], volumes.sum(), variance, found.mixed)


def _covers(sample: Floats, points: Floats, rng: np.random.Generator) -> bool:
    """Whether most of the `points` are no further out than some of the `sample` are."""
    mixture = StudentMixture.fit(sample, rng)
    # The margin is a fall in log density that allows for points which the fit never saw.
    edge = mixture.log_density(sample).min() - sample.shape[1]
    return bool(np.mean(mixture.log_density(points) < edge) < _LEAST_MISSED)


def spread(score: Score, known: Floats, n: int, rng: np.random.Generator) -> Descent | None:
    """`n` uniform points and the volume, by importance sampling that widens from `known` points.

    None if there are too few of those to give a shape.
    """
    unit, volumes = known, [0.0, 0.0]
    for _ in range(_MAX_ROUNDS):
        if len(np.unique(unit, axis=0)) <= unit.shape[1] + 1:
            return None
        mixture = StudentMixture.fit(unit, rng).widened()
        points = mixture.draw(_PROPOSALS * n, rng)
        points = points[np.all((points > 0) & (points < 1), axis=1)]
        if not len(points := points[score(points, 1.0) <= 1]):
            return None
        weights = np.exp(-mixture.log_density(points))
        volumes.append(weights.sum() / (_PROPOSALS * n))
        # In many dimensions one weight would take all. The moves make up for capping them.
        unit = points[resample(weights.clip(max=np.quantile(weights, _UNCAPPED)), n, rng)]
        unit, scores = move(unit, np.zeros(n), lambda u: score(u, 1.0), inside, rng, 2)
        if max(volumes[-3:]) < _GROWTH * min(volumes[-3:]):
            break
    variance = np.sum((weights / weights.sum()) ** 2) - 1 / (_PROPOSALS * n)
    return Descent(unit, scores, float(volumes[-1]), float(variance))
