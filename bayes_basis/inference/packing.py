"""Several arrays as one, so that compiled code has one signature whatever the problem."""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from bayes_basis._types import Floats


def pack(*arrays: ArrayLike) -> Floats:
    """The total length, the offset of each array and of the end, then the arrays, flattened."""
    flat = [np.ravel(array) for array in arrays]
    offsets = len(flat) + 2 + np.cumsum([0, *map(len, flat)])
    return np.concatenate([offsets[-1:], offsets, *flat], dtype=float)


@njit(cache=True, nogil=True)
def part(packed: Floats, index: int) -> Floats:
    """A flat view of one of the arrays that were packed."""
    return packed[int(packed[index + 1]) : int(packed[index + 2])]
