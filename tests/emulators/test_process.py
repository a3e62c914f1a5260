"""The Gaussian process and its compiled kernel, against dense algebra and finite differences."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from bayes_basis.emulators.kernel import moments_and_gradients, pack
from bayes_basis.emulators.process import condition_process, objective

cases = given(st.integers(0, 2**31), st.integers(8, 30), st.integers(1, 4))


def random_process(seed, n, d):
    rng = np.random.default_rng(seed)
    inputs, outputs = rng.uniform(-0.5, 0.5, (n, d)), rng.normal(size=n)
    setting = np.array([*rng.uniform(0, 2, d), rng.uniform(-6, -1), rng.normal()])
    groups = rng.integers(0, n, n)
    return condition_process(inputs, outputs, setting, groups, rescale=True), groups, rng


def dense(process, runs, points):
    """Ordinary kriging, with the linear trend as part of the covariance."""
    *scale, nugget, trend = np.exp(process.hyperparameters)

    def covariance(a, b):
        r = cdist(a * scale, b * scale)
        return (1 + r + r**2 / 3) * np.exp(-r) + trend * a @ b.T + nugget * (r == 0)

    x, y = process.inputs[runs], process.outputs[runs]
    system = np.pad(covariance(x, x), (0, 1), constant_values=1.0)
    system[-1, -1] = 0
    cross = np.vstack([covariance(x, points), np.ones(len(points))])
    weights = np.linalg.solve(system, cross)
    return y @ weights[:-1], process.variance * (covariance(points, points) - cross.T @ weights)


@cases
def test_moments_and_joint_covariance(seed, n, d):
    process, _, rng = random_process(seed, n, d)
    points, kernel = rng.uniform(-0.7, 0.7, (300, d)), pack([process, process])
    mean, covariance = dense(process, slice(None), points)
    found = kernel.moments(points)
    np.testing.assert_allclose(found[0][:, 1], mean, 1e-7, 1e-8)
    np.testing.assert_allclose(found[1][:, 1], covariance.diagonal(), 1e-7)
    joint = kernel.covariance(points[:9])[1]
    np.testing.assert_allclose(joint, covariance[:9, :9], atol=1e-8 * process.variance)


@cases
def test_gradients_of_the_moments(seed, n, d):
    process, _, rng = random_process(seed, n, d)
    point, kernel, steps = rng.uniform(-0.5, 0.5, d), pack([process]), 1e-5 * np.eye(d)
    found = moments_and_gradients(kernel, point)
    slopes = np.subtract(kernel.moments(point + steps), kernel.moments(point - steps)) / 2e-5
    np.testing.assert_allclose(found[:2], np.array(kernel.moments(point[None]))[:, 0], 1e-8)
    np.testing.assert_allclose(found[2], slopes[0].T, 1e-5, 1e-5)
    np.testing.assert_allclose(found[3], slopes[1].T, 1e-5, 1e-6 * process.variance)


@cases
def test_leaving_groups_out_is_refitting_without_them(seed, n, d):
    process, groups, _ = random_process(seed, n, d)
    for out in groups == np.unique(groups)[:, None]:
        mean, covariance = dense(process, ~out, process.inputs[out])
        np.testing.assert_allclose(process.errors[out], process.outputs[out] - mean, 1e-7, 1e-8)
        np.testing.assert_allclose(process.error_variances[out], covariance.diagonal(), 1e-7)


@cases
def test_gradient_of_the_objective(seed, n, d):
    process, _, rng = random_process(seed, n, d)
    data, setting = (process.inputs, rng.normal(size=(1 + seed % 3, n))), process.hyperparameters
    slopes = [
        (objective(setting + step, *data)[0] - objective(setting - step, *data)[0]) / 2e-5
        for step in 1e-5 * np.eye(d + 2)
    ]
    np.testing.assert_allclose(objective(setting, *data)[1], slopes, 1e-5, 1e-5)
