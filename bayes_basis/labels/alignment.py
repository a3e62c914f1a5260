"""Matching one labelled array to the cells of another, by every label that both have."""

from collections.abc import Hashable, Iterable

import numpy as np
import xarray as xr

from bayes_basis._types import Ints
from bayes_basis.labels.axes import identical, match_labels
from bayes_basis.labels.places import Pair, check_scalar, match_places, shared_coordinates
from bayes_basis.labels.tables import is_nameless, named_like, only_counts

type Sources = dict[tuple[Hashable, ...], Ints]
"""For the cells of each group of dimensions, their flat positions in another array, or -1."""


def align_to(
    array: xr.DataArray, template: xr.DataArray, what: str, *, keep: Iterable[Hashable] = ()
) -> xr.DataArray:
    """Put `array` on the dimensions and labels of `template`. Its values keep their units.

    Parameters
    ----------
    array
        May be transposed or reordered, have its coordinates in other units, and hold fewer or
        more cells than `template`. Only cells that nothing labels are matched by position.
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
    if (source := _positions(array, template, what)) is not None:
        values = values.reshape(*values.shape[: len(kept)], -1).take(source, axis=-1)
        values = np.where(source < 0, np.nan, values)
    coords = {dim: array[dim].variable for dim in kept if dim in array.coords}
    aligned = xr.DataArray(
        values, dims=array.dims, coords=template.coords, name=array.name, attrs=array.attrs
    )
    return aligned.assign_coords(coords)


def positions_in(source: xr.DataArray, template: xr.DataArray, what: str) -> Ints:
    """Return, for each cell of `template`, its flat position in `source`, or -1 if absent."""
    positions = source.copy(data=np.arange(source.size, dtype=float).reshape(source.shape))
    return np.nan_to_num(np.ravel(align_to(positions, template, what)), nan=-1).astype(np.intp)


def part_of(template: xr.DataArray, dims: Iterable[Hashable]) -> xr.DataArray:
    """Return the labels of `template` that need none of its dimensions but `dims`."""
    others = set(template.dims) - set(dims)
    needing = [name for name, c in template.coords.items() if others & set(c.dims)]
    return template.drop_vars(needing).isel(dict.fromkeys(others, 0))


def cell_names(array: xr.DataArray, positions: Iterable[int]) -> list[str]:
    """Return words for the cells at some flat positions, such as ``lat=50, lon=120``."""
    axes = [(dim, array[dim].to_numpy()) for dim in array.dims]
    return [
        ", ".join(
            _label(dim, labels[i])
            for (dim, labels), i in zip(axes, np.unravel_index(position, array.shape), strict=True)
        )
        for position in positions
    ]


def _label(dim: Hashable, label: object) -> str:
    if isinstance(label, str) and is_nameless(dim):
        return str(label)
    if isinstance(label, np.datetime64):
        label = np.datetime_as_string(label, unit="auto")
    return f"{dim}={label:g}" if isinstance(label, np.floating) else f"{dim}={label}"


def _with_dims_of(
    array: xr.DataArray, template: xr.DataArray, kept: list[Hashable], what: str
) -> xr.DataArray:
    """Name, drop or add dimensions until `array` has those of `template`."""
    given = array.dims
    if set(given) == {*kept, *template.dims}:
        return array
    if not kept:
        array = named_like(array, template, what)
    for dim in array.dims:
        if dim in template.dims or dim in kept:
            continue
        if array.sizes[dim] == 1:
            array = array.squeeze(dim)
        elif dim in array.coords and dim in template.coords and template[dim].ndim == 0:
            array = array.isel({dim: match_labels(array[dim], template[dim], what)[0]}, drop=True)
    for dim in template.dims:
        labelled = dim in array.coords and array[dim].ndim == 0 and dim in template.coords
        if dim not in array.dims and (labelled or template.sizes[dim] == 1):
            attrs = array[dim].attrs if labelled else {}
            array = array.expand_dims([dim])
            if attrs:
                array = array.assign_coords({dim: array[dim].assign_attrs(attrs)})
    if set(array.dims) != {*kept, *template.dims}:
        raise ValueError(
            f"Expected {what} to have the dimensions {(*kept, *template.dims)}, got {given}. "
            "Rename, select or average dimensions so that they are those of one run's output."
        )
    return array


def _positions(array: xr.DataArray, template: xr.DataArray, what: str) -> Ints | None:
    """For each cell of `template`, its flat position in `array`, or None if that is its own."""
    sources: Sources = {}
    pairs = shared_coordinates(array, template)
    for given, wanted in pairs:
        if not wanted.dims:
            check_scalar(given, wanted, what)
    for dims in _groups(template, pairs):
        placing = [pair for pair in pairs if set(pair[1].dims) & set(dims)]
        sources[dims] = _match_group(array, template, dims, placing, what)
    if all(array.sizes[dim] == size for dim, size in template.sizes.items()) and all(
        np.array_equal(source, np.arange(source.size)) for source in sources.values()
    ):
        return None
    return _combine(sources, array, template, template.dims)


def _groups(template: xr.DataArray, pairs: list[Pair]) -> list[tuple[Hashable, ...]]:
    """Gather the dimensions that an auxiliary coordinate ties together."""
    groups = [{dim} for dim in template.dims]
    for _, wanted in pairs:
        if tied := [group for group in groups if group & set(wanted.dims)]:
            groups = [group for group in groups if group not in tied] + [set().union(*tied)]
    return [tuple(dim for dim in template.dims if dim in group) for group in groups]


def _match_group(
    array: xr.DataArray,
    template: xr.DataArray,
    dims: tuple[Hashable, ...],
    pairs: list[Pair],
    what: str,
) -> Ints:
    """Match by the axes, then let any auxiliary coordinates confirm, overrule or refuse that."""
    if not pairs:
        return _match_axis(array, template, dims[0], what)
    labelled = [dim for dim in dims if dim in array.coords and dim in template.coords]
    if all(identical(*pair) for pair in [*pairs, *((array[d], template[d]) for d in dims)]):
        return np.arange(np.prod([template.sizes[dim] for dim in dims]))
    movable = all(_counts(array[dim]) or _counts(template[dim]) for dim in labelled)
    try:
        axes: Sources = {(dim,): _match_axis(array, template, dim, what) for dim in dims}
        by_axes = _combine(axes, array, template, dims).ravel()
    except ValueError:
        if not movable:
            raise
        by_axes = None
    named = len(labelled) == len(dims) == 1 and isinstance(template[dims[0]].values[0], str | bytes)
    sizes = {dim: array.sizes[dim] for dim in dims}, {dim: template.sizes[dim] for dim in dims}
    return match_places(pairs, sizes, by_axes, what, movable=movable, named=named)


def _counts(axis: xr.DataArray) -> bool:
    return axis.dtype.kind in "iu" and (only_counts(axis) or only_counts(axis.to_numpy() - 1))


def _match_axis(array: xr.DataArray, template: xr.DataArray, dim: Hashable, what: str) -> Ints:
    if dim in array.coords and dim in template.coords:
        return match_labels(array[dim], template[dim], what)
    if array.sizes[dim] != template.sizes[dim]:
        raise ValueError(
            f"Expected {what} to have {template.sizes[dim]} values along {dim!r}, got "
            f"{array.sizes[dim]}. To match them by label, give {dim!r} a coordinate on both sides."
        )
    return np.arange(template.sizes[dim])


def _combine(
    sources: Sources, array: xr.DataArray, template: xr.DataArray, dims: tuple[Hashable, ...]
) -> Ints:
    """Return flat positions over all of `dims`, in the shape that `template` has along them."""
    indices: dict[Hashable, Ints] = {}
    absent = np.zeros([1] * len(dims), dtype=bool)
    for group, source in sources.items():
        source = source.reshape([template.sizes[dim] if dim in group else 1 for dim in dims])
        along = np.unravel_index(source.clip(0).ravel(), [array.sizes[dim] for dim in group])
        indices |= {dim: i.reshape(source.shape) for dim, i in zip(group, along, strict=True)}
        absent = absent | (source < 0)
    flat = np.ravel_multi_index([indices[dim] for dim in dims], [array.sizes[dim] for dim in dims])
    return np.where(absent, -1, flat)
