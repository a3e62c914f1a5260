"""Matching the labels of one coordinate."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayes_basis._types import Floats, Ints
from bayes_basis.labels.dates import calendar_of, date_keys, in_calendar_of
from bayes_basis.labels.roles import has_role, to_degrees, turned_towards, unwrapped
from bayes_basis.labels.units import conversion, units_of

ROUNDING = 4 * float(np.finfo(np.float32).eps)
"""Numbers match if they differ by this share, and by much less than the grid's spacing."""

_SHARE_OF_SPACING = 0.25


def identical(given: xr.DataArray, wanted: xr.DataArray) -> bool:
    """Say whether two coordinates have the same labels and units as they stand."""
    if units_of(given) != units_of(wanted) or given.dims != wanted.dims:
        return False
    have, want = given.to_numpy(), wanted.to_numpy()
    if have.dtype != want.dtype or calendar_of(have) != calendar_of(want):
        return False
    return np.array_equal(have, want, equal_nan=have.dtype.kind in "fMm")


def comparable(given: xr.DataArray, wanted: xr.DataArray, what: str) -> tuple[pd.Index, pd.Index]:
    """Return both coordinates, flattened, in one unit and one form. Angles are in degrees."""
    have, want = given.to_numpy().ravel(), wanted.to_numpy().ravel()
    if calendar_of(have) and calendar_of(want) and object in (have.dtype, want.dtype):
        return date_keys(have, want)
    if have.dtype.kind not in "iuf" or want.dtype.kind not in "iuf":
        return _plain(have), _plain(want)
    have, want = have.astype(float), want.astype(float)
    if any(has_role(each, "longitude", "latitude") for each in (given, wanted)):
        have, want = _in_degrees(have, given, wanted), _in_degrees(want, wanted, given)
    else:
        have = conversion(given, wanted, f"the coordinate {wanted.name!r} of {what}")(have)
    return pd.Index(have), pd.Index(want)


def _in_degrees(values: Floats, own: xr.DataArray, other: xr.DataArray) -> Floats:
    """An angle that states no units has the other's, unless it is too large for radians."""
    return to_degrees(own if units_of(own) or (np.abs(values) > 7).any() else other)(values)


def is_longitude(*coordinates: xr.DataArray) -> bool:
    """Say whether coordinates that are being compared come round again after 360 degrees."""
    numbers = all(each.dtype.kind in "iuf" for each in coordinates)
    return numbers and any(has_role(each, "longitude") for each in coordinates)


def match_labels(given: xr.DataArray, wanted: xr.DataArray, what: str) -> Ints:
    """For each wanted label, its position among the given ones, or -1."""
    if identical(given, wanted):
        return np.arange(wanted.size)
    have, want = comparable(given, wanted, what)
    if have.equals(want):
        return np.arange(wanted.size)
    if not have.is_unique:
        raise ValueError(
            f"Expected each label of {what} along {wanted.name!r} once, got "
            f"{given.to_numpy()[have.duplicated()][0]} again. Drop or average the repeats."
        )
    if have.dtype == want.dtype == float and len(have):
        size = np.abs(want).max()
        if is_longitude(given, wanted):
            have, want, size = *_on_one_turn(have.to_numpy(), want.to_numpy()), 360.0
        source = _nearest(have.to_numpy(), want.to_numpy(), size)
    else:
        source = have.get_indexer(want)
    if (source < 0).all():
        raise ValueError(f"No label of {what} matches: {_comparison(given, wanted, what)}")
    if _is_another_grid(given.to_numpy().ravel(), wanted.to_numpy().ravel(), have, want, source):
        raise ValueError(
            f"Expected {what} on the simulator's grid, but {_comparison(given, wanted, what)}"
        )
    return source


def _plain(labels: NDArray) -> pd.Index:
    kinds = {"M": "datetime64[us]", "m": "timedelta64[ns]", "S": str}
    return pd.Index(labels.astype(kinds.get(labels.dtype.kind, labels.dtype)))  # type: ignore[call-overload]


def _on_one_turn(have: Floats, want: Floats) -> tuple[pd.Index, pd.Index]:
    """Longitudes in one convention. A meridian that is given twice stays apart from itself."""
    want = unwrapped(want)
    turned = turned_towards(have, want)
    return pd.Index(turned + 720 * pd.Index(turned.round(6)).duplicated()), pd.Index(want)


def _nearest(have: Floats, want: Floats, size: float) -> Ints:
    gaps = np.concatenate([np.diff(np.unique(have)), np.diff(np.unique(want))])
    tolerance = min(ROUNDING * size, _SHARE_OF_SPACING * gaps.min(initial=np.inf))
    if (have == have.round()).all() and (want == want.round()).all():
        tolerance = min(tolerance, 0.5)  # Whole numbers may be identifiers.
    order = np.argsort(have)
    found = pd.Index(have[order]).get_indexer(pd.Index(want), "nearest", tolerance=tolerance)
    return np.where(found < 0, -1, order[found])


def _are_identifiers(labels: NDArray) -> bool:
    """Whether labels are unevenly spaced integers, such as the numbers of stations."""
    return labels.dtype.kind in "iu" and len(np.unique(np.diff(np.sort(labels)))) > 1


def _is_another_grid(
    given: NDArray, wanted: NDArray, have: pd.Index, want: pd.Index, source: Ints
) -> bool:
    """Whether both sides have unmatched labels within the range that they share."""
    if have.dtype != want.dtype or have.dtype.kind not in "ifMm":
        return False
    if _are_identifiers(given) and _are_identifiers(wanted):
        return False
    spare, lacking = ~np.isin(np.arange(len(have)), source), source < 0
    if calendar_of(given) != calendar_of(wanted):
        spare, lacking = (
            spare & in_calendar_of(given, wanted),
            lacking & in_calendar_of(wanted, given),
        )
    low, high = max(have.min(), want.min()), min(have.max(), want.max())
    return all(((each >= low) & (each <= high)).any() for each in (have[spare], want[lacking]))


def _comparison(given: xr.DataArray, wanted: xr.DataArray, what: str) -> str:
    text = (
        f"along {wanted.name!r}, the simulator has {describe(wanted)} and {what} {describe(given)}."
    )
    have, want = calendar_of(given.to_numpy()), calendar_of(wanted.to_numpy())
    if have and want and have != want:
        return (
            f"{text} Their calendars differ ({want!r} and {have!r}), so it is ambiguous which "
            "dates belong together. Use .convert_calendar(...), or give both the same labels."
        )
    return f"{text} Check the coordinate's units, or interpolate onto the simulator's grid."


def describe(coordinate: xr.DataArray) -> str:
    """Return a few of the labels of a coordinate, and its units."""
    labels, units = coordinate.to_numpy().ravel(), units_of(coordinate)
    shown = [*labels[:3], "...", labels[-1]] if len(labels) > 4 else labels
    text = ", ".join(map(str, shown)) + f" {units}" * bool(units)
    return text if len(labels) == 1 else f"{len(labels)} labels ({text})"
