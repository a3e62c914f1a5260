"""Ensembles and observations: labels outside, plain vectors inside."""

from .alignment import Alignment
from .ensemble import Ensemble
from .layout import Layout
from .observations import Observations
from .operators import Operator, RegionMeans, Stations, WeightedSums

__all__ = [
    "Alignment",
    "Ensemble",
    "Layout",
    "Observations",
    "Operator",
    "RegionMeans",
    "Stations",
    "WeightedSums",
]
