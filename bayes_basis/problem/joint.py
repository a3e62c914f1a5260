"""Theorem 1 where the emulator's errors are correlated between experiments.

`covariance` is V, (points, q, experiments, experiments), and the columns of H are the coefficients
of each experiment, end to end. Two identities keep many experiments affordable.

- If H can be inverted, S = I + H V Hᵀ = H (Ψ⁻¹ + V) Hᵀ, so a point costs one factorisation.
- V is smooth in the controls, so it differs from its mean over the points along a few axes only.
  That mean is factorised once, and each point is then a problem with one experiment for each axis.
"""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dtrtrs

from bayes_basis._batches import batches
from bayes_basis._types import Floats

_FEW_POINTS, _FEW_COEFFICIENTS = 2, 24  # up to which neither identity repays its preparation
_WORST_CONDITION = 1e5  # of H: Ψ⁻¹ then keeps six digits
_FEW_EXPERIMENTS = 12  # up to which all the axes are kept
_NEGLIGIBLE = 3e-3  # a change in V over the errors' variance; log densities move by about 0.001


def joint_terms(loadings: Floats, targets: Floats, mean: Floats, covariance: Floats) -> Floats:
    """I(x) − R and log|S|, (2, points, nodes), given each node's H and y."""
    nodes = [(h, target - mean @ h.T) for h, target in zip(loadings, targets, strict=True)]
    if covariance.ndim == 3 or len(mean) <= _FEW_POINTS or mean.shape[1] <= _FEW_COEFFICIENTS:
        return np.stack([_by_products(h, residuals, covariance) for h, residuals in nodes], -1)
    centre, (q, count) = covariance.mean(axis=0), covariance.shape[1:3]
    precisions = np.sum(loadings**2, axis=1).reshape(-1, q).max(axis=0)
    axes = _varying_axes(changes := covariance - centre, precisions)
    if count <= _FEW_EXPERIMENTS or axes.shape[-1] == count:
        return np.stack([_terms(h, residuals, covariance) for h, residuals in nodes], -1)
    changes, terms = axes.mT @ changes @ axes, []
    for h, residuals in nodes:
        root = np.linalg.cholesky(_total(h, centre[None])[0])
        along = np.einsum("iek,ker->irk", h.reshape(len(h), count, q), axes).reshape(len(h), -1)
        frame, small = np.linalg.qr(solve_triangular(root, along, lower=True))
        white = solve_triangular(root, residuals.T, lower=True, check_finite=False).T
        inside = white @ frame
        quadratic, log_det = _terms(small, inside, changes)
        quadratic += np.sum((white - inside @ frame.T) ** 2, axis=1)
        terms.append([quadratic, log_det + 2 * np.log(root.diagonal()).sum()])
    return np.stack(terms, -1)


def diagonal_terms(loadings: Floats, targets: Floats, mean: Floats, variance: Floats) -> Floats:
    """`joint_terms` for a diagonal V, (points, experiments × q)."""
    nodes, covariance = zip(loadings, targets, strict=True), variance[..., None, None]
    return np.stack([_terms(h, target - mean @ h.T, covariance) for h, target in nodes], -1)


def _total(loadings: Floats, covariance: Floats) -> Floats:
    """S at each point."""
    if covariance.ndim == 3:  # A stochastic simulator's V is a full matrix.
        return loadings @ covariance @ loadings.T + np.eye(len(loadings))
    (q, count), size = covariance.shape[1:3], len(loadings)
    by_vector = loadings.reshape(size, count, q).transpose(2, 0, 1)
    spread = (by_vector @ covariance).transpose(0, 2, 3, 1).reshape(-1, size, size)
    return spread @ loadings.T + np.eye(size)


def _varying_axes(changes: Floats, precisions: Floats) -> Floats:
    """For each coefficient, as many axes as leave a negligible part of every point's change."""
    squares, axes = np.linalg.eigh(np.sum(changes @ changes, axis=0))
    sizes = np.sqrt(np.abs(squares) + np.finfo(float).eps * squares[:, -1:])
    rank = np.sum(sizes * precisions[:, None] > _NEGLIGIBLE, axis=1).max(initial=1)
    return np.asarray(axes[..., -rank:])


def _terms(loadings: Floats, residuals: Floats, covariance: Floats) -> Floats:
    found = _by_inverse(loadings, residuals, covariance)
    return _by_products(loadings, residuals, covariance) if found is None else found


def _by_products(loadings: Floats, residuals: Floats, covariance: Floats) -> Floats:
    terms = np.empty((2, len(residuals)))
    for batch in batches(len(residuals), 4 * loadings.size):
        root = np.linalg.cholesky(_total(loadings, covariance[batch]))
        terms[0, batch] = np.sum(np.linalg.solve(root, residuals[batch, :, None]) ** 2, axis=(1, 2))
        terms[1, batch] = 2 * np.log(root.diagonal(0, 1, 2)).sum(axis=1)
    return terms


def _by_inverse(loadings: Floats, residuals: Floats, covariance: Floats) -> Floats | None:
    """None if the observations leave H nearly singular."""
    (q, count), lengths = covariance.shape[1:3], np.linalg.norm(loadings, axis=0)
    sign, log_det = np.linalg.slogdet(loadings)
    if not sign:
        return None
    inverse = np.linalg.inv(loadings)
    if not np.linalg.norm(inverse * lengths[:, None], np.inf) < _WORST_CONDITION:
        return None
    errors, white = inverse @ inverse.T, residuals @ inverse.T
    total, pivots, each = np.empty_like(errors), np.empty_like(white), np.arange(q)
    for p, own in enumerate(covariance):
        total[:] = errors
        total.reshape(count, q, count, q)[:, each, :, each] += own
        root, failed = dpotrf(total.T, lower=True, clean=False, overwrite_a=True)
        if failed:
            return None
        white[p], pivots[p] = dtrtrs(root, white[p], lower=True)[0], root.diagonal()
    return np.array([np.sum(white**2, axis=1), 2 * (np.log(pivots).sum(axis=1) + log_det)])
