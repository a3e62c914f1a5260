"""Pairing the rows of a table with the outputs of an ensemble."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayes_basis._messages import listing, suggestion
from bayes_basis._types import Floats, Ints
from bayes_basis.cov import Covariance
from bayes_basis.data.ensemble import Ensemble
from bayes_basis.data.errors import Errors, arrays_in, map_arrays
from bayes_basis.data.layout import UNNAMED, Layout
from bayes_basis.data.observed import ObservedField, simulated
from bayes_basis.data.placeholders import placeholders
from bayes_basis.data.placing import place
from bayes_basis.data.rows import INTERVAL_SDS, MEASUREMENT, Rows, positions_among
from bayes_basis.data.transforms import TRANSFORMS
from bayes_basis.data.unused import MASKED, Unused
from bayes_basis.labels import units_of
from bayes_basis.labels.units import between

_NAMING = ("output", "variable", "field", "target", "quantity")


def pair_rows(
    values: xr.DataArray, error: Errors, rows: Rows, ensemble: Ensemble
) -> tuple[dict[str, ObservedField], Errors]:
    """Return the observed fields, and the error with the table's sds laid out on each."""
    numbers = values[MEASUREMENT].to_numpy()
    stated = next((a for a in arrays_in(error) if MEASUREMENT in getattr(a, "dims", ())), None)
    sd = np.zeros(len(numbers)) if stated is None else np.asarray(stated)[numbers]
    rows, fields, sds = rows.take(numbers), {}, {}
    _check_one_experiment(rows, ensemble)
    for name, own in _rows_by_field(rows, ensemble.layout):
        field, spread = _pair(name, rows.take(own), values.data[own], sd[own], ensemble)
        fields[name], sds[field.template.name] = field, spread

    def laid_out(array: Any) -> Any:
        return sds if array is stated else array

    return fields, map_arrays(error, laid_out) if isinstance(error, Covariance) else error


def _pair(
    name: str, rows: Rows, written: Floats, sd: Floats, ensemble: Ensemble
) -> tuple[ObservedField, Floats]:
    model, transform = ensemble.layout, ensemble.layout.transforms[name]
    template, positions, weights = place(rows, model.templates[name], name)
    # As for stations, masked neighbours are left out.
    weights = weights[:, model.indices[name]]
    totals, observed = weights.sum(axis=1), ~np.isnan(written)
    masked = Unused(name, MASKED, template, np.sort(positions[observed & (totals == 0)]))
    used = np.flatnonzero(observed & (totals > 0))
    used = used[np.argsort(positions[used])]
    weights, rows = weights[used], rows.take(used)
    shares = weights.data / np.repeat(totals[used], np.diff(weights.indptr))
    entries = shares, weights.indices + model.fields[name].start, weights.indptr
    operator = sparse.csr_array(entries, shape=(len(used), model.size))

    scale, offset = _conversions(rows, template)
    values, sd = written[used] * scale + offset, sd[used] * scale
    codes = placeholders(written[used], values, simulated(ensemble, operator, transform))
    fix = "It is far from every run, and looks like a code for a missing value. Leave it blank."
    rows.refuse(np.isin(np.arange(len(used)), codes), "a measurement", written[used], fix)
    if transform != "identity":
        values, sd = _transformed(values, sd, rows, transform, name)
    spread = np.zeros(template.size)
    spread[positions[used]] = sd
    unused = [masked] if masked.count else []
    field = ObservedField(template, positions[used], transform, values, operator, unused)
    return field, spread.reshape(template.shape)


def _transformed(
    values: Floats, sd: Floats, rows: Rows, transform: str, name: str
) -> tuple[Floats, Floats]:
    """Return values and sds on the emulated scale. An interval keeps its ends."""
    forward, reach = TRANSFORMS[transform].forward, INTERVAL_SDS * sd * rows.intervals
    low = np.where(np.abs(values - reach) < 1e-12 * reach, 0, values - reach)
    rows.refuse(
        low <= 0 if transform == "log" else low < 0,
        "a positive number" if transform == "log" else "no negative number",
        low,
        f"{name!r} is emulated on the {transform} scale. Raise it, or use another transform.",
    )
    lower, upper = forward(low), forward(values + reach)
    if transform == "log":
        near = sd / values
    else:  # The slope of a square root is infinite at zero.
        near = (forward(values + sd) - forward((values - sd).clip(0))) / 2
    return (lower + upper) / 2, np.where(rows.intervals, (upper - lower) / (2 * INTERVAL_SDS), near)


def _conversions(rows: Rows, template: xr.DataArray) -> Floats:
    """Return the scale and the offset that take each row to the units of the runs."""
    result, want = np.array([[1.0], [0.0]]).repeat(len(rows.labels), axis=1), units_of(template)
    if (column := rows.column("units", "unit")) is None:
        return result
    stated = column.dropna().unique()
    for units in stated:
        own = (column == units).to_numpy()
        if not want:
            fix = f"Other rows have {stated[0]!r}, and the runs state no units to convert to."
            rows.refuse(own & (units != stated[0]), "the same units for one output", column, fix)
        elif found := between(str(units).removesuffix(".0"), want):
            shifts = "difference" not in str(template.attrs.get("units_metadata"))
            result[:, own] = [[found.scale], [found.offset * shifts]]
        else:
            rows.refuse(own, f"units that convert to {want!r}", column, "Convert the value.")
    return result


def _rows_by_field(rows: Rows, model: Layout) -> Iterator[tuple[str, Ints]]:
    """Yield each field that the table names, in the layout's order, with its rows."""
    known = list(model.templates)
    labels = {name for t in model.templates.values() for name in (*t.dims, *t.coords)}
    texts = {k: c for k, c in rows.labels.items() if k not in labels and c.dtype.kind == "O"}
    found = {name: positions_among(column, known) for name, column in texts.items()}
    usual = [name for name in texts if str(name).casefold() in _NAMING]
    best = max([*usual, *texts], key=lambda name: np.sum(found[name] >= 0), default=None)
    if best is None or (found[best] < 0).all():
        if len(known) == 1 and (not usual or _may_be_called(model, texts[usual[0]])):
            yield known[0], np.arange(len(rows.labels))
            return
        if best is None:
            raise ValueError(
                f"Expected a column that names the output of each row ({listing(known)}), got "
                f"only {listing(rows.labels)}. Add one, such as 'output'."
            )
    if (unknown := found[best] < 0).any():
        hint = suggestion(texts[best][unknown].iloc[0], known) or " Correct it, or remove the row."
        rows.refuse(unknown, f"an output among {listing(known)}", texts[best], hint.strip())
    for i in np.unique(found[best]):
        yield known[i], np.flatnonzero(found[best] == i)


def _may_be_called(model: Layout, names: pd.Series) -> bool:
    """Say whether `names` could stand for the only field, or for cells of it."""
    ((field, template),) = model.templates.items()
    named = any(isinstance(template[dim].values[0], str) for dim in template.dims)
    return named or (field == UNNAMED and names.nunique() == 1)


def _check_one_experiment(rows: Rows, ensemble: Ensemble) -> None:
    """Refuse rows at different controls, which would pass for repeats of one experiment."""
    for name in ensemble.space.controls:
        if (column := rows.column(name)) is not None and column.nunique() > 1:
            raise ValueError(
                f"The table has several values of the control {name!r}. Pass "
                f"controls={list(ensemble.space.controls)} to from_table."
            )
