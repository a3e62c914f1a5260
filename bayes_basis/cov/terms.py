"""Covariances as numbers: every one is a sum of terms, and every term a product of parts.

Terms hold one row per cell, so that taking some of the cells is plain indexing.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from bayes_basis._types import Floats, Ints
from bayes_basis.cov.cells import Cells

type Selection = Ints | slice

# By smoothness: the distance, in length scales, at which the correlation falls to 1e-17.
REACH = {0.5: 39.2, 1.5: 24.8, 2.5: 20.5, np.inf: 8.85}


@dataclass(frozen=True, eq=False)
class Stationary:
    """A Matérn correlation of smoothness ν between points; ν = ∞ is the squared exponential.

    Each column of `points` is a coordinate, varying along `column_axes`, over one of `lengths`.
    """

    smoothness: float
    points: Floats
    column_axes: tuple[frozenset[int], ...]
    lengths: Floats

    @property
    def axes(self) -> frozenset[int]:
        return frozenset().union(*self.column_axes)

    def take(self, cells: Selection) -> Self:
        return replace(self, points=self.points[cells])

    def diagonal(self) -> Floats:
        return np.ones(len(self.points))

    def block(self, rows: Selection, columns: Selection) -> Floats:
        return self.correlation(cdist(self.points[rows], self.points[columns], "sqeuclidean"))

    def correlation(self, squared: Floats) -> Floats:
        """The correlation at each squared distance. Overwrites its argument."""
        # The cap keeps exp, and the products that follow it, clear of slow subnormal numbers.
        np.minimum(squared, (3 * REACH[self.smoothness]) ** 2, out=squared)
        if self.smoothness == np.inf:
            squared *= -0.5
            return np.exp(squared, out=squared)
        squared *= 2 * self.smoothness
        distance = np.sqrt(squared, out=squared)
        decay = np.negative(distance)
        np.exp(decay, out=decay)
        if self.smoothness == 2.5:
            distance *= 1 + distance / 3
        if self.smoothness > 0.5:
            distance += 1
            decay *= distance
        return decay


@dataclass(frozen=True, eq=False)
class Lookup:
    """A covariance looked up in a matrix, in which each cell has a position.

    `matrix` is a function, so that a costly one is not formed for its diagonal, `variances`.
    """

    matrix: Callable[[], Floats]
    variances: Floats
    position: Ints
    axes: frozenset[int]

    def take(self, cells: Selection) -> Self:
        return replace(self, position=self.position[cells])

    def diagonal(self) -> Floats:
        return self.variances[self.position]

    def block(self, rows: Selection, columns: Selection) -> Floats:
        return self.matrix()[np.ix_(self.position[rows], self.position[columns])]


@dataclass(frozen=True, eq=False)
class Patterns:
    """The covariance P Pᵀ, for `values` P of shape (cells, rank)."""

    values: Floats
    axes: frozenset[int]

    def take(self, cells: Selection) -> Self:
        return replace(self, values=self.values[cells])

    def diagonal(self) -> Floats:
        return np.einsum("ij,ij->i", self.values, self.values)

    def block(self, rows: Selection, columns: Selection) -> Floats:
        return self.values[rows] @ self.values[columns].T


type Part = Stationary | Lookup | Patterns


@dataclass(frozen=True, eq=False)
class Term:
    """The covariance sᵢ sⱼ Π part(i, j), or zero if i and j differ along an axis of no part.

    A term without parts is therefore white noise.
    """

    scale: Floats
    parts: tuple[Part, ...]
    index: Ints
    shape: tuple[int, ...]

    @classmethod
    def on(cls, cells: Cells, scale: Floats, *parts: Part) -> Self:
        return cls(scale, parts, np.asarray(cells.index, dtype=np.intp), cells.template.shape)

    @property
    def size(self) -> int:
        return len(self.index)

    @property
    def free_axes(self) -> frozenset[int]:
        """The axes along which cells are independent."""
        return frozenset(range(len(self.shape))).difference(*(part.axes for part in self.parts))

    @cached_property
    def group(self) -> Ints:
        """Labels of the cells, such that those with different labels are independent."""
        return self.position(self.free_axes)

    def position(self, axes: Iterable[int]) -> Ints:
        """Each cell's flat position in the grid of `axes` alone."""
        position = np.zeros(self.size, dtype=np.intp)
        for axis in sorted(axes):
            stride = int(np.prod(self.shape[axis + 1 :]))
            position = position * self.shape[axis] + self.index // stride % self.shape[axis]
        return position

    def take(self, cells: Selection) -> Term:
        parts = tuple(part.take(cells) for part in self.parts)
        return Term(self.scale[cells], parts, self.index[cells], self.shape)

    def scaled(self, factor: Floats | float) -> Term:
        return replace(self, scale=self.scale * factor)

    def times(self, other: Term) -> Term:
        if self.parts and other.parts:
            return replace(self, scale=self.scale * other.scale, parts=self.parts + other.parts)
        return replace(self, scale=np.sqrt(self.variance()) * np.sqrt(other.variance()), parts=())

    def variance(self) -> Floats:
        return reduce(np.multiply, (part.diagonal() for part in self.parts), self.scale**2)

    def block(self, rows: Selection, columns: Selection) -> Floats:
        """The covariance between two selections of the cells."""
        if not self.parts:
            return np.equal.outer(self.index[rows], self.index[columns]) * self.scale[columns] ** 2
        block = self.parts[0].block(rows, columns)
        for part in self.parts[1:]:
            block *= part.block(rows, columns)
        block *= self.scale[rows, None]
        block *= self.scale[columns]
        if self.free_axes:
            block *= np.equal.outer(self.group[rows], self.group[columns])
        return block


def total_block(terms: Sequence[Term], rows: Selection, columns: Selection) -> Floats:
    """The covariance of a sum of terms between two selections of the cells."""
    block = terms[0].block(rows, columns)
    for term in terms[1:]:
        block += term.block(rows, columns)
    return block


def row_products(matrices: Sequence[Floats]) -> Floats:
    """The Kronecker products of the matrices' corresponding rows."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), matrices)


def total_variance(terms: Sequence[Term]) -> Floats:
    """The variance of a sum of terms at each cell."""
    return reduce(np.add, (term.variance() for term in terms))
