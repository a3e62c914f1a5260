"""Theorem 1 against the dense ℓ × ℓ formula."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import bayes_basis as bb
from bayes_basis.basis.theorem import build_misfit, differentiate, triangularise

seeds = st.integers(0, 2**31)


def random_covariance(rng, size):
    root = rng.normal(size=(size, size))
    return root @ root.T / size + 0.2 * np.eye(size)


def problem(seed, q, size, orthogonal):
    rng = np.random.default_rng(seed)
    w, vectors = random_covariance(rng, size), rng.normal(size=(q, size))
    root = np.linalg.cholesky(w)
    if orthogonal and q <= size:
        vectors = (root @ np.linalg.qr(vectors.T).Q).T
    z, normaliser = rng.normal(size=size), np.linalg.slogdet(2 * np.pi * w)[1]
    frame, loadings = triangularise(np.linalg.solve(root, vectors.T).T)
    misfit = build_misfit(frame, loadings, np.linalg.solve(root, z), normaliser)
    misfit = misfit._replace(variance_factors=rng.uniform(1, 3, q))
    return misfit, vectors, w, z, rng.normal(size=q), rng.lognormal(size=q)


@given(seeds, st.integers(1, 6), st.integers(1, 12), st.booleans())
def test_terms_and_likelihood_are_the_dense_ones(seed, q, size, orthogonal):
    misfit, vectors, w, z, mean, variance = problem(seed, q, size, orthogonal)
    total, gap = (vectors.T * variance * misfit.variance_factors) @ vectors + w, z - mean @ vectors
    terms = misfit.terms(mean[None], variance[None])
    assert terms[0] + misfit.reconstruction_error == pytest.approx(
        gap @ np.linalg.solve(total, gap)
    )
    assert misfit.log_likelihood(*terms) == pytest.approx(
        multivariate_normal.logpdf(gap, cov=total)
    )


@given(seeds, st.integers(1, 6), st.integers(1, 12), st.booleans())
def test_derivatives_match_finite_differences(seed, q, size, orthogonal):
    misfit, _, _, _, mean, variance = problem(seed, q, size, orthogonal)
    found, steps = differentiate(misfit, mean, variance), 1e-6 * np.eye(q)
    still = np.zeros((q, q))

    def slopes(dm, dv):
        up, down = (np.array(misfit.terms(mean + s * dm, variance + s * dv)) for s in (1, -1))
        return (up - down) / 2e-6

    by_variance = misfit.variance_factors * np.array([-(found.pull**2), found.information])
    np.testing.assert_allclose(slopes(steps, still)[0], -2 * found.pull, 1e-5, 1e-6)
    np.testing.assert_allclose(slopes(still, steps), by_variance, 1e-5, 1e-6)


@settings(max_examples=12)
@given(seeds, st.sampled_from([2, 10, 40]), st.sampled_from(["robust", "paper"]), st.booleans())
def test_implausibility_is_the_dense_one_end_to_end(seed, n_observed, method, reused):
    rng, size, n = np.random.default_rng(seed), 40, 20
    priors = {"a": (0.0, 1.0), "b": pm.Beta.dist(2, 3)}
    design, s = bb.design(priors, n + 1, random_seed=rng), np.linspace(0, 1, size)
    a, b = design[["a", "b"]].to_numpy().T[..., None]
    outputs = np.sin(6 * s * (1 + a)) + b * np.cos(9 * s + a) + rng.normal(0, 0.02, (n + 1, size))
    w, seen = 0.05 * random_covariance(rng, size), rng.permutation(size) < n_observed
    z = np.where(seen, outputs[n] + rng.multivariate_normal(np.zeros(size), w), np.nan)
    ensemble = bb.Ensemble(design[:n], outputs[:n], priors)
    observations = bb.Observations(z, error=bb.cov.Matrix(w), discrepancy=0)
    fitted = None if reused else observations
    # Every correction is set here, so that the dense formula reads none from the object under test.
    given = {"remainder": 1.7, "local": 0.8, "added": 0.4, "outside": 0.6, "variance_factors": 2.5}
    corrections = bb.Corrections(floor=0.1, **given)
    emulator = bb.fit_emulator(
        ensemble, fitted, n_vectors=4, method=method, corrections=corrections
    )
    nroy = bb.history_match(emulator, observations, bound=1e9)

    basis, w, runs = emulator.basis, w[np.ix_(seen, seen)], outputs[:n] - outputs[:n].mean(axis=0)
    residuals = (runs - basis.coefficients.to_numpy() @ basis.matrix)[:, seen]
    remainder = 1.7 * residuals.T @ residuals / (n - 1)
    constant = w + remainder
    if n_observed >= n:
        span = runs[1:, seen].T
        inside = span @ np.linalg.solve(span.T @ np.linalg.solve(w, span), span.T)
        each = np.trace(np.linalg.solve(w, remainder)) / (n_observed - n + 1)
        constant += 0.6 * each * (w - inside)
    points, vectors, expected = bb.design(priors, 5, random_seed=rng), basis.matrix[:, seen], []
    inputs = ensemble.space.inputs(ensemble.space.values(points))
    for mean, variance in zip(*emulator.predictor.moments(inputs), strict=True):
        gap = (z - outputs[:n].mean(axis=0))[seen] - mean @ vectors
        variance = 2.5 * 0.8 * (variance + (0.4 + 0.1) * emulator.mean_variance)
        expected.append(gap @ np.linalg.solve(vectors.T * variance @ vectors + constant, gap))
    np.testing.assert_allclose(nroy.implausibility(points), expected, rtol=1e-8)
