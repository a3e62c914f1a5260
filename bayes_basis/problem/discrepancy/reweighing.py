"""An experiment under another W, without measuring its runs afresh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real

import numpy as np
from scipy.linalg import solve_triangular

from bayes_basis._types import Floats
from bayes_basis.basis import Geometry
from bayes_basis.cov import Covariance
from bayes_basis.cov.factors.base import Diagonal
from bayes_basis.data import Alignment
from bayes_basis.data.errors import unknowns_of
from bayes_basis.problem.discrepancy.features import Features
from bayes_basis.problem.discrepancy.products import Fields, Products, firm_cholesky
from bayes_basis.problem.experiment import Experiment

_REMEMBERED = 2**23  # numbers (64 MB) of each field's earlier inner products


@dataclass(frozen=True, eq=False)
class Reweigher:
    """Takes the inner products of one set of fields under each W that is asked for.

    A field whose covariance was met before, or is a multiple of the first, needs no new pass.

    Attributes
    ----------
    reference
        The experiment under some value of the errors, whose geometry gives the fields.
    alignment
        The same, with its unknowns.
    added
        A variance for each observation beside W, which must then be diagonal.
    """

    reference: Experiment
    alignment: Alignment
    features: Sequence[Features]
    added: Floats | None = None
    _seen: dict[str, dict[tuple[float, ...], tuple[Floats, float]]] = field(default_factory=dict)
    _first: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)

    def at(self, errors: Mapping[str, float]) -> tuple[Geometry, Products]:
        own = {name: errors[name] for name in unknowns_of(*self.alignment.errors)}
        covariances = self.alignment.covariances(own).items()
        return reweighed(self._fields, {name: self._measure(name, w) for name, w in covariances})

    @cached_property
    def _fields(self) -> Fields:
        return Fields(self.reference, self.features)

    def _measure(self, name: str, covariance: Covariance) -> tuple[Floats, float]:
        """One field's inner products and log|W|."""
        seen = self._seen.setdefault(name, {})
        if (key := _numbers(covariance)) not in seen:
            factor = covariance.factor(self.alignment.cells(name))
            if self.added is not None and isinstance(factor, Diagonal):
                factor = Diagonal(factor.sd**2 + self.added[self.alignment.fields[name]])
            probe = factor.whiten(np.random.default_rng(0).standard_normal(factor.size))
            if name not in self._first:
                self._first[name] = probe, self._fields.gram(name, factor)
            first, gram = self._first[name]
            ratio = np.linalg.norm(probe) / np.linalg.norm(first)
            gap = np.linalg.norm(probe - ratio * first) if probe.shape == first.shape else np.inf
            alike = gap < 1e-12 * np.linalg.norm(probe)
            if len(seen) * gram.size > _REMEMBERED:
                del seen[next(iter(seen))]
            seen[key] = (
                ratio**2 * gram if alike else self._fields.gram(name, factor),
                factor.log_det,
            )
        return seen[key]


def reweighed(
    fields: Fields, parts: Mapping[str, tuple[Floats, float]]
) -> tuple[Geometry, Products]:
    """From each observed field's inner products and log|W|, under the new W."""
    base, gram = fields.experiment.geometry, np.zeros((fields.count, fields.count))
    r, log_det = len(base.observed), sum(share for _, share in parts.values())
    for name, (part, _) in parts.items():
        gram[np.ix_(*[fields.rows(name)] * 2)] += part
    # The axes are made orthonormal again, and the rest of z orthogonal to them.
    lower = firm_cholesky(gram[:r, :r])
    inside = solve_triangular(lower, gram[:r, r:], lower=True, check_finite=False)
    gram[r:, r:] -= np.outer(shift := inside[:, 0] @ inside, np.eye(1, len(shift)))
    gram[r, r + 1 :] = gram[r + 1 :, r]
    gram[:r, :r], gram[:r, r + 1 :], gram[r + 1 :, :r] = (
        np.eye(r),
        inside[:, 1:],
        inside[:, 1:].T,
    )
    gram[:r, r] = gram[r, :r] = 0
    geometry = replace(
        base,
        rows=base.rows @ lower,
        observed=base.observed @ lower + inside[:, 0],
        outside=max(gram[r, r], 0.0) * bool(base.n_outside),
        log_det=log_det,
    )
    return geometry, Products(gram, {})


def _numbers(covariance: Covariance) -> tuple[float, ...]:
    """The hyperparameters that are single numbers, as all the learned ones are."""
    found = []

    def note(_: Covariance, __: str, value: object) -> object:
        if isinstance(value, Real):
            found.append(float(value))
        return value

    covariance.map_hyperparameters(note)
    return tuple(found)
