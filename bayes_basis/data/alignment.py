"""Observations as a vector, and the map to it from the vector of an ensemble."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.cov import Cells, Covariance, Factor, block_diagonal
from bayes_basis.data.errors import (
    Discrepancy,
    Errors,
    by_field,
    fix_errors,
    median_of,
    unknowns_of,
)
from bayes_basis.data.layout import Labelled, Layout
from bayes_basis.data.repeats import without_repeats
from bayes_basis.data.unused import Unused, note_on
from bayes_basis.labels import cell_names
from bayes_basis.labels.tables import lists_names


@dataclass(frozen=True, eq=False)
class Alignment:
    """Observations matched to an ensemble's cells.

    Attributes
    ----------
    values
        The vector z, on the emulated scale.
    layout
        Where each observed cell sits in z.
    operator
        The sparse (ℓ_obs, ℓ) matrix H that observes a run.
    errors
        The error and the discrepancy as they were given, which decides their unknowns' names.
    unused
        The observations that are not in z, by field and reason.
    """

    values: Floats
    layout: Layout
    operator: sparse.csr_array
    errors: tuple[Errors, Discrepancy]
    unused: tuple[Unused, ...] = ()

    @property
    def n_unused(self) -> int:
        """The number of observations that are not compared with the runs."""
        return sum(each.count for each in self.unused)

    @property
    def unused_note(self) -> str:
        """Sentences that count and name the unused observations. Empty if all are used."""
        return note_on(self.unused, self.size)

    @cached_property
    def scalar_names(self) -> tuple[str, ...] | None:
        """The name of each entry of z, if all are named scalars and not parts of fields."""
        if not all(map(self.is_named, self.fields)):
            return None
        return tuple(label for name in self.fields for label in self.cell_labels(name))

    def is_named(self, name: str) -> bool:
        """Say whether a field is one value, or a list of values by name."""
        once = without_repeats(self.layout.templates[name])
        return lists_names(once) or not once.ndim

    def cell_labels(self, name: str) -> list[str]:
        """Return words for each observed cell of a field, such as ``flow at time=25``."""
        template = self.layout.templates[name]
        once = without_repeats(template)
        labels = cell_names(once, self.layout.indices[name] // (template.size // once.size))
        before = "" if lists_names(once) else f"{name} at "
        return [before + label if label else name for label in labels]

    def sd(self, *, discrepancy: bool = True) -> Floats:
        """Return the sd of each entry of z, with any unknowns at their prior medians."""
        source = self if discrepancy else replace(self, errors=(self.errors[0], 0))
        variances = [w.variance(self.cells(name)) for name, w in source.covariances().items()]
        return np.sqrt(np.concatenate(variances))

    @property
    def size(self) -> int:
        """The number of observed cells, ℓ_obs."""
        return self.values.size

    @property
    def fields(self) -> Mapping[str, slice]:
        """The part of z that each observed field takes."""
        return self.layout.fields

    @property
    def error(self) -> Mapping[str, Covariance]:
        """The covariance of the observation error of each field."""
        return by_field(self.errors[0], self.fields)

    @property
    def discrepancy(self) -> Mapping[str, Covariance]:
        """The covariance of the discrepancy of those fields that have one."""
        return by_field(self.errors[1], self.fields)

    @cached_property
    def selection(self) -> Ints | None:
        """The entry of a run that each observation is of, or None if any mixes several."""
        plain = (np.diff(self.operator.indptr) == 1).all() and (self.operator.data == 1).all()
        return self.operator.indices.astype(np.intp) if plain else None

    @cached_property
    def unobserved(self) -> Bools:
        """Which of a run's ℓ cells no observation touches."""
        return np.bincount(self.operator.indices, minlength=self.operator.shape[1]) == 0

    def cells(self, name: str) -> Cells:
        """Return the observed cells of one field."""
        return self.layout.cells(name)

    def observe(self, rows: Floats) -> Floats:
        """Return H applied to (k, ℓ) `rows`, or to one row: a view, where H picks a slice."""
        return self.observer(rows)

    @cached_property
    def observer(self) -> Callable[[Floats], Floats]:
        """`observe` as a function that holds no more than it needs, to send to workers."""
        if (selection := self.selection) is None:
            return partial(_mix, self.operator)
        if (np.diff(selection) != 1).any():
            return partial(np.take, indices=selection, axis=-1)
        return partial(_cut, int(selection[0]), int(selection[-1]) + 1)

    def signature(self) -> tuple[Any, ...]:
        """Return a small value that two alignments share only if their z, H and W are the same."""
        operator, layout, digest = self.operator, self.layout, hashlib.sha256()
        coords = [(k, c) for t in layout.templates.values() for k, c in t.coords.items()]
        arrays = [self.values, operator.data, operator.indices, operator.indptr]
        for array in [*arrays, *layout.indices.values(), *(c.values for _, c in coords)]:
            plain = array.dtype.kind in "fiu"
            digest.update(np.ravel(array).data if plain else repr(array.tolist()).encode())
        names = [(name, coord.dims) for name, coord in coords]
        return digest.digest(), names, self.error, self.discrepancy

    def covariances(self, values: Mapping[str, float] | None = None) -> dict[str, Covariance]:
        """Return each field's W = error + discrepancy.

        Unknowns are set to `values`, or to their prior medians where `values` lacks them.
        """
        values = dict(values or {})
        values |= {n: self._median(n) for n in unknowns_of(*self.errors) if n not in values}
        error, discrepancy = (by_field(e, self.fields) for e in fix_errors(*self.errors, values))
        return {k: error[k] + discrepancy[k] if k in discrepancy else error[k] for k in error}

    def factor(self, values: Mapping[str, float] | None = None) -> Factor:
        """Factorise W, block by field, with unknowns set as in `covariances`."""
        covariances = self.covariances(values)
        return block_diagonal([w.factor(self.cells(name)) for name, w in covariances.items()])

    def sample_error(
        self, n: int, rng: np.random.Generator, values: Mapping[str, float] | None = None
    ) -> Floats:
        """Return (n, ℓ_obs) draws from N(0, W), with unknowns set as in `covariances`."""
        covariances = self.covariances(values)
        return np.hstack([w.sample(self.cells(name), n, rng) for name, w in covariances.items()])

    def label(
        self, rows: Floats, dims: Sequence[str] = (), coords: Mapping[Any, Any] | None = None
    ) -> Labelled:
        """Label (..., ℓ_obs) `rows`, with NaN where nothing is observed and no transform."""
        return self.layout.label(rows, dims, coords)

    def _median(self, name: str) -> float:
        if name not in self._medians:
            self._medians[name] = median_of(unknowns_of(*self.errors)[name], repr(name))
        return self._medians[name]

    @cached_property
    def _medians(self) -> dict[str, float]:
        return {}


def _mix(operator: sparse.csr_array, rows: Floats) -> Floats:
    observed = [operator @ row for row in rows.reshape(-1, rows.shape[-1])]
    return np.reshape(observed, (*rows.shape[:-1], operator.shape[0]))


def _cut(start: int, stop: int, rows: Floats) -> Floats:
    return rows if stop - start == rows.shape[-1] else rows[..., start:stop]
