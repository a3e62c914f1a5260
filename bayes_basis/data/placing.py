"""Placing the rows of a table in one field: at its cells, or between them."""

import itertools
import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayes_basis._messages import listing, suggestion
from bayes_basis._types import Floats, Ints
from bayes_basis.data.interpolation import Corners, along_axis, among_cells
from bayes_basis.data.operators import placing_pair
from bayes_basis.data.repeats import REPEAT, with_repeats
from bayes_basis.data.rows import Rows, positions_among
from bayes_basis.data.table import as_numbers
from bayes_basis.labels import part_of, roles
from bayes_basis.labels.axes import describe
from bayes_basis.labels.dates import calendar_of

_PLACES: tuple[roles.Role, ...] = ("longitude", "latitude", "X", "Y")
_IDENTIFIER = re.compile(
    r"(.*_)?(station|site|gauge|well|sensor|node|cell|region|member|id|index|number)s?", re.I
)
_ROUNDING = 1e-4  # of the step between two cells, within which a row is at one of them
_ROOMY = 2_000_000  # cells of a grid that costs little, however empty it is


class Placed(NamedTuple):
    """The observed field, the flat position of each row in it, and its weights on a run's cells."""

    template: xr.DataArray
    positions: Ints
    weights: sparse.csr_array


class _Side(NamedTuple):
    """Some dimensions of the field, the cells around each row along them, and its coordinates."""

    dims: tuple[Hashable, ...]
    corners: Corners
    coords: dict[Hashable, Any]

    @property
    def cells(self) -> Ints | None:
        """The cell of each row, or None if any lies between cells."""
        cells, shares = map(np.array, zip(*self.corners, strict=True))
        on_cells = (shares.max(axis=0) == 1).all()
        return cells[shares.argmax(axis=0), np.arange(cells.shape[1])] if on_cells else None


def place(rows: Rows, template: xr.DataArray, field: str) -> Placed:
    """Locate each row in the field, and lay them out so that covariances can find structure."""
    _check_single_values(rows, template)
    sides = _sides(rows, template, field)
    dims, count = [dim for side in sides for dim in side.dims], len(rows.labels)
    shape = [int(np.prod([template.sizes[dim] for dim in side.dims])) for side in sides]
    flat = np.arange(template.size).reshape(template.shape)
    flat = flat.transpose(template.get_axis_num(dims)).reshape(shape)
    weights = sparse.csr_array((count, template.size))
    for corner in itertools.product(*(side.corners for side in sides)):
        cells = np.broadcast_to(flat[tuple(cell for cell, _ in corner)], count)
        shares = np.ones(count) * np.prod([share for _, share in corner], axis=0)
        weights += sparse.csr_array((shares, (np.arange(count), cells)), shape=weights.shape)
    weights.eliminate_zeros()

    between = [side for side in sides if side.cells is None]
    mapped = [s for s in sides if any(roles.has_role(template[k], *_PLACES) for k in s.coords)]
    groups = [[side] for side in between]
    if any(side.cells is None for side in mapped):
        groups = [mapped, *([s] for s in between if not any(s is other for other in mapped))]
    observed, positions = _laid_out(template, sides, groups, rows)
    if observed.size > max(_ROOMY, 4 * template.size):  # Each row has a place and time of its own.
        observed, positions = _laid_out(template, sides, [sides], rows)
    return Placed(observed, positions, weights)


def _laid_out(
    template: xr.DataArray, sides: list[_Side], groups: list[list[_Side]], rows: Rows
) -> tuple[xr.DataArray, Ints]:
    """Replace the dimensions of each of `groups` by one that lists the rows' distinct labels."""
    moved = [dim for group in groups for side in group for dim in side.dims]
    kept = part_of(template, set(template.dims) - set(moved))
    coords = {name: coordinate.variable for name, coordinate in kept.coords.items()}
    sizes = dict(kept.sizes)
    index: dict[Hashable, Ints] = {}
    for side in sides:
        if side.dims[0] in sizes and (cells := side.cells) is not None:
            along = np.unravel_index(cells, [sizes[dim] for dim in side.dims])
            index |= dict(zip(side.dims, along, strict=True))
    for group in groups:
        labels = {name: values for side in group for name, values in side.coords.items()}
        dim = next(iter(labels)) if len(labels) == 1 else "station"
        codes = np.column_stack([np.unique(x, return_inverse=True)[1] for x in labels.values()])
        _, first, index[dim] = np.unique(codes, return_index=True, return_inverse=True, axis=0)
        coords |= {k: xr.Variable(dim, x[first], template[k].attrs) for k, x in labels.items()}
        sizes[dim] = len(first)
    order = sorted(sizes, key=lambda dim: (*template.dims, dim).index(dim))
    shape = [sizes[dim] for dim in order]
    blank = np.broadcast_to(np.nan, shape)
    observed = xr.DataArray(blank, coords, order, template.name, template.attrs)
    positions = np.zeros(len(rows.labels), np.intp)
    if order:
        positions += np.ravel_multi_index([index[dim] for dim in order], shape)
    repeat = pd.Series(positions).groupby(positions).cumcount().to_numpy()
    if not repeat.any():
        return observed, positions
    names = np.arange(1, repeat.max() + 2).astype(str)
    if REPEAT not in order and (given := rows.column(REPEAT)) is not None:
        names, repeat = np.unique(_as_text(given).astype(str), return_inverse=True)
        again = pd.Series(positions * len(names) + repeat).duplicated().to_numpy()
        rows.refuse(again, "a 'repeat' that its cell has not had", given, "Give it another label.")
    return with_repeats(observed, names), positions * len(names) + repeat


