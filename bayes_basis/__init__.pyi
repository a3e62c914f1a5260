from . import cov as cov
from . import idealised as idealised
from .data import Ensemble as Ensemble
from .data import Observations as Observations
