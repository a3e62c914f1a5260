"""One observed field, once it has been paired with the cells of an ensemble."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from bayes_basis._types import Floats, Ints
from bayes_basis.data.ensemble import Ensemble
from bayes_basis.data.lazy import fetch
from bayes_basis.data.transforms import TRANSFORMS
from bayes_basis.data.unused import Unused


class ObservedField(NamedTuple):
    """Its cells in use, their z and rows of H, and what is left over."""

    template: xr.DataArray
    cells: Ints
    transform: str
    values: Floats
    operator: sparse.csr_array
    unused: list[Unused]


def simulated(
    ensemble: Ensemble, operator: sparse.csr_array, transform: str
) -> Callable[[Ints], Floats]:
    """Return a function that gives what each run has, in its units, for some rows of H."""

    def simulate(rows: Ints) -> Floats:
        part = operator[rows]
        needed = np.unique(part.indices)
        return TRANSFORMS[transform].inverse(fetch(ensemble.matrix[:, needed]) @ part[:, needed].T)

    return simulate
