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
from bayes_basis.emulators.derivatives import featurise
from bayes_basis.emulators.hyperparameters import Search
from bayes_basis.emulators.kernel import Kernel
from bayes_basis.emulators.process import check_process, condition, leave_groups_out
from bayes_basis.emulators.processes import Process, Processes

_KEPT = 2**25  # triangles with more numbers than this, in all, are factorised afresh when needed
_SHARED_CELLS = 1000  # enough to fix d + 2 hyperparameters
_ROUNDING = 1e-6  # of a prediction, at the smallest nugget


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
        floor = (_ROUNDING * np.ptp(self.matrix[:, cells], axis=0)) ** 2
        return self._processes(cells, outputs - outputs.mean(axis=0), floor)

    def _processes(self, cells: Ints, outputs: Floats, floor: Floats | float = 0.0) -> Processes:
        variance, columns = np.maximum(self.variance[cells], floor), np.arange(len(cells))
        if len(self.settings) == 1:
            parts = [Process(self.settings[0], columns, np.ones(len(cells)), variance)]
        else:
            parts = [
                *map(Process.alone, self.settings[cells], columns.tolist(), variance, strict=True)
            ]
        return Processes.of(self.inputs, outputs, parts)

    @abstractmethod
    def _moments(self, inputs: Floats, cells: Ints) -> tuple[Floats, Floats]: ...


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
            setting = Search.of(inputs, outputs).plain(None if starts is None else starts[cell])
            process = check_process(setting, inputs, outputs[None], groups)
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
                kernel = _some(self._kept, np.flatnonzero(self.variance).searchsorted(cells[part]))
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
        return self._processes(cells, _anomalies(self.matrix, self.runs, cells)).kernel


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
        setting = Search.of(inputs, sample).plain(None if starts is None else starts[0])
        first = check_process(setting, inputs, sample[:1], groups)
        setting = first.hyperparameters  # which has fallen back if the algebra failed
        errors, variances = leave_groups_out(condition(setting, inputs, np.eye(n)), groups)
        standardise = (errors / np.sqrt(variances)).T
        variance = [np.mean((standardise @ _anomalies(matrix, runs, p)) ** 2, 0) for p in pieces]
        return cls(matrix, runs, inputs, setting[None], np.concatenate(variance))

    def _moments(self, inputs: Floats, cells: Ints) -> tuple[Floats, Floats]:
        count, n = len(inputs), len(self.runs)
        features = featurise(self._kernel, 0, np.require(inputs, float, ["C", "W"])).values
        triangle = self._kernel.triangle[0]  # going through it loses half the digits that K⁻¹ would
        signed = features @ triangle.T
        signed[:, n:] *= -1
        weights = signed @ triangle[:, :n]
        mean, rounding = np.empty((count, len(cells))), np.empty(len(cells))
        for part in batches(len(cells), n):
            outputs = _anomalies(self.matrix, self.runs, cells[part])
            mean[:, part] = weights @ outputs
            rounding[part] = _ROUNDING**2 * outputs.var(axis=0)
        mean += self.matrix[self.runs[0], cells]
        return mean, self._kernel.moments(inputs)[1] * self.variance[cells] + rounding

    @cached_property
    def _kernel(self) -> Kernel:
        part = Process.alone(self.settings[0], 0, 1.0)
        return Processes.of(self.inputs, np.zeros((len(self.runs), 1)), [part]).kernel


def spread_over(cells: Ints, most: int) -> Ints:
    """At most `most` of `cells`, evenly spaced."""
    return cells[np.linspace(0, len(cells) - 1, min(most, len(cells))).round().astype(int)]


def _anomalies(matrix: Floats, runs: Ints, cells: Ints) -> Floats:
    """The runs less the first, which is exactly zero in constant cells and loses no digits."""
    outputs = matrix[np.ix_(runs, cells)]
    return outputs - outputs[0]


def _some(kernel: Kernel, rows: Ints) -> Kernel:
    """Some of the processes of a kernel that has one for each coefficient."""
    taken = Kernel._make(array[rows] for array in kernel)
    return taken._replace(first=np.arange(len(rows) + 1), columns=np.arange(len(rows)))
