"""The compiled kernel: moments of all the coefficients, for batches and for the sampler."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from bayes_basis._batches import slices
from bayes_basis._compiled import compiled
from bayes_basis._lapack import multiply_rows
from bayes_basis._threads import map_threads, thread_count
from bayes_basis._types import Floats, Ints
from bayes_basis.basis.theorem import Misfit, absorb
from bayes_basis.emulators.correlation import anchor, correlate, lift
from bayes_basis.emulators.process import Process, condition
from bayes_basis.emulators.tiles import TILE, multiply_tile

MAX_ENTRIES = 10**9
BLOCK = 40 * TILE  # points that go through the coefficients together
_CHUNK_WORK = 2e9  # multiplications in one task, so that an interrupt is heard within a moment
_FEATURE_WORK = 100  # multiplications that one correlation is worth
_THREAD_WORK = 2e7  # and below this, starting threads costs more than it saves


class Kernel(NamedTuple):
    """q Gaussian processes on the same n runs of d inputs, packed for prediction.

    Features have length n + 1 + d; `bayes_basis.emulators.process` defines the symbols.
    """

    scale: Floats  # (q, d): √5 / length scale
    anchors: Floats  # (q, d + 2, features)
    weights: Floats  # (q, features): the mean is weights · φ
    triangle: Floats  # (q, features, features): T
    variance: Floats  # (q,): σ²
    nugget: Floats  # (q,): g
    added: Floats  # (q,): a variance that all points share

    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Mean and variance of each coefficient, both (points, q)."""
        mean, variance = np.empty((2, len(inputs), len(self.variance)))
        self._share(lambda x, part: _moments(self, x, mean[part], variance[part]), inputs)
        return mean, variance

    def means(self, inputs: Floats) -> Floats:
        """The means alone, which cost n operations each where a variance costs n²."""
        return self.without_triangle().moments(inputs)[0]

    def without_triangle(self) -> "Kernel":
        """The same means, with the constant variances σ² (1 + g)."""
        return self._replace(triangle=np.empty((len(self.variance), 0, self.weights.shape[1])))

    def quadratic(self, misfit: Misfit, order: Ints, inputs: Floats, stop: float) -> Floats:
        """I(x) − R, for a misfit to the coefficients in this `order`.

        A point's sum stops once it passes `stop`, and is then a lower bound.
        """
        result = np.empty(len(inputs))
        self._share(lambda x, part: _quadratic(self, misfit, order, x, stop, result[part]), inputs)
        return result

    def covariance(self, inputs: Floats) -> Floats:
        """Covariance between points for each coefficient, (q, points, points)."""
        inputs = np.ascontiguousarray(inputs, dtype=float)
        result = np.empty((len(self.variance), len(inputs), len(inputs)))
        for k, covariance in enumerate(result):
            covariance[:] = joint_covariance(self, k, inputs)
        return result

    def _share(self, task: Callable[[Floats, slice], None], inputs: Floats) -> None:
        count, work = len(inputs), self.triangle.size + _FEATURE_WORK * self.weights.size
        step = max(BLOCK, int(_CHUNK_WORK / work))
        if count * work > _THREAD_WORK:
            step = min(step, -(-count // thread_count()))

        def run(part: slice) -> None:
            task(np.require(inputs[part], float, ["C", "W"]), part)

        map_threads(run, slices(count, step))


def check_size(n_runs: int, n_vectors: int) -> None:
    """Refuse a kernel that would not fit in memory, before any of it is fitted."""
    if n_vectors * n_runs**2 > MAX_ENTRIES:
        raise ValueError(
            f"{n_vectors} vectors on {n_runs:,} runs pass the limit of {MAX_ENTRIES:,} for "
            f"vectors × runs². Use at most {MAX_ENTRIES // n_runs**2} vectors, or fewer runs."
        )


def pack(processes: Sequence[Process]) -> Kernel:
    """Gather fitted processes into the arrays that the compiled code reads."""
    q, (n, d) = len(processes), processes[0].inputs.shape
    size = n + 1 + d
    settings = np.exp([process.hyperparameters for process in processes])
    kernel = Kernel(
        scale=settings[:, :d].copy(),
        anchors=np.zeros((q, d + 2, size)),
        weights=np.empty((q, size)),
        triangle=np.zeros((q, size, size)),
        variance=np.array([process.variance for process in processes]),
        nugget=settings[:, d].copy(),
        added=np.zeros(q),
    )

    def fill(k: int) -> None:
        process = processes[k]
        fit = condition(process.hyperparameters, process.inputs, process.outputs[None].copy())
        kernel.anchors[k, :, :n] = anchor(process.inputs, kernel.scale[k])
        kernel.weights[k] = np.concatenate([fit.alpha[0], fit.beta[0]])
        kernel.triangle[k, :n, :n] = fit.inverse
        kernel.triangle[k, n:, :n] = -fit.trend_rows
        kernel.triangle[k, n:, n:] = fit.trend_inverse

    map_threads(fill, range(q))
    return kernel


@compiled()
def _featurise(
    kernel: Kernel, k: int, inputs: Floats, features: Floats, slopes: Floats | None, mean: Floats
) -> None:
    """Fill `features` with φ for coefficient k at a few points, and `mean` with its mean."""
    count, d = inputs.shape
    n = features.shape[1] - 1 - d
    lifted = np.empty((count, d + 2))
    lift(inputs, kernel.scale[k], lifted)
    np.dot(lifted, kernel.anchors[k], features)
    correlate(features.reshape(-1), slopes)
    for p in range(count):
        features[p, n] = 1.0
        for j in range(d):
            features[p, n + 1 + j] = inputs[p, j]
    np.dot(features, kernel.weights[k], mean)


@njit(inline="always")
def _variance(kernel: Kernel, k: int, signed_square: float) -> float:
    """σ² (1 + g − |a|² + |b|²), which rounding must not take below the nugget."""
    return kernel.variance[k] * (max(1 + signed_square, 0.0) + kernel.nugget[k]) + kernel.added[k]


@compiled("contract")
def _predict(
    kernel: Kernel, k: int, inputs: Floats, scratch: Floats, mean: Floats, variance: Floats
) -> None:
    """Moments of coefficient k, a tile of points at a time, with a point in each column."""
    (count, d), size = inputs.shape, kernel.weights.shape[1]
    n = size - 1 - d
    features, products, lifted = scratch[:size], scratch[size : 2 * size], scratch[2 * size :]
    squares, correlations = products.reshape(-1), features[:n].reshape(-1)
    anchors, weights, triangle = (
        kernel.anchors[k].T[:n],
        kernel.weights[k : k + 1],
        kernel.triangle[k],
    )
    signs, totals, scale = np.ones((1, size)), np.empty((1, TILE)), kernel.scale[k]
    signs[0, :n], features[n] = -1.0, 1.0
    for start in range(0, count, TILE):
        points = inputs[start : start + TILE]
        lift(points, scale, lifted.T)
        multiply_tile(anchors, lifted, features, False)
        correlate(correlations, None)
        for p in range(len(points)):
            for j in range(d):
                features[n + 1 + j, p] = points[p, j]
        multiply_tile(weights, features, totals, False)
        for p in range(len(points)):
            mean[start + p] = totals[0, p]
        multiply_tile(triangle, features, products, True)
        for i in range(len(squares)):
            squares[i] *= squares[i]
        multiply_tile(signs, products, totals, False)
        for p in range(len(points)):
            variance[start + p] = _variance(kernel, k, totals[0, p])


@compiled()
def _scratch(kernel: Kernel) -> Floats:
    """Room for a tile's φ, T φ and lifted inputs."""
    return np.zeros((2 * kernel.weights.shape[1] + kernel.anchors.shape[1], TILE))


@compiled("contract", "reassoc")
def _there_and_back(triangle: Floats, features: Floats, n: int, slope: Floats) -> float:
    """−|a|² + |b|² for (a, b) = T φ at one point, and half its gradient in `slope`.

    Reading T once, four rows at a time, is over twice as fast as two calls to BLAS.
    """
    size, total = len(features), 0.0
    slope[:] = 0.0
    for i in range(0, len(triangle), 4):
        end, last = min(size, (i + 11) // 8 * 8), size - 1  # whole vectors, into the zeros
        r0, r1 = triangle[i], triangle[min(i + 1, last)]
        r2, r3 = triangle[min(i + 2, last)], triangle[min(i + 3, last)]
        a0 = a1 = a2 = a3 = 0.0
        for j in range(end):
            a0 += r0[j] * features[j]
            a1 += r1[j] * features[j]
            a2 += r2[j] * features[j]
            a3 += r3[j] * features[j]
        b0, b1 = _sign(i, n, size) * a0, _sign(i + 1, n, size) * a1
        b2, b3 = _sign(i + 2, n, size) * a2, _sign(i + 3, n, size) * a3
        total += a0 * b0 + a1 * b1 + a2 * b2 + a3 * b3
        for j in range(end):
            slope[j] += b0 * r0[j] + b1 * r1[j] + b2 * r2[j] + b3 * r3[j]
    return total


@njit(inline="always")
def _sign(row: int, n: int, size: int) -> float:
    return -1.0 if row < n else 1.0 if row < size else 0.0


@compiled()
def _moments(kernel: Kernel, inputs: Floats, mean: Floats, variance: Floats) -> None:
    scratch = _scratch(kernel)
    for k in range(len(kernel.variance)):
        _predict(kernel, k, inputs, scratch, mean[:, k], variance[:, k])


@compiled()
def _quadratic(
    kernel: Kernel, misfit: Misfit, order: Ints, inputs: Floats, stop: float, result: Floats
) -> None:
    q, d = kernel.scale.shape
    scratch, m, v = _scratch(kernel), np.empty(BLOCK), np.empty(BLOCK)
    mean, variance, work = np.empty((BLOCK, q)), np.empty((BLOCK, q)), np.empty((BLOCK, q + 1, q))
    live, block = np.empty(BLOCK, np.intp), np.empty((BLOCK, d))
    for start in range(0, len(inputs), BLOCK):
        count = min(BLOCK, len(inputs) - start)
        for p in range(count):
            live[p], result[start + p] = p, 0.0
            for j in range(d):
                block[p, j] = inputs[start + p, j]
        for k in range(q):
            _predict(kernel, order[k], block[:count], scratch, m, v)
            kept = 0
            for position in range(count):
                p = live[position]
                mean[p, k], variance[p, k] = m[position], v[position]
                result[start + p] += absorb(misfit, k, mean[p], variance[p], work[p])
                if result[start + p] <= stop:
                    if kept < position:
                        live[kept] = p
                        for j in range(d):
                            block[kept, j] = block[position, j]
                    kept += 1
            count = kept
            if count == 0:
                break


@compiled("contract", "reassoc")
def moments_and_gradients(kernel: Kernel, point: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Mean and variance (q,) at one point, and their gradients (q, d)."""
    (q, size), d = kernel.weights.shape, len(point)
    n = size - 1 - d
    mean, variance = np.empty(q), np.empty(q)
    mean_gradient, variance_gradient = np.empty((q, d)), np.empty((q, d))
    inputs, features, slopes = point.copy().reshape(1, d), np.empty((1, size)), np.empty(size)
    pull = np.empty(size)
    for k in range(q):
        _featurise(kernel, k, inputs, features, slopes, mean[k : k + 1])
        signed_square = _there_and_back(kernel.triangle[k], features[0], n, pull)
        variance[k] = _variance(kernel, k, signed_square)
        for j in range(d):
            scale = kernel.scale[k, j]
            here, of_mean, of_variance = 2 * scale * point[j], 0.0, 0.0
            for i in range(n):
                slope = slopes[i] * (here + kernel.anchors[k, j, i])
                of_mean += slope * kernel.weights[k, i]
                of_variance += slope * pull[i]
            mean_gradient[k, j] = scale * of_mean + kernel.weights[k, n + 1 + j]
            variance_gradient[k, j] = (
                2 * kernel.variance[k] * (scale * of_variance + pull[n + 1 + j])
            )
    return mean, variance, mean_gradient, variance_gradient


@compiled()
def joint_covariance(kernel: Kernel, k: int, inputs: Floats) -> Floats:
    """Covariance of coefficient k between points. Each point has its own nugget."""
    (count, d), size = inputs.shape, kernel.weights.shape[1]
    features, mean, variance = np.empty((count, size)), np.empty(count), np.empty(count)
    _predict(kernel, k, inputs, _scratch(kernel), mean, variance)
    _featurise(kernel, k, inputs, features, None, mean)
    multiply_rows(kernel.triangle[k], features, False)
    lifted = np.empty((count, d + 2))
    lift(inputs, kernel.scale[k], lifted)
    covariance = lifted @ anchor(inputs, kernel.scale[k])
    correlate(covariance.reshape(-1), None)
    signed = features.copy()
    signed[:, : size - 1 - d] *= -1
    covariance = kernel.variance[k] * (covariance + signed @ features.T) + kernel.added[k]
    for p in range(count):
        covariance[p, p] = variance[p]
    return covariance


@compiled("contract", "reassoc")
def covariances_and_gradients(kernel: Kernel, inputs: Floats) -> tuple[Floats, Floats]:
    """Covariances (q, m, m) between m points, and gradients (q, m, m, d) as all move together."""
    (count, d), (q, size) = inputs.shape, kernel.weights.shape
    n = size - 1 - d
    covariances, gradients = np.empty((q, count, count)), np.zeros((q, count, count, d))
    features, slopes = np.empty((count, size)), np.empty(count * size)
    duals = np.empty((count, size))  # row f is ∂(covariance[e, f] / σ²)/∂φ(e)
    for k in range(q):
        covariances[k] = joint_covariance(kernel, k, inputs)
        _featurise(kernel, k, inputs, features, slopes, np.empty(count))
        for e in range(count):
            _there_and_back(kernel.triangle[k], features[e], n, duals[e])
        for e in range(count):
            for f in range(count):
                for j in range(d):
                    scale, total = kernel.scale[k, j], 0.0
                    for i in range(n):
                        gap = 2 * scale * inputs[e, j] + kernel.anchors[k, j, i]
                        total += slopes[e * size + i] * gap * duals[f, i]
                    total = kernel.variance[k] * (scale * total + duals[f, n + 1 + j])
                    gradients[k, e, f, j] += total
                    gradients[k, f, e, j] += total
    return covariances, gradients
