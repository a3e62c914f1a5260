"""History matching on intervals, each of which the simulator has to meet.

An interval is zᵢ ± 3 sᵢ. With the emulator's mean mᵢ(x) and variance vᵢ(x), a discrepancy variance
dᵢ and a margin of k emulator sds,

    Iᵢ(x) = |zᵢ − mᵢ(x)| / (sᵢ + √(dᵢ + (k/3)² vᵢ(x))),

and x is kept if every Iᵢ is at most 3. The usual √(sᵢ² + vᵢ) would leave almost no margin once the
emulator is good, and would lose half of the points whose outputs lie just inside an end.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bayes_basis._messages import listing
from bayes_basis._types import Floats
from bayes_basis.basis.selection import RISK
from bayes_basis.data import Observations
from bayes_basis.data.lazy import fetch
from bayes_basis.data.rows import INTERVAL_SDS
from bayes_basis.emulators import FieldEmulator
from bayes_basis.matching.cell_rule import CellRule, ObservedValues
from bayes_basis.matching.nroy import NROY
from bayes_basis.matching.outlook import Outlook
from bayes_basis.matching.wave import CellWave
from bayes_basis.problem import Domain, EmptyNROYError
from bayes_basis.problem.domain import POPULATION
from bayes_basis.problem.null import tail_quantile
from bayes_basis.search.region import Region

_SAMPLE = 2000  # points of the space on which the margin is judged
_MOST_INTERVALS = 200  # beyond which that sample is too costly, and seldom meets them all
_FEWEST_MEETING = 100  # expected among those points, for a quantile of them to be trusted
_FEWEST_RUNS = 30  # whose errors can stand for those of a region
_LOSS = RISK / 2  # of the points that meet every interval, as several waves may each lose some
_LEAST_MARGIN = 0.75  # so that a point which meets an interval with nothing to spare is mostly kept


@dataclass(frozen=True, eq=False)
class IntervalRule(CellRule):
    """A rule that keeps a point if the emulator, give or take `margin` sds, meets each interval."""

    margin: float = INTERVAL_SDS

    def squares(self, target: ObservedValues, rows: slice, values: Floats) -> Floats:
        mean, variance = self.moments(target, rows, values)
        doubt = target.discrepancy[rows] + (self.margin / INTERVAL_SDS) ** 2 * variance
        return ((target.values[rows] - mean) / (np.sqrt(target.error[rows]) + np.sqrt(doubt))) ** 2

    def calibrated(self, emulator: FieldEmulator, domain: Domain, rng: np.random.Generator) -> Self:
        """The rule with the least margin that keeps nearly all points which meet every interval.

        A margin that covers all of a run's errors at once is always enough. Where the emulator is
        sharp, only points near an end are at risk, and each from one error, so less will do.
        """
        errors = self._held_out_errors(emulator, domain)
        widest = max(self.nominal_threshold(), tail_quantile(np.abs(errors).max(axis=1), _LOSS))
        safe = replace(self, margin=widest)
        if self.size > _MOST_INTERVALS or not len(unit := safe._sample(domain, rng)):
            return safe
        miss, sd, reach = safe._misses(self.space.from_unit(unit))
        errors = np.vstack([errors, -errors])
        meets = np.mean([(np.abs(miss + sd * e) <= reach).all(axis=1) for e in errors], axis=0)
        if meets.sum() < _FEWEST_MEETING:
            return safe
        needed = ((np.abs(miss) - reach) / sd.clip(1e-300)).max(axis=1).clip(0)
        margin = np.quantile(needed, 1 - _LOSS, weights=meets, method="inverted_cdf")
        return replace(self, margin=float(np.clip(margin, _LEAST_MARGIN, widest)))

    def _sample(self, domain: Domain, rng: np.random.Generator) -> Floats:
        """Prior quantiles of points that this rule and the `domain` keep, if there are any."""

        def score(unit: Floats, /, stop: float) -> Floats:
            scores = domain.score(unit, stop)
            live = scores <= stop
            own = self.score(self.space.from_unit(unit[live]), stop)
            scores[live] = np.maximum(scores[live], own)
            return scores

        region = Region(score, len(self.names), int(rng.integers(2**31)))
        return region.population(_SAMPLE, rng) if region.volume.fraction else np.empty((0, 0))

    def _misses(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """The emulator's mean less each midpoint, its sd, and how far from those is allowed."""
        parts = [(t, *self.moments(t, slice(None), values)) for t in self.targets]
        reach = [np.sqrt(t.error) + np.sqrt(t.discrepancy) for t in self.targets]
        return (
            np.hstack([mean - target.values for target, mean, _ in parts]),
            np.sqrt(np.hstack([variance for *_, variance in parts])),
            INTERVAL_SDS * np.concatenate(reach),
        )

    def _held_out_errors(self, emulator: FieldEmulator, domain: Domain) -> Floats:
        """(runs, intervals), in emulator sds, of the runs in the `domain` if it has enough."""
        ensemble = emulator.ensemble
        runs = np.arange(ensemble.n_runs)
        if isinstance(within := domain.within, NROY):
            inside = runs[within.contains(ensemble.design)]
            runs = inside if len(inside) >= _FEWEST_RUNS else runs
        found = []
        for some, mean, variance in emulator.left_out_moments(runs):
            errors, sd = fetch(ensemble.matrix[some]) - mean, np.sqrt(variance)
            operators = [target.operator.T for target in self.targets]
            found.append(np.hstack([errors @ h / (sd @ abs(h)).clip(1e-300) for h in operators]))
        return np.vstack(found)


