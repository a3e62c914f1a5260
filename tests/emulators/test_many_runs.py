"""The shortcuts that keep thousands of runs affordable, tried on hundreds."""

import numpy as np
import pytest

import bayes_basis as bb
from benchmarks.simulators import unit_design


def simulate(design):
    a, b, c = design.to_numpy().T
    return np.column_stack([np.sin(12 * a), a + b + c, np.sin(2 * b * c), np.exp(b) * c])


@pytest.fixture
def case():
    design, priors = unit_design(400, 3, 0)
    ensemble = bb.Ensemble(design[:200], simulate(design[:200]), priors=priors)
    observations = bb.Observations(simulate(design[-1:])[0], bb.cov.WhiteNoise(sd=1e-5), 0)
    return ensemble, observations, design[200:]


def assert_honest(emulator, points):
    prediction = emulator.predict(points)
    errors = prediction.mean.to_numpy() - simulate(points)
    assert np.median(np.abs(errors)) < 0.01
    assert np.mean(np.abs(errors) < 2 * prediction.sd.to_numpy()) > 0.85
    assert np.median(np.abs(errors) / prediction.sd.to_numpy()) > 0.1


def test_one_process_can_give_every_variance(case, monkeypatch, tmp_path):
    ensemble, observations, points = case
    monkeypatch.setattr("bayes_basis.emulators.gaussian_process._MANY_RUNS", 100)
    monkeypatch.setattr("bayes_basis.emulators.gaussian_process._VARIANCE_RUNS", 60)
    bb.save(bb.fit_emulator(ensemble, observations), tmp_path / "emulator.nc")
    emulator = bb.load(tmp_path / "emulator.nc")
    predictor, inputs = emulator.predictor, ensemble.space.inputs(points.to_numpy()[:3])
    assert [part.variance.any() for part in predictor.parts][:2] == [True, False]
    assert len(predictor.variance_runs) == 60
    assert_honest(emulator, points)
    mean, variance, *slopes = predictor.gradients(inputs)
    np.testing.assert_allclose(predictor.moments(inputs), (mean, variance), rtol=1e-3)
    np.testing.assert_allclose(
        predictor.covariance(inputs).diagonal(0, 1, 2).T, variance, rtol=1e-3
    )
    ahead, behind = (predictor.moments(inputs + step) for step in ([1e-3, 0, 0], [-1e-3, 0, 0]))
    for found, after, before in zip(slopes, ahead, behind, strict=True):
        expected = (after - before) / 2e-3
        np.testing.assert_allclose(found[..., 0], expected, atol=0.02 * np.abs(expected).max())


def test_of_too_many_runs_those_near_the_observations_are_used(case, monkeypatch):
    ensemble, observations, points = case
    monkeypatch.setattr("bayes_basis.emulators.subset.MOST_RUNS", 100)
    monkeypatch.setattr("bayes_basis.emulators.subset._NEAREST", 15)
    emulator = bb.fit_emulator(ensemble, observations)
    used = np.isin(ensemble.inputs[:, 0], emulator.predictor.inputs[:, 0])
    order = np.linalg.norm(ensemble.matrix - observations.values, axis=1).argsort()
    assert used.sum() == 100 and used[order[:30]].mean() > 0.9 > 0.5 > used[order[-100:]].mean()
    assert_honest(emulator, points)
    assert len(emulator.validate().runs) == 200
    assert bb.history_match(emulator, observations).contains(points[-1:]).all()
