"""The error terms that are learned, each once, however many places it stands in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayes_basis._types import Floats, Ints
from bayes_basis.data import Observations
from bayes_basis.parameters import Prior


@dataclass(frozen=True, eq=False)
class Unknowns:
    """The distinct unknowns of some observations.

    Attributes
    ----------
    sources
        Each ``pm.X.dist(...)`` or expression of a model, under the first of its names.
    positions
        For every name in the observations, which of the `sources` stands there.
    """

    sources: dict[str, Any]
    positions: dict[str, int]

    @classmethod
    def of(cls, observations: Observations) -> Self:
        first: dict[int, str] = {}
        unknowns = observations.unknowns()
        for name, source in unknowns.items():
            first.setdefault(id(source), name)
        positions = {name: list(first).index(id(source)) for name, source in unknowns.items()}
        return cls({name: unknowns[name] for name in first.values()}, positions)

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """The prior of each of the `sources`, none of which may allow negative values."""
        priors = {name: Prior(source, repr(name)) for name, source in self.sources.items()}
        for name, prior in priors.items():
            if prior.support[0] < 0:
                raise negative(name)
        return priors

    def quantiles(self, unit: Floats) -> Floats:
        """The values, (points, k), at these quantiles of the `priors`."""
        values = np.empty_like(unit)
        for j, prior in enumerate(self.priors.values()):
            values[:, j] = prior.quantile(unit[:, j])
        return values

    def columns(self, names: Iterable[str]) -> Ints:
        """The `positions` of these names."""
        return np.array([self.positions[name] for name in names], np.intp)

    def named(self, values: Floats) -> dict[str, float]:
        """One value of each source, under every name that the observations use."""
        return {name: float(values[j]) for name, j in self.positions.items()}


def in_model(source: Any, name: str, own: Sequence[Any]) -> bool:
    """Whether an unknown is an expression of a model's `own` variables, or a ``pm.X.dist(...)``."""
    from pymc.pytensorf import rvs_in_graph

    if not (variables := rvs_in_graph(source)):
        raise ValueError(
            f"Expected a number or a random variable for {name!r}, but got a fixed tensor. "
            "Pass its value as a number."
        )
    if not any(variable.name for variable in variables):
        return False
    if not any(variable in own for variable in variables):
        raise ValueError(
            f"{name!r} is a variable of another model. Call FieldLikelihood inside that model, or "
            "give a prior such as pm.HalfNormal.dist(1)."
        )
    return True


def negative(name: str) -> ValueError:
    """The error for a term that could be negative."""
    return ValueError(
        f"Expected a prior that keeps {name!r} positive, but it allows negative values. Use "
        "pm.HalfNormal, pm.LogNormal, or pm.TruncatedNormal with lower=0."
    )
