"""Variance factors, for observations that lie where the emulator is worse than it knows.

z is usually an outlier of the ensemble, often along a badly emulated pattern. Each coefficient's
variance gets a factor s ≥ 1 that maximises the marginal likelihood of z over the prior, less a
penalty of ½ log s. A factor can be large only where z lies beyond every run. Its ceiling falls with
the coefficient's skill, so that a well emulated simulator that cannot reach z is still caught.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from bayes_basis._compiled import compiled
from bayes_basis._types import Bools, Floats
from bayes_basis.basis import Misfit
from bayes_basis.basis.theorem import differentiate
from bayes_basis.emulators.beyond import IF_PERFECT, gaps_beyond, most_doubt

_AMONG_RUNS = 30.0  # among the runs, twice the sd is allowed once a tenth is unexplained


def beyond_runs(misfits: Sequence[Misfit], scores: Floats) -> Bools:
    """Along which vectors z lies beyond every run's `scores`, by more than its errors explain."""
    return np.asarray(sum(gaps_beyond(each.loadings, each.target, scores) for each in misfits)) > 0


def ceilings(misfits: Sequence[Misfit], scores: Floats, skill: Floats) -> Floats:
    """The largest factor for each coefficient."""
    among = np.minimum(1 + _AMONG_RUNS * (1 - skill).clip(0, 1), IF_PERFECT)
    return np.where(beyond_runs(misfits, scores), most_doubt(scores, skill), among)


def fit_factors(
    misfits: Sequence[Misfit], mean: Floats, variance: Floats, log_weights: Floats, largest: Floats
) -> Floats:
    """The factors, from all the experiments' moments at a weighted sample of the prior."""
    means, variances = (np.split(part, len(misfits), axis=1) for part in (mean, variance))
    moments = [(m.copy(), v.copy()) for m, v in zip(means, variances, strict=True)]

    def objective(log_factors: Floats) -> tuple[float, Floats]:
        inflated = [misfit._replace(variance_factors=np.exp(log_factors)) for misfit in misfits]
        terms = [misfit.terms(*each) for misfit, each in zip(inflated, moments, strict=True)]
        logs = log_weights - 0.5 * np.sum(terms, axis=(0, 1))
        weights = np.exp(logs - logs.max())
        slope = sum(
            _mean_slope(misfit, *each, weights / weights.sum())
            for misfit, each in zip(inflated, moments, strict=True)
        )
        return 0.5 * log_factors.sum() - logs.max() - math.log(weights.sum()), 0.5 - np.asarray(
            slope
        )

    bounds = [(0.0, top) for top in np.log(largest)]
    # From below and from above: a poor fit near the runs can hide a good one far from them.
    fits = [
        minimize(objective, start, jac=True, bounds=bounds, options={"gtol": 0.02, "maxfun": 30})
        for start in (np.zeros(len(largest)), np.log(largest))
    ]
    return np.exp(min(fits, key=lambda fit: fit.fun).x)


@compiled()
def _mean_slope(misfit: Misfit, mean: Floats, variance: Floats, weights: Floats) -> Floats:
    """The weighted mean of ∂ log p(z|x) / ∂ log s."""
    slope = np.zeros(mean.shape[1])
    for p in np.flatnonzero(weights > 1e-3 / len(weights)):
        point = differentiate(misfit, mean[p], variance[p])
        for k in range(len(slope)):
            slope[k] += weights[p] * variance[p, k] * (point.pull[k] ** 2 - point.information[k])
    return 0.5 * slope * misfit.variance_factors
