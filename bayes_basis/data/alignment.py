"""Observations as a vector, and the map to it from the vector of an ensemble."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from bayes_basis._messages import listing, suggestion, warn
from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.cov import Cells, Covariance, Factor, align_to, block_diagonal
from bayes_basis.data.errors import (
    Errors,
    by_field,
    fix_errors,
    has_unlabelled_array,
    median_of,
    unknowns_of,
)
from bayes_basis.data.layout import UNNAMED, Labelled, Layout, positions_in
from bayes_basis.data.operators import Operator
from bayes_basis.data.transforms import to_emulated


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
    """

    values: Floats
    layout: Layout
    operator: sparse.csr_array
    errors: tuple[Errors, Errors | None]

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


def align(
    values: Labelled | Floats,
    error: Errors,
    discrepancy: Errors | None,
    operator: Operator | Mapping[str, Operator] | None,
    model: Layout,
) -> Alignment:
    """Match observed `values` to the `model`'s cells, in an order that the model alone decides."""
    templates, indices, transforms, vectors, blocks = {}, {}, {}, [], []
    fields = _observed_fields(values, operator, model)
    for name, (given, source, mapping) in fields.items():
        what = f"the observations of {name!r}"
        if mapping is None:
            template, columns = model.templates[source], model.columns(source)
            available = columns >= 0
        else:
            template, weights = mapping.matrix(model, source)
            template, available = template.rename(name), np.diff(weights.indptr) > 0
        if _is_labelled(given):
            flat = np.ravel(align_to(given, template, what))
            template = _with_coordinates_of(given, template)
            covariances = [by_field(errors, [name]).get(name) for errors in (error, discrepancy)]
            if any(map(has_unlabelled_array, covariances)):
                _check_same_order(given, template, what)
        else:
            flat = _by_position(np.asarray(given), template, what)
        index = np.flatnonzero(available & ~np.isnan(flat))
        if np.isinf(flat[index]).any():
            raise ValueError(f"Expected finite values in {what}. Use NaN for unobserved cells.")
        if index.size:
            templates[name], indices[name] = template, index
            transforms[name] = model.transforms[source]
            vectors.append(to_emulated(flat[index], transforms[name], what))
            blocks.append(weights[index] if mapping else _picking(columns[index], model.size))
    if not vectors:
        raise ValueError(
            "The observations have nothing in common with the ensemble: they are NaN wherever "
            "the runs have values. Check the masks, and the coordinates "
            f"{listing({dim: 0 for t in model.templates.values() for dim in t.dims})}."
        )
    if isinstance(values, xr.Dataset):
        _note_unused(values, fields, model)
    known = {*model.templates, *templates, *getattr(values, "data_vars", ())}
    for role, errors in (("error", error), ("discrepancy", discrepancy)):
        for name in errors.keys() - known if isinstance(errors, Mapping) else ():
            raise ValueError(
                f"Expected the keys of `{role}` among the fields {listing(sorted(known))}, got "
                f"{name!r}.{suggestion(name, known)}"
            )
    if lacking := templates.keys() - by_field(error, templates).keys():
        raise ValueError(f"Expected an `error` for the observed field {listing(lacking)} too.")
    is_dataset = model.is_dataset or isinstance(values, xr.Dataset)
    layout = Layout(templates, indices, transforms, is_dataset, model.attrs)
    vector = np.concatenate(vectors)
    vector.flags.writeable = False
    return Alignment(vector, layout, sparse.vstack(blocks, format="csr"), (error, discrepancy))


def _observed_fields(
    values: Labelled | Floats, operator: Operator | Mapping[str, Operator] | None, model: Layout
) -> dict[str, tuple[Any, str, Operator | None]]:
    """Return, for each observed field, its values, the model's field and the operator if any."""
    if operator is None:
        return {k: (v, k, None) for k, v in model.match(values, "the observations").items()}
    arrays: dict[str, Any]
    if isinstance(values, xr.Dataset):
        arrays = {str(name): array for name, array in values.data_vars.items()}
    else:
        default = next(iter(operator), UNNAMED) if isinstance(operator, Mapping) else UNNAMED
        arrays = {str(getattr(values, "name", None) or default): values}
    if not isinstance(operator, Mapping):
        names = [name for name in arrays if name in model.templates] or list(arrays)
        operator = dict.fromkeys(names, operator)
    for name in operator.keys() - arrays.keys():
        raise ValueError(
            f"Expected the keys of `operator` among the observations' fields {listing(arrays)}, "
            f"got {name!r}.{suggestion(name, arrays)}"
        )
    fields: dict[str, tuple[Any, str, Operator | None]] = {
        name: (arrays[name], name, None) for name in model.templates if name in arrays
    }
    for name in sorted(operator):
        fields[name] = arrays[name], operator[name].source(name, model), operator[name]
    return fields


def _note_unused(values: xr.Dataset, fields: Mapping[str, Any], model: Layout) -> None:
    """Warn of a variable that is ignored, but whose name is close to an unobserved field's."""
    unobserved = model.templates.keys() - {source for _, source, _ in fields.values()}
    for name in values.data_vars:
        if name not in fields and (hint := suggestion(name, unobserved)):
            warn(f"The observed {name!r} is no field of the ensemble, and is ignored.{hint}")


def _is_labelled(given: Any) -> bool:
    """Say whether `given` has any labels beyond those that xarray makes up."""
    return isinstance(given, xr.DataArray) and (
        bool(given.coords) or given.dims != tuple(f"dim_{axis}" for axis in range(given.ndim))
    )


def _with_coordinates_of(given: xr.DataArray, template: xr.DataArray) -> xr.DataArray:
    """Add the auxiliary coordinates that only the observations have, for covariances to use."""
    for name, coord in given.coords.items():
        new = name not in template.coords and name not in template.dims and coord.dtype.kind == "f"
        if new and coord.dims and set(coord.dims) <= set(template.dims):
            part = template.isel({d: 0 for d in template.dims if d not in coord.dims}, drop=True)
            aligned = align_to(coord.reset_coords(drop=True), part, repr(name))
            template = template.assign_coords({name: aligned.variable})
    return template


def _check_same_order(given: xr.DataArray, template: xr.DataArray, what: str) -> None:
    positions = positions_in(given, template, what)
    if (np.diff(positions[positions >= 0]) < 0).any():
        raise ValueError(
            f"The cells of {what} are in another order than the ensemble's, so a plain array in "
            "their error or discrepancy could follow either. Pass it as a labelled DataArray."
        )


def _by_position(given: Floats, template: xr.DataArray, what: str) -> Floats:
    """Return a plain array of one run's shape, or of its cells in C order, as a vector."""
    if np.squeeze(given).shape not in (np.squeeze(template.data).shape, (template.size,)):
        raise ValueError(
            f"Expected {what} in the shape {dict(template.sizes)}, got {given.shape}. To match "
            "cells by label, pass a DataArray."
        )
    return np.ravel(given).astype(float)


def _mix(operator: sparse.csr_array, rows: Floats) -> Floats:
    observed = [operator @ row for row in rows.reshape(-1, rows.shape[-1])]
    return np.reshape(observed, (*rows.shape[:-1], operator.shape[0]))


def _cut(start: int, stop: int, rows: Floats) -> Floats:
    return rows if stop - start == rows.shape[-1] else rows[..., start:stop]


def _picking(columns: Ints, size: int) -> sparse.csr_array:
    """Return the matrix whose rows each pick one of `columns`."""
    count = columns.size
    return sparse.csr_array((np.ones(count), columns, np.arange(count + 1)), shape=(count, size))
