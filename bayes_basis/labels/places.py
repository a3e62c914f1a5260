"""Matching cells by their auxiliary coordinates, as on curvilinear grids and meshes."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._types import Floats, Ints
from bayes_basis.labels.axes import ROUNDING, comparable, describe, identical, is_longitude
from bayes_basis.labels.roles import find, has_role

type Pair = tuple[xr.DataArray, xr.DataArray]

_DIGITS = 1e-4  # The share by which coordinates that were written as text may differ.
_NAMED_DEGREES = 1.0  # A simulator may report a named site at its own nearest cell.


class _Measure(NamedTuple):
    """One coordinate of the given and the wanted cells, a row each, in units of its tolerance."""

    pair: Pair
    have: Floats
    want: Floats
    rounding: float


def shared_coordinates(array: xr.DataArray, template: xr.DataArray) -> list[Pair]:
    """Pair the coordinates other than axes, by name or as longitudes and latitudes."""
    given, wanted = ({k for k in a.coords if k not in a.dims} for a in (array, template))
    names: list[tuple[Hashable, Hashable]] = [
        (k, k) for k in template.coords if k in given & wanted
    ]
    if given - wanted and wanted - given:
        for role in ("longitude", "latitude"):
            mine, theirs = find(array, role), find(template, role)
            if mine in given - wanted and theirs in wanted - given:
                names.append((mine, theirs))
    pairs = [(array.coords[mine], template.coords[theirs]) for mine, theirs in names]
    return [
        (have, want)
        for have, want in pairs
        if set(have.dims) == set(want.dims) and "grid_mapping_name" not in want.attrs
    ]


def check_scalar(given: xr.DataArray, wanted: xr.DataArray, what: str) -> None:
    """Refuse a field that is at another level, time or place than the simulator's."""
    if identical(given, wanted):
        return
    measure = _measure((given, wanted), {}, {}, what)
    if (np.abs(measure.have - measure.want) > measure.rounding).any():
        raise ValueError(
            f"Expected {what} at {wanted.name} = {describe(wanted)}, as the runs are, got "
            f"{describe(given)}. If the difference does not matter, use .drop_vars({given.name!r})."
        )


def match_places(
    pairs: list[Pair],
    sizes: tuple[dict[Hashable, int], dict[Hashable, int]],
    by_axes: Ints | None,
    what: str,
    *,
    movable: bool,
    named: bool,
) -> Ints:
    """For each wanted cell of some dimensions, the flat position of the given one there, or -1.

    Parameters
    ----------
    pairs
        The given and the wanted coordinates over those dimensions.
    sizes
        The given and the wanted sizes of those dimensions, in one order.
    by_axes
        The positions that the axes imply, if they imply any.
    movable
        Whether the axes only count cells, so that the coordinates may overrule them.
    named
        Whether the axes name the cells, so that only another place on the globe contradicts them.
    """
    measures = [_measure(pair, *sizes, what, named) for pair in pairs]
    differing = measures
    if by_axes is not None:
        found = by_axes >= 0
        gaps = [np.abs(m.have[by_axes[found]] - m.want[found]) for m in measures]
        if not any((gap > m.rounding).any() for gap, m in zip(gaps, measures, strict=True)):
            return by_axes
        differing = [m for gap, m in zip(gaps, measures, strict=True) if (gap > 1).any()]
    if movable and (source := _nearest(measures)) is not None:
        return source
    if by_axes is not None and not differing:
        return by_axes
    given, wanted = differing[0].pair
    raise ValueError(
        f"Expected {what} at the simulator's cells, but the coordinate {wanted.name!r} differs: "
        f"the simulator has {describe(wanted)} and {what} {describe(given)}. Interpolate onto the "
        f"simulator's grid or, if the cells are the same, use .drop_vars({given.name!r})."
    )


def _measure(pair: Pair, given: dict, wanted: dict, what: str, named: bool = False) -> _Measure:
    have, want = comparable(*pair, what)
    if have.dtype == want.dtype == float:
        columns = [have.to_numpy()[:, None], want.to_numpy()[:, None]]
        finite = columns[1][np.isfinite(columns[1])]
        size = float(np.abs(finite).max(initial=0)) or 1.0
        extent = (float(np.ptp(finite)) if finite.size else 0.0) or size
        if is_longitude(*pair):
            size = 360.0
            turns = [np.radians(column) for column in columns]
            columns = [np.degrees(np.hstack([np.cos(turn), np.sin(turn)])) for turn in turns]
        rounding = ROUNDING * size
        if pair[0].dtype.kind in "iu" and pair[1].dtype.kind in "iu":
            tolerance = rounding = min(rounding, 0.5)
        else:
            tolerance = max(rounding, _DIGITS * min(size, 10 * extent))
        if named:
            tolerance = _NAMED_DEGREES if has_role(pair[1], "longitude", "latitude") else np.inf
    else:
        codes = pd.factorize(have.astype(object).append(want.astype(object)))[0][:, None]
        columns, rounding = np.split(codes.astype(float), [len(have)]), 0.5
        tolerance = np.inf if named else 0.5
    rows = [
        _spread(column / tolerance, coordinate, sizes)
        for column, coordinate, sizes in zip(columns, pair, (given, wanted), strict=True)
    ]
    return _Measure(pair, rows[0], rows[1], rounding / tolerance)


def _spread(column: Floats, coordinate: xr.DataArray, sizes: dict) -> Floats:
    """Repeat the rows of a flattened coordinate for every cell of `sizes`."""
    rows = xr.Variable(coordinate.dims, np.arange(coordinate.size).reshape(coordinate.shape))
    return column[rows.set_dims(sizes).values.ravel()]


def _nearest(measures: list[_Measure]) -> Ints | None:
    """Pair cells one to one, if all of the given ones or all of the wanted ones find a partner."""
    from scipy.spatial import KDTree

    have, want = np.hstack([m.have for m in measures]), np.hstack([m.want for m in measures])
    given, wanted = (np.flatnonzero(np.isfinite(each).all(axis=1)) for each in (have, want))
    if not given.size or not wanted.size:
        return None
    distance, nearest = KDTree(have[given]).query(want[wanted], 2, distance_upper_bound=2)
    found = distance[:, 0] <= 1.5
    taken = nearest[found, 0]
    in_doubt = (distance[found, 1] <= 2 * distance[found, 0]).any()
    if in_doubt or not len(np.unique(taken)) == len(taken) == min(given.size, wanted.size):
        return None
    source = np.full(len(want), -1)
    source[wanted[found]] = given[taken]
    return source
