"""Reading pandas' labels as xarray's, although an index or the columns may have no name."""

import itertools
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._messages import listing
from bayes_basis.labels.axes import match_labels

_NAMELESS = re.compile(r"index|columns|level_\d+|dim_\d+")


def from_pandas(values: Any) -> Any:
    """Return a Series or DataFrame as a DataArray with its labels, and anything else as it is."""
    if not isinstance(values, pd.Series | pd.DataFrame):
        return values
    attrs = values.attrs
    if any(isinstance(axis, pd.MultiIndex) for axis in values.axes):
        if isinstance(values, pd.DataFrame):
            values = values.stack(list(range(values.columns.nlevels)), future_stack=True)
        return values.astype(float).to_xarray().assign_attrs(attrs)
    axes = zip(values.axes, ("index", "columns"), strict=False)
    coords = [(default if a.name is None else a.name, _labels(a)) for a, default in axes]
    if len(coords) == 2 and coords[0][0] == coords[1][0]:
        coords[1] = "columns", coords[1][1]
    name = values.name if isinstance(values, pd.Series) else None
    numbers = values.to_numpy(dtype=float, na_value=np.nan)
    return xr.DataArray(numbers, coords, name=name if isinstance(name, str) else None, attrs=attrs)


def _labels(axis: pd.Index) -> Any:
    """Times in a zone become UTC, which is what a simulator's times are in."""
    zoned = isinstance(axis, pd.DatetimeIndex) and axis.tz is not None
    return (axis.tz_convert(None) if zoned else axis).to_numpy()


def only_counts(labels: Any) -> bool:
    """Say whether labels are 0, 1, 2, ..., which pandas gives to whatever has none."""
    labels = np.asarray(labels)
    return labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(labels.size))


def named_like(array: xr.DataArray, template: xr.DataArray, what: str) -> xr.DataArray:
    """Give the nameless dimensions of `array` the names of those of `template` that they label."""
    free = [dim for dim in template.dims if dim not in array.dims]
    other = [dim for dim in array.dims if dim not in template.dims]
    if len(free) == len(other) == 1 and _is_nameless(free[0], template):
        return array.rename({other[0]: free[0]})
    nameless = [dim for dim in other if _is_nameless(dim, array)]
    for dim in sorted(nameless, key=lambda dim: not only_counts(array[dim])):
        if array.sizes[dim] == 1 and len(nameless) > len(free):
            array = array.squeeze(dim, drop=True)
            nameless.remove(dim)
    if len(free) == 1 and len(nameless) == 2:  # A table of patterns, which are its other axis.
        nameless = [max(nameless[::-1], key=lambda dim: _fit(array[dim], template, free[0]))]
    if not nameless or len(nameless) > len(free):
        return array
    choices = list(itertools.permutations(free, len(nameless)))
    fits = {(a, b): _fit(array[a], template, b) for a in nameless for b in free}
    scores = [np.prod([fits[pair] for pair in zip(nameless, c, strict=True)]) for c in choices]
    if len(nameless) < len(other) and not max(scores):
        return array
    best = [choice for choice, score in zip(choices, scores, strict=True) if score == max(scores)]
    unlabelled = len(nameless) == len(free) and (
        all(only_counts(array[dim]) for dim in nameless) or not template.coords.keys() & set(free)
    )
    if len(best) > 1 and not unlabelled:
        raise ValueError(
            f"Expected the labels of {what} to show which of the dimensions {listing(free)} they "
            "belong to. Name them with .rename_axis(...)."
        )
    names = dict(zip(nameless, best[0], strict=True))
    counting = [a for a, b in names.items() if only_counts(array[a]) and fits[a, b] < 1]
    return array.drop_vars(counting).rename(names)


def is_nameless(dim: Hashable) -> bool:
    """Say whether `dim` is a name that pandas or xarray makes up."""
    return bool(_NAMELESS.fullmatch(str(dim)))


def lists_names(template: xr.DataArray) -> bool:
    """Say whether a field is only a list of named scalars, as a row of a DataFrame is."""
    dims = template.dims
    return len(dims) == 1 and is_nameless(dims[0]) and isinstance(template[dims[0]].values[0], str)


def _is_nameless(dim: Hashable, array: xr.DataArray) -> bool:
    return dim in array.coords and is_nameless(dim)


def _fit(labels: xr.DataArray, template: xr.DataArray, dim: Hashable) -> float:
    """The share of `labels` that `dim` has, or a little if only their lengths agree."""
    by_length = 1e-6 * (labels.size == template.sizes[dim])
    if dim not in template.coords:
        return by_length
    try:
        share = float(np.sum(match_labels(labels, template[dim], "") >= 0) / labels.size)
    except ValueError:
        share = 0.0
    return by_length if only_counts(labels) and share < 1 else share
