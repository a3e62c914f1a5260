"""The space that is not ruled out yet."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayes_basis._batches import slices
from bayes_basis._display import Summary, count, names, percent, representations
from bayes_basis._messages import check_count
from bayes_basis._progress import progress
from bayes_basis._threads import stream_threads
from bayes_basis._types import Bools, Floats, Seed
from bayes_basis.data import Observations
from bayes_basis.emulators import FieldEmulator
from bayes_basis.matching.planning import Outlook, choose_runs, outlook
from bayes_basis.matching.remote import on_workers, without_fields
from bayes_basis.matching.wave import BasisWave, Wave
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.space import Points, fill_cube
from bayes_basis.search.populations import descend
from bayes_basis.search.region import Region, Volume

POPULATION = 512  # points in a search for the best fit
MAX_DESIGN = 1000
LARGE_FACTOR = 10.0  # on an emulator's variance
_CANDIDATES = 600
_CHUNK = 2**14  # points converted at a time


def _summary(nroy: "NROY") -> Summary:
    """The share that is left, and what each wave rested on."""
    share, error = nroy.volume
    rows, cautions = [], []
    for k, wave in enumerate(nroy.waves, 1):
        bound = getattr(wave, "bound", "per cell")
        rows.append([wave.emulator.ensemble.n_runs, str(bound), wave.threshold])
        if (factor := np.max(getattr(wave, "variance_factors", 1.0))) > LARGE_FACTOR:
            cautions.append(
                f"In wave {k} the emulator's variance had to be multiplied by up to {factor:,.0f}."
                " More runs in this space should sharpen the match."
            )
    waves = pd.RangeIndex(1, len(rows) + 1, name="wave")
    table = pd.DataFrame(rows, waves, ["runs", "bound", "threshold"]).rename_axis(
        index=None, columns="wave"
    )
    facts = {
        "share of the prior": f"{percent(share)} ± {percent(error)}",
        "parameters": names(nroy.space.names),
    }
    return Summary(f"NROY space after {count(len(rows), 'wave')}", facts, table, tuple(cautions))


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

    __repr__, _repr_html_ = representations(_summary)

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

    def implausibility(self, points: Points, *, client: Any = None) -> Floats:
        """This wave's full-field I(x). Only inside the earlier waves' space does it mean much.

        A `distributed.Client` shares the points among its workers.
        """
        return self._in_chunks(NROY._implausibility, points, client)

    def contains(self, points: Points, *, client: Any = None) -> Bools:
        """Whether each point is in the priors' support and kept by every wave.

        A `distributed.Client` shares the points among its workers.
        """
        return self._in_chunks(NROY._contains, points, client)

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

    def design(self, n: int, *, random_seed: Seed = None) -> pd.DataFrame:
        """Runs for the next wave, all inside this space.

        Half fill the space, and half fill the part that the likelihood favours. Within each, runs
        go where the emulator is least certain relative to the errors.
        """
        check_count("n", n)
        if n > MAX_DESIGN:
            raise ValueError(f"A design has at most {MAX_DESIGN} runs, but {n:,} were asked for.")
        rng, size = np.random.default_rng(random_seed), max(_CANDIDATES, 2 * n)
        unit, allowed = prior_population(self.space, self, size, rng)
        wave, match, pools = self.waves[-1], None, [slice(0, size)]
        if isinstance(wave, BasisWave):
            match = wave.match
            hopeful = match.misfit._replace(inflation=np.ones_like(match.misfit.inflation))
            favoured = replace(match, misfit=hopeful).search(unit, allowed, rng, moves=4).unit[-1]
            unit = np.vstack([unit, favoured])
            pools.append(slice(size, 2 * size))
        values = self.space.from_unit(unit)
        return self.space.frame(values[choose_runs(match, values, unit, (pools * n)[:n])])

    def outlook(self, *, random_seed: Seed = 0) -> Outlook:
        """Whether another wave is worth running: the emulator's variance here, against W."""
        wave, rng = self.waves[-1], np.random.default_rng(random_seed)
        if not isinstance(wave, BasisWave):
            raise TypeError("An outlook needs a wave from bb.history_match with a basis emulator.")
        values = self.space.from_unit(self.region.population(_CANDIDATES, rng))
        return outlook(wave.match, values, rng)

    def up_to(self, wave: int) -> "NROY":
        """The space as it was after that wave, counting from 1."""
        if not 1 <= wave <= len(self.waves):
            raise ValueError(f"Expected a wave from 1 to {len(self.waves)}, but got {wave}.")
        return self if wave == len(self.waves) else self._earlier.up_to(wave)

    @classmethod
    def after(cls, within: "NROY | None", wave: Wave, rng: np.random.Generator) -> "NROY":
        """The part of `within` that `wave` keeps. It remembers what is known of `within`."""
        if within is None:
            return cls((wave,), int(rng.integers(2**31)))
        nroy = cls((*within.waves, wave), within.seed)
        vars(nroy)["_earlier"] = within
        return nroy

    @cached_property
    def _earlier(self) -> "NROY":
        return NROY(self.waves[:-1], self.seed)

    @cached_property
    def region(self) -> Region:
        """The space in the prior's unit cube."""
        return Region(self.score_unit, len(self.space.names), self.seed)

    def score(self, values: Floats, limit: float = np.inf) -> Floats:
        """The largest `Wave.score`, which is at most 1 inside."""
        scores = self.wave_score(self.waves[0], values, limit)
        for wave in self.waves[1:]:
            live = scores <= limit
            scores[live] = np.maximum(scores[live], self.wave_score(wave, values[live], limit))
        return scores

    def wave_score(self, wave: Wave, values: Floats, limit: float = np.inf) -> Floats:
        """One wave's `Wave.score`, at values in the order of this space."""
        return wave.score(self._for_wave(wave, values), limit)

    def score_unit(self, unit: Floats, limit: float = np.inf) -> Floats:
        """`score` at prior quantiles."""
        return self.score(self.space.from_unit(unit), limit)

    def _for_wave(self, wave: Wave, values: Floats) -> Floats:
        return reorder(values, self.space, wave.emulator.ensemble.space)

    def _implausibility(self, values: Floats) -> Floats:
        return self.waves[-1].implausibility(values)

    def _contains(self, values: Floats) -> Bools:
        return self.space.supports(values) & (self.score(values, 1.0) <= 1)

    def _in_chunks(
        self, method: Callable[["NROY", Floats], np.ndarray], points: Points, client: Any
    ) -> np.ndarray:
        read = partial(self.space.values, controls=False)
        chunks = [points]
        if isinstance(points, pd.DataFrame) and len(points) > _CHUNK:
            chunks = [points.iloc[part] for part in slices(len(points), _CHUNK)]
        if client is None:
            answers = stream_threads(lambda chunk: method(self, read(chunk)), chunks)
        else:
            light = NROY(tuple(map(without_fields, self.waves)), self.seed)
            answers = on_workers(partial(method, light), [*map(read, chunks)], client)
        if len(chunks) == 1:
            return np.concatenate([*answers])
        for number, answer in enumerate(progress(answers, "Screening", len(chunks))):
            if number == 0:
                result = np.empty(len(points), answer.dtype)
            result[number * _CHUNK :][:_CHUNK] = answer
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
        reorder(within.region.population(n, rng), within.space, space),
        lambda unit: within.score_unit(reorder(unit, space, within.space), 1.0) <= 1,
    )


def nearest_miss(
    nroy: NROY, candidates: Floats, start: Floats, rng: np.random.Generator
) -> Floats | None:
    """None if the space holds a point; otherwise the closest that a search from `start` came."""
    if nroy.score_unit(candidates, 1.0).min() <= 1:
        return None
    descent = descend(nroy.score_unit, start, rng, moves=1)
    return None if descent.volume else descent.unit[[descent.scores.argmin()]]


def check_wave(emulator: object, kind: type, observations: object, within: object) -> None:
    """Refuse arguments of the wrong type, and waves on different parameter spaces."""
    expected = [
        ("emulator", emulator, kind, "fit_emulator"),
        ("observations", observations, Observations, "Observations"),
        ("within", within, NROY | None, "history_match"),
    ]
    for name, value, wanted, source in expected:
        if not isinstance(value, wanted):  # type: ignore[arg-type]
            raise TypeError(
                f"Expected the result of bb.{source} as `{name}`, but got {type(value).__name__}."
            )
    if isinstance(within, NROY):
        within.space.require_same(emulator.ensemble.space)  # type: ignore[attr-defined]
