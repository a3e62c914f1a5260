"""Which coordinates are longitudes, latitudes or times, by the CF conventions."""

from collections.abc import Hashable
from typing import Literal

import numpy as np
import xarray as xr

from bayes_basis._types import Floats
from bayes_basis.labels.units import Conversion, between, units_of

type Role = Literal["longitude", "latitude", "X", "Y", "Z", "T", "vertical"]

# For coordinates whose attributes do not say.
_NAMES = {
    "longitude": ("lon", "longitude"),
    "latitude": ("lat", "latitude"),
    "X": ("x", "easting"),
    "Y": ("y", "northing"),
    "T": ("time", "t"),
}


def has_role(coordinate: xr.DataArray, *roles: Role) -> bool:
    """Say whether the attributes of `coordinate`, or its whole name, give it one of `roles`."""
    return any(_stated(coordinate, role) or _named(coordinate, role) for role in roles)


def find(array: xr.DataArray, *roles: Role) -> Hashable | None:
    """Return the name of a coordinate with the first of `roles` that any has."""
    tests = [(test, role) for role in roles for test in (_stated, _named)]
    found = (k for test, role in tests for k, c in array.coords.items() if test(c, role))
    return next(found, None)


def _stated(coordinate: xr.DataArray, role: Role) -> bool:
    if not coordinate.attrs:
        return False
    from cf_xarray.criteria import coordinate_criteria

    criteria = coordinate_criteria[role].items()
    return any(str(coordinate.attrs.get(key)) in values for key, values in criteria)


def _named(coordinate: xr.DataArray, role: Role) -> bool:
    if str(coordinate.name).lower() not in _NAMES.get(role, ()):
        return False
    if role not in ("longitude", "latitude"):
        return True
    units = units_of(coordinate)
    return coordinate.dtype.kind in "fiu" and not (units and _is_length(units))


def _is_length(units: str) -> bool:
    """Say whether `units` measure a length, and so are not those of an angle."""
    return not units.lower().startswith("deg") and between(units, "m") is not None


def to_degrees(coordinate: xr.DataArray) -> Conversion:
    """Return the map from the units of a longitude or latitude to degrees."""
    units = units_of(coordinate)
    if not units or units.lower().startswith("deg"):
        return Conversion()
    return between(units.lower(), "degree") or Conversion()


def degrees(coordinate: xr.DataArray) -> Floats:
    """Return a longitude or latitude in degrees."""
    return to_degrees(coordinate)(coordinate.to_numpy().astype(float))


def unwrapped(longitudes: Floats) -> Floats:
    """Return longitudes in one piece: 340° to 20° becomes −20° to 20°."""
    ordered = np.unique(longitudes)
    gaps = np.diff(ordered)
    closing = ordered[0] + 360 - ordered[-1]
    if gaps.size and closing > -1e-3 and gaps.max() > 1.5 * max(closing, np.median(gaps)):
        return np.where(longitudes > ordered[gaps.argmax()], longitudes - 360, longitudes)
    return longitudes


def turned_towards(longitudes: Floats, grid: Floats) -> Floats:
    """Return `longitudes`, moved by whole turns to lie nearest the middle of `grid`."""
    away = longitudes - (grid.min() + grid.max()) / 2
    return np.where(np.abs(away) > 180, longitudes - 360 * np.round(away / 360), longitudes)


def on_sphere(longitude: Floats, latitude: Floats) -> Floats:
    """Return unit vectors, along a last axis, for positions in degrees."""
    east, north = np.radians(longitude), np.radians(latitude)
    ring = np.cos(north)
    return np.stack([ring * np.cos(east), ring * np.sin(east), np.sin(north)], axis=-1)
