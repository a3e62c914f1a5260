"""A mixture of the Matérn 5/2 and 9/2 correlations, in a form that vectorises.

With r the distance between inputs in the metric, and ρ the share of the rougher one,

    k = (1 + r + r²/3 + (1 − ρ) (10 r² + 10 r³ + r⁴) / 105) exp(−r).
"""

import math

import numpy as np
from numba import njit

from bayes_basis._compiled import compiled
from bayes_basis._types import Floats

_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_FAR = 1e4  # r² beyond which k is under 1e-39; stopping here avoids slow subnormal numbers


@njit(inline="always", fastmath={"contract"})
def _decay(r: float) -> float:
    """exp(−r) to rounding, as 2ⁿ exp(f); a call to the C library would stop vectorisation."""
    rounded = _ROUNDER - r * (1 / math.log(2))
    f = -r - (rounded - _ROUNDER) * math.log(2)
    even, odd = _TAYLOR[12], 0.0  # two short chains of products run side by side
    for power in (10, 8, 6, 4, 2, 0):
        even = even * (f * f) + _TAYLOR[power]
        odd = odd * (f * f) + _TAYLOR[power + 1]
    two_to_n = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return (even + f * odd) * two_to_n


@compiled("contract")
def correlate(squares: Floats, roughness: float, slopes: Floats | None) -> None:
    """Replace squared distances by correlations. Any `slopes` get the rows dk/d(r²) and dk/dρ."""
    smoothness = 1 - roughness
    for i in range(len(squares)):
        square = min(abs(squares[i]), _FAR)
        r = math.sqrt(square)
        decay, extra = _decay(r), square * (10 + 10 * r + square) * (1 / 105)
        squares[i] = (1 + r + square * (1 / 3) + smoothness * extra) * decay
        if slopes is not None:
            gain = (20 * (1 + r) - square * (6 + r)) * (1 / 210)
            slopes[0, i] = (smoothness * gain - (1 + r) * (1 / 6)) * decay
            slopes[1, i] = -extra * decay
