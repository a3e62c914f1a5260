"""What a `Kernel` gives besides moments: their gradients, and covariances between points."""

import numpy as np

from bayes_basis._compiled import compiled
from bayes_basis._lapack import multiply_rows
from bayes_basis._types import Floats
from bayes_basis.emulators.kernel import Kernel, stretch
from bayes_basis.emulators.process import correlations
from bayes_basis.emulators.warp import warped


@compiled("contract")
def featurise(kernel: Kernel, g: int, inputs: Floats, slopes: bool) -> tuple[Floats, Floats]:
    """The features φ of process g, and with `slopes` their gradients (points, d, features) in x."""
    (count, d), size = inputs.shape, kernel.weights.shape[1]
    n, metric, curvature = size - 1 - d, kernel.metric[g], kernel.curvature[g]
    inputs, rates = warped(kernel.warps[g], inputs)
    points, runs = inputs @ metric, -0.5 * kernel.anchors[g, :, :d]
    values, decay, dots = correlations(points, runs, curvature, kernel.roughness[g])
    features, jacobian = np.ones((count, size)), np.zeros((count * slopes, d, size))
    here, there = points @ metric.T, metric @ runs.T
    for p in range(count):
        for i in range(n):
            features[p, i] = values[p, i]
        for j in range(d):
            features[p, n + 1 + j] = inputs[p, j]
            if slopes:
                jacobian[p, j, n + 1 + j] = rate = rates[p, j]
                for i in range(n):
                    along = decay[p, 0, i] * (here[p, j] - there[j, i])
                    jacobian[p, j, i] = 2 * rate * (along + curvature * dots[p, i] * there[j, i])
    return features, jacobian


@compiled("contract", "reassoc")
def moments_and_gradients(kernel: Kernel, inputs: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Mean and variance (points, q), and their gradients (points, q, d)."""
    (count, d), q, width = inputs.shape, len(kernel.added), kernel.triangle.shape[1]
    m, padded = width - 1 - d, np.zeros(kernel.weights.shape[1])
    mean, variance = np.zeros((count, q)), np.zeros((count, q))
    of_mean, of_variance = np.zeros((count, q, d)), np.zeros((count, q, d))
    for g in range(len(kernel.nugget)):
        first, last, curvature = kernel.first[g], kernel.first[g + 1], kernel.curvature[g]
        features, jacobian = featurise(kernel, g, inputs, True)
        bent, rates = warped(kernel.warps[g], inputs)
        weights, points = kernel.weights[first:last], bent @ kernel.metric[g]
        signed, squares = features[:, -width:].copy(), np.zeros(count)
        if kernel.variance[first:last].any():
            multiply_rows(kernel.triangle[g], signed, False)
            for p in range(count):
                squares[p] = signed[p, m:] @ signed[p, m:] - signed[p, :m] @ signed[p, :m]
                for i in range(m):
                    signed[p, i] = -signed[p, i]
            multiply_rows(kernel.triangle[g], signed, True)
        for p in range(count):
            norm = points[p] @ points[p]
            relative = max(1 + curvature * norm**2 + squares[p], 0.0) + kernel.nugget[g]
            factor, rise = stretch(relative, kernel.reach[g])
            padded[-width:] = signed[p]
            pull, outward = jacobian[p] @ padded, kernel.metric[g] @ points[p]
            terms, slopes = weights @ features[p], weights @ jacobian[p].T
            for t in range(first, last):
                k, size = kernel.columns[t], kernel.variance[t]
                mean[p, k] += terms[t - first]
                variance[p, k] += size * relative * factor
                for j in range(d):
                    of_mean[p, k, j] += slopes[t - first, j]
                    slope = 2 * pull[j] + 4 * curvature * norm * outward[j] * rates[p, j]
                    of_variance[p, k, j] += size * slope * (factor + relative * rise)
    return mean, variance, of_mean, of_variance


def mean_slopes(kernel: Kernel, inputs: Floats) -> Floats:
    """The gradients of the means alone, (points, q, d), which need no triangle."""
    result = np.zeros((len(inputs), len(kernel.added), inputs.shape[1]))
    for g, (first, last) in enumerate(zip(kernel.first[:-1], kernel.first[1:], strict=True)):
        jacobian = featurise(kernel, g, inputs, True)[1]
        result[:, kernel.columns[first:last]] += kernel.weights[first:last] @ jacobian.mT
    return result


def relative_covariance(
    kernel: Kernel, g: int, inputs: Floats, *, slopes: bool = False
) -> tuple[Floats, Floats]:
    """The covariance of process g between points, over σ². Each point has its own nugget.

    With `slopes`, the second result is its gradient (points, points, d) as all move together.
    """
    metric, curvature, width = kernel.metric[g], kernel.curvature[g], kernel.triangle.shape[1]
    features, jacobian = (part[..., -width:] for part in featurise(kernel, g, inputs, slopes))
    features = np.ascontiguousarray(features)
    multiply_rows(kernel.triangle[g], features, False)
    bent, rates = warped(kernel.warps[g], inputs)
    signed, points = features.copy(), bent @ metric
    signed[:, : -1 - len(metric)] *= -1
    covariance, _, dots = correlations(points, points, curvature, kernel.roughness[g])
    covariance += signed @ features.T
    np.fill_diagonal(covariance, covariance.diagonal().clip(0) + kernel.nugget[g])
    factor, rise = stretch.py_func(covariance.diagonal(), kernel.reach[g])
    factors = np.sqrt(np.outer(factor, factor))
    if not slopes:
        return covariance * factors, np.empty(0)
    multiply_rows(kernel.triangle[g], signed, True)
    half = (jacobian @ signed.T).mT + 2 * curvature * dots[..., None] * (points @ metric.T * rates)
    half += covariance[..., None] * (rise / factor * half.diagonal()).T[:, None]
    return covariance * factors, (half + half.swapaxes(0, 1)) * factors[..., None]


def term_variances(kernel: Kernel) -> Floats:
    """σ² for each coefficient and process, (q, G)."""
    count = len(kernel.nugget)
    table = np.zeros((len(kernel.added), count))
    table[kernel.columns, np.repeat(np.arange(count), np.diff(kernel.first))] = kernel.variance
    return table
