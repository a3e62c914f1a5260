"""Stationary terms on evenly spaced cells, which the Fourier transform diagonalises."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from scipy import fft

from bayes_basis._types import Floats, Ints
from bayes_basis.cov.terms import REACH, Stationary, Term


@dataclass(frozen=True, eq=False)
class Lattice:
    """A term, without its scale, embedded in a periodic lattice on which it is circulant."""

    shape: tuple[int, ...]
    position: tuple[Ints, ...]
    spectrum: Floats

    @classmethod
    def of(cls, term: Term, padding: int = 1) -> Self | None:
        """The embedding, with a margin of up to `padding` fields, if cells are evenly spaced."""
        part, *others = term.parts
        if others or not isinstance(part, Stationary):
            return None
        if any(len(axes) != 1 for axes in part.column_axes) or len(part.axes) < len(
            part.column_axes
        ):
            return None
        positions, squares = [], []
        for column, axes in zip(part.points.T, part.column_axes, strict=True):
            position = term.position(axes)
            position -= position.min()
            origin, span = column[position.argmin()], max(int(position.max()), 1)
            step = float(column[position.argmax()] - origin) / span
            if np.abs(origin + step * position - column).max() > 1e-12 * (1 + np.abs(column).max()):
                return None
            margin = min(padding * span, REACH[part.smoothness] / max(abs(step), 1e-300))
            length = fft.next_fast_len(int(max(span, margin) + margin) + 2, real=True)
            lags = np.arange(length)
            positions.append(position)
            squares.append((step * np.minimum(lags, length - lags)) ** 2)
        kernel = part.correlation(reduce(np.add.outer, squares))
        return cls(kernel.shape, tuple(positions), fft.rfftn(kernel).real)

    def multiply(self, rows: Floats) -> Floats:
        product, field = np.empty_like(rows), np.zeros(self.shape)
        for number, row in enumerate(rows):
            field[self.position] = row
            product[number] = self._filter(field, self.spectrum)
        return product

    @property
    def can_draw(self) -> bool:
        """Whether the periodic covariance is positive semi-definite, to a millionth."""
        return bool(-self.spectrum.clip(max=0).sum() < 1e-6 * self.spectrum.sum())

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        root = np.sqrt(self.spectrum.clip(0))
        return np.array([self._filter(rng.standard_normal(self.shape), root) for _ in range(n)])

    def _filter(self, field: Floats, gain: Floats) -> Floats:
        return fft.irfftn(fft.rfftn(field) * gain, self.shape)[self.position]
