"""The cells around a station and their weights, along an axis or among scattered cells."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._messages import listing
from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.labels import roles

type Corners = list[tuple[Ints, Floats]]
"""For each corner of the cell that holds a station: its position and weight, by station."""

_NEIGHBOURS = 16
_POLAR = 80.0  # degrees, beyond which longitude and latitude are too bent to interpolate in


def along_axis(axis: xr.DataArray, x: Floats, stations: pd.Index) -> Corners:
    """Return the cells on either side of each of `x`, which is in the units of `axis`."""
    grid, wraps = axis.to_numpy().astype(float), roles.has_role(axis, "longitude")
    if wraps:
        grid, x = roles.unwrapped(roles.degrees(axis)), roles.to_degrees(axis)(x)
    order = np.argsort(grid)
    grid = grid[order]
    steps = np.diff(grid) if grid.size > 1 else np.zeros(1)
    if wraps:
        if grid[-1] + 1.01 * steps.max() >= grid[0] + 360 > grid[-1]:  # It closes round the globe.
            grid, order = np.append(grid, grid[0] + 360), np.append(order, order[0])
        x = roles.turned_towards(x, grid)
    outside = (x < grid[0] - steps[0] / 2) | (x > grid[-1] + steps[-1] / 2)
    _refuse(outside, stations, f"{axis.name!r} runs from {grid[0]:g} to {grid[-1]:g}")
    place = np.interp(x, grid, np.arange(grid.size))
    below = place.astype(np.intp)
    above = np.minimum(below + 1, grid.size - 1)
    return [(order[below], 1 - (place - below)), (order[above], place - below)]


def among_cells(pair: Sequence[xr.DataArray], points: Floats, stations: pd.Index) -> Corners:
    """Return the triangle of cells around each of `points`, on a curvilinear grid or a mesh.

    `pair` holds two coordinates over the same dimensions, longitude first if they are angles, and
    `points` has a column for each, in its units.
    """
    from scipy.spatial import KDTree

    cells = np.stack([each.to_numpy().ravel().astype(float) for each in pair], axis=1)
    extent = " and ".join(
        f"{each.name!r} runs from {np.nanmin(x):g} to {np.nanmax(x):g}"
        for each, x in zip(pair, cells.T, strict=True)
    )
    on_globe = roles.has_role(pair[0], "longitude") and roles.has_role(pair[1], "latitude")
    space, sites = cells, points
    if on_globe:
        scale = np.array([roles.to_degrees(each).scale for each in pair])
        cells, points = cells * scale, points * scale
        space, sites = roles.on_sphere(*cells.T), roles.on_sphere(*points.T)
    known = np.flatnonzero(np.isfinite(cells).all(axis=1))
    tree, ranks = KDTree(space[known]), np.arange(min(_NEIGHBOURS, known.size)) + 1
    distances, nearest = tree.query(sites, ranks)
    spacings = tree.query(space[known[nearest[:, 0]]], ranks[:5])[0]
    corners, weights = np.zeros((3, len(points)), np.intp), np.zeros((3, len(points)))
    for i, near in enumerate(known[nearest]):
        ring = _ring(near[0], pair[0].shape)
        ring = ring[np.isfinite(cells[ring]).all(axis=1)]
        around = np.union1d(near, ring)
        plane = _flat_map(cells[around], points[i]) if on_globe else cells[around] - points[i]
        reach = np.linalg.norm(space[ring] - space[near[0]], axis=1).max(initial=spacings[i, -1])
        if distances[i, 0] <= reach and (triangle := _triangle(plane)):
            corners[:, i], weights[:, i] = around[triangle[0]], triangle[1]
        elif distances[i, 0] <= spacings[i, :3].max() / 2:  # It is within a cell at the edge.
            corners[:, i], weights[0, i] = near[0], 1
    _refuse(~weights.any(axis=0), stations, extent)
    return list(zip(corners, weights, strict=True))


def _ring(cell: int, shape: tuple[int, ...]) -> Ints:
    """The cells beside one on a grid, which need not be the nearest if the cells are long."""
    if len(shape) == 1:
        return np.array([cell])
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=len(shape))))
    return np.ravel_multi_index(tuple((np.unravel_index(cell, shape) + steps).T), shape, "clip")


def _flat_map(cells: Floats, centre: Floats) -> Floats:
    """Project longitudes and latitudes on to a plane that has `centre` at its origin."""
    east = (cells[:, 0] - centre[0] + 180) % 360 - 180
    if abs(centre[1]) < _POLAR:
        return np.stack([east * np.cos(np.radians(centre[1])), cells[:, 1] - centre[1]], axis=1)
    radius, turn = 90 - np.sign(centre[1]) * cells[:, 1], np.radians(east)
    return np.stack([radius * np.sin(turn), radius * np.cos(turn) - 90 + abs(centre[1])], axis=1)


def _triangle(plane: Floats) -> tuple[Ints, Floats] | None:
    """The points of `plane` that surround its origin, and the origin's barycentric weights."""
    from scipy.spatial import Delaunay, QhullError

    try:
        mesh = Delaunay(plane)
    except QhullError:  # The cells lie on a line.
        return None
    if (found := int(mesh.find_simplex(np.zeros(2), tol=1e-9))) < 0:
        return None
    first = mesh.transform[found, :2] @ -mesh.transform[found, 2]
    weights = np.append(first, 1 - first.sum())
    return mesh.simplices[found], np.where(weights > 1e-9, weights, 0)


def _refuse(outside: Bools, stations: pd.Index, extent: str) -> None:
    if outside.any():
        raise ValueError(
            f"The stations {listing(stations[outside])} lie outside the grid, on which {extent}. "
            "Check their units, or drop them."
        )
