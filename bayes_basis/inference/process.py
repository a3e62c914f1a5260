"""The Gaussian model of the fields at given parameters and errors, before and after seeing z.

For each experiment z = H(μ + Γc + ε) + o + η + e. The coefficients c are correlated between
experiments. ε is the unemulated part of the ensemble's span, and o what a run adds outside it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Self

import numpy as np

from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Geometry, Span
from bayes_basis.cov import Cells
from bayes_basis.data import Alignment, Observations
from bayes_basis.emulators import Emulator
from bayes_basis.inference.exact import leftover
from bayes_basis.inference.unknowns import Unknown, setting
from bayes_basis.matching.yardstick import Yardstick


@dataclass(frozen=True, eq=False)
class FieldProcess:
    """An emulator and observations. Methods take rows of parameters followed by error terms.

    Attributes
    ----------
    settings : (experiments, controls)
    variance_factors
        The factors on the coefficients' variances.
    outside
        Under learned errors, the ratio that sets the variance of o in each experiment.
    """

    emulator: Emulator
    alignments: tuple[Alignment, ...]
    settings: Floats
    unknowns: tuple[Unknown, ...]
    variance_factors: Floats
    outside: Floats | None = None

    @classmethod
    def of(
        cls,
        emulator: Emulator,
        observations: Observations,
        unknowns: Sequence[Unknown],
        variance_factors: Floats,
    ) -> Self:
        experiments, ensemble = observations.experiments(), emulator.ensemble
        settings = [ensemble.space.setting(each) for each, _ in experiments]
        alignments = tuple(each.align(ensemble) for _, each in experiments)
        return cls(emulator, alignments, np.array(settings), tuple(unknowns), variance_factors)

    @cached_property
    def values(self) -> Floats:
        """z for every experiment, end to end."""
        return np.concatenate([alignment.values for alignment in self.alignments])

    @cached_property
    def fingerprint(self) -> str:
        """Tells these data, unknowns and emulator from others, even after saving and loading."""
        names = [name for unknown in self.unknowns for name in unknown.names]
        arrays = (self.values, self.settings, self.emulator.cautious_kernel.weights)
        return sha256(b"".join([repr(names).encode(), *(a.tobytes() for a in arrays)])).hexdigest()

    def groups(self, rows: Floats) -> list[tuple[dict[str, float], Ints]]:
        """Each distinct setting of the errors, and the rows that have it."""
        d = len(self.emulator.ensemble.space.names)
        distinct, which = np.unique(rows[:, d:], axis=0, return_inverse=True)
        return [
            (setting(self.unknowns, values), np.flatnonzero(which == i))
            for i, values in enumerate(distinct)
        ]

    def coefficients(self, rows: Floats, settings: Floats) -> tuple[Floats, Floats]:
        """Means (rows, settings, q) of c, and covariance roots (rows, q, settings, settings)."""
        space, kernel = self.emulator.ensemble.space, self.emulator.kernel
        parameters = np.repeat(rows[:, : len(space.names)], len(settings), axis=0)
        inputs = space.inputs(np.hstack([parameters, np.tile(settings, (len(rows), 1))]))
        if len(settings) == 1:
            mean, variance = self.emulator.cautious_kernel.moments(inputs)
            return mean[:, None], np.sqrt(variance * self.variance_factors)[..., None, None]
        covariances = np.array(
            [*map(self.emulator.cautious_covariance, np.split(inputs, len(rows)))]
        )
        variances, axes = np.linalg.eigh(covariances * self.variance_factors[:, None, None])
        mean = kernel.means(inputs).reshape(len(rows), len(settings), -1)
        return mean, axes * np.sqrt(variances.clip(0))[..., None, :]

    def outside_variance(self, experiment: int, geometry: Geometry) -> float:
        """The variance of o, as a multiple of W."""
        if self.outside is None:
            return Yardstick.measure(self.emulator, geometry).outside_variance
        return self.outside[experiment] * leftover(self.emulator.basis.subspace, geometry)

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
        for e, alignment in enumerate(self.alignments):
            chosen = cells[(cells >= start) & (cells < start + alignment.size)] - start
            start += alignment.size
            operator = alignment.operator[chosen]
            used = np.unique(operator.indices)
            columns = span_at(basis.span, used)
            root = basis.subspace.residual_root(columns)
            fields = basis.subspace.reconstruct(columns, coefficients[:, e]) + basis.span.mean[used]
            fields += rng.standard_normal((len(rows), len(root))) @ root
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
