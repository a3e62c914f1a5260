"""Polynomial tables of a smooth function over a box, grown where they are wrong.

This is adaptive sparse interpolation in Newton's form on Leja points, which crowd towards the
ends as Chebyshev points do but are nested. Each new node is first a test of the table so far and
then a term of it, so no evaluation is spent on checking alone. Terms that act on different fields
hardly interact, and so cost little more together than apart.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from bayes_basis._types import Floats, Ints

_MAX_DEGREE = 60
_SUDDEN = 100  # an error that falls by more than this in one degree may be small by chance


class Box(NamedTuple):
    """A range of positive values v. Polynomials are taken in log(floor + v).

    The likelihood levels off as a minor sd goes to zero, so a floor spares nodes from that tail.
    """

    lower: Floats
    upper: Floats
    floor: Floats

    def place(self, values: Floats) -> Floats:
        """Where the values lie, from −1 to 1 along each side."""
        low, high = np.log(self.floor + self.lower), np.log(self.floor + self.upper)
        return np.asarray((2 * np.log(self.floor + values) - low - high) / (high - low))

    def at(self, place: Floats) -> Floats:
        """The inverse of `place`."""
        low, high = self.floor + self.lower, self.floor + self.upper
        return np.maximum(low * (high / low) ** ((place + 1) / 2) - self.floor, self.lower)


@cache
def _leja() -> Floats:
    grid, points = np.cos(np.linspace(0, np.pi, 20001)), [0.0]
    product = np.ones_like(grid)
    while len(points) <= _MAX_DEGREE:
        product *= 2 * (grid - points[-1])
        points.append(grid[np.abs(product).argmax()])
    return np.array(points)


def _polynomials(places: Floats, degrees: Ints, top: int) -> Floats:
    """The Newton polynomials of these `degrees`, (terms, d), at `places`: (points, terms)."""
    newton = np.ones((*places.shape, top + 1))
    np.cumprod(2 * (places[..., None] - _leja()[:top]), axis=-1, out=newton[..., 1:])
    return np.asarray(newton[:, np.arange(places.shape[1]), degrees].prod(axis=-1))


@dataclass(frozen=True, eq=False)
class Table:
    """An interpolant on `box`, whose `error` is the largest at nodes whose successors it lacks."""

    box: Box
    degrees: Ints
    coefficients: Floats
    error: float

    def __call__(self, values: Floats) -> Floats:
        """The function at each row of `values`."""
        return _polynomials(self.box.place(values), self.degrees, self._top) @ self.coefficients

    @cached_property
    def _top(self) -> int:
        return int(self.degrees.max())

    @classmethod
    def fit(
        cls,
        function: Callable[[Floats], Floats],
        distance: Callable[[Floats, Floats], float],
        box: Box,
        goals: Sequence[tuple[float, int]],
    ) -> Self:
        """Refine for each of the `goals`: to a tolerance at fresh nodes, or a number of terms."""
        origin = (0,) * (d := len(box.lower))
        degrees, coefficients = np.zeros((1, d), np.intp), function(box.at(np.zeros(d)))[None]
        errors, frontier = {origin: np.inf}, [(-np.inf, origin)]

        def add(index: tuple[int, ...]) -> None:
            nonlocal degrees, coefficients
            parents = [_shifted(index, axis, -1) for axis in range(d) if index[axis]]
            for parent in parents:
                if parent not in errors:
                    add(parent)
            place, count = _leja()[list(index)], len(degrees)
            exact, degrees = function(box.at(place)), np.vstack([degrees, index])
            *earlier, own = _polynomials(place[None], degrees, int(degrees.max()))[0]
            guess = earlier @ coefficients[:count]
            if count == len(coefficients):
                coefficients = np.vstack([coefficients, coefficients])
            coefficients[count], errors[index] = (exact - guess) / own, distance(guess, exact)
            inherited = min(errors[parent] for parent in parents) / _SUDDEN
            heapq.heappush(frontier, (-max(errors[index], inherited), index))

        for tolerance, most in goals:
            while -frontier[0][0] > tolerance and len(degrees) < most:
                if max(frontier[0][1]) == _MAX_DEGREE:
                    break
                index = heapq.heappop(frontier)[1]
                for axis in range(d):
                    if (child := _shifted(index, axis, 1)) not in errors:
                        add(child)
        return cls(box, degrees, coefficients[: len(degrees)].copy(), -frontier[0][0])


def _shifted(index: tuple[int, ...], axis: int, step: int) -> tuple[int, ...]:
    return (*index[:axis], index[axis] + step, *index[axis + 1 :])
