"""Gaussian processes and their compiled kernel, against dense algebra and finite differences."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, squareform

from bayes_basis.basis.theorem import build_misfit, triangularise
from bayes_basis.emulators.predictors import Widened
from bayes_basis.emulators.process import check_process, objective
from bayes_basis.emulators.processes import Process, Processes
from bayes_basis.emulators.warp import Warp

cases = given(st.integers(0, 2**31), st.integers(8, 30), st.integers(1, 4))


def random_hyperparameters(rng, d, rich):
    plain = [*rng.uniform(0, 2, d), rng.uniform(-6, -1), rng.normal()]
    more = [*rng.uniform(-3, 0, 2), *rng.normal(0, 0.3, d * (d - 1) // 2)]
    return np.array(plain + more * rich)


def random_blend(seed, n, d):
    """Three coefficients on a shared process, and a plain one that serves the second too.

    Each has its own warp. In every other blend, only some of the runs give the variance.
    """
    rng = np.random.default_rng(seed)
    inputs, outputs = rng.uniform(-0.5, 0.5, (n, d)), rng.normal(size=(n, 3))
    shared, own = (random_hyperparameters(rng, d, rich) for rich in (True, False))
    warps = [replace(Warp.none(inputs), strength=rng.normal(0, 1, d)) for _ in range(2)]
    parts = (
        Process(shared, np.arange(3), np.array([1, 0.3, 1]), rng.uniform(1, 2, 3), 0.2, warps[0]),
        Process(own, np.array([1]), np.array([0.7]), np.array([0.5]), warp=warps[1]),
    )
    some = np.sort(rng.permutation(n)[:6]) if rng.random() < 0.5 else None
    return Processes(rng.uniform(1, 2, 3), inputs, outputs, parts, some), rng


def dense(hyperparameters, x, y, points):
    """Ordinary kriging with σ² = 1, with the trends as part of the covariance."""
    d = x.shape[1]
    *scale, nugget, trend = np.exp(hyperparameters[: d + 2])
    rest = hyperparameters[d + 2 :]
    curvature, roughness = np.exp(rest[:2]) if len(rest) else (0, 1)
    metric = np.diag(scale) @ (np.eye(d) + squareform(rest[2:]))

    def covariance(a, b):
        r, dots = cdist(a @ metric, b @ metric), a @ metric @ (b @ metric).T
        rough, smooth = 1 + r + r**2 / 3, 1 + r + 3 * r**2 / 7 + 2 * r**3 / 21 + r**4 / 105
        matern = (roughness * rough + (1 - roughness) * smooth) * np.exp(-r)
        return matern + curvature * dots**2 + trend * a @ b.T + nugget * (r == 0)

    system = np.pad(covariance(x, x), (0, 1), constant_values=1.0)
    system[-1, -1] = 0
    cross = np.vstack([covariance(x, points), np.ones(len(points))])
    weights = np.linalg.solve(system, cross)
    return weights[:-1].T @ y, covariance(points, points) - cross.T @ weights


@cases
def test_moments_and_joint_covariance(seed, n, d):
    blend, rng = random_blend(seed, n, d)
    points = rng.uniform(-0.5, 0.5, (300, d))
    some = slice(None) if blend.variance_runs is None else blend.variance_runs
    mean, covariance = np.zeros((300, 3)), np.zeros((3, 300, 300))
    for part in blend.parts:
        w, outputs = part.warp.strength, blend.outputs[:, part.columns]
        runs, warped = (np.log1p(np.expm1(w) * (x + 0.5)) / w - 0.5 for x in (blend.inputs, points))
        m = dense(part.hyperparameters, runs, outputs, warped)[0]
        c = dense(part.hyperparameters, runs[some], outputs[some], warped)[1]
        root = np.sqrt(1 + 1 / (part.reach / c.diagonal() + 0.01))
        mean[:, part.columns] += m * part.shares
        covariance[part.columns] += np.multiply.outer(part.variance, c * np.outer(root, root))
    covariance *= blend.variance[:, None, None]
    found = blend.moments(points)
    np.testing.assert_allclose([found[0], blend.means(points)], [mean, mean], 1e-6, 1e-7)
    np.testing.assert_allclose(found[1], covariance.diagonal(0, 1, 2).T, 1e-6)
    np.testing.assert_allclose(blend.covariance(points[:9]), covariance[:, :9, :9], 1e-6, 1e-7)
    total = blend.covariance(points[:9], np.arange(3.0))
    np.testing.assert_allclose(total, covariance[1, :9, :9] + 2 * covariance[2, :9, :9], 1e-6, 1e-7)


@cases
def test_gradients_inside_and_beyond_the_range_of_the_warp(seed, n, d):
    blend, rng = random_blend(seed, n, d)
    predictor = Widened(rng.uniform(1, 2, 3), blend, rng.random(3))
    points, steps = rng.uniform(-0.7, 0.7, (2, d)), 1e-6 * np.eye(d)

    def slopes(function):
        return np.stack(
            [np.subtract(function(points + s), function(points - s)) for s in steps], -1
        )

    found, expected = predictor.gradients(points), slopes(predictor.moments) / 2e-6
    np.testing.assert_allclose(found[:2], predictor.moments(points), 1e-7, 1e-8)
    np.testing.assert_allclose(found[2:], expected, 1e-4, 1e-4)
    np.testing.assert_allclose(blend.slopes(points), expected[0], 1e-4, 1e-4)
    points[1, 0] = points[0, 0]
    covariance, gradient = predictor.covariance_gradients(points)
    np.testing.assert_allclose(covariance, predictor.covariance(points))
    expected = slopes(predictor.covariance)[..., 0] / 2e-6
    np.testing.assert_allclose(gradient[..., 0], expected, 1e-4, 1e-4)


@cases
def test_screening_gives_the_quadratic_or_a_bound_past_the_stop(seed, n, d):
    blend, rng = random_blend(seed, n, d)
    predictor = Widened(rng.uniform(1, 2, 3), blend, rng.random(3))
    points, order = rng.uniform(-0.5, 0.5, (500, d)), rng.permutation(3)
    misfit = build_misfit(*triangularise(rng.normal(size=(3, 5))), rng.normal(size=5), 0.0)
    exact = misfit.terms(*(part[:, order] for part in predictor.moments(points)))[0]
    stop = np.mean(exact)
    found, kept = predictor.quadratic(misfit, order, points, stop), exact <= stop
    np.testing.assert_allclose(found[kept], exact[kept])
    assert np.all((stop < found[~kept]) & (found[~kept] <= exact[~kept] * (1 + 1e-9)))


@cases
def test_leaving_groups_out_is_refitting_without_them(seed, n, d):
    blend, rng = random_blend(seed, n, d)
    x, y, setting = blend.inputs, blend.outputs, blend.parts[0].hyperparameters
    groups = rng.integers(0, n, n)
    checked = check_process(setting, x, y.T, groups)
    for out in groups == np.unique(groups)[:, None]:
        mean, covariance = dense(setting, x[~out], y[~out], x[out])
        np.testing.assert_allclose(checked.errors.T[out], y[out] - mean, 1e-6, 1e-7)
        np.testing.assert_allclose(checked.relative_variances[out], covariance.diagonal(), 1e-6)


@cases
def test_gradients_of_the_objective_in_the_hyperparameters_and_the_warp(seed, n, d):
    blend, rng = random_blend(seed, n, d)
    setting, warp = blend.parts[seed % 2].hyperparameters, blend.parts[seed % 2].warp
    outputs, shares = blend.outputs.T.copy(), rng.dirichlet(np.ones(3))

    def value(step):
        moved = replace(warp, strength=warp.strength + step[len(setting) :])
        return objective(setting + step[: len(setting)], moved(blend.inputs), outputs, shares)[0]

    slopes = [(value(step) - value(-step)) / 2e-5 for step in 1e-5 * np.eye(len(setting) + d)]
    _, gradient, of_inputs = objective(setting, warp(blend.inputs), outputs, shares)
    of_warp = np.sum(of_inputs * warp.in_strength(blend.inputs), axis=0)
    np.testing.assert_allclose([*gradient, *of_warp], slopes, 1e-4, 1e-4)


@given(st.floats(-12, 12).filter(lambda w: abs(w) > 1e-6), st.floats(0, 1))
def test_a_warp_is_its_logarithm_to_rounding(w, t):
    warp = Warp(np.array([w]), np.zeros(1), np.ones(1))
    exact = np.log1p(np.expm1(w) * t) / w
    np.testing.assert_allclose(warp(np.array([[t]])), exact, 1e-14, 1e-290)
