"""A cheap stand-in for the emulator's variances, good where the posterior is.

A variance and its gradient cost n² operations, and a mean only n. Over a posterior the variances
change slowly, so a sketch keeps the exact means and takes each log variance as a quadratic in the
inputs. NUTS follows the sketch, and importance weights then restore the exact posterior.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from bayes_basis._types import Floats
from bayes_basis.emulators.kernel import Kernel

SOFTER = 0.2  # times a wall's stiffness, since a sketch does not know just where the wall stands
_LEAST_EFFICIENCY = 0.6


class Sketch(NamedTuple):
    """Variances v = σ² exp Σⱼ (bⱼ + cⱼ uⱼ) uⱼ, with u the inputs less `centre`."""

    kernel: Kernel  # the means, and σ²
    centre: Floats  # (d,)
    slope: Floats  # b, (q, d)
    curve: Floats  # c, (q, d)

    @classmethod
    def fit(cls, kernel: Kernel, inputs: Floats) -> Self:
        """By least squares, at `inputs` that sample the posterior."""
        centre, spread = inputs.mean(axis=0), inputs.std(axis=0).clip(1e-12)
        u = (inputs - centre) / spread
        logs = np.log(kernel.moments(inputs)[1].clip(1e-300))
        weights = np.linalg.lstsq(np.hstack([np.ones((len(u), 1)), u, u**2]), logs, 1e-3)[0]
        slope, curve = np.hsplit(weights[1:].T, 2)
        flat = kernel._replace(variance=np.exp(weights[0]), nugget=np.zeros_like(weights[0]))
        return cls(flat.without_triangle(), centre, slope / spread, curve / spread**2)


def is_close(log_ratios: Floats) -> bool:
    """Whether a sketch will do, from the log of the posterior over it at a posterior sample.

    For weights w, the share of the sketch's draws that is effective is 1 / (E w · E 1/w).
    """
    loss = logsumexp(log_ratios) + logsumexp(-log_ratios) - 2 * np.log(len(log_ratios))
    return bool(loss < -np.log(_LEAST_EFFICIENCY))
