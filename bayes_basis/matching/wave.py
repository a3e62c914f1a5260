"""One wave of history matching: a rule that keeps or rules out parameter values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import chi2

from bayes_basis._types import Floats
from bayes_basis.basis.selection import RISK
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator, FieldEmulator
from bayes_basis.matching.match import Bound, Match
from bayes_basis.matching.yardstick import Yardstick
from bayes_basis.parameters import Prior

_MAX_SETTINGS = 27


class Wave(ABC):
    """What an NROY space needs of a wave.

    Methods take parameter values (points, d), in the user's units and the emulator's order.
    """

    emulator: FieldEmulator
    observations: Observations

    @property
    @abstractmethod
    def threshold(self) -> float:
        """The largest implausibility that is kept."""

    @abstractmethod
    def implausibility(self, values: Floats) -> Floats:
        """On the scale of `threshold`."""

    @abstractmethod
    def score(self, values: Floats, limit: float = np.inf) -> Floats:
        """Implausibility on a scale where 1 is the edge. Above `limit` a lower bound will do."""

    @abstractmethod
    def field_scores(self, values: Floats) -> pd.DataFrame:
        """How badly each observed field is matched, on a scale that compares fields."""


@dataclass(frozen=True, eq=False)
class BasisWave(Wave):
    """A wave that tests the full-field implausibility of a basis emulator.

    Attributes
    ----------
    matches
        For each experiment, a match for each credible setting of the errors. A point is kept if,
        in every experiment, some setting keeps it. Usually there is one match in all.
    """

    emulator: Emulator
    observations: Observations
    bound: Bound
    matches: tuple[tuple[Match, ...], ...]

    @property
    def match(self) -> Match:
        """The first match, which gives the scale of `implausibility`."""
        return self.matches[0][0]

    @property
    def threshold(self) -> float:
        return self.match.misfit.reconstruction_error + self.match.limit

    @property
    def variance_factors(self) -> Floats:
        """What each coefficient's variance is multiplied by: the largest over the matches."""
        return np.array([m.misfit.inflation for row in self.matches for m in row]).max(axis=0)

    def implausibility(self, values: Floats) -> Floats:
        if len(self.matches) == len(self.matches[0]) == 1:
            return self.match.misfit.reconstruction_error + self.match.quadratic(values)
        return self.match.misfit.reconstruction_error + self.match.limit * self.score(values)

    def score(self, values: Floats, limit: float = np.inf) -> Floats:
        scores = []
        for first, *others in self.matches:
            if others:
                moments = first.moments(values)
                parts = [m.misfit.terms(*moments)[0] / m.limit for m in (first, *others)]
                scores.append(np.min(parts, axis=0))
            else:
                scores.append(first.quadratic(values, limit * first.limit) / first.limit)
        return np.max(scores, axis=0)

    def field_scores(self, values: Floats) -> pd.DataFrame:
        scores: dict[str, Floats] = {}
        for name, match in self._field_matches:
            scores[name] = np.maximum(scores.get(name, 0.0), match.quadratic(values) / match.limit)
        return pd.DataFrame(scores)

    @cached_property
    def _field_matches(self) -> list[tuple[str, Match]]:
        """Each observed field matched alone."""
        matches, span = [], self.emulator.basis.span
        for (_, experiment), (whole, *_) in zip(
            self.observations.experiments(), self.matches, strict=True
        ):
            alignment = experiment.align(self.emulator.ensemble)
            for name, covariance in alignment.covariances().items():
                part = alignment.fields[name]
                single = replace(
                    alignment, values=alignment.values[part], operator=alignment.operator[part]
                )
                geometry = span.measure(single, covariance.factor(alignment.cells(name)))
                yardstick = Yardstick.measure(self.emulator, geometry)
                misfit = yardstick.misfit(geometry)._replace(inflation=whole.misfit.inflation)
                limit = float(chi2.isf(RISK, yardstick.rank))
                matches.append((name, Match(self.emulator, whole.setting, misfit, limit)))
        return matches


def credible_errors(observations: Observations) -> list[dict[str, float]]:
    """Settings that span the central 99% of the priors on the errors.

    A larger sd only keeps more, so each is at its upper end. Length scales lie on a grid.
    """
    unknowns = observations.unknowns()
    n_scales = sum("lengthscale" in name for name in unknowns)
    count = int(np.clip(_MAX_SETTINGS ** (1 / max(n_scales, 1)) + 1e-9, 2, 7))
    grid = np.linspace(RISK, 1 - RISK, count)
    grid = grid[np.argsort(np.abs(grid - 0.5), kind="stable")]
    axes = [
        Prior(prior, repr(name)).quantile(grid if "lengthscale" in name else np.array([1 - RISK]))
        for name, prior in unknowns.items()
    ]
    return [dict(zip(unknowns, map(float, point), strict=True)) for point in product(*axes)]
