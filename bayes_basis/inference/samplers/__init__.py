"""Markov chains on any `Target`. They know nothing of emulators or of PyMC."""

from .chains import Chains, Effort
from .strategy import draw
from .target import Target

__all__ = ["Chains", "Effort", "Target", "draw"]
