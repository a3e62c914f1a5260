"""Held-out runs as stand-ins for z, and the variance that their posteriors need to cover."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from bayes_basis._types import Floats
from bayes_basis.emulators.coefficients import Fold

_PRIOR_PRECISION = 12.0  # of an input that is spread evenly over one unit
_INTERVAL = 0.9
_MARGIN = 1.15  # on the errors, for the curvature that a linearised posterior leaves out
_MOST_CAUTION = 30.0


class Standardised(NamedTuple):
    """For each run, quantities multiplied by S^(−1/2), with S = I + H V Hᵀ as in Theorem 1."""

    errors: Floats  # y − H m, (runs, q)
    slopes: Floats  # H ∂m/∂x, (runs, q, d)
    noise: Floats  # turns standard normal draws into observation noise, (runs, q, k)
    spread: Floats  # the root of the emulator's own H V Hᵀ, without any caution, (runs, q, q)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One fold's runs in the terms of Theorem 1, under one W and without observation noise.

    Attributes
    ----------
    reconstruction_errors : (runs,)
    unexplained : (runs,)
        The part of those that the unemulated directions' variance does not account for.
    """

    fold: Fold
    loadings: Floats
    targets: Floats
    noise: Floats
    reconstruction_errors: Floats
    unexplained: Floats

    @classmethod
    def measure(cls, fold: Fold, rows: Floats) -> Self:
        """From the span's fields in whitened coordinates."""
        centre, whitening, frame, loadings, _ = fold.subspace.projector(rows)
        anomalies = (rows[fold.held_out] - centre) @ whitening
        targets = anomalies @ frame.T
        missed = np.sum((anomalies - targets @ frame) ** 2, axis=1)
        expected = rows.shape[1] - np.sum(whitening**2)  # Σ λ / (1 + λ) over unemulated variances
        noise = np.linalg.qr(whitening @ frame.T, mode="r").T
        return cls(fold, loadings, targets, noise, missed, missed - expected)

    def standardised(self, caution: float) -> Standardised:
        """With `caution` times each coefficient's mean variance added to V."""
        fold, h = self.fold, self.loadings
        variance = fold.variance + caution * fold.variance.mean(axis=0)
        axes, spread, _ = np.linalg.svd(h * np.sqrt(variance)[:, None])
        whitening = axes.mT / np.sqrt(1 + spread**2)[..., None]
        return Standardised(
            np.einsum("pkq,pq->pk", whitening, self.targets - fold.mean @ h.T),
            whitening @ h @ fold.slope,
            whitening @ self.noise,
            whitening @ h * np.sqrt(fold.variance)[:, None],
        )

    def coverage(self, caution: float, n_parameters: int) -> Floats:
        """The chance that each central 90% interval of the linearised posterior holds the truth."""
        errors, slopes, noise, _ = self.standardised(caution)
        slopes, prior = slopes[..., :n_parameters], _PRIOR_PRECISION * np.eye(n_parameters)
        covariance = np.linalg.inv(slopes.mT @ slopes * (1 + 1e-12 * prior) + prior)
        gain = covariance @ slopes.mT
        bias = _MARGIN * np.einsum("pdq,pq->pd", gain, errors)
        scatter = np.sqrt(np.sum((gain @ noise) ** 2, -1) + np.sum(covariance**2 @ prior, -1))
        reach = ndtri(0.5 + _INTERVAL / 2) * np.sqrt(covariance.diagonal(0, 1, 2))
        return np.asarray(ndtr((reach - bias) / scatter) - ndtr((-reach - bias) / scatter))


def covering_caution(folds: list[Fold], rows: Floats, n_parameters: int) -> float:
    """The least `caution` at which the held-out runs' 90% intervals cover 90%.

    An emulator's error tends to look like a shift in the parameters, in all the coefficients at
    once. Each variance can then be right while the posterior counts one error q times over. The
    remedy is added, not multiplied: overstating a variance that vanishes at the runs would draw
    the posterior towards them.
    """
    held_out = [HeldOut.measure(fold, rows) for fold in folds]

    def shortfall(log_total: float) -> float:
        covered = [runs.coverage(np.expm1(log_total), n_parameters) for runs in held_out]
        return _INTERVAL - 1e-6 - float(np.concatenate(covered).mean())

    top = np.log1p(_MOST_CAUTION)
    if shortfall(0.0) <= 0:
        return 0.0
    return float(np.expm1(top if shortfall(top) > 0 else brentq(shortfall, 0.0, top, xtol=0.02)))
