"""Designs for a space that is no box, or that has runs in it already.

Runs are picked from a sample of the prior so that, with those already made, they stand for it as
well as they can: their kernel discrepancy from the sample is least (Chen, Welling and Smola 2010).
"""

from typing import Protocol

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from bayes_basis._batches import batches
from bayes_basis._types import Floats
from bayes_basis.parameters.failures import SAFE
from bayes_basis.parameters.space import ParameterSpace

_CANDIDATES, _REFERENCE = 2000, 4000  # the fewest to pick from, and the most to stand for the prior
_ROUGHNESS = 6.0  # two random points then have a correlation of about e⁻², in any dimension
_PASSES = 3  # one to pick the runs, and two to trade each for a better one


class Runs(Protocol):
    """What a design needs of an ensemble."""

    @property
    def space(self) -> ParameterSpace: ...

    @property
    def design(self) -> pd.DataFrame: ...

    @property
    def unlisted(self) -> pd.DataFrame: ...


def fill_gaps(
    space: ParameterSpace, n: int, existing: Runs | None, rng: np.random.Generator
) -> Floats:
    """Return the values of `n` runs that meet the constraints and complement `existing`."""
    values = space.from_unit(space.sample_unit(max(_CANDIDATES, 4 * n), rng))
    made = np.empty((0, len(space.names)))
    if existing is not None:
        if not hasattr(existing, "unlisted"):
            raise TypeError(f"Expected an Ensemble as `existing`, got {type(existing).__name__}.")
        risk = _risk(existing.space, space.frame(values))
        values = values[risk <= max(SAFE, np.sort(risk)[2 * n])]
        made = _made(space, existing)
    points = _coordinates(space, np.vstack([values, made]), values)
    points, made = points[: len(values)], points[len(values) :]

    def overlap(others: Floats) -> Floats:
        parts = (cdist(others[b], points, "cityblock") for b in batches(len(others), len(points)))
        return sum((np.exp(-part).sum(axis=0) for part in parts), np.zeros(len(points)))

    share = (n + len(made)) * overlap(points[:_REFERENCE]) / len(points[:_REFERENCE])
    excess, chosen, taken = overlap(made), np.zeros(n, int), np.zeros(len(points), bool)
    for step in range(_PASSES * n):
        if step >= n:
            excess -= overlap(points[chosen[[step % n]]])
            taken[chosen[step % n]] = False
        wanted = share * min((step + 1 + len(made)) / (n + len(made)), 1)
        best = chosen[step % n] = np.where(taken, np.inf, excess - wanted).argmin()
        excess += overlap(points[[best]])
        taken[best] = True
    return values[rng.permutation(chosen)]


def _coordinates(space: ParameterSpace, values: Floats, sample: Floats) -> Floats:
    """Each number as its rank in `sample`, and each level as a corner of a simplex."""
    parts = []
    for name, column, known in zip(space.names, values.T, np.sort(sample, axis=0).T, strict=True):
        if name in space.choices:
            parts.append(0.5 * (column[:, None] == np.arange(len(space.choices[name].levels))))
        else:
            ranks = np.searchsorted(known, column) + np.searchsorted(known, column, "right")
            parts.append(ranks[:, None] / (2 * len(known)))
    return np.hstack(parts) * _ROUGHNESS / len(space.names)


def _made(space: ParameterSpace, existing: Runs) -> Floats:
    """The runs made so far. One tells nothing of a parameter whose value in it is not known."""
    table = pd.concat([existing.design, existing.unlisted], axis=1)
    if not set(space.names) <= set(table.columns):
        return np.empty((0, len(space.names)))
    return space.values(table, controls=False)


def _risk(earlier: ParameterSpace, points: pd.DataFrame) -> Floats:
    """The risk of failure at `points`, which is not known at a level that is new."""
    risk, known = np.zeros(len(points)), np.ones(len(points), bool)
    if earlier.failures is None or not set(earlier.names) <= set(points.columns):
        return risk
    for name, choice in earlier.choices.items():
        known &= points[name].isin(choice.levels).to_numpy() if name in points else True
    for j in np.flatnonzero(earlier.log):
        known &= points[earlier.columns[j]].to_numpy() > 0 if earlier.columns[j] in points else True
    controls = set(earlier.controls) <= set(points.columns)
    risk[known] = earlier.failures.risk(earlier.values(points[known], controls=controls))
    return risk
