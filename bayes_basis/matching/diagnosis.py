"""Why nothing fits, and how much more error would let something fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.stats import chi2

from bayes_basis.basis import Geometry
from bayes_basis.basis.selection import Components
from bayes_basis.cov import Scaled
from bayes_basis.data import Alignment
from bayes_basis.emulators import Emulator
from bayes_basis.matching.errors import Cause

_LARGEST = 1e20
_STRETCH = 10.0  # ensemble sds along a pattern that a larger basis could still follow
_PRECISION = 1.03


def find_cause(
    emulator: Emulator, alignment: Alignment, geometry: Geometry, allowed: float
) -> Cause:
    """The cause of a terminal case, where a reconstruction error of `allowed` would pass."""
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


def find_multipliers(
    emulator: Emulator,
    alignment: Alignment,
    geometry: Geometry,
    excess: Callable[[Geometry], float],
) -> tuple[float, float]:
    """The factors on every sd, and on the discrepancy's alone, that bring `excess` under 1."""
    overall = _least(lambda factor: excess(geometry.scaled(factor)), 1.0)
    if not alignment.discrepancy:
        return overall, float(np.sqrt(overall**2 - 1))

    def with_discrepancy(factor: float) -> float:
        scaled = {name: Scaled(w, sd=factor) for name, w in alignment.discrepancy.items()}
        wider = replace(alignment, errors=(alignment.errors[0], scaled))
        try:
            return excess(emulator.basis.span.measure(wider, wider.factor()))
        except ValueError:  # so much discrepancy that the error is lost to rounding
            return np.inf

    return overall, _least(with_discrepancy, overall, largest=1e3 * overall)


def _least(excess: Callable[[float], float], low: float, largest: float = _LARGEST) -> float:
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
