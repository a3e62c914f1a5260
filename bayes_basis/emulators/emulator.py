"""The basis emulator."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_basis._display import Summary, count, names, representations
from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Basis
from bayes_basis.basis.metric import Norm, coordinates
from bayes_basis.data import Ensemble, Observations
from bayes_basis.emulators.coefficients import Fold
from bayes_basis.emulators.kernel import Kernel
from bayes_basis.emulators.prediction import ALL, FieldEmulator
from bayes_basis.emulators.process import constant_variance
from bayes_basis.emulators.sensitivity import Term
from bayes_basis.emulators.validation import Batches, Checked


def _summary(emulator: "Emulator") -> Summary:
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


@dataclass(frozen=True, eq=False)
class Emulator(FieldEmulator):
    """A basis for the fields, and a Gaussian process for each coefficient. See `fit_emulator`.

    Attributes
    ----------
    basis
    kernel
        The processes, packed for the compiled code.
    skill : (q,)
        Each coefficient's R² when runs are left out. Zero means it is a constant variance.
    folds
        Predictions of each run by an emulator that never saw it.
    caution, mean_variance : float, (q,)
        Matching and calibration add their product to the coefficients' variances, which is what
        the posteriors of held-out runs needed to cover the truth.
    robust
        False under `method="paper"`.
    observations
        Those that weighted the basis, if any did.
    norm
        In which the runs were projected.
    """

    basis: Basis
    kernel: Kernel
    skill: Floats
    folds: tuple[Fold, ...]
    caution: float
    mean_variance: Floats
    robust: bool
    observations: Observations | None
    norm: Norm

    quantity = "vector"

    __repr__, _repr_html_ = representations(_summary)

    @property
    def ensemble(self) -> Ensemble:
        """The runs that the emulator was fitted to."""
        return self.basis.ensemble

    @cached_property
    def cautious_kernel(self) -> Kernel:
        """The kernel that history matching and the likelihood use."""
        extra = self.caution * self.mean_variance / self.kernel.variance.clip(1e-300)
        return self.kernel._replace(nugget=self.kernel.nugget + extra)

    def cautious_covariance(self, inputs: Floats) -> Floats:
        """Between points, (q, points, points). They share the caution, so it cannot average out."""
        return self.kernel.covariance(inputs) + (self.caution * self.mean_variance)[:, None, None]

    @property
    def fallbacks(self) -> pd.Index:
        settings = np.log(np.column_stack([self.kernel.scale, self.kernel.nugget]))
        constant = np.isclose(settings, constant_variance(settings.shape[1] - 1)[:-1]).all(axis=1)
        return self.basis.coefficients.columns[constant]

    def field_moments(self, inputs: Floats, cells: Ints | slice = ALL) -> tuple[Floats, Floats]:
        """Equation (6), cell by cell."""
        return self.basis.moments(*self.kernel.moments(inputs), cells)

    def field_draws(self, inputs: Floats, rng: np.random.Generator) -> Floats:
        """Equation (12), plus a draw of what is not emulated."""
        mean, variance = self.kernel.moments(inputs)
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
            return Checked(self._project(ensemble), *self.kernel.moments(ensemble.inputs), labels)
        # Each fold has its own axes. They combine the span's fields, whose coefficients we know.
        rows = np.vstack([subspace.scores, np.linalg.pinv(subspace.weights[:, ensemble.n_runs :])])
        predicted, variance = np.empty((2, *subspace.scores.shape))
        for fold in self.folds:
            predicted[fold.held_out] = fold.subspace.reconstruct(rows, fold.mean)
            variance[fold.held_out] = fold.variance @ (fold.subspace.weights @ rows) ** 2
            variance[fold.held_out] += np.sum(fold.subspace.residual_root(rows) ** 2, axis=0)
        return Checked(subspace.scores, predicted, variance, labels)

    def terms(self, n_points: int) -> Iterator[Term]:
        yield Term(ALL, self.kernel.means, self.basis.matrix)

    def _project(self, other: Ensemble) -> Floats:
        """The coefficients of new runs, in the norm that gave those of the fitted runs."""
        own, span, subspace = self.ensemble, self.basis.span, self.basis.subspace
        count = len(span)
        span = replace(span, patterns=np.vstack([span.patterns, other.matrix - span.mean]))
        alignment = self.observations.first_experiment().align(own) if self.observations else None
        metric = coordinates(self.norm, span, own.layout, alignment)
        return subspace.coefficients(metric[:count], metric[count:])
