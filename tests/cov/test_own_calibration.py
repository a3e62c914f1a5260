"""A covariance of the user's own, from the ensemble to the posterior, against a dense answer."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy.stats import multivariate_normal

import bayes_basis as bb

DAYS = np.arange(60.0)
TRUTH = {"a": 0.6, "period": 14.4, "slope": -0.5}


def periodic(lag, period):
    return np.exp(-2 * np.sin(np.pi * lag / period) ** 2)


class Periodic(bb.cov.Covariance):
    hyperparameters = ("sd", "period", "slope")

    def block(self, rows, columns):
        s, t = (bb.cov.positions(cells, "time") for cells in (rows, columns))
        growth = np.exp(self.slope * (s[:, None] + t) / 60)
        return self.sd**2 * growth * periodic(s[:, None] - t, self.period)


def simulate(a):
    return np.multiply.outer(a, DAYS / 30)


def dense(period, slope):
    growth = np.exp(slope * DAYS / 60)
    cycle = np.outer(growth, growth) * periodic(DAYS[:, None] - DAYS, period)
    return 0.3**2 * cycle + 0.1**2 * np.eye(60)


@pytest.mark.parametrize("learned", ["period"])
def test_a_hyperparameter_of_the_users_own_is_learned(learned):
    prior, grid, log_prior = {
        "period": (pm.Uniform.dist(13, 16), np.linspace(13, 16, 301), np.zeros_like),
    }[learned]
    known = {name: TRUTH[name] for name in ("period", "slope")}
    coords = {"time": xr.date_range("1970-01-01", periods=60)}
    z = np.random.default_rng(0).multivariate_normal(simulate(TRUTH["a"]), dense(**known))
    priors = {"a": (0, 1)}
    design = bb.design(priors, 15, random_seed=0)
    runs = xr.DataArray(simulate(design["a"].to_numpy()), coords, ("run", "time"))
    error = Periodic(sd=0.3, **{**known, learned: prior}) + bb.cov.WhiteNoise(sd=0.1)
    observations = bb.Observations(xr.DataArray(z, coords), error=error, discrepancy=0)

    emulator = bb.fit_emulator(bb.Ensemble(design, runs, priors), observations)
    nroy = bb.history_match(emulator, observations)
    posterior = bb.calibrate(emulator, observations, within=nroy, random_seed=0).posterior

    a = np.linspace(0, 1, 401)
    errors = [multivariate_normal(cov=dense(**{**known, learned: value})) for value in grid]
    log_density = np.array([each.logpdf(z - simulate(a)) for each in errors]).T + log_prior(grid)
    density = np.exp(log_density - log_density.max())
    for name, values, weights in (
        ("a", a, density.sum(axis=1)),
        (f"error_{learned}", grid, density.sum(axis=0)),
    ):
        mean = np.average(values, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        assert float(posterior[name].mean()) == pytest.approx(mean, abs=0.15 * sd)
        assert float(posterior[name].std()) == pytest.approx(sd, rel=0.1)
