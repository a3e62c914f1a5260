"""Linear observation operators: what an instrument would record of a simulated field."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayes_basis._messages import listing, suggestion
from bayes_basis._types import Floats, Ints
from bayes_basis.cov import align_to
from bayes_basis.data.layout import Layout
from bayes_basis.parameters.space import read_columns


class _Weights(NamedTuple):
    """A row for each of `labels` (1-D or scalar), over the cells of the dimensions `dims`."""

    labels: xr.DataArray
    dims: tuple[Hashable, ...]
    matrix: sparse.csr_array


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    """A linear map over some dimensions of one field. Its other dimensions pass through.

    Parameters
    ----------
    field
        The ensemble's field to read. By default it is the one that is named like the observations,
        or the only one.
    """

    _: KW_ONLY
    field: str | None = None

    _averages: ClassVar[bool] = True
    _any_scale: ClassVar[bool] = False

    @abstractmethod
    def _weights(self, template: xr.DataArray) -> _Weights: ...

    def source(self, observed: str, layout: Layout) -> str:
        """Return the name of the ensemble's field that the field `observed` is derived from."""
        known = layout.templates
        name = self.field or (next(iter(known)) if len(known) == 1 else observed)
        if name not in known:
            raise ValueError(
                f"Expected the operator's `field` among {listing(known)}, got {name!r}."
                + suggestion(name, known)
            )
        return name

    def matrix(self, layout: Layout, name: str) -> tuple[xr.DataArray, sparse.csr_array]:
        """Return the template of the result, and the matrix that gives it from a run's vector.

        A row is empty where the ensemble lacks the cells for it.
        """
        if layout.transforms[name] != "identity" and not self._any_scale:
            raise ValueError(
                f"{name!r} is emulated on the {layout.transforms[name]} scale, on which "
                f"{type(self).__name__} is not linear. Add the sums or means to the ensemble as "
                "a field of their own, or drop the transform."
            )
        template = layout.templates[name]
        labels, dims, weights = self._weights(template)
        rest = template.isel(dict.fromkeys(dims, 0), drop=True)
        rest = rest.drop_vars([k for k in rest.coords if set(template[k].dims) & set(dims)])
        result = xr.DataArray(
            np.broadcast_to(np.nan, labels.shape + rest.shape),
            coords={k: c.variable for k, c in [*rest.coords.items(), *labels.coords.items()]},
            dims=labels.dims + rest.dims,
            attrs=template.attrs,
        )
        order = template.get_axis_num(dims + rest.dims)
        columns = layout.columns(name).reshape(template.shape).transpose(order).ravel()
        full = sparse.kron(weights, sparse.eye_array(rest.size), format="coo")
        rows, columns, values = full.row, columns[full.col], full.data
        if self._averages:  # An average is taken over the cells that the ensemble has.
            keep = (columns >= 0) & (values != 0)
            totals = np.bincount(rows[keep], values[keep], minlength=result.size)
        else:  # A sum needs all of its cells.
            keep = ~np.isin(rows, rows[(columns < 0) & (values != 0)]) & (values != 0)
            totals = np.ones(result.size)
        entries = values[keep] / totals[rows[keep]], (rows[keep], columns[keep])
        return result, sparse.csr_array(entries, shape=(result.size, layout.size))


@dataclass(frozen=True, eq=False)
class Stations(Operator):
    """The field interpolated multilinearly to points, along a new dimension.

    Masked neighbours are left out, and a station with no other is not compared. A transformed
    field is interpolated on its emulated scale.

    Parameters
    ----------
    locations
        A row for each station, and a column for each dimension of the field to interpolate along.
        The index labels the stations and names their dimension (by default, ``station``).
    """

    locations: pd.DataFrame

    _any_scale: ClassVar[bool] = True

    def _weights(self, template: xr.DataArray) -> _Weights:
        table = pd.DataFrame(self.locations)
        dims = tuple(dim for dim in template.dims if dim in table.columns)
        numeric = [
            d for d in template.dims if d in template.coords and template[d].dtype.kind in "fiu"
        ]
        if not dims or not set(dims) <= set(numeric):
            raise ValueError(
                f"Expected the stations' columns among the field's numeric axes "
                f"({listing(numeric)}), got {listing(table.columns)}."
            )
        points = read_columns(table, [str(dim) for dim in dims])
        sides = [
            _neighbours(template[d], x, table.index) for d, x in zip(dims, points.T, strict=True)
        ]
        shape = tuple(template.sizes[dim] for dim in dims)
        matrix = sparse.csr_array((len(table), int(np.prod(shape))))
        for corner in itertools.product(*sides):
            cells, shares = zip(*corner, strict=True)
            places = np.arange(len(table)), np.ravel_multi_index(cells, shape)
            matrix += sparse.csr_array((np.prod(shares, axis=0), places), shape=matrix.shape)
        dim = table.index.name or "station"
        coords = {d: (dim, x) for d, x in zip(dims, points.T, strict=True)}
        labels = xr.DataArray(np.zeros(len(table)), {dim: table.index.to_numpy(), **coords}, [dim])
        return _Weights(labels, dims, matrix)


