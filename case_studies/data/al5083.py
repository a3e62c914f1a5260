"""Flyer-plate impacts on aluminium 5083 (Walters et al. 2018): 1,000 runs of 11 parameters."""

import numpy as np
import pandas as pd
import xarray as xr

import bayes_basis as bb
from case_studies.data._shared import design_ranges, locate

SOURCE = "It is examples/Al_5083/data in github.com/lanl/SEPIA."
SHOTS, VELOCITIES = [104, 105, 106], ["V4", "V6", "V8", "V10"]


def ensemble() -> bb.Ensemble:
    """Return four velocities of each of three shots, in m/s."""
    design = pd.read_csv(locate("al5083/Al.trial5.design.txt", SOURCE), sep=r"\s+")
    return bb.Ensemble(design, 1e4 * _velocities("features_cdf"), priors=design_ranges(design))


def observations() -> bb.Observations:
    """Return the measured velocities, each with a variance of a hundredth of its value."""
    z = _velocities("features_cdf_obs")[0]
    return bb.Observations(z, bb.cov.WhiteNoise(sd=np.sqrt(0.01 * z)))


def _velocities(prefix: str) -> xr.DataArray:
    tables = [pd.read_csv(locate(f"al5083/{prefix}{shot}S.csv", SOURCE)) for shot in SHOTS]
    values = np.stack([table.to_numpy()[:, 3::2] for table in tables], axis=1)
    coords = {"shot": SHOTS, "feature": VELOCITIES}
    return xr.DataArray(values, coords, ("run", *coords), name="velocity")
