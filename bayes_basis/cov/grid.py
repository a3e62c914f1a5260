"""Finding the grid on which terms are Kronecker products."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from bayes_basis._types import Floats, Ints
from bayes_basis.cov.terms import Part, Stationary, Term


@dataclass(frozen=True, eq=False)
class Side:
    """One side of a grid: some of the field's axes, and the positions on them that are in use.

    `level` numbers each cell's position, and `example` gives a cell for each position.
    """

    axes: frozenset[int]
    level: Ints
    example: Ints

    @classmethod
    def of(cls, term: Term, axes: frozenset[int]) -> Self:
        position = term.position(axes)
        level = (np.cumsum(np.bincount(position) > 0) - 1)[position]
        example = np.empty(level.max() + 1, dtype=np.intp)
        example[level] = np.arange(term.size)
        return cls(axes, level, example)

    @property
    def size(self) -> int:
        return len(self.example)

    def restrict(self, term: Term) -> Term:
        """The Kronecker factor of `term` on this side, without its scale."""
        parts = tuple(part.take(self.example) for part in _split(term) if part.axes <= self.axes)
        shape = tuple(size if axis in self.axes else 1 for axis, size in enumerate(term.shape))
        return Term(np.ones(self.size), parts, term.position(self.axes)[self.example], shape)


@dataclass(frozen=True, eq=False)
class Grid:
    """The smallest product of sides that holds the cells. `slot` is each cell's place in it."""

    sides: tuple[Side, ...]
    slot: Ints

    @classmethod
    def of(cls, terms: Sequence[Term]) -> Self:
        """The grid with the most sides that no part of any term straddles."""
        groups = [frozenset([axis]) for axis in range(len(terms[0].shape))] or [frozenset()]
        for part in (part for term in terms for part in _split(term) if part.axes):
            joined = frozenset().union(*(axes for axes in groups if axes & part.axes))
            groups = [axes for axes in groups if not axes & joined] + [joined]
        return cls.on([Side.of(terms[0], axes) for axes in sorted(groups, key=sorted)])

    @classmethod
    def on(cls, sides: Sequence[Side]) -> Self:
        levels, shape = [side.level for side in sides], [side.size for side in sides]
        return cls(tuple(sides), np.ravel_multi_index(levels, shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side.size for side in self.sides)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def _is_in_order(self) -> bool:
        return np.array_equal(self.slot, np.arange(self.size))

    def spread(self, rows: Floats) -> Floats:
        """Rows over the cells as (rows, *shape), with zeros where there is no cell."""
        if self._is_in_order:
            return rows.reshape(len(rows), *self.shape)
        fields = np.zeros((len(rows), self.size))
        for field, row in zip(fields, rows, strict=True):
            field[self.slot] = row
        return fields.reshape(len(rows), *self.shape)

    def gather(self, fields: Floats) -> Floats:
        """The inverse of `spread`."""
        rows = fields.reshape(len(fields), -1)
        return rows if self._is_in_order else rows.take(self.slot, axis=1)


def contract(fields: Floats, matrices: Iterable[Floats | None]) -> Floats:
    """Multiply each of `fields` by the Kronecker product of `matrices`; None is the identity."""
    for axis, matrix in enumerate(matrices, start=1):
        if matrix is None:
            continue
        before, size, after = fields.shape[:axis], fields.shape[axis], fields.shape[axis + 1 :]
        if prod(after) == 1:
            fields = fields.reshape(-1, size) @ matrix
        else:
            fields = matrix.T @ fields.reshape(-1, size, prod(after))
        fields = fields.reshape(*before, matrix.shape[1], *after)
    return fields


def _split(term: Term) -> list[Part]:
    """The parts of `term`, with each squared exponential as a product over its coordinates."""
    parts: list[Part] = []
    for part in term.parts:
        if isinstance(part, Stationary) and part.smoothness == np.inf:
            parts += [
                Stationary(np.inf, part.points[:, [column]], (axes,), part.lengths[[column]])
                for column, axes in enumerate(part.column_axes)
            ]
        else:
            parts.append(part)
    return parts
