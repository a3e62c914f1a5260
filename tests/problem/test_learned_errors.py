import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bayes_basis as bb
from bayes_basis.problem import Problem

TRUTH = np.array([1.1, 1.4])


def fit(simulate):
    priors = {"a": (0.5, 1.5), "b": (0.5, 3.0)}
    design = bb.design(priors, 12, random_seed=0)
    outputs = xr.concat([simulate(**row) for row in design.to_dict("records")], "run")
    return bb.fit_emulator(bb.Ensemble(design, outputs, priors), n_vectors=3)


@pytest.mark.parametrize("size", [500, 30_000])
def test_a_models_own_sd_has_the_true_density_over_its_whole_prior(simulate, dense, size):
    time = np.linspace(0, 1, size)
    emulator = fit(lambda a, b: simulate(a, b, time=time))
    z = simulate(*TRUTH, time=time) + np.random.default_rng(0).normal(0, 0.1, size)
    with pm.Model() as model:
        sd = pm.LogNormal("sd", np.log(0.1), 1, default_transform=None)
        theta = {"a": pm.Flat("a"), "b": pm.Flat("b")}
        observations = bb.Observations(z, bb.cov.WhiteNoise(sd=sd), 0)
        likelihood = bb.FieldLikelihood("z", emulator, theta, observed=observations)
    log_density = model.compile_fn(
        model.logp(likelihood),
        mode="FAST_COMPILE",
        on_unused_input="ignore",
        inputs=model.value_vars,
    )
    prior = bb.cov.WhiteNoise(sd=pm.LogNormal.dist(np.log(0.1), 1))
    problem = Problem.of(emulator, bb.Observations(z, prior, 0))
    for value in (1e-3, 0.03, 0.099, 0.104, 0.128, 0.5, 20.0):
        # Full matrices where they fit, and otherwise a fresh whitening of the runs.
        known = problem.fix({"error_sd": value})
        exact = dense(known, TRUTH) if size == 500 else known.likelihood(TRUTH[None])[0]
        found = log_density({"a": TRUTH[0], "b": TRUTH[1], "sd": value})
        assert found == pytest.approx(exact, abs=1e-3, rel=1e-5)


def test_eight_terms_have_the_dense_density(simulate, dense):
    def fields(a, b):
        return xr.Dataset({f"y{k}": simulate(a, b, load=0.5 + k / 2) for k in range(4)})

    emulator, rng = fit(fields), np.random.default_rng(0)
    z = fields(*TRUTH).map(lambda y: y + rng.normal(0, 0.05, y.shape) + 0.1 * np.cos(9 * y.time))
    error = {k: bb.cov.WhiteNoise(sd=pm.LogNormal.dist(np.log(0.05), 0.5)) for k in z}
    shape = bb.cov.Matern32(sd=0.1, lengthscale={"time": 0.2})
    discrepancy = {k: bb.cov.Scaled(shape, sd=pm.LogNormal.dist(0, 0.5)) for k in z}
    problem = Problem.of(emulator, bb.Observations(z, error, discrepancy))
    best = problem.error_fit
    for logs in best.mode + best.sd * rng.standard_normal((4, 8)):
        found = problem.likelihood(TRUTH[None], np.exp(logs)[None])
        assert found == pytest.approx(dense(problem, TRUTH, best.named(logs)), abs=0.02)


def test_a_stated_sd_covers_what_no_parameters_in_the_prior_can_reach():
    priors = {"a": (0, 1), "b": (0, 1)}
    design, time = bb.design(priors, 20, random_seed=0), np.linspace(0, 1, 40)
    outputs = np.outer(design["a"], np.cos(3 * time)) + np.outer(design["b"], time)
    runs = bb.Ensemble(design, xr.DataArray(outputs, {"time": time}, ["run", "time"]), priors)
    z = 1.5 * np.cos(3 * time) + 0.5 * time + np.random.default_rng(0).normal(0, 0.01, 40)
    bias = bb.cov.ExpQuad(sd=pm.HalfNormal.dist(0.5), lengthscale={"time": 0.4})
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=0.01), bias)
    nroy = bb.history_match(bb.fit_emulator(runs, observations), observations)
    assert 0.1 < nroy.problem.error_fit.values["discrepancy_sd"] < 1
    assert nroy.contains({"a": 0.99, "b": 0.5}).all()


@pytest.mark.parametrize("n_experiments", [1, 3])
def test_a_batch_of_errors_gives_what_each_does_alone(
    emulator, controlled, simulate, n_experiments
):
    z, settings, rng = simulate(*TRUTH), None, np.random.default_rng(0)
    if n_experiments > 1:
        emulator, settings = controlled
        z = xr.concat([simulate(*TRUTH, load) for load in settings["load"]], "experiment")
    error = bb.cov.WhiteNoise(sd=pm.LogNormal.dist(np.log(0.1), 1))
    observations = bb.Observations(z + rng.normal(0, 0.1, z.shape), error, settings=settings)
    likelihood = Problem.of(emulator, observations).likelihood
    sds = np.array([[0.1, 0.09, -1.0, 0.11, 0.25, 1e4, 0.1, np.inf]]).T
    points = TRUTH + rng.normal(0, 0.02, (len(sds), 2))
    for method in (likelihood, likelihood.implausibility):
        alone = [method(point[None], sd[None])[0] for point, sd in zip(points, sds, strict=True)]
        np.testing.assert_allclose(method(points, sds), alone, rtol=1e-8)
        assert np.isfinite(alone).sum() == 6
