"""A wave speaks only for the space that it covered: its own prior, and the levels that it ran."""

from dataclasses import dataclass

import numpy as np

from bayes_basis._messages import listing, warn
from bayes_basis._types import Bools, Floats
from bayes_basis.data import Ensemble
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.widening import convert, covers, same_prior
from bayes_basis.problem.domain import POPULATION, Domain
from bayes_basis.problem.rules import Rule


@dataclass(frozen=True, eq=False)
class Covered:
    """The `rule` of a wave on `earlier`, as one on `space` that keeps what the wave did not cover.

    A wave that held some parameter of `space` fixed covered only a slice, and so keeps everything.
    """

    rule: Rule
    earlier: ParameterSpace
    levels: dict[int, Floats]
    space: ParameterSpace

    @property
    def names(self) -> tuple[str, ...]:
        return self.space.names

    def score(self, values: Floats, stop: float = np.inf) -> Floats:
        scores = np.zeros(len(values))
        if len(self.earlier.names) == len(self.names):
            own = convert(values, self.space, self.earlier)
            known = covers(self.earlier, self.space, own) & were_run(self.levels, own)
            if known.any():
                scores[known] = self.rule.score(own[known], stop)
        return scores


def rule_on(space: ParameterSpace, rule: Rule, ensemble: Ensemble) -> Rule:
    """The `rule` of the wave that had `ensemble`, for points of `space`."""
    levels = levels_run(ensemble)
    if not levels and same_prior(ensemble.space, space):
        return rule
    return Covered(rule, ensemble.space, levels, space)


def levels_run(ensemble: Ensemble) -> dict[int, Floats]:
    """The values that were run, by position, of each parameter that is unknown at any others.

    Those are switches with a level that has no run, and whole numbers that never varied.
    """
    space, levels = ensemble.space, {}
    for j in np.flatnonzero(space.discrete).tolist():
        seen, choice = np.unique(ensemble.values[:, j]), space.choices.get(space.names[j])
        if len(seen) < (len(choice.levels) if choice else 2):
            levels[j] = seen
    return levels


def were_run(levels: dict[int, Floats], values: Floats) -> Bools:
    """Whether each point is at `levels` that were run."""
    known = np.ones(len(values), bool)
    for j, seen in levels.items():
        known &= np.isin(values[:, j], seen)
    return known


def check_levels(ensemble: Ensemble, domain: Domain) -> None:
    """Refuse a first wave, and warn of a later one, that has no run at a level that is open."""
    if not (levels := levels_run(ensemble)):
        return
    values = ensemble.space.from_unit(domain.population(POPULATION, np.random.default_rng(0)))
    table = ensemble.space.frame(values)
    missing = " or ".join(
        f"{table.columns[j]} at {listing(table.iloc[~known, j].unique().tolist(), 5)}"
        for j, seen in levels.items()
        if not (known := np.isin(values[:, j], seen)).all()
    )
    if missing and domain.within is None:
        raise ValueError(
            f"No usable run has {missing}, so the emulator knows nothing of it. Add runs there, "
            "or leave it out of the prior. For a later wave, pass the earlier one as `within`."
        )
    if missing:
        warn(
            f"No run of this wave has {missing}, which earlier waves kept. This wave cannot rule "
            "it out, and a posterior can only guess at it. Pool the waves, or add runs there."
        )
