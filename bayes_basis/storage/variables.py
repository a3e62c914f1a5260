"""Arrays, tables and labelled fields as netCDF variables that xarray decodes."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis.storage.groups import Variable

_TIME_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
_DESCRIPTIONS = ("long_name", "standard_name", "units")


def is_numeric(array: np.ndarray) -> bool:
    """Say whether a netCDF variable holds the array bit for bit."""
    dtype = array.dtype
    return dtype.kind in "fiubMm" and dtype != np.float16 and dtype.itemsize <= 8


def is_constant(array: np.ndarray) -> bool:
    """Say whether the array is one value that has been broadcast."""
    return array.size > 1 and not any(array.strides)


def as_text(value: Any) -> str:
    """Return `value` as text that netCDF takes."""
    return str(value).encode(errors="backslashreplace").decode().replace("\0", " ")


def descriptions(attrs: Mapping[Hashable, Any]) -> dict[str, str]:
    """Return those attributes that describe values, and would not make a reader decode them."""
    found = {key: as_text(attrs[key]) for key in _DESCRIPTIONS if key in attrs}
    return {key: text for key, text in found.items() if "since" not in text}


def variable_of(
    name: Hashable, dims: Sequence[Hashable], array: np.ndarray, attrs: Mapping[Hashable, Any]
) -> Variable:
    """Return `array` as a variable. Booleans and times become integers, and other labels text."""
    described, first = descriptions(attrs), array.flat[0]
    if is_numeric(array):
        values = array.astype(array.dtype.newbyteorder("="), copy=False)
        if values.dtype.kind in "bMm":
            values, described = values.view(f"i{values.itemsize}"), _encoding(values.dtype)
    elif all(isinstance(each, cftime.datetime) for each in array.flat) and first.calendar:
        described = {"units": "microseconds since 2000-01-01", "calendar": first.calendar}
        values = np.asarray(cftime.date2num(array, described["units"]))
    else:
        values = np.array([*map(as_text, array.flat)], object).reshape(array.shape)
    return Variable(name, dims, array.shape, values, described)


def _encoding(dtype: np.dtype) -> dict[str, str]:
    """Return the attributes by which xarray knows a type that is stored as integers."""
    if dtype.kind == "b":
        return {"dtype": "bool"}
    unit, multiple = np.datetime_data(dtype.str)
    if unit not in _TIME_UNITS or multiple != 1:
        return {}
    if dtype.kind == "m":
        return {"units": _TIME_UNITS[unit]} | ({"dtype": dtype.name} if "s" in unit else {})
    return {"units": f"{_TIME_UNITS[unit]} since 1970-01-01", "calendar": "proleptic_gregorian"}


def variables_in(
    labelled: xr.DataArray | xr.Dataset | pd.DataFrame | pd.Series, rows: str = "row"
) -> Iterator[Variable]:
    """Yield the coordinates and the values. `rows` names a table's index, if that has no name."""
    parts: list[tuple[Hashable, Any, bool]]
    if isinstance(labelled, pd.DataFrame | pd.Series):
        table = pd.DataFrame(labelled)
        dims = [table.index.name or rows]
        parts = [(dims[0], (dims, table.index.to_numpy(), {}), True)]
        parts += [(name, (dims, column.to_numpy(), {}), False) for name, column in table.items()]
    else:
        arrays: Any = labelled
        if isinstance(labelled, xr.DataArray):
            arrays = {labelled.name or "values": labelled}
        parts = [(name, (c.dims, c.values, c.attrs), True) for name, c in labelled.coords.items()]
        parts += [(name, (a.dims, a.values, a.attrs), False) for name, a in arrays.items()]
    for name, (dims, array, attrs), is_coordinate in parts:
        if array.size and not is_constant(array):
            variable = variable_of(name, dims, array, attrs)
            variable.is_coordinate = is_coordinate
            yield variable
