"""Pairing observations with the cells of an ensemble, and accounting for those left over."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from bayes_basis._messages import listing, suggestion, warn
from bayes_basis._types import Floats, Ints
from bayes_basis.cov import Covariance
from bayes_basis.data.alignment import Alignment
from bayes_basis.data.ambiguity import check_error_order, check_error_units
from bayes_basis.data.ensemble import Ensemble
from bayes_basis.data.errors import Discrepancy, Errors, arrays_in, by_field
from bayes_basis.data.layout import UNNAMED, Labelled, Layout
from bayes_basis.data.measurements import pair_rows
from bayes_basis.data.observed import ObservedField, simulated
from bayes_basis.data.operators import Operator
from bayes_basis.data.placeholders import placeholders
from bayes_basis.data.repeats import REPEAT, has_repeats, shared, with_repeats
from bayes_basis.data.rows import Rows
from bayes_basis.data.transforms import to_emulated
from bayes_basis.data.unused import MASKED, NO_CELL, NO_FIELD, Unused
from bayes_basis.labels import (
    align_to,
    cell_names,
    conversion,
    named_like,
    part_of,
    positions_in,
)
from bayes_basis.labels.tables import lists_names


def align(
    values: Labelled | Floats,
    error: Errors,
    discrepancy: Discrepancy,
    operator: Operator | Mapping[str, Operator] | Rows | None,
    ensemble: Ensemble,
) -> Alignment:
    """Match observed `values` to the ensemble's cells, in an order that it alone decides."""
    model = ensemble.layout
    if isinstance(operator, Rows):
        found, error = pair_rows(xr.DataArray(values), error, operator, ensemble)
        others: Iterable[Unused] = ()
    else:
        values = model.as_fields(values) if operator is None else values
        fields, found = _observed_fields(values, operator, model), {}
        for name, (given, source, mapping) in fields.items():
            covariances = [c for e in (error, discrepancy) for c in by_field(e, [name]).values()]
            found[name] = _pair(name, given, source, mapping, covariances, ensemble)
        others = _other_fields(values, fields, model) if isinstance(values, xr.Dataset) else ()
    paired = {name: field for name, field in found.items() if field.cells.size}
    templates = {name: field.template for name, field in paired.items()}
    if not paired:
        raise ValueError(
            "The observations have nothing in common with the ensemble: they are NaN wherever "
            "the runs have values. Check the masks, and the coordinates "
            f"{listing({dim: 0 for t in model.templates.values() for dim in t.dims})}."
        )
    unused = [*(each for field in found.values() for each in field.unused), *others]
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
    indices = {name: field.cells for name, field in paired.items()}
    transforms = {name: field.transform for name, field in paired.items()}
    layout = Layout(templates, indices, transforms, is_dataset, model.attrs)
    vector = np.concatenate([field.values for field in paired.values()])
    vector.flags.writeable = False
    matrix = sparse.vstack([field.operator for field in paired.values()], format="csr")
    if any(map(has_repeats, templates.values())):
        discrepancy = shared(discrepancy)
    return Alignment(vector, layout, matrix, (error, discrepancy), tuple(unused))


