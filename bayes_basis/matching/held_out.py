"""One fold's held-out runs as stand-ins for z, under one W."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from bayes_basis._types import Floats
from bayes_basis.basis import Geometry
from bayes_basis.emulator import Emulator
from bayes_basis.emulator.coefficients import Fold

_PRIOR_PRECISION = 12.0  # of an input that is spread evenly over one unit


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The terms of Theorem 1 for each run, on the principal axes of its own H V Hᵀ.

    On those axes S is diagonal whatever factor multiplies V, so trying a factor costs little.

    Attributes
    ----------
    reconstruction_errors : (runs,)
        R, without observation noise.
    unexplained : (runs,)
        The part of R that the unemulated directions' variance does not account for.
    variances, errors : (runs, q)
        The eigenvalues of H V Hᵀ, and y − H m.
    slopes : (runs, q, d)
        H ∂m/∂x.
    noise : (runs, q, k)
        Turns standard normal draws into observation noise.
    """

    reconstruction_errors: Floats
    unexplained: Floats
    variances: Floats
    errors: Floats
    slopes: Floats
    noise: Floats

    @classmethod
    def measure(cls, emulator: Emulator, fold: Fold, geometry: Geometry) -> Self:
        rows, d = geometry.rows, len(emulator.ensemble.space.names)
        centre, whitening, frame, loadings, _ = fold.subspace.projector(rows)
        anomalies = (rows[fold.held_out] - centre) @ whitening
        targets = anomalies @ frame.T
        missed = np.sum((anomalies - targets @ frame) ** 2, axis=1)
        axes, spread, _ = np.linalg.svd(loadings * np.sqrt(fold.variance)[:, None])
        return cls(
            missed,
            # Unemulated directions of variance λ account for Σ λ / (1 + λ).
            missed - rows.shape[1] + np.sum(whitening**2),
            spread**2,
            np.einsum("pq,pqk->pk", targets - fold.mean @ loadings.T, axes),
            axes.mT @ loadings @ fold.slope[..., :d],
            axes.mT @ np.linalg.qr(whitening @ frame.T, mode="r").T,
        )

    def quadratics(self, factor: float, repeats: int, rng: np.random.Generator) -> Floats:
        """Draws of I(x) − R at the true x, and below them the mean share that `factor` leaves."""
        count, _, k = self.noise.shape
        noisy = self.errors[..., None] + self.noise @ rng.standard_normal((count, k, repeats))
        total = 1 + factor * self.variances
        draws = np.sum(noisy**2 / total[..., None], axis=1)
        share = np.mean((1 + self.variances) / total, axis=1)
        return np.array([draws.ravel(), np.repeat(share, repeats)])

    def coverage(self, factor: float, probability: float) -> Floats:
        """The chance that each central interval of the linearised posterior holds the truth."""
        weighted = (self.slopes / (1 + factor * self.variances)[..., None]).mT
        prior = _PRIOR_PRECISION * np.eye(self.slopes.shape[-1])
        precision = weighted @ self.slopes
        covariance = np.linalg.inv(precision * (1 + 1e-12 * prior) + prior)
        gain = covariance @ weighted
        bias = np.einsum("pdq,pq->pd", gain, self.errors)
        scatter = np.sqrt(np.sum((gain @ self.noise) ** 2, -1) + np.sum(covariance**2 @ prior, -1))
        reach = ndtri(0.5 + probability / 2) * np.sqrt(covariance.diagonal(0, 1, 2))
        return np.asarray(ndtr((reach - bias) / scatter) - ndtr((-reach - bias) / scatter))
