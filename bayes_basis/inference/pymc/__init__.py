"""Components for a PyMC model of your own, and checked sampling of it."""

from .emulated import EmulatedField
from .likelihood import FieldLikelihood
from .parameters import Parameters
from .sampling import sample

__all__ = ["EmulatedField", "FieldLikelihood", "Parameters", "sample"]
