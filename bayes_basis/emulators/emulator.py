"""The basis emulator."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_basis._display import Summary, count, names, representations
from bayes_basis._threads import small_matrices
from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Basis, Subspace
from bayes_basis.basis.basis import cell_moments
from bayes_basis.basis.metric import Norm, coordinates
from bayes_basis.data import Ensemble, Observations
from bayes_basis.emulators.beyond import bridging_variance, gaps_beyond
from bayes_basis.emulators.corrections import Corrections
from bayes_basis.emulators.held_out import (
    Fold,
    covering_addition,
    isolated_error,
    localise,
    remainder_growth,
    typical_variance,
)
from bayes_basis.emulators.model import ALL, Batches, Checked, MeanPart
from bayes_basis.emulators.nearness import nearness, target_of
from bayes_basis.emulators.prediction import FieldEmulator
from bayes_basis.emulators.predictors import Predictor, Widened


def _summary(emulator: Emulator) -> Summary:
    """Its size, and how well its coefficients are predicted."""
    skill, weights = emulator.skill, emulator.basis.subspace.scores.var(axis=0)
    facts = {
        "parameters": names(emulator.ensemble.space.columns),
        **emulator.basis.summary().facts,
        "left-out R²": f"{np.average(skill, weights=weights + 1e-300):.3f} weighted by variance; "
        f"{skill.min():.3f} to {skill.max():.3f} by vector",
        "check with": ".validate()",
    }
    title = f"Emulator of {count(emulator.basis.n_vectors, 'basis vector')}"
    return Summary(title, facts, cautions=emulator.cautions)


class LeftOut(NamedTuple):
    """For each run and coefficient, the variance of the left-out error and its square over that.

    Neither has been corrected. `ranks` gives each vector's place among the axes of a fold, and
    `requested` are the corrections that the user fixed.
    """

    variances: Floats
    ratios: Floats
    ranks: Ints
    requested: Corrections


class BasisCells(NamedTuple):
    """Equation (6), cell by cell."""

    predictor: Predictor
    loadings: Floats

    def moments(self, inputs: Floats, cells: Ints | slice) -> tuple[Floats, Floats]:
        return cell_moments(self.loadings[:, :, cells], *self.predictor.moments(inputs))


@dataclass(frozen=True, eq=False)
class Emulator(FieldEmulator):
    """A basis for the fields, and a regression for each coefficient. See `fit_emulator`.

    Attributes
    ----------
    basis
    predictor
        The mean and variance of each coefficient.
    skill : (q,)
        Each coefficient's R² when runs are left out. Zero means it is a constant variance.
    mean_variance : (q,)
        The mean of each coefficient's variance over those left-out runs.
    folds
        Predictions of each run by an emulator that never saw it.
    corrections
        `predictor` and `folds` include the first two. The next two are those for `observations`.
    observations
        Those that weighted the basis, if any did.
    norm
        In which the runs were projected.
    left_out
        What `near` works from. Without it, the corrections are the same for all observations.
    """

    basis: Basis
    predictor: Predictor
    skill: Floats
    mean_variance: Floats
    folds: tuple[Fold, ...]
    corrections: Corrections
    observations: Observations | None
    norm: Norm
    left_out: LeftOut | None = None

    quantity = "vector"

    __repr__, _repr_html_ = representations(_summary)

    @property
    def ensemble(self) -> Ensemble:
        """The runs that the emulator was fitted to."""
        return self.basis.ensemble

    @property
    def caution(self) -> float:
        """The `added` variance of `corrections`."""
        return float(self.corrections.added)

    @cached_property
    def widened(self) -> Widened:
        """The predictor with that variance, as history matching and calibration use it."""
        corrections, ones = self.corrections, np.ones(self.basis.n_vectors)
        added = (corrections.added + corrections.floor) * self._typical_variance
        return Widened(ones * corrections.local, self.predictor, added)

    @property
    def _typical_variance(self) -> Floats:
        if self.left_out is None or self.basis.subspace.nearness is None:
            return self.mean_variance
        return typical_variance(self.left_out.variances, self.nearness) * self.corrections.scale

    @property
    def nearness(self) -> Floats:
        """How much each run counts in the corrections that calibration uses."""
        weights = self.basis.subspace.nearness
        return np.ones(self.ensemble.n_runs) if weights is None else weights

    @cached_property
    def near_folds(self) -> tuple[Fold, ...]:
        """`folds`, with the `local` correction."""
        if self.left_out and self.basis.subspace.nearness is not None:
            return self._localised(self.basis.subspace)[1]
        local = np.ones(self.basis.n_vectors) * self.corrections.local
        return tuple(f._replace(variance=f.variance * local[: f.mean.shape[1]]) for f in self.folds)

    def near(self, observations: Observations) -> Emulator:
        """The same emulator, with the corrections that depend on these observations."""
        if self.left_out is None:
            return self
        geometry = self.basis.span.measure(observations.first_experiment().align(self.ensemble))
        focus: tuple[Floats, Any] = geometry.rows, target_of(observations, geometry)
        if (known := vars(self).get("_focus")) and all(
            map(np.array_equal, known, focus, strict=True)
        ):
            return self
        with small_matrices(self.ensemble.n_runs):
            near = self.corrected_for(*focus)
        pairs = (near.nearness, self.nearness), (near.widened.added, self.widened.added)
        return self if all(np.allclose(*pair, 1e-9, 0) for pair in pairs) else near

    def corrected_for(self, rows: Floats, observed: Floats | None) -> Emulator:
        """`near`, given the runs and z in whitened coordinates. With no z, all runs count alike."""
        if self.left_out is None:
            return self
        requested, subspace = self.left_out.requested, replace(self.basis.subspace, nearness=None)
        local = np.full(subspace.n_vectors, float(requested.local or 1.0))
        distances = None if observed is None else self._distances(rows, observed)
        if distances is not None and requested.local is None:
            weights = nearness(distances, self.ensemble.inputs.shape[1])
            if (growth := requested.remainder) is None:
                growth = remainder_growth(subspace, self.folds, rows, weights)
            subspace = replace(subspace, nearness=weights, near_scale=float(growth))
            local = self._localised(subspace)[0]
        basis = replace(self.basis, subspace=subspace)
        emulator = replace(self, basis=basis, corrections=replace(self.corrections, local=local))
        if (added := requested.added) is None:
            d = self.ensemble.space.n_parameter_inputs
            added = covering_addition(emulator.near_folds, rows, emulator.nearness, d)
        floor = np.full(len(local), float(requested.floor or 0.0))
        if observed is not None and distances is not None and requested.floor is None:
            size = isolated_error(self.folds, distances, emulator.nearness, len(local))[
                self.left_out.ranks
            ]
            vectors, scores = (subspace.weights @ rows).T, subspace.scores
            gaps = gaps_beyond(vectors, observed - subspace.centre(rows), scores)
            size += bridging_variance(gaps, scores, self.skill, self.mean_variance)
            floor = size / (emulator._typical_variance * local)
        found = replace(emulator.corrections, added=float(added), floor=floor)
        vars(emulator := replace(emulator, corrections=found))["_focus"] = rows, observed
        return emulator

    def _localised(self, subspace: Subspace) -> tuple[Floats, tuple[Fold, ...]]:
        assert self.left_out is not None
        ranks, by_rank = self.left_out.ranks, np.argsort(self.left_out.ranks)
        ratios, scale = self.left_out.ratios[:, by_rank], self.corrections.scale[by_rank]
        local, folds = localise(self.folds, ratios, subspace, scale)
        return local[ranks], folds

    def _distances(self, rows: Floats, observed: Floats) -> Floats:
        """From z to each run, or to its held-out prediction if that is nearer.

        Going by the run alone would favour those whose own error happens to be small.
        """
        distances = np.sum((rows[: self.ensemble.n_runs] - observed) ** 2, axis=1)
        for held_out, subspace, mean, *_ in self.folds:
            predicted = np.sum((subspace.reconstruct(rows, mean) - observed) ** 2, axis=1)
            distances[held_out] = np.minimum(distances[held_out], predicted)
        return distances

    @property
    def fallbacks(self) -> pd.Index:
        return self.basis.coefficients.columns[self.predictor.failed]

    @cached_property
    def cellwise(self) -> BasisCells:
        return BasisCells(self.predictor, self.basis.loadings)

    def as_calibrated(self, variance_factors: Floats) -> Emulator:
        """An emulator whose left-out and new runs get the variance that calibration uses."""
        added, folds = self.corrections.added, []
        floors = self.corrections.floor * self.corrections.local * self._typical_variance
        for fold in self.near_folds:
            # A fold has axes of its own. Each takes the factors of the vectors that it combines.
            shares = (fold.subspace.weights @ self._coefficient_rows) ** 2 + 1e-300
            variance = fold.variance + added * typical_variance(
                fold.variance, self.nearness[fold.held_out]
            )
            factors, floor = (
                shares @ each / shares.sum(axis=1) for each in (variance_factors, floors)
            )
            variance += floor
            folds.append(fold._replace(variance=variance * factors))
        return replace(self, predictor=self.widened.scaled(variance_factors), folds=tuple(folds))

    def field_draws(self, inputs: Floats, rng: np.random.Generator) -> Floats:
        """Equation (12), plus a draw of what is not emulated."""
        mean, variance = self.predictor.moments(inputs)
        return self.basis.fields(rng.normal(mean, np.sqrt(variance)), rng)

    def left_out_moments(self, runs: Ints) -> Batches:
        for fold in self.folds:
            if not len(wanted := np.flatnonzero(np.isin(fold.held_out, runs))):
                continue
            basis = replace(self.basis, subspace=fold.subspace)
            for batch in self.batches(wanted):
                yield fold.held_out[batch], *basis.moments(fold.mean[batch], fold.variance[batch])

    def check(self, ensemble: Ensemble) -> Checked:
        subspace, labels = self.basis.subspace, self.basis.coefficients.columns
        if ensemble is not self.ensemble:
            return Checked(
                self._project(ensemble), *self.predictor.moments(ensemble.inputs), labels
            )
        rows = self._coefficient_rows  # each fold has its own axes, which combine these
        predicted, variance = np.empty((2, *subspace.scores.shape))
        for fold in self.folds:
            predicted[fold.held_out] = fold.subspace.reconstruct(rows, fold.mean)
            variance[fold.held_out] = fold.variance @ (fold.subspace.weights @ rows) ** 2
            variance[fold.held_out] += np.sum(fold.subspace.residual_root(rows) ** 2, axis=0)
        return Checked(subspace.scores, predicted, variance, labels)

    def mean_parts(self, n_points: int) -> Iterator[MeanPart]:
        yield MeanPart(ALL, self.predictor.means, self.basis.matrix)

    @property
    def _coefficient_rows(self) -> Floats:
        """The coefficients of the span's fields."""
        subspace = self.basis.subspace
        patterns = np.linalg.pinv(subspace.weights[:, self.ensemble.n_runs :])
        return np.vstack([subspace.scores, patterns])

    def _project(self, other: Ensemble) -> Floats:
        """The coefficients of new runs, in the norm that gave those of the fitted runs."""
        own, span, subspace = self.ensemble, self.basis.span, self.basis.subspace
        count = len(span)
        span = replace(span, patterns=np.vstack([span.patterns, other.matrix - span.mean]))
        alignment = self.observations.first_experiment().align(own) if self.observations else None
        metric = coordinates(self.norm, span, own.layout, alignment)
        return subspace.coefficients(metric[:count], metric[count:])
