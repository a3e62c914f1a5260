"""The calibration-optimal rotation of Salter et al. (2019), solved exactly.

In whitened principal coordinates, let p be the shares of ensemble variance and a the coefficients
of z. One step maximises (uᵀa)² over unit vectors u that explain a share Σ p u² of at least v. If
u = a/|a| does, it is the answer. Otherwise u ∝ a / (t − p) for the one t > max p that makes the
share exactly v. Each step works in the complement of the vectors before it.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import brentq

from bayes_basis._types import Floats


def best_direction(shares: Floats, target: Floats, floor: float) -> Floats:
    """One step, for `shares` in descending order. An unreachable floor gives the leading axis."""
    leading = np.eye(1, len(shares))[0]
    if floor >= shares[0] * (1 - 1e-12) or not target.any():
        return leading

    def direction(log_gap: float) -> Floats:
        u = target / (np.exp(log_gap) + 1 - shares / shares[0])
        return u / np.linalg.norm(u)

    def surplus(log_gap: float) -> float:
        return float(shares @ direction(log_gap) ** 2 - floor)

    closest, farthest = -35.0, 35.0  # log(t / max p − 1), across the whole range of a float
    if surplus(farthest) >= 0:
        return target / np.linalg.norm(target)
    if surplus(closest) > 0:
        return direction(brentq(surplus, closest, farthest, xtol=1e-13))
    # z has no part along the leading axis, so that axis only makes up the missing variance.
    rest = direction(closest) * (1 - leading)
    rest /= np.linalg.norm(rest)
    weight = (floor - shares @ rest**2) / (shares[0] - shares @ rest**2)
    return np.sqrt(weight) * leading + np.sqrt(1 - weight) * rest


def rotate(shares: Floats, target: Floats, floors: Sequence[float]) -> Floats:
    """The orthogonal matrix Λᵀ, one rotated vector a row.

    The first rows take one step for each of `floors`. The rest are the principal axes of the
    variance that remains.
    """
    chosen = []
    axes, remaining = np.eye(len(shares)), shares
    for floor in floors[: len(shares) - 1]:
        if floor >= remaining[0]:
            chosen.append(axes[0])
            axes, remaining = axes[1:], remaining[1:]
            continue
        u = best_direction(remaining, axes @ target, floor)
        chosen.append(u @ axes)
        complement = null_space(u[None]).T
        variances, turn = np.linalg.eigh((complement * remaining) @ complement.T)
        axes, remaining = turn.T[::-1] @ complement @ axes, np.maximum(variances[::-1], 1e-300)
    return np.vstack([*chosen, axes])
