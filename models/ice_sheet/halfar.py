"""Halfar's similarity solution: a dome that spreads on a flat bed, with no mass balance."""

import numpy as np

from bayes_basis._types import Floats

from .flow import deformation_factor, flow

HEIGHT = 3600.0
RADIUS = 750e3
SOFTNESS = 1e-16
# t₀ = (7/4)³ R₀⁴ / (18 Γ H₀⁷) is the age at which the dome has that height and radius.
START = (7 / 4) ** 3 * RADIUS**4 / (18 * deformation_factor(SOFTNESS) * HEIGHT**7)


def thickness(distance: Floats, age: float) -> Floats:
    """Return H = H₀ τ² [1 − (τ r / R₀)^(4/3)]^(3/7) in metres, where τ = (t₀ / t)^(1/18)."""
    shrink = (START / age) ** (1 / 18)
    return (
        HEIGHT * shrink**2 * np.maximum(1 - (shrink * distance / RADIUS) ** (4 / 3), 0) ** (3 / 7)
    )


def solve(spacing: float, years: float = 25_000) -> tuple[Floats, Floats]:
    """Return the numerical and the exact thickness, ``years`` after ``START``."""
    half_width = round(1200e3 / spacing)
    axis = spacing * np.arange(-half_width, half_width + 1)
    distance = np.hypot(axis, axis[:, None])
    initial = thickness(distance, START)
    final, _ = flow(
        initial, np.zeros_like(initial), spacing=spacing, years=years, softness=SOFTNESS
    )
    return final, thickness(distance, START + years)
