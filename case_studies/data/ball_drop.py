"""Balls dropped from a tower, as in SEPIA's example: 80 runs, and 15 timed falls."""

import numpy as np
import pandas as pd
import xarray as xr

import bayes_basis as bb
from case_studies.data._shared import locate

SOURCE = "It is examples/Ball_Drop/data/data_ball_drop_2 in github.com/lanl/SEPIA."
PRIORS = {"C": (0.2, 2.0), "g": (8.0, 12.0)}
CONTROLS = ["R", "rho"]
AIR = 1.184  # kg/m³


def ensemble() -> bb.Ensemble:
    """Return the time that each simulated ball takes to fall 101 distances."""
    design = pd.DataFrame(_read("desNative80x4Cg.txt"), columns=[*CONTROLS, *PRIORS])
    height = xr.Variable("height", _read("simHeights101x1"), {"units": "m"})
    times = xr.DataArray(_read("sims101x80Cg.txt").T, {"height": height}, ["run", "height"], "time")
    return bb.Ensemble(design, times.assign_attrs(units="s"), PRIORS, controls=CONTROLS)


def measurements() -> pd.DataFrame:
    """Return a row for each timed fall."""
    columns = ["R", "air", "rho", "height", "value", "sd"]
    return pd.DataFrame(_read("fieldDat15x6gparam.txt"), columns=columns).drop(columns="air")


def fall_time(height, radius, density, drag, g):
    """Return the exact time to fall from rest, against a drag that goes as the speed squared."""
    k = 3 * drag * AIR / (8 * radius * density)
    return np.arccosh(np.exp(k * height)) / np.sqrt(k * g)


def exact_marginals(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the posterior mass of each parameter on a fine grid, from the formula itself."""
    axes = {name: np.linspace(*ends, 600) for name, ends in PRIORS.items()}
    squares = sum(
        ((fall_time(row.height, row.R, row.rho, *np.ix_(*axes.values())) - row.value) / row.sd) ** 2
        for row in table.itertuples()
    )
    weights = np.exp((squares.min() - squares) / 2)
    return {
        name: pd.Series(weights.sum(axis=1 - k) / weights.sum(), axis)
        for k, (name, axis) in enumerate(axes.items())
    }


def _read(name: str) -> np.ndarray:
    return np.loadtxt(locate(f"ball_drop/{name}", SOURCE))
