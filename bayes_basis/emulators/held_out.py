"""Held-out runs as stand-ins for z, and the corrections of variance that they call for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from bayes_basis._linalg import whitening_of
from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Subspace
from bayes_basis.emulators.corrections import Corrections

_PRIOR_PRECISION = 12.0  # of an input that is spread evenly over one unit
_BESIDE = 6  # runs nearest to z, among which one is likely to share any regime that it is in
_FEW, _ENOUGH = 3.0, 9.0  # runs that in effect hold the error: one or two by chance, and a sample
_FORESEEN = 100.0  # a pattern counts as foreseen if it is right to within a tenth
_SLIGHT, _PLENTY = 1e-4, 100  # a weight that hardly counts, and held-out runs in one fold
_INTERVAL = 0.9
_MARGIN = 1.15  # on the errors, for the curvature that a linearised posterior leaves out
_MOST_ADDED, _MOST_GROWTH = 30.0, 30.0  # beyond these, held-out runs tell of nothing but outliers


class Fold(NamedTuple):
    """What an emulator fitted without some runs predicted for them.

    Attributes
    ----------
    errors
        The held-out runs' coefficients less their `mean`.
    ratios : (fitted runs, q)
        The fit's own squared left-out errors over their variances, if it has any.
    """

    held_out: Ints
    subspace: Subspace
    mean: Floats
    variance: Floats
    slope: Floats  # of the mean, (held out, q, inputs)
    errors: Floats | None = None
    ratios: Floats | None = None

    def nearest(self, weights: Floats) -> Self:
        """Only the held-out runs that count most, if there are more than a mean needs."""
        own = weights[self.held_out]
        kept = np.argsort(-own, kind="stable")[: min(np.sum(own >= _SLIGHT * own.max()), _PLENTY)]
        parts = "held_out", "mean", "variance", "slope"
        return self._replace(**{name: getattr(self, name)[kept] for name in parts}, errors=None)


class Standardised(NamedTuple):
    """For each run, quantities whitened against S = I + H V Hᵀ as in Theorem 1."""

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
    weights: Floats
    loadings: Floats
    targets: Floats
    noise: Floats
    reconstruction_errors: Floats
    unexplained: Floats

    @classmethod
    def measure(cls, fold: Fold, rows: Floats, weights: Floats) -> Self:
        """From the span's fields in whitened coordinates, and every run's nearness to z."""
        centre, whitening, frame, loadings, _ = fold.subspace.projector(rows)
        anomalies = (rows[fold.held_out] - centre) @ whitening
        targets = anomalies @ frame.T
        missed = np.sum((anomalies - targets @ frame) ** 2, axis=1)
        expected = rows.shape[1] - np.sum(whitening**2)  # Σ λ / (1 + λ) over unemulated variances
        noise = np.linalg.qr(whitening @ frame.T, mode="r").T
        noise *= np.where(noise.diagonal() < 0, -1, 1)  # so that it does not depend on the frame
        return cls(
            fold, weights[fold.held_out], loadings, targets, noise, missed, missed - expected
        )

    def standardised(self, added: float) -> Standardised:
        """With `added` times each coefficient's typical variance added to V."""
        fold, h = self.fold, self.loadings
        variance = fold.variance + added * typical_variance(fold.variance, self.weights)
        whitening = whitening_of((h * np.sqrt(variance)[:, None]).mT).mT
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
    wanted: Corrections, subspace: Subspace, folds: Sequence[Fold], rows: Floats
) -> tuple[Corrections, tuple[Fold, ...]]:
    """Estimate the corrections that predictions use, and apply them to the folds."""
    everywhere = np.ones(len(subspace.runs))
    scale = _size(folds, everywhere, subspace.n_vectors).clip(min=1.0)
    scale = scale if wanted.scale is None else np.full(len(scale), float(wanted.scale))
    if (remainder := wanted.remainder) is None:
        remainder = remainder_growth(subspace, folds, rows, everywhere)
    folds = tuple(
        fold._replace(
            subspace=replace(fold.subspace, residual_scale=float(remainder)),
            variance=fold.variance * scale[: fold.subspace.n_vectors],
        )
        for fold in folds
    )
    return replace(wanted, scale=scale, remainder=float(remainder)), folds


