"""An approximation for many cells without other structure: low rank plus Vecchia.

The part of W that a few hundred knots explain is kept as patterns. What is left has a short
range, and there each group of cells is conditioned on its nearest earlier neighbours alone
(Vecchia 1988). The result is a valid covariance, and tends to W as the neighbours grow.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial import KDTree

from bayes_basis._lapack import invert_cholesky
from bayes_basis._threads import map_threads
from bayes_basis._types import Floats, Ints
from bayes_basis.cov.factors.base import ENTRY_COST, SINGULAR, Factor, Plan, SingularError
from bayes_basis.cov.factors.cholesky import checked_cholesky, log_det_from
from bayes_basis.cov.factors.low_rank import Woodbury
from bayes_basis.cov.limits import MAX_APPROXIMATE_CELLS
from bayes_basis.cov.terms import Stationary, Term, total_block

# Cells in a group, neighbours of a group, and knots. The benchmarks measure the error of these.
_SIZES = (256, 512, 512)

type Groups = list[tuple[Ints, Ints]]


class Vecchia(Factor):
    """The approximation to `terms` less PᵀP, from groups of cells with their neighbours."""

    method = "Vecchia (approximate)"

    def __init__(self, terms: Sequence[Term], patterns: Floats, groups: Groups) -> None:
        self.size = self.whitened_size = terms[0].size
        correlated = [term for term in terms if term.parts]
        noise = sum((term.variance() for term in terms if not term.parts), np.zeros(self.size))

        def condition(group: tuple[Ints, Ints]) -> tuple[Ints, Ints, Floats]:
            """The group's cells, its neighbours and then those, and its rows of L⁻¹."""
            members, cells = group[0], np.concatenate(group[::-1])
            block, explained = total_block(correlated, cells, cells), patterns.T[cells]
            block -= explained @ explained.T
            block[np.diag_indices_from(block)] += noise[cells]
            if not (invert_cholesky(block) and block.diagonal().max() ** -2 > SINGULAR):
                raise SingularError
            return members, cells, block[-len(members) :].copy()

        self._groups = map_threads(condition, groups)
        self.log_det = -sum(log_det_from(rows[:, -len(rows) :]) for _, _, rows in self._groups)

    def _whiten(self, rows: Floats) -> Floats:
        columns = np.ascontiguousarray(rows.T)
        whitened = np.empty_like(columns)
        for members, cells, weights in self._groups:
            whitened[members] = weights @ columns[cells]
        return whitened.T

    def _solve(self, rows: Floats) -> Floats:
        whitened = self._whiten(rows).T
        solved = np.zeros_like(whitened)
        for members, cells, weights in self._groups:
            solved[cells] += weights.T @ whitened[members]
        return solved.T


def vecchia_plan(terms: Sequence[Term]) -> Plan | None:
    """The approximation to `terms` of unit diagonal, if they are kernels over the same axes.

    There is none for so many cells that it would not be accurate.
    """
    correlated = [term for term in terms if term.parts]
    if any(term.free_axes != correlated[0].free_axes for term in correlated) or not all(
        isinstance(part, Stationary) for term in correlated for part in term.parts
    ):
        return None
    size = terms[0].size
    if size > MAX_APPROXIMATE_CELLS:
        return None
    group, neighbours, knots = _SIZES
    width = group + neighbours
    operations = size / group * width**2 * (ENTRY_COST + width + knots) + 6 * size * knots**2

    def build() -> Factor:
        points = _geometry(correlated)
        groups, centres = _layout(points.tobytes(), size, group, neighbours, knots)
        patterns = _explained_by(correlated, centres)
        return Woodbury(Vecchia(terms, patterns, groups), patterns)

    return Plan(operations, size * (width + 2 * knots), build)


def _explained_by(terms: Sequence[Term], knots: Ints) -> Floats:
    """Patterns for the part of `terms` that noisy values at `knots` explain.

    The noise moves variance from the patterns to the rest, which it keeps positive definite.
    It does not change their sum.
    """
    among = total_block(terms, knots, knots)
    among[np.diag_indices_from(among)] += 1e-3
    cross = total_block(terms, slice(None), knots).T
    return solve_triangular(
        checked_cholesky(among), cross, lower=True, overwrite_b=True, check_finite=False
    )


def _geometry(terms: Sequence[Term]) -> Floats:
    """Coordinates in which to look for neighbours: those of the term of shortest range.

    Ratios of length scales are rounded to powers of 3, so that neighbours stay the same, and
    the likelihood smooth, while length scales vary.
    """
    kernels = [[part for part in term.parts if isinstance(part, Stationary)] for term in terms]
    parts = max(kernels, key=lambda parts: max(np.ptp(part.points) for part in parts))
    lengths = np.concatenate([part.lengths for part in parts])
    rounded = 3 ** np.round(np.log(lengths / lengths[0]) / np.log(3))
    points = np.hstack([part.points for part in parts]) * lengths / rounded
    points -= points.min(axis=0)
    return np.round(points / (points.max() or 1) * 2**24)


@lru_cache(maxsize=4)
def _layout(data: bytes, size: int, group: int, count: int, knots: int) -> tuple[Groups, Ints]:
    """Compact groups of cells, each with `count` earlier neighbours, and evenly spread knots."""
    points = np.frombuffer(data).reshape(size, -1)
    tiles = _bisect(points, np.arange(size), -(-size // group))
    order = np.concatenate(tiles)
    groups: Groups = []
    start, indexed, tree = 0, 0, KDTree(points[:0])
    for members in tiles:
        if start - indexed > 16 * count + start // 64:
            indexed, tree = start, KDTree(points[order[:start]], balanced_tree=False)
        candidates = order[indexed:start]
        if indexed:
            nearest = tree.query(points[members].mean(axis=0), k=4 * count)[1]
            candidates = np.concatenate([order[nearest], candidates])
        low, high = points[members].min(axis=0), points[members].max(axis=0)
        outside = np.linalg.norm(points[candidates] - points[candidates].clip(low, high), axis=1)
        candidates = candidates[np.argsort(outside, kind="stable")[: 2 * count]]
        distance = KDTree(points[members]).query(points[candidates])[0]
        groups.append((members, candidates[np.argsort(distance, kind="stable")[:count]]))
        start += len(members)
    centres = [
        tile[np.linalg.norm(points[tile] - points[tile].mean(axis=0), axis=1).argmin()]
        for tile in _bisect(points, np.arange(size), min(knots, size))
    ]
    return groups, np.array(centres)


def _bisect(points: Floats, cells: Ints, pieces: int) -> list[Ints]:
    """Split `cells` into compact pieces of equal size, cutting across the longest side."""
    if pieces == 1:
        return [cells]
    along = points[cells, np.ptp(points[cells], axis=0).argmax()]
    cells, half = cells[np.argsort(along, kind="stable")], pieces // 2
    cut = len(cells) * half // pieces
    return _bisect(points, cells[:cut], half) + _bisect(points, cells[cut:], pieces - half)
