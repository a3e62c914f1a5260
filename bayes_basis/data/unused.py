"""Observations that are not compared with the runs: which, how many and why."""

from collections.abc import Sequence
from dataclasses import dataclass

import xarray as xr

from bayes_basis._types import Ints
from bayes_basis.labels import cell_names

NO_FIELD = "the runs have no such field"
NO_CELL = "the runs have no such cell"
MASKED = "some or all runs have no value there"

_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Unused:
    """The observations of one field that are left out for one reason.

    Attributes
    ----------
    observed, positions
        The field, and the flat positions in it of those observations.
    """

    field: str
    reason: str
    observed: xr.DataArray
    positions: Ints

    @property
    def count(self) -> int:
        """How many there are."""
        return self.positions.size

    def names(self, limit: int | None = None) -> list[str]:
        """Return the labels of each, or of the first few, such as ``lat=50, lon=120``."""
        return [name or self.field for name in cell_names(self.observed, self.positions[:limit])]

    def __str__(self) -> str:
        if self.reason == NO_FIELD or not self.observed.ndim:
            return f"{self.field!r} is left out, because {self.reason}."
        rest = f"; and {self.count - _SHOWN:,} more" if self.count > _SHOWN else ""
        where = "; ".join(self.names(_SHOWN)) + rest
        return f"{self.field!r} is left out at {where}, because {self.reason}."


def note_on(unused: Sequence[Unused], n_used: int) -> str:
    """Return sentences that count and name what is unused, or nothing if all is used."""
    if not (count := sum(each.count for each in unused)):
        return ""
    lead = f"{count:,} of {count + n_used:,} observations {'is' if count == 1 else 'are'} not used."
    return " ".join([lead, *dict.fromkeys(map(str, unused))])
