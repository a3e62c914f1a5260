"""Parameters, ensembles and observations: labels outside, plain vectors inside."""

from .alignment import Alignment
from .designs import design
from .ensemble import Ensemble
from .layout import Layout
from .observations import Observations
from .operators import Operator, RegionMeans, Stations, WeightedSums
from .prior import Prior
from .space import ParameterSpace

__all__ = [
    "Alignment",
    "Ensemble",
    "Layout",
    "Observations",
    "Operator",
    "ParameterSpace",
    "Prior",
    "RegionMeans",
    "Stations",
    "WeightedSums",
    "design",
]
