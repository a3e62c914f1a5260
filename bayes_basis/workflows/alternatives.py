"""The same observations with a fixed discrepancy and with a learned one, whatever they had."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pymc as pm

from bayes_basis.cov import Scaled
from bayes_basis.data import Observations
from bayes_basis.data.errors import median_of


def with_fixed_discrepancy(observations: Observations) -> Observations:
    """The discrepancy's unknowns, if it has any, at their prior medians. An unknown one is zero."""
    if observations.discrepancy is None:
        return replace(observations, discrepancy=0)
    unknowns = _discrepancy_unknowns(observations)
    medians = {name: median_of(prior, repr(name)) for name, prior in unknowns.items()}
    return observations.fix(medians) if medians else observations


def with_learned_discrepancy(observations: Observations) -> Observations:
    """A fixed discrepancy gets a learned size, and one that is zero becomes unknown."""
    if observations.discrepancy is None or _discrepancy_unknowns(observations):
        return observations
    if not (given := observations.discrepancy):
        return replace(observations, discrepancy=None)
    size = pm.LogNormal.dist(0, 1)
    if isinstance(given, Mapping):
        by_field = {name: Scaled(each, sd=size) for name, each in given.items()}
        return replace(observations, discrepancy=by_field)
    return replace(observations, discrepancy=Scaled(given, sd=size))


def _discrepancy_unknowns(observations: Observations) -> dict[str, Any]:
    unknowns = observations.unknowns().items()
    return {name: prior for name, prior in unknowns if name.startswith("discrepancy_")}
