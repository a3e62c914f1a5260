"""Whatever a simulator returns, as a netCDF file, and that file as labelled fields again."""

import dataclasses
import datetime
import io
import json
from collections.abc import Hashable, Mapping
from contextlib import suppress
from numbers import Number
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._messages import listing
from bayes_basis.data.layout import UNNAMED
from bayes_basis.io.conventions import decoded
from bayes_basis.io.netcdf import as_dataset, pick, without_supporting

_NAMES = "original_names"
"""A file's attribute: the names that netCDF refuses, by what stands for them."""
_TYPE = "pandas_type"
"""A coordinate's attribute: the type of labels that netCDF lacks."""
_RESERVED = ("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "coordinates", "dtype")


def is_nothing(result: Any) -> bool:
    """Say whether `result` is None, or a dict of nothing else."""
    if isinstance(result, dict):
        return all(part is None for part in result.values())
    return result is None


def as_netcdf(result: Any) -> bytes:
    """Return a simulator's result as a file, from which `restored` gives back its labels."""
    dataset = as_dataset(_labelled(result, "")).compute()
    stacked = [k for k in dataset.dims if isinstance(dataset.indexes.get(k), pd.MultiIndex)]
    dataset = dataset.reset_index(stacked) if stacked else dataset
    fields = {name: _values(name, array.variable) for name, array in dataset.data_vars.items()}
    if not any(field.dtype.kind in "fiub" for field in fields.values()):
        raise TypeError(f"Expected the simulator to return numbers, got {result!r:.80}.")
    coords: dict[Hashable, xr.Variable] = {}
    for name, labels in dataset.coords.items():
        coords |= _labels(name, labels.variable)
    dataset = decoded(xr.Dataset(fields, coords, dataset.attrs)).drop_encoding()

    names = {name: _legal(name) for name in (*dataset.variables, *dataset.dims)}
    names = {name: legal for name, legal in names.items() if legal != name}
    dataset = dataset.rename(names).copy()
    holders: list[Any] = [dataset, *dataset.variables.values()]
    for holder in holders:
        holder.attrs = {
            _legal(key): _attribute(value)
            for key, value in holder.attrs.items()
            if key not in _RESERVED and not str(key).startswith("_")
        }
    if names:
        dataset.attrs[_NAMES] = json.dumps({legal: str(name) for name, legal in names.items()})
    buffer = io.BytesIO()
    # On a Dask worker, `to_netcdf` would ask the scheduler for a lock that a buffer does not need.
    with xr.backends.H5NetCDFStore.open(buffer, "w", lock=False) as store:
        dataset.dump_to_store(store)
    return buffer.getvalue()


def restored(dataset: xr.Dataset) -> xr.Dataset:
    """Return the numeric fields of a run's file, named and labelled as the simulator had them."""
    dataset = without_supporting(pick(dataset, None), dataset).copy()
    if names := json.loads(dataset.attrs.pop(_NAMES, "{}")):
        held = {*dataset.variables, *dataset.dims}
        dataset = dataset.rename({k: name for k, name in names.items() if k in held and k != name})
    for name, labels in list(dataset.coords.items()):
        if str(labels.attrs.get("dtype")).startswith("timedelta64"):  # as xarray marks them
            decoder = xr.coders.CFTimedeltaCoder()
            dataset = dataset.assign_coords(
                {name: decoder.decode(labels.variable.to_base_variable())}
            )
        if _TYPE not in labels.attrs:
            continue
        attrs = dict(labels.attrs)
        kind, index = attrs.pop(_TYPE), pd.Index(labels.values)
        if kind == "date":
            index = pd.Index(pd.DatetimeIndex(index).date)
        elif kind.startswith("interval"):
            right = dataset[f"{name}_right"].values
            index = pd.IntervalIndex.from_arrays(index, right, kind.split()[1])
            dataset = dataset.drop_vars(f"{name}_right")
        elif kind.startswith("period"):
            index = pd.PeriodIndex(index, dtype=kind)
        else:
            index = index.tz_localize("UTC").astype(kind)
        dataset = dataset.assign_coords({name: (labels.dims, index, attrs)})
    return dataset


def _labelled(result: Any, prefix: str) -> xr.DataArray | xr.Dataset:
    """Label `result`. The axes of a plain array are called ``<prefix>dim_0`` and so on."""
    if isinstance(result, xr.DataArray | xr.Dataset):
        return result
    if isinstance(result, pd.Series):
        return result.to_xarray()
    if isinstance(result, pd.DataFrame):
        return _table(result)
    if (parts := _parts(result)) is None:
        values = result if hasattr(result, "shape") else np.asarray(result)
        return xr.DataArray(values, dims=[f"{prefix}dim_{k}" for k in range(np.ndim(values))])
    fields = []
    for key, part in parts:
        if not is_nothing(part):
            name = _text(key)
            labelled = _labelled(part, f"{prefix}{name}_")
            if isinstance(labelled, xr.Dataset):
                fields += [(f"{name}_{_text(k)}", array) for k, array in labelled.items()]
            else:
                fields.append((name, labelled))
    if len(dict(fields)) < len(fields):
        raise ValueError(f"Expected a name for each field, got {listing(k for k, _ in fields)}.")
    return xr.Dataset(dict(fields))


def _parts(result: Any) -> list[tuple[Any, Any]] | None:
    """Return the named parts of a result that holds several fields, or None if it is one array."""
    if isinstance(result, Mapping):
        return list(result.items())
    if dataclasses.is_dataclass(result):
        return [(field.name, getattr(result, field.name)) for field in dataclasses.fields(result)]
    if hasattr(result, "_asdict"):
        return list(result._asdict().items())
    if isinstance(result, np.ndarray) and result.dtype.names:
        return [(name, result[name]) for name in result.dtype.names]
    if not isinstance(result, tuple | list):
        return None
    if isinstance(result, list) or all(isinstance(part, Number) for part in result):
        with suppress(ValueError, TypeError):
            np.asarray(result)
            return None
    names = [getattr(part, "name", None) for part in result]
    return [
        (f"{UNNAMED}_{i}" if name is None or names.count(name) > 1 else name, part)
        for i, (name, part) in enumerate(zip(names, result, strict=True))
    ]


def _table(table: pd.DataFrame) -> xr.Dataset:
    """Make a field of each column, but a coordinate of text or dates that tell the rows apart."""
    table = table.set_axis([_text(name) for name in table.columns], axis=1).infer_objects()
    labels = [
        name
        for name, column in table.select_dtypes(exclude=["number", "bool"]).items()
        if len(column) > 1 and column.is_unique and column.notna().all()
    ]
    return table.to_xarray().set_coords(labels)


def _text(name: Any) -> str:
    return "_".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _legal(name: Hashable) -> str:
    text = str(name)
    if text.strip(".") and text.isprintable() and "/" not in text:
        return text
    return f"x{quote(text, safe='')}"


def _values(name: Hashable, field: xr.Variable) -> xr.Variable:
    """Return a field in a type that netCDF has."""
    values, attrs = field.to_numpy(), field.attrs
    if values.dtype.kind == "O":
        present = values[~pd.isna(values)]
        if all(isinstance(x, Number | np.bool_) for x in present):
            values = np.where(pd.isna(values), np.nan, values).astype(float)
        elif all(isinstance(x, datetime.timedelta) for x in present):
            values = values.astype("timedelta64[us]")
        elif all(
            isinstance(x, str | bytes | PurePath | pd.Period | pd.Interval)
            or hasattr(x, "timetuple")
            for x in present
        ):
            values = np.vectorize(str, otypes=[str])(values)
    if values.dtype.kind == "m":  # xarray would choose the unit anew for each run.
        values, attrs = values / np.timedelta64(1, "s"), {**attrs, "units": "s"}
    if values.dtype.kind in "OcV":
        raise TypeError(f"Expected real numbers or text in {name!r}, got {values!r:.80}.")
    if values.dtype.kind == "f" and values.itemsize not in (4, 8):
        values = values.astype(float)
    return xr.Variable(field.dims, values, attrs)


def _labels(name: Hashable, labels: xr.Variable) -> dict[Hashable, xr.Variable]:
    """Return the variables that stand for a coordinate in a file."""
    if isinstance(labels.dtype, np.dtype) and labels.dtype.kind != "O":
        return {name: labels}
    index = pd.Index(list(np.asarray(labels.data, object).flat), tupleize_cols=False)

    def variable(values: Any, kind: str | None = None) -> xr.Variable:
        noted = {_TYPE: kind} if kind and labels.ndim == 1 else {}
        return xr.Variable(
            labels.dims, np.asarray(values).reshape(labels.shape), labels.attrs | noted
        )

    if isinstance(index, pd.IntervalIndex) and not hasattr(index.left.dtype, "tz"):
        left = variable(index.left, f"interval {index.closed}")
        return {name: left, f"{name}_right": variable(index.right)}
    if isinstance(index, pd.PeriodIndex):
        return {name: variable(index.to_timestamp(), str(index.dtype))}
    if isinstance(index, pd.DatetimeIndex) and index.tz:
        kind = f"datetime64[{index.unit}, UTC]"
        with suppress(TypeError):  # Not every zone can be found again by its name.
            kind = str(pd.DatetimeTZDtype.construct_from_string(str(index.dtype)))
        return {name: variable(index.tz_convert(None), kind)}
    if index.inferred_type == "date":
        return {name: variable(pd.to_datetime(index), "date")}
    if index.dtype.kind != "O" or all(hasattr(label, "calendar") for label in index):
        return {name: variable(index)}
    return {name: variable([str(label) for label in index])}


def _attribute(value: Any) -> Any:
    """Keep numbers as numbers, and anything else as text."""
    with suppress(ValueError, TypeError):
        numbers = np.asarray(value)
        if numbers.dtype.char in "bBhHiIlLqQfd" and numbers.ndim < 2 and 0 < numbers.size < 1000:
            return numbers[()]
    return str(value).replace("\0", "").encode(errors="replace").decode()
