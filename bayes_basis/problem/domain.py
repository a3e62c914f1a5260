"""Where a search may go: the whole prior, or the part of it that earlier waves kept."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayes_basis._types import Bools, Floats
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.space import fill_cube
from bayes_basis.problem.rules import Rule, reorder
from bayes_basis.search.populations import descend
from bayes_basis.search.region import Region

POPULATION = 512  # points in a search for the best fit


class Restriction(Protocol):
    """What a search needs of an NROY space."""

    @property
    def space(self) -> ParameterSpace: ...

    @property
    def region(self) -> Region: ...


@dataclass(frozen=True, eq=False)
class Domain:
    """Points are prior quantiles, in the order of `space`."""

    space: ParameterSpace
    within: Restriction | None = None

    def population(self, n: int, rng: np.random.Generator) -> Floats:
        """A sample of the prior here."""
        if self.within is None:
            return fill_cube(n, len(self.space.names), rng)
        unit = self.within.region.population(n, rng)
        return reorder(unit, self.within.space.names, self.space.names)

    def score(self, unit: Floats, stop: float = np.inf) -> Floats:
        """At most 1 inside, as for a `Rule`."""
        if self.within is None:
            return np.zeros(len(unit))
        unit = reorder(unit, self.space.names, self.within.space.names)
        return self.within.region.score(unit, stop)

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
