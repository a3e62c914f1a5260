"""Parameters, ensembles and observations: labels outside, plain vectors inside."""

from .alignment import Alignment
from .campaign import run_simulator
from .designs import design
from .ensemble import Ensemble
from .files import open_ensemble
from .layout import Layout
from .observations import Observations
from .operators import Operator, RegionMeans, Stations, WeightedSums
from .prior import Prior
from .space import ParameterSpace
from .tables import write_design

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
    "open_ensemble",
    "run_simulator",
    "write_design",
]
