"""The cells of a labelled field on which a covariance is evaluated."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayes_basis._types import Floats, Ints


@dataclass(frozen=True, eq=False)
class Cells:
    """Some of the cells of one field.

    Parameters
    ----------
    template
        Gives the field's dimensions, shape and coordinates. Its values are not used.
    index
        Ascending flat positions, in C order, of the cells in use.
    """

    template: xr.DataArray
    index: Ints

    @property
    def size(self) -> int:
        """The number of cells in use."""
        return len(self.index)

    def axes(self, dims: Iterable[Hashable]) -> frozenset[int]:
        """The positions of `dims` among the field's dimensions."""
        return frozenset(self.template.dims.index(dim) for dim in dims)

    def pick(self, values: NDArray, dims: Iterable[Hashable]) -> Floats:
        """The value at each cell of an array over some of the field's dimensions."""
        spread = xr.Variable(tuple(dims), values).set_dims(dict(self.template.sizes))
        return np.asarray(spread.values.reshape(-1)[self.index], dtype=float)
