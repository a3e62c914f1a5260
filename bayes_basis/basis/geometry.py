"""Whitened coordinates: all that later steps need from the fields, at a size free of ℓ."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg.lapack import dgeqrt

from bayes_basis._threads import map_threads
from bayes_basis._types import Floats
from bayes_basis.cov import Factor
from bayes_basis.data import Alignment

_BATCH = 2**24  # numbers transformed at a time
_PANEL = 2048  # cells factorised at a time, to stay in cache


def compress(rows: Floats) -> Floats:
    """Coordinates of `rows` in an orthonormal frame, keeping every inner product.

    A tall QR factorisation keeps small directions that a Gram matrix would lose to rounding.
    """
    count, size = rows.shape
    if size <= count:
        return rows
    step = max(_PANEL, 16 * count)

    def factorise(start: int) -> Floats:
        panel = rows[:, start : start + step].T
        packed, _, _ = dgeqrt(min(32, *panel.shape), panel)
        return np.triu(packed[:count]).T

    return compress(np.hstack(map_threads(factorise, range(0, size, step))))


@dataclass(frozen=True, eq=False)
class Geometry:
    """The ensemble and z, less the ensemble mean, in coordinates where W is the identity.

    Attributes
    ----------
    rows : (n, r)
        The runs, then any patterns that the user gave, on an orthonormal frame of their span.
    observed : (r,)
        The part of z in that span.
    outside : float
        The squared norm of the rest of z: the reconstruction error of the whole ensemble.
    size, log_det
        ℓ and log|W|.
    """

    rows: Floats
    observed: Floats
    outside: float
    size: int
    log_det: float

    @property
    def spare(self) -> int:
        """The number of observed directions that no combination of runs reaches."""
        return self.size - self.rows.shape[1]

    def scaled(self, multiplier: float) -> Self:
        """The geometry when every error sd is `multiplier` times as large."""
        return replace(
            self,
            rows=self.rows / multiplier,
            observed=self.observed / multiplier,
            outside=self.outside / multiplier**2,
            log_det=self.log_det + 2 * self.size * float(np.log(multiplier)),
        )

    @classmethod
    def split(cls, coordinates: Floats, count: int, factor: Factor) -> list[Self]:
        """One geometry for each row of whitened `coordinates` after the first `count`."""
        rows, targets = coordinates[:count], coordinates[count:]
        _, spread, frame = np.linalg.svd(rows, full_matrices=False)
        rank = np.count_nonzero(spread > 1e-13 * spread[0])
        frame = frame[: int(np.clip(rank, 1, factor.size))]
        rows, inside = rows @ frame.T, targets @ frame.T
        outside = np.sum((targets - inside @ frame) ** 2, axis=1) * (len(frame) < factor.size)
        return [
            cls(rows, observed, float(rest), factor.size, factor.log_det)
            for observed, rest in zip(inside, outside, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class Span:
    """The fields from which basis vectors are combined: centred runs, then the user's patterns."""

    runs: Floats
    mean: Floats
    patterns: Floats

    def __len__(self) -> int:
        return len(self.runs) + len(self.patterns)

    def columns(self, part: slice) -> Floats:
        """The fields at some of the cells."""
        return np.vstack([self.runs[:, part] - self.mean[part], self.patterns[:, part]])

    def parts(self) -> list[slice]:
        """Slices that cover the cells in pieces of modest size."""
        step = max(1, _BATCH // 8 // len(self))
        return [slice(start, start + step) for start in range(0, len(self.mean), step)]

    def combine(self, weights: Floats) -> Floats:
        """Weighted sums of the fields, (k, ℓ)."""
        result = np.empty((len(weights), len(self.mean)))
        for part in self.parts():
            result[:, part] = weights @ self.columns(part)
        return result

    def coordinates(self, weights: Floats) -> Floats:
        """`compress` of the fields with each cell multiplied by its weight."""
        pieces = [
            compress(self.columns(part)[:, used] * weights[part][used])
            for part in self.parts()
            if (used := weights[part] > 0).any()
        ]
        return compress(np.hstack([np.empty((len(self), 0)), *pieces]))

    def whiten(self, alignment: Alignment, factor: Factor, targets: Floats) -> Floats:
        """The fields as observed, then `targets` less the observed mean, all whitened."""
        centre = alignment.observe(self.mean[None])
        extra = np.vstack([alignment.observe(self.patterns), targets - centre])
        n, step = len(self.runs), max(1, _BATCH // len(self.mean))
        start = (n - 1) // step * step  # the extra rows go with the last batch of runs
        last = factor.whiten(np.vstack([alignment.observe(self.runs[start:] - self.mean), extra]))
        if start == 0:
            return last
        result = np.empty((n + len(extra), last.shape[1]))
        result[start:] = last
        for first in range(0, start, step):
            batch = slice(first, first + step)
            result[batch] = factor.whiten(alignment.observe(self.runs[batch] - self.mean))
        return result

    def measure(self, alignment: Alignment, factor: Factor) -> Geometry:
        """The geometry of these fields and the observations under `factor`."""
        whitened = self.whiten(alignment, factor, alignment.values[None])
        return Geometry.split(compress(whitened), len(self), factor)[0]
