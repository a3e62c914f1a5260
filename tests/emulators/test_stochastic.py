"""Stochastic simulators, on one whose mean and noise are known."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

import bayes_basis as bb
from bayes_basis.emulators.stochastic import StochasticEmulator

PRIORS = {"a": (0, 1), "b": (0, 1)}
POINTS = pd.DataFrame(np.random.default_rng(1).random((200, 2)), columns=list(PRIORS))
NOISE = bb.cov.WhiteNoise(sd=0.02)


def moments(points, cells=4):
    a, b = points[["a", "b"]].to_numpy().T[:, :, None]
    x = np.linspace(0, 1, cells)
    return np.sin(3 * x + b) * (1 + a), 0.02 * np.exp(3 * a) * (1 + x)


def simulate(points, rng, cells=4):
    """The noise has a correlation of 0.8 between any two cells."""
    mean, sd = moments(points, cells)
    shared, own = rng.standard_normal((len(mean), 1)), rng.standard_normal(mean.shape)
    return mean + sd * (np.sqrt(0.8) * shared + np.sqrt(0.2) * own)


def ensemble_of(n, replicates, cells=4):
    design = bb.design(PRIORS, n, replicates=replicates, random_seed=0)
    return bb.Ensemble(design, simulate(design, np.random.default_rng(0), cells), PRIORS)


@pytest.fixture(scope="module")
def emulator():
    return bb.fit_emulator(ensemble_of(300, 3))


def share_within(sd, true, factor=1.5):
    return np.mean(np.abs(np.log(sd.to_numpy() / true)) < np.log(factor))


def test_the_noise_is_learned_with_replicates_or_without(emulator):
    mean, sd = moments(POINTS)
    assert share_within(emulator.predict(POINTS).sd, sd) > 0.95
    alone = ensemble_of(200, 1)
    assert share_within(bb.fit_emulator(alone).predict(POINTS).sd, sd) > 0.9
    assert share_within(bb.fit_emulator(alone, stochastic=False).predict(POINTS).sd, sd) < 0.6

    average = emulator.predict_mean(POINTS)
    assert (average.sd < 0.7 * sd).mean() > 0.95
    assert (np.abs(average.mean - mean) < 2.5 * average.sd).mean() > 0.9
    draws = emulator.sample(POINTS[:1], 20_000, random_seed=0).to_numpy()[:, 0]
    assert_allclose(draws.std(axis=0), emulator.predict(POINTS[:1]).sd[0], rtol=0.03)
    assert np.corrcoef(draws.T)[0, 3] == pytest.approx(0.8, abs=0.1)


def test_counts_that_die_out_have_almost_no_noise():
    design = bb.design(PRIORS, 200, replicates=2, random_seed=0)
    rate = np.exp(12 * design[["a"]].to_numpy() - 6) * [1, 2]
    emulator = bb.fit_emulator(bb.Ensemble(design, np.random.default_rng(0).poisson(rate), PRIORS))
    sd = emulator.predict(pd.DataFrame({"a": [0.05, 0.95], "b": 0.5})).sd.to_numpy()
    assert (sd[0] < 0.3).all()
    assert_allclose(sd[1], np.sqrt(np.exp(5.4) * np.array([1, 2])), rtol=0.3)


def test_a_jump_is_not_taken_for_noise():
    design = bb.design(PRIORS, 60, random_seed=0)
    runs = moments(design)[0] + (design[["a"]].to_numpy() > 0.6)
    assert not isinstance(bb.fit_emulator(bb.Ensemble(design, runs, PRIORS)), StochasticEmulator)


def test_a_slight_noise_beside_a_missed_peak_keeps_the_usual_emulator():
    design = bb.design(bb.idealised.PRIORS, 60, random_seed=0)
    design = pd.concat([design, design[:3]], ignore_index=True)
    ensemble = bb.idealised.ensemble(design=design, random_seed=0)
    observations = bb.idealised.observations(random_seed=0)
    emulator = bb.fit_emulator(ensemble, observations)
    assert type(emulator) is bb.Emulator
    assert not bb.history_match(emulator, observations).design(60, random_seed=0).duplicated().any()


def test_a_large_field_has_the_noise_of_its_coefficients():
    emulator = bb.fit_emulator(ensemble_of(150, 1, cells=500), n_vectors=4, stochastic=True)
    draws = emulator.sample(pd.DataFrame({"a": [0.1, 0.9], "b": 0.5}), 500, random_seed=0)
    expected = 0.02 * np.exp(3 * np.array([0.1, 0.9])) * 1.5 * np.sqrt(0.8)
    assert_allclose(draws.mean("dim_0").std("draw"), expected, rtol=0.4)


@pytest.mark.parametrize("realisations", [1, 4, np.inf])
def test_the_likelihood_is_the_dense_one_and_narrows_for_a_mean(emulator, realisations, tmp_path):
    truth = pd.DataFrame({"a": [0.8], "b": [0.4]})
    (z,), (sd,) = moments(truth)
    problem = bb.Problem.of(emulator, bb.Observations(z, NOISE, 0, realisations=realisations))
    fitted, points = problem.emulator, pd.concat([truth, POINTS[:2]])
    means, covariances = fitted.predictor.joint_moments(
        problem.space.inputs(points.values)[:, None]
    )
    basis = fitted.basis.matrix
    means, covariances = means @ basis + fitted.basis.span.mean, basis.T @ covariances @ basis
    dense = [
        multivariate_normal(mean, covariance + 0.02**2 * np.eye(4)).logpdf(z)
        for mean, covariance in zip(means, covariances, strict=True)
    ]
    assert_allclose(problem.log_likelihood(points), dense, rtol=0, atol=1e-8)
    ratio = covariances[0].diagonal() / sd**2
    assert (ratio > 0.6 / realisations).all()
    assert (ratio < 2 / realisations + 0.2).all()
    bb.save(problem, tmp_path / "p.nc")
    assert_allclose(bb.load(tmp_path / "p.nc").log_likelihood(points), dense, rtol=0, atol=1e-8)


def test_experiments_have_their_own_noise_and_share_the_error_of_the_mean(emulator):
    design = emulator.ensemble.design
    ensemble = bb.Ensemble(design, emulator.ensemble.matrix, {"a": (0, 1)}, controls="b")
    settings = pd.DataFrame({"b": [0.3, 0.3]})
    z = xr.DataArray(moments(settings.assign(a=0.5))[0], dims=["experiment", "dim_0"])
    observations = bb.Observations(z, NOISE, 0, settings=settings)
    problem = bb.Problem.of(bb.fit_emulator(ensemble), observations)
    (mean,), (covariance,) = problem.likelihood.moments(np.array([[0.5]]))
    assert 0 < covariance[0, 4] / covariance[0, 0] < 0.2
    basis = problem.emulator.basis
    both = block_diag(basis.matrix, basis.matrix)
    total = both.T @ covariance @ both + 0.02**2 * np.eye(8)
    dense = multivariate_normal(mean @ both + np.tile(basis.span.mean, 2), total)
    assert problem.log_likelihood({"a": 0.5})[0] == pytest.approx(
        dense.logpdf(z.values.ravel()), abs=1e-8
    )


def test_a_wave_keeps_the_truth_and_designs_replicates_with_seeds(emulator):
    truth = pd.DataFrame({"a": [0.3], "b": [0.4]})
    observations = bb.Observations(simulate(truth, np.random.default_rng(3))[0], NOISE)
    nroy = bb.history_match(emulator, observations)
    assert nroy.contains(truth)[0]
    assert nroy.fraction < 0.6
    design = nroy.design(60, random_seed=0)
    assert design.seed.is_unique
    assert 5 < len(design.drop_duplicates(["a", "b"])) < 60
    assert nroy.contains(design).all()


def test_each_run_gets_a_seed_of_its_own(tmp_path):
    def simulator(point, seed):
        return point["a"] + seed

    design = bb.design(PRIORS, 8, replicates=2, random_seed=0)
    assert len(design.drop_duplicates(["a", "b"])) == 4

    def seeds(design, name):
        with ThreadPoolExecutor(1) as executor:
            runs = bb.run_simulator(simulator, design, tmp_path / name, PRIORS, executor=executor)
        return (runs.matrix[:, 0] - design.a).round().tolist()

    assert seeds(design, "given") == design.seed.tolist()
    made = seeds(design.drop(columns="seed"), "made")
    assert len(set(made)) == 8
    assert made == seeds(design.drop(columns="seed"), "again")


def test_options_that_cannot_apply_are_refused(emulator):
    with pytest.raises(ValueError, match="stochastic=True has its own"):
        bb.fit_emulator(emulator.ensemble, stochastic=True, method="paper")
    with pytest.raises(ValueError, match="`realisations` of 1 or more"):
        bb.Observations([1.0], NOISE, realisations=0)
