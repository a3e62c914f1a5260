"""A part of the prior's unit cube: its volume, and uniform points inside it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_basis._progress import activity, progress
from bayes_basis._types import Floats
from bayes_basis.search.cube import EDGE, fill_cube
from bayes_basis.search.moves import move, resample
from bayes_basis.search.populations import Descent, Score, descend, inside
from bayes_basis.search.spreading import completed

_FIRST_BATCH, _LAST_BATCH = 2**13, 2**16
_ENOUGH_HITS, _FEWEST_HITS = 400, 100
_POPULATIONS, _POPULATION = 8, 600  # or 12 points for each dimension, if that is more
_REJECTION_BUDGET, _TRIALS_EACH = 2e5, 100  # evaluations: about what Markov moves cost
_SAMPLE_MOVES = 6  # after which a point is where it started one time in 400
_EASY = 0.04  # a share at which rejection costs no more than Markov moves


class Volume(NamedTuple):
    """A share of the prior's mass, with its Monte Carlo standard error."""

    fraction: float
    standard_error: float


@dataclass(frozen=True, eq=False)
class Region:
    """The points whose score is at most 1.

    Attributes
    ----------
    own
        The score, apart from the parent's.
    seed
        Fixes the volume estimate.
    parent
        A region that this one is a part of. Searches go on from where its own ended.
    hints
        Points of which some may be inside, for when a descent ends in the wrong basin.
    """

    own: Score
    n_dimensions: int
    seed: int
    parent: Region | None = None
    hints: Floats | None = None
    _descents: dict[int, Descent] = field(default_factory=dict, init=False, repr=False)

    def score(self, unit: Floats, /, stop: float) -> Floats:
        scores = self.own(unit, stop)
        if self.parent is not None and (live := scores <= stop).any():
            scores[live] = np.maximum(scores[live], self.parent.score(unit[live], stop))
        return scores

    @property
    def volume(self) -> Volume:
        return self._survey[0]

    @property
    def rough_volume(self) -> float:
        """The share of the cube, from one search where `volume` takes many."""
        return self._descent(0).volume or self.volume.fraction

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """Uniform points: exact by rejection where that is affordable, else by Markov moves."""
        share = self._descent(0).volume or self._fraction()
        if n / share <= max(_REJECTION_BUDGET, _TRIALS_EACH * n):
            return self._by_rejection(n, share, rng)
        count = -(-n // _POPULATION) if self._descent(0).mixed else _POPULATIONS
        runs = [self._descent(k) for k in range(min(count, _POPULATIONS))]
        unit = _pooled(runs, rng) if runs[0].volume else self._survey[1]
        unit = self._multiplied(unit, max(n, len(unit)), _SAMPLE_MOVES, rng)
        for _ in range(
            _SAMPLE_MOVES
        ):  # copies of a point are all but certain to have parted by now
            if len(np.unique(unit[:n], axis=0)) < n:
                unit = self._multiplied(unit, len(unit), 2, rng)
        return unit[:n]

    def population(self, n: int, rng: np.random.Generator) -> Floats:
        """Uniform points that need not be independent, to start a search or to draw a figure.

        Where rejection is dear, they are those that a search turned up.
        """
        unit, _, volume, *_ = self._descent(0)
        if not volume:
            volume, unit = self._fraction(), self._survey[1]
        if volume >= _EASY:
            return self._by_rejection(n, volume, rng)
        return rng.permutation(unit)[:n] if len(unit) >= n else self._multiplied(unit, n, 2, rng)

    def _fraction(self) -> float:
        if not self.volume.fraction:
            raise ValueError(
                "The NROY space is empty, or too small to find, so there are no points to give. "
                "Increase the discrepancy, or widen the priors."
            )
        return self.volume.fraction

    def _by_rejection(self, n: int, share: float, rng: np.random.Generator) -> Floats:
        found, count = [], 0
        while count < n:
            size = int(np.clip(1.1 * (n - count) / share, 256, _LAST_BATCH))
            unit = rng.random((size, self.n_dimensions)).clip(EDGE)
            found.append(unit[self.score(unit, 1.0) <= 1])
            count += len(found[-1])
        return np.vstack(found)[:n]

    def _multiplied(self, found: Floats, n: int, moves: float, rng: np.random.Generator) -> Floats:
        """Markov moves part copies of the known points, and keep them uniform."""
        unit = rng.permutation(found)[resample(np.ones(len(found)), n, rng)]
        unit, _ = move(unit, np.zeros(n), lambda u: self.score(u, 1.0), inside, rng, moves)
        return rng.permutation(unit)

    def _descent(self, number: int) -> Descent:
        """One of the independent searches for this region, with its share of the whole cube."""
        if number not in self._descents:
            d, earlier = self.n_dimensions, self.parent._descent(number) if self.parent else None
            rng = np.random.default_rng([self.seed, number, self._depth])
            if earlier is not None and earlier.volume:
                found = descend(self._within_parent, earlier.unit, rng)
                variance = found.relative_variance + earlier.relative_variance
                volume, mixed = found.volume * earlier.volume, found.mixed and earlier.mixed
                found = Descent(found.unit, found.scores, volume, variance, mixed)
            if earlier is None or not earlier.volume or not found.volume:
                found = descend(self.score, fill_cube(max(_POPULATION, 12 * d), d, rng), rng)
            if self.hints is not None and len(self.hints):
                found = completed(found, self.score, self.hints, rng)
            self._descents[number] = found
        return self._descents[number]

    @property
    def _depth(self) -> int:
        return self.parent._depth + 1 if self.parent else 0

    def _within_parent(self, unit: Floats, /, stop: float) -> Floats:
        assert self.parent is not None
        scores = self.own(unit, stop)
        live = np.flatnonzero(scores <= stop)
        scores[live[self.parent.score(unit[live], 1.0) > 1]] = np.inf
        return scores

    @cached_property
    @activity("Measuring the NROY space")
    def _survey(self) -> tuple[Volume, Floats]:
        rng, d = np.random.default_rng(self.seed), self.n_dimensions
        hits, tried, size = np.empty((0, d)), 0, _FIRST_BATCH
        while len(hits) < _ENOUGH_HITS and size <= _LAST_BATCH:
            unit = fill_cube(size, d, rng)
            hits = np.vstack([hits, unit[self.score(unit, 1.0) <= 1]])
            tried, size = tried + size, 2 * size
            if (len(hits) + 3) / tried * 2 * _LAST_BATCH < _FEWEST_HITS:
                break  # counting will not get there
        if len(hits) >= _FEWEST_HITS:
            share = len(hits) / tried
            return Volume(share, float(np.sqrt(share * (1 - share) / tried))), hits

        runs = [self._descent(k) for k in progress(range(_POPULATIONS), "Searching NROY space")]
        volumes = np.array([run.volume for run in runs])
        if not volumes.any():
            return Volume(len(hits) / tried, np.sqrt(len(hits)) / tried), hits
        # Independent runs show errors that the formula misses, but a few can agree by luck.
        formula = np.mean([run.volume**2 * run.relative_variance for run in runs])
        error = np.sqrt(max(volumes.var(ddof=1), formula) / len(runs))
        return Volume(float(volumes.mean()), float(error)), _pooled(runs, rng)


def _pooled(runs: list[Descent], rng: np.random.Generator) -> Floats:
    """The points of several searches, each search counting by the volume that it found."""
    unit = np.vstack([run.unit for run in runs])
    weights = np.concatenate([np.full(len(run.unit), run.volume) for run in runs])
    return unit[resample(weights, len(unit), rng)]
