"""Ensembles split into training and test runs, on which statistical claims are measured.

A test run plus a draw of the error stands in for observations whose true parameters are known.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

import bayes_basis as bb
from bayes_basis._types import Floats
from case_studies.data import famous, pism, pulmonary

from . import simulators

type ScaledError = Callable[[float], bb.cov.Covariance]


@dataclass(frozen=True)
class Problem:
    """Training and test runs. ``error(scale)`` is the usual error, its sd times ``scale``."""

    name: str
    train: bb.Ensemble
    test: bb.Ensemble
    error: ScaledError

    def cases(self, scale: float, count: int) -> Iterator[tuple[pd.Series, bb.Observations]]:
        """The parameters of some test runs inside the priors, and each run as noisy data."""
        train, error, rng = self.train, self.error(scale), np.random.default_rng(0)
        for row in np.flatnonzero(train.space.supports(self.test.values))[:count]:
            clean = bb.Observations(self.test.select([row]).outputs.isel(run=0), error).align(train)
            noisy = clean.layout.to_user(clean.values + clean.sample_error(1, rng)[0])
            yield self.test.design.iloc[row], bb.Observations(clean.label(noisy), error, 0)


def _white(sd: float) -> ScaledError:
    return lambda scale: bb.cov.WhiteNoise(sd=scale * sd)


def _correlated(sd: float, **lengthscale: float) -> ScaledError:
    return lambda scale: bb.cov.Matern32(sd=scale * sd, lengthscale=lengthscale)


def _analytic(
    name: str, simulate: Callable[[Floats], xr.DataArray], n_parameters: int, error: ScaledError
) -> Problem:
    def ensemble(random_seed: int) -> bb.Ensemble:
        design, priors = simulators.unit_design(100, n_parameters, random_seed)
        return bb.Ensemble(design, simulate(design.to_numpy()).rename(name), priors=priors)

    return Problem(name, ensemble(1), ensemble(2), error)


def _noisy() -> Problem:
    simulate = partial(simulators.noisy, random_seed=np.random.default_rng(3))
    return _analytic("noisy", simulate, 4, _white(0.2))


def _pulmonary() -> Problem:
    train, test = pulmonary.ensemble([1]), pulmonary.ensemble([2])
    return Problem("pulmonary", train, test, pulmonary.stated_error)


def _famous() -> Problem:
    train, test = famous.map_ensemble(slice(70)), famous.map_ensemble(slice(70, None))
    return Problem("famous", train, test, famous.stated_error)


def _pism() -> Problem:
    train, test = pism.ensemble(range(0, 400, 2)), pism.ensemble(range(400, 500))
    return Problem("pism", train, test, _white(0.3))


# The first three need BAYES_BASIS_DATA.
PROBLEMS: dict[str, Callable[[], Problem]] = {
    "pulmonary": _pulmonary,
    "famous": _famous,
    "pism": _pism,
    "smooth": partial(_analytic, "smooth", simulators.smooth, 5, _correlated(0.1, x=0.15, y=0.15)),
    "front": partial(_analytic, "front", simulators.front, 4, _white(0.2)),
    "noisy": _noisy,
    "few_active": partial(
        _analytic, "few_active", simulators.few_active, 20, _correlated(0.15, x=0.1, y=0.1)
    ),
}
