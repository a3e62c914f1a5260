"""The numbers behind the figures of an NROY space, at a cost that grows only with log(1 / share).

Points live in the prior's unit cube. A score is an implausibility on which 1 is the cutoff.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.ndimage import gaussian_filter, minimum_filter

from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.matching import NROY
from bayes_basis.parameters import ParameterSpace
from bayes_basis.problem import Domain
from bayes_basis.search.cube import EDGE
from bayes_basis.search.populations import descend

MOST_PROFILED = 6  # parameters: with more, the least score found in a cell is mostly luck
_TRIALS = 50_000  # of rejection sampling
_POPULATION, _POINTS = 2000, 12_000
_ROUNDS, _ROUNDS_INSIDE = 7, 2
_NEAR = 1.5  # above this score a lower bound will do, which is quicker
_FEWEST_HITS, _MOSTLY_KEPT = 20, 0.5
_MOST_LEVELS = 30  # whole numbers that get a bin each
_ENOUGH = 2000, 200  # points of a sample behind each value of a curve, and each cell of a map


class Survey(NamedTuple):
    """Uniform points in an NROY space, and their scores."""

    unit: Floats
    scores: Floats


_surveys: WeakKeyDictionary[NROY, Survey] = WeakKeyDictionary()
_kept: WeakKeyDictionary[NROY, Floats] = WeakKeyDictionary()  # of the prior's own sample


def survey(nroy: NROY) -> Survey:
    """The sample that all figures of `nroy` share."""
    if nroy not in _surveys:
        size = int(np.clip(_TRIALS * nroy.fraction, _POPULATION, _POINTS))
        unit = nroy.region.population(size, np.random.default_rng(nroy.seed))
        _surveys[nroy] = Survey(unit, nroy.region.score(unit, np.inf))
    return _surveys[nroy]


class Bins(NamedTuple):
    """Even bins along one parameter, with edges in its units and as prior quantiles."""

    position: int
    edges: Floats
    quantiles: Floats
    zoomed: bool

    @classmethod
    def over(cls, space: ParameterSpace, j: int, count: int, values: Floats | None = None) -> Bins:
        """Bins over the prior's range, or around `values` if they fill under a third of it."""
        if space.discrete[j]:
            return cls._of_levels(space, j, values)
        low, high = space.centre[j] + np.array([-0.5, 0.5]) * space.width[j]
        zoomed = False
        if values is not None:
            scaled = np.log(values) if space.log[j] else values
            if zoomed := bool(0 < np.ptp(scaled) < space.width[j] / 3):
                margin = np.ptp(scaled) / 4
                low, high = scaled.min() - margin, scaled.max() + margin
            else:
                low, high = min(low, scaled.min()), max(high, scaled.max())
        prior = space.priors[space.names[j]]
        ends = np.clip(
            np.exp([low, high]) if space.log[j] else np.array([low, high]), *prior.support
        )
        edges = (np.geomspace if space.log[j] else np.linspace)(ends[0], ends[1], count + 1)
        return cls(j, edges, prior.cdf(edges), zoomed)

    @classmethod
    def _of_levels(cls, space: ParameterSpace, j: int, values: Floats | None) -> Bins:
        """A bin for each level, or for each few of many whole numbers."""
        seen = np.append(space.working_range(j), [] if values is None else values).round()
        many = np.ptp(seen) > _MOST_LEVELS and space.names[j] not in space.choices
        if zoomed := bool(many and values is not None and np.ptp(values) < np.ptp(seen) / 3):
            seen = seen[2:]
        step = np.ceil((np.ptp(seen) + 1) / _MOST_LEVELS) if many else 1.0
        edges = np.arange(seen.min(), seen.max() + step + 1, step) - 0.5
        return cls(j, edges, space.priors[space.names[j]].cdf(edges), zoomed)

    @property
    def mass(self) -> Floats:
        """The prior mass of each bin."""
        return np.diff(self.quantiles).clip(1e-300)

    def locate(self, values: Floats) -> Ints:
        """Each point's bin, or the nearest."""
        return np.searchsorted(self.edges[1:-1], values[..., self.position])


def prior_mass(space: ParameterSpace, bins: Sequence[Bins]) -> Floats:
    """The prior mass of each cell, with an axis for each of `bins`."""
    mass = bins[0].mass if len(bins) == 1 else np.outer(bins[0].mass, bins[1].mass).clip(1e-300)
    names, groups = {space.names[b.position] for b in bins}, space.groups
    shown = groups[[each.position for each in bins]]
    bound = groups[space.positions([name for each in space.constraints for name in each.names])]
    if len(set(shown)) == len(names) and not np.isin(shown, bound).any():
        return mass
    # The ratio to independent priors is counted in a sample, over cells wide enough to hold some.
    expected = len(space.sample) * mass
    width = (_ENOUGH[len(bins) - 1] / expected.mean()) ** (1 / len(bins)) / 3
    found, expected = (
        _smoothed(each, space, bins, width) for each in (_counts(space.sample, bins), expected)
    )
    return (mass * found / expected).clip(1e-300)


def _counts(values: Floats, bins: Sequence[Bins]) -> Floats:
    edges = [np.maximum.accumulate(each.edges) for each in bins]
    return np.histogramdd(values[:, [each.position for each in bins]], edges)[0]


def _smoothed(cells: Floats, space: ParameterSpace, bins: Sequence[Bins], width: float) -> Floats:
    """Blurred over `width` cells, but not from one level to another."""
    return gaussian_filter(cells, [width * (not space.discrete[each.position]) for each in bins])


