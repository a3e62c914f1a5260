"""Fewer nodes of a `Mixture`, reweighted to give the same density where the posterior is.

Each node costs as much as a whole likelihood, yet neighbouring ones are nearly the same function
of the parameters. A sampler needs only their sum.
"""

import numpy as np
from scipy.optimize import nnls
from scipy.special import softmax

from bayes_basis._types import Floats
from bayes_basis.problem.mixture import Mixture

_MOVED = 0.02  # the total variation distance: no probability changes by more, and most by far less
_WORST = 0.3  # the share by which the density may be off at any one point, so that tails are kept


def condensed(mixture: Mixture, mean: Floats, variance: Floats) -> Mixture:
    """The fewest nodes that a greedy choice finds, given the moments at a posterior sample."""
    shares = softmax(mixture.log_joint(mean, variance), axis=1)
    ones, left = np.ones(len(shares)), np.flatnonzero(shares.max(axis=0) > 1e-9).tolist()
    kept: list[int] = []
    while left and len(kept) < len(shares.T) // 2:
        fits = [nnls(shares[:, [*kept, node]], ones) for node in left]
        best = int(np.argmin([misses for _, misses in fits]))
        kept, factors = [*kept, left.pop(best)], fits[best][0]
        errors = np.abs(shares[:, kept] @ factors - 1)
        if errors.mean() / 2 < _MOVED and errors.max() < _WORST:
            some = mixture.take(np.array(kept)[factors > 0])
            return some._replace(log_weights=some.log_weights + np.log(factors[factors > 0]))
    return mixture
