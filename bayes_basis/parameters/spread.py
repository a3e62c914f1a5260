"""How much narrower than the prior a sample of the parameters is."""

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.parameters.space import ParameterSpace

CONSTRAINED = 0.25
"""The `contraction` from which a parameter counts as learned."""


def contraction(space: ParameterSpace, values: Floats) -> Floats:
    """Return the share of each parameter's prior variance that a sample lacks."""
    return (1 - variance_left(space, values)).clip(0)


def variance_left(space: ParameterSpace, values: Floats) -> Floats:
    """Return each parameter's variance in a sample, over that under the prior.

    It is the variance of the prior quantile, or for a switch the chance that two draws differ.
    """
    if not (space.discrete.any() or space.constraints):
        return 12 * _variances(space, values)
    return _variances(space, values) / _variances(space, space.sample).clip(1e-300)


def _variances(space: ParameterSpace, values: Floats) -> Floats:
    variances = space.quantiles(values).var(axis=0)
    for j, name in enumerate(space.names):
        if name in space.choices:
            variances[j] = 1 - np.sum((np.bincount(values[:, j].astype(int)) / len(values)) ** 2)
    return variances
