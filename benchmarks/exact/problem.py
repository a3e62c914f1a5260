"""A calibration problem that is cheap enough for its exact posterior to be sampled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]


def central_truth(rng: np.random.Generator, d: int) -> Floats:
    """Draw each parameter from the middle 70% of its range."""
    return 0.15 + 0.7 * rng.random(d)


@dataclass(frozen=True, eq=False)
class Problem:
    """A perfect simulator, observed with white noise, under a uniform prior on the unit cube.

    Attributes
    ----------
    d
        The number of parameters.
    simulate
        Maps points of shape (runs, d) to outputs of shape (runs, cells).
    sd
        The standard deviation of the noise in every cell.
    coords
        The axes of the grid that the cells fill, the last changing fastest.
    draw_truth
        Chooses the true parameters, given a generator and d.
    """

    name: str
    d: int
    simulate: Callable[[Floats], Floats]
    sd: float
    coords: Mapping[str, ArrayLike]
    draw_truth: Callable[[np.random.Generator, int], Floats] = central_truth

    def observe(self, seed: int) -> tuple[Floats, Floats]:
        """Return the true parameters and the noisy observations z."""
        rng = np.random.default_rng([seed, self.d])
        truth = self.draw_truth(rng, self.d)
        return truth, rng.normal(self.simulate(truth[None])[0], self.sd)

    def log_likelihood(self, points: Floats, z: Floats) -> Floats:
        """Return the log likelihood of z at each point, up to a constant."""
        misfit = self.simulate(points) - z
        return -0.5 * np.einsum("ij,ij->i", misfit, misfit) / self.sd**2
