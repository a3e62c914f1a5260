"""A part of the prior's unit cube: its volume, and uniform points inside it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_basis._progress import progress
from bayes_basis._types import Floats
from bayes_basis.search.cube import EDGE, fill_cube
from bayes_basis.search.moves import move, resample
from bayes_basis.search.populations import Score, descend, inside

_FIRST_BATCH, _LAST_BATCH = 2**13, 2**16
_ENOUGH_HITS, _FEWEST_HITS = 400, 100
_POPULATIONS, _POPULATION = 4, 1500
_REJECTION_BUDGET = 1e6  # evaluations, about what Markov moves cost, or 200 for each point wanted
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
    seed
        Fixes the volume estimate.
    """

    score: Score
    n_dimensions: int
    seed: int

    @property
    def volume(self) -> Volume:
        return self._survey[0]

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """Uniform points: exact by rejection where that is affordable, else by Markov moves."""
        if n / self._fraction() <= max(_REJECTION_BUDGET, 200 * n):
            return self._by_rejection(n, rng)
        size = max(n, _POPULATION)
        # Enough moves that no two copies of a point are left together.
        return self._multiplied(size, 10 + np.log(size), rng)[:n]

    def population(self, n: int, rng: np.random.Generator) -> Floats:
        """Uniform points that need not be independent, to start a search or to draw a figure.

        Where rejection is dear, they are those that measuring the volume turned up.
        """
        if self._fraction() >= _EASY:
            return self._by_rejection(n, rng)
        found = self._survey[1]
        return rng.permutation(found)[:n] if len(found) >= n else self._multiplied(n, 2, rng)

    def _fraction(self) -> float:
        if not self.volume.fraction:
            raise ValueError(
                "The NROY space is empty, or too small to find, so there are no points to give. "
                "Increase the discrepancy, or widen the priors."
            )
        return self.volume.fraction

    def _by_rejection(self, n: int, rng: np.random.Generator) -> Floats:
        found, count = [], 0
        while count < n:
            size = int(np.clip(1.1 * (n - count) / self.volume.fraction, 256, _LAST_BATCH))
            unit = rng.random((size, self.n_dimensions)).clip(EDGE)
            found.append(unit[self.score(unit, 1.0) <= 1])
            count += len(found[-1])
        return np.vstack(found)[:n]

    def _multiplied(self, n: int, moves: float, rng: np.random.Generator) -> Floats:
        """Markov moves part copies of the known points, and keep them uniform."""
        found = self._survey[1]
        unit = rng.permutation(found)[resample(np.ones(len(found)), n, rng)]
        unit, _ = move(unit, np.zeros(n), lambda u: self.score(u, 1.0), inside, rng, moves)
        return rng.permutation(unit)

    @cached_property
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

        runs = [
            descend(self.score, fill_cube(_POPULATION, d, rng), rng)
            for _ in progress(range(_POPULATIONS), "Searching NROY space")
        ]
        volumes = np.array([run.volume for run in runs])
        if not volumes.any():
            return Volume(len(hits) / tried, np.sqrt(len(hits)) / tried), hits
        # Independent runs show errors that the formula misses, but four of them can agree by luck.
        formula = np.mean([run.volume**2 * run.relative_variance for run in runs])
        error = np.sqrt(max(volumes.var(ddof=1), formula) / len(runs))
        unit = np.vstack([run.unit for run in runs])
        chosen = resample(np.repeat(volumes, _POPULATION), len(unit), rng)
        return Volume(float(volumes.mean()), float(error)), unit[chosen]
