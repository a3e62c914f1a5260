"""The misfits as a function of the error terms that have priors: true everywhere, and quick.

Boxes of growing size surround the errors' best fit. The first time that a value falls in one, it
is given a table, which is checked against the full calculation. Where no table passes, the misfits
are worked out in full. So the density does not depend on what was asked of it before.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayes_basis._batches import batches
from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.basis.theorem import triangularise
from bayes_basis.problem.error_fit import ErrorFit
from bayes_basis.problem.experiment import is_sd
from bayes_basis.problem.mixture import Mixture, Slopes
from bayes_basis.problem.tables import Box, Table

_TOLERANCE = 2e-3  # in log density, near the mode; far from it, this share of every `_FAR` below
_FAR = 30.0
_ALONE = 1e-3  # times the tolerance, for one term alone, where accuracy costs little
_ACCEPTED = 0.05  # for a table that runs out of terms, as where W is factorised approximately
_AMPLE = 0.01  # sought with further terms, as errors between the nodes are several times larger
_SDS, _WIDEST = 5.0, 1.5  # the first box's half-width: in posterior sds, and at most in logs
_LEVELS = 7  # boxes, each four times as many sds wide but at most twice as wide in logs
_WEAK = 0.25  # the sd of a log sd given the others, above which the term is probably minor
_NODES = 20, 100  # times terms × (terms + 3): the most nodes for the tolerance, and for `_AMPLE`
_NUMBERS = 2**24  # in one table (128 MB)
_ROOMY = 32  # times its numbers are allowed for each point of a batch, so that it stays in cache
_STEP = 1e-5  # in the log of a term: near the cube root of the rounding error
_VAGUE = 1e-6  # an imagined observation of each coefficient, in its spread, keeps pivots positive


class _Frame(NamedTuple):
    """Turns misfits into numbers that add up over independent fields, and back.

    For each node they are the inner products of the vectors and of what `centre` leaves of z, in
    coordinates where the vectors are orthonormal at the mode.
    """

    like: Mixture
    centre: Floats
    vague: Floats
    roots: Floats
    inverses: Floats

    @classmethod
    def of(cls, mixture: Mixture, centre: Floats, spread: Floats) -> Self:
        vague = np.diag(_VAGUE / np.where(spread > 0, spread, 1))
        roots = np.array([triangularise(np.hstack([h.T, vague]))[1] for h in mixture.loadings])
        like = mixture._replace(bands=np.full(len(roots), len(centre)))
        return cls(like, centre, vague, roots, np.linalg.inv(roots))

    def encode(self, mixture: Mixture) -> Floats:
        gaps = mixture.targets - mixture.loadings @ self.centre
        fields = np.concatenate([gaps[..., None], mixture.loadings @ self.inverses], axis=2)
        gram, vague = fields.mT @ fields, self.vague @ self.inverses
        gram[:, 1:, 1:] += vague.mT @ vague
        # The normaliser rides with the squared norm, as only their sum is of the order of 1.
        gram[:, 0, 0] += mixture.reconstruction_errors + mixture.normalisers
        return np.concatenate([gram.ravel(), mixture.normalisers])

    def decode(self, numbers: Floats) -> Mixture:
        """The inverse of `encode`, which keeps any leading axis."""
        count, q = self.like.targets.shape
        gram = numbers[..., :-count].reshape(*numbers.shape[:-1], count, q + 1, q + 1)
        flipped = gram[..., ::-1, ::-1].copy()
        flipped[..., -1, -1] = 1e300  # which changes only the last pivot, and keeps it positive
        root = np.linalg.cholesky(flipped)[..., ::-1, ::-1]
        gaps, normalisers = root[..., 0, 1:], numbers[..., -count:].copy()
        loadings = np.ascontiguousarray(root[..., 1:, 1:].mT) @ self.roots
        return self.like._replace(
            loadings=loadings,
            targets=gaps + loadings @ self.centre,
            reconstruction_errors=gram[..., 0, 0] - normalisers - np.sum(gaps**2, axis=-1),
            normalisers=normalisers,
        )


@dataclass(frozen=True, eq=False)
class LearnedErrors:
    """See `likelihood.Errors`.

    Attributes
    ----------
    exact
        The misfits in full, at values of the errors by name.
    probes
        The coefficients' means and variances at some points, best first, to check tables at.
    spread
        Of each coefficient, over the runs.
    """

    fit: ErrorFit
    exact: Callable[[dict[str, float]], Mixture]
    probes: tuple[Floats, Floats]
    spread: Floats

    def at(self, errors: Floats) -> Mixture:
        if (found := self._tabled(self._table_for(errors), errors)) is not None:
            return found
        try:
            return self._in_full(errors)
        except ValueError:  # The covariance is singular to within rounding, and the density zero.
            return self._frame.like._replace(normalisers=np.full(len(self._frame.roots), 1e300))

    def grouped(self, errors: Floats) -> Iterator[tuple[Ints, Mixture]]:
        levels, left = self._levels(errors), np.ones(len(errors), bool)
        for level in np.unique(levels).tolist() if np.any(errors != errors[:1]) else ():
            if table := self._table(level):
                members = np.flatnonzero(levels == level)
                for batch in batches(len(members), _ROOMY * table.coefficients.shape[1]):
                    if (found := self._tabled(table, errors[own := members[batch]])) is not None:
                        left[own] = False
                        yield own, found
        distinct, which = np.unique(errors[left], axis=0, return_inverse=True)
        for i, each in enumerate(distinct):
            yield np.flatnonzero(left)[which == i], self.at(each)

    def with_slopes(self, errors: Floats) -> tuple[Mixture, Callable[[Slopes], Floats]]:
        """Names that share one term share its slope equally."""
        tied, positions = self._is_tied(errors), self.fit.positions
        moves = np.equal.outer(range(len(self._firsts)), positions) if tied else np.eye(len(errors))
        points = errors * np.exp(_STEP * np.vstack([moves * 1.0, moves * -1.0]))

        def chain(slopes: Slopes) -> Floats:
            loadings, targets, constants = self._nearby(errors, points)
            linear = loadings.reshape(len(points), -1) @ slopes.loadings.ravel()
            linear += targets.reshape(len(points), -1) @ slopes.targets.ravel()
            above, below = np.split(linear - constants @ slopes.shares / 2, 2)
            return np.asarray((above - below) / moves.sum(axis=1) @ moves / (2 * _STEP * errors))

        return self.at(errors), chain

    def _nearby(self, errors: Floats, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The loadings, targets and constants at `points`, by the means that `errors` take."""
        found = self._tabled(self._table_for(errors), points)
        try:
            if found is None:
                found = Mixture(*map(np.array, zip(*map(self._in_full, points), strict=True)))
        except ValueError:  # The density is zero, and has no slope.
            found = Mixture._make(np.array([part] * len(points)) for part in self._frame.like)
        return found.loadings, found.targets, found.reconstruction_errors + found.normalisers

    def _tabled(self, table: Table | None, errors: Floats) -> Mixture | None:
        """The misfits at one row of `errors` or several, unless the `table` cannot give them."""
        if table is None:
            return None
        numbers = table(np.atleast_2d(errors)[:, self._firsts])
        try:
            return self._frame.decode(numbers.reshape(*errors.shape[:-1], -1))
        except np.linalg.LinAlgError:
            return None

    def _in_full(self, errors: Floats) -> Mixture:
        return self.exact(dict(zip(self.fit.names, errors.tolist(), strict=True)))

    def _is_tied(self, errors: Floats) -> Bools:
        """Whether the names of one term have one value, as they do under its prior."""
        return np.asarray((errors[..., self._firsts[self.fit.positions]] == errors).all(axis=-1))

    def _levels(self, errors: Floats) -> Ints:
        """The smallest box that holds each row of `errors`, or −1 where no table could."""
        gaps = np.log(errors[:, None, self._firsts]) - self.fit.mode
        inside = ((gaps >= self._reaches[0]) & (gaps <= self._reaches[1])).all(axis=2)
        return np.where(inside.any(axis=1) & self._is_tied(errors), inside.argmax(axis=1), -1)

    def _table_for(self, errors: Floats) -> Table | None:
        return self._table(int(self._levels(errors[None])[0]))

    def _table(self, level: int) -> Table | None:
        if level not in self._tables:
            self._tables[level] = self._build(level)
        return self._tables[level]

    def _build(self, level: int) -> Table | None:
        frame, count, mode = self._frame, len(self._firsts), np.exp(self.fit.mode)
        low, high = mode * np.exp(self._reaches[:, level])
        best = frame.like.log_density(*self.probes).max()

        def function(values: Floats) -> Floats:
            return frame.encode(self.exact(self.fit.named(np.log(values))))

        def distance(guess: Floats, exact: Floats) -> float:
            try:
                both = [
                    frame.decode(each).log_joint(*self.probes).clip(-1e20)
                    for each in (guess, exact)
                ]
            except np.linalg.LinAlgError:
                return 1e6
            return float(np.max(np.abs(both[0] - both[1]) / np.maximum((best - both[1]) / _FAR, 1)))

        tolerance = _TOLERANCE * (_ALONE if count == 1 else 1)
        box, room = Box(low, high, mode * self._minor), _NUMBERS // frame.encode(frame.like).size
        # Without a table, each of a sampler's many thousand points costs as much as one node.
        sizes = (min(each * count * (count + 3), room) for each in _NODES)
        goals = [*zip((tolerance, _AMPLE), sizes, strict=True)]
        try:
            table = Table.fit(function, distance, box, goals)
        except ValueError:
            return None
        return table if table.error < _ACCEPTED else None

    @cached_property
    def _firsts(self) -> np.ndarray:
        """The first name of each distinct term."""
        return np.unique(self.fit.positions, return_index=True)[1]

    @cached_property
    def _minor(self) -> np.ndarray:
        return (self.fit.curvature.diagonal() < _WEAK**-2) & [
            is_sd(self.fit.names[i]) for i in self._firsts
        ]

    @cached_property
    def _reaches(self) -> Floats:
        """How far each box extends below and above the mode, in logs: (2, levels, terms)."""
        levels = np.arange(_LEVELS)[:, None]
        above = np.minimum(_SDS * self.fit.sd * 4.0**levels, _WIDEST * 2.0**levels)
        ends = self.fit.curves[:, [0, -1]] - self.fit.mode[:, None] + [-1e-3, 1e-3]
        return np.array([-above * np.where(self._minor, 8, 1), above]).clip(*ends.T)

    @cached_property
    def _frame(self) -> _Frame:
        return _Frame.of(self.exact(self.fit.values), self.probes[0][0], self.spread)

    @cached_property
    def _tables(self) -> dict[int, Table | None]:
        return {-1: None}
