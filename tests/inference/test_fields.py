import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bayes_basis as bb

DISCREPANCY = bb.cov.Matern32(sd=0.15, lengthscale={"x": 0.2})


def pinned(emulator, observations, values):
    """Posterior fields with every draw at the same parameters."""
    idata = bb.calibrate(emulator, observations, draws=200, random_seed=0)
    for name, value in zip(idata.posterior.data_vars, values, strict=True):
        idata.posterior[name].values[:] = value
    return bb.PosteriorFields(idata, emulator, observations)


def assert_conditioned(draws, mean, covariance, cross, parts, z):
    gain = np.linalg.solve(parts.total, cross.T).T
    mean = mean + gain @ (z - parts.observe @ parts.mean)
    covariance = covariance - gain @ cross.T
    sd, limit = np.sqrt(covariance.diagonal()), 5 / np.sqrt(len(draws))
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < limit
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(sd, sd)).max() < 1.5 * limit


def test_fields_match_dense_conditioning(toy, monkeypatch):
    observations = bb.Observations(toy.z, toy.observations.error, DISCREPANCY)
    fields = pinned(toy.emulator, observations, toy.truth)
    process = fields._process
    monkeypatch.setattr(type(process), "outside_variance", lambda *_: 0.5)
    parts, z = toy.dense(process, toy.truth), process.values
    observe, bias = parts.observe, DISCREPANCY.dense(toy.ensemble.layout.cells("y"))
    simulator = parts.simulator + observe.T @ parts.outside @ observe
    basis, hidden = process.emulator.basis, toy.z.isnull().to_numpy()
    remainder = basis.subspace.near_root(basis.span.runs - basis.span.mean) * hidden
    simulator += process.outside[0] * remainder.T @ remainder
    draws = {
        kind: fields.sample(kind, 1500, random_seed=0).to_numpy()
        for kind in ("simulator", "discrepancy", "reality", "observations")
    }
    np.testing.assert_allclose(draws["reality"], draws["simulator"] + draws["discrepancy"])
    for kind, together in fields.decompose(1500, random_seed=0).items():
        np.testing.assert_array_equal(together, draws[kind])
    assert_conditioned(draws["discrepancy"], 0, bias, bias @ observe.T, parts, z)
    assert_conditioned(draws["simulator"], parts.mean, simulator, simulator @ observe.T, parts, z)
    seen = observe @ (simulator + bias) @ observe.T
    replicates = draws["observations"][:, toy.z.notnull()]
    assert_conditioned(replicates, observe @ parts.mean, parts.total, seen, parts, z)

    monkeypatch.setattr("bayes_basis.inference.fields.BATCH", 400)
    summary, whole = (
        fields.predict(n_draws=25, random_seed=0),
        fields.sample(n_draws=25, random_seed=0),
    )
    xr.testing.assert_allclose(summary.mean, whole.mean("draw"))
    xr.testing.assert_allclose(summary.sd, whole.std("draw", ddof=1))


def test_prediction_at_a_new_setting_matches_dense_conditioning(toy, controlled):
    observations = controlled.observed(bb.cov.WhiteNoise(sd=0.1))
    fields = pinned(controlled.emulator, observations, toy.truth)
    process = fields._process
    parts = toy.dense(process, toy.truth)
    wider = type(process)(
        process.emulator,
        (*process.alignments, process.alignments[0]),
        np.vstack([process.settings, [0.25]]),
        process.unknowns,
        process.variance_factors,
        np.append(process.outside, 0.0),
    )
    joint = toy.dense(wider, toy.truth)
    draws = fields.sample("simulator", 1000, setting={"load": 0.25}, random_seed=0).to_numpy()
    own, cross = joint.simulator[-40:, -40:], joint.simulator[-40:, :-40] @ parts.observe.T
    assert_conditioned(draws, joint.mean[-40:], own, cross, parts, process.values)
    with pytest.raises(ValueError, match="load"):
        fields.sample()


def test_an_unobserved_field_is_forecast_after_saving(toy, tmp_path):
    outputs = xr.Dataset({"y": toy.ensemble.outputs, "later": 2 * toy.ensemble.outputs})
    ensemble = bb.Ensemble(toy.ensemble.design, outputs, priors=toy.ensemble.space.priors)
    observations = bb.Observations(toy.z, bb.cov.WhiteNoise(sd=pm.HalfNormal.dist(0.3)))
    emulator = bb.fit_emulator(ensemble, observations)
    bb.calibrate(emulator, observations, draws=200, random_seed=0).to_netcdf(tmp_path / "idata.nc")
    idata = xr.load_datatree(tmp_path / "idata.nc")
    forecast = bb.PosteriorFields(idata, emulator, observations).predict(n_draws=60, random_seed=0)
    error = abs(forecast.mean["later"] - 2 * toy.simulate(toy.truth)[0])
    assert (error < 4 * forecast.sd["later"]).all()
    assert forecast.sd["later"].mean() < 0.2 * outputs["later"].std("run").mean()
    with pytest.raises(ValueError, match="sampled with"):
        bb.PosteriorFields(idata, toy.emulator, observations)


def test_observations_with_other_errors_are_refused_and_a_copy_is_not(toy, tmp_path):
    idata = bb.calibrate(toy.emulator, toy.observations, draws=100, random_seed=0)
    bb.save(idata, tmp_path / "idata.nc")
    idata = bb.load(tmp_path / "idata.nc")
    copy = bb.Observations(toy.z.copy(), bb.cov.WhiteNoise(sd=0.1), discrepancy=0)
    first, second = (
        bb.PosteriorFields(idata, toy.emulator, each).sample(n_draws=3, random_seed=0)
        for each in (toy.observations, copy)
    )
    xr.testing.assert_identical(first, second)
    for errors in [(bb.cov.WhiteNoise(sd=0.4), 0), (toy.observations.error, DISCREPANCY)]:
        with pytest.raises(ValueError, match="errors that 'z' was sampled with"):
            bb.PosteriorFields(idata, toy.emulator, bb.Observations(toy.z, *errors))