@dataclass(frozen=True, eq=False)
class IntervalWave(CellWave):
    """A wave that tests each interval of a table on its own."""

    @property
    def bound(self) -> str:
        return "per interval"

    def field_scores(self, values: Floats) -> pd.DataFrame:
        """The implausibility of each interval, by name."""
        return self.rule.each(values)

    def outlook(self, values: Floats) -> Outlook:
        """`share_kept` is the share of the space that is expected to meet every interval."""
        rule = self.rule
        assert isinstance(rule, IntervalRule)
        miss, sd, reach = rule._misses(values)
        doubt = replace(rule, cellwise=self.emulator.averaging(np.inf).cellwise)._misses(values)[1]
        sd, ratios = sd.clip(1e-300), (INTERVAL_SDS * sd / reach) ** 2
        meets = np.prod(ndtr((reach - miss) / sd) - ndtr((-reach - miss) / sd), axis=1)
        worst = np.arange(len(values)), ratios.argmax(axis=1)
        noise = 1 - np.median(doubt[worst] / sd[worst]) ** 2
        return Outlook(float(np.median(ratios[worst])), float(meets.mean()), float(noise))

    @classmethod
    def match(
        cls,
        emulator: FieldEmulator,
        intervals: Observations,
        domain: Domain,
        threshold: float | None,
        rng: np.random.Generator,
    ) -> Self:
        """The wave with this `threshold` and a margin of 3, or by default a calibrated margin."""
        rule = IntervalRule.of(emulator, intervals, 1, None, threshold or INTERVAL_SDS)
        if threshold is None:
            rule = rule.calibrated(emulator, domain, rng)
        if (best := domain.nearest_miss(rule, domain.population(POPULATION, rng), rng)) is not None:
            raise _unmet(rule, domain.space.from_unit(best))
        return cls(emulator, intervals, rule)


def _unmet(rule: IntervalRule, best: Floats) -> EmptyNROYError:
    """The error that names the intervals which the `best` point misses."""
    scores = rule.each(best).iloc[0].sort_values(ascending=False)
    miss, sd, reach = rule._misses(best)
    wider = 1.03 * max(float(((np.abs(miss) - rule.margin * sd) / reach).max()), 1.0)
    wider *= max(INTERVAL_SDS / rule.threshold, 1.0)
    error = EmptyNROYError("intervals not met", scores.iloc[0], rule.threshold, wider, wider - 1)
    if len(missed := scores.index[scores > rule.threshold]):
        error.detail = f"The best point found misses {listing(missed)}."
    return error
