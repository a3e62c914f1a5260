"""A glacial climate, and the degree-day mass balance that it gives."""

from dataclasses import dataclass

import numpy as np

from bayes_basis._types import Floats

from .geography import Geography

SEASONAL_AMPLITUDE = 14.0
# Precipitation falls by a factor of e over this many metres of height.
DRYING_HEIGHT = 4000.0


@dataclass(frozen=True)
class Climate:
    """Annual mean temperature (°C) and precipitation (metres of ice a year), at sea level."""

    temperature: Floats
    precipitation: Floats


def glacial_climate(
    land: Geography,
    *,
    warming: float,
    eastern_warming: float,
    wetness: float,
    eastern_wetness: float,
) -> Climate:
    """Return a climate that is colder and drier to the north, and milder towards the Pacific.

    ``warming`` (°C) and the factor ``wetness`` apply everywhere. The eastern terms, the second of
    them a log factor, reach their value 2,500 km east of the centre and its negative as far west.
    """
    north, east = (land.y - 3000) / 1000, (land.x - 4000) / 2500
    temperature = -14 - 9 * north + 5 * np.minimum(east, 0) ** 2
    precipitation = 0.22 * np.exp(-0.2 * north + 0.25 * np.minimum(east**2, 1))
    return Climate(
        temperature + warming + eastern_warming * east,
        precipitation * wetness * np.exp(eastern_wetness * east),
    )


def mass_balance(
    climate: Climate, surface: Floats, *, lapse_rate: float, snow_melt: float, ice_melt: float
) -> Floats:
    """Return snowfall less melt, in metres of ice a year.

    Temperature follows T + A cos φ through the year, and is above freezing for |φ| < φ₀, which
    gives 365 (T φ₀ + A sin φ₀) / π degree days. Snow falls for the rest of the year, and melts
    before the ice does. ``lapse_rate`` is in °C a km, and the melt factors in mm a degree day.
    """
    temperature = climate.temperature - lapse_rate / 1000 * surface
    cosine = np.clip(-temperature / SEASONAL_AMPLITUDE, -1, 1)
    thaw = np.arccos(cosine)
    degree_days = 365 / np.pi * (temperature * thaw + SEASONAL_AMPLITUDE * np.sqrt(1 - cosine**2))
    snowfall = climate.precipitation * np.exp(-surface / DRYING_HEIGHT) * (1 - thaw / np.pi)
    snow_left = snowfall - snow_melt / 1000 * degree_days
    return np.where(snow_left > 0, snow_left, snow_left * (ice_melt / snow_melt))