def _sides(rows: Rows, template: xr.DataArray, field: str) -> list[_Side]:
    """Return how the table's columns place the rows along every dimension."""
    given = {
        name: found
        for name in dict.fromkeys([*template.dims, *template.coords])
        if template[name].ndim and (found := _column(rows, template, name)) is not None
    }
    axes = [dim for dim in template.dims if dim in given]
    sides = [_along(template, dim, given[dim], rows) for dim in axes]
    numeric = [k for k in given if k not in axes and template[k].dtype.kind in "fiu"]
    if pair := placing_pair(template, numeric, axes):
        points = {each.name: _numbers(each, given[each.name], rows) for each in pair}
        corners = among_cells(pair, np.column_stack([*points.values()]), _names(rows))
        sides.append(_Side(pair[0].dims, corners, points))
    for dim in [dim for dim in template.dims if not any(dim in side.dims for side in sides)]:
        other = next((k for k in given if template[k].dims == (dim,)), None)
        if other is not None and template[other].to_index().is_unique:
            sides.append(_along(template, other, given[other], rows))
        elif (column := _column_by_content(rows, template, dim)) is not None:
            sides.append(_along(template, dim, column, rows))
        elif template.sizes[dim] == 1:
            first = np.zeros(len(rows.labels), np.intp)
            sides.append(
                _Side((dim,), [(first, np.ones(len(first)))], {dim: template[dim].values[first]})
            )
        else:
            raise ValueError(
                f"Expected a column {dim!r} to say where in {field!r} {rows.name(0)} was measured: "
                f"the runs have {describe(template[dim])}. The table's other columns are "
                f"{listing(rows.labels)}.{suggestion(dim, rows.labels)}"
            )
    return sides


def _column(rows: Rows, template: xr.DataArray, name: Hashable) -> pd.Series | None:
    """Return the column for a coordinate: its namesake, or the usual name for its kind."""
    column, coordinate = rows.column(name), template[name]
    if column is None and calendar_of(coordinate.to_numpy()):
        column = rows.column("time", "date", "datetime", "timestamp")
    for role in ("longitude", "latitude"):
        usual = rows.column(role, role[:3])
        if column is None and usual is not None and roles.find(template, role) == name:
            degrees = pd.Series(as_numbers(usual, rows), name=usual.name)
            column = degrees / roles.to_degrees(coordinate).scale
    # Rows of other fields may need a column that these leave blank.
    return None if column is None or column.isna().all() else column


def _column_by_content(rows: Rows, template: xr.DataArray, dim: Hashable) -> pd.Series | None:
    """Return the column that has most of the names along `dim`, or an index of dates."""
    labels = template[dim].to_numpy()
    others = [c for k, c in rows.labels.items() if k not in template.coords]
    if isinstance(labels[0], str):
        texts = [column for column in others if column.dtype.kind == "O"]
        hits = [np.sum(positions_among(column, labels) >= 0) for column in texts]
        if any(hits) or len(texts) == 1:
            return texts[int(np.argmax(hits))]
    index = rows.column("level_0")
    # An index of whole numbers is what is left of 0, 1, 2, ... after sorting or selecting rows.
    return index if index is not None and index.dtype.kind in "Mmf" and template.ndim == 1 else None


