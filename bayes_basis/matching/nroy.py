"""The space that is not ruled out yet."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_basis._progress import progress
from bayes_basis._types import Bools, Floats, Seed
from bayes_basis.data import Observations, ParameterSpace
from bayes_basis.data.space import Points
from bayes_basis.emulator import FieldEmulator
from bayes_basis.emulator.prediction import check_count
from bayes_basis.matching.region import Region, Volume
from bayes_basis.matching.search import fill_cube
from bayes_basis.matching.wave import Wave

_CHUNK = 2**16  # points converted at a time


@dataclass(frozen=True, eq=False)
class NROY:
    """The parameter values that every wave so far has kept. See `history_match`.

    Attributes
    ----------
    waves
        In order.
    seed
        Fixes the estimate of the volume.
    """

    waves: tuple[Wave, ...]
    seed: int

    @property
    def emulator(self) -> FieldEmulator:
        """This wave's emulator."""
        return self.waves[-1].emulator

    @property
    def observations(self) -> Observations:
        """This wave's observations."""
        return self.waves[-1].observations

    @property
    def space(self) -> ParameterSpace:
        """The parameters and their priors."""
        return self.emulator.ensemble.space

    @property
    def threshold(self) -> float:
        """The largest `implausibility` that this wave keeps."""
        return self.waves[-1].threshold

    @property
    def volume(self) -> Volume:
        """`fraction`, with its standard error."""
        return self.region.volume

    @property
    def fraction(self) -> float:
        """The share of the prior's mass that is left."""
        return self.volume.fraction

    def implausibility(self, points: Points) -> Floats:
        """This wave's full-field I(x). Only inside the earlier waves' space does it mean much."""
        return self._in_chunks(self.waves[-1].implausibility, points, float)

    def contains(self, points: Points) -> Bools:
        """Whether each point is in the priors' support and kept by every wave."""
        return self._in_chunks(
            lambda values: self.space.supports(values) & (self.score(values, 1.0) <= 1),
            points,
            bool,
        )

    def explain(self, points: Points) -> pd.DataFrame:
        """The first `wave` that ruled out each point, and the `field` that it matched worst.

        Both are missing for points that are kept. Wave 0 is the prior's support.
        """
        values = self.space.values(points, controls=False)
        numbers = np.where(self.space.supports(values), np.nan, 0)
        fields = np.full(len(values), None)
        for number, wave in enumerate(self.waves, 1):
            own = self._for_wave(wave, values)
            out = np.isnan(numbers) & (wave.score(own, 1.0) > 1)
            if out.any():
                numbers[out], fields[out] = number, wave.field_scores(own[out]).idxmax(axis=1)
        index = points.index if isinstance(points, pd.DataFrame) else None
        return pd.DataFrame({"wave": pd.array(numbers, "Int64"), "field": fields}, index)

    def sample(self, n: int, *, random_seed: Seed = None) -> pd.DataFrame:
        """Points from the prior, restricted to this space."""
        check_count("n", n)
        unit = self.region.sample(n, np.random.default_rng(random_seed))
        return self.space.frame(self.space.from_unit(unit))

    def up_to(self, wave: int) -> "NROY":
        """The space as it was after that wave, counting from 1."""
        if not 1 <= wave <= len(self.waves):
            raise ValueError(f"Expected a wave from 1 to {len(self.waves)}, but got {wave}.")
        return self if wave == len(self.waves) else NROY(self.waves[:wave], self.seed)

    @cached_property
    def region(self) -> Region:
        """The space in the prior's unit cube."""
        return Region(self.score_unit, len(self.space.names), self.seed)

    def score(self, values: Floats, limit: float = np.inf) -> Floats:
        """The largest `Wave.score`, which is at most 1 inside."""
        scores = self.waves[0].score(self._for_wave(self.waves[0], values), limit)
        for wave in self.waves[1:]:
            live = scores <= limit
            later = wave.score(self._for_wave(wave, values[live]), limit)
            scores[live] = np.maximum(scores[live], later)
        return scores

    def score_unit(self, unit: Floats, limit: float = np.inf) -> Floats:
        """`score` at prior quantiles."""
        return self.score(self.space.from_unit(unit), limit)

    def _for_wave(self, wave: Wave, values: Floats) -> Floats:
        return reorder(values, self.space, wave.emulator.ensemble.space)

    def _in_chunks(
        self, function: Callable[[Floats], np.ndarray], points: Points, dtype: type
    ) -> np.ndarray:
        if not isinstance(points, pd.DataFrame) or len(points) <= _CHUNK:
            return function(self.space.values(points, controls=False))
        result: np.ndarray = np.empty(len(points), dtype)
        for start in progress(range(0, len(points), _CHUNK), "Screening"):
            part = slice(start, start + _CHUNK)
            result[part] = function(self.space.values(points.iloc[part], controls=False))
        return result


def reorder(values: Floats, source: ParameterSpace, target: ParameterSpace) -> Floats:
    """Columns in the order of `target`, as waves may list their parameters differently."""
    if source.names == target.names:
        return values
    return values[:, [source.names.index(name) for name in target.names]]


def prior_population(
    space: ParameterSpace, within: NROY | None, n: int, rng: np.random.Generator
) -> tuple[Floats, Callable[[Floats], Bools]]:
    """A sample of the prior restricted to `within`, and its membership test, in the unit cube."""
    if within is None:
        return fill_cube(n, len(space.names), rng), lambda unit: np.ones(len(unit), bool)
    return (
        reorder(within.region.sample(n, rng), within.space, space),
        lambda unit: within.score_unit(reorder(unit, space, within.space), 1.0) <= 1,
    )
