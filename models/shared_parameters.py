"""Two simulators, each with its own runs and emulator, that have a parameter in common.

A heated rod gives only the ratio of its conductivity to its heat capacity. A cooling fin of the
same metal gives the conductivity. Calibrated together, they give the capacity too.
"""

import numpy as np
import pymc as pm
import xarray as xr

import bayes_basis as bb

ROD_PRIORS = {"conductivity": (50.0, 150.0), "capacity": (2.0, 4.0)}  # W/(m K), MJ/(m³ K)
FIN_PRIORS = {"conductivity": (50.0, 150.0), "transfer": (10.0, 40.0)}  # W/(m K), W/(m² K)
SECONDS = xr.DataArray(np.linspace(5, 150, 30), dims="t").pipe(lambda t: t.assign_coords(t=t))
METRES = xr.DataArray(np.linspace(0, 0.1, 20), dims="x").pipe(lambda x: x.assign_coords(x=x))


def simulate_rod(conductivity, capacity) -> xr.DataArray:
    """How far the middle of a 10 cm rod is above its ends, in K, as it evens out."""
    rate = conductivity / (1e6 * capacity) * (np.pi / 0.1) ** 2
    return (40 * np.exp(-rate * SECONDS)).rename("rod")


def simulate_fin(conductivity, transfer) -> xr.DataArray:
    """How far a long fin, 1 mm thick and fed 50 W a metre, is above the air, in K."""
    decay = np.sqrt(2 * transfer / (conductivity * 0.001))
    return (50 / (conductivity * 0.001 * decay) * np.exp(-decay * METRES)).rename("fin")


def build_model(
    rod: bb.Emulator,
    rod_observations: bb.Observations,
    fin: bb.Emulator,
    fin_observations: bb.Observations,
) -> pm.Model:
    """Each emulator takes the parameters that it knows from `theta`, by name."""
    with pm.Model() as model:
        theta = bb.Parameters(rod.ensemble)  # or the rod's NROY space
        transfer = pm.Uniform("transfer", *FIN_PRIORS["transfer"])
        bb.FieldLikelihood("rod", rod, theta, observed=rod_observations)
        bb.FieldLikelihood("fin", fin, {**theta, "transfer": transfer}, observed=fin_observations)
    return model
