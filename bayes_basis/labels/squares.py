"""The labels of a matrix that has a row and a column for each cell."""

from typing import Any

import xarray as xr

from bayes_basis.labels.alignment import part_of
from bayes_basis.labels.tables import only_counts


def square_by_label(matrix: Any) -> Any:
    """Put the columns of a labelled matrix in the order of its rows, if they have their labels."""
    if not isinstance(matrix, xr.DataArray):
        return matrix
    for row, column in zip(matrix.dims, matrix.dims[matrix.ndim // 2 :], strict=False):
        rows, columns = matrix.indexes.get(row), matrix.indexes.get(column)
        if rows is not None and columns is not None and columns.is_unique:
            order = columns.get_indexer(rows)
            if (order >= 0).all() and len(order) == len(columns) and not only_counts(order):
                matrix = matrix.isel({column: order})
    return matrix


def row_labels(matrix: Any, template: xr.DataArray) -> xr.DataArray | None:
    """Return the labels of the rows of a matrix, or None if only their order ties them to cells."""
    if not isinstance(matrix, xr.DataArray):
        return None
    rows = part_of(matrix, matrix.dims[: matrix.ndim // 2])
    first = rows.dims[0]
    by_label = rows.ndim == template.ndim == 1 and not only_counts(rows[first])
    if first in template.dims:
        return rows
    return rows.rename({first: template.dims[0]}) if by_label else None
