"""Covariances with a part of low rank."""

from math import prod

import numpy as np
from scipy.linalg import cho_solve, qr, solve_triangular
from scipy.linalg.lapack import dpstrf

from ..._types import Floats
from ..terms import Patterns, Stationary, Term, row_products
from .base import NEGLIGIBLE_SHARE, Factor
from .cholesky import checked_cholesky, log_det_from

_CANDIDATES = 256


class Woodbury(Factor):
    """W = B + PᵀP, for a factorised B and patterns P in rows.

    zᵀW⁻¹z is the least value of |z − Pᵀa|²_B + |a|², so the whitened row is the whitened
    residual followed by the best weights a. Unlike the usual identity, this subtracts no squares.
    """

    def __init__(self, base: Factor, patterns: Floats) -> None:
        self._base, self._patterns, self._whitened = base, patterns, base.whiten(patterns)
        identity = np.eye(len(patterns))
        gram = self._whitened @ self._whitened.T
        if gram.trace() < 1e8:
            self._root = checked_cholesky(gram + identity)
        else:  # The identity would be lost in the sum.
            stacked = np.hstack([self._whitened, identity]).T
            self._root = qr(stacked, mode="raw", overwrite_a=True, check_finite=False)[1].T
        self.size, self.whitened_size = base.size, base.whitened_size + len(patterns)
        self.log_det = base.log_det + log_det_from(self._root)
        self.method = f"low rank + {base.method}"

    def _weights(self, whitened: Floats) -> Floats:
        return cho_solve((self._root, True), self._whitened @ whitened.T, check_finite=False).T

    def _whiten(self, rows: Floats) -> Floats:
        whitened = self._base._whiten(rows)
        weights = self._weights(whitened)
        return np.hstack([whitened - weights @ self._whitened, weights])

    def _solve(self, rows: Floats) -> Floats:
        return self._base._solve(rows - self._weights(self._base._whiten(rows)) @ self._patterns)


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
        cells = cells[pivots[:rank] - 1]
        rows = term.block(cells, slice(None))
        for block in blocks:
            rows -= block[:, cells].T @ block
        blocks.append(solve_triangular(root[:rank, :rank], rows, lower=True, check_finite=False))
        left -= np.einsum("ij,ij->j", blocks[-1], blocks[-1])
        left[cells] = 0
    return np.vstack(blocks)
