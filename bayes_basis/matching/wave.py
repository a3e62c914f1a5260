"""One wave of history matching: its rule, and what the rule was made from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import chi2

from bayes_basis._types import Floats
from bayes_basis.basis.selection import RISK
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator, FieldEmulator
from bayes_basis.labels.tables import lists_names
from bayes_basis.matching.cell_rule import CellRule
from bayes_basis.matching.outlook import Outlook
from bayes_basis.problem import Problem
from bayes_basis.problem.bounds import Bound
from bayes_basis.problem.discrepancy.alone import field_misfits
from bayes_basis.problem.rules import FieldRule, Tolerance

type Wave = BasisWave | CellWave


@dataclass(frozen=True, eq=False)
class BasisWave:
    """A wave that tests the full-field implausibility. See `history_match`."""

    problem: Problem
    bound: Bound
    rule: FieldRule

    @property
    def emulator(self) -> Emulator:
        return self.problem.emulator

    @property
    def observations(self) -> Observations:
        return self.problem.observations

    @property
    def threshold(self) -> float:
        return self.rule.threshold

    @property
    def variance_factors(self) -> Floats:
        """What each coefficient's variance is multiplied by, to meet the observations."""
        return np.asarray(self.problem.corrections.variance_factors)

    def field_scores(self, values: Floats) -> pd.DataFrame:
        """How badly each observed field is matched, on a scale that compares fields."""
        if _lists_names(self.emulator):
            return CellRule.of(self.emulator, self.observations, 1, None, np.inf).each(values)
        scores: dict[str, Floats] = {}
        for name, rule in self._field_rules:
            scores[name] = np.maximum(scores.get(name, 0.0), rule.score(values))
        return pd.DataFrame(scores)

    @cached_property
    def _field_rules(self) -> list[tuple[str, FieldRule]]:
        return list(self._each_field_alone())

    def _each_field_alone(self) -> Iterator[tuple[str, FieldRule]]:
        learned = self.problem.discrepancy
        bias = (learned.features, learned.nodes[learned.credible]) if learned else ((), ())
        for each in learned.evidence.experiments if learned else self.problem.alternatives[0]:
            for name, misfit in field_misfits(each, *bias).items():
                rank = min(len(misfit.target), len(each.alignment.cells(name).index))
                misfit = misfit._replace(variance_factors=self.variance_factors)
                tolerances = ((Tolerance(misfit, float(chi2.isf(RISK, rank))),),)
                yield name, replace(self.rule, controls=each.controls[None], tolerances=tolerances)


@dataclass(frozen=True, eq=False)
class CellWave:
    """A wave that tests univariate implausibilities. See `match_cells`."""

    emulator: FieldEmulator
    observations: Observations
    rule: CellRule

    @property
    def bound(self) -> str:
        return "per cell"

    @property
    def threshold(self) -> float:
        return self.rule.threshold

    def outlook(self, values: Floats) -> Outlook:
        """What another wave could do, at `values` that sample the space."""
        raise TypeError("An outlook needs a wave from bb.history_match with a basis emulator.")

    def field_scores(self, values: Floats) -> pd.DataFrame:
        """How badly each observed field is matched, on a scale that compares fields."""
        scores, rule = {}, self.rule
        if _lists_names(self.emulator):
            return rule.each(values)
        for name in dict.fromkeys(target.field for target in rule.targets):
            alone = replace(rule, targets=tuple(t for t in rule.targets if t.field == name))
            scores[name] = replace(alone, nth=min(rule.nth, alone.size)).score(values)
        return pd.DataFrame(scores)


def _lists_names(emulator: FieldEmulator) -> bool:
    """Whether the outputs are the named columns of a table, which then stand for fields."""
    return all(map(lists_names, emulator.ensemble.layout.templates.values()))
