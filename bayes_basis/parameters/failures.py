"""Where the simulator fails, as learned from the runs that did and those that did not."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from bayes_basis._display import percent
from bayes_basis._types import Bools, Floats
from bayes_basis.parameters.shapes import COUNT, INPUT, Shapes, sample_shapes

if TYPE_CHECKING:
    from bayes_basis.parameters.space import ParameterSpace

SURE = 0.98
"""The risk above which parameters are ruled out. About 2% of truths on an edge are lost."""

SAFE = 0.1
"""The most risk that a new run takes. Less would keep runs from a truth that is near the edge."""

# The posterior chance of a region, below which failures count as random. Those that are pass it
# about 2% of the time, and then only move designs; three failures in one corner pass it too.
_PATTERN = 0.8
_SETTINGS = 8  # of the controls, over which a risk is averaged


@dataclass(frozen=True, eq=False)
class Failures:
    """The chance that the simulator fails because of its parameters.

    Failures that strike anywhere, as when a node dies, do not count towards it.

    Attributes
    ----------
    space
        Without failures of its own.
    values : (runs, d + c)
    failed : (runs,)
    shapes
        The posterior of the region.
    """

    space: ParameterSpace
    values: Floats
    failed: Bools
    shapes: Shapes

    @classmethod
    def learn(cls, space: ParameterSpace, values: Floats, failed: Bools) -> Self | None:
        """Return what these runs show, or None if failures do not depend on the parameters."""
        if failed.sum() < 2 or failed.all():  # One failure is never a pattern.
            return None
        # A run that failed and was then made again shows that its parameters were not to blame.
        values, which = np.unique(values, axis=0, return_inverse=True)
        failed = np.bincount(which, ~failed) == 0
        shapes = sample_shapes(_features(space, values, values), failed)
        return cls(space, values, failed, shapes) if np.mean(shapes.rates > 0) > _PATTERN else None

    def risk(self, values: Floats) -> Floats:
        """Return the chance at (m, d + c) values, or for (m, d) its mean over the controls."""
        if values.shape[1] == self.values.shape[1]:
            return self.shapes.risk(_features(self.space, values, self.values))
        rows = np.linspace(0, len(self.values) - 1, _SETTINGS).astype(int)
        settings = np.sort(self.values[:, values.shape[1] :], axis=0)[rows]
        full = (np.hstack([values, np.tile(each, (len(values), 1))]) for each in settings)
        return np.mean([self.risk(each) for each in full], axis=0)

    def score(self, values: Floats, limit: float = SURE) -> Floats:
        """Return the risk over its `limit`, as a rule does.

        Nothing is sure beyond the range of the runs, so a prior that is widened there stays open.
        """
        scores, (low, high) = self.risk(values) / limit, self._reach[:, : values.shape[1]]
        if limit >= SURE:
            scores[((values < low) | (values > high)).any(axis=1)] = 0.0
        return scores

    def includes(self, other: Failures) -> bool:
        """Return whether these failures were learned from all the runs of `other`."""
        if other is self or self.space.columns != other.space.columns:
            return other is self
        return len(np.unique(np.vstack([self.values, other.values]), axis=0)) == len(self.values)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The parameters and controls that failures probably depend on, the surest first."""
        faces, draws = self.shapes.faces, self.shapes.owners[:, 0]
        read = np.zeros((len(self.shapes.rates), len(self.space.columns)), bool)
        for m, inputs in enumerate(faces[:, INPUT:].T.astype(int)):
            used = faces[:, COUNT] > m
            read[draws[used], self.space.input_columns[inputs[used]]] = True
        shares = read.mean(axis=0)
        order = np.argsort(-shares.round(1), kind="stable")
        return tuple(self.space.columns[j] for j in order if shares[j] >= min(0.6, shares.max()))

    @cached_property
    def note(self) -> str:
        """A sentence on where the simulator fails."""
        risk = self.risk(self.values)
        inside = risk >= 0.5 * risk.max()
        failed, places = self.values[inside & self.failed], []
        table = self.space.frame(failed)
        for name, j in zip(self.names, self.space.positions(self.names), strict=True):
            if name in self.space.choices:
                places.append(f"{name} at {' or '.join(map(str, table[name].unique()))}")
            elif len(failed) and np.ptp(failed[:, j]) < 0.8 * np.ptp(self.values[:, j]):
                places.append(f"{name} from {table[name].min():.3g} to {table[name].max():.3g}")
        where = f" ({', '.join(places)})" * bool(places)
        rest = "" if inside.all() else f", against {percent(self.failed[~inside].mean())} elsewhere"
        verb = "depend" if np.mean(self.shapes.rates > 0) > SURE else "seem to depend"
        return (
            f"Failures {verb} on {' and '.join(self.names)}: {len(failed)} of the {inside.sum()} "
            f"runs in one region failed{where}{rest}."
        )

    @cached_property
    def _reach(self) -> Floats:
        """The runs' range in each column, with the gap that a design may leave at either end."""
        low, high = self.values.min(axis=0), self.values.max(axis=0)
        gap = min(5 / len(self.values), 0.25) * (high - low)  # passed by 1 random design in 150
        gap[self.space.positions(list(self.space.choices))] = 0.0
        return np.array([low - gap, high + gap])


def _features(space: ParameterSpace, values: Floats, runs: Floats) -> Floats:
    """The inputs, and the same with logs for columns that are positive in all `runs`."""
    inputs = space.inputs(values).T
    logs, sources = inputs.copy(), space.input_columns
    least = runs.min(axis=0)[sources]
    for i in np.flatnonzero((least > 0) & ~space.indicators):
        logs[i] = np.log(values[:, sources[i]].clip(1e-3 * least[i]))
    return np.array([inputs, logs])
