"""Choosing between a new point and a replicate, for a stochastic simulator."""

import numpy as np

from bayes_basis._types import Bools, Floats
from bayes_basis.emulators.stochastic import StochasticEmulator

_AS_GOOD = 0.95  # the share of what a run teaches of the mean that its stand-in must teach too
_NEARBY = 0.05  # of the design's spread: more would leave too few points to follow the noise by


def with_replicates(emulator: StochasticEmulator, values: Floats, allowed: Bools) -> Floats:
    """Move each of the planned runs to a point that has one, if that would tell nearly as much.

    A replicate also tells the noise from a misfit of the mean, which a new point cannot. Where the
    mean is still in doubt between points, no other point stands in, and the run stays new.

    Parameters
    ----------
    values
        The planned parameters, with any controls.
    allowed
        Which of the emulator's own runs may be repeated.
    """
    ensemble, outputs = emulator.ensemble, emulator.predictor.outputs
    if values.shape[1] < len(ensemble.space.columns):  # The user will choose the controls.
        return values
    sites, result = np.unique(ensemble.values[allowed], axis=0), values.copy()
    inputs = ensemble.space.inputs(np.vstack([sites, values]))
    scaled = inputs / inputs[len(sites) :].std(axis=0).clip(1e-9)
    sites, occupied = np.vstack([sites, values]), np.arange(len(inputs)) < len(sites)
    for i in np.flatnonzero(~occupied).tolist():
        gaps = np.where(occupied, np.sqrt(np.mean((scaled - scaled[i]) ** 2, axis=1)), np.inf)
        pair = inputs[[i, nearest := int(gaps.argmin())]]
        if gaps[nearest] < _NEARBY and outputs.mean_correlation(pair)[0, 1] ** 2 > _AS_GOOD:
            result[i - len(inputs)] = sites[nearest]
        else:
            occupied[i] = True
    return result
