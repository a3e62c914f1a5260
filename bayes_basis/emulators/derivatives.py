"""What a `Kernel` gives besides moments: their gradients, and covariances between points."""

from typing import NamedTuple

import numpy as np

from bayes_basis._compiled import compiled
from bayes_basis._lapack import multiply_rows
from bayes_basis._types import Floats
from bayes_basis.emulators.kernel import Kernel, stretch
from bayes_basis.emulators.process import correlations
from bayes_basis.emulators.warp import warped


class Featurised(NamedTuple):
    """The features φ of one process at some points, and what their gradients are made of."""

    values: Floats  # φ, (points, features)
    rates: Floats  # of the warped inputs, (points, d)
    points: Floats  # u
    decay: Floats  # as `correlations` gives them
    dots: Floats


@compiled()
def featurise(kernel: Kernel, g: int, inputs: Floats) -> Featurised:
    (count, d), size = inputs.shape, kernel.weights.shape[1]
    inputs, rates = warped(kernel.warps[g], inputs)
    points, runs = inputs @ kernel.metric[g], -0.5 * kernel.anchors[g, :, :d]
    values, decay, dots = correlations(points, runs, kernel.curvature[g], kernel.roughness[g])
    features, n = np.ones((count, size)), size - 1 - d
    for p in range(count):
        for i in range(n):
            features[p, i] = values[p, i]
        for j in range(d):
            features[p, n + 1 + j] = inputs[p, j]
    return Featurised(features, rates, points, decay, dots)


