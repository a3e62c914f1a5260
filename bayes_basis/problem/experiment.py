"""One experiment's observations beside an emulator, under known errors."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from bayes_basis._threads import small_matrices
from bayes_basis._types import Floats
from bayes_basis.basis import Geometry
from bayes_basis.basis.selection import RISK
from bayes_basis.data import Alignment, Observations
from bayes_basis.emulators import Emulator
from bayes_basis.parameters import Prior
from bayes_basis.problem.null import NullDistribution

_MAX_ALTERNATIVES = 27


@dataclass(frozen=True, eq=False)
class Experiment:
    """Observations with no unknowns, at one value of the `controls`. The rest follows from them."""

    emulator: Emulator
    observations: Observations
    controls: Floats

    @cached_property
    def alignment(self) -> Alignment:
        return self.observations.align(self.emulator.ensemble)

    @cached_property
    def geometry(self) -> Geometry:
        return self.emulator.basis.span.measure(self.alignment)

    @cached_property
    def null(self) -> NullDistribution:
        geometry = self.geometry
        with small_matrices(self.emulator.ensemble.n_runs):
            return NullDistribution.measure(self.emulator, geometry)


def experiments_of(emulator: Emulator, observations: Observations) -> tuple[Experiment, ...]:
    """Each experiment of `observations`, whose errors are known."""
    space = emulator.ensemble.space
    return tuple(
        Experiment(emulator, each, space.setting(controls))
        for controls, each in observations.experiments()
    )


def is_sd(unknown: str) -> bool:
    """Whether the unknown of this name multiplies a standard deviation."""
    return unknown.endswith("_sd") and "lengthscale" not in unknown


def credible_errors(observations: Observations) -> list[dict[str, float]]:
    """Values that span the central 99% of the priors on the errors, the most central first.

    A larger sd only keeps more, so each is at its upper end. The other unknowns lie on a grid.
    """
    unknowns = observations.unknowns()
    n_axes = max(sum(not is_sd(name) for name in unknowns), 1)
    grid = np.linspace(RISK, 1 - RISK, int(np.clip(_MAX_ALTERNATIVES ** (1 / n_axes) + 1e-9, 2, 7)))
    grid = grid[np.argsort(np.abs(grid - 0.5), kind="stable")]
    axes = [
        Prior(prior, repr(name)).quantile(np.array([1 - RISK]) if is_sd(name) else grid)
        for name, prior in unknowns.items()
    ]
    return [dict(zip(unknowns, map(float, point), strict=True)) for point in product(*axes)]
