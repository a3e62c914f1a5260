"""The density that is sampled is that of the process from which fields are drawn."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import bayes_basis as bb
from bayes_basis.inference.observed import ObservedFields
from bayes_basis.inference.posterior import Posterior


def build(emulator, observations):
    return Posterior(ObservedFields.of(emulator, observations, None), None)


def assert_dense(toy, target, scores, tolerance):
    process, rows = target.observed.process, target.rows(scores)
    for row, found in zip(rows, target.observed.log_likelihood(rows), strict=True):
        parts = toy.dense(process, row[:2], process.unknowns.named(row[2:]))
        normal = multivariate_normal(parts.observe @ parts.mean, parts.total)
        assert found == pytest.approx(normal.logpdf(process.values), rel=1e-8, abs=tolerance)


def assert_gradient(target, scores):
    steps = 1e-5 * np.eye(target.size)
    for point, found in zip(scores, target.with_gradient(scores)[1], strict=True):
        expected = (target.log_density(point + steps) - target.log_density(point - steps)) / 2e-5
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3)


@settings(max_examples=6)
@given(seed=st.integers(0, 2**16), share=st.floats(0.05, 1))
def test_likelihood_equals_the_dense_normal(toy, seed, share):
    rng = np.random.default_rng(seed)
    observed = (rng.random(40) < share) | (np.arange(40) == 0)
    discrepancy = bb.cov.Matern32(sd=rng.uniform(0.05, 0.5), lengthscale={"x": rng.uniform(0.1, 1)})
    error = bb.cov.WhiteNoise(sd=rng.uniform(0.1, 0.3, 40))
    target = build(toy.emulator, bb.Observations(toy.z.where(observed), error, discrepancy))
    assert_dense(toy, target, rng.standard_normal((3, 2)), 1e-8)
    assert_gradient(target, rng.standard_normal((2, 2)))


@pytest.mark.parametrize("sd", [0.1, pm.Uniform.dist(0.05, 0.3)])
def test_experiments_share_the_emulators_error(toy, controlled, sd):
    target = build(controlled.emulator, controlled.observed(bb.cov.WhiteNoise(sd=sd)))
    scores = np.random.default_rng(0).standard_normal((4, target.size))
    # The two sides round the emulator's covariance differently, as it is a small difference.
    assert_dense(toy, target, scores, 2e-5 if target.size == 2 else 0.01)
    assert_gradient(target, scores[:2])


def learned_errors(x):
    cov, noise = bb.cov, bb.cov.WhiteNoise(sd=0.1)
    fixed = cov.Matern12(sd=1.0, lengthscale={"x": 0.02})
    sd, length = pm.HalfNormal.dist(0.3), {"x": pm.Uniform.dist(0.1, 0.6)}
    return {
        "scale": (cov.Scaled(fixed, sd=pm.LogNormal.dist(-2, 0.5)), 0),
        "process": (noise, cov.Matern32(sd=sd, lengthscale=length)),
        "higdon": (noise, cov.KernelConvolution(sd=sd, lengthscale={"x": 0.2}, knots=6)),
        "both": (cov.WhiteNoise(sd=pm.Uniform.dist(0.05, 0.3)), cov.LowRank([x, x**2], sd=sd)),
        "shared": (cov.WhiteNoise(sd=sd), cov.LowRank([x, x**2], sd=sd)),
    }


@pytest.mark.parametrize("case", ["scale", "process", "higdon", "both", "shared"])
def test_learned_errors_equal_the_dense_normal_across_the_prior(toy, case):
    target = build(toy.emulator, bb.Observations(toy.z, *learned_errors(toy.x)[case]))
    assert target.size == (4 if case in ("process", "both") else 3)
    scores = np.random.default_rng(0).standard_normal((12, target.size))
    assert_dense(toy, target, scores, 0.05)  # the most that a table may be off by
    assert_gradient(target, scores[:2])


def test_errors_that_may_be_negative_are_refused(toy):
    with pytest.raises(ValueError, match=r"negative.*HalfNormal"):
        error = bb.cov.WhiteNoise(sd=pm.Normal.dist(1, 1))
        bb.calibrate(toy.emulator, bb.Observations(toy.z, error))
    with pm.Model(), pytest.raises(ValueError, match=r"negative.*HalfNormal"):
        observed = bb.Observations(toy.z, bb.cov.WhiteNoise(sd=pm.HalfNormal("s") - 0.5))
        bb.FieldLikelihood("z", toy.emulator, bb.Parameters(toy.ensemble), observed=observed)


def test_a_variable_of_another_model_is_refused(toy):
    with pm.Model():
        observed = bb.Observations(toy.z, bb.cov.WhiteNoise(sd=pm.HalfNormal("s")))
    with pytest.raises(ValueError, match="another model"):
        bb.calibrate(toy.emulator, observed)
    with pm.Model(), pytest.raises(ValueError, match="another model"):
        bb.FieldLikelihood("z", toy.emulator, bb.Parameters(toy.ensemble), observed=observed)


def test_bad_arguments_name_the_fix(toy):
    with pm.Model():
        with pytest.raises(TypeError, match=r"emulator\.ensemble"):
            bb.Parameters(toy.emulator)
        with pytest.raises(ValueError, match="lacks"):
            bb.FieldLikelihood("z", toy.emulator, {"a": 0.5}, observed=toy.observations)
        with pytest.raises(TypeError, match="Observations"):
            bb.FieldLikelihood("z", toy.emulator, np.ones(2), observed=toy.z)
    with pytest.raises(bb.TerminalCaseError):
        bb.calibrate(
            toy.emulator, bb.Observations(toy.z + 50 * np.sin(90 * toy.x), toy.observations.error)
        )
