"""The per-cell emulator: no basis, and a Gaussian process for every output."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from bayes_basis._batches import batches
from bayes_basis._display import Summary, count, names, representations
from bayes_basis._progress import activity
from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Basis, Span, Subspace
from bayes_basis.basis.metric import coordinates
from bayes_basis.data import Ensemble
from bayes_basis.data.lazy import is_lazy
from bayes_basis.emulators.cell_processes import (
    CellProcesses,
    SeparateProcesses,
    SharedProcesses,
    spread_over,
)
from bayes_basis.emulators.coefficients import skill_of
from bayes_basis.emulators.corrections import Corrections
from bayes_basis.emulators.emulator import Emulator
from bayes_basis.emulators.groups import N_FOLDS, assign_folds, find_groups
from bayes_basis.emulators.held_out import Fold, correct, covering_addition
from bayes_basis.emulators.kernel import check_size
from bayes_basis.emulators.model import ALL, Batches, Checked, MeanPart
from bayes_basis.emulators.prediction import FieldEmulator
from bayes_basis.emulators.process import constant_variance
from bayes_basis.emulators.unlisted import warn_of_unlisted

MAX_SEPARATE_WORK = 10**9  # varying cells × runs²: 100,000 cells of 100 runs
MAX_CALIBRATED_CELLS = 200
_CHECKED_CELLS = 30
_LARGEST_FACTOR = 10.0


def _summary(emulator: CellEmulator) -> Summary:
    """Its size, and whether its cells share a correlation function."""
    ensemble = emulator.ensemble
    facts = {
        "parameters": names(ensemble.space.columns),
        "from": count(ensemble.n_runs, "run"),
        "length scales": "shared by all cells" if emulator.shared else "fitted to each cell",
        "check with": ".validate()",
    }
    title = f"Per-cell emulator of {count(ensemble.layout.size, 'cell')}"
    return Summary(title, facts, cautions=emulator.cautions)


@dataclass(frozen=True, eq=False)
class CellEmulator(FieldEmulator):
    """A Gaussian process for each cell, with independent errors. See `fit_cell_emulator`.

    Attributes
    ----------
    processes
    folds
        The same, fitted without each fifth of the runs in turn.
    """

    runs: Ensemble
    processes: CellProcesses
    folds: tuple[CellProcesses, ...]

    quantity = "cell"
    observations = None

    __repr__, _repr_html_ = representations(_summary)

    @property
    def ensemble(self) -> Ensemble:
        """The runs that the emulator was fitted to."""
        return self.runs

    @property
    def shared(self) -> bool:
        """Whether all cells have one correlation function."""
        return isinstance(self.processes, SharedProcesses)

    @property
    def fallbacks(self) -> pd.Index:
        constant = constant_variance(len(self.ensemble.space.columns))
        failed = (self.processes.settings == constant).all(axis=1) & (self.processes.variance > 0)
        return pd.Index(np.flatnonzero(failed))

    @property
    def cellwise(self) -> CellProcesses:
        return self.processes

    @cached_property
    def on_basis(self) -> Emulator:
        """The same processes as an emulator whose basis vectors are the varying cells."""
        ensemble, n = self.ensemble, self.ensemble.n_runs
        cells = np.flatnonzero(self.processes.variance)
        if len(cells) > MAX_CALIBRATED_CELLS:
            raise ValueError(
                f"A process for each of {len(cells):,} varying cells is too slow to calibrate: the "
                f"limit is {MAX_CALIBRATED_CELLS}. Use bb.fit_emulator, which has no such limit."
            )
        patterns = np.zeros((len(cells), ensemble.layout.size))
        patterns[np.arange(len(cells)), cells] = 1.0
        span, weights = Span.of(ensemble.matrix, patterns), np.eye(n + len(cells))[n:]
        rows, folds = coordinates("weighted", span, ensemble.layout, None), []
        for part in self.folds:
            fit, out = part.regression(cells), np.setdiff1d(np.arange(n), part.runs)
            inputs, subspace = ensemble.inputs[out], Subspace(part.runs, weights, fit.outputs)
            mean, variance = fit.moments(inputs)
            errors = subspace.coefficients(rows, rows[out]) - mean
            folds.append(Fold(out, subspace, mean, variance, fit.slopes(inputs), errors))
        whole, checked = self.processes.regression(cells), self._check(ensemble, cells)
        subspace = Subspace(np.arange(n), weights, whole.outputs)
        # With W unknown here, the added variance is set for nearly exact observations.
        wanted = Corrections(scale=1.0, remainder=0.0, local=1.0, floor=0.0, outside=0.0)
        corrections, corrected = correct(wanted, subspace, folds, rows)
        added = covering_addition(corrected, rows, np.ones(n), ensemble.space.n_parameter_inputs)
        return Emulator(
            basis=Basis(ensemble, span, replace(subspace, residual_scale=0.0), rotated=False),
            predictor=whole,
            skill=skill_of(whole.outputs, checked.true - checked.predicted),
            mean_variance=checked.variance.mean(axis=0),
            folds=corrected,
            corrections=replace(corrections, added=added),
            observations=None,
            norm="weighted",
        )

    def field_draws(self, inputs: Floats, rng: np.random.Generator) -> Floats:
        """Cells are drawn independently, so the fields are rougher than the simulator's."""
        mean, variance = self.field_moments(inputs)
        return rng.normal(mean, np.sqrt(variance))

    def left_out_moments(self, runs: Ints) -> Batches:
        for fold in self.folds:
            for batch in self.batches(np.setdiff1d(runs, fold.runs)):
                yield batch, *fold.moments(self.processes.inputs[batch], ALL)

    def check(self, ensemble: Ensemble) -> Checked:
        """A sample of the cells, from the half that varies most."""
        spread = np.ptp(self.ensemble.matrix, axis=0)
        cells = spread_over(np.flatnonzero(spread >= np.median(spread[spread > 0])), _CHECKED_CELLS)
        if np.count_nonzero(spread) <= _CHECKED_CELLS:
            cells = np.flatnonzero(spread)
        return self._check(ensemble, cells)

    def _check(self, ensemble: Ensemble, cells: Ints) -> Checked:
        inputs, spread = ensemble.inputs, np.ptp(self.ensemble.matrix[:, cells], axis=0)
        predicted, variance = np.empty((2, len(inputs), len(cells)))
        if ensemble is self.ensemble:
            for fold in self.folds:
                runs = np.setdiff1d(self.processes.runs, fold.runs)
                predicted[runs], variance[runs] = fold.moments(inputs[runs], cells)
        else:
            predicted, variance = self.field_moments(inputs, cells)
        variance = np.maximum(variance, (1e-12 * spread) ** 2)  # a fold may see no change
        return Checked(ensemble.matrix[:, cells], predicted, variance, pd.Index(cells))

    def mean_parts(self, n_points: int) -> Iterator[MeanPart]:
        def mean(cells: Ints, inputs: Floats) -> Floats:
            return self.field_moments(inputs, cells)[0]

        varying = np.flatnonzero(self.processes.variance)
        for batch in batches(len(varying), n_points):
            yield MeanPart(varying[batch], partial(mean, varying[batch]), None)


