"""History matching: implausibility, bounds, the NROY space and designs inside it."""

from .cells import match_cells
from .errors import EmptyNROYError, TerminalCaseError
from .history import history_match
from .nroy import NROY
from .rehearsal import Rehearsal, rehearse

__all__ = [
    "NROY",
    "EmptyNROYError",
    "Rehearsal",
    "TerminalCaseError",
    "history_match",
    "match_cells",
    "rehearse",
]
