"""Cholesky factorisation, which skips the covariances that rounding would lose."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf

from bayes_basis._threads import single_threaded_blas
from bayes_basis._types import Floats, Ints
from bayes_basis.cov.factors.base import ENTRY_COST, SINGULAR, Factor, SingularError
from bayes_basis.cov.terms import REACH, Stationary, Term, total_block

_TILE = 192


@dataclass(frozen=True, eq=False)
class Envelope:
    """An order of the cells, and for each tile of them the first cell that is within reach."""

    order: Ints
    first: Ints

    @classmethod
    def of(cls, terms: Sequence[Term]) -> Envelope:
        """The narrowest envelope among those that sort the cells by one coordinate."""
        size = terms[0].size
        candidates = [cls(np.arange(size), np.zeros(-(-size // _TILE), dtype=np.intp))]
        correlated = [term for term in terms if term.parts]
        for key, _ in _ranges(correlated[0]) if size > _TILE else ():
            order = np.argsort(key, kind="stable")
            first = np.minimum.reduce([_first_in_reach(term, order) for term in correlated])
            candidates.append(cls(order, first))
        return min(candidates, key=lambda envelope: envelope.operations)

    @property
    def widths(self) -> Floats:
        stops = np.minimum(_TILE * np.arange(1, len(self.first) + 1), len(self.order))
        return (stops - self.first).astype(float)

    @property
    def entries(self) -> float:
        return _TILE * self.widths.sum()

    @property
    def operations(self) -> float:
        return _TILE * (self.widths**2).sum() + ENTRY_COST * self.entries


def _ranges(term: Term) -> list[tuple[Floats, float]]:
    """Coordinates, each with the difference in it beyond which `term` is negligible."""
    return [
        (column, REACH[part.smoothness])
        for part in term.parts
        if isinstance(part, Stationary)
        for column in part.points.T
    ]


def _first_in_reach(term: Term, order: Ints) -> Ints:
    starts = np.arange(0, len(order), _TILE)
    first = np.zeros(len(starts), dtype=np.intp)
    for key, reach in _ranges(term):
        highest_so_far = np.maximum.accumulate(key[order])
        lowest_in_tile = np.minimum.reduceat(key[order], starts)
        first = np.maximum(first, highest_so_far.searchsorted(lowest_in_tile - reach))
    return np.minimum(first, starts)


class Cholesky(Factor):
    """W = L Lᵀ, for W of unit diagonal, stored as one panel of rows of L for each tile of cells.

    L is zero to the left of the envelope, as W is, so a short length scale makes it banded.
    The steps alternate between NumPy's and SciPy's BLAS, whose idle threads would spin against
    each other and make it several times as slow.
    """

    @single_threaded_blas()
    def __init__(self, terms: Sequence[Term], envelope: Envelope) -> None:
        self.size = self.whitened_size = terms[0].size
        self.method = "banded Cholesky" if envelope.first.any() else "dense Cholesky"
        self.log_det = 0.0
        self._order = envelope.order
        # For each tile: its first column, L to the left of the diagonal tile, and that tile.
        self._panels: list[tuple[int, Floats, Floats]] = []
        terms = [term.take(envelope.order) for term in terms]
        correlated = [term for term in terms if term.parts]
        for start, first in zip(range(0, self.size, _TILE), envelope.first, strict=True):
            tile = slice(start, start + _TILE)
            panel = total_block(correlated, slice(first, start), tile)
            self._forward(panel, first)
            root = checked_cholesky(total_block(terms, tile, tile) - panel.T @ panel)
            self.log_det += log_det_from(root)
            self._panels.append((first, panel.T, root))

    def _forward(self, columns: Floats, offset: int) -> None:
        """Overwrite `columns` with L⁻¹ `columns`, given that they are zero above `offset`."""
        for number in range(offset // _TILE, len(self._panels)):
            first, panel, root = self._panels[number]
            start = number * _TILE - offset
            skip, begin = max(-start, 0), max(first - offset, 0)
            tile = columns[start + skip : start + _TILE]
            if start > begin:
                tile -= panel[:, begin + offset - first :] @ columns[begin:start]
            if len(tile):
                tile[:] = dtrsm(1.0, root[skip:, skip:], tile.T, side=1, lower=1, trans_a=1).T

    @single_threaded_blas()
    def _whiten(self, rows: Floats) -> Floats:
        columns = np.ascontiguousarray(rows.take(self._order, axis=1).T)
        self._forward(columns, 0)
        return columns.T

    @single_threaded_blas()
    def _solve(self, rows: Floats) -> Floats:
        columns = self._whiten(rows).T
        for number, (first, panel, root) in reversed(list(enumerate(self._panels))):
            tile = columns[number * _TILE : (number + 1) * _TILE]
            tile[:] = dtrsm(1.0, root, tile.T, side=1, lower=1).T
            columns[first : number * _TILE] -= panel.T @ tile
        solved = np.empty_like(rows)
        solved[:, self._order] = columns.T
        return solved


def checked_cholesky(matrix: Floats, floor: float = SINGULAR) -> Floats:
    """The lower factor, from the upper triangle, if no pivot is below `floor`. Works in place."""
    root, failed = dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed or not root.diagonal().min() ** 2 > floor:
        raise SingularError
    return root


def log_det_from(root: Floats) -> float:
    """log |L Lᵀ| for a triangular L."""
    return 2 * float(np.log(np.abs(root.diagonal())).sum())
