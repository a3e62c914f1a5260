"""Whether another wave is worth running."""

from typing import NamedTuple

import numpy as np

from bayes_basis._types import Floats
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
    predictor, (misfit, threshold) = rule.predictor, rule.tolerances[0][0]
    inputs, count = rule.space.inputs(values, rule.controls[0]), len(values)
    mean, variance = predictor.moments(inputs)
    noise = (variance - predictor.learnable().moments(inputs)[1]).clip(0)  # where it varies
    noise = noise if noise.any() else np.minimum(predictor.noise(), variance)

    # All the coefficients are taken to lose the same share of what runs can remove.
    weights = axis_weights(misfit, variance)
    covariance = predictor.covariance(np.vstack([inputs, rule.space.inputs(runs)]), weights)
    among, across = covariance[count:, count:], covariance[count:, :count]
    among[np.diag_indices_from(among)] *= 1 + _JITTER
    removed = np.sum(across * np.linalg.solve(among, across), axis=0)
    share = np.clip(removed / ((variance - noise) @ weights + 1e-300), 0, 1)[:, None]
    learned = share * (variance - noise)

    updated = rng.normal(mean, np.sqrt(learned * misfit.variance_factors))
    kept = misfit.terms(updated, variance - learned)[0] <= threshold
    variance_ratio, noise_share = emulator_variance(rule, values)
    return Outlook(variance_ratio, float(kept.mean()), noise_share)


def emulator_variance(rule: FieldRule, values: Floats) -> tuple[float, float]:
    """An `Outlook`'s `variance_ratio` and `noise_share`, at any `values`."""
    predictor, misfit = rule.predictor, rule.tolerances[0][0].misfit
    variance = predictor.moments(rule.space.inputs(values, rule.controls[0]))[1]
    noise = np.minimum(predictor.noise(), variance)
    ratios = variance * np.sum(misfit.loadings**2, axis=0) * misfit.variance_factors
    worst = np.arange(len(values)), ratios.argmax(axis=1)
    noise_share = np.median(noise[worst] / variance[worst].clip(1e-300))
    return float(np.median(ratios[worst])), float(noise_share)
