"""An emulated field as the input to a further model, which has data and parameters of its own.

The simulator gives a pollutant's concentration along a river. Fish are counted at some sites, and
there are fewer where there is more of it. The pollutant's uncertainty carries into its toxicity.
"""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import bayes_basis as bb

PRIORS = {"release": (1.0, 4.0), "decay": (0.02, 0.15)}  # mg/l, per km
KM = xr.DataArray(np.arange(0.0, 41.0), dims="km").pipe(lambda km: km.assign_coords(km=km))


def simulate(release, decay) -> xr.DataArray:
    """The concentration below an outfall, which takes a few km to mix across the river."""
    return (release * np.exp(-decay * KM) * (1 - np.exp(-KM / 2))).rename("concentration")


def build_model(emulator: bb.Emulator, observations: bb.Observations, fish: pd.Series) -> pm.Model:
    """`fish` holds counts by km, which need not be where the concentration was measured."""
    sites = [KM.indexes["km"].get_loc(km) for km in fish.index]
    with pm.Model(coords={"site": fish.index}) as model:
        theta = bb.Parameters(emulator.ensemble)
        bb.FieldLikelihood("z", emulator, theta, observed=observations)
        concentration = bb.EmulatedField("concentration", emulator, theta)

        abundance = pm.LogNormal("abundance", np.log(50), 1)
        toxicity = pm.HalfNormal("toxicity", 1)
        expected = abundance * pm.math.exp(-toxicity * concentration[sites])
        pm.Poisson("fish", expected, observed=fish.to_numpy(), dims="site")
    return model
