"""Forest fraction in 100 runs of the FAMOUS climate model (McNeall et al., 2016)."""

from collections.abc import Sequence

import xarray as xr

import bayes_basis as bb

from ._shared import design_ranges, locate

SOURCE = (
    "The files are netCDF copies of famous_forest_fraction.RData in "
    "https://github.com/dougmcneall/famous-git and forest_fraction_obs_map.RData in "
    "https://github.com/dougmcneall/augmented_emulator (McNeall et al., 2016). "
    "The observed map is under the UK Non-Commercial Government Licence."
)
PARAMETERS = ("F0", "LAI_MIN", "NL0", "R_GROW", "TUPP", "Q10", "V_CRIT_ALPHA")
FORESTS = ("AMAZ", "SEASIA", "CONGO", "NAMERICA")


def map_ensemble(runs: slice = slice(None)) -> bb.Ensemble:
    """Return the broadleaf maps at the positions ``runs``. The ocean is NaN."""
    return _ensemble(_runs().isel(run=runs)["broadleaf"])


def regional_ensemble(regions: Sequence[str] = FORESTS) -> bb.Ensemble:
    """Return the mean forest fraction of some regions: the four forests, or ``"GLOB"``."""
    return _ensemble(_runs()["forest_fraction"].sel(region=list(regions)))


def stated_error(scale: float = 1.0) -> bb.cov.Covariance:
    """Return the authors' error on a forest fraction, with its sd multiplied by ``scale``."""
    return bb.cov.WhiteNoise(sd=scale * 0.05)


def map_observations(error: bb.cov.Covariance | None = None) -> bb.Observations:
    """Return the observed broadleaf map, whose land mask is not the model's."""
    return _observations(_observed()["broadleaf"], error)


def regional_observations(
    regions: Sequence[str] = FORESTS, error: bb.cov.Covariance | None = None
) -> bb.Observations:
    """Return the observed mean forest fraction of some regions."""
    return _observations(_observed()["forest_fraction"].sel(region=list(regions)), error)


def default_parameters() -> dict[str, float]:
    """Return the values at which the model is usually run."""
    runs = _runs()
    return {name: float(runs[name].attrs["default"]) for name in PARAMETERS}


def _runs() -> xr.Dataset:
    return xr.load_dataset(locate("famous/famous_forest.nc", SOURCE)).drop_vars("run_id")


def _observed() -> xr.Dataset:
    return xr.load_dataset(locate("famous/famous_forest_obs.nc", SOURCE))


def _ensemble(outputs: xr.DataArray) -> bb.Ensemble:
    design = _runs()[list(PARAMETERS)].to_dataframe()
    return bb.Ensemble(design.loc[outputs["run"].values], outputs, priors=design_ranges(design))


def _observations(values: xr.DataArray, error: bb.cov.Covariance | None) -> bb.Observations:
    return bb.Observations(values, error=stated_error() if error is None else error)
