from . import cov as cov
from .data import Ensemble as Ensemble
from .data import Observations as Observations
