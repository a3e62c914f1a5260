"""Univariate implausibilities against dense formulas, and the truth among many cells."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayes_basis as bb
from case_studies.data import famous

PRIORS, S = dict.fromkeys("ab", (0.0, 1.0)), np.linspace(0, 1, 1500)
DESIGN, POINTS = (bb.design(PRIORS, n, random_seed=n) for n in (30, 20))


def run(design):
    a, b = design[["a", "b"]].to_numpy().T[..., None]
    fields = np.where(S > 0.9, 0.0, np.sin(3 * S + 2 * a) + b * np.cos(5 * S))
    return xr.DataArray(fields, {"s": S}, ("run", "s"))


def observe(point, sd=0.1):
    noise = np.random.default_rng(point).normal(0, 0.1, len(S))
    values = (run(POINTS)[point] + noise).where(S > 0.1)
    return bb.Observations(values, error=bb.cov.WhiteNoise(sd=sd))


@pytest.fixture(scope="module", params=[bb.fit_cell_emulator, bb.fit_emulator])
def emulator(request):
    return request.param(bb.Ensemble(DESIGN, run(DESIGN), PRIORS))


@pytest.mark.parametrize("options", [{}, {"nth": 20}, {"summary": "rms"}, {"summary": "mean"}])
def test_implausibility_is_the_dense_one(emulator, options):
    z, found, seen = observe(0), emulator.predict(POINTS), S > 0.1
    gaps, sd = (found.mean - z.values).values[:, seen], found.sd.values[:, seen]
    each = abs(gaps) / np.hypot(sd, 0.1)
    expected = {
        None: np.sort(each)[:, -options.get("nth", 1)],
        "rms": np.sqrt(np.mean(each**2, axis=1)),
        "mean": abs(gaps.mean(axis=1)) / np.hypot(sd.mean(axis=1), 0.1 / np.sqrt(seen.sum())),
    }[options.get("summary")]
    nroy = bb.match_cells(emulator, z, **options)
    np.testing.assert_allclose(nroy.implausibility(POINTS), expected, rtol=1e-5)
    assert (nroy.contains(POINTS) == (expected <= nroy.threshold)).all()


def test_the_default_keeps_the_truth_where_three_does_not(emulator):
    spaces = [bb.match_cells(emulator, observe(k)) for k in range(8)]
    at_truth = np.array([nroy.implausibility(POINTS)[k] for k, nroy in enumerate(spaces)])
    assert (at_truth < [nroy.threshold for nroy in spaces]).all()
    assert np.mean(at_truth > 3) > 0.5
    assert spaces[0].fraction < 0.2


def test_an_empty_space_gives_a_multiplier_that_resolves_it(emulator):
    with pytest.raises(bb.EmptyNROYError) as caught:
        bb.match_cells(emulator, replace(observe(0, sd=0.02), discrepancy=0), threshold=5)
    wider = replace(observe(0, sd=0.02 * caught.value.error_multiplier), discrepancy=0)
    assert 3 < caught.value.error_multiplier < 5
    assert bb.match_cells(emulator, wider, threshold=5).threshold == 5


def test_waves_nest(emulator):
    first = bb.match_cells(emulator, observe(0), summary="mean")
    second = bb.match_cells(emulator, observe(0), first)
    assert first.contains(second.sample(20, random_seed=0)).all()
    assert set(second.explain(POINTS)["field"].dropna()) == {"output"}


@pytest.mark.parametrize("options", [{"nth": 0}, {"nth": 9999}, {"summary": 1}, {"threshold": -3}])
def test_bad_options_are_named(emulator, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        bb.match_cells(emulator, observe(0), **options)


def test_famous_regions_resemble_the_published_figures(reference_data):
    emulator = bb.fit_cell_emulator(famous.regional_ensemble(), shared=False)
    nroy = bb.match_cells(emulator, famous.regional_observations(), threshold=3)
    assert nroy.fraction == pytest.approx(0.12, abs=0.06)
    assert nroy.implausibility(famous.default_parameters())[0] == pytest.approx(3.99, abs=0.5)


def test_regional_means_take_the_largest_variance_that_their_cells_allow(emulator):
    field = run(POINTS)[0]
    regions = {"near": field.s < 0.3, "far": field.s > 0.5}
    means = xr.Dataset({k: field.where(v).mean() for k, v in regions.items()}).to_dataarray(
        "region"
    )
    z = bb.Observations(means, bb.cov.WhiteNoise(sd=0.02), operator=bb.RegionMeans(regions))
    found, gaps = emulator.predict(POINTS), []
    for name, region in regions.items():
        mean, sd = (each.where(region).mean("s") for each in (found.mean, found.sd))
        gaps.append(abs(mean - means.sel(region=name)) / np.hypot(sd, 0.02))
    nroy = bb.match_cells(emulator, z)
    np.testing.assert_allclose(nroy.implausibility(POINTS), np.max(gaps, axis=0), 1e-5, 1e-6)
    assert nroy.contains(POINTS)[0]


def test_an_unknown_sd_takes_its_largest_credible_value(emulator):
    unknown = bb.match_cells(emulator, observe(0, sd=pm.Uniform.dist(0.05, 0.15)))
    largest = bb.match_cells(emulator, observe(0, sd=0.1495))
    np.testing.assert_allclose(unknown.implausibility(POINTS), largest.implausibility(POINTS))


def test_every_experiment_counts_at_its_own_setting():
    fit = bb.fit_cell_emulator(bb.Ensemble(DESIGN, run(DESIGN), {"a": (0, 1)}, controls=["b"]))
    settings = pd.DataFrame({"b": [0.2, 0.9]})
    values = run(settings.assign(a=0.4)).rename(run="experiment")
    z = bb.Observations(values, bb.cov.WhiteNoise(sd=0.1), settings=settings)
    gaps = []
    for b, observed in zip(settings["b"], values, strict=True):
        found = fit.predict(POINTS.assign(b=b))
        gaps.append((abs(found.mean - observed) / np.hypot(found.sd, 0.1)).max("s"))
    found = bb.match_cells(fit, z).implausibility(POINTS[["a"]])
    np.testing.assert_allclose(found, np.max(gaps, axis=0), rtol=1e-5)
