"""The Matérn 5/2 correlation, in a form that vectorises.

With inputs multiplied by √5 / length scale and r the distance between them,

    k = (1 + r + r²/3) exp(−r),      dk/d(r²) = −(1 + r) exp(−r) / 6.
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
def correlate(squares: Floats, slopes: Floats | None) -> None:
    """Replace squared distances by correlations, and fill `slopes` with dk/d(r²) if given."""
    for i in range(len(squares)):
        square = min(abs(squares[i]), _FAR)
        r = math.sqrt(square)
        decay = _decay(r)
        squares[i] = (1 + r + square * (1 / 3)) * decay
        if slopes is not None:
            slopes[i] = (1 + r) * decay * (-1 / 6)


@njit(inline="always")
def lift(inputs: Floats, scale: Floats, lifted: Floats) -> None:
    """Write rows [u, |u|², 1] for u = inputs × scale; times `anchor`, they give r²."""
    d = len(scale)
    for i in range(len(inputs)):
        total = 0.0
        for j in range(d):
            u = inputs[i, j] * scale[j]
            lifted[i, j] = u
            total += u * u
        lifted[i, d] = total
        lifted[i, d + 1] = 1.0


@compiled()
def anchor(inputs: Floats, scale: Floats) -> Floats:
    """Columns [−2u, 1, |u|²] for the runs."""
    n, d = inputs.shape
    anchors = np.zeros((d + 2, n))
    for i in range(n):
        anchors[d, i] = 1.0
        for j in range(d):
            u = inputs[i, j] * scale[j]
            anchors[j, i] = -2 * u
            anchors[d + 1, i] += u * u
    return anchors
