"""Reading the coordinates of cells, for a covariance of the user's own."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayes_basis.cov.cells import Cells
from bayes_basis.cov.coordinates import GREAT_CIRCLE, positions_of, scaled_coordinates


def positions(cells: Cells, name: str) -> NDArray:
    """Return the value of the coordinate `name` at each of `cells`.

    Numbers come as floats, durations as days, and dates as days since 1970-01-01 in their own
    calendar. Other labels, such as the names of stations, come as they are. For
    ``"great_circle_km"`` the result has three columns: a point in space for each cell, in km.
    """
    template = cells.template
    if name == GREAT_CIRCLE:
        directions = scaled_coordinates(template, {name: 1.0})
        return np.stack([positions_of(cells, name, values) for _, values, _ in directions], axis=1)
    if name not in template.coords and name not in template.dims:
        known = list(dict.fromkeys([*template.dims, *template.coords]))
        raise ValueError(
            f"Expected a coordinate among {known}, got {name!r}. Correct the name or, if the "
            "covariance has `dims`, add this coordinate's dimensions to them."
        )
    coordinate = template[name].variable
    values = coordinate.values
    if hasattr(first := values.flat[0], "calendar"):
        origin = first.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        values = np.asarray(values - origin, dtype="timedelta64[us]")
    elif values.dtype.kind == "M":
        values = values - np.datetime64("1970-01-01")
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    if values.dtype.kind in "iuf":
        return positions_of(cells, name, xr.Variable(coordinate.dims, values))
    places = cells.pick(np.arange(values.size).reshape(values.shape), coordinate.dims)
    return values.reshape(-1)[places.astype(np.intp)]
