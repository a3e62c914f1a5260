"""Warps that stretch one end of each input, where the simulator changes fastest.

With t running from 0 to 1 over an input's range, the warp is log(1 + (eʷ − 1) t) / w. It is the
identity at w = 0, and the logarithm of a parameter whose range spans a factor of eʷ.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

from bayes_basis._compiled import compiled
from bayes_basis._types import Floats

_TINY = 1e-6  # a strength that stands for zero in formulas that divide by it


@dataclass(frozen=True, eq=False)
class Warp:
    """A `strength` w for each input, between `lower` and `upper`. Beyond them it is straight."""

    strength: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def none(cls, inputs: Floats) -> Self:
        """The identity, on a range that holds these inputs and the bulk of the prior."""
        lower, upper = inputs.min(axis=0, initial=-0.5), inputs.max(axis=0, initial=0.5)
        return cls(np.zeros(len(lower)), lower, upper)

    @property
    def table(self) -> Floats:
        """For compiled code: the rows w, eʷ − 1, the lower end and the width of the range."""
        w = self.strength
        return np.array([w, np.expm1(w), self.lower, self.upper - self.lower])

    def __call__(self, inputs: Floats) -> Floats:
        return warped(self.table, np.require(inputs, float, ["C", "W"]))[0]

    def in_strength(self, inputs: Floats) -> Floats:
        """The derivative of each warped input in its strength, within the range."""
        w = np.where(np.abs(self.strength) < _TINY, _TINY, self.strength)
        growth, t = np.expm1(w), (inputs - self.lower) / (self.upper - self.lower)
        slope = ((1 + growth) * t / (1 + growth * t) - np.log1p(growth * t) / w) / w
        return np.asarray(slope * (self.upper - self.lower))


@njit(inline="always", error_model="numpy")
def bend(table: Floats, j: int, value: float) -> tuple[float, float]:
    """The warped value of input j, and its derivative."""
    w, growth, lower, width = table[0, j], table[1, j], table[2, j], table[3, j]
    if abs(w) < _TINY:
        return value, 1.0
    t = (value - lower) / width
    inside = min(max(t, 0.0), 1.0)
    slope = growth / (w * (1 + growth * inside))
    return lower + width * (math.log1p(growth * inside) / w + (t - inside) * slope), slope


@compiled()
def warped(table: Floats, inputs: Floats) -> tuple[Floats, Floats]:
    """`bend`, for (points, d) inputs."""
    values, slopes = np.empty_like(inputs), np.empty_like(inputs)
    for p in range(len(inputs)):
        for j in range(inputs.shape[1]):
            values[p, j], slopes[p, j] = bend(table, j, inputs[p, j])
    return values, slopes