@compiled("contract", "reassoc")
def pull_back(kernel: Kernel, g: int, at: Featurised, shared: Floats, own: Floats) -> Floats:
    """The gradients in x of w · φ, (points, k + 1, d), without the Jacobian of φ being formed.

    The weights w are the k rows of `shared`, and last each point's `own` on the final features.
    """
    (count, d), (k, size), curvature = at.points.shape, shared.shape, kernel.curvature[g]
    n, rows = size - 1 - d, np.zeros((k + 1, size))
    on_runs, totals = np.empty((count * (k + 1), n)), np.empty(count * (k + 1))
    result, last = np.empty((count, k + 1, d)), rows[k, size - own.shape[1] :]
    for t in range(k):
        for i in range(size):
            rows[t, i] = shared[t, i]
    for p in range(count):
        for i in range(len(last)):
            last[i] = own[p, i]
        for t in range(k + 1):
            total, row = 0.0, on_runs[p * (k + 1) + t]
            for i in range(n):
                total += rows[t, i] * at.decay[p, 0, i]
                row[i] = rows[t, i] * (at.decay[p, 0, i] - curvature * at.dots[p, i])
            totals[p * (k + 1) + t] = total
            for j in range(d):
                result[p, t, j] = rows[t, n + 1 + j]
    by_anchors, by_points = on_runs @ kernel.anchors[g], np.empty((len(totals), d))
    for r in range(len(totals)):
        for j in range(d):
            by_points[r, j] = by_anchors[r, j] + 2 * totals[r] * at.points[r // (k + 1), j]
    by_inputs = by_points @ kernel.metric[g].T
    for p in range(count):
        for t in range(k + 1):
            for j in range(d):
                result[p, t, j] = (result[p, t, j] + by_inputs[p * (k + 1) + t, j]) * at.rates[p, j]
    return result


@compiled("contract", "reassoc")
def moments_and_gradients(kernel: Kernel, inputs: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Mean and variance (points, q), and their gradients (points, q, d)."""
    (count, d), q, width = inputs.shape, len(kernel.added), kernel.triangle.shape[1]
    m, mean, variance = width - 1 - d, np.zeros((count, q)), np.zeros((count, q))
    of_mean, of_variance = np.zeros((count, q, d)), np.zeros((count, q, d))
    for g in range(len(kernel.nugget)):
        first, last, curvature = kernel.first[g], kernel.first[g + 1], kernel.curvature[g]
        at, weights = featurise(kernel, g, inputs), kernel.weights[first:last]
        signed, squares = at.values[:, -width:].copy(), np.zeros(count)
        if kernel.variance[first:last].any():
            multiply_rows(kernel.triangle[g], signed, False)
            for p in range(count):
                squares[p] = signed[p, m:] @ signed[p, m:] - signed[p, :m] @ signed[p, :m]
                for i in range(m):
                    signed[p, i] = -signed[p, i]
            multiply_rows(kernel.triangle[g], signed, True)
        terms, slopes = at.values @ weights.T, pull_back(kernel, g, at, weights, signed)
        outward = at.points @ kernel.metric[g].T
        for p in range(count):
            norm = at.points[p] @ at.points[p]
            relative = max(1 + curvature * norm**2 + squares[p], 0.0) + kernel.nugget[g]
            factor, rise = stretch(relative, kernel.reach[g])
            pull = slopes[p, last - first]
            for j in range(d):
                pull[j] = 2 * pull[j] + 4 * curvature * norm * outward[p, j] * at.rates[p, j]
            for t in range(last - first):
                k, size = kernel.columns[first + t], kernel.variance[first + t]
                mean[p, k] += terms[p, t]
                variance[p, k] += size * relative * factor
                for j in range(d):
                    of_mean[p, k, j] += slopes[p, t, j]
                    of_variance[p, k, j] += size * (factor + relative * rise) * pull[j]
    return mean, variance, of_mean, of_variance


def mean_slopes(kernel: Kernel, inputs: Floats) -> Floats:
    """The gradients of the means alone, (points, q, d), which need no triangle."""
    result, none = np.zeros((len(inputs), len(kernel.added), inputs.shape[1])), inputs[:, :0]
    for g, (first, last) in enumerate(zip(kernel.first[:-1], kernel.first[1:], strict=True)):
        slopes = pull_back(
            kernel, g, featurise(kernel, g, inputs), kernel.weights[first:last], none
        )
        result[:, kernel.columns[first:last]] += slopes[:, :-1]
    return result


def relative_covariance(
    kernel: Kernel, g: int, inputs: Floats, *, slopes: bool = False
) -> tuple[Floats, Floats]:
    """The covariance of process g between points, over σ². Each point has its own nugget.

    With `slopes`, the second result is its gradient (points, points, d) as all move together.
    """
    metric, curvature, width = kernel.metric[g], kernel.curvature[g], kernel.triangle.shape[1]
    at = featurise(kernel, g, inputs)
    features = at.values[:, -width:].copy()
    multiply_rows(kernel.triangle[g], features, False)
    signed, points = features.copy(), at.points
    signed[:, : -1 - len(metric)] *= -1
    covariance, _, dots = correlations(points, points, curvature, kernel.roughness[g])
    covariance += signed @ features.T
    np.fill_diagonal(covariance, covariance.diagonal().clip(0) + kernel.nugget[g])
    factor, rise = stretch.py_func(covariance.diagonal(), kernel.reach[g])
    factors = np.sqrt(np.outer(factor, factor))
    if not slopes:
        return covariance * factors, np.empty(0)
    multiply_rows(kernel.triangle[g], signed, True)
    weights = np.pad(signed, ((0, 0), (at.values.shape[1] - width, 0)))
    half = pull_back(kernel, g, at, weights, inputs[:, :0])[:, :-1]
    half += 2 * curvature * dots[..., None] * (points @ metric.T * at.rates)
    half += covariance[..., None] * (rise / factor * half.diagonal()).T[:, None]
    return covariance * factors, (half + half.swapaxes(0, 1)) * factors[..., None]


def term_variances(kernel: Kernel) -> Floats:
    """σ² for each coefficient and process, (q, G)."""
    count = len(kernel.nugget)
    table = np.zeros((len(kernel.added), count))
    table[kernel.columns, np.repeat(np.arange(count), np.diff(kernel.first))] = kernel.variance
    return table
