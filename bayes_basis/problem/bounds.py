"""The ways to set a threshold on the implausibility."""

from numbers import Real
from typing import Literal

import numpy as np
from scipy.stats import chi2

from bayes_basis._types import Floats
from bayes_basis.basis import Geometry, Misfit
from bayes_basis.problem.null import NullDistribution

type Bound = Literal["calibrated", "field", "pragmatic", "coefficient"] | float

_BOUNDS = ("calibrated", "field", "pragmatic", "coefficient")


def threshold_of(
    bound: Bound,
    risk: float,
    null: NullDistribution,
    geometry: Geometry,
    misfit: Misfit,
    least_variance: Floats,
) -> float:
    """The threshold on I(x) − R. "pragmatic" needs each coefficient's `least_variance`."""
    coefficient = float(chi2.isf(risk, null.rank))
    if bound == "calibrated":
        return null.threshold(risk)
    if bound == "coefficient":
        return coefficient
    threshold = total_threshold(bound, risk, geometry) - misfit.reconstruction_error
    if bound == "pragmatic":
        root = misfit.loadings * np.sqrt(least_variance * misfit.variance_factors)
        spread = np.linalg.svd(root, compute_uv=False)[null.rank - 1]
        return max(float(threshold / (1 + spread**2)), coefficient)
    return threshold


def total_threshold(bound: Bound, risk: float, geometry: Geometry) -> float:
    """T, for the bounds that test the whole of I(x) at once; otherwise infinity."""
    if bound in ("field", "pragmatic"):
        return float(chi2.isf(risk, geometry.size))
    return np.inf if isinstance(bound, str) else float(bound)


def reconstruction_ratio(
    bound: Bound, risk: float, null: NullDistribution, geometry: Geometry
) -> float:
    """The reconstruction error over the most that `bound` allows: above 1 is terminal."""
    if bound == "calibrated":
        return null.reconstruction_ratio(geometry)
    return null.misfit(geometry).reconstruction_error / total_threshold(bound, risk, geometry)


def check_bound(bound: object) -> None:
    number = isinstance(bound, Real) and not isinstance(bound, bool) and float(bound) > 0
    if not (number or (isinstance(bound, str) and bound in _BOUNDS)):
        raise ValueError(
            f"`bound` must be one of {', '.join(map(repr, _BOUNDS))} or a positive number, but "
            f"got {bound!r}."
        )
