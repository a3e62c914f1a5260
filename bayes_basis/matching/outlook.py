"""Whether another wave is worth running."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.emulators.predictors import Predictor, Widened
from bayes_basis.matching.planning import axis_weights
from bayes_basis.problem.rules import FieldRule

_WORTHWHILE = 0.5  # the share of the space that a wave must be expected to leave, at most
_JITTER = 1e-6  # of each run's variance, so that runs at one point can be told apart


class Outlook(NamedTuple):
    """What the next wave is expected to do, averaged over the NROY space.

    Attributes
    ----------
    variance_ratio
        The emulator's variance over W's, along the worst emulated vector (the median).
    share_kept
        The share of the space that the next wave is expected to keep.
    noise_share
        The share of that variance that is the simulator's own noise, which no run removes.
    """

    variance_ratio: float
    share_kept: float
    noise_share: float

    @property
    def worthwhile(self) -> bool:
        """Whether the emulator's ignorance limits the match, and a wave should halve the space."""
        return self.variance_ratio * (1 - self.noise_share) > 1 and self.share_kept < _WORTHWHILE


def outlook(rule: FieldRule, values: Floats, runs: Floats, rng: np.random.Generator) -> Outlook:
    """The outlook at `values` that sample the NROY space, if the next wave is at `runs`."""
    misfit, threshold = rule.tolerances[0][0]
    inputs, count = rule.space.inputs(values, rule.controls[0]), len(values)
    mean, variance = rule.predictor.moments(inputs)
    predictor, own, learnable = _learnable(rule.predictor, inputs)

    # All the coefficients are taken to lose the same share of what runs can remove.
    weights = axis_weights(misfit, variance)
    covariance = predictor.covariance(np.vstack([inputs, rule.space.inputs(runs)]), weights)
    among, across = covariance[count:, count:], covariance[count:, :count]
    among[np.diag_indices_from(among)] *= 1 + _JITTER
    removed = np.sum(across * np.linalg.solve(among, across), axis=0)
    share = np.clip(removed / (learnable @ weights + 1e-300), 0, 1)[:, None]
    learned = share * learnable / own * variance

    updated = rng.normal(mean, np.sqrt(learned * misfit.variance_factors))
    kept = misfit.terms(updated, variance - learned)[0] <= threshold
    variance_ratio, noise_share = emulator_variance(rule, values)
    return Outlook(variance_ratio, float(kept.mean()), noise_share)


def emulator_variance(rule: FieldRule, values: Floats) -> tuple[float, float]:
    """An `Outlook`'s `variance_ratio` and `noise_share`, at any `values`."""
    inputs, misfit = rule.space.inputs(values, rule.controls[0]), rule.tolerances[0][0].misfit
    variance, (_, own, learnable) = (
        rule.predictor.moments(inputs)[1],
        _learnable(rule.predictor, inputs),
    )
    ratios = variance * np.sum(misfit.loadings**2, axis=0) * misfit.variance_factors
    worst = np.arange(len(values)), ratios.argmax(axis=1)
    return float(np.median(ratios[worst])), float(1 - np.median(learnable[worst] / own[worst]))


def _learnable(predictor: Predictor, inputs: Floats) -> tuple[Predictor, Floats, Floats]:
    """The predictor with nothing added, its variance, and the part of that which runs can remove.

    What is added keeps in step with the rest, so it is noise in the same share.
    """
    if isinstance(predictor, Widened):
        predictor = replace(predictor, added=0 * predictor.added)
    own, learnable = (each.moments(inputs)[1] for each in (predictor, predictor.learnable()))
    if np.array_equal(own, learnable):  # the noise is the same everywhere
        learnable = own - predictor.noise()
    return predictor, own.clip(1e-300), learnable.clip(0, own)
