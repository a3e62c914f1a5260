"""Repeated measurements: each has an error of its own, and all share one discrepancy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayes_basis.cov import Cells, Covariance
from bayes_basis.cov.base import Structured
from bayes_basis.cov.terms import Patterns, Term
from bayes_basis.labels import part_of

REPEAT = "repeat"
"""The last dimension of an observed field whose cells were measured more than once."""

_MARK = {"long_name": "repeated measurement"}  # A simulator may have a `repeat` of its own.


def with_repeats(template: xr.DataArray, labels: Any) -> xr.DataArray:
    """Return `template` with a cell for each of the repeats `labels`."""
    repeated = template.expand_dims({REPEAT: len(labels)}, axis=-1)
    return repeated.assign_coords({REPEAT: (REPEAT, np.asarray(labels), _MARK)})


def has_repeats(template: xr.DataArray) -> bool:
    """Say whether `template` came from `with_repeats`."""
    return REPEAT in template.dims and template[REPEAT].attrs == _MARK


def without_repeats(template: xr.DataArray) -> xr.DataArray:
    """Undo `with_repeats`, and return any other template as it is."""
    return part_of(template, template.dims[:-1]) if has_repeats(template) else template


def shared(discrepancy: Any) -> Any:
    """Return a covariance, or a dict of them, that is the same for all repeats of a cell."""
    if isinstance(discrepancy, Mapping):
        return {name: shared(each) for name, each in discrepancy.items()}
    return SharedByRepeats(discrepancy) if isinstance(discrepancy, Covariance) else discrepancy


@dataclass(frozen=True, eq=False)
class SharedByRepeats(Structured):
    """W(i, j) = C(cell of i, cell of j), whichever repeats i and j are."""

    covariance: Covariance

    def _terms(self, cells: Cells) -> list[Term]:
        if not has_repeats(cells.template):
            return self.covariance._terms(cells)
        index, which = np.unique(cells.index // cells.template.shape[-1], return_inverse=True)
        alike = Patterns(np.ones((cells.size, 1)), cells.axes([REPEAT]))
        once = self.covariance._terms(Cells(without_repeats(cells.template), index))
        terms = (term.take(which) for term in once)
        return [Term.on(cells, term.scale, *term.parts, alike) for term in terms]
