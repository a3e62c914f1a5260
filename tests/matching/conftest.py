import numpy as np
import pytest
import xarray as xr

import bayes_basis as bb

PRIORS = {"height": (0.5, 2.0), "position": (0.3, 0.7), "tilt": (-1.0, 1.0)}
TRUTH = {"height": 1.4, "position": 0.55, "tilt": 0.3}
X = np.linspace(0, 1, 80)


def simulate(design):
    height, position, tilt = (design[name].to_numpy()[:, None] for name in PRIORS)
    bump = height * np.exp(-(((X - position) / 0.15) ** 2))
    fields = {"bump": (("run", "x"), bump), "slope": (("run", "x"), tilt * X + 0.2 * tilt**2)}
    return xr.Dataset(fields, coords={"x": X})


class Bump:
    """A small simulator with two fields, and noisy observations of it."""

    priors, truth, x, sd = PRIORS, TRUTH, X, 0.05

    def __init__(self):
        self.ensemble = self.run(bb.design(PRIORS, 40, random_seed=0))
        self.observations = self.observe()
        self.emulator = bb.fit_emulator(self.ensemble, self.observations)
        self.nroy = bb.history_match(self.emulator, self.observations)

    def run(self, design, priors=PRIORS):
        return bb.Ensemble(design, simulate(design), priors=priors)

    def field(self, **changes):
        clean = simulate(self.ensemble.space.frame(np.array([[*(TRUTH | changes).values()]])))
        noise = np.random.default_rng(1).normal(0, self.sd, (2, len(X)))
        clean = clean.isel(run=0)
        return clean.assign(bump=clean["bump"] + noise[0], slope=clean["slope"] + noise[1])

    def observe(self, field=None, sd=sd, **options):
        field = self.field() if field is None else field
        return bb.Observations(field, error=bb.cov.WhiteNoise(sd=sd), **options)


@pytest.fixture(scope="session")
def bump():
    return Bump()
