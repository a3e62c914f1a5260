"""History matching one cell at a time (Salter and Williamson 2022, section 4.3).

Each observed value has the univariate implausibility

    Iᵢ(x) = |zᵢ − E[fᵢ(x)]| / √(Var[fᵢ(x)] + Wᵢᵢ),

which ignores correlations. A value that combines cells takes the largest emulator variance that
any correlation between them could give.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import chi2, norm

from bayes_basis._batches import batches
from bayes_basis._types import Floats, Ints
from bayes_basis.basis.selection import RISK
from bayes_basis.cov import Cells, Covariance
from bayes_basis.data import Alignment, Observations
from bayes_basis.data.lazy import fetch
from bayes_basis.data.repeats import without_repeats
from bayes_basis.emulators import FieldEmulator
from bayes_basis.emulators.model import Cellwise
from bayes_basis.labels import cell_names
from bayes_basis.labels.tables import lists_names
from bayes_basis.parameters import ParameterSpace
from bayes_basis.problem.experiment import credible_errors
from bayes_basis.problem.null import tail_quantile

type Pooling = Literal["mean", "rms"] | None

_BATCH = 2**21  # numbers in one array
_FIRST_CELLS, _MOST_CELLS = 16, 1024  # that are tested together
_DRAWS, _DRAWN_VALUES = 4000, 2e7  # of observation error, over all the held-out runs


class ObservedValues(NamedTuple):
    """The values observed of one field in one experiment, the most telling first."""

    field: str
    controls: Floats
    operator: sparse.csr_array
    values: Floats
    error: Floats  # variances
    discrepancy: Floats
    covariance: Covariance  # of error plus discrepancy, at the `cells` that `pick` makes them from
    cells: Cells
    pick: sparse.csr_array

    def names(self) -> list[str]:
        """Words for each value, such as ``peak`` or ``infected at time=25``."""
        if self.pick.nnz > len(self.values):  # It is the mean of the field.
            return [self.field]
        template = without_repeats(self.cells.template)
        positions = self.cells.index[self.pick.indices] // (
            self.cells.template.size // template.size
        )
        before = "" if lists_names(template) else f"{self.field} at "
        return [before + name if name else self.field for name in cell_names(template, positions)]


@dataclass(frozen=True, eq=False)
class CellRule:
    """A rule that bounds the `nth` largest Iᵢ(x), or their root mean square. See `match_cells`."""

    space: ParameterSpace
    cellwise: Cellwise
    targets: tuple[ObservedValues, ...]
    nth: int
    summary: Pooling
    threshold: float

    @classmethod
    def of(
        cls,
        emulator: FieldEmulator,
        observations: Observations,
        nth: int,
        summary: Pooling,
        threshold: float,
    ) -> Self:
        """The rule whose targets are those of `observations`."""
        targets = tuple(_targets(emulator, observations, average=summary == "mean"))
        cellwise = emulator.averaging(observations.realisations).cellwise
        return cls(emulator.ensemble.space, cellwise, targets, nth, summary, threshold)

    @property
    def names(self) -> tuple[str, ...]:
        return self.space.names

    @property
    def size(self) -> int:
        """The number of values compared."""
        return sum(len(target.values) for target in self.targets)

    def implausibility(self, values: Floats, stop: float = np.inf) -> Floats:
        """Once a point has passed `stop`, its other cells are skipped."""
        result = np.empty(len(values))
        for batch in batches(len(values), max(self.nth, _MOST_CELLS), _BATCH):
            live = np.arange(batch.start, batch.stop)
            tally = np.zeros((len(live), self.nth))
            for target, rows in self._blocks():
                tally = self._absorb(tally, self.squares(target, rows, values[live]))
                result[live] = np.sqrt(tally[:, 0])
                kept = result[live] <= stop
                live, tally = live[kept], tally[kept]
                if not len(live):
                    break
        return result

    def score(self, values: Floats, stop: float = np.inf) -> Floats:
        return self.implausibility(values, stop * self.threshold) / self.threshold

    def squares(self, target: ObservedValues, rows: slice, values: Floats) -> Floats:
        """Iᵢ(x)² at each point, for some rows of a target."""
        mean, variance = self.moments(target, rows, values)
        variance += target.error[rows] + target.discrepancy[rows]
        return (target.values[rows] - mean) ** 2 / variance

    def each(self, values: Floats) -> pd.DataFrame:
        """Iᵢ(x) at each point, by the name of the value: the largest, where several share one."""
        scores: dict[str, Floats] = {}
        for target in self.targets:
            columns = np.sqrt(self.squares(target, slice(None), values)).T
            for name, column in zip(target.names(), columns, strict=True):
                scores[name] = np.maximum(scores.get(name, 0.0), column)
        return pd.DataFrame(scores)

    def nominal_threshold(self) -> float:
        """The bound if all errors are Gaussian. That on the nth largest suits any correlation."""
        if self.summary == "rms":
            return float(np.sqrt(chi2.isf(RISK, self.size) / self.size))
        return max(3.0, float(norm.isf(RISK * self.nth / (2 * self.size))))

    def held_out_threshold(self, emulator: FieldEmulator, rng: np.random.Generator) -> float:
        """What held-out runs, observed with error, pass with probability `RISK`."""
        ensemble, found = emulator.ensemble, []
        repeats = max(1, int(min(_DRAWS, _DRAWN_VALUES / self.size) // ensemble.n_runs))
        for runs, mean, variance in emulator.left_out_moments(np.arange(ensemble.n_runs)):
            errors, sd = fetch(ensemble.matrix[runs]) - mean, np.sqrt(variance)
            tally = np.zeros((repeats * len(runs), self.nth))
            for target in self.targets:
                noise = target.covariance.sample(target.cells, len(tally), rng) @ target.pick.T
                noise = noise.reshape(repeats, len(runs), -1)
                squares = (noise + errors @ target.operator.T) ** 2
                squares /= (sd @ abs(target.operator).T) ** 2 + target.error + target.discrepancy
                tally = self._absorb(tally, squares.reshape(len(tally), -1))
            found.append(np.sqrt(tally[:, 0]))
        return tail_quantile(np.concatenate(found), RISK)

    def _absorb(self, tally: Floats, squares: Floats) -> Floats:
        """Add cells to a tally, whose first column is the squared implausibility so far."""
        if self.summary == "rms":
            return tally + squares.sum(axis=1, keepdims=True) / self.size
        return np.partition(np.hstack([tally, squares]), -self.nth, axis=1)[:, -self.nth :]

    def _blocks(self) -> Iterator[tuple[ObservedValues, slice]]:
        """Few values at first, as they rule out most points."""
        for target in self.targets:
            start, width = 0, _FIRST_CELLS
            while start < len(target.values):
                yield target, slice(start, start + width)
                start, width = start + width, min(4 * width, _MOST_CELLS)

    def moments(self, target: ObservedValues, rows: slice, values: Floats) -> tuple[Floats, Floats]:
        """The emulator's mean and variance at each point, for some rows of a target."""
        inputs = self.space.inputs(values, target.controls)
        operator = target.operator[rows]
        if operator.nnz == operator.shape[0] and (operator.data == 1).all():
            return self.cellwise.moments(inputs, operator.indices.astype(np.intp))
        cells: Ints = np.unique(operator.indices).astype(np.intp)
        mean, sd = np.zeros((2, len(inputs), operator.shape[0]))
        for part in (cells[batch] for batch in batches(len(cells), len(inputs), _BATCH)):
            means, variances = self.cellwise.moments(inputs, part)
            weights = operator[:, part].T
            mean += means @ weights
            sd += np.sqrt(variances) @ abs(weights)
        return mean, sd**2


