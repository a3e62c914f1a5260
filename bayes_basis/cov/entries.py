"""Covariances that are known only by their entries, and the checks that those are valid."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.linalg import LinAlgError, cholesky

from bayes_basis._batches import batches, slices
from bayes_basis._types import Floats, Ints
from bayes_basis.cov.cells import Cells
from bayes_basis.cov.limits import MAX_BLOCK_CELLS
from bayes_basis.cov.terms import Lookup, Term

type Block = Callable[[Cells, Cells], Floats]

# Correlations may be off by this much, as those of a matrix stored in float32 are.
_ROUNDING = 1e-6
# The side of a block that takes about as long to work out as to ask for.
_TILE = 128


def term_from_blocks(block: Block, cells: Cells, dims: Sequence[str] | None, what: str) -> Term:
    """The term whose entries along `dims` come from `block`, which errors call `what`."""
    distinct, position = _along(cells, dims, what)

    @cache
    def matrix() -> Floats:
        entries = np.empty((distinct.size, distinct.size))
        for rows in batches(distinct.size, distinct.size):
            entries[rows] = _evaluate(block, _some(distinct, rows), distinct, what)
        _check_block(entries, what)
        return entries

    variances = np.empty(distinct.size)
    for rows in slices(distinct.size, _TILE):
        tile = _evaluate(block, _some(distinct, rows), _some(distinct, rows), what)
        _check_block(tile, what)
        variances[rows] = tile.diagonal()
    lookup = Lookup(matrix, variances, position, cells.axes(distinct.template.dims))
    return Term.on(cells, np.ones(cells.size), lookup)


def check_scaling(
    unit: Block, doubled: Block, cells: Cells, dims: Sequence[str] | None, what: str
) -> None:
    """Refuse blocks, at an sd of 1 and of 2, that are not in proportion to its square."""
    if not cells.size:
        return
    distinct, _ = _along(cells, dims, what)
    # Unequal sides also expose a block that is transposed, or that ignores one of its arguments.
    columns = _some(distinct, slice(None, None, -(-distinct.size // _TILE)))
    rows = _some(columns, slice(None, None, 2))
    expected = 4 * _evaluate(unit, rows, columns, what)
    gap = np.abs(_evaluate(doubled, rows, columns, what) - expected).max()
    if gap > _ROUNDING * np.abs(expected).max():
        raise ValueError(
            f"Expected {what} to be in proportion to self.sd**2, but doubling sd did not multiply "
            "it by 4. Multiply the whole block by self.sd**2, or give this hyperparameter another "
            "name."
        )


def check_matrix(matrix: Floats, what: str, *, if_asymmetric: str, if_indefinite: str) -> None:
    """Refuse a finite matrix that is no covariance, with the remedy that suits the fault."""
    if (matrix.diagonal() < 0).any():
        raise ValueError(
            f"Expected a positive definite {what}, got the negative variance "
            f"{matrix.diagonal().min():g} on its diagonal."
        )
    sd = np.sqrt(matrix.diagonal())
    sd[sd == 0] = sd.max() or 1.0
    correlation = matrix / sd
    correlation /= sd[:, None]
    asymmetry = max(
        np.abs(correlation[rows] - correlation[:, rows].T).max() for rows in slices(len(sd), _TILE)
    )
    if asymmetry > _ROUNDING:
        raise ValueError(
            f"Expected a symmetric {what}, got correlations that differ from their mirror images "
            f"by {asymmetry:.2g}. {if_asymmetric}"
        )
    # The allowance for rounding serves this test alone: it lets singular matrices into sums.
    correlation[np.diag_indices_from(correlation)] += _ROUNDING * np.sqrt(len(matrix))
    try:
        cholesky(correlation.T, overwrite_a=True, check_finite=False)
    except LinAlgError:
        raise ValueError(
            f"Expected a positive definite {what}, got one with a negative eigenvalue. "
            f"{if_indefinite}"
        ) from None


def _check_block(matrix: Floats, what: str) -> None:
    check_matrix(
        matrix,
        f"matrix from {what}",
        if_asymmetric="Swapping rows and columns must transpose it: check the sign of differences.",
        if_indefinite="Check the formula, and keep the priors to values at which it is valid.",
    )


def _along(cells: Cells, dims: Sequence[str] | None, what: str) -> tuple[Cells, Ints]:
    """The distinct cells of the field reduced to `dims`, and each cell's place among them."""
    template = cells.template
    distinct, position = cells, np.arange(cells.size)
    if dims is not None:
        if isinstance(dims, str) or not dims or not set(dims) <= set(template.dims):
            raise ValueError(
                f"Expected the `dims` of {what} to be a tuple of the field's dimensions, "
                f"{template.dims}, got {dims!r}."
            )
        others = {dim: 0 for dim in template.dims if dim not in dims}
        # What varies along the other dimensions is hidden, so that a block cannot depend on it.
        hidden = [name for name, each in template.coords.items() if others.keys() & set(each.dims)]
        along = Term.on(cells, np.ones(cells.size)).position(cells.axes(dims))
        index, position = np.unique(along, return_inverse=True)
        distinct = Cells(template.drop_vars(hidden).isel(others), index)
    if distinct.size > MAX_BLOCK_CELLS:
        raise ValueError(
            f"Expected at most {MAX_BLOCK_CELLS:,} cells for {what}, which is held as a dense "
            f"matrix, got {distinct.size:,}. Set the class's `dims` to the dimensions that it "
            "reads and multiply it by a kernel over the others, or use fewer cells."
        )
    return distinct, position


def _some(cells: Cells, selection: slice) -> Cells:
    return Cells(cells.template, cells.index[selection])


def _evaluate(block: Block, rows: Cells, columns: Cells, what: str) -> Floats:
    entries = np.asarray(block(rows, columns))
    if entries.shape != (rows.size, columns.size):
        raise ValueError(
            f"Expected {what} to return shape (rows.size, columns.size), here "
            f"{(rows.size, columns.size)}, got {entries.shape}. Pair every row with every column, "
            "as in positions(rows, name)[:, None] - positions(columns, name)."
        )
    if entries.dtype.kind not in "biuf" or not np.isfinite(entries).all():
        raise ValueError(
            f"Expected {what} to return finite real numbers, got NaN, infinite or other entries. "
            "Check the formula where two cells coincide, and at these hyperparameters."
        )
    return entries.astype(float, copy=False)
