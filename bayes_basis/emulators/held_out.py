"""Held-out runs as stand-ins for z, and the corrections of variance that they call for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Subspace
from bayes_basis.emulators.corrections import Corrections

_PRIOR_PRECISION = 12.0  # of an input that is spread evenly over one unit
_INTERVAL = 0.9
_MARGIN = 1.15  # on the errors, for the curvature that a linearised posterior leaves out
_MOST_ADDED = 30.0


class Fold(NamedTuple):
    """What an emulator fitted without some runs predicted for them."""

    held_out: Ints
    subspace: Subspace
    mean: Floats
    variance: Floats
    slope: Floats  # of the mean, (held out, q, inputs)


class Standardised(NamedTuple):
    """For each run, quantities multiplied by S^(−1/2), with S = I + H V Hᵀ as in Theorem 1."""

    errors: Floats  # y − H m, (runs, q)
    slopes: Floats  # H ∂m/∂x, (runs, q, d)
    noise: Floats  # turns standard normal draws into observation noise, (runs, q, k)
    spread: Floats  # the root of the emulator's own H V Hᵀ, with nothing added, (runs, q, q)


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

    def standardised(self, added: float) -> Standardised:
        """With `added` times each coefficient's mean variance added to V."""
        fold, h = self.fold, self.loadings
        variance = fold.variance + added * fold.variance.mean(axis=0)
        axes, spread, _ = np.linalg.svd(h * np.sqrt(variance)[:, None])
        whitening = axes.mT / np.sqrt(1 + spread**2)[..., None]
        return Standardised(
            np.einsum("pkq,pq->pk", whitening, self.targets - fold.mean @ h.T),
            whitening @ h @ fold.slope,
            whitening @ self.noise,
            whitening @ h * np.sqrt(fold.variance)[:, None],
        )

    def coverage(self, added: float, n_parameters: int) -> Floats:
        """The chance that each central 90% interval of the linearised posterior holds the truth."""
        errors, slopes, noise, _ = self.standardised(added)
        slopes, prior = slopes[..., :n_parameters], _PRIOR_PRECISION * np.eye(n_parameters)
        covariance = np.linalg.inv(slopes.mT @ slopes * (1 + 1e-12 * prior) + prior)
        gain = covariance @ slopes.mT
        bias = _MARGIN * np.einsum("pdq,pq->pd", gain, errors)
        scatter = np.sqrt(np.sum((gain @ noise) ** 2, -1) + np.sum(covariance**2 @ prior, -1))
        reach = ndtri(0.5 + _INTERVAL / 2) * np.sqrt(covariance.diagonal(0, 1, 2))
        return np.asarray(ndtr((reach - bias) / scatter) - ndtr((-reach - bias) / scatter))


def correct(
    wanted: Corrections, subspace: Subspace, folds: Sequence[Fold], rows: Floats, n_parameters: int
) -> tuple[Corrections, tuple[Fold, ...]]:
    """Estimate the corrections that need no observations, and apply them to the folds."""
    scale, remainder = _sizes(subspace, folds, rows)
    scale = scale if wanted.scale is None else np.full(len(scale), float(wanted.scale))
    remainder = remainder if wanted.remainder is None else float(wanted.remainder)
    folds = tuple(
        fold._replace(
            subspace=replace(fold.subspace, residual_scale=remainder),
            variance=fold.variance * scale[: fold.subspace.n_vectors],
        )
        for fold in folds
    )
    added = _covering_addition(folds, rows, n_parameters) if wanted.added is None else wanted.added
    return replace(wanted, scale=scale, remainder=remainder, added=float(added)), folds


def _sizes(subspace: Subspace, folds: Sequence[Fold], rows: Floats) -> tuple[Floats, float]:
    """How much larger than stated the held-out errors are, on each axis and off them all.

    Axes of similar rank share their evidence, as a fold's axes match the fit's only roughly.
    """
    q = subspace.n_vectors
    squares, counts, residual = np.zeros(q), np.zeros(q), 0.0
    for fold in folds:
        fields = rows[fold.held_out]
        actual = fold.subspace.coefficients(rows, fields)
        squares[: actual.shape[1]] += np.sum((actual - fold.mean) ** 2 / fold.variance, axis=0)
        counts[: actual.shape[1]] += len(fields)
        residual += np.sum((fields - fold.subspace.reconstruct(rows, actual)) ** 2)
    window = np.exp(-0.5 * (np.subtract.outer(range(q), range(q)) / max(1.0, q / 6)) ** 2)
    in_sample = np.sum(subspace.residual_root(rows) ** 2) * len(subspace.runs)
    remainder = float(np.clip(residual / max(in_sample, 1e-300), 1.0, 10.0))
    return (window @ squares / (window @ counts)).clip(min=1.0), remainder


def _covering_addition(folds: Sequence[Fold], rows: Floats, n_parameters: int) -> float:
    """The least `added` at which the held-out runs' 90% intervals cover 90%.

    An emulator's error tends to look like a shift in the parameters, in all the coefficients at
    once. Each variance can then be right while the posterior counts one error q times over. The
    remedy is added, not multiplied: overstating a variance that vanishes at the runs would draw
    the posterior towards them.
    """
    held_out = [HeldOut.measure(fold, rows) for fold in folds]

    def shortfall(log_total: float) -> float:
        covered = [runs.coverage(np.expm1(log_total), n_parameters) for runs in held_out]
        return _INTERVAL - 1e-6 - float(np.concatenate(covered).mean())

    top = np.log1p(max(_MOST_ADDED, folds[0].subspace.n_vectors))
    if shortfall(0.0) <= 0:
        return 0.0
    return float(np.expm1(top if shortfall(top) > 0 else brentq(shortfall, 0.0, top, xtol=0.02)))
