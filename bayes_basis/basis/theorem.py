"""Theorem 1 of Salter and Williamson (2022) as an exact, cheap likelihood.

Let z = μ + Γc + ε with c ~ N(m, V), V diagonal, and ε ~ N(0, C) holding everything that does not
vary with x. Factorise the whitened basis as C^(−1/2) Γ = Q H, with Q orthonormal and H lower
triangular, so that Ψ = ΓᵀC⁻¹Γ = HᵀH. With y = Qᵀ C^(−1/2) (z − μ) and S = I + H V Hᵀ,

    I(x)       = R + (y − H m)ᵀ S⁻¹ (y − H m)
    log p(z|x) = −½ [ I(x) + log|S| + log|C| + ℓ log 2π ],

where R is the reconstruction error of z. This is the paper's (14) without Ψ⁻¹, so it holds even
when the observed cells cannot tell the basis vectors apart. Row k of H involves only the first k
coefficients, so I(x) builds up one non-negative term per coefficient.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from bayes_basis._compiled import compiled
from bayes_basis._types import Floats


class Misfit(NamedTuple):
    """All that I(x) and the likelihood need to know of the basis, z and the errors."""

    loadings: Floats  # H
    target: Floats  # y
    variance_factors: Floats  # multiplies each coefficient's variance
    reconstruction_error: float  # R
    normaliser: float  # log|C| + ℓ log 2π
    band: int  # sub-diagonals of H: none when the basis is orthogonal under C

    def terms(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """I(x) − R and log|S|, from coefficient moments of shape (points, q)."""
        return _terms(self, np.ascontiguousarray(mean), np.ascontiguousarray(variance))

    def log_likelihood(self, quadratic: Floats, log_det: Floats) -> Floats:
        """log p(z|x), from the two `terms`."""
        return -0.5 * (quadratic + log_det + (self.reconstruction_error + self.normaliser))


def triangularise(vectors: Floats) -> tuple[Floats, Floats]:
    """Rows Qᵀ and lower triangular H with vectors = Hᵀ Qᵀ, padded with zeros if need be."""
    q, size = vectors.shape
    frame, upper = np.linalg.qr(np.pad(vectors[::-1].T, ((0, max(q - size, 0)), (0, 0))))
    signs = np.where(upper.diagonal() < 0, -1.0, 1.0)
    return (frame[:size] * signs).T[::-1], (upper * signs[:, None])[::-1, ::-1].copy()


def build_misfit(frame: Floats, loadings: Floats, anomaly: Floats, normaliser: float) -> Misfit:
    """The misfit of a whitened z − μ to a basis that has been through `triangularise`."""
    q = len(loadings)
    target = frame @ anomaly
    coupled = np.abs(np.tril(loadings, -1)) > 1e-11 * np.abs(loadings.diagonal())
    return Misfit(
        np.ascontiguousarray(loadings),
        target,
        np.ones(q),
        float(np.sum((anomaly - target @ frame) ** 2)),
        float(normaliser),
        q if coupled.any() else 0,
    )


@njit(inline="always", error_model="numpy")
def absorb(misfit: Misfit, k: int, mean: Floats, variance: Floats, work: Floats) -> float:
    """Extend the factorisation S = U D Uᵀ by row k, and return that row's term of I(x).

    `work` is (q + 1, q): U below the diagonal, D on it, and U⁻¹(y − H m) in the last row.
    """
    h, q = misfit.loadings, len(misfit.target)
    first = max(0, k - misfit.band)
    residual, pivot = misfit.target[k], 1.0
    for i in range(first, k + 1):
        residual -= h[k, i] * mean[i]
        weighted = h[k, i] * variance[i] * misfit.variance_factors[i]
        pivot += weighted * h[k, i]
        if i < k:
            work[i, k] = weighted  # the upper triangle is free to hold row k of H V
    for j in range(first, k):
        entry = 0.0
        for i in range(first, j + 1):
            entry += work[i, k] * h[j, i]
        for i in range(first, j):
            entry -= work[k, i] * work[j, i] * work[i, i]
        work[k, j] = entry / work[j, j]
        pivot -= work[k, j] * entry
        residual -= work[k, j] * work[q, j]
    work[k, k] = max(pivot, 1.0)
    work[q, k] = residual
    return residual * residual / work[k, k]


@compiled()
def _point_terms(
    misfit: Misfit, mean: Floats, variance: Floats, work: Floats
) -> tuple[float, float]:
    quadratic, log_det = 0.0, 0.0
    for k in range(len(misfit.target)):
        quadratic += absorb(misfit, k, mean, variance, work)
        log_det += math.log(work[k, k])
    return quadratic, log_det


@compiled()
def _terms(misfit: Misfit, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    count, q = mean.shape
    quadratic, log_det, work = np.empty(count), np.empty(count), np.empty((q + 1, q))
    for p in range(count):
        quadratic[p], log_det[p] = _point_terms(misfit, mean[p], variance[p], work)
    return quadratic, log_det


class MisfitGradient(NamedTuple):
    """The two terms at one point, and what their derivatives are made of.

    With a = S⁻¹(y − H m), B = S⁻¹H, v the variances and s their variance_factors:

        ∂I/∂m = −2 Hᵀa      ∂I/∂v = −s (Hᵀa)²      ∂log|S|/∂v = s diag(HᵀB)
        ∂I/∂y = 2 a         ∂I/∂H = −2 a (m + s v Hᵀa)ᵀ      ∂log|S|/∂H = 2 B diag(s v)
    """

    quadratic: float
    log_det: float
    solved: Floats  # a
    pull: Floats  # Hᵀa
    solved_loadings: Floats  # B
    information: Floats  # diag(HᵀB)


@compiled()
def differentiate(misfit: Misfit, mean: Floats, variance: Floats) -> MisfitGradient:
    """The terms and their derivatives, for coefficient moments at one point."""
    h, q, band = misfit.loadings, len(misfit.target), misfit.band
    work = np.empty((q + 1, q))
    quadratic, log_det = _point_terms(misfit, mean, variance, work)
    solved, pull, information = np.empty(q), np.zeros(q), np.zeros(q)
    solved_loadings = h.copy()
    for k in range(q):
        for j in range(max(0, k - band), k):
            for i in range(j + 1):
                solved_loadings[k, i] -= work[k, j] * solved_loadings[j, i]
    for k in range(q - 1, -1, -1):
        first, last = max(0, k - band), min(q, k + band + 1)
        solved[k] = work[q, k] / work[k, k]
        for i in range(first, k + 1):
            solved_loadings[k, i] /= work[k, k]
        for j in range(k + 1, last):
            solved[k] -= work[j, k] * solved[j]
            for i in range(q):
                solved_loadings[k, i] -= work[j, k] * solved_loadings[j, i]
        for i in range(first, k + 1):
            pull[i] += h[k, i] * solved[k]
            information[i] += h[k, i] * solved_loadings[k, i]
    return MisfitGradient(quadratic, log_det, solved, pull, solved_loadings, information)