def shares(nroy: NROY, bins: Sequence[Bins]) -> Floats:
    """The share of each cell's prior mass that is left, with an axis for each of `bins`."""
    space, unit = nroy.space, survey(nroy).unit
    if nroy.fraction > _MOSTLY_KEPT:  # A ratio within one sample then has much less noise.
        if nroy not in _kept:
            _kept[nroy] = space.sample[nroy.score(space.sample, 1.0) <= 1]
        kept, tried = (
            _smoothed(_counts(x, bins), space, bins, 0.5) for x in (_kept[nroy], space.sample)
        )
        return kept / tried.clip(1e-300)
    counts = _counts(space.from_unit(unit), bins)
    # Cells are counted alone only if they hold many points, as they seldom do in many dimensions.
    if len(bins) > 1 and (len(unit) < 2 * _POPULATION or len(space.names) > MOST_PROFILED):
        counts = _smoothed(counts, space, bins, 0.7)
    return np.minimum(nroy.fraction * counts / len(unit) / prior_mass(space, bins), 1)


def least_scores(nroy: NROY, first: Bins, second: Bins) -> Floats:
    """The least score found in each cell of a pair of parameters. Above 1 it is only rough.

    A sample alone would leave thinly populated cells looking ruled out. So every cell then tries
    its neighbours' best points, moved into it and perturbed, for a few rounds.
    """
    (unit, scores), rng = survey(nroy), np.random.default_rng(nroy.seed)
    shape = len(first.mass), len(second.mass)
    least = np.full(shape, np.inf)
    best = np.tile(unit[scores.argmin()], (*shape, 1))
    order = np.argsort(-scores)  # so that each cell's lowest is written last
    space, values = nroy.space, nroy.space.from_unit(unit[order])
    cells = first.locate(values), second.locate(values)
    least[cells], best[cells] = scores[order], unit[order]

    rows, columns = np.indices(shape)
    for turn in range(_ROUNDS):
        near = [
            (index + rng.integers(-1, 2, (3, *shape))).clip(0, size - 1)
            for index, size in zip((rows, columns), shape, strict=True)
        ]
        choice = least[near[0], near[1]].argmin(axis=0)
        trial = best[near[0][choice, rows, columns], near[1][choice, rows, columns]]
        # Differences between points of the space follow its shape, however thin it is.
        ahead, behind = unit[rng.integers(len(unit), size=(2, *shape))]
        trial += 0.4 * rng.random((*shape, 1)) * (ahead - behind)
        trial, arrived = _into_cells(space, trial, [(first, rows), (second, columns)])
        found = np.full(shape, np.inf)
        # Only cells beside a kept one are tried, and in later rounds only those that are not kept.
        tried = (minimum_filter(least, 3) <= 1) & ((least > 1) | (turn < _ROUNDS_INSIDE))
        tried &= arrived
        if tried.any():
            found[tried] = nroy.region.score(trial[tried], _NEAR)
        better = found < least
        least[better], best[better] = found[better], trial[better]
    return least


def _into_cells(
    space: ParameterSpace, unit: Floats, targets: Sequence[tuple[Bins, Ints]]
) -> tuple[Floats, Bools]:
    """Each point moved into its cell, and whether it got there: shares may not add up in one."""
    joined = [j for own in space.joints.values() for j in own]
    values = space.from_unit(unit.clip(EDGE, 1 - EDGE)) if joined else unit.copy()
    for bins, index in targets:
        moved, ends = (values, bins.edges) if bins.position in joined else (unit, bins.quantiles)
        margin, along = 1e-6 * np.diff(ends)[index], moved[..., bins.position]
        along[:] = along.clip(ends[index] + margin, ends[index + 1] - margin)
    if not joined:
        return unit.clip(EDGE, 1 - EDGE), np.ones(unit.shape[:-1], bool)
    unit[..., joined] = space.to_unit(values)[..., joined]
    values = space.from_unit(unit := unit.clip(EDGE, 1 - EDGE))
    return unit, np.all([bins.locate(values) == index for bins, index in targets], axis=0)


def share_by_cutoff(nroy: NROY, largest: float = 10.0) -> tuple[Floats, Floats]:
    """Multiples of the cutoff, and the share of the prior that each would keep."""
    rng, whole = np.random.default_rng(nroy.seed), Domain(nroy.space)
    inner = np.sort(survey(nroy).scores)
    start = np.clip(inner[_FEWEST_HITS], 1 / largest, 0.99)
    tighter = np.geomspace(start, 1, 25)
    kept = list(nroy.fraction * np.searchsorted(inner, tighter, "right") / len(inner))

    looser, scores = (
        np.geomspace(1, largest, 7)[1:],
        nroy.region.score(whole.population(2**12, rng), np.inf),
    )
    share = NROY.whole(nroy.space).fraction if nroy.space.failures else 1.0
    for multiple in looser:
        if (hits := np.count_nonzero(scores <= multiple)) >= _FEWEST_HITS:
            kept.append(share * hits / len(scores))
        else:
            score = partial(_loosened, nroy, whole, multiple)
            kept.append(share * descend(score, whole.population(300, rng), rng, moves=1).volume)
    return np.append(tighter, looser), np.maximum.accumulate(kept)


def _loosened(nroy: NROY, whole: Domain, multiple: float, unit: Floats, stop: float) -> Floats:
    return np.where(whole.allows(unit), nroy.region.score(unit, stop * multiple) / multiple, np.inf)