def localise(
    folds: Sequence[Fold], ratios: Floats, subspace: Subspace, scale: Floats
) -> tuple[Floats, tuple[Fold, ...]]:
    """The factors that fit each variance to the runs near z, and the folds with theirs.

    `ratios` are the whole fit's, as in a `Fold`, and `scale` is what `correct` has applied.
    """
    weights = subspace.nearness
    assert weights is not None
    own, local = np.average(ratios, 0, weights).clip(1e-12), []
    for fold in folds:
        q, near = fold.subspace.n_vectors, weights[fold.subspace.runs]
        factors = own[:q]
        if fold.ratios is not None and len(fold.ratios):
            factors = np.average(fold.ratios, 0, near).clip(1e-12)
        part = replace(fold.subspace, nearness=near, near_scale=subspace.near_scale)
        local.append(fold._replace(subspace=part, variance=fold.variance * factors / scale[:q]))
    size = _size(local, weights, len(own)).clip(min=1.0)
    sized = (fold._replace(variance=fold.variance * size[: fold.mean.shape[1]]) for fold in local)
    return own * size / scale, tuple(sized)


def _size(folds: Sequence[Fold], weights: Floats, q: int) -> Floats:
    """How much larger than stated the held-out errors are, on each axis.

    Axes of similar rank share their evidence, as a fold's axes match the fit's only roughly.
    """
    squares, counts = np.zeros(q), np.zeros(q)
    for fold in folds:
        assert fold.errors is not None
        squares[: fold.mean.shape[1]] += weights[fold.held_out] @ (fold.errors**2 / fold.variance)
        counts[: fold.mean.shape[1]] += weights[fold.held_out].sum()
    window = np.exp(-0.5 * (np.subtract.outer(range(q), range(q)) / max(1.0, q / 6)) ** 2)
    return np.asarray(window @ squares / (window @ counts))


def isolated_error(folds: Sequence[Fold], distances: Floats, weights: Floats, q: int) -> Floats:
    """A variance for each axis, which is zero unless a few runs hold most of the error.

    Such runs lie beyond a jump, or where the simulator is noisier. The emulator bends until it
    expects their errors, but they are too few to show where such errors end. If one is beside z
    and the others did not foresee its pattern, as the first axis of its fold, any axis may be next.
    Errors count no more than the runs beside z bear them out.
    """
    squares = np.zeros((len(weights), q))
    for fold in folds:
        assert fold.errors is not None
        squares[fold.held_out, : fold.errors.shape[1]] = fold.errors**2
    total = squares.sum(axis=1)
    shares = weights * total / max(float(weights @ total), 1e-300)
    doubt = (
        np.clip((_ENOUGH - 1 / max(float(shares @ shares), 1e-300)) / (_ENOUGH - _FEW), 0, 1) ** 2
    )
    mean = np.maximum.accumulate(np.average(squares, 0, weights)[::-1])[::-1]
    unforeseen = shares**3 * np.minimum(total, _FORESEEN * squares[:, 1:].sum(axis=1))
    beside = np.argsort(distances)[:_BESIDE]
    mean *= min(1.0, total[beside].mean() / max(float(np.average(total, 0, weights)), 1e-300))
    return np.asarray(doubt * (_FEW * mean + unforeseen[beside].max()))


def typical_variance(variances: Floats, weights: Floats) -> Floats:
    """The geometric mean over runs, which the few outermost cannot dominate."""
    return np.exp(np.average(np.log(variances.clip(1e-300)), 0, weights))


def remainder_growth(
    subspace: Subspace, folds: Sequence[Fold], rows: Floats, weights: Floats
) -> float:
    """How much more the basis leaves of a held-out run than of one of its own."""
    missed = 0.0
    for fold in folds:
        assert fold.errors is not None
        fitted = fold.subspace.reconstruct(rows, fold.mean + fold.errors)
        missed += float(np.sum(weights[fold.held_out] @ (rows[fold.held_out] - fitted) ** 2))
    own = float(np.sum(weights @ subspace.residuals(rows) ** 2))
    return float(np.clip(missed / max(own, 1e-300), 1.0, _MOST_GROWTH))


def covering_addition(
    folds: Sequence[Fold], rows: Floats, weights: Floats, n_parameters: int
) -> float:
    """The least `added` at which the held-out runs' 90% intervals cover 90%.

    An emulator's error tends to look like a shift in the parameters, in all the coefficients at
    once. Each variance can then be right while the posterior counts one error q times over. The
    remedy is added, not multiplied: overstating a variance that vanishes at the runs would draw
    the posterior towards them.
    """
    held_out = [HeldOut.measure(fold.nearest(weights), rows, weights) for fold in folds]
    total = sum(runs.weights.sum() for runs in held_out)

    def shortfall(log_total: float) -> float:
        added = np.expm1(log_total)
        covered = sum(runs.weights @ runs.coverage(added, n_parameters) for runs in held_out)
        return _INTERVAL - 1e-6 - float(np.mean(covered) / total)

    top = np.log1p(max(_MOST_ADDED, folds[0].subspace.n_vectors))
    if shortfall(0.0) <= 0:
        return 0.0
    return float(np.expm1(top if shortfall(top) > 0 else brentq(shortfall, 0.0, top, xtol=0.05)))
