"""Few runs reach the exact posterior, and designs that hide something do not lose the truth."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

import bayes_basis as bb
from benchmarks import traps
from benchmarks.exact.posterior import sample
from benchmarks.exact.records import PROBLEMS
from benchmarks.exact.run import labelled, perfect_observations


@pytest.mark.parametrize(
    ("name", "designer"),
    [
        ("one_at_a_time", bb.design),
        ("tail_of_the_prior", traps.maximin),
        ("steep_end_of_a_range", bb.design),
        ("twelve_parameters", bb.design),
    ],
)
def test_the_truth_survives_a_trap(name, designer):
    ensemble, observations, truth = traps.case(name, designer, 2, perfect=True)
    nroy = bb.history_match(bb.fit_emulator(ensemble, observations), observations)
    assert nroy.contains(truth).all()


def test_three_small_waves_reach_the_exact_posterior():
    problem, priors = PROBLEMS["borehole"], dict.fromkeys("abc", (0.0, 1.0))
    z, nroy, ensemble = problem.observe(0)[1], None, None
    observations = perfect_observations(labelled(problem, z)[0], problem.sd)
    for seed in range(3):
        design = nroy.design(15, random_seed=seed) if nroy else bb.design(priors, 15, random_seed=0)
        runs = bb.Ensemble(design, labelled(problem, problem.simulate(design.to_numpy())), priors)
        ensemble = ensemble.pool(runs) if ensemble else runs
        emulator = bb.fit_emulator(ensemble, observations)
        nroy = bb.history_match(emulator, observations, nroy)
    draws = bb.calibrate(emulator, observations, nroy, random_seed=0).posterior.to_dataset()
    exact = sample(lambda u: problem.log_likelihood(u, z), 3, np.random.default_rng(0))
    assert ks_2samp(draws.to_dataframe()[list(priors)], exact).statistic.max() < 0.08
    assert not nroy.outlook().worthwhile


def test_an_outlook_tells_noise_from_ignorance():
    priors, x = {"a": (0.0, 1.0), "b": (0.0, 1.0)}, np.linspace(0, 1, 20)
    design = bb.design(priors, 80, random_seed=0)
    blurred = design.to_numpy() + np.random.default_rng(0).normal(0, 0.03, design.shape)
    ensemble = bb.Ensemble(design, blurred @ [x, 1 - x], priors)
    observations = bb.Observations(0.4 * x + 0.6 * (1 - x), bb.cov.WhiteNoise(sd=0.01), 0)
    outlook = bb.history_match(bb.fit_emulator(ensemble, observations), observations).outlook()
    assert outlook.variance_ratio > 10
    assert outlook.noise_share > 0.5
    assert outlook.share_kept > 0.9
    assert not outlook.worthwhile


@pytest.mark.parametrize("seed", [31, 42])
def test_the_basis_is_not_turned_towards_a_simulators_own_noise(seed):
    ensemble, observations, truth = traps.case("noise_that_grows", bb.design, seed, perfect=True)
    emulator = bb.fit_emulator(ensemble, observations)
    assert not emulator.basis.rotated
    assert bb.history_match(emulator, observations, random_seed=0).contains(truth)
