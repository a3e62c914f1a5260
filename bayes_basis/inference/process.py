"""The Gaussian model of the fields at given parameters and errors, before and after seeing z.

For each experiment z = H(μ + Γc + ε) + o + η + e. The coefficients c are correlated between
experiments. ε is the unemulated part of the ensemble's span, and o what a run adds outside it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Geometry, Span
from bayes_basis.cov import Cells
from bayes_basis.data import Alignment, Observations
from bayes_basis.emulators import Emulator
from bayes_basis.inference.bias import Bias
from bayes_basis.inference.unknowns import Unknowns
from bayes_basis.problem import Problem
from bayes_basis.problem.belief import Belief
from bayes_basis.problem.discrepancy.learned import LearnedDiscrepancy
from bayes_basis.problem.null import remainder_size


@dataclass(frozen=True, eq=False)
class FieldProcess:
    """An emulator and observations. Methods take rows of parameters followed by error terms.

    Attributes
    ----------
    settings : (experiments, controls)
    variance_factors
        The factors on the coefficients' variances.
    outside
        For each experiment, the variance of o as a multiple of the remainder's.
    discrepancy
        What was learned of η, if it was not stated. `alignments` hold only its uncorrelated part.
    """

    emulator: Emulator
    alignments: tuple[Alignment, ...]
    settings: Floats
    unknowns: Unknowns
    variance_factors: Floats
    outside: Floats
    discrepancy: LearnedDiscrepancy | None = None

    @classmethod
    def of(
        cls,
        emulator: Emulator,
        observations: Observations,
        variance_factors: Floats,
        outside: Floats,
        discrepancy: LearnedDiscrepancy | None = None,
    ) -> Self:
        experiments, ensemble = observations.experiments(), emulator.ensemble
        settings = np.array([ensemble.space.setting(each) for each, _ in experiments])
        alignments = tuple(each.align(ensemble) for _, each in experiments)
        if discrepancy is not None:
            alignments, outside = (
                tuple(e.alignment for e in discrepancy.unfixed),
                discrepancy.outside,
            )
        unknowns = Unknowns.of(observations)
        emulator = emulator.near(observations)
        return cls(emulator, alignments, settings, unknowns, variance_factors, outside, discrepancy)

    @classmethod
    def of_problem(cls, problem: Problem) -> Self:
        """The process whose density is the problem's likelihood."""
        corrections = problem.corrections
        factors, outside = np.asarray(corrections.variance_factors), np.asarray(corrections.outside)
        return cls.of(problem.emulator, problem.observations, factors, outside, problem.discrepancy)

    @cached_property
    def values(self) -> Floats:
        """z for every experiment, end to end."""
        return np.concatenate([alignment.values for alignment in self.alignments])

    def groups(self, rows: Floats) -> list[tuple[dict[str, float], Ints]]:
        """Each distinct setting of the errors, and the rows that have it."""
        d = len(self.emulator.ensemble.space.names)
        distinct, which = np.unique(rows[:, d:], axis=0, return_inverse=True)
        return [
            (self.unknowns.named(values), np.flatnonzero(which == i))
            for i, values in enumerate(distinct)
        ]

    def coefficients(self, rows: Floats, settings: Floats) -> tuple[Floats, Floats]:
        """Means (rows, settings, q) of c, and covariance roots (rows, q, settings, settings)."""
        space, predictor = self.emulator.ensemble.space, self.emulator.widened
        parameters = np.repeat(rows[:, : len(space.names)], len(settings), axis=0)
        inputs = space.inputs(np.hstack([parameters, np.tile(settings, (len(rows), 1))]))
        if len(settings) == 1:
            mean, variance = predictor.moments(inputs)
            return mean[:, None], np.sqrt(variance * self.variance_factors)[..., None, None]
        covariances = np.array([*map(predictor.covariance, np.split(inputs, len(rows)))])
        variances, axes = np.linalg.eigh(covariances * self.variance_factors[:, None, None])
        mean = predictor.means(inputs).reshape(len(rows), len(settings), -1)
        return mean, axes * np.sqrt(variances.clip(0))[..., None, :]

    def beliefs(self, rows: Floats, settings: Floats) -> list[Belief]:
        """`coefficients`, with the settings end to end."""
        means, roots = self.coefficients(rows, settings)
        identity, size = np.eye(means.shape[-1]), means[0].size
        return [
            Belief(mean.ravel(), np.einsum("kef,kl->lfek", root, identity).reshape(size, size))
            for mean, root in zip(means, roots, strict=True)
        ]

    def bias_given(self, rows: Floats, rng: np.random.Generator) -> Bias | None:
        """For each row, a draw of the learned discrepancy given z, if there is one."""
        learned = self.discrepancy
        return Bias.given(learned, self.beliefs(rows, self.settings), rng) if learned else None

    def outside_variance(self, experiment: int, geometry: Geometry) -> float:
        """The variance of o, as a multiple of W."""
        return self.outside[experiment] * remainder_size(self.emulator.basis.subspace, geometry)

    def replicate(
        self, rows: Floats, rng: np.random.Generator, cells: Ints | None = None
    ) -> Floats:
        """New data sets, with fresh errors and discrepancy, at some of the observed cells.

        They leave out o, which would need W to be factorised for each of them.
        """
        cells = np.arange(len(self.values)) if cells is None else cells
        basis, parts, start = self.emulator.basis, [], 0
        mean, roots = self.coefficients(rows, self.settings)
        coefficients = mean + np.einsum("rkef,rfk->rek", roots, rng.standard_normal(mean.shape))
        bias = self.discrepancy and Bias.fresh(self.discrepancy, len(rows), rng)
        for e, alignment in enumerate(self.alignments):
            chosen = cells[(cells >= start) & (cells < start + alignment.size)] - start
            start += alignment.size
            operator = alignment.operator[chosen]
            used = np.unique(operator.indices)
            columns = span_at(basis.span, used)
            root = basis.subspace.near_root(columns)
            fields = basis.subspace.reconstruct(columns, coefficients[:, e]) + basis.span.mean[used]
            fields += rng.standard_normal((len(rows), len(root))) @ root
            if bias:
                fields += bias.of_experiment(e, used)
            parts.append(fields @ operator[:, used].T)
            for errors, members in self.groups(rows):
                for name, covariance in alignment.covariances(errors).items():
                    field, whole = alignment.fields[name], alignment.cells(name)
                    here = np.flatnonzero((chosen >= field.start) & (chosen < field.stop))
                    some = Cells(whole.template, whole.index[chosen[here] - field.start])
                    parts[-1][np.ix_(members, here)] += covariance.sample(some, len(members), rng)
        return np.hstack(parts)


def span_at(span: Span, cells: Ints | slice) -> Floats:
    """The fields of the span at some cells."""
    return np.vstack([np.asarray(span.runs[:, cells]) - span.mean[cells], span.patterns[:, cells]])
