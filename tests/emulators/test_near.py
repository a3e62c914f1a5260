"""What the emulator makes of runs that gather around z, and of a z that lies beyond them all."""

import numpy as np
import pandas as pd
import pytest

import bayes_basis as bb
from bayes_basis.emulators.beyond import gaps_beyond
from bayes_basis.emulators.groups import surround

PRIORS = dict.fromkeys("abc", (0, 1))
TIME = np.linspace(0, 1, 60)


def waves(design):
    a, b, c = np.asarray(design).T[..., None]
    return (1 + a) * np.sin(6 * TIME * (1 + b)) + np.exp(-4 * c * TIME)


@pytest.mark.parametrize(
    ("block", "shift", "expected"), [(0, 0, True), (0, 5, False), (1, 0, False)]
)
def test_runs_surround_z_if_it_is_among_them_and_they_are_no_block(block, shift, expected):
    rng = np.random.default_rng(0)
    steps = rng.normal(0, 0.02, (20, 3)) * (np.eye(3)[np.arange(20) % 3] if block else 1)
    inputs = np.vstack([rng.random((20, 3)), 0.5 + steps])
    rows = 100 * inputs
    assert surround(inputs, rows, np.sum((rows - 50 - 2 * shift) ** 2, axis=1)) == expected


def test_a_cluster_at_the_truth_makes_the_stated_error_there_small_and_honest():
    rng, truth = np.random.default_rng(0), np.array([[0.4, 0.5, 0.6]])
    points = np.vstack([bb.design(PRIORS, 20, random_seed=0), rng.normal(truth, 0.01, (25, 3))])
    ensemble = bb.Ensemble(pd.DataFrame(points, columns=list(PRIORS)), waves(points), PRIORS)
    z = rng.normal(waves(truth)[0], 0.02)
    emulator = bb.fit_emulator(ensemble, bb.Observations(z, bb.cov.WhiteNoise(sd=0.02), 0))
    mean, variance = emulator.widened.moments(ensemble.space.inputs(truth))
    true = np.linalg.lstsq(emulator.basis.matrix.T, waves(truth)[0] - emulator.basis.span.mean)[0]
    assert np.sqrt(variance.max()) < 0.1  # in sds of the observations' errors
    assert np.abs(true - mean).max() < 0.1


def test_a_gap_is_measured_from_the_outermost_run_less_two_sds():
    scores = np.array([[-1.0, 0.0], [1.0, 3.0]])
    gaps = gaps_beyond(np.diag([2.0, 1.0]), np.array([-20.0, 4.0]), scores)
    np.testing.assert_allclose(gaps, [8, 0])


def test_a_peak_that_the_runs_only_graze_is_not_ruled_out():
    def simulate(design):
        a, b, c = np.asarray(design).T[..., None]
        peak = 30 * np.exp(-(((a - 0.6) / 0.06) ** 2) - ((b - 0.3) / 0.15) ** 2)
        return peak * np.cos(9 * TIME) + 3 * c * TIME

    truth = pd.DataFrame([[0.6, 0.3, 0.5]], columns=list(PRIORS))
    observations = bb.Observations(simulate(truth)[0], bb.cov.WhiteNoise(sd=0.1), 0)
    for seed in range(3):
        design = bb.design(PRIORS, 25, random_seed=seed)
        ensemble = bb.Ensemble(design, simulate(design), PRIORS)
        assert ensemble.matrix[:, 0].max() < 27  # of a height of 30
        nroy = bb.history_match(bb.fit_emulator(ensemble, observations), observations)
        assert nroy.contains(truth).all() and nroy.corrections.floor.max() > 1
