"""Interactions that a design cannot see, as when no run moves two parameters at once.

Left-out runs of such a design are predicted well whether or not the parameters interact. So the
variance of those interactions cannot be measured, and has to come from a prior.
"""

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.emulators.switches import input_sources

_EXACT = 1e-12  # the share of a product's variance that rounding leaves unexplained
_LOG_SCALE = -3.0  # so smooth that only the trend of squares and products is left of the process


def unseen_interactions(inputs: Floats) -> Floats | None:
    """The hyperparameters of a process that stands for them, or None if the design hides none.

    Given the runs, its variance is zero wherever they settle a quadratic, and about 1 at a typical
    point that they do not.
    """
    centred, d = inputs - inputs.mean(axis=0), inputs.shape[1]
    # An input that never varies has no products, nor have the indicators of one switch.
    sources = np.where(np.ptp(inputs, axis=0) > 0, input_sources(inputs), -1)
    partners = ((i, centred[:, sources > sources[i]]) for i in np.flatnonzero(sources >= 0))
    if not any(_hidden(centred[:, i], others) for i, others in partners):
        return None
    typical = (d / 12) ** 2  # |x|⁴
    return np.array([*[_LOG_SCALE] * d, -14.0, 20.0, -4 * _LOG_SCALE - np.log(typical), -10.0])


def _hidden(one: Floats, others: Floats) -> bool:
    """Whether the runs cannot tell some product of `one` and another input from a straight line."""
    others = others.T
    lines = np.stack(np.broadcast_arrays(1.0, one, others), axis=-1)
    products = (one * others)[..., None]
    left = products - lines @ (np.linalg.pinv(lines) @ products)
    return bool((np.sum(left**2, axis=(1, 2)) <= _EXACT * np.sum(products**2, axis=(1, 2))).any())
