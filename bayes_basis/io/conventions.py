"""The values that a variable's CF attributes stand for: unpacked, and NaN where there is none."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

_RANGE = ("valid_range", "valid_min", "valid_max")


def decoded(dataset: xr.Dataset) -> xr.Dataset:
    """Apply each field's scale, offset, fill value and valid range, and drop those attributes.

    A field that names no fill value has netCDF's default one. What xarray has already applied is
    not applied again, what is on disk stays there, and `dataset` is left as it was.
    """
    dataset = xr.decode_cf(
        dataset.copy(),
        concat_characters=False,
        decode_times=False,
        decode_coords=False,
        decode_timedelta=False,
    )
    fields = {k: v.variable for k, v in dataset.data_vars.items() if v.dtype.kind in "fiu"}
    return dataset.assign({name: _masked(field) for name, field in fields.items()})


def _masked(field: xr.Variable) -> xr.Variable:
    """Return an unpacked field with NaN for the default fill and outside its valid range."""
    low, high = _valid_range(field)
    mask = partial(_mask, low, high, _default_fill(field))
    dtype = np.promote_types(field.dtype, np.float32)
    data: Any
    if field.chunks:
        data = field.data.astype(dtype).map_blocks(mask, dtype=dtype)
    elif field.dtype.kind == "f":
        data = indexing.LazilyIndexedArray(_OnReading(field, mask))
    else:  # Whole numbers stay whole unless one is missing.
        data = mask(field.values)
    attrs = {key: value for key, value in field.attrs.items() if key not in _RANGE}
    return xr.Variable(field.dims, data, attrs, field.encoding)


def _mask(low: Any, high: Any, fill: Any, values: Any) -> Any:
    missing = values == fill
    if low > -np.inf or high < np.inf:
        missing = missing | (values < low) | (values > high)
    if not missing.any():
        return values
    return np.where(missing, np.nan, values.astype(np.promote_types(values.dtype, np.float32)))


def _valid_range(field: xr.Variable) -> Any:
    """Return the least and greatest valid values, on the scale of the unpacked field."""
    given = np.ravel(field.attrs.get("valid_range", ()))
    ends = given if len(given) == 2 else [field.attrs.get(key, ()) for key in _RANGE[1:]]
    whole = np.dtype(field.encoding.get("dtype", field.dtype)).kind != "f"
    limits = [-np.inf, np.inf]
    for side, end in enumerate(np.ravel(end) for end in ends):
        if end.dtype.kind not in "fiu" or end.size != 1:
            continue
        if not whole and end.dtype.kind != "f" and end.itemsize <= 2:
            continue  # Left over from packed values, whose scale and offset are gone.
        if whole and end.dtype.kind == "f":  # It is not of the stored type, so it is not packed.
            limits[side] = end[0]
        else:
            reverses = bool(field.encoding.get("scale_factor", 1) < 0)
            limits[side ^ reverses] = _unpacked(end, field)
    return limits


def _default_fill(field: xr.Variable) -> Any:
    """Return what the netCDF library leaves where nothing was written. Any byte may be data."""
    from netCDF4 import default_fillvals

    stored = np.dtype(field.encoding.get("dtype", field.dtype))
    fill = default_fillvals.get(stored.str[1:])
    named = field.encoding.get("_FillValue") is not None or "_Unsigned" in field.encoding
    if named or fill is None or stored.itemsize == 1 or stored.kind not in "fiu":
        return np.nan
    return _unpacked(np.array([fill], stored), field)


def _unpacked(number: Any, field: xr.Variable) -> Any:
    """Unpack one stored number as xarray unpacked the field, so that the two compare exactly."""
    if field.encoding.get("_Unsigned") == "true" and number.dtype.kind == "i":
        number = number.astype(f"u{np.dtype(field.encoding['dtype']).itemsize}")
    if field.dtype.kind != "f":
        return number[0]
    with np.errstate(over="ignore"):
        number = number.astype(field.dtype)
        number *= field.encoding.get("scale_factor", 1)
        number += field.encoding.get("add_offset", 0)
    return number[0]


class _OnReading(xr.backends.BackendArray):
    """A function of each value of a field, applied to the part that is asked for."""

    def __init__(self, field: xr.Variable, function: Callable[[Any], Any]) -> None:
        self.field, self.function = field, function
        self.shape, self.dtype = field.shape, field.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: Any) -> Any:
        return np.asarray(self.function(self.field[key].values))
