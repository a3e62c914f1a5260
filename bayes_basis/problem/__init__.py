"""An emulator against observations: implausibility, the likelihood, and why nothing fits."""

from .domain import Domain
from .errors import EmptyNROYError, TerminalCaseError
from .problem import Problem
from .rules import Rule

__all__ = ["Domain", "EmptyNROYError", "Problem", "Rule", "TerminalCaseError"]
