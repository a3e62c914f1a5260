"""Covariances given by their numbers: a whole matrix, or a few patterns."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayes_basis._types import Floats, Ints
from bayes_basis.cov.arguments import as_floats, checked_sd, sd_at
from bayes_basis.cov.base import Structured
from bayes_basis.cov.cells import Cells
from bayes_basis.cov.entries import check_matrix
from bayes_basis.cov.limits import check_dense_size
from bayes_basis.cov.terms import Lookup, Patterns, Term
from bayes_basis.labels import align_to, from_pandas, in_units_of, named_like
from bayes_basis.labels.squares import row_labels, square_by_label


@dataclass(frozen=True, eq=False)
class Matrix(Structured):
    """A covariance matrix of your own.

    Parameters
    ----------
    covariance
        A symmetric, positive semi-definite array with a row and a column for each cell of the
        field in C order, or for each observed cell. A DataArray is matched by label: it has the
        field's dimensions, then the same again under other names.
    """

    covariance: Any

    def __post_init__(self) -> None:
        given = square_by_label(from_pandas(self.covariance))
        shape = np.shape(given)
        half = len(shape) // 2
        if not half or shape[:half] != shape[half:]:
            raise ValueError(
                f"Expected a square covariance matrix, got shape {shape}. For independent errors "
                "use WhiteNoise(sd=...)."
            )
        size = int(np.prod(shape[:half]))
        check_dense_size(size, size)
        values = as_floats(given)
        if not np.isfinite(values).all():
            raise ValueError(
                "Expected a finite covariance matrix, got NaN or infinite entries. Put 0 in the "
                "rows and columns of unobserved cells."
            )
        check_matrix(
            values.reshape(size, size),
            "covariance matrix",
            if_asymmetric="Pass the covariance itself, not a factor of it.",
            if_indefinite="Check how it was estimated, or set its negative eigenvalues to 0 and "
            "add WhiteNoise.",
        )
        stored = given.copy(data=values) if isinstance(given, xr.DataArray) else values
        object.__setattr__(self, "covariance", stored)

    def _terms(self, cells: Cells) -> list[Term]:
        size = int(np.prod(self.covariance.shape[: self.covariance.ndim // 2]))
        scaled = in_units_of(self.covariance, cells.template, "the covariance matrix", power=2)
        matrix = np.asarray(scaled).reshape(size, size)
        positions, axes = self._positions(cells, size), cells.axes(cells.template.dims)
        lookup = Lookup(lambda: matrix, matrix.diagonal(), positions, axes)
        return [Term.on(cells, np.ones(cells.size), lookup)]

    def _positions(self, cells: Cells, size: int) -> Ints:
        """The row of the matrix that belongs to each cell."""
        given = self.covariance
        if (rows := row_labels(given, cells.template)) is not None:
            numbered = rows.copy(data=np.arange(size).reshape(rows.shape))
            aligned = align_to(numbered, cells.template, "the covariance matrix")
            positions = cells.pick(aligned.values, aligned.dims)
            if missing := np.isnan(positions).sum():
                raise ValueError(
                    f"Expected the covariance matrix to cover every cell in use, but {missing} "
                    "have no label in it. Extend it, or set the observations there to NaN."
                )
            return positions.astype(np.intp)
        if size == cells.template.size:
            return cells.index
        if size == cells.size:
            return np.arange(size)
        raise ValueError(
            f"Expected a covariance matrix with a row for each of the field's "
            f"{cells.template.size} cells (or of the {cells.size} in use), got {size} × {size}."
        )


@dataclass(frozen=True, eq=False)
class LowRank(Structured):
    """An error made of a few patterns p with independent weights: W = sd² Σ p pᵀ.

    On its own it is singular. Add `WhiteNoise` or a kernel.

    Parameters
    ----------
    patterns
        One field, or a stack of them: a DataArray with one more dimension than the field, or an
        array with the patterns along its first axis.
    sd
        The standard deviation of each weight: a number, a field or a prior.
    """

    patterns: Any
    _: KW_ONLY
    sd: Any = 1.0

    hyperparameters = ("sd",)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sd", checked_sd(self.sd))
        given = from_pandas(self.patterns)
        labelled = isinstance(given, xr.DataArray | xr.Dataset)
        object.__setattr__(self, "patterns", given.astype(float) if labelled else as_floats(given))

    def _terms(self, cells: Cells) -> list[Term]:
        values = self._stack(cells.template)[:, cells.index].T
        if missing := (~np.isfinite(values)).any(axis=1).sum():
            raise ValueError(
                f"Expected finite patterns at every cell in use, got none at {missing} of "
                f"{cells.size}. Fill them with 0 where a pattern has no effect."
            )
        patterns = Patterns(values, cells.axes(cells.template.dims))
        return [Term.on(cells, sd_at(self.sd, cells), patterns)]

    def _stack(self, template: xr.DataArray) -> Floats:
        """The patterns as rows over all the field's cells."""
        given = self.patterns
        if isinstance(given, xr.Dataset):
            if template.name not in given:
                raise ValueError(f"Expected patterns for {template.name!r}, got {list(given)}.")
            given = given[template.name]
        if isinstance(given, xr.DataArray):
            given = named_like(in_units_of(given, template, "the patterns"), template, "patterns")
            extra = [dim for dim in given.dims if dim not in template.dims and given.sizes[dim] > 1]
            given = align_to(given, template, "the patterns", keep=extra[:1]).values
        elif template.shape not in (given.shape, given.shape[1:]) and (
            given.shape[1:] != (template.size,)
        ):
            raise ValueError(
                f"Expected patterns of shape (number of patterns, *{template.shape}), got "
                f"{given.shape}. Put the patterns along the first axis, or pass a DataArray."
            )
        return given.reshape(-1, template.size)