@activity("Fitting the emulator")
def fit_cell_emulator(ensemble: Ensemble, *, shared: bool = True) -> CellEmulator:
    """Fit a Gaussian process to each cell of the ensemble's fields.

    This is the alternative that Salter and Williamson (2022) compare with a basis. It serves
    `match_cells` at any size, and `calibrate` up to 200 varying cells.

    Parameters
    ----------
    ensemble
    shared
        True gives all cells one correlation function (Gu and Berger 2016,
        doi:10.1214/16-AOAS934), which costs little more than one process. False fits each its
        own, up to a limit of 10⁹ for varying cells × runs².
    """
    if not isinstance(ensemble, Ensemble):
        raise TypeError(f"Expected a bb.Ensemble, but got {type(ensemble).__name__}.")
    if shared not in (True, False):
        raise ValueError(f"`shared` must be True or False, but got {shared!r}.")
    matrix, inputs, n = ensemble.matrix, ensemble.inputs, ensemble.n_runs
    if is_lazy(matrix):
        raise ValueError(
            "A process for each cell needs the outputs in memory, but they are a Dask array. Open "
            "them without `chunks`, make the ensemble from outputs.compute(), or use fit_emulator."
        )
    check_size(n, 1)
    n_varying = np.count_nonzero(np.ptp(matrix, axis=0))
    if not n_varying:
        raise ValueError(
            "Every run gives the same output, so there is nothing to emulate. Check that the "
            "parameters reached the simulator."
        )
    if not shared and n_varying * n**2 > MAX_SEPARATE_WORK:
        raise ValueError(
            f"{n_varying:,} varying cells on {n:,} runs pass the limit of {MAX_SEPARATE_WORK:,} "
            "for cells × runs² with a correlation for each. Use shared=True, or fit_emulator."
        )
    fit, groups = (SharedProcesses if shared else SeparateProcesses).fit, find_groups(inputs)
    whole = fit(matrix, np.arange(n), inputs, groups)
    folds = [
        fit(matrix, runs, inputs[runs], groups[runs], whole.settings)
        for runs in (np.flatnonzero(assign_folds(groups) != number) for number in range(N_FOLDS))
    ]

    # A fit's own left-out errors are too small, as its hyperparameters have seen them.
    squares = np.zeros(matrix.shape[1])
    draft = CellEmulator(ensemble, whole, tuple(folds))
    for runs, mean, variance in draft.left_out_moments(whole.runs):
        squares += np.sum((matrix[runs] - mean) ** 2 / np.where(variance, variance, np.inf), axis=0)
    factors = (squares / n).clip(1.0, _LARGEST_FACTOR)
    whole, *folds = (replace(each, variance=each.variance * factors) for each in (whole, *folds))
    return warn_of_unlisted(CellEmulator(ensemble, whole, tuple(folds)))
