"""Covariances with a part of low rank."""

from math import prod

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpstrf

from bayes_basis._types import Floats
from bayes_basis.cov.factors.base import NEGLIGIBLE_SHARE, Factor
from bayes_basis.cov.factors.cholesky import checked_cholesky, log_det_from
from bayes_basis.cov.terms import Patterns, Stationary, Term, row_products

_CANDIDATES = 256


class Woodbury(Factor):
    """W = B + PᵀP, for a factorised B and patterns P in rows.

    zᵀW⁻¹z is the least value of |z − Pᵀa|²_B + |a|², a least-squares problem whose residual is
    the whitened row and ends in −a. Unlike the usual identity, this subtracts no squares.
    """

    def __init__(self, base: Factor, patterns: Floats) -> None:
        design = np.hstack([base.whiten(patterns), np.eye(len(patterns))])
        gram = design @ design.T
        if gram.trace() < 1e8:
            root = checked_cholesky(gram)
            self._span = dtrsm(1.0, root, design.T, side=1, lower=1, trans_a=1, overwrite_b=1)
        else:  # The identity was lost in the Gram matrix.
            self._span, root = qr(design.T, mode="economic", overwrite_a=True, check_finite=False)
        self.size, self.whitened_size = base.size, len(self._span)
        self.log_det = base.log_det + log_det_from(root)
        self.method = f"low rank + {base.method}"
        self._base, self._patterns = base, patterns

    def _whiten(self, rows: Floats) -> Floats:
        target = np.pad(self._base._whiten(rows), [(0, 0), (0, len(self._patterns))])
        return target - target @ self._span @ self._span.T

    def _solve(self, rows: Floats) -> Floats:
        weights = -self._whiten(rows)[:, self._base.whitened_size :]
        return self._base._solve(rows - weights @ self._patterns)


def expected_rank(term: Term) -> float:
    """The rank of `term`: exact for patterns, and roughly that above rounding for `ExpQuad`."""
    rank = float(np.count_nonzero(np.bincount(term.group)))
    for part in term.parts:
        if isinstance(part, Patterns):
            rank *= part.values.shape[1]
        elif isinstance(part, Stationary) and part.smoothness == np.inf:
            rank *= prod(2.5 * extent + 8 for extent in np.ptp(part.points, axis=0) if extent)
        else:
            return np.inf
    return rank


def patterns_of(term: Term, noise: Floats) -> Floats:
    """Rows P with PᵀP equal to `term`, but for what is negligible beside `noise`."""
    factors = [part.values for part in term.parts if isinstance(part, Patterns)]
    if len(factors) < len(term.parts):
        return _pivoted_cholesky(term, noise)
    membership = np.equal.outer(term.group, np.unique(term.group)) * term.scale[:, None]
    return row_products([membership, *factors]).T


def _pivoted_cholesky(term: Term, noise: Floats) -> Floats:
    """Take pivots in blocks, from among cells spread evenly over the variance that is left."""
    left = term.variance()
    tolerance = max(NEGLIGIBLE_SHARE * noise.min() / 100, 2e-14 * left.max())
    blocks = [np.zeros((0, term.size))]
    while left.max() > tolerance:
        share = np.cumsum(np.where(left > tolerance, left, 0))
        spread = share.searchsorted(share[-1] * (np.arange(_CANDIDATES) + 0.5) / _CANDIDATES)
        cells = np.union1d(spread, [left.argmax()])
        known = np.vstack([block[:, cells] for block in blocks])
        # Pivots far below the largest variance left would magnify rounding.
        floor = max(tolerance, left.max() / 100)
        root, pivots, rank, _ = dpstrf(term.block(cells, cells) - known.T @ known, floor, lower=1)
        if not rank:  # What seemed to be left was rounding.
            break
        cells = cells[pivots[:rank] - 1]
        rows = term.block(cells, slice(None))
        for block in blocks:
            rows -= block[:, cells].T @ block
        blocks.append(solve_triangular(root[:rank, :rank], rows, lower=True, check_finite=False))
        left -= np.einsum("ij,ij->j", blocks[-1], blocks[-1])
        left[cells] = 0
    return np.vstack(blocks)
