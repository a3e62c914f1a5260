"""Each hand-built model recovers the values that made its data, and is sharper than its prior."""

import numpy as np
import pandas as pd

import bayes_basis as bb
from models import cohort, downstream, shared_parameters


def emulate(simulate, priors):
    design = bb.design(priors, 30, random_seed=0)
    outputs = simulate(**design.rename_axis("run").to_xarray())
    return bb.fit_emulator(bb.Ensemble(design, outputs, priors=priors))


def observe(field, sd, rng):
    return bb.Observations(field + rng.normal(0, sd, field.shape), bb.cov.WhiteNoise(sd=sd), 0)


def sample(model):
    return bb.sample(500, chains=2, random_seed=0, model=model)["posterior"]


def assert_recovers(draws, truth, largest_sd):
    mean, sd = (each(("chain", "draw")).to_numpy() for each in (draws.mean, draws.std))
    assert np.all(np.abs(mean - np.asarray(truth)) <= 3.5 * sd), (draws.name, mean, sd, truth)
    assert np.all(sd < largest_sd), (draws.name, sd)


def test_a_cohort_gives_its_members_and_its_population():
    rng, size = np.random.default_rng(0), 6
    absorption, elimination = rng.normal(1.6, 0.25, size), rng.normal(0.22, 0.04, size)
    curves = [cohort.simulate(*own) for own in zip(absorption, elimination, strict=True)]
    curves[-1] = curves[-1].where(cohort.HOURS == 0.5)  # too early to show elimination
    patients = {f"patient_{i}": observe(curve, 0.03, rng) for i, curve in enumerate(curves)}
    posterior = sample(cohort.build_model(emulate(cohort.simulate, cohort.PRIORS), patients))

    assert_recovers(posterior["absorption"], absorption, 0.25)
    assert_recovers(posterior["elimination"][..., :-1], elimination[:-1], 0.015)
    assert_recovers(posterior["absorption_mean"], 1.6, 0.3)
    assert_recovers(posterior["elimination_mean"], 0.22, 0.04)
    assert_recovers(posterior["elimination_sd"], 0.04, 0.025)
    # The last patient borrows from the others: a uniform prior alone has an sd of 0.115.
    assert_recovers(posterior["elimination"][..., -1], elimination[-1], 0.07)


def test_two_emulators_give_a_parameter_that_neither_gives_alone():
    rng, module = np.random.default_rng(0), shared_parameters
    rod = emulate(module.simulate_rod, module.ROD_PRIORS)
    fin = emulate(module.simulate_fin, module.FIN_PRIORS)
    rod_observations = observe(module.simulate_rod(110.0, 3.2), 0.5, rng)
    fin_observations = observe(module.simulate_fin(110.0, 25.0), 0.3, rng)
    posterior = sample(module.build_model(rod, rod_observations, fin, fin_observations))

    assert_recovers(posterior["conductivity"], 110.0, 5.0)
    assert_recovers(posterior["transfer"], 25.0, 1.0)
    assert_recovers(posterior["capacity"], 3.2, 0.15)
    alone = bb.calibrate(rod, rod_observations, draws=500, chains=2, random_seed=0)
    assert alone["posterior"]["capacity"].std() > 0.45


def test_an_emulated_field_gives_the_parameters_of_a_further_model():
    rng, field = np.random.default_rng(0), downstream.simulate(2.5, 0.07)
    sites = field.sel(km=np.arange(1.0, 41.0, 2))
    fish = pd.Series(rng.poisson(80 * np.exp(-0.9 * sites)), sites["km"].to_numpy())
    observations = observe(field.where(field["km"] % 4 == 2), 0.08, rng)
    emulator = emulate(downstream.simulate, downstream.PRIORS)
    posterior = sample(downstream.build_model(emulator, observations, fish))

    assert_recovers(posterior["release"], 2.5, 0.2)
    assert_recovers(posterior["decay"], 0.07, 0.01)
    assert_recovers(posterior["toxicity"], 0.9, 0.15)
    assert_recovers(posterior["abundance"], 80.0, 10.0)
    assert_recovers(posterior["concentration"].sel(km=sites["km"]), sites, 0.1)
