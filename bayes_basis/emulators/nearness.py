"""How much each run says about the emulator's error at the true parameters.

Once waves are pooled, most of the error belongs to runs that have been ruled out. The error that
matters is that of the runs whose fields are like the observations.
"""

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.basis import Geometry
from bayes_basis.data import Observations

_FEWEST, _FOR_EACH_INPUT, _SHARE = 15, 3, 0.2  # the runs that count in full, at the least
_ALIKE = 16.0  # a range of squared distances that one space-filling wave seldom passes
DECAY = 3
"""The power of the squared distance by which weights fall: enough to outweigh quadratic errors."""


def nearness(distances: Floats, n_inputs: int) -> Floats:
    """A weight of 1 for the runs at the least squared `distances` from z, and less for the rest.

    The less the runs are gathered around z, the more of them count in full.
    """
    count = max(_FEWEST, _FOR_EACH_INPUT * n_inputs, int(_SHARE * len(distances)))
    radius = np.sort(distances)[:count][-1] + 1.0  # runs within the errors are all as near
    radius *= max(1.0, _ALIKE * radius / (np.quantile(distances, 0.9) + 1.0)) ** 2
    return np.asarray((radius / np.maximum(distances, radius)) ** DECAY).clip(1e-30)


def target_of(observations: Observations, geometry: Geometry) -> Floats | None:
    """z in the coordinates of the runs, or None if several experiments have one each."""
    return geometry.observed if len(list(observations.experiments())) == 1 else None
