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
from bayes_basis._types import Floats
from bayes_basis.data.interpolation import along_axis, among_cells
from bayes_basis.data.layout import Layout
from bayes_basis.labels import align_to, from_pandas, named_like, part_of, roles
from bayes_basis.parameters.tables import read_columns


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
        rest = part_of(template, set(template.dims) - set(dims))
        result = xr.DataArray(
            np.broadcast_to(np.nan, labels.shape + rest.shape),
            coords={k: c.variable for k, c in [*rest.coords.items(), *labels.coords.items()]},
            dims=labels.dims + rest.dims,
            # A sum has the units of the field times those of its weights.
            attrs={k: v for k, v in template.attrs.items() if self._averages or k != "units"},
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
    """The field interpolated linearly to points, along a new dimension.

    Masked neighbours are left out, and a station with no other is not compared. A transformed
    field is interpolated on its emulated scale.

    Parameters
    ----------
    locations
        A row for each station, and a column for each dimension of the field to interpolate along.
        On a curvilinear grid or a mesh, give two of its coordinates, or ``lon`` and ``lat``.
        The index labels the stations and names their dimension (by default, ``station``).
    """

    locations: pd.DataFrame

    _any_scale: ClassVar[bool] = True

    def _weights(self, template: xr.DataArray) -> _Weights:
        table = pd.DataFrame(self.locations)
        numeric = [k for k, c in template.coords.items() if c.ndim and c.dtype.kind in "fiu"]
        columns = _station_columns(table, template, numeric)
        axes = [dim for dim in template.dims if dim in columns]
        pair = placing_pair(template, [k for k in columns if k not in axes], axes)
        if not (axes or pair) or (set(template.dims) & set(table.columns)) - set(axes):
            raise ValueError(
                f"Expected the stations' columns among the field's numeric axes and coordinates "
                f"({listing(numeric)}), got {listing(table.columns)}."
            )
        sides = [along_axis(template[dim], columns[dim], table.index) for dim in axes]
        shape, dims = [template.sizes[dim] for dim in axes], tuple(axes)
        if pair:
            points = np.stack([columns[each.name] for each in pair], axis=1)
            sides.append(among_cells(pair, points, table.index))
            shape, dims = [*shape, pair[0].size], dims + pair[0].dims
        matrix = sparse.csr_array((len(table), int(np.prod(shape))))
        for corner in itertools.product(*sides):
            cells, shares = zip(*corner, strict=True)
            places = np.arange(len(table)), np.ravel_multi_index(cells, shape)
            matrix += sparse.csr_array((np.prod(shares, axis=0), places), shape=matrix.shape)
        dim = table.index.name or "station"
        used = [*axes, *(each.name for each in pair)]
        coords = {name: (dim, columns[name], template[name].attrs) for name in used}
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
            masks = {k: _aligned(m, template, f"the region {k!r}") for k, m in regions.items()}
            regions = xr.Dataset(masks).to_dataarray("region")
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
    if not isinstance(array := from_pandas(array), xr.DataArray):
        raise TypeError(f"Expected {what} as a DataArray, got {type(array).__name__}.")
    array = named_like(array, template, what)
    extra = [dim for dim in array.dims if dim not in template.dims]
    if len(extra) > 1 or len(extra) == array.ndim:
        raise ValueError(
            f"Expected {what} over some of the dimensions {template.dims} and at most one other, "
            f"got {array.dims}."
        )
    return align_to(array, part_of(template, array.dims), what, keep=extra)


def _as_weights(array: xr.DataArray, template: xr.DataArray) -> _Weights:
    dims = tuple(dim for dim in template.dims if dim in array.dims)
    labels = array.isel(dict.fromkeys(dims, 0), drop=True).reset_coords(drop=True)
    rows = array.transpose(..., *dims).to_numpy().reshape(labels.size, -1)
    return _Weights(labels, dims, sparse.csr_array(rows))


def _station_columns(
    table: pd.DataFrame, template: xr.DataArray, numeric: list[Hashable]
) -> dict[Hashable, Floats]:
    """Return the stations' value of each coordinate that they give, in its units.

    A column ``lon`` or ``lat``, in degrees, serves a longitude or latitude of any other name.
    """
    names = [str(name) for name in numeric if name in table.columns and table[name].notna().any()]
    placing = [
        name
        for name in names
        if name in template.dims
        or roles.has_role(template[name], "longitude", "latitude", "X", "Y")
    ]
    names = placing if len(placing) >= 2 else names
    columns: dict[Hashable, Floats] = dict(zip(names, read_columns(table, names).T, strict=True))
    for role in ("longitude", "latitude"):
        name = roles.find(template, role)
        given = [c for c in table.columns if roles.has_role(xr.DataArray(0.0, name=c), role)]
        if given and name in numeric and name not in columns:
            columns[name] = (
                read_columns(table, given)[:, 0] / roles.to_degrees(template[name]).scale
            )
    return columns


def placing_pair(
    template: xr.DataArray, names: list[Hashable], axes: list[Hashable]
) -> list[xr.DataArray]:
    """Return two coordinates that place the cells where `axes` do not, longitude first."""
    free = [template[name] for name in names if not set(template[name].dims) & set(axes)]
    angles = [c for role in ("longitude", "latitude") for c in free if roles.has_role(c, role)]
    pair = angles if len(angles) == 2 else free
    if len(pair) != 2 or set(pair[0].dims) != set(pair[1].dims):
        return []
    return [pair[0], pair[1].transpose(*pair[0].dims)]
