"""A made-up continent with the large features of North America. Positions are in km."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bayes_basis._types import Floats

SHAPE = (150, 194)
SPACING = 40.0


@dataclass(frozen=True)
class Geography:
    """Cell centres, the ice-free bed in metres, and the share of each cell on soft sediment."""

    spacing: float
    x: Floats
    y: Floats
    bed: Floats
    sediment: Floats


def continent(coarsening: int = 1) -> Geography:
    """Return the continent on the 194 × 150 grid, or on one ``coarsening`` times as coarse."""
    spacing = SPACING * coarsening
    y, x = (np.indices([size // coarsening for size in SHAPE]) + 0.5) * spacing

    def patch(east: float, north: float, across: float, along: float, lean: float = 0) -> Floats:
        """A Gaussian hill, whose axis moves ``lean`` km east for each km north."""
        return np.exp(
            -(((x - east - lean * (y - north)) / across) ** 2) - ((y - north) / along) ** 2
        )

    ripples = np.sin(x / 170 + 2 * np.sin(y / 310)) * np.cos(y / 210 + np.sin(x / 370))
    pacific, atlantic = 2300 - 0.3 * y, 5400 + 1100 * np.sin(np.pi * y / 6600)
    arctic = 4950 + 250 * np.sin(x / 900 - 3.5)
    inland = np.minimum.reduce([x - pacific, atlantic - x, arctic - y]) + 90 * ripples
    relief = (
        1500 * patch(2100, 2600, 430, 2200, lean=-0.3) * (1 + 0.2 * ripples)  # Cordillera
        + 500 * patch(3200, 1500, 800, 1500, lean=-0.3)  # Great Plains
        + 450 * patch(5900, 3000, 500, 600)  # Labrador
        + 600 * patch(5600, 4500, 450, 400, lean=-0.8)  # Baffin Island
        + 500 * patch(5400, 1000, 220, 700, lean=0.5)  # Appalachians
        - 520 * patch(4750, 3450, 520, 560)  # Hudson Bay
        - 650 * patch(5950, 3950, 800, 150)  # Hudson Strait
        - 300 * patch(4800, 1750, 450, 180)  # Great Lakes
    )
    bed = 300 + 70 * ripples + relief - 3800 * expit(-(inland + 150) / 70)
    sediment = np.minimum(patch(3100, 2600, 600, 1700, lean=-0.4) + expit(-bed / 80), 1)
    return Geography(spacing, x, y, bed, sediment)
