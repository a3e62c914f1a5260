"""The next wave: whether it is worth running, and where to put its runs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger
from scipy.spatial.distance import cdist
from scipy.stats import chi2

from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.basis import Misfit
from bayes_basis.basis.selection import RISK
from bayes_basis.emulators.predictors import Widened
from bayes_basis.problem import Domain, Problem
from bayes_basis.problem.rules import FieldRule

_WORTHWHILE = 0.5
_CANDIDATES = 500
_SOFTER = (
    0.25  # half of the posterior's candidates are for errors twice as large, to cover its edge
)
_TURNS = 0, 1, 0, 2, 0, 1, 0  # of every seven runs: for the posterior, its core and the whole space
_BEYOND = 3.0  # a variance factor that seldom arises by chance
_TIE_BREAK = 0.01  # spreads the runs where the emulator's covariance says little
_ROUNDING = 1e-4  # of a variance, which is all that is left of it near a chosen run


class Outlook(NamedTuple):
    """What a better emulator could still do, averaged over the NROY space.

    Attributes
    ----------
    variance_ratio
        The emulator's variance over W's, along the worst emulated vector (the median).
    share_kept
        The share of the space that a perfect emulator is expected to keep.
    """

    variance_ratio: float
    share_kept: float

    @property
    def worthwhile(self) -> bool:
        """Whether the emulator limits the match, so that more runs should halve the space."""
        return self.variance_ratio > 1 and self.share_kept < _WORTHWHILE


def _weights(misfit: Misfit) -> Floats:
    """What turns each coefficient's variance into a multiple of W."""
    return np.sum(misfit.loadings**2, axis=0) * misfit.variance_factors


def outlook(rule: FieldRule, values: Floats, rng: np.random.Generator) -> Outlook:
    """The outlook at points that sample the NROY space."""
    mean, variance = rule.predictor.moments(rule.space.inputs(values, rule.controls[0]))
    misfit, threshold = rule.tolerances[0][0]
    possible = rng.normal(mean, np.sqrt(variance * misfit.variance_factors))
    quadratic, _ = misfit.terms(possible, np.zeros_like(variance))
    return Outlook(
        float(np.median((variance * _weights(misfit)).max(axis=1))),
        float(np.mean(quadratic <= min(threshold, chi2.isf(RISK, mean.shape[1])))),
    )


def next_runs(problem: Problem | None, domain: Domain, n: int, rng: np.random.Generator) -> Floats:
    """Values of the parameters, then the controls, for `n` runs inside the `domain`.

    Most are chosen to sharpen the emulator where the posterior is. The rest do so over the whole
    domain, where a second mode may hide behind the emulator's errors.
    """
    space, size = domain.space, max(_CANDIDATES, 2 * n)
    unit = domain.population(size // 2 if problem else size, rng)
    if problem is None:
        return space.from_unit(unit[_choose(_closeness(unit), np.ones((n, len(unit))))])
    # With its variance factors, the posterior stays near the runs and expects the emulator to miss.
    ones = np.ones(problem.emulator.basis.n_vectors)
    hopeful = replace(problem, corrections=replace(problem.corrections, variance_factors=ones))
    search = hopeful.search(domain, rng, 2, size)
    softer = search.unit[np.searchsorted(search.strengths, _SOFTER)]
    predictor, best = problem.emulator.widened, search.unit[-1, 1::2]
    if np.max(problem.corrections.variance_factors) > _BEYOND:
        # No run has reached z yet. With a constant variance, the search ends where the mean is best.
        typical = np.median(problem.moments(space.from_unit(best))[0][1], axis=0)
        steady = Widened(np.full(len(ones), 1e-9), predictor, 1e9 * typical)
        best = hopeful.search(domain, rng, 1, size // 2, steady).unit[-1]
    pools = [np.vstack([search.unit[-1, 0::2], softer[1::2]]), best, unit]
    kinds = np.repeat(range(3), [len(pool) for pool in pools])
    unit, favoured = np.vstack(pools), kinds == 0
    controls = problem.controls[rng.integers(len(problem.controls), size=len(unit))]
    values = np.hstack([space.from_unit(unit), controls])
    inputs = space.inputs(values)
    # An axis counts by its variance over W's, and no more once that passes 1.
    weights = _weights(problem.misfits[0])
    weights = weights / (1 + weights * np.median(predictor.moments(inputs[favoured])[1], axis=0))
    covariance = predictor.covariance(inputs, weights)
    covariance += (
        _TIE_BREAK * np.median(covariance.diagonal()[favoured]) * _closeness(inputs, favoured)
    )
    return values[_choose(covariance, np.resize(_TURNS, n)[:, None] == kinds)]


def _closeness(points: Floats, typical: Bools | slice = slice(None)) -> Floats:
    """A correlation that falls off over the spread of the `typical` points."""
    scaled = points / points[typical].std(axis=0).clip(1e-300) / np.sqrt(points.shape[1])
    return np.asarray(np.exp(-cdist(scaled, scaled)))


def _choose(covariance: Floats, targets: Floats) -> Ints:
    """One point for each row of `targets`, among those that the row marks.

    It is the point whose run would remove the largest share of the variance at those marked, given
    the runs already chosen.
    """
    floor, chosen = _ROUNDING * covariance.diagonal(), []
    for marked in targets:
        variance = np.maximum(covariance.diagonal(), 0) + floor
        gain = (marked / variance) @ np.square(covariance) / variance
        gain[chosen] = -1.0
        chosen.append(best := int(np.where(marked, gain, -2.0).argmax()))
        column = covariance[best] / np.sqrt(variance[best])
        covariance = dger(-1.0, column, column, a=covariance.T, overwrite_a=True).T
    return np.array(chosen)
