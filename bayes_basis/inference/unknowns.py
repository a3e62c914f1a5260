"""The error terms that are learned: their priors, and coordinates in which to tabulate them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
from pymc.pytensorf import rvs_in_graph
from scipy.interpolate import CubicSpline
from scipy.special import ndtri

from bayes_basis._types import Floats
from bayes_basis.data import Alignment, Observations
from bayes_basis.inference.tape import spline
from bayes_basis.parameters import Prior

MAX_UNKNOWNS = 8
_DRAWS = 2000


@dataclass(frozen=True, eq=False)
class Unknown:
    """One learned sd or length scale.

    Attributes
    ----------
    names
        Its names in the observations: several, if one object stands in several places.
    source
        The ``pm.X.dist(...)`` or the model's expression, as the user gave it.
    prior
        Its prior. For an expression, a log-normal one with the same central 99% stands in.
    in_model
        Whether `source` already belongs to the model.
    """

    names: tuple[str, ...]
    source: Any
    prior: Prior
    in_model: bool

    @property
    def is_sd(self) -> bool:
        return all("lengthscale" not in name for name in self.names)

    @cached_property
    def curve(self) -> CubicSpline:
        return spline(self.prior.quantile)


def find_unknowns(observations: Observations) -> list[Unknown]:
    """The unknowns of `observations`, having refused any that could be negative."""
    sources: dict[int, tuple[Any, list[str]]] = {}
    for name, source in observations.unknowns().items():
        sources.setdefault(id(source), (source, []))[1].append(name)
    if len(sources) > MAX_UNKNOWNS:
        raise ValueError(
            f"Expected at most {MAX_UNKNOWNS} learned error terms, but got {len(sources)}. Fix "
            "some at numbers, or use one prior object for several fields so that they share it."
        )
    unknowns = []
    for source, names in sources.values():
        variables = rvs_in_graph(source)
        in_model = not variables or any(variable.name for variable in variables)  # .dist has none
        prior = _marginal(source, names[0]) if in_model else Prior(source, repr(names[0]))
        if prior.support[0] < 0:
            raise _negative(names[0])
        unknowns.append(Unknown(tuple(names), source, prior, in_model))
    return unknowns


def _marginal(source: Any, name: str) -> Prior:
    if rvs_in_graph(source) == {source}:
        return Prior(source, repr(name))
    if not rvs_in_graph(source):
        raise ValueError(
            f"Expected a number or a random variable for {name!r}, but got a fixed tensor. "
            "Pass its value as a number."
        )
    draws = pm.draw(source, _DRAWS, random_seed=0, mode="FAST_COMPILE")
    if not (draws > 0).all():
        raise _negative(name)
    low, high = np.log(np.quantile(draws, [0.005, 0.995]))
    return Prior(pm.LogNormal.dist((low + high) / 2, (high - low) / (2 * ndtri(0.995))))


def _negative(name: str) -> ValueError:
    return ValueError(
        f"Expected a prior that keeps {name!r} positive, but it allows negative values. Use "
        "pm.HalfNormal, pm.LogNormal, or pm.TruncatedNormal with lower=0."
    )


def setting(unknowns: Sequence[Unknown], values: Floats) -> dict[str, float]:
    """`values` under every name that the observations use."""
    pairs = zip(unknowns, values, strict=True)
    return {name: float(value) for unknown, value in pairs for name in unknown.names}


@dataclass(frozen=True, eq=False)
class Chart:
    """Coordinates t = mixing · log(values).

    If W is proportional to the square of its learned sds, one of them is `scale` and the others
    become ratios to it. Moving along `scale` then needs no new factorisation.
    """

    mixing: Floats
    scale: int | None

    @classmethod
    def of(cls, unknowns: Sequence[Unknown], alignments: Sequence[Alignment]) -> Self:
        sds = np.array([unknown.is_sd for unknown in unknowns])
        medians = np.array([unknown.prior.quantile(0.5) for unknown in unknowns])

        def variances(multiplier: float) -> Floats:
            values = setting(unknowns, medians * multiplier**sds)
            return np.concatenate(
                [
                    covariance.variance(alignment.cells(name)) / multiplier**2
                    for alignment in alignments
                    for name, covariance in alignment.covariances(values).items()
                ]
            )

        mixing = np.eye(len(unknowns))
        if not (sds.any() and np.allclose(variances(2.0**-20), variances(1.0), 1e-12, 0)):
            return cls(mixing, None)
        scale, *others = np.flatnonzero(sds)
        mixing[others, scale] = -1
        return cls(mixing, int(scale))

    def coordinates(self, values: Floats) -> Floats:
        return np.log(values) @ self.mixing.T

    def values(self, coordinates: Floats) -> Floats:
        return np.exp(np.linalg.solve(self.mixing, coordinates))
