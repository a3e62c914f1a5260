"""The basis: weighted principal components, projection, rotation and Theorem 1."""

from .basis import Basis
from .geometry import Geometry, Span
from .subspace import Subspace
from .theorem import Misfit

__all__ = ["Basis", "Geometry", "Misfit", "Span", "Subspace"]
