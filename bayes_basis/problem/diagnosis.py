"""Why nothing fits, and how much more error would let something fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import chi2

from bayes_basis._progress import progress
from bayes_basis._types import Floats
from bayes_basis.basis import Geometry
from bayes_basis.basis.selection import RISK, Components
from bayes_basis.cov import Scaled
from bayes_basis.problem.bounds import Bound, reconstruction_ratio, threshold_of
from bayes_basis.problem.errors import Cause, EmptyNROYError, TerminalCaseError
from bayes_basis.problem.experiment import Experiment
from bayes_basis.problem.names import with_names
from bayes_basis.problem.null import NullDistribution
from bayes_basis.problem.rules import FieldRule

_LARGEST = 1e20
_STRETCH = 10.0  # ensemble sds along a pattern that a larger basis could still follow
_PRECISION = 1.03


def reachable(
    alternatives: Sequence[tuple[Experiment, ...]], bound: Bound
) -> list[tuple[Experiment, ...]]:
    """The values of the errors under which no experiment is the terminal case. There are some."""
    risk = RISK / len(alternatives[0])
    ratios = np.array(
        [
            [reconstruction_ratio(bound, risk, each.null, each.geometry) for each in experiments]
            for experiments in progress(alternatives, "Whitening")
        ]
    )
    if (passed := np.flatnonzero(ratios.max(axis=1) < 1)).size:
        return [alternatives[i] for i in passed.tolist()]
    best = int(ratios.max(axis=1).argmin())
    worst = alternatives[best][int(ratios[best].argmax())]
    error = worst.null.misfit(worst.geometry).reconstruction_error
    threshold = error / ratios[best].max()

    def excess(geometry: Geometry) -> float:
        null = NullDistribution.measure(worst.emulator, geometry)
        return reconstruction_ratio(bound, risk, null, geometry)

    allowed = worst.null.most_reconstruction_error if bound == "calibrated" else threshold
    multipliers = _multipliers(worst, excess)
    raise with_names(
        TerminalCaseError(_cause(worst, allowed), error, threshold, *multipliers), worst
    )


def empty_space(
    rule: FieldRule, experiments: Sequence[Experiment], bound: Bound, best: Floats
) -> EmptyNROYError:
    """The error for the experiment that the `best` parameter values miss most."""
    e = int(np.argmax([rule.experiment_score(e, best)[0] for e in range(len(experiments))]))
    worst, factors = experiments[e], rule.tolerances[e][0].misfit.variance_factors
    mean, variance = rule.predictor.moments(rule.space.inputs(best, worst.controls))

    def excess(geometry: Geometry) -> float:
        null = NullDistribution.measure(worst.emulator, geometry)
        misfit = null.misfit(geometry)._replace(variance_factors=factors)
        threshold = threshold_of(
            bound, RISK / len(experiments), null, geometry, misfit, variance[0]
        )
        return float(misfit.terms(mean, variance)[0][0] / max(threshold, 1e-3))

    found = float(rule.implausibility(best)[0])
    error = EmptyNROYError(
        "ensemble cannot reach", found, rule.threshold, *_multipliers(worst, excess)
    )
    return with_names(error, worst)


def _cause(experiment: Experiment, allowed: float) -> Cause:
    """The cause of a terminal case, where a reconstruction error of `allowed` would pass."""
    emulator, alignment, geometry = experiment.emulator, experiment.alignment, experiment.geometry
    # The ensemble has a pattern only if some runs vary along it, not just because it spans it.
    pca = Components.of(geometry.rows)
    gain = _STRETCH**2 * pca.variances / (1 + _STRETCH**2 * pca.variances)
    reached = gain * (pca.axes @ geometry.observed)
    missed = geometry.outside + np.sum((geometry.observed - reached @ pca.axes) ** 2)
    freedom = geometry.size - np.sum(gain * (2 - gain))
    if missed < allowed * freedom / geometry.size or freedom < 1:
        return "truncated basis"
    span, weights = emulator.basis.span, pca.left @ (reached / pca.spread)
    left_over = alignment.values - alignment.observe(span.mean + span.combine(weights[None])[0])
    # Noise is rough everywhere once whitened. A pattern is smooth, or confined to a few cells.
    steps = np.diff(alignment.factor().whiten(left_over[None])[0])
    noise = np.median(steps**2) / (2 * chi2.median(1)) * len(steps)
    rough = noise - freedom > 0.5 * (missed - freedom)
    return "errors too small" if rough else "ensemble cannot reach"


def _multipliers(
    experiment: Experiment, excess: Callable[[Geometry], float]
) -> tuple[float, float]:
    """The factors on every sd, and on the discrepancy's alone, that bring `excess` under 1."""
    emulator, alignment, geometry = experiment.emulator, experiment.alignment, experiment.geometry
    overall = least_factor(lambda factor: excess(geometry.scaled(factor)), 1.0)
    if not alignment.discrepancy:
        return overall, float(np.sqrt(overall**2 - 1))

    def with_discrepancy(factor: float) -> float:
        scaled = {name: Scaled(w, sd=factor) for name, w in alignment.discrepancy.items()}
        wider = replace(alignment, errors=(alignment.errors[0], scaled))
        try:
            return excess(emulator.basis.span.measure(wider, wider.factor()))
        except ValueError:  # so much discrepancy that the error is lost to rounding
            return np.inf

    return overall, least_factor(with_discrepancy, overall, largest=1e3 * overall)


def least_factor(excess: Callable[[float], float], low: float, largest: float = _LARGEST) -> float:
    """The least factor above `low` that passes, rounded up so that it still does when printed."""
    high = low
    while (value := excess(high)) > 1:
        low, high = high, high * max(np.sqrt(value), 2.0)
        if high > largest:
            return np.inf
    while high > _PRECISION * low:
        middle = np.sqrt(low * high)
        low, high = (middle, high) if excess(middle) > 1 else (low, middle)
    return float(_PRECISION * high)
