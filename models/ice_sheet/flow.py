"""The shallow-ice equation, by explicit finite volumes. Units are metres and years.

    ∂H/∂t = ∇·(D ∇s) + a − c,    D = Γ H⁵ |∇s|² + ρ g B H²

H is the thickness, s the surface, a the surface mass balance and c the calving rate. The first term
of D is deformation under Glen's law with n = 3, and the second is sliding at B times the driving
stress. D is evaluated at the corners of cells, and no ice crosses the edge of the grid.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from bayes_basis._types import Floats

ICE_DENSITY = 910.0
SEA_DENSITY = 1028.0
ICE_WEIGHT = ICE_DENSITY * 9.81
FREEBOARD = 1 - ICE_DENSITY / SEA_DENSITY
# Along the flow the linearised diffusivity is 3 D and across it D, so Δt < Δx² / (2 (3 + 1) D).
STABILITY = 0.12
LONGEST_STEP = 25.0

_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


class Budget(NamedTuple):
    """Volumes of ice in m³: the net gain at the surface, and the loss to the sea."""

    surface: float
    calved: float


def deformation_factor(softness: float) -> float:
    """Return Γ = 2 A (ρ g)³ / 5 for Glen's rate factor A, in Pa⁻³ a year."""
    return 2 * softness * ICE_WEIGHT**3 / 5


def surface_height(thickness: Floats, bed: Floats) -> Floats:
    """Return the height of the ice, land or sea, whether the ice is grounded or afloat."""
    return np.maximum(bed + thickness, FREEBOARD * thickness)


def flow(
    thickness: Floats,
    bed: Floats,
    *,
    spacing: float,
    years: float,
    softness: float,
    sliding: Floats | float = 0.0,
    balance: Floats | float = 0.0,
    calving: Floats | float = 0.0,
) -> tuple[Floats, Budget]:
    """Advance the thickness over a fixed bed, and return it with the ice gained and lost.

    ``softness`` is A, ``sliding`` is B in metres a year per Pa, and ``balance`` and ``calving`` are
    a and c in metres a year. Neither takes more ice than a cell holds.
    """
    thickness = np.array(thickness, dtype=float, order="C")
    bed, slip, balance, calving = (
        np.full(thickness.shape, field, dtype=float)
        for field in (bed, ICE_WEIGHT * sliding, balance, calving)
    )
    deformation = deformation_factor(softness)
    gained, calved = _advance(
        thickness, bed, slip, balance, calving, deformation, float(spacing), float(years)
    )
    return thickness, Budget(gained * spacing**2, calved * spacing**2)


@_kernel
def _advance(
    thickness: Floats,
    bed: Floats,
    slip: Floats,
    balance: Floats,
    calving: Floats,
    deformation: float,
    spacing: float,
    years: float,
) -> tuple[float, float]:
    rows, columns = thickness.shape
    surface = np.maximum(bed + thickness, FREEBOARD * thickness)
    diffusivity = np.zeros((rows + 1, columns + 1))
    east, north = np.zeros((rows, columns + 1)), np.zeros((rows + 1, columns))
    gained = calved = 0.0
    while years > 0:
        largest = _diffusivity(thickness, surface, slip, deformation, spacing, diffusivity)
        step = min(years, LONGEST_STEP, STABILITY * spacing**2 / max(largest, 1.0))
        _transfers(thickness, surface, diffusivity, step / spacing**2, east, north)
        for i in range(rows):
            for j in range(columns):
                ice = thickness[i, j] + east[i, j] - east[i, j + 1] + north[i, j] - north[i + 1, j]
                gain = max(step * balance[i, j], -ice)
                loss = min(step * calving[i, j], ice + gain)
                ice = max(ice + gain - loss, 0.0)
                thickness[i, j] = ice
                surface[i, j] = max(bed[i, j] + ice, FREEBOARD * ice)
                gained += gain
                calved += loss
        years -= step
    return gained, calved


@_kernel
def _diffusivity(
    thickness: Floats,
    surface: Floats,
    slip: Floats,
    deformation: float,
    spacing: float,
    out: Floats,
) -> float:
    """Write D at the inner corners, and return its largest value."""
    rows, columns = thickness.shape
    column_largest = np.zeros(columns)  # Unlike a scalar maximum, this is vectorised.
    for i in range(rows - 1):
        for j in range(columns - 1):
            ice = 0.25 * _corner_sum(thickness, i, j)
            # Differences along the two diagonals, each of length √2 Δx, give |∇s|².
            rising = surface[i + 1, j + 1] - surface[i, j]
            falling = surface[i + 1, j] - surface[i, j + 1]
            slope2 = (rising**2 + falling**2) / (2 * spacing**2)
            value = ice**2 * (deformation * ice**3 * slope2 + 0.25 * _corner_sum(slip, i, j))
            out[i + 1, j + 1] = value
            column_largest[j] = max(column_largest[j], value)
    return column_largest.max()


@_kernel
def _transfers(
    thickness: Floats,
    surface: Floats,
    diffusivity: Floats,
    rate: float,
    east: Floats,
    north: Floats,
) -> None:
    """Write the thickness that crosses each inner face in one step; ``rate`` is Δt / Δx²."""
    rows, columns = thickness.shape
    for i in range(rows):
        for j in range(columns - 1):
            face = 0.5 * rate * (diffusivity[i, j + 1] + diffusivity[i + 1, j + 1])
            moved = face * (surface[i, j] - surface[i, j + 1])
            east[i, j + 1] = _limit(moved, thickness[i, j], thickness[i, j + 1])
    for i in range(rows - 1):
        for j in range(columns):
            face = 0.5 * rate * (diffusivity[i + 1, j] + diffusivity[i + 1, j + 1])
            moved = face * (surface[i, j] - surface[i + 1, j])
            north[i + 1, j] = _limit(moved, thickness[i, j], thickness[i + 1, j])


@_kernel
def _corner_sum(field: Floats, i: int, j: int) -> float:
    return field[i, j] + field[i, j + 1] + field[i + 1, j] + field[i + 1, j + 1]


@_kernel
def _limit(moved: float, behind: float, ahead: float) -> float:
    """Let a face take at most a quarter of a cell's ice, so that bare peaks shed none."""
    return max(min(moved, 0.25 * behind), -0.25 * ahead)
