"""How the containers and labels of Python, pandas and xarray are taken apart and put together."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import cftime
import numpy as np
import pandas as pd
import xarray as xr


class Form(NamedTuple):
    """A type, its parts as a list, and the function that takes those parts as arguments."""

    kind: Any
    parts: Callable[[Any], Any]
    build: Callable[..., Any]


class Note(NamedTuple):
    """An attribute's value, which is kept as text if it can be kept in no other way."""

    value: Any


def notes(attrs: Mapping[Any, Any]) -> dict[Any, Note]:
    """Mark each of `attrs` as a `Note`."""
    return {key: Note(value) for key, value in attrs.items()}


def _coordinates(labelled: xr.DataArray | xr.Dataset) -> dict[Any, Any]:
    """Return each coordinate as a variable, or as the MultiIndex that holds its levels too."""
    indexes = labelled.indexes
    stacked = {d: indexes[d] for d in labelled.dims if isinstance(indexes.get(d), pd.MultiIndex)}
    levels = {name for index in stacked.values() for name in index.names}
    return {k: stacked.get(k, c.variable) for k, c in labelled.coords.items() if k not in levels}


def _values(variable: xr.Variable) -> Any:
    """Return the values, as an index where their type is one of pandas's own."""
    return variable.values if isinstance(variable.dtype, np.dtype) else pd.Index(variable.data)


def _labelled(unlabelled: Any, coordinates: Mapping[Any, Any]) -> Any:
    for name, labels in coordinates.items():
        stacked = isinstance(labels, pd.MultiIndex)
        new = xr.Coordinates.from_pandas_multiindex(labels, name) if stacked else {name: labels}
        unlabelled = unlabelled.assign_coords(new)
    return unlabelled


def _table(index: pd.Index, names: pd.Index, *columns: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)))
    return table.set_axis(index).set_axis(names, axis=1)


_CLOCK = ("year", "month", "day", "hour", "minute", "second", "microsecond")
_CALENDARS: dict[str, Any] = {
    "standard": cftime.DatetimeGregorian,
    "proleptic_gregorian": cftime.DatetimeProlepticGregorian,
    "julian": cftime.DatetimeJulian,
    "noleap": cftime.DatetimeNoLeap,
    "all_leap": cftime.DatetimeAllLeap,
    "360_day": cftime.Datetime360Day,
}

# The names are part of the format. The first type that fits is used, so subclasses come first.
FORMS = {
    "tuple": Form(tuple, list, lambda *items: items),
    "list": Form(list, list, lambda *items: list(items)),
    "bytes": Form(bytes, lambda value: [value.hex()], bytes.fromhex),
    "NA": Form(type(pd.NA), lambda _: [], lambda: pd.NA),
    "NaT": Form(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "Timestamp": Form(pd.Timestamp, lambda time: [time.isoformat()], pd.Timestamp),
    "Timedelta": Form(pd.Timedelta, lambda span: [span.to_timedelta64()], pd.Timedelta),
    "Period": Form(pd.Period, lambda period: [str(period), period.freqstr], pd.Period),
    "Interval": Form(pd.Interval, lambda x: [x.left, x.right, x.closed], pd.Interval),
    "datetime": Form(datetime.datetime, lambda t: [t.isoformat()], datetime.datetime.fromisoformat),
    "date": Form(datetime.date, lambda day: [day.isoformat()], datetime.date.fromisoformat),
    "timedelta": Form(
        datetime.timedelta, lambda t: [t.days, t.seconds, t.microseconds], datetime.timedelta
    ),
    "cftime": Form(
        cftime.datetime,
        lambda time: [time.calendar, time.has_year_zero, *(getattr(time, k) for k in _CLOCK)],
        lambda calendar, zero, *clock: _CALENDARS[calendar](*clock, has_year_zero=zero),
    ),
    "RangeIndex": Form(
        pd.RangeIndex,
        lambda index: [index.name, index.start, index.stop, index.step],
        lambda name, *ends: pd.RangeIndex(*ends, name=name),
    ),
    "MultiIndex": Form(
        pd.MultiIndex,
        lambda index: [index.get_level_values(level) for level in range(index.nlevels)],
        lambda *levels: pd.MultiIndex.from_arrays(levels),
    ),
    "Index": Form(
        pd.Index,
        lambda index: [index.to_numpy(), str(index.dtype), index.name],
        lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
    ),
    "Series": Form(
        pd.Series,
        lambda series: [pd.Index(series), series.index],
        lambda values, index: pd.Series(values, index),
    ),
    "DataFrame": Form(
        pd.DataFrame,
        lambda table: [table.index, table.columns, *(pd.Index(c) for _, c in table.items())],
        _table,
    ),
    "Variable": Form(xr.Variable, lambda v: [v.dims, _values(v), notes(v.attrs)], xr.Variable),
    "DataArray": Form(
        xr.DataArray,
        lambda array: [array.variable, array.name, _coordinates(array)],
        lambda v, name, coords: _labelled(
            xr.DataArray(v.data, None, v.dims, name, v.attrs), coords
        ),
    ),
    "Dataset": Form(
        xr.Dataset,
        lambda d: [{k: a.variable for k, a in d.items()}, notes(d.attrs), _coordinates(d)],
        lambda variables, attrs, coords: _labelled(xr.Dataset(variables, attrs=attrs), coords),
    ),
    "dict": Form(
        Mapping,
        lambda mapping: [part for item in mapping.items() for part in item],
        lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    ),
    "scalar": Form(np.generic, lambda value: [np.asarray(value)], lambda array: array[()]),
}
