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
def _log1p(y: float) -> float:
    """log(1 + y) to rounding; a call to the C library would stop vectorisation.

    With 1 + y = 2ⁿ (1 + f), it is n log 2 + 2 artanh(f / (2 + f)), whose series is short.
    """
    n = (np.float64((1 + y) * math.sqrt(2)).view(np.int64) >> 52) - 1023
    shrink = np.int64((1023 - n) << 52).view(np.float64)
    f = y * shrink + (shrink - 1)
    s, series = f / (2 + f), 0.0
    for power in (21, 19, 17, 15, 13, 11, 9, 7, 5, 3, 1):
        series = series * (s * s) + 2 / power
    return float(np.int32(n) * math.log(2) + s * series)


@njit(inline="always", error_model="numpy")
def bend(table: Floats, j: int, value: float) -> tuple[float, float]:
    """The warped value of input j, and its derivative."""
    w, growth, lower, width = table[0, j], table[1, j], table[2, j], table[3, j]
    t = (value - lower) / width
    inside = min(max(t, 0.0), 1.0)
    slope = growth / (w * (1 + growth * inside))
    bent = lower + width * (_log1p(growth * inside) / w + (t - inside) * slope)
    return (value, 1.0) if abs(w) < _TINY else (bent, slope)


@compiled("contract")
def bend_each(table: Floats, values: Floats) -> None:
    """`bend` in place, where the `table` has a column for each value."""
    for i in range(len(values)):
        values[i] = bend(table, i, values[i])[0]


@compiled()
def warped(table: Floats, inputs: Floats) -> tuple[Floats, Floats]:
    """`bend`, for (points, d) inputs."""
    values, slopes = np.empty_like(inputs), np.empty_like(inputs)
    for p in range(len(inputs)):
        for j in range(inputs.shape[1]):
            values[p, j], slopes[p, j] = bend(table, j, inputs[p, j])
    return values, slopes