def _targets(
    emulator: FieldEmulator, observations: Observations, *, average: bool
) -> Iterator[ObservedValues]:
    ensemble = emulator.ensemble
    spread = fetch(np.ptp(ensemble.matrix, axis=0))
    for setting, experiment in observations.experiments():
        controls = ensemble.space.setting(setting)
        views = [experiment.fix(errors).align(ensemble) for errors in credible_errors(experiment)]
        for name in views[0].fields:
            options = [_target(view, name, controls, spread, average) for view in views]
            yield max(options, key=lambda target: np.sum(target.error + target.discrepancy))


def _target(
    view: Alignment, name: str, controls: Floats, spread: Floats, average: bool
) -> ObservedValues:
    cells, part, total = view.cells(name), view.fields[name], view.covariances()[name]
    operator, weights = view.operator[part], np.full((1, cells.size), 1 / cells.size)

    def variances(errors: Mapping[str, Covariance]) -> Floats:
        if name not in errors:
            return np.zeros(1 if average else cells.size)
        if average:
            return errors[name].multiply(weights, cells, cells) @ weights[0]
        return errors[name].variance(cells)

    error, discrepancy = variances(view.error), variances(view.discrepancy)
    if not (error + discrepancy > 0).all():
        raise ValueError(
            f"Expected a positive error variance for every observed value of {name!r}, but some "
            "have none. Add bb.cov.WhiteNoise(sd=...)."
        )
    if average:
        order, pick = np.zeros(1, np.intp), sparse.csr_array(weights)
    else:
        order = np.argsort(-(abs(operator) @ spread) / np.sqrt(error + discrepancy), kind="stable")
        pick = sparse.eye_array(cells.size, format="csr")[order]
    return ObservedValues(
        name,
        controls,
        pick @ operator,
        pick @ view.values[part],
        error[order],
        discrepancy[order],
        total,
        cells,
        pick,
    )
