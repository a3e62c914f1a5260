"""Hide some of the observed cells, and score predictions of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from bayes_basis._types import Bools, Floats
from bayes_basis.cov import Cells, Covariance
from bayes_basis.cov.base import Structured
from bayes_basis.cov.terms import Term
from bayes_basis.data import Alignment, Ensemble, Observations
from bayes_basis.data.errors import Discrepancy, by_field, has_unlabelled_array
from bayes_basis.inference.conditioning import Conditioner
from bayes_basis.inference.process import FieldProcess

_BLOCKS = 4  # in each field: single cells would be too easy to fill in from their neighbours


@dataclass(frozen=True, eq=False)
class Split:
    """Observations with some of their cells hidden.

    Attributes
    ----------
    values
        Like the observations' own, with NaN in the hidden cells.
    whole, hidden
        For each experiment, all its observed cells and which of them are hidden.
    """

    values: Any
    whole: tuple[Alignment, ...]
    hidden: tuple[Bools, ...]

    @classmethod
    def of(cls, observations: Observations, ensemble: Ensemble, share: float) -> Self:
        """Hide `share` of each field, rounded down, in evenly spaced blocks."""

        def aligned(values: Any) -> list[Alignment]:
            experiments = replace(observations, values=values).experiments()
            return [each.align(ensemble) for _, each in experiments]

        # Aligning the cells' numbers shows where each entry of z stands in the user's arrays.
        numbered = aligned(_with_numbers(observations.values, lambda old, new: 0 * old + new))
        numbers = [np.rint(each.layout.to_user(each.values)) for each in numbered]
        chosen = np.concatenate(
            [
                _blocks(own[part], share)
                for own, each in zip(numbers, numbered, strict=True)
                for part in each.fields.values()
            ]
        )
        values = _with_numbers(
            observations.values, lambda old, new: np.where(np.isin(new, chosen), np.nan, old)
        )
        hidden = tuple(np.isin(own, chosen) for own in numbers)
        return cls(values, tuple(aligned(observations.values)), hidden)

    @property
    def size(self) -> int:
        """The number of hidden cells."""
        return int(sum(map(np.sum, self.hidden)))

    def hide(self, observations: Observations) -> Observations:
        """The visible cells, with the errors of `observations`."""
        cells: dict[str, Cells] = {}
        for whole in self.whole:
            for name in whole.fields:
                own = whole.cells(name)
                cells[name] = replace(own, index=np.union1d(own.index, cells.get(name, own).index))

        def pin(errors: Discrepancy) -> Any:
            parts = by_field(errors, cells)
            if not any(map(has_unlabelled_array, parts.values())):
                return errors
            return {name: _Pinned(each, cells[name]) for name, each in parts.items()}

        error, discrepancy = pin(observations.error), pin(observations.discrepancy)
        return replace(observations, values=self.values, error=error, discrepancy=discrepancy)

    def scores(
        self, process: FieldProcess, rows: Floats, rng: np.random.Generator
    ) -> dict[str, float]:
        """The CRPS, in sds of each field's stated W, and the coverage of 90% intervals."""
        gaps = []
        for e, (whole, hidden) in enumerate(zip(self.whole, self.hidden, strict=True)):
            unit = np.empty(whole.size)
            for name, stated in whole.covariances().items():
                unit[whole.fields[name]] = np.sqrt(stated.variance(whole.cells(name)).mean())
            gaps.append((self.predict(process, e, rows, rng) - whole.values[hidden]) / unit[hidden])
        return score_errors(np.hstack(gaps))

    def predict(
        self, process: FieldProcess, e: int, rows: Floats, rng: np.random.Generator
    ) -> Floats:
        """Draws of experiment e's hidden cells, given the others and each row of `process`.

        The simulator is drawn first. Error and discrepancy are then drawn together, at all the
        observed cells, and corrected by what they leave of the visible ones.
        """
        whole, hidden, seen = self.whole[e], self.hidden[e], process.alignments[e]
        conditioner = Conditioner(process, process.settings[e])
        draws = np.empty((len(rows), hidden.sum()))
        for errors, members in process.groups(rows):
            factors = [each.factor(errors) for each in process.alignments]
            simulator, _, learned = conditioner.smooth_parts(rows[members], errors, factors, rng)
            fields, covariances = whole.observe(simulator + learned), seen.covariances(errors)
            for name, w in covariances.items():
                fields[:, whole.fields[name]] += w.sample(whole.cells(name), len(members), rng)
            solved = factors[e].solve(seen.values - fields[:, ~hidden])
            for name, w in covariances.items():
                fields[:, whole.fields[name]] += w.multiply(
                    solved[:, seen.fields[name]], seen.cells(name), whole.cells(name)
                )
            draws[members] = fields[:, hidden]
        return draws


@dataclass(frozen=True, eq=False)
class _Pinned(Structured):
    """A covariance at some of `cells`. A plain matrix may have rows for exactly those cells."""

    covariance: Covariance
    cells: Cells

    def _terms(self, cells: Cells) -> list[Term]:
        places = self.cells.index.searchsorted(cells.index)
        return [term.take(places) for term in self.covariance._terms(self.cells)]


def score_errors(gaps: Floats) -> dict[str, float]:
    """Scores from (draws, cells) predictions less the truth, neither biased by few draws.

    CRPS = E|X − z| − ½ E|X − X′|, which is 0.56 for a right forecast of unit variance.
    """
    n = len(gaps)
    spread = (2 * np.arange(n) - n + 1) @ np.sort(gaps, axis=0) / (n * (n - 1))
    low, high = np.quantile(gaps, [0.05, 0.95], axis=0, method="weibull")
    return {
        "crps": float(np.abs(gaps).mean() - spread.mean()),
        "coverage": float(np.mean((low <= 0) & (high >= 0))),
    }


def _blocks(cells: Floats, share: float) -> Floats:
    phase = (np.arange(len(cells)) + 0.5) / len(cells) * _BLOCKS % 1
    return cells[np.argsort(np.abs(phase - 0.5), kind="stable")[: int(share * len(cells))]]


def _with_numbers(values: Any, change: Callable[[Floats, Floats], Floats]) -> Any:
    """`values` with each array replaced by ``change(array, its cells' numbers from 1)``."""
    start = 1

    def apply(array: Any) -> Any:
        nonlocal start
        if array.dtype.kind not in "fiu":
            return array
        numbers = np.arange(start, start := start + array.size, dtype=float).reshape(array.shape)
        changed = change(np.asarray(array, dtype=float), numbers)
        return array.copy(data=changed) if isinstance(array, xr.DataArray) else changed

    return values.map(apply, keep_attrs=True) if isinstance(values, xr.Dataset) else apply(values)
