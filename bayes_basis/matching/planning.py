"""The next wave: whether it is worth running, and where to put its runs."""

from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from bayes_basis._types import Floats, Ints
from bayes_basis.basis.selection import RISK
from bayes_basis.problem.rules import FieldRule

_WORTHWHILE = 0.5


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


def _weights(rule: FieldRule) -> Floats:
    """What turns each coefficient's variance into a multiple of W."""
    misfit = rule.tolerances[0][0].misfit
    return np.sum(misfit.loadings**2, axis=0) * misfit.variance_factors


def outlook(rule: FieldRule, values: Floats, rng: np.random.Generator) -> Outlook:
    """The outlook at points that sample the NROY space."""
    mean, variance = rule.predictor.moments(rule.space.inputs(values, rule.controls[0]))
    misfit, threshold = rule.tolerances[0][0]
    possible = rng.normal(mean, np.sqrt(variance * misfit.variance_factors))
    quadratic, _ = misfit.terms(possible, np.zeros_like(variance))
    return Outlook(
        float(np.median((variance * _weights(rule)).max(axis=1))),
        float(np.mean(quadratic <= min(threshold, chi2.isf(RISK, mean.shape[1])))),
    )


def choose_runs(rule: FieldRule | None, values: Floats, unit: Floats, pools: list[slice]) -> Ints:
    """One candidate from each of `pools` in turn: the one that would tell the most.

    That is where the emulator's variance is largest against W, given the runs already chosen.
    Distance from those runs counts too, which fills the space where the emulator is already good.
    """
    count = len(values)
    covariance = np.zeros((0, count, count))
    if rule is not None:
        covariance = rule.predictor.covariance(rule.space.inputs(values, rule.controls[0]))
        covariance *= _weights(rule)[:, None, None]
    variance = covariance.diagonal(0, 1, 2).copy()
    factors = np.zeros((len(covariance), len(pools), count))
    spread = unit / unit.std(axis=0).clip(1e-300)
    distance, chosen = np.full(count, np.inf), []
    for step, pool in enumerate(pools):
        gain = np.log1p(variance.clip(0)).sum(axis=0) + 1e-9
        merit = gain * np.minimum(distance, 1e9)
        best = pool.start + int(merit[pool].argmax())
        chosen.append(best)
        distance = np.minimum(distance, np.linalg.norm(spread - spread[best], axis=1))
        row = covariance[:, best] - np.einsum(
            "ks,ksp->kp", factors[:, :step, best], factors[:, :step]
        )
        factors[:, step] = row / np.sqrt(row[:, [best]].clip(0) + 1e-6)
        variance -= factors[:, step] ** 2
    return np.array(chosen)
