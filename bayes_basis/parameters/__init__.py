"""The simulator's parameters: their priors, the space that they span, and first designs."""

from .designs import design
from .prior import Prior
from .space import ParameterSpace

__all__ = ["ParameterSpace", "Prior", "design"]
