"""Matching one labelled array to the cells of another."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayes_basis._types import Floats, Ints

# Numbers match if they differ by float32 rounding, and by much less than the grid's spacing.
_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_SHARE_OF_SPACING = 0.25


def align_to(
    array: xr.DataArray, template: xr.DataArray, what: str, *, keep: Iterable[Hashable] = ()
) -> xr.DataArray:
    """Put `array` on the dimensions and labels of `template`.

    Parameters
    ----------
    array
        May be transposed or reordered, and hold fewer or more labels than `template`.
        Dimensions that have no coordinate are matched by position.
    template
        The field to match. Its values are not used.
    what
        Names `array` in error messages.
    keep
        Dimensions of `array` that are not the field's. They come first in the result.

    Returns
    -------
    xarray.DataArray
        Floats, with NaN at the labels that `array` lacks.
    """
    kept: list[Hashable] = [keep] if isinstance(keep, str) else list(keep)
    array = _with_dims_of(array, template, kept, what).transpose(*kept, *template.dims)
    values = np.asarray(array.values, dtype=float)
    for axis, dim in enumerate(template.dims, start=len(kept)):
        source = _sources(array, template, dim, what)
        if not np.array_equal(source, np.arange(values.shape[axis])):
            values = values.take(source, axis=axis)
            np.moveaxis(values, axis, 0)[source < 0] = np.nan
    _check_auxiliary_coordinates(array, template, what)
    coords = {dim: array[dim].variable for dim in kept if dim in array.coords}
    aligned = xr.DataArray(
        values, dims=array.dims, coords=template.coords, name=array.name, attrs=array.attrs
    )
    return aligned.assign_coords(coords)


def _with_dims_of(
    array: xr.DataArray, template: xr.DataArray, kept: list[Hashable], what: str
) -> xr.DataArray:
    """Drop or add dimensions of length one until `array` has those of `template`."""
    given = array.dims
    for dim in given:
        if dim in template.dims or dim in kept:
            continue
        if array.sizes[dim] == 1:
            array = array.squeeze(dim, drop=True)
        elif dim in array.coords and dim in template.coords and template[dim].ndim == 0:
            label = template[dim].values.reshape(1)
            array = array.isel({dim: _match(array[dim].values, label, dim, what)[0]}, drop=True)
    for dim in template.dims:
        labelled = dim in array.coords and array[dim].ndim == 0 and dim in template.coords
        if dim not in array.dims and (labelled or template.sizes[dim] == 1):
            array = array.expand_dims([dim])
    if set(array.dims) != {*kept, *template.dims}:
        raise ValueError(
            f"Expected {what} to have the dimensions {(*kept, *template.dims)}, got {given}. "
            "Rename, select or average dimensions so that they are those of one run's output."
        )
    return array


def _sources(array: xr.DataArray, template: xr.DataArray, dim: Hashable, what: str) -> Ints:
    """For each position of `template` along `dim`, the position in `array`, or -1."""
    if dim in array.coords and dim in template.coords:
        return _match(array[dim].values, template[dim].values, dim, what)
    if array.sizes[dim] != template.sizes[dim]:
        raise ValueError(
            f"Expected {what} to have {template.sizes[dim]} values along {dim!r}, got "
            f"{array.sizes[dim]}. To match them by label, give {dim!r} a coordinate on both sides."
        )
    return np.arange(template.sizes[dim])


def _match(given: NDArray, wanted: NDArray, dim: Hashable, what: str) -> Ints:
    """For each wanted label, its position among the given ones, or -1."""
    if given.dtype == wanted.dtype != object and np.array_equal(given, wanted):
        return np.arange(len(wanted))
    comparison = (
        f"along {dim!r}, the simulator has {_describe(wanted)} and {what} {_describe(given)}"
    )
    have, want = _comparable(given), _comparable(wanted)
    if have.equals(want):
        return np.arange(len(wanted))
    if not have.is_unique:
        raise ValueError(
            f"Expected each label of {what} along {dim!r} once, got "
            f"{given[have.duplicated()][0]} again. Drop or average the repeats."
        )
    if have.dtype == want.dtype == float and len(have):
        source = _nearest(have.to_numpy(), want.to_numpy())
    else:
        source = have.get_indexer(want)
    if (source < 0).all():
        raise ValueError(
            f"No label of {what} matches: {comparison}. Check the units and conventions of "
            f"{dim!r}, or interpolate onto the simulator's grid."
        )
    if not (_are_identifiers(given) and _are_identifiers(wanted)) and _is_another_grid(
        have, want, source
    ):
        raise ValueError(
            f"Expected {what} on the simulator's grid, but {comparison}. Convert the "
            "coordinate, or interpolate onto the simulator's grid."
        )
    if _wraps_around(have, want, source, dim):
        raise ValueError(
            f"Expected one convention for longitude, but {comparison}. Shift {dim!r} by 360 "
            "degrees where they differ."
        )
    return source


def _comparable(labels: NDArray) -> pd.Index:
    """Labels in a form that is the same for all widths of number, and all kinds of date."""
    if labels.dtype.kind in "iuf":
        return pd.Index(labels.astype(float))
    if labels.dtype.kind == "M":
        return pd.Index(labels.astype("datetime64[us]"))
    if labels.dtype.kind == "S":
        return pd.Index(labels.astype(str))
    if labels.size and hasattr(labels[0], "calendar"):
        dates = [date.isoformat() for date in labels]
        try:
            return pd.Index(np.array(dates, dtype="datetime64[us]"))
        except ValueError:  # 30 February, in a 360-day calendar
            return pd.Index(dates)
    return pd.Index(labels)


def _nearest(have: Floats, want: Floats) -> Ints:
    gaps = np.concatenate([np.diff(np.unique(have)), np.diff(np.unique(want))])
    tolerance = min(_ROUNDING * np.abs(want).max(), _SHARE_OF_SPACING * gaps.min(initial=np.inf))
    if (have == have.round()).all() and (want == want.round()).all():
        tolerance = min(tolerance, 0.5)  # Whole numbers may be identifiers.
    order = np.argsort(have)
    found = pd.Index(have[order]).get_indexer(pd.Index(want), "nearest", tolerance=tolerance)
    return np.where(found < 0, -1, order[found])


def _are_identifiers(labels: NDArray) -> bool:
    """Whether labels are unevenly spaced integers, such as the numbers of stations."""
    return labels.dtype.kind in "iu" and len(np.unique(np.diff(np.sort(labels)))) > 1


def _is_another_grid(have: pd.Index, want: pd.Index, source: Ints) -> bool:
    """Whether both sides have unmatched labels within the range that they share."""
    if have.dtype != want.dtype or have.dtype.kind not in "fMm":
        return False
    low, high = max(have.min(), want.min()), min(have.max(), want.max())
    unmatched = have.delete(source[source >= 0]), want[source < 0]
    return all(((labels >= low) & (labels <= high)).any() for labels in unmatched)


def _wraps_around(have: pd.Index, want: pd.Index, source: Ints, dim: Hashable) -> bool:
    """Whether unmatched longitudes would match after a whole turn."""
    if not (str(dim).lower().startswith("lon") and have.dtype == want.dtype == float):
        return False
    unmatched = have.delete(source[source >= 0]), want[source < 0]
    return bool(np.isin(*(np.round(labels.to_numpy() % 360, 3) for labels in unmatched)).any())


def _check_auxiliary_coordinates(array: xr.DataArray, template: xr.DataArray, what: str) -> None:
    """Cells that were matched by position must not be known to lie in different places."""
    for name, wanted in template.coords.items():
        if name not in array.coords or not wanted.dims or {*array[name].dims} != {*wanted.dims}:
            continue
        if any(dim in array.coords and dim in template.coords for dim in wanted.dims):
            continue
        have, want = array[name].transpose(*wanted.dims).values, wanted.values
        if have.dtype.kind in "iuf" and want.dtype.kind in "iuf":
            differs = (np.abs(have - want.astype(float)) > 1e-4 * np.nanmax(np.abs(want))).any()
        else:
            differs = not _comparable(have.ravel()).equals(_comparable(want.ravel()))
        if differs:
            raise ValueError(
                f"Expected {what} to have the simulator's coordinate {name!r}, but its values "
                f"differ. Give {wanted.dims} labels on both sides, or put the cells in one order."
            )


def _describe(labels: NDArray) -> str:
    shown = [*labels[:3], "...", labels[-1]] if len(labels) > 4 else labels
    return f"{len(labels)} labels ({', '.join(map(str, shown))})"
