"""Where a search may go: the prior under its constraints, less what has been ruled out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from bayes_basis._types import Bools, Floats
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.failures import SAFE, SURE, Failures
from bayes_basis.parameters.widening import same_prior
from bayes_basis.problem.rules import Rule, reorder
from bayes_basis.search.populations import descend
from bayes_basis.search.region import Region

POPULATION = 512  # points in a search for the best fit
_LEAST_SAFE = 0.1  # the share of a domain that stays open to new runs, however risky it all is


class Restriction(Protocol):
    """What a search needs of an NROY space."""

    @property
    def space(self) -> ParameterSpace: ...

    @property
    def region(self) -> Region: ...

    def on(self, space: ParameterSpace, *, failures: bool = True) -> Restriction: ...


@dataclass(frozen=True, eq=False)
class Domain:
    """Points are those of the unit cube, in the order of `space`.

    Attributes
    ----------
    space
        Its priors may be wider than those of `within`, and it may have more parameters.
    within
    risk
        The greatest chance of failure that is allowed. See `for_runs`.
    """

    space: ParameterSpace
    within: Restriction | None = None
    risk: float = SURE

    def population(self, n: int, rng: np.random.Generator) -> Floats:
        """A sample of the prior here."""
        if self._failures:
            return self._region.population(n, rng) if self._is_small else self._sifted(n, rng)
        return self._population(n, rng)

    def score(self, unit: Floats, stop: float = np.inf) -> Floats:
        """At most 1 inside, as for a `Rule`."""
        if self._earlier is not None:
            own = reorder(unit, self.space.names, self._earlier.space.names)
            scores = self._earlier.region.score(own, stop)
        elif self.space.constraints:
            scores = self.space.region.score(unit, stop)
        else:
            scores = np.zeros(len(unit))
        if self._failures:
            live = scores <= stop
            scores[live] = np.maximum(scores[live], self._failure_scores(unit[live]))
        return scores

    def for_runs(self, rng: np.random.Generator) -> Self:
        """The part in which new runs are unlikely to fail, or else the safest part."""
        safe = replace(self, risk=SAFE)
        if not safe._failures:
            return self
        scores = safe._failure_scores(self.population(POPULATION, rng))
        return replace(self, risk=min(SAFE * max(np.quantile(scores, _LEAST_SAFE), 1.0), SURE))

    def with_failing(self) -> Self:
        """This domain, and the part that was taken from it because runs surely fail there."""
        return replace(self, risk=np.inf)

    @property
    def failures(self) -> Failures | None:
        """Where the simulator fails, if any runs have shown it."""
        return (self._earlier and self._earlier.space.failures) or self.space.failures

    @property
    def rough_volume(self) -> float:
        """The share of the prior that is here, to within a small factor."""
        if self._earlier is not None:
            return self._earlier.region.rough_volume
        return self.space.region.rough_volume if self.space.constraints else 1.0

    def allows(self, unit: Floats) -> Bools:
        return self.score(unit, 1.0) <= 1

    def nearest_miss(
        self, rule: Rule, candidates: Floats, rng: np.random.Generator
    ) -> Floats | None:
        """None if `rule` keeps a point here; otherwise the closest that a search came, (1, d)."""

        def score(unit: Floats, /, stop: float) -> Floats:
            values = reorder(self.space.from_unit(unit), self.space.names, rule.names)
            return np.maximum(self.score(unit, stop), rule.score(values, stop))

        if score(candidates, 1.0).min(initial=np.inf) <= 1:
            return None
        descent = descend(score, self.population(POPULATION, rng), rng, moves=1)
        return None if descent.volume else descent.unit[[descent.scores.argmin()]]

    @cached_property
    def _earlier(self) -> Restriction | None:
        if self.within is None or self.risk > 1:
            return self.within and self.within.on(self.space, failures=False)
        same = same_prior(self.within.space, self.space)
        return self.within if same else self.within.on(self.space)

    @cached_property
    def _failures(self) -> list[Failures]:
        """What is known of failures, unless the region of `within` already allows for it."""
        own, earlier = self.space.failures, self._earlier.space.failures if self._earlier else None
        if own and earlier and earlier.includes(own):
            own = None
        wanted = [own, earlier if self.risk < SURE else None] if self.risk <= 1 else []
        return [each for each in wanted if each]

    def _failure_scores(self, unit: Floats) -> Floats:
        values, names = self.space.from_unit(unit), self.space.names
        parts = [f.score(reorder(values, names, f.space.names), self.risk) for f in self._failures]
        return np.max(parts, axis=0)

    def _population(self, n: int, rng: np.random.Generator) -> Floats:
        if self._earlier is None:
            return self.space.sample_unit(n, rng)
        unit = self._earlier.region.population(n, rng)
        return reorder(unit, self._earlier.space.names, self.space.names)

    def _sifted(self, n: int, rng: np.random.Generator) -> Floats:
        found = np.empty((0, len(self.space.names)))
        while len(found) < n:
            unit = self._population(max(n, POPULATION), rng)
            found = np.vstack([found, unit[self._failure_scores(unit) <= 1]])
        return found[:n]

    @cached_property
    def _is_small(self) -> bool:
        """Whether failures take so much that sifting the rest would be slow."""
        unit = self._population(POPULATION, np.random.default_rng(0))
        return bool(np.mean(self._failure_scores(unit) <= 1) < _LEAST_SAFE / 4)

    @cached_property
    def _region(self) -> Region:
        return Region(self.score, len(self.space.names), 0)