def _along(template: xr.DataArray, name: Hashable, column: pd.Series, rows: Rows) -> _Side:
    """Place the rows along one coordinate, by interpolation if it is a quantity."""
    axis, labels = template[name], template[name].to_numpy()
    rows.refuse(column.isna().to_numpy(), f"a value for {column.name!r}", column, "Fill it in.")
    counts = labels.dtype.kind in "iu" and (
        name not in template.coords or _IDENTIFIER.fullmatch(str(name)) or "cf_role" in axis.attrs
    )
    if calendar_of(labels) or labels.dtype.kind == "m":
        x = _times(labels, column, rows)
        grid, at = (_days(each - labels[0]) for each in (labels, x))
        axis = xr.DataArray(grid, name=name)
    elif labels.dtype.kind in "fiu" and not counts:
        grid, x = labels.astype(float), _numbers(axis, column, rows)
        at = x
    else:
        known = _as_text(pd.Series(labels))
        text = _as_text(pd.Series(as_numbers(column, rows)) if counts else column)
        if (unknown := (cells := positions_among(text, known)) < 0).any():
            hint = suggestion(text[unknown][0], known) or " Correct it, or remove the row."
            rows.refuse(unknown, f"one of {listing(labels)}", column, hint.strip())
        return _Side(template[name].dims, [(cells, np.ones(len(cells)))], {name: labels[cells]})
    if not roles.has_role(axis, "longitude", "latitude"):  # Their cells reach half a step further.
        ordered = np.unique(grid)
        slack = _ROUNDING * np.diff(ordered).min() if len(ordered) > 1 else 1e-6 * abs(grid[0])
        outside = (at < ordered[0] - slack) | (at > ordered[-1] + slack)
        ends = pd.Series(labels[[grid.argmin(), grid.argmax()]]).astype(str)
        expected = f"{column.name!r} within the simulator's range of {' to '.join(ends)}"
        rows.refuse(outside, expected, column, "Check its units, or remove the row.")
        at = at.clip(ordered[0], ordered[-1])
    (below, _), (above, share) = along_axis(axis, at, _names(rows))
    share = np.where(np.abs(share - share.round()) < _ROUNDING, share.round(), share)
    x = np.where(share == share.round(), labels[np.where(share == 1, above, below)], x)
    return _Side(template[name].dims, [(below, 1 - share), (above, share)], {name: x})


def _numbers(axis: xr.DataArray, column: pd.Series, rows: Rows) -> Floats:
    """Return a column as numbers, with a longitude in the convention of the runs."""
    rows.refuse(column.isna().to_numpy(), f"a value for {column.name!r}", column, "Fill it in.")
    if column.dtype.kind == "M":
        fix = f"The runs have {describe(axis)}: give both dates, or both numbers."
        rows.refuse(np.ones(len(column), bool), f"a number for {column.name!r}", column, fix)
    numbers = as_numbers(column, rows)
    if not roles.has_role(axis, "longitude"):
        return numbers
    scale = roles.to_degrees(axis).scale
    return roles.turned_towards(numbers * scale, roles.degrees(axis)) / scale


def _times(labels: np.ndarray, column: pd.Series, rows: Rows) -> np.ndarray:
    """Return dates in the calendar of `labels`, or durations if those are."""

    def converted(time: Any) -> Any:
        with suppress(ValueError, AttributeError, TypeError):
            if labels.dtype.kind == "m":
                bare = pd.notna(pd.to_numeric(str(time), errors="coerce"))
                return None if bare else pd.Timedelta(time)
            if isinstance(time, str) and re.match(r"\d{4}-\d\d", time):
                time = pd.to_datetime(time, format="ISO8601", utc=True)
            units = ("year", "month", "day", "hour", "minute", "second", "microsecond")
            clock = {unit: getattr(time, unit) for unit in units}
            return pd.Timestamp(**clock) if labels.dtype.kind == "M" else labels[0].replace(**clock)
        return None

    codes, distinct = pd.factorize(column)
    times = np.array([converted(time) for time in distinct], object)[codes]
    kind = "duration" if labels.dtype.kind == "m" else f"date of the {calendar_of(labels)} calendar"
    example = "'36h'" if labels.dtype.kind == "m" else "2024-01-31"
    rows.refuse(pd.isna(times), f"a {kind} for {column.name!r}", column, f"Write it as {example}.")
    return times if labels.dtype.kind == "O" else pd.Index(times.tolist()).to_numpy()


def _days(elapsed: np.ndarray) -> Floats:
    return np.asarray(elapsed, "timedelta64[us]") / np.timedelta64(1, "D")


def _as_text(column: pd.Series) -> np.ndarray:
    """Return labels as they would be typed, so that 101 is the same in a file and in an array."""
    if column.dtype.kind == "f":
        return np.array([repr(x).removesuffix(".0") for x in column.tolist()], object)
    return column.astype(str).str.strip().to_numpy(object)


def _names(rows: Rows) -> pd.Index:
    return pd.Index([f"{'line' if rows.file else 'row'} {label}" for label in rows.labels.index])


def _check_single_values(rows: Rows, template: xr.DataArray) -> None:
    """Refuse rows at another time or level than a field that has only one."""
    for name, coordinate in template.coords.items():
        column = None if coordinate.ndim else rows.column(name)
        if column is not None and (given := column.notna().to_numpy()).any():
            _along(coordinate.expand_dims(name), name, column[given], rows.take(given))
