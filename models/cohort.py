"""A cohort: each member has its own parameters, drawn from a population, and all share an emulator.

The simulator is the concentration of a drug after one dose. Every patient's observations inform
the population, and the population steadies the estimates for patients who have few.
"""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import xarray as xr

import bayes_basis as bb

PRIORS = {"absorption": (0.8, 3.0), "elimination": (0.1, 0.5)}  # per hour
HOURS = xr.DataArray(np.arange(0.5, 12.1, 0.5), dims="hour").pipe(lambda h: h.assign_coords(hour=h))


def simulate(absorption, elimination) -> xr.DataArray:
    """The concentration in the blood, for numbers or for DataArrays along ``run``."""
    curve = np.exp(-elimination * HOURS) - np.exp(-absorption * HOURS)
    return (curve * absorption / (absorption - elimination)).rename("concentration")


def build_model(emulator: bb.Emulator, patients: Mapping[str, bb.Observations]) -> pm.Model:
    """A likelihood for each patient. Errors that share a prior object share one variable."""
    with pm.Model(coords={"patient": list(patients)}) as model:
        theta = {}
        for name, (low, high) in PRIORS.items():
            mean = pm.Uniform(f"{name}_mean", low, high)
            sd = pm.LogNormal(f"{name}_sd", np.log((high - low) / 8), 0.5)
            # The emulator is valid only where it has runs, so every patient must stay there.
            theta[name] = pm.TruncatedNormal(name, mean, sd, lower=low, upper=high, dims="patient")
        for i, (patient, observations) in enumerate(patients.items()):
            own = {name: values[i] for name, values in theta.items()}
            bb.FieldLikelihood(patient, emulator, own, observed=observations)
    return model
