"""Refusing errors that could be read in the observations' terms or in the runs'."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from bayes_basis.cov import Covariance
from bayes_basis.data.errors import has_lengthscale, states_units
from bayes_basis.labels import conversion, part_of, positions_in, units_of
from bayes_basis.labels.tables import only_counts
from bayes_basis.labels.units import between


def check_error_units(
    given: Any, template: xr.DataArray, transform: str, covariances: list[Covariance], what: str
) -> None:
    """Refuse plain numbers in an error that could be in the observations' units or the runs'."""
    change = conversion(given, template, what)
    if transform == "identity":
        in_doubt = change.scale != 1 and not all(map(states_units, covariances))
    else:
        in_doubt = bool(change.offset) if transform == "log" else change.changes
    if in_doubt:
        raise ValueError(
            f"The runs are in {units_of(template)!r} and {what} in {units_of(given)!r}, so their "
            "errors could be in either. Convert the observations and errors to the runs' units"
            + ", or give each sd as a DataArray with attrs['units']" * (transform == "identity")
            + "."
        )
    for name, coordinate in getattr(given, "coords", {}).items():
        have, want = units_of(coordinate), units_of(template.coords.get(name))
        if have and want and any(has_lengthscale(each, name) for each in covariances):
            found = between(have, want)
            if found and found.scale != 1:
                raise ValueError(
                    f"The runs have {name!r} in {want!r} and {what} in {have!r}, so its length "
                    "scale could be in either. Convert the coordinate to the runs' units."
                )


def check_error_order(given: xr.DataArray, template: xr.DataArray, array: Any, what: str) -> None:
    """Refuse an array that only its order ties to cells which the two sides order differently."""
    if isinstance(array, xr.DataArray):
        bare = [dim for dim in array.dims if not _has_labels(array, dim, template)]
        if not bare:
            return
        if shared := [dim for dim in template.dims if dim in bare and dim in given.dims]:
            given, template = part_of(given, shared).transpose(*shared), part_of(template, shared)
        elif set(array.dims) & set(template.dims) or len(bare) < array.ndim:
            return  # Those dimensions count patterns, or the columns of a matrix.
    positions = positions_in(given, template, what)
    if (np.diff(positions[positions >= 0]) < 0).any():
        raise ValueError(
            f"The cells of {what} are in another order than the ensemble's, so an array without "
            "labels in their error or discrepancy could follow either. Give it their coordinates."
        )


def _has_labels(array: xr.DataArray, dim: Hashable, template: xr.DataArray) -> bool:
    return any(
        dim in coordinate.dims and (name in template.coords or not only_counts(coordinate))
        for name, coordinate in array.coords.items()
    )