def _pair(
    name: str,
    given: Any,
    source: str,
    mapping: Operator | None,
    covariances: list[Covariance],
    ensemble: Ensemble,
) -> ObservedField:
    model, what = ensemble.layout, f"the observations of {name!r}"
    transform = model.transforms[source]
    if mapping is None:
        template, columns = model.templates[source], model.columns(source)
        available = columns >= 0
    else:
        template, weights = mapping.matrix(model, source)
        template, available = template.rename(name), np.diff(weights.indptr) > 0
    if REPEAT in getattr(given, "dims", ()) and REPEAT not in template.dims:
        template = with_repeats(template, given[REPEAT])
    if labelled := _is_labelled(given):
        given = named_like(given, template, what)
        flat = np.ravel(align_to(given, template, what))
        arrays = [array for covariance in covariances for array in arrays_in(covariance)]
        template = _with_coordinates_of(given, template, arrays, what)
        for array in arrays:
            check_error_order(given, template, array, what)
    else:
        flat = _by_position(np.asarray(given), template, what)
    convert = conversion(given, template, what)
    check_error_units(given, template, transform, covariances, what)
    observed = ~np.isnan(flat)
    each = template.size // available.size  # The repeats of a cell lie side by side.
    available = np.repeat(available, each)
    index = np.flatnonzero(available & observed)
    written = flat[index]
    if np.isinf(written).any():
        raise ValueError(f"Expected finite values in {what}. Use NaN for unobserved cells.")
    operator = weights[index // each] if mapping else _picking(columns[index // each], model.size)
    simulate = simulated(ensemble, operator, transform)
    values = convert(written)
    if (codes := placeholders(written, values, simulate)).size:
        raise ValueError(
            f"Expected measurements in {what}, got {written[codes[0]]:g} at "
            f"{listing(cell_names(template, index[codes]) if template.ndim else [name], 5)}, which "
            "is far from every run and looks like a code for a missing value. Use NaN for those."
        )
    if convert.offset and index.size:
        some = np.arange(0, index.size, index.size // 200 + 1)
        convert.check_offset(written[some], simulate(some), what)

    unused = [Unused(name, MASKED, template, np.flatnonzero(observed & ~available))]
    if labelled and np.count_nonzero(spare := np.ravel(given.notnull())) > observed.sum():
        matched = positions_in(given, template, what)
        unused.append(Unused(name, NO_CELL, given, np.setdiff1d(np.flatnonzero(spare), matched)))
        if lists_names(template):
            lacking = cell_names(template, np.flatnonzero(~observed))
            for label in unused[-1].names():
                _warn_if_misspelt(label, lacking)
    values = to_emulated(values, transform, what)
    return ObservedField(
        template, index, transform, values, operator, [u for u in unused if u.count]
    )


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


def _other_fields(values: xr.Dataset, fields: Mapping[str, Any], model: Layout) -> Iterator[Unused]:
    """Yield the variables that the runs lack, with a warning if one seems to be misspelt."""
    unobserved = model.templates.keys() - {source for _, source, _ in fields.values()}
    describing = {
        word
        for variable in values.variables.values()
        for key in ("bounds", "grid_mapping", "cell_measures", "ancillary_variables")
        for word in str({**variable.encoding, **variable.attrs}.get(key, "")).split()
    }
    for name, array in values.data_vars.items():
        if name in fields or name in describing or array.dtype.kind not in "fiu":
            continue
        _warn_if_misspelt(name, unobserved)
        if (positions := np.flatnonzero(array.notnull())).size:
            yield Unused(str(name), NO_FIELD, array, positions)


def _warn_if_misspelt(name: object, unobserved: Iterable[str]) -> None:
    if hint := suggestion(name, unobserved):
        warn(f"The observed {name!r} is no field of the ensemble, and is ignored.{hint}")


def _is_labelled(given: Any) -> bool:
    """Say whether `given` has any labels beyond those that xarray makes up."""
    return isinstance(given, xr.DataArray) and (
        bool(given.coords)
        or not all(str(dim).endswith(f"dim_{axis}") for axis, dim in enumerate(given.dims))
    )


def _with_coordinates_of(
    given: xr.DataArray, template: xr.DataArray, arrays: list[Any], what: str
) -> xr.DataArray:
    """Add the coordinates that only the observations have, for the `arrays` of errors to use."""
    for name, coord in given.coords.items():
        if name in template.coords or not coord.dims or not set(coord.dims) <= set(template.dims):
            continue
        if name in template.dims:
            labels = [a[name] for a in arrays if name in getattr(a, "coords", ())]
            if coord.dtype.kind in "OUS" or not all(np.array_equal(coord, c) for c in labels):
                template = template.assign_coords({name: coord.variable})
        elif coord.dtype.kind == "f":
            values = part_of(given, coord.dims)
            values = values.copy(data=coord.transpose(*values.dims).to_numpy())
            aligned = align_to(values, part_of(template, coord.dims), what)
            template = template.assign_coords({name: (aligned.dims, aligned.data, coord.attrs)})
    return template


def _by_position(given: Floats, template: xr.DataArray, what: str) -> Floats:
    """Return a plain array of one run's shape, or of its cells in C order, as a vector."""
    if np.squeeze(given).shape not in (np.squeeze(template.data).shape, (template.size,)):
        raise ValueError(
            f"Expected {what} in the shape {dict(template.sizes)}, got {given.shape}. To match "
            "cells by label, pass a DataArray."
        )
    return np.ravel(given).astype(float)


def _picking(columns: Ints, size: int) -> sparse.csr_array:
    """Return the matrix whose rows each pick one of `columns`."""
    count = columns.size
    return sparse.csr_array((np.ones(count), columns, np.arange(count + 1)), shape=(count, size))
