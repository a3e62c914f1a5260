"""History matching: implausibility, bounds, the NROY space and designs inside it."""

from .cells import match_cells
from .errors import EmptyNROYError, TerminalCaseError
from .history import history_match
from .nroy import NROY

__all__ = [
    "NROY",
    "EmptyNROYError",
    "TerminalCaseError",
    "history_match",
    "match_cells",
]
