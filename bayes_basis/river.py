"""A spill in a river, as a simulator for demonstrations.

Something leaked at midnight, and three gauges downstream have measured it every hour since. How
much was spilt, and where? The speed of the current and the rate of mixing are not known either.
"""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from bayes_basis import cov
from bayes_basis._types import Seed
from bayes_basis.data import Observations

__all__ = ["PRIORS", "TRUTH", "observations", "simulate"]

PRIORS = {
    "tonnes_spilt": (1.0, 10.0),
    "km_upstream": (2.0, 20.0),  # from the first gauge
    "current_km_h": (0.8, 2.0),
    "mixing_km2_h": (0.3, 2.0),
}
TRUTH = dict(zip(PRIORS, (4.0, 13.0, 1.5, 0.8), strict=True))
SD = 0.05
"""The error of a measurement, in mg a litre."""

_GAUGE = xr.DataArray([0.0, 10.0, 20.0], dims="km")
_HOUR = xr.DataArray(np.arange(1.0, 37.0), dims="hour")
_CROSS_SECTION = 200.0  # square metres


def simulate(point: Mapping[str, float]) -> xr.DataArray:
    """Return the concentration at each gauge and hour, as the spill drifts and spreads."""
    offset = _GAUGE + point["km_upstream"] - point["current_km_h"] * _HOUR
    variance = 2 * point["mixing_km2_h"] * _HOUR
    tonnes_a_km = point["tonnes_spilt"] * np.exp(-0.5 * offset**2 / variance)
    concentration = 1000 / _CROSS_SECTION * tonnes_a_km / np.sqrt(2 * np.pi * variance)
    return xr.DataArray(
        concentration, {"km": _GAUGE, "hour": _HOUR}, name="concentration", attrs={"units": "mg/L"}
    )


def observations(*, random_seed: Seed = None) -> Observations:
    """Return noisy measurements of the spill in `TRUTH`. They came from this very simulator."""
    exact = simulate(TRUTH)
    z = exact.copy(data=np.random.default_rng(random_seed).normal(exact, SD))
    return Observations(z, cov.WhiteNoise(sd=SD), discrepancy=0)
