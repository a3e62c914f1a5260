"""The one way to decide that two cells are the same cell, and two numbers the same quantity."""

from .alignment import align_to, cell_names, part_of, positions_in
from .tables import from_pandas, lists_names, named_like
from .units import Conversion, conversion, in_units_of, units_of

__all__ = [
    "Conversion",
    "align_to",
    "cell_names",
    "conversion",
    "from_pandas",
    "in_units_of",
    "lists_names",
    "named_like",
    "part_of",
    "positions_in",
    "units_of",
]
