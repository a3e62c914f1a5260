"""The results of the supplement of Salter et al. (2019), and Table 3 of the 2022 paper."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import chi2, special_ortho_group

import bayes_basis as bb
from bayes_basis.basis import Basis, Span, Subspace
from bayes_basis.basis.rotation import best_direction, rotate
from case_studies.data import idealised

seeds = st.integers(0, 2**31)


def step(seed, size):
    rng = np.random.default_rng(seed)
    return rng, np.sort(rng.dirichlet(np.ones(size)))[::-1], rng.normal(size=size)


@given(seeds, st.integers(2, 7), st.floats(0.05, 0.98), st.booleans())
def test_nothing_feasible_beats_a_step(seed, size, share, leading_zero):
    rng, shares, target = step(seed, size)
    target[0] *= not leading_zero
    floor = share * shares[0]
    u = best_direction(shares, target, floor)
    assert u @ u == pytest.approx(1) and shares @ u**2 >= floor - 1e-9
    constraint = {"type": "ineq", "fun": lambda v: shares @ v**2 / (v @ v) - floor}
    solved = [
        minimize(lambda v: -((v @ target) ** 2) / (v @ v), start, constraints=constraint).x
        for start in rng.normal(size=(3, size))
    ]
    rivals = np.vstack([np.eye(size), rng.normal(size=(2000, size)), solved])
    rivals /= np.linalg.norm(rivals, axis=1, keepdims=True)
    feasible = rivals[rivals**2 @ shares >= floor - 1e-9]
    assert np.max((feasible @ target) ** 2) <= (u @ target) ** 2 + 1e-6


@given(seeds, st.integers(3, 8))
def test_rotation_is_orthogonal_and_leaves_principal_axes_in_the_residual(seed, size):
    _, shares, target = step(seed, size)
    turn = rotate(shares, target, shares[:2] / 2)
    np.testing.assert_allclose(turn @ turn.T, np.eye(size), atol=1e-10)
    assert (turn[:2] ** 2 @ shares >= shares[:2] / 2 - 1e-9).all()
    rest = (turn[2:] * shares) @ turn[2:].T
    np.testing.assert_allclose(rest, np.diag(np.sort(rest.diagonal())[::-1]), atol=1e-10)


@given(seeds, st.integers(2, 5))
def test_projection_is_optimal_and_depends_only_on_the_subspace(seed, q):
    rng, size, n = np.random.default_rng(seed), 15, 8
    root, z, priors = rng.normal(size=(size, size)), rng.normal(size=size), {"a": (0, 1)}
    w = root @ root.T + np.eye(size)
    ensemble = bb.Ensemble(
        bb.design(priors, n, random_seed=rng), rng.normal(size=(n, size)), priors
    )
    observations = bb.Observations(z, error=bb.cov.Matrix(w))
    span = Span.of(ensemble.matrix, np.empty((0, size)))
    rows, weights = span.measure(observations.align(ensemble)).rows, rng.normal(size=(q, n))

    def basis_of(weights):
        return Basis(ensemble, span, Subspace.project(np.arange(n), weights, rows), False)

    basis = basis_of(weights)
    residual = z - basis.reconstruct(observations).to_numpy()
    np.testing.assert_allclose(basis.matrix @ np.linalg.solve(w, residual), 0, atol=1e-9)
    error = basis.reconstruction_error(observations)
    assert error == pytest.approx(residual @ np.linalg.solve(w, residual))
    others = residual + rng.normal(0, 0.1, (50, q)) @ basis.matrix
    assert (np.sum(others * np.linalg.solve(w, others.T).T, axis=1) > error).all()
    gram_schmidt = np.linalg.inv(np.linalg.qr((weights @ rows).T).R.T)
    for turn in (special_ortho_group.rvs(q, random_state=rng), gram_schmidt):
        assert basis_of(turn @ weights).reconstruction_error(observations) == pytest.approx(error)


def test_four_components_of_the_published_patterns_are_terminal_until_rotated(reference_data):
    patterns = idealised.patterns()
    ensemble = bb.idealised.ensemble(patterns=patterns, random_seed=0)
    observations = bb.idealised.observations(patterns=patterns, random_seed=0)
    plain = bb.fit_emulator(ensemble, observations, n_vectors=4, rotate=False, method="paper")
    with pytest.raises(bb.TerminalCaseError) as caught:
        bb.history_match(plain, observations, bound="field")
    assert caught.value.cause == "truncated basis"
    rotated = bb.fit_emulator(ensemble, observations, n_vectors=4, method="paper").basis
    assert rotated.rotated and rotated.reconstruction_error(observations) < chi2.ppf(0.995, 100)


def test_projections_agree_for_white_errors_and_part_as_correlation_grows():
    priors, s = dict.fromkeys("abc", (0, 1)), np.linspace(0, 1, 60)
    design = bb.design(priors, 40, random_seed=0)
    a, b, c = design[list("abc")].to_numpy().T[..., None]
    fields = a * np.tanh(30 * (s - b)) + np.sin(8 * s * c)
    outputs = xr.DataArray(fields, {"s": s}, ("run", "s"))
    ensemble = bb.Ensemble(design, outputs, priors)
    basis = bb.fit_emulator(ensemble, n_vectors=4, method="paper").basis

    def agreement(error):
        z = bb.Observations(outputs[0], error=error)
        weighted = basis.coefficient_implausibility(ensemble, z)
        return weighted.corr(basis.coefficient_implausibility(ensemble, z, projection="l2"))

    near, far = (agreement(bb.cov.Matern32(sd=0.1, lengthscale={"s": x})) for x in (0.02, 0.5))
    assert agreement(bb.cov.WhiteNoise(sd=0.1)) == pytest.approx(1, abs=1e-9)
    assert far < 0.9 < near