@dataclass(frozen=True, eq=False)
class RegionMeans(Operator):
    """The mean of the field over the unmasked cells of each region.

    Parameters
    ----------
    regions
        A dict of boolean masks by name, which gives a dimension ``region``; the same stacked
        along a dimension of their own; or one mask. Shares between 0 and 1 count in proportion.
    weights
        Cell areas or anything proportional, such as ``np.cos(np.deg2rad(lat))``.
    """

    regions: xr.DataArray | Mapping[str, xr.DataArray]
    _: KW_ONLY
    weights: xr.DataArray | None = None

    def _weights(self, template: xr.DataArray) -> _Weights:
        regions = self.regions
        if isinstance(regions, Mapping):
            regions = xr.Dataset(dict(regions)).to_dataarray("region")
        shares = _aligned(regions, template, "the regions").fillna(0)
        if self.weights is not None:
            shares = (shares * _aligned(self.weights, template, "the weights")).where(
                shares != 0, 0
            )
        if not (shares >= 0).all():
            raise ValueError("Expected regions and weights that are neither negative nor NaN.")
        return _as_weights(shares, template)


@dataclass(frozen=True, eq=False)
class WeightedSums(Operator):
    """Σ weights × field, for totals and other linear functionals.

    A sum that needs a masked cell is not compared.

    Parameters
    ----------
    weights
        Over the dimensions to sum, and at most one more that labels the sums. NaN counts as 0.
    """

    weights: xr.DataArray

    _averages: ClassVar[bool] = False

    def _weights(self, template: xr.DataArray) -> _Weights:
        return _as_weights(_aligned(self.weights, template, "the weights").fillna(0), template)


def _aligned(array: xr.DataArray, template: xr.DataArray, what: str) -> xr.DataArray:
    """Put `array` on the template's labels, along the dimensions that they share."""
    if not isinstance(array, xr.DataArray):
        raise TypeError(f"Expected {what} as a DataArray, got {type(array).__name__}.")
    extra = [dim for dim in array.dims if dim not in template.dims]
    if len(extra) > 1 or len(extra) == array.ndim:
        raise ValueError(
            f"Expected {what} over some of the dimensions {template.dims} and at most one other, "
            f"got {array.dims}."
        )
    shared = template.isel({dim: 0 for dim in template.dims if dim not in array.dims}, drop=True)
    return align_to(array, shared, what, keep=extra)


def _as_weights(array: xr.DataArray, template: xr.DataArray) -> _Weights:
    dims = tuple(dim for dim in template.dims if dim in array.dims)
    labels = array.isel(dict.fromkeys(dims, 0), drop=True).reset_coords(drop=True)
    rows = array.transpose(..., *dims).to_numpy().reshape(labels.size, -1)
    return _Weights(labels, dims, sparse.csr_array(rows))


def _neighbours(axis: xr.DataArray, x: Floats, stations: pd.Index) -> list[tuple[Ints, Floats]]:
    """Return the cells on either side of each of `x` along `axis`, and their weights."""
    order = np.argsort(axis.to_numpy())
    grid = axis.to_numpy()[order].astype(float)
    step = np.diff(grid).max(initial=0)
    if str(axis.name).lower().startswith("lon"):
        if grid[-1] + 1.01 * step >= grid[0] + 360 > grid[-1]:  # The grid closes round the globe.
            grid, order = np.append(grid, grid[0] + 360), np.append(order, order[0])
            x = (x - grid[0]) % 360 + grid[0]
        else:
            x = (x - grid[0] + step / 2) % 360 + grid[0] - step / 2
    outside = (x < grid[0] - step / 2) | (x > grid[-1] + step / 2)
    if outside.any():
        raise ValueError(
            f"The stations {listing(stations[outside])} lie outside the grid, on which "
            f"{axis.name!r} runs from {grid[0]:g} to {grid[-1]:g}. Check their units, or drop them."
        )
    place = np.interp(x, grid, np.arange(grid.size))
    below = place.astype(np.intp)
    above = np.minimum(below + 1, grid.size - 1)
    return [(order[below], 1 - (place - below)), (order[above], place - below)]
