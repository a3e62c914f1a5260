"""The discrepancy as a weighted sum of a few hundred fixed functions, its features.

A `Form` is then a prior on the weights, so the fields are read once, whatever forms are tried.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.linalg.lapack import dpstrf
from scipy.spatial.distance import cdist

from bayes_basis._linalg import svd
from bayes_basis._types import Floats, Ints
from bayes_basis.emulators import Emulator
from bayes_basis.problem.discrepancy.family import STEADY, Form
from bayes_basis.problem.discrepancy.places import Interpolant, Places, choose_knots, correlation
from bayes_basis.problem.experiment import Experiment

# Features of one field, and of all the fields and experiments. The cost grows as their cube.
_MOST, _MOST_IN_ALL, _FEWEST = 360, 640, 32
_FEW = 0.35  # of those, for a check, or where each value of learned errors needs a pass of its own
_PATTERNS = 8  # of the simulator's output, beside the output itself
_HANDFUL = 8  # cells, up to which a field is treated as so many scalars


@dataclass(frozen=True, eq=False)
class Features:
    """Those of one field, or of all the scalars together.

    Attributes
    ----------
    columns, fields
        The cells, as ascending positions in a run, and which of the `names` each is of.
    knots
        Positions among those. The first `n_coarse` also carry the weights of the `patterns`.
    patterns : (patterns, cells)
    amplitudes : (3, knots)
        The sd of a discrepancy of size 1, for each `Form.amplitude`.
    settings : (control knots, controls)
        As inputs of the emulator. Each has a copy of the features.
    n_observed
        The number of observations, in all the experiments.
    """

    names: tuple[str, ...]
    columns: Ints
    fields: Ints
    places: Places
    knots: Ints
    n_coarse: int
    patterns: Floats
    amplitudes: Floats
    settings: Floats
    n_observed: int

    @property
    def count(self) -> int:
        """The number of features at one setting of the controls."""
        return len(self.knots) + len(self.patterns) * self.n_coarse

    def at(self, cells: Ints) -> Floats:
        """Their values at some of the field's cells, (count, cells)."""
        return np.vstack([self._interpolants[0](self.places.points[cells]), self._shaped(cells)])

    def combined(self, weights: Floats, cells: Ints) -> Floats:
        """``weights @ self.at(cells)``, which is quicker for a few rows of `weights`."""
        plain, shaped = np.split(weights, [len(self.knots)], axis=1)
        smooth = self._interpolants[0].combined(plain, self.places.points[cells])
        return np.asarray(smooth + shaped @ self._shaped(cells))

    def _shaped(self, cells: Ints) -> Floats:
        """Those that follow the `patterns`."""
        weights = self._interpolants[1](self.places.points[cells])[: self.n_coarse]
        return np.asarray(self.patterns[:, None, cells] * weights).reshape(-1, len(cells))

    def mixing(self, setting: Floats) -> Floats:
        """The weight of each copy of the features at a `setting` of the controls."""
        return Interpolant(self.settings)(setting[None])[:, 0] if self.varies else np.ones(1)

    @property
    def varies(self) -> bool:
        """Whether the experiments are at several settings of the controls."""
        return len(self.settings) > 1

    def root(self, form: Form) -> Floats:
        """L, (weights, rank), where the weights of all the copies have the covariance L Lᵀ."""
        scaled = self.settings / form.control_length
        between = _root(correlation(1.5, scaled, scaled)) if self.varies else np.ones((1, 1))
        return np.asarray(np.kron(between, self.field_root(form)), float)

    def field_root(self, form: Form) -> Floats:
        """`root`, for one copy."""
        if (key := form._replace(size=1.0, control_length=1.0)) not in self._roots:
            self._roots[key] = self._unit_root(key)
        return form.size * self._roots[key][:, : None if form.size else 0]

    def sd(self, form: Form, name: str, cell: int | None = None) -> float:
        """The root mean square discrepancy of a field, or of one `cell`, in the emulated units."""
        own = self.fields[self.knots] == self.names.index(name)
        if cell is not None:
            own &= self.knots == self.fields.searchsorted(self.names.index(name)) + cell
        amplitudes = self.amplitudes[int(form.amplitude), own if own.any() else slice(None)]
        return form.size * float(np.sqrt(np.mean(amplitudes**2)))

    def lengths(self, form: Form) -> dict[str, float]:
        """The length scale along each coordinate, in its own units."""
        return {
            axis.name: form.length * axis.extent * (form.stretch if i == form.axis else 1)
            for i, axis in enumerate(self.places.axes)
        }

    def _unit_root(self, form: Form) -> Floats:
        knots = self.places.points[self.knots]
        scaled, coarse = knots / form.length, knots[: self.n_coarse] / form.drift
        if self.places.axes:
            scaled[:, self.places.axes[int(form.axis)].columns] /= form.stretch
        smooth = (1 - form.white) * correlation(form.smoothness, scaled, scaled)
        smooth = (1 - form.shaped) * (smooth + form.white * np.eye(len(knots)))
        drifting = _root(form.shaped * (STEADY + (1 - STEADY) * correlation(1.5, coarse, coarse)))
        return block_diag(
            self.amplitudes[int(form.amplitude), :, None] * _root(smooth),
            np.kron(np.eye(len(self.patterns)), drifting),
        )

    @cached_property
    def _roots(self) -> dict[Form, Floats]:
        return {}

    @cached_property
    def _interpolants(self) -> tuple[Interpolant, Interpolant]:
        knots = self.places.points[self.knots]
        return Interpolant(knots), Interpolant(knots[: max(self.n_coarse, 1)])

    @classmethod
    def of(
        cls, names: tuple[str, ...], experiments: Sequence[Experiment], seen: Floats, most: int
    ) -> Self:
        """For the fields `names`, given what `observed_cells` found, with `most` features."""
        emulator = experiments[0].emulator
        layout = emulator.ensemble.layout
        parts = [layout.fields[name] for name in names]
        columns = np.concatenate([np.arange(part.start, part.stop) for part in parts])
        few = all(part.stop - part.start <= _HANDFUL for part in parts)
        places = Places.unrelated(len(columns)) if few else Places.of(layout.cells(names[0]))
        weights, sds = seen[:, columns]
        observed = np.flatnonzero(weights)

        settings = np.unique([setting_of(emulator, each.controls) for each in experiments], axis=0)
        each = min(max(most // len(settings), _FEWEST), _MOST, 2 * len(columns))
        if len(settings) > 1:
            copies = max(most // each, 3)
            settings = settings[choose_knots(settings, np.arange(len(settings)), copies)]
        n_patterns = min(_PATTERNS, emulator.basis.n_vectors, each // 12) + 1
        n_coarse = min(each // (4 * n_patterns), len(columns) // 4) if places.axes else 0
        knots = choose_knots(places.points, observed, each - n_patterns * n_coarse)

        # An unobserved knot takes the error of the nearest that is observed.
        known = knots[weights[knots] > 0]
        error = sds[known[cdist(places.points[knots], places.points[known]).argmin(axis=1)]]
        typical = float(np.median(sds[known]))
        vectors = emulator.basis.matrix[:, columns] * emulator.basis.subspace.scores.std(0)[:, None]
        spread = np.linalg.norm(vectors[:, knots], axis=0) + 1e-9 * error
        spread /= np.sqrt(np.mean((spread / error) ** 2))
        amplitudes = np.array([np.full(len(knots), typical), error, spread])
        patterns = typical * _patterns(_fitted(experiments, columns), vectors, n_patterns)
        n_coarse, total = min(n_coarse, len(knots)), round(weights.sum())
        fields = np.repeat(np.arange(len(parts)), [part.stop - part.start for part in parts])
        return cls(
            names, columns, fields, places, knots, n_coarse, patterns, amplitudes, settings, total
        )


def features_of(experiments: Sequence[Experiment], *, few: object = False) -> tuple[Features, ...]:
    """Those of every observed field, with the scalars together. Quicker if `few`."""
    seen, fields = observed_cells(experiments), experiments[0].emulator.ensemble.layout.fields
    used = {name: part for name, part in fields.items() if seen[0, part].any()}
    scalars = tuple(name for name, part in used.items() if part.stop - part.start <= _HANDFUL)
    groups = [(name,) for name in used if name not in scalars] + [scalars] * bool(scalars)
    one_setting = len(np.unique([each.controls for each in experiments], axis=0)) == 1
    most = min(_MOST_IN_ALL // len(groups), _MOST if one_setting else _MOST_IN_ALL)
    return tuple(
        Features.of(names, experiments, seen, int(most * (_FEW if few else 1))) for names in groups
    )


def observed_cells(experiments: Sequence[Experiment]) -> Floats:
    """For each cell of a run, its share of the observations, and the mean sd of their errors."""
    sums = np.zeros((3, experiments[0].emulator.ensemble.layout.size))
    for each in experiments:
        alignment, weights = each.alignment, abs(each.alignment.operator)
        blocks = [w.variance(alignment.cells(name)) for name, w in alignment.covariances().items()]
        gain = np.maximum(weights.sum(axis=1), 1e-300)
        sums[:2] += np.array([1 / gain, np.sqrt(np.concatenate(blocks)) / gain**2]) @ weights
    return np.array([sums[0], sums[1] / np.maximum(sums[0], 1e-300)])


def setting_of(emulator: Emulator, controls: Floats) -> Floats:
    """The `controls` as inputs of the emulator."""
    ensemble, d = emulator.ensemble, len(emulator.ensemble.space.names)
    return ensemble.space.inputs(ensemble.values[:1, :d], controls)[
        0, ensemble.space.n_parameter_inputs :
    ]


def _fitted(experiments: Sequence[Experiment], columns: Ints) -> Floats:
    """The output that is nearest to the observations, at some cells, averaged over experiments."""
    basis, found = experiments[0].emulator.basis, []
    subspace, spread = basis.subspace, basis.subspace.scores.std(axis=0)
    for rows, observed in ((each.geometry.rows, each.geometry.observed) for each in experiments):
        left, sizes, right = svd(spread[:, None] * (subspace.weights @ rows))
        found.append(spread * (left @ (sizes / (1 + sizes**2) * (right @ observed))))
    return np.asarray(basis.span.mean[columns] + np.mean(found, axis=0) @ basis.matrix[:, columns])


def _patterns(output: Floats, vectors: Floats, count: int) -> Floats:
    """The `output` and the leading `vectors`. The first has a mean square of ½, as do the rest.

    The output is measured from its level where the runs differ least, which is often zero. A
    vector's share is its sd rather than its variance, as the smaller ones often identify parameters
    of their own.
    """
    sizes, variances = np.sqrt(np.mean(vectors**2, axis=1)), np.sum(vectors**2, axis=0)
    level = np.average(output, weights=1 / (variances + 0.01 * variances.mean() + 1e-150))
    leading = np.argsort(-sizes, kind="stable")[: count - 1]
    patterns, shares = np.vstack([output - level, vectors[leading]]), sizes[leading] + 1e-300
    norms = np.sqrt(np.mean(patterns**2, axis=1))
    norms[norms <= 1e-12 * np.abs(output).max()] = np.inf  # constant, but for rounding
    return patterns * (np.sqrt([0.5, *shares / shares.sum() / 2]) / norms)[:, None]


def _root(covariance: Floats) -> Floats:
    """Columns whose outer products add up to `covariance`, which may be singular."""
    if not covariance.any():
        return np.zeros((len(covariance), 0))
    lower, pivots, rank, _ = dpstrf(covariance, 1e-10, lower=1)
    return np.asarray(np.tril(lower)[np.argsort(pivots), :rank])
