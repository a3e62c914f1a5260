from . import cov as cov
from . import idealised as idealised
from .data import Ensemble as Ensemble
from .data import Observations as Observations
from .data import design as design
from .data import RegionMeans as RegionMeans
from .data import Stations as Stations
from .data import WeightedSums as WeightedSums
