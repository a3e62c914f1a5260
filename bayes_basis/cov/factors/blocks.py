"""Cells that fall into independent blocks."""

from collections.abc import Iterable, Sequence

import numpy as np

from bayes_basis._types import Floats, Ints
from bayes_basis.cov.factors.base import SINGULAR, Diagonal, Factor, SingularError
from bayes_basis.cov.grid import Grid
from bayes_basis.cov.terms import Term


class Blocks(Factor):
    """A block-diagonal W.

    Each factor comes with the cells of all the blocks that share it, as (blocks, factor.size).
    """

    def __init__(self, blocks: Sequence[tuple[Factor, Ints]]) -> None:
        self.size = sum(cells.size for _, cells in blocks)
        self.whitened_size = sum(factor.whitened_size * len(cells) for factor, cells in blocks)
        self.log_det = float(sum(factor.log_det * len(cells) for factor, cells in blocks))
        methods = dict.fromkeys(factor.method for factor, _ in blocks)
        self.method = f"independent blocks ({', '.join(methods)})"
        self._blocks = blocks

    def _whiten(self, rows: Floats) -> Floats:
        pieces = [factor.whiten(rows[:, cells]) for factor, cells in self._blocks]
        return np.hstack([piece.reshape(len(rows), -1) for piece in pieces])

    def _solve(self, rows: Floats) -> Floats:
        solved = np.empty_like(rows)
        for factor, cells in self._blocks:
            solved[:, cells] = factor.solve(rows[:, cells])
        return solved


class SmallBlocks(Factor):
    """Many small blocks that differ, of unit diagonal, factorised as one stack of matrices.

    The sides of `grid` are the blocks and the cells in a block. Absent cells become unit noise.
    """

    method = "independent blocks (dense Cholesky)"

    def __init__(self, terms: Sequence[Term], grid: Grid) -> None:
        self.size = self.whitened_size = terms[0].size
        absent = 1 - grid.spread(np.ones((1, self.size)))[0]
        stack = absent[:, :, None] * np.eye(grid.shape[1])
        for term in terms:
            scale = grid.spread(term.scale[None])[0]
            shared = grid.sides[1].restrict(term).block(slice(None), slice(None))
            stack += np.einsum("bi,ij,bj->bij", scale, shared, scale)
        try:
            roots = np.linalg.cholesky(stack)
        except np.linalg.LinAlgError:
            raise SingularError from None
        pivots = roots.diagonal(axis1=1, axis2=2) ** 2
        if pivots.min() <= SINGULAR:
            raise SingularError
        self.log_det = float(np.log(pivots).sum())
        self._grid, self._inverses = grid, np.linalg.inv(roots)

    def _apply(self, matrices: Floats, rows: Floats) -> Floats:
        columns = np.ascontiguousarray(self._grid.spread(rows).transpose(1, 2, 0))
        return self._grid.gather((matrices @ columns).transpose(2, 0, 1))

    def _whiten(self, rows: Floats) -> Floats:
        return self._apply(self._inverses, rows)

    def _solve(self, rows: Floats) -> Floats:
        return self._apply(self._inverses.mT, self._whiten(rows))


def alike_blocks(terms: Sequence[Term], grid: Grid) -> list[Ints]:
    """The cells of blocks with the same mask and scales, as (blocks, cells) for each kind."""
    cells = grid.spread(np.arange(1.0, terms[0].size + 1)[None])[0].astype(np.intp) - 1
    # Scales that agree to 13 digits differ only by the rounding of their normalisation.
    digits = [np.frexp(grid.spread(term.scale[None])[0]) for term in terms]
    keys = np.hstack([cells < 0, *(np.ldexp(m.round(13), e) for m, e in digits)])
    kinds: dict[bytes, list[Ints]] = {}
    for key, block in zip(keys, cells, strict=True):
        kinds.setdefault(key.tobytes(), []).append(block)
    return [np.array(blocks)[:, blocks[0] >= 0] for blocks in kinds.values()]


def block_diagonal(factors: Iterable[Factor]) -> Factor:
    """The factor of several independent fields, whose cells follow one another."""
    factors = list(factors)
    if len(factors) == 1:
        return factors[0]
    variances = [factor.sd**2 for factor in factors if isinstance(factor, Diagonal)]
    if len(variances) == len(factors):
        return Diagonal(np.concatenate(variances))
    starts = np.cumsum([0, *(factor.size for factor in factors)])
    return Blocks(
        [
            (factor, start + np.arange(factor.size)[None])
            for factor, start in zip(factors, starts, strict=False)
        ]
    )
