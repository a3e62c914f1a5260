"""The unit cube of prior quantiles, in which every search works."""

import numpy as np
from scipy.stats import qmc

from bayes_basis._types import Floats

EDGE = 1e-15
"""How far quantiles stay from 0 and 1, which keeps unbounded priors finite."""


def fill_cube(n: int, d: int, rng: np.random.Generator) -> Floats:
    """Return evenly spread points of the unit cube, in random order."""
    points = qmc.Sobol(d, rng=rng).random_base2(int(np.ceil(np.log2(n))))[:n]
    return rng.permutation(points).clip(EDGE, 1 - EDGE)
