"""Grow an ice sheet from bare ground, coupling its flow to the climate, the sea and the mantle."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.ndimage import zoom

from bayes_basis._types import Floats

from .climate import glacial_climate, mass_balance
from .flow import ICE_DENSITY, SEA_DENSITY, Budget, flow, surface_height
from .geography import Geography, continent

PRIORS = {
    # Physics
    "flow_enhancement": (1.0, 5.0),  # multiplies SOFTNESS
    "sliding": (0.2, 3.0),  # over soft sediment, in mm a year per Pa
    "mantle_relaxation": (1000.0, 9000.0),  # years
    "lapse_rate": (5.0, 8.0),  # °C a km
    "snow_melt": (2.0, 5.0),  # mm a degree day
    "ice_melt": (7.0, 12.0),  # mm a degree day
    "calving": (2.0, 9.0),  # metres a year, for each km of water under floating ice
    # Climate; see `glacial_climate`
    "warming": (-1.5, 1.5),
    "eastern_warming": (-2.0, 2.0),
    "wetness": (0.75, 1.3),
    "eastern_wetness": (-0.4, 0.4),
}

SOFTNESS = 1.5e-17
HARD_BED_SLIDING = 0.05
MANTLE_DENSITY = 3300.0
COUPLING_YEARS = 100
COARSE_YEARS = 25_000
FINE_YEARS = 2_000


class State(NamedTuple):
    """Ice thickness, and how far the ice has pressed the bed down, in metres."""

    thickness: Floats
    depression: Floats


def simulate(**parameters: float) -> xr.DataArray:
    """Return the ice thickness in km, on 150 × 194 cells (y, x) of 40 km, after 27,000 years.

    Takes a value for each name in ``PRIORS``. The first 25,000 years are run on cells of 80 km,
    where a year costs a sixteenth as much.
    """
    _check(parameters)
    coarse, fine = continent(coarsening=2), continent()
    bare = State(np.zeros_like(coarse.bed), np.zeros_like(coarse.bed))
    grown, _ = evolve(bare, coarse, parameters, COARSE_YEARS)
    final, _ = evolve(refine(grown), fine, parameters, FINE_YEARS)
    km = {"units": "km"}
    coords = {"y": ("y", fine.y[:, 0], km), "x": ("x", fine.x[0], km)}
    return xr.DataArray(final.thickness / 1000, coords, ("y", "x"), name="thickness", attrs=km)


def evolve(
    state: State, land: Geography, parameters: Mapping[str, float], years: float
) -> tuple[State, Budget]:
    """Advance the ice and the bed, which sinks towards local isostatic balance."""
    climate_names = ("warming", "eastern_warming", "wetness", "eastern_wetness")
    climate = glacial_climate(land, **{name: parameters[name] for name in climate_names})
    melting = {name: parameters[name] for name in ("lapse_rate", "snow_melt", "ice_melt")}
    sliding = parameters["sliding"] / 1000 * np.maximum(land.sediment, HARD_BED_SLIDING)

    thickness, depression = state
    budget = np.zeros(2)
    for start in np.arange(0, years, COUPLING_YEARS):
        interval = min(COUPLING_YEARS, years - start)
        bed = land.bed - depression
        water_beneath = np.maximum(-bed - ICE_DENSITY / SEA_DENSITY * thickness, 0)
        thickness, change = flow(
            thickness,
            bed,
            spacing=1000 * land.spacing,
            years=interval,
            softness=parameters["flow_enhancement"] * SOFTNESS,
            sliding=sliding,
            balance=mass_balance(climate, surface_height(thickness, bed), **melting),
            calving=parameters["calving"] / 1000 * water_beneath,
        )
        budget += change
        load = np.maximum(ICE_DENSITY * thickness - SEA_DENSITY * np.maximum(-land.bed, 0), 0)
        relaxed = -np.expm1(-interval / parameters["mantle_relaxation"])
        depression = depression + relaxed * (load / MANTLE_DENSITY - depression)
    return State(thickness, depression), Budget(*budget)


def refine(state: State) -> State:
    """Interpolate to cells of half the width, which keeps the volume of ice."""
    return State(*(zoom(field, 2, order=1, mode="nearest", grid_mode=True) for field in state))


def _check(parameters: Mapping[str, float]) -> None:
    if parameters.keys() != PRIORS.keys():
        raise TypeError(
            f"Expected the parameters in PRIORS. Add {sorted(PRIORS.keys() - parameters)} "
            f"and remove {sorted(parameters.keys() - PRIORS)}."
        )
    # Far outside the priors, the stable time step shrinks until a run never ends.
    for name, (low, high) in PRIORS.items():
        least, greatest = (low / 10 if low > 0 else low * 10), high * 10
        if not least <= parameters[name] <= greatest:
            raise ValueError(
                f"Expected {name} from {least:g} to {greatest:g}, got {parameters[name]}. "
                f"Check its units: the prior range is {low:g} to {high:g}."
            )
