"""Polynomial tables of the misfit over a box of error settings, grown where they are wrong.

This is adaptive sparse interpolation in Newton's form on Leja points, which crowd towards the
ends as Chebyshev points do but are nested. Each new node is first a test of the table so far and
then a term of it, so no factorisation is spent on checking alone.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.basis import Misfit
from bayes_basis.basis.theorem import build_misfit, triangularise
from bayes_basis.inference.formulas import FLOOR
from bayes_basis.inference.packing import pack
from bayes_basis.inference.steps import TABLE, Step

_MAX_DEGREE = 80
_SUDDEN = 100  # an error that falls by more than this in one degree may be small by chance


class Box(NamedTuple):
    """A range of the coordinates t. Polynomials are taken in u = log(floor + exp t).

    The likelihood levels off as an sd goes to zero, so a floor spares nodes from that long tail.
    """

    lower: Floats
    upper: Floats
    floor: Floats

    @classmethod
    def around(cls, points: Floats, margin: float, floored: Bools | bool = False) -> Self:
        """The range of `points`, with each end further from their median by `margin` times."""
        low, middle, high = np.quantile(points, [0, 0.5, 1], axis=0)
        below, above = margin * (middle - low) + 1e-9, margin * (high - middle) + 1e-9
        return cls(low - below, high + above, floored * np.exp(middle))

    @property
    def centre(self) -> Floats:
        """In u, as is `radius`."""
        return np.log(self.floor + np.exp([self.lower, self.upper])).mean(axis=0)

    @property
    def radius(self) -> Floats:
        return np.log(self.floor + np.exp(self.upper)) - self.centre

    def at(self, place: Floats | float) -> Floats:
        """The coordinates at a `place` from −1 to 1 along each side."""
        values = np.exp(self.centre + self.radius * place) - self.floor
        return np.log(np.maximum(values, np.exp(self.lower)))

    def holds(self, points: Floats, inset: float = 0.0) -> Bools:
        """Whether each point is inside, by `inset` times the distance from end to end."""
        spare = inset * (self.upper - self.lower)
        return np.all((points >= self.lower + spare) & (points <= self.upper - spare), axis=-1)


@cache
def leja() -> tuple[Floats, Floats]:
    """The points on [−1, 1], and each Newton polynomial (columns) at each of them."""
    grid, points = np.cos(np.linspace(0, np.pi, 20001)), [0.0]
    product = np.ones_like(grid)
    while len(points) <= _MAX_DEGREE:
        product *= 2 * (grid - points[-1])
        points.append(grid[np.abs(product).argmax()])
    factors = 2 * np.subtract.outer(points, [0, *points[:-1]])
    factors[:, 0] = 1
    return np.array(points), factors.cumprod(axis=1)


@dataclass(frozen=True, eq=False)
class Table:
    """An interpolant on `box`, whose `error` is the largest at nodes whose successors it lacks."""

    box: Box
    degrees: Ints
    coefficients: Floats
    error: float

    @classmethod
    def fit(
        cls,
        function: Callable[[Floats], Floats],
        distance: Callable[[Floats, Floats], float],
        box: Box,
        tolerance: float,
        exhausted: Callable[[int], bool],
    ) -> Self:
        """Refine until fresh nodes are within `tolerance`, or that many terms are `exhausted`."""
        (points, newton), d = leja(), len(box.lower)
        origin = (0,) * d
        degrees, coefficients = np.zeros((1, d), np.intp), function(box.at(0.0))[None]
        errors, frontier = {origin: np.inf}, [(-np.inf, origin)]

        def add(index: tuple[int, ...]) -> None:
            nonlocal degrees, coefficients
            parents = [_shifted(index, axis, -1) for axis in range(d) if index[axis]]
            for parent in parents:
                if parent not in errors:
                    add(parent)
            exact = function(box.at(points[list(index)]))
            guess = newton[index, degrees].prod(axis=1) @ coefficients
            degrees = np.vstack([degrees, index])
            coefficients = np.vstack([coefficients, (exact - guess) / newton[index, index].prod()])
            errors[index] = distance(guess, exact)
            inherited = min(errors[parent] for parent in parents) / _SUDDEN
            heapq.heappush(frontier, (-max(errors[index], inherited), index))

        while -frontier[0][0] > tolerance and not exhausted(len(degrees)):
            if max(frontier[0][1]) == _MAX_DEGREE:
                break
            index = heapq.heappop(frontier)[1]
            for axis in range(d):
                if (child := _shifted(index, axis, 1)) not in errors:
                    add(child)
        return cls(box, degrees, coefficients, -frontier[0][0])


def _shifted(index: tuple[int, ...], axis: int, step: int) -> tuple[int, ...]:
    return (*index[:axis], index[axis] + step, *index[axis + 1 :])


def table_step(tables: Sequence[Table], mixing: Floats, count: int, q: int) -> Step:
    """The step from error settings to the misfits of `count` experiments."""
    knots = leja()[0][: 1 + max(table.degrees.max() for table in tables)]
    parts = [
        part
        for t in tables
        for part in ([t.box.centre, t.box.floor], t.box.radius, t.degrees.T, t.coefficients)
    ]
    sizes = [len(mixing), count * (q * q + q + 1), count, q, len(tables)]
    return Step(TABLE, pack(sizes, mixing, knots, *parts))


def encode(misfit: Misfit, spread: Floats) -> Floats:
    """A misfit as numbers that vary gently with the log of the errors.

    Each row of (H, y) becomes its log pivot and its ratios to that. An imagined observation of
    each coefficient, a million times vaguer than its `spread`, keeps the pivots above zero.
    """
    vectors = np.hstack([misfit.loadings.T, np.diag(1e-6 / spread)])
    firm = build_misfit(*triangularise(vectors), np.pad(misfit.target, (0, len(spread))), 0.0)
    rows = [
        np.hstack([np.log(row[k]), row[:k] / row[k], firm.target[k] / row[k]])
        for k, row in enumerate(firm.loadings)
    ]
    error = misfit.reconstruction_error + firm.reconstruction_error
    return np.hstack([*rows, np.log(error + FLOOR), misfit.normaliser])
