"""History matching: waves, the NROY space that they leave, and designs inside it."""

from .cells import match_cells
from .history import history_match
from .nroy import NROY
from .runs import match_runs

__all__ = ["NROY", "history_match", "match_cells", "match_runs"]
