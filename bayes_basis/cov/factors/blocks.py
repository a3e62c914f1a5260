"""Cells that fall into independent blocks."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..._types import Floats, Ints
from .base import Factor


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


def block_diagonal(factors: Iterable[Factor]) -> Factor:
    """The factor of several independent fields, whose cells follow one another."""
    factors = list(factors)
    if len(factors) == 1:
        return factors[0]
    starts = np.cumsum([0, *(factor.size for factor in factors)])
    return Blocks(
        [
            (factor, start + np.arange(factor.size)[None])
            for factor, start in zip(factors, starts, strict=False)
        ]
    )
