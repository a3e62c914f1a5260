"""Scales on which an output can be emulated."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayes_basis._types import Floats


class Transform(NamedTuple):
    """A map y = forward(x), its inverse, and the mean and variance of x for a Gaussian y."""

    forward: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    moments: Callable[[Floats, Floats], tuple[Floats, Floats]]


def _lognormal_moments(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    expected = np.exp(mean + variance / 2)
    return expected, expected**2 * np.expm1(variance)


def _squared_moments(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    return mean**2 + variance, 2 * variance * (2 * mean**2 + variance)


TRANSFORMS = {
    "identity": Transform(lambda x: x, lambda y: y, lambda m, v: (m, v)),
    "log": Transform(np.log, np.exp, _lognormal_moments),
    "sqrt": Transform(np.sqrt, np.square, _squared_moments),
}


def to_emulated(values: Floats, transform: str, what: str) -> Floats:
    """Apply `transform`, refusing values outside its domain. NaN stays NaN."""
    if transform != "identity":
        outside = values <= 0 if transform == "log" else values < 0
        if outside.any():
            domain = "positive" if transform == "log" else "non-negative"
            raise ValueError(
                f"The {transform} transform needs {domain} "
                f"values, but {what} has {outside.sum()} as low as {values[outside].min():g}. "
                "Set a floor with .clip(min=...), mask them with NaN, or use another transform."
            )
    return TRANSFORMS[transform].forward(values)
