"""Make format 1 files with waves of every kind and two posteriors, and record their answers.

The library that runs this must be the release that wrote format 1, commit ef0bd58:
``PYTHONPATH=<that tree> python tests/storage/make_release_fixture.py``.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from answers import answers, checks, fields

import bayes_basis as bb
from bayes_basis.storage.schema import VERSION

FOLDER = Path(__file__).parent / "fixtures"
PRIORS = {"a": (0.0, 1.0), "b": pm.Normal.dist(1, 0.3)}
X = xr.DataArray(np.linspace(0, 1, 7), coords={"x": np.linspace(0, 1, 7)})
SITE = xr.DataArray([1.0, 2.0], coords={"site": ["north", "south"]})


def simulate(design):
    a, b, c = (xr.DataArray(design[name].to_numpy(), dims="run") for name in "abc")
    f = b * np.sin(3 * X + 2 * a) + c * X + 0.1 * np.sin(23 * a * b) * np.cos(9 * X)
    return xr.Dataset({"f": f.where(X < 1), "g": np.exp(0.5 * a * SITE - 0.3 * b * c)})


def ensemble_at(design, rng):
    design = design.assign(c=rng.permutation(np.linspace(0, 1, len(design))))
    return bb.Ensemble(design, simulate(design), PRIORS, controls=["c"], transform={"g": "log"})


def make_chain(rng):
    settings, noise = pd.DataFrame({"c": [0.3, 0.8]}), bb.cov.WhiteNoise(sd=0.05)
    z = simulate(settings.assign(a=0.4, b=1.1)).rename(run="experiment")
    z = z.map(lambda field: field + 0.03 * rng.standard_normal(field.shape))
    length = {"x": pm.Uniform.dist(0.2, 0.8)}
    smooth = {"f": bb.cov.Matern32(sd=pm.HalfNormal.dist(0.05), lengthscale=length)}
    learned = bb.Observations(z, noise, smooth, settings=settings)
    known = bb.Observations(z, noise, settings=settings)

    first = ensemble_at(bb.design(PRIORS, 20, random_seed=0), rng)
    emulator = bb.fit_emulator(first, learned, n_vectors=3)
    nroy = bb.history_match(emulator, learned)
    nroy = bb.match_cells(bb.fit_cell_emulator(first), known, nroy, nth=2)
    nroy = bb.match_cells(emulator, learned, nroy, summary="mean")
    second = ensemble_at(nroy.design(16, random_seed=0), rng)
    nroy = bb.match_cells(bb.fit_cell_emulator(second, shared=False), known, nroy, summary="rms")
    paper = bb.fit_emulator(second, known, n_vectors=4, method="paper")
    nroy = bb.history_match(paper, known, nroy, bound="field")
    # Beyond the runs along the badly emulated pattern, so that the variance factors exceed 1.
    beyond = bb.Observations(z.assign(f=z.f + 0.3 * np.cos(9 * X)), noise, settings=settings)
    return bb.history_match(bb.fit_emulator(first.pool(second), beyond, n_vectors=4), beyond, nroy)


if __name__ == "__main__":
    assert VERSION == 1, "Run this with the release that wrote format 1."
    chain = make_chain(np.random.default_rng(0))
    points = [chain.up_to(wave).sample(4, random_seed=wave) for wave in (1, 3, 6)]
    points = pd.concat([*points, bb.design(PRIORS, 4, random_seed=1)], ignore_index=True)
    points = points.assign(c=0.5)
    bb.save(chain, FOLDER / "format_1_waves.nc")
    expected = {
        "points": points.to_dict("list"),
        "answers": answers(chain, points),
        "checks": checks(chain, points),
        "fraction": chain.fraction,
    }
    for name, number in {"learned": 1, "known": 6}.items():
        space = chain.up_to(number)
        posterior = bb.calibrate(space.emulator, space.observations, space, random_seed=0)
        draws = posterior["posterior"]
        moments = {k: [float(draws[k].mean()), float(draws[k].std())] for k in PRIORS}
        posterior = posterior.isel(draw=slice(None, None, 100), missing_dims="ignore")
        bb.save(posterior, FOLDER / f"format_1_posterior_{name}.nc")
        found = fields(posterior, space.waves[-1])
        expected[name] = {"wave": number, "parameters": moments, "fields": found}
    (FOLDER / "format_1_waves.json").write_text(json.dumps(expected) + "\n")
