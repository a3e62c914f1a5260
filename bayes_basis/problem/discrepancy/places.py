"""Where a field's cells lie, and a few knots among them that a smooth pattern can be drawn on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist

from bayes_basis._types import Floats, Ints
from bayes_basis.cov import Cells, positions
from bayes_basis.cov.coordinates import GREAT_CIRCLE
from bayes_basis.cov.terms import Stationary
from bayes_basis.labels import roles

APART = 1e3  # between cells whose labels differ: far beyond every length scale
_MOST_LABELS = 32  # beyond which the knots could not cover every label, and labels share a pattern
_CANDIDATES = 4096  # cells that knots are chosen among
_UNOBSERVED = 0.4  # knots are this much less dense where nothing is observed
_CLOSEST = 1e-4  # of an axis: cells that are closer share a knot
_REACH = 8.0  # of the interpolant, in gaps between knots: longer is smoother, but ill-conditioned


class Axis(NamedTuple):
    """A coordinate, its columns of `Places.points`, and its range in its own units."""

    name: str
    columns: list[int]
    extent: float


class Places(NamedTuple):
    """Cells as points, with each axis scaled to a range of 1. The first column holds labels."""

    points: Floats
    axes: tuple[Axis, ...]

    @classmethod
    def unrelated(cls, count: int) -> Self:
        """Cells that have nothing to do with each other."""
        return cls(APART * np.arange(count, dtype=float)[:, None], ())

    @classmethod
    def of(cls, cells: Cells) -> Self:
        """From the coordinates. A dimension without any counts its cells, and text is a label."""
        found, texts = _coordinates(cells)
        labels = np.zeros(cells.size, np.intp)
        for values in texts:
            codes = np.unique(values.astype(str), return_inverse=True)[1]
            labels = np.unique(labels * (codes.max() + 1) + codes, return_inverse=True)[1]
        columns, axes = [APART * labels], []
        for name, values in sorted(found.items()):
            values = values.reshape(cells.size, -1)
            if extent := float(np.ptp(values, axis=0).max()):
                taken = list(range(len(columns), len(columns) + values.shape[1]))
                axes.append(Axis(name, taken, extent))
                columns += list(((values - values.min(axis=0)) / extent).T)
        if axes and labels.max() >= _MOST_LABELS:
            columns[0] = 0.0 * labels
        return cls(np.asarray(np.column_stack(columns).round(7), float), tuple(axes))


def _coordinates(cells: Cells) -> tuple[dict[str, Floats], list[np.ndarray]]:
    """The numbers that place the cells, by name, and the labels along the other dimensions."""
    template, found, texts = cells.template, {}, []
    left = [dim for dim, size in template.sizes.items() if size > 1]

    def read(name: object) -> np.ndarray | None:
        try:
            return positions(cells, name)  # type: ignore[arg-type]
        except ValueError, TypeError:  # missing values, or angles that are not on the globe
            return None

    angles = [roles.find(template, "latitude"), roles.find(template, "longitude")]
    if None not in angles and (sphere := read(GREAT_CIRCLE)) is not None:
        found[GREAT_CIRCLE] = sphere
        left = [dim for dim in left if not any(dim in template[name].dims for name in angles)]
    for dim in left:
        names = [name for name, c in template.coords.items() if c.dims == (dim,) and name != dim]
        names = [name for name in names if template[name].dtype.kind == "f"]
        if template[dim].dtype.kind in "fMm" or not names:
            names = [dim]
        for name in names:
            if (values := read(name)) is not None and values.dtype.kind == "f":
                found[str(name)] = values
            elif values is not None:
                texts.append(values)
    return found, texts


def correlation(smoothness: float, rows: Floats, columns: Floats) -> Floats:
    """The Matérn correlation between points that are in units of its length scale."""
    kernel = Stationary(smoothness, rows, (), np.empty(0))
    return kernel.correlation(cdist(rows, columns, "sqeuclidean"))


def choose_knots(points: Floats, observed: Ints, count: int) -> Ints:
    """Up to `count` points, each the furthest from those before it.

    The choice does not depend on the order of the points.
    """
    order = np.lexsort(points.T[::-1])
    seen, rng = np.isin(order, observed), np.random.default_rng(0)
    pools = [rng.permutation(order[own])[:_CANDIDATES] for own in (seen, ~seen)]
    pool, weight = np.concatenate(pools), np.repeat([1, _UNOBSERVED**2], list(map(len, pools)))
    candidates, gaps, chosen = points[pool].T.copy(), np.full(len(pool), np.inf), [0]
    while len(chosen) < count:
        squares = np.sum((candidates - candidates[:, chosen[-1], None]) ** 2, axis=0)
        np.minimum(gaps, weight * squares, out=gaps)
        if gaps[furthest := int(gaps.argmax())] < _CLOSEST**2:
            break
        chosen.append(furthest)
    return pool[chosen]


@dataclass(frozen=True, eq=False)
class Interpolant:
    """Smooth functions, each of which is 1 at one of the `knots` and 0 at the others."""

    knots: Floats

    def __call__(self, points: Floats) -> Floats:
        """Their values, (knots, points)."""
        return self._inverse @ self._kernel(points)

    def combined(self, weights: Floats, points: Floats) -> Floats:
        """``weights @ self(points)``, which is quicker for a few rows of `weights`."""
        return np.asarray((weights @ self._inverse) @ self._kernel(points))

    @cached_property
    def _length(self) -> float:
        gaps = cdist(self.knots, self.knots) + APART * np.eye(len(self.knots))
        return _REACH * min(float(np.median(gaps.min(axis=1))), 0.25)

    @cached_property
    def _inverse(self) -> Floats:
        return np.linalg.inv(self._kernel(self.knots) + 1e-10 * np.eye(len(self.knots)))

    def _kernel(self, points: Floats) -> Floats:
        return correlation(2.5, self.knots / self._length, points / self._length)
