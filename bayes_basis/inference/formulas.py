"""The compiled steps from parameters to a log density, each with its Jacobian.

Every step reads its constants from `packed`, whose first part holds the sizes, and fills `value`
and `jacobian` (outputs × inputs), which start at zero. Moments are laid out for E experiments and
q coefficients as the means (E, q), the variances (E, q), and then for each pair of experiments
f < e the covariances (q,). A misfit is laid out as H, y and R + normaliser for each experiment.
"""

import math

import numpy as np
from numba import njit

from bayes_basis._lapack import invert_cholesky
from bayes_basis._types import Floats
from bayes_basis.basis.theorem import Misfit, differentiate
from bayes_basis.emulators.kernel import (
    Kernel,
    _featurise,
    _there_and_back,
    joint_covariance,
    moments_and_gradients,
)
from bayes_basis.inference.packing import part

_jit = njit(error_model="numpy", fastmath={"contract", "reassoc"}, no_cpython_wrapper=True)

FLOOR = 1e-6  # added to R, which may be zero, before its log is tabulated


@_jit
def _unpack(packed: Floats, x: Floats) -> tuple[Kernel, Floats, Floats]:
    """The kernel, its inputs at each experiment, and their derivatives in x."""
    sizes = part(packed, 0)
    count, q, size, d = int(sizes[2]), int(sizes[3]), int(sizes[4]), int(sizes[5])
    kernel = Kernel(
        part(packed, 1).reshape(q, d),
        part(packed, 2).reshape(q, d + 2, size),
        part(packed, 3).reshape(q, size),
        part(packed, 4).reshape(q, len(part(packed, 4)) // (q * size), size),
        part(packed, 5),
        part(packed, 6),
    )
    log, centre, width = part(packed, 7), part(packed, 8), part(packed, 9)
    inputs, stretch = part(packed, 10).copy().reshape(count, d), np.empty(len(x))
    for j in range(len(x)):
        stretch[j] = 1 / (width[j] * (x[j] if log[j] else 1.0))
        for e in range(count):
            inputs[e, j] = ((math.log(x[j]) if log[j] else x[j]) - centre[j]) / width[j]
    return kernel, inputs, stretch


@_jit
def moments(packed: Floats, x: Floats, value: Floats, jacobian: Floats) -> None:
    """Means and variances of the coefficients, from parameters in the user's units.

    A sketch has constant variances, which are multiplied here by exp Σ (b + c u) u over the inputs
    u, less their centre.
    """
    kernel, inputs, stretch = _unpack(packed, x)
    (count, d), q, centre = inputs.shape, len(kernel.variance), part(packed, 12)
    slope, curve = part(packed, 13), part(packed, 14)
    for e in range(count):
        mean, variance, of_mean, of_variance = moments_and_gradients(kernel, inputs[e])
        for k in range(q):
            if len(centre):
                exponent = 0.0
                for j in range(d):
                    u, b, c = inputs[e, j] - centre[j], slope[k * d + j], curve[k * d + j]
                    exponent += (b + c * u) * u
                    of_variance[k, j] = b + 2 * c * u
                variance[k] *= math.exp(exponent)
                for j in range(d):
                    of_variance[k, j] *= variance[k]
            first, second = e * q + k, (count + e) * q + k
            value[first], value[second] = mean[k], variance[k]
            for j in range(len(x)):
                jacobian[first, j] = of_mean[k, j] * stretch[j]
                jacobian[second, j] = of_variance[k, j] * stretch[j]


@_jit
def covariances(packed: Floats, x: Floats, value: Floats, jacobian: Floats) -> None:
    """Covariances of the coefficients between experiments, which share x and the caution."""
    kernel, inputs, stretch = _unpack(packed, x)
    (count, d), (q, size) = inputs.shape, kernel.weights.shape
    n = size - 1 - d
    features, slopes = np.empty((count, size)), np.empty(count * size)
    duals = np.empty((count, size))  # row f is ∂(covariance[e, f] / σ²)/∂φ(e)
    for k in range(q):
        covariance = joint_covariance(kernel, k, inputs)
        _featurise(kernel, k, inputs, features, slopes, np.empty(count))
        for e in range(count):
            _there_and_back(kernel.triangle[k], features[e], n, duals[e])
        for e in range(count):
            for f in range(count):
                if e == f:
                    continue
                row = (max(e, f) * (max(e, f) - 1) // 2 + min(e, f)) * q + k
                value[row] = covariance[e, f] + part(packed, 11)[k]
                for j in range(len(x)):
                    scale, total = kernel.scale[k, j], 0.0
                    for i in range(n):
                        gap = 2 * scale * inputs[e, j] + kernel.anchors[k, j, i]
                        total += slopes[e * size + i] * gap * duals[f, i]
                    total = scale * total + duals[f, n + 1 + j]
                    jacobian[row, j] += kernel.variance[k] * total * stretch[j]


@_jit
def _misfit(entries: Floats, variance_factors: Floats, band: float) -> Misfit:
    q = len(variance_factors)
    loadings, target = entries[: q * q].reshape(q, q), entries[q * q : q * q + q]
    return Misfit(loadings, target, variance_factors, 0.0, 0.0, int(band))


@_jit
def wall(packed: Floats, x: Floats, value: Floats, jacobian: Floats) -> None:
    """−½ (√score − 1)² outside one wave's NROY space and zero inside, from the moments."""
    sizes = part(packed, 0)
    count, q, settings = int(sizes[2]), int(sizes[3]), part(packed, 1)
    match, worst, chosen, experiment = 0, 1.0, -1, 0
    for e in range(count):
        mean, variance = x[e * q : (e + 1) * q], x[(count + e) * q : (count + e + 1) * q]
        least, best = np.inf, match
        for each in range(match, match + int(settings[e])):
            row = part(packed, 2 + each)  # limit, band, variance_factors, misfit
            misfit = _misfit(row[2 + q :], row[2 : 2 + q], row[1])
            score = differentiate(misfit, mean, variance).quadratic / row[0]
            if score < least:
                least, best = score, each
            if least <= 1:
                break
        match += int(settings[e])
        if least > worst:
            worst, chosen, experiment = least, best, e
    if chosen >= 0:
        row, first, second = part(packed, 2 + chosen), experiment * q, (count + experiment) * q
        misfit = _misfit(row[2 + q :], row[2 : 2 + q], row[1])
        pull = differentiate(misfit, x[first : first + q], x[second : second + q]).pull
        excess = (worst - 1) / (math.sqrt(worst) + 1)
        value[0], slope = -0.5 * excess**2, excess / (math.sqrt(worst) * row[0])
        for k in range(q):
            jacobian[0, first + k] = slope * pull[k]
            jacobian[0, second + k] = 0.5 * slope * misfit.variance_factors[k] * pull[k] ** 2


@_jit
def likelihood(packed: Floats, x: Floats, value: Floats, jacobian: Floats) -> None:
    """log p(z|x) of one experiment, from the moments and, if errors are learned, the misfit."""
    variance_factors = part(packed, 1)
    q, gradient = len(variance_factors), jacobian[0]
    learned = len(x) > 2 * q
    entries = x[2 * q :] if learned else part(packed, 2)
    at = differentiate(_misfit(entries, variance_factors, part(packed, 0)[2]), x[:q], x[q : 2 * q])
    value[0] = -0.5 * (at.quadratic + at.log_det + entries[-1])
    for k in range(q):
        gradient[k] = at.pull[k]
        gradient[q + k] = 0.5 * variance_factors[k] * (at.pull[k] ** 2 - at.information[k])
    if learned:
        gradient[-1] = -0.5
        for k in range(q):
            gradient[(2 + q) * q + k] = -at.solved[k]
            for i in range(k + 1):
                spread = variance_factors[i] * x[q + i]
                gradient[(2 + k) * q + i] = (
                    at.solved[k] * (x[i] + spread * at.pull[i]) - at.solved_loadings[k, i] * spread
                )


@_jit
def joint_likelihood(packed: Floats, x: Floats, value: Floats, jacobian: Floats) -> None:
    """As `likelihood` for several experiments, where V is full and H is block diagonal."""
    variance_factors, count = part(packed, 1), int(part(packed, 0)[3])
    q, gradient = len(variance_factors), jacobian[0]
    size, width, start = count * q, q * q + q + 1, q * count * (count + 3) // 2
    learned = len(x) > start
    entries = x[start:] if learned else part(packed, 2)
    loadings, spread, residual = np.zeros((size, size)), np.zeros((size, size)), np.empty(size)
    for e in range(count):
        value[0] -= 0.5 * entries[(e + 1) * width - 1]
        for k in range(q):
            residual[e * q + k] = entries[e * width + q * q + k]
            for i in range(k + 1):
                loadings[e * q + k, e * q + i] = entries[e * width + k * q + i]
                residual[e * q + k] -= loadings[e * q + k, e * q + i] * x[e * q + i]
            for f in range(e + 1):
                entry = variance_factors[k] * x[_moment_of(e, f, count) * q + k]
                spread[e * q + k, f * q + k] = spread[f * q + k, e * q + k] = entry
    weighted = loadings @ spread
    root = weighted @ loadings.T
    for i in range(size):
        root[i, i] += 1
    if not invert_cholesky(root):
        value[0] = -np.inf
        return
    curvature = root.T @ root
    solved = curvature @ residual
    for i in range(size):
        value[0] += math.log(root[i, i]) - 0.5 * solved[i] * residual[i]
        for j in range(size):
            curvature[i, j] = solved[i] * solved[j] - curvature[i, j]  # 2 ∂/∂S
    of_spread, of_loadings = loadings.T @ (curvature @ loadings), curvature @ weighted
    for e in range(count):
        for k in range(q):
            row = e * q + k
            for f in range(e + 1):
                entry = variance_factors[k] * of_spread[row, f * q + k]
                gradient[_moment_of(e, f, count) * q + k] = entry if f < e else entry / 2
            for i in range(k + 1):
                column = e * q + i
                gradient[column] += loadings[row, column] * solved[row]
                if learned:
                    entry = of_loadings[row, column] + solved[row] * x[column]
                    gradient[start + e * width + k * q + i] = entry
            if learned:
                gradient[start + e * width + q * q + k] = -solved[row]
                gradient[start + (e + 1) * width - 1] = -0.5


@_jit
def _moment_of(e: int, f: int, count: int) -> int:
    """Which block of q moments holds the covariance of experiments f ≤ e."""
    return count + e if e == f else 2 * count + e * (e - 1) // 2 + f


@_jit
def table(packed: Floats, x: Floats, value: Floats, jacobian: Floats) -> None:
    """The misfits at error settings x, from the first table that covers them.

    Beyond the last table the misfits are those at its edge, with a growing penalty.
    """
    sizes, knots = part(packed, 0), part(packed, 2)
    count, q, n_tables, d = int(sizes[2]), int(sizes[3]), int(sizes[4]), len(x)
    mixing = part(packed, 1).reshape(d, d)
    place, stretch, first = np.zeros(d), np.zeros(d), 0
    for first in range(3, 3 + 4 * n_tables, 4):
        (centre, floor), radius = part(packed, first).reshape(2, d), part(packed, first + 1)
        inside = True
        for i in range(d):
            coordinate = 0.0
            for j in range(d):
                coordinate += mixing[i, j] * math.log(x[j])
            size = math.exp(coordinate)
            place[i] = (math.log(floor[i] + size) - centre[i]) / radius[i]
            stretch[i] = size / ((floor[i] + size) * radius[i])
            inside = inside and abs(place[i]) <= 1
        if inside:
            break
    degrees = part(packed, first + 2)
    n_terms = len(degrees) // d
    coefficients = part(packed, first + 3).reshape(n_terms, -1)

    newton, slopes = np.ones((d, len(knots))), np.zeros((d, len(knots)))
    for i in range(d):
        for n in range(1, len(knots)):
            factor = 2 * (min(max(place[i], -1.0), 1.0) - knots[n - 1])
            newton[i, n] = newton[i, n - 1] * factor
            if abs(place[i]) <= 1:
                slopes[i, n] = slopes[i, n - 1] * factor + 2 * newton[i, n - 1]
    terms = np.ones((d + 1, n_terms))  # each term's derivatives, then the term itself
    for row in range(d + 1):
        for i in range(d):
            factors = slopes[i] if i == row else newton[i]
            for m in range(n_terms):
                terms[row, m] *= factors[np.uintp(degrees[i * n_terms + m])]
    sums = terms @ coefficients

    chain = np.zeros((d, d))
    for i in range(d):
        for j in range(d):
            chain[i, j] = mixing[i, j] * stretch[i] / x[j]
    column, width = 0, q * q + q + 1
    for e in range(count):
        # Undo `tables.encode`: a row's log pivot comes first, then its ratios to the pivot.
        for k in range(q):
            pivot, lead = math.exp(sums[d, column]), column
            for entry in range(k + 2):
                out = e * width + (q * q + k if entry > k else k * q + (entry - 1 if entry else k))
                value[out] = pivot * (sums[d, column] if entry else 1.0)
                for i in range(d):
                    slope = value[out] * sums[i, lead] + (pivot * sums[i, column] if entry else 0.0)
                    for j in range(d):
                        jacobian[out, j] += slope * chain[i, j]
                column += 1
        out, error = (e + 1) * width - 1, math.exp(sums[d, column])
        value[out] = error - FLOOR + sums[d, column + 1]
        for i in range(d):
            beyond = 30 * (place[i] - min(max(place[i], -1.0), 1.0))
            value[out] += beyond**2
            slope = error * sums[i, column] + sums[i, column + 1] + 60 * beyond
            for j in range(d):
                jacobian[out, j] += slope * chain[i, j]
        column += 2
