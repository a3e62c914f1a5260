"""Observations that lie beyond every run along some vector, as where the runs missed a peak."""

import numpy as np

from bayes_basis._types import Floats

IF_PERFECT, _IF_UNSKILLED = 4.0, 400.0  # factors on a variance: twice the sd, and twenty times
_SDS = 2.0


def gaps_beyond(loadings: Floats, target: Floats, scores: Floats) -> Floats:
    """How far z lies outside the runs' `scores` on each vector, less what its errors explain.

    `target` is z in whitened coordinates, in which the vectors are the columns of `loadings`.
    """
    inverse = np.linalg.pinv(loadings)
    wanted, sd = inverse @ target, np.linalg.norm(inverse, axis=1)
    gaps = np.maximum(scores.min(axis=0) - wanted, wanted - scores.max(axis=0))
    return np.asarray((gaps - 2 * sd).clip(0))


def most_doubt(scores: Floats, skill: Floats) -> Floats:
    """The largest factor on each variance that such a gap can call for.

    It falls with the skill, so that a well emulated simulator that cannot reach z is still caught.
    """
    unexplained = (1 - skill).clip(0, 1)
    # A coefficient may look well emulated through what it shares with the others.
    correlations = np.atleast_2d(np.corrcoef(scores.T))
    own = unexplained * np.linalg.pinv(np.nan_to_num(correlations), hermitian=True).diagonal()
    return np.asarray(IF_PERFECT + _IF_UNSKILLED * own.clip(unexplained, 1))


def bridging_variance(gaps: Floats, scores: Floats, skill: Floats, usual: Floats) -> Floats:
    """A variance with which any point might reach z, as the runs cannot show which one does."""
    return np.minimum((gaps / _SDS) ** 2, (most_doubt(scores, skill) - IF_PERFECT) * usual)
