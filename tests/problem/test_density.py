from functools import partial

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bayes_basis as bb
from bayes_basis.problem import Problem

VALUES = np.array([[1.1, 1.4], [0.9, 2.0]])


@pytest.fixture(scope="module", params=["one", "learned", "three", "three learned"])
def problem(request, emulator, controlled, simulate):
    sd = pm.LogNormal.dist(np.log(0.05), 0.5) if "learned" in request.param else 0.05
    z, settings = simulate(1.1, 1.4), None
    if "three" in request.param:
        emulator, settings = controlled
        z = xr.concat([simulate(1.1, 1.4, load) for load in settings["load"]], "experiment")
    z = z + np.random.default_rng(0).normal(0, 0.05, z.shape)
    discrepancy = bb.cov.Matern32(sd=0.03, lengthscale={"time": 0.3})
    observations = bb.Observations(z, bb.cov.WhiteNoise(sd=sd), discrepancy, settings=settings)
    return Problem.of(emulator, observations)


def errors_of(problem):
    return np.array([[0.04], [0.07]])[:, : len(problem.likelihood.unknowns)]


def test_the_likelihood_is_the_dense_density(problem, dense):
    errors, names = errors_of(problem), problem.likelihood.unknowns
    expected = [
        dense(problem, x, dict(zip(names, e, strict=True)))
        for x, e in zip(VALUES, errors, strict=True)
    ]
    np.testing.assert_allclose(problem.likelihood(VALUES, errors), expected, atol=2e-3)


def test_the_gradient_is_that_of_the_likelihood(problem):
    point = np.hstack([VALUES, errors_of(problem)])
    value, *slopes = problem.likelihood.with_gradient(*np.hsplit(point, [2]))

    def at(step):
        return problem.likelihood(*np.hsplit(point + step, [2]))

    np.testing.assert_allclose(value, at(0), atol=1e-6)
    expected = [(at(step) - at(-step)) / 2e-5 for step in 1e-5 * np.eye(point.shape[1])]
    np.testing.assert_allclose(np.hstack(slopes), np.transpose(expected), rtol=1e-3, atol=1e-2)


def test_tempering_inflates_the_noise_alone(emulator, simulate, dense):
    observations = bb.Observations(simulate(1.1, 1.4), bb.cov.WhiteNoise(sd=0.01), discrepancy=0)
    problem = Problem.of(emulator, observations)
    mixture, moments = problem.likelihood.errors.mixture, problem.likelihood.moments(VALUES)
    tempered = partial(mixture.log_density, *moments)
    assert not tempered(0.0).any()
    for beta in (0.01, 1.0):
        expected = [dense(problem, x, beta=beta) for x in VALUES]
        assert np.diff(tempered(beta)) == pytest.approx(np.diff(expected))
