"""A Gaussian process for each cell of a field, with its own correlation or one for all."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayes_basis._batches import batches
from bayes_basis._progress import progress
from bayes_basis._threads import stream_threads
from bayes_basis._types import Floats, Ints
from bayes_basis.emulators.correlation import anchor, correlate, lift
from bayes_basis.emulators.gaussian_process import Processes
from bayes_basis.emulators.kernel import Kernel, pack
from bayes_basis.emulators.process import (
    Process,
    condition,
    condition_process,
    fit_hyperparameters,
    leave_groups_out,
)

_KEPT = 2**25  # triangles with more numbers than this, in all, are factorised afresh when needed
_SHARED_CELLS = 1000  # enough to fix d + 2 hyperparameters
_REFINE_EVALUATIONS = 25
_ROUNDING = 1e-6  # of the weights on the runs, at the smallest nugget


@dataclass(frozen=True, eq=False)
class CellProcesses(ABC):
    """Processes for the columns of an ensemble's `matrix`, conditioned on its rows `runs`.

    Attributes
    ----------
    inputs
        Those of `runs`.
    settings
        A row of hyperparameters for each cell, or one row for all.
    variance : (ℓ,)
        σ², set so that left-out errors have unit size. Zero for a constant cell.
    """

    matrix: Floats
    runs: Ints
    inputs: Floats
    settings: Floats
    variance: Floats

    @classmethod
    @abstractmethod
    def fit(
        cls, matrix: Floats, runs: Ints, inputs: Floats, groups: Ints, starts: Floats | None = None
    ) -> Self:
        """Fit to `runs`, whose `inputs` and `groups` are given, refining `starts` if any."""

    def moments(self, inputs: Floats, cells: Ints | slice) -> tuple[Floats, Floats]:
        """Mean and variance, both (points, cells)."""
        everywhere = range(len(self.variance))
        return self._moments(
            inputs, np.array(everywhere[cells]) if isinstance(cells, slice) else cells
        )

    def regression(self, cells: Ints) -> Processes:
        """The same processes, for these cells less their mean."""
        outputs = self.matrix[np.ix_(self.runs, cells)]
        settings = np.broadcast_to(self.settings, (len(self.variance), self.settings.shape[1]))
        variance = np.maximum(
            self.variance[cells], (_ROUNDING * np.ptp(self.matrix[:, cells], axis=0)) ** 2
        )
        return Processes(
            variance, self.inputs, outputs - outputs.mean(axis=0), settings[cells], True
        )

    @abstractmethod
    def _moments(self, inputs: Floats, cells: Ints) -> tuple[Floats, Floats]: ...

    def _process(self, outputs: Floats, setting: Floats, variance: float) -> Process:
        return Process(self.inputs, outputs, setting, variance, np.empty(0), np.empty(0))


class SeparateProcesses(CellProcesses):
    """Each cell has its own length scales, nugget and trend."""

    @classmethod
    def fit(
        cls, matrix: Floats, runs: Ints, inputs: Floats, groups: Ints, starts: Floats | None = None
    ) -> Self:
        def fit_cell(cell: int) -> Floats:
            outputs = matrix[runs, cell] - matrix[runs[0], cell]
            if not outputs.any():
                return np.zeros(inputs.shape[1] + 3)
            setting = _fit(inputs, outputs, None if starts is None else starts[cell])
            process = condition_process(inputs, outputs, setting, groups, rescale=True)
            return np.append(process.hyperparameters, process.variance)

        cells = range(matrix.shape[1])
        table = np.array([*progress(stream_threads(fit_cell, cells), "Fitting", len(cells))])
        return cls(matrix, runs, inputs, table[:, :-1].copy(), table[:, -1])

    def _moments(self, inputs: Floats, cells: Ints) -> tuple[Floats, Floats]:
        mean, variance = np.zeros((2, len(inputs), len(cells)))
        varying = np.flatnonzero(self.variance[cells])
        for part in (varying[batch] for batch in batches(len(varying), self._entries)):
            if self._kept is None:
                kernel = self._pack(cells[part])
            else:
                rows = np.flatnonzero(self.variance).searchsorted(cells[part])
                kernel = Kernel(*(array[rows] for array in self._kept))
            mean[:, part], variance[:, part] = kernel.moments(inputs)
        return mean + self.matrix[self.runs[0], cells], variance

    @property
    def _entries(self) -> int:
        return (sum(self.inputs.shape) + 1) ** 2

    @cached_property
    def _kept(self) -> Kernel | None:
        # A fold predicts only its few held-out runs, so its triangles are not worth keeping.
        cells, whole = np.flatnonzero(self.variance), len(self.runs) == len(self.matrix)
        return self._pack(cells) if whole and len(cells) * self._entries <= _KEPT else None

    def _pack(self, cells: Ints) -> Kernel:
        columns = zip(_anomalies(self.matrix, self.runs, cells).T, cells, strict=True)
        return pack([self._process(y, self.settings[c], self.variance[c]) for y, c in columns])


class SharedProcesses(CellProcesses):
    """One correlation for all cells (Gu and Berger 2016), and a trend and variance for each.

    Every cell's prediction is then the same weighted sum of the runs.
    """

    @classmethod
    def fit(
        cls, matrix: Floats, runs: Ints, inputs: Floats, groups: Ints, starts: Floats | None = None
    ) -> Self:
        n, size = len(runs), matrix.shape[1]
        pieces = [np.arange(batch.start, batch.stop) for batch in batches(size, n)]
        varying = np.concatenate([p[_anomalies(matrix, runs, p).any(axis=0)] for p in pieces])
        if not len(varying):
            return cls(matrix, runs, inputs, np.zeros((1, inputs.shape[1] + 2)), np.zeros(size))
        sample = _anomalies(matrix, runs, spread_over(varying, _SHARED_CELLS)).T
        setting = _fit(inputs, sample, None if starts is None else starts[0])
        first = condition_process(inputs, sample[0], setting, groups, rescale=True)
        setting = first.hyperparameters  # which has fallen back if the algebra failed
        errors, variances = leave_groups_out(condition(setting, inputs, np.eye(n)), groups)
        standardise = (errors / np.sqrt(variances)).T
        variance = [np.mean((standardise @ _anomalies(matrix, runs, p)) ** 2, 0) for p in pieces]
        return cls(matrix, runs, inputs, setting[None], np.concatenate(variance))

    def _moments(self, inputs: Floats, cells: Ints) -> tuple[Floats, Floats]:
        (count, d), n, scale = inputs.shape, len(self.runs), self._kernel.scale[0]
        lifted = np.empty((count, d + 2))
        lift(np.ascontiguousarray(inputs), scale, lifted)
        correlations = lifted @ anchor(self.inputs, scale)
        correlate(correlations.reshape(-1), None)
        weights = np.hstack([correlations, np.ones((count, 1)), inputs]) @ self._smoother
        mean, rounding = np.empty((count, len(cells))), np.empty(len(cells))
        for part in batches(len(cells), n):
            outputs = _anomalies(self.matrix, self.runs, cells[part])
            mean[:, part] = weights @ outputs
            rounding[part] = _ROUNDING**2 * outputs.var(axis=0)
        mean += self.matrix[self.runs[0], cells]
        return mean, self._kernel.moments(inputs)[1] * self.variance[cells] + rounding

    @cached_property
    def _kernel(self) -> Kernel:
        return pack([self._process(np.zeros(len(self.runs)), self.settings[0], 1.0)])

    @cached_property
    def _smoother(self) -> Floats:
        """From a point's features to its weights on the runs."""
        fit = condition(self.settings[0], self.inputs, np.eye(len(self.runs)))
        return np.hstack([fit.alpha, fit.beta]).T


def spread_over(cells: Ints, most: int) -> Ints:
    """At most `most` of `cells`, evenly spaced."""
    return cells[np.linspace(0, len(cells) - 1, min(most, len(cells))).round().astype(int)]


def _anomalies(matrix: Floats, runs: Ints, cells: Ints) -> Floats:
    """The runs less the first, which is exactly zero in constant cells and loses no digits."""
    outputs = matrix[np.ix_(runs, cells)]
    return outputs - outputs[0]


def _fit(inputs: Floats, outputs: Floats, start: Floats | None) -> Floats:
    if start is None:
        return fit_hyperparameters(inputs, outputs)
    return fit_hyperparameters(inputs, outputs, start=start, max_evaluations=_REFINE_EVALUATIONS)
