"""The simulator's parameters: their priors, the space that they span, and first designs."""

from .choice import Choice
from .constraints import LinearConstraint
from .designs import design
from .prior import Prior
from .space import ParameterSpace

__all__ = ["Choice", "LinearConstraint", "ParameterSpace", "Prior", "design"]
