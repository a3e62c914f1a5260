"""Positions of cells, in units of a length scale."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._types import Floats
from bayes_basis.cov.cells import Cells
from bayes_basis.labels import roles

GREAT_CIRCLE = "great_circle_km"
EARTH_RADIUS_KM = 6371.0
DURATIONS = (str, timedelta, np.timedelta64)


def in_days(duration: Any) -> float:
    """A duration such as ``"30D"`` or a timedelta, as a number of days."""
    try:
        if isinstance(duration, str) and not any(map(str.isalpha, duration)):
            raise ValueError("no unit")
        return pd.Timedelta(duration) / pd.Timedelta(days=1)
    except ValueError as error:
        raise ValueError(
            f"Expected a length scale that is a number or a duration such as '30D' or '6h', got "
            f"{duration!r}. Months and years vary in length: give them in days."
        ) from error


def scaled_coordinates(
    template: xr.DataArray, lengthscale: Mapping[str, Any]
) -> list[tuple[str, xr.Variable, float]]:
    """The name, the values over the length scale, and that length, for each direction."""
    scaled = []
    for name, length in lengthscale.items():
        along = _on_sphere(template) if name == GREAT_CIRCLE else [_along(template, name, length)]
        unit = in_days(length) if isinstance(length, DURATIONS) else length
        scaled += [(name, coordinate / unit, unit) for coordinate in along]
    return scaled


def positions_of(cells: Cells, name: str, coordinate: xr.Variable) -> Floats:
    """The value of a coordinate at each cell."""
    positions = cells.pick(coordinate.values, coordinate.dims)
    if not np.isfinite(positions).all():
        raise ValueError(
            f"Expected a finite {name!r} at every cell in use, got missing values. "
            "Fill in the coordinate or mask those cells."
        )
    return positions


def _along(template: xr.DataArray, name: str, length: Any) -> xr.Variable:
    """A coordinate as floats that start at zero; times are in days."""
    if name not in template.coords and name not in template.dims:
        known = list(dict.fromkeys([*template.dims, *template.coords]))
        raise ValueError(
            f"Expected lengthscale to name coordinates of the field, {known}, got {name!r}. "
            "Correct the name, or give each field its own covariance in a dict."
        )
    coordinate = template[name].variable
    values = coordinate.values
    if values.dtype.kind in "iuf":
        if isinstance(length, DURATIONS):
            raise ValueError(
                f"The coordinate {name!r} holds plain numbers, so expected a length scale in its "
                f"units, got the duration {length!r}. Give a number, or decode the times."
            )
        values = values.astype(float)
    elif values.dtype.kind in "Mm" or hasattr(values.flat[0], "calendar"):
        elapsed = np.asarray(values - np.sort(values, axis=None)[0], dtype="timedelta64[us]")
        values = elapsed / np.timedelta64(1, "D")
    else:
        raise ValueError(
            f"Expected numbers or times in the coordinate {name!r}, got {values.flat[0]!r}. Leave "
            "it out of lengthscale to make its cells independent, or name a numeric coordinate."
        )
    return xr.Variable(coordinate.dims, values - np.nanmin(values))


def _on_sphere(template: xr.DataArray) -> list[xr.Variable]:
    """Earth-centred Cartesian coordinates in km, between which distance is the chord."""
    latitude, longitude = _angle(template, "latitude"), _angle(template, "longitude")
    if (np.abs(latitude.values) > np.pi / 2 + 1e-6).any():
        raise ValueError("Expected latitudes between -90 and 90 degrees. Check the coordinate.")
    ring: Any = EARTH_RADIUS_KM * np.cos(latitude)
    height: Any = EARTH_RADIUS_KM * np.sin(latitude)
    return [ring * np.cos(longitude), ring * np.sin(longitude), height]


def _angle(template: xr.DataArray, role: roles.Role) -> Any:
    if (name := roles.find(template, role)) is None:
        raise ValueError(
            f"{GREAT_CIRCLE!r} needs a coordinate named {role[:3]!r} or {role!r}, or marked as one "
            f"by its standard_name or units, but the field has {list(template.coords)}. Rename it."
        )
    return xr.Variable(template[name].dims, np.radians(roles.degrees(template[name])))
