"""One Gaussian process: its algebra, its marginal posterior and its closed-form cross-validation.

    y(x) = β₀ + βᵀx + σ GP(0, k(|u − u'|) + γ (u · u')² + g δ),      β ~ N(0, σ² λ I),      u = Aᵀx

k mixes Matérn 5/2, in the share ρ, with the smoother 9/2. The term in γ is a trend of squares and
products, which keeps its uncertainty along any curvature that the design cannot see. The metric
A = diag(s) (I + S) has an inverse length scale s for each input and a symmetric shear S, which lets
the process follow a ridge. β₀, β and σ are integrated out.

Hyperparameters are the vector [log s, log g, log λ, log γ, log ρ, S above its diagonal]. It may
stop after ρ, or after λ for a plain process, which has γ = 0, ρ = 1 and S = 0.

With K = L Lᵀ the covariance of the runs, H = [1, X] and M = HᵀK⁻¹H + diag(0, 1/λ) = R Rᵀ, all
follows from the triangle T = [[L⁻¹, 0], [−R⁻¹HᵀK⁻¹, R⁻¹]]. For features φ = [K(x, X), 1, x] and
(a, b) = T φ, the variance at x is σ² (K(x, x) − |a|² + |b|²), which K⁻¹ would lose to cancellation.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_basis._compiled import compiled
from bayes_basis._lapack import invert_cholesky, multiply_rows, square_triangle
from bayes_basis._types import Floats, Ints
from bayes_basis.emulators.correlation import correlate

_SAFE_NUGGET = -16.0  # log g at which rounding cannot break K, where more runs meet an estimate
FAILED = 1e30  # the objective where the algebra breaks down


class Setting(NamedTuple):
    """A vector of hyperparameters, by name."""

    metric: Floats  # A
    nugget: float  # g
    precision: float  # 1 / λ
    curvature: float  # γ
    roughness: float  # ρ


@compiled()
def unpack(hyperparameters: Floats, d: int) -> Setting:
    metric, position = np.eye(d), d + 4
    if len(hyperparameters) > position:
        for i in range(d):
            for j in range(i + 1, d):
                metric[i, j] = metric[j, i] = hyperparameters[position]
                position += 1
    for i in range(d):
        for j in range(d):
            metric[i, j] *= math.exp(hyperparameters[i])
    curvature = math.exp(hyperparameters[d + 2]) if len(hyperparameters) > d + 2 else 0.0
    roughness = math.exp(hyperparameters[d + 3]) if len(hyperparameters) > d + 2 else 1.0
    nugget, precision = math.exp(hyperparameters[d]), math.exp(-hyperparameters[d + 1])
    return Setting(metric, nugget, precision, curvature, roughness)


@compiled("contract", "reassoc")
def correlations(
    left: Floats, right: Floats, curvature: float, roughness: float
) -> tuple[Floats, Floats, Floats]:
    """K, less its nugget, between two sets of points u; the slopes of `correlate`; and u · u'."""
    dots = left @ right.T
    values, norms = np.empty_like(dots), np.empty(len(right))
    slopes = np.empty((len(left), 2, len(right)))
    for j in range(len(right)):
        norms[j] = right[j] @ right[j]
    for i in range(len(left)):
        own = left[i] @ left[i]
        for j in range(len(right)):
            values[i, j] = own + norms[j] - 2 * dots[i, j]
        correlate(values[i], roughness, slopes[i])
        for j in range(len(right)):
            values[i, j] += curvature * dots[i, j] ** 2
    return values, slopes, dots


class Conditioned(NamedTuple):
    """The linear algebra of one setting of the hyperparameters, for outputs of shape (k, n)."""

    inverse: Floats  # L⁻¹
    trend_rows: Floats  # R⁻¹HᵀK⁻¹
    trend_inverse: Floats  # R⁻¹
    slopes: Floats  # dk/d(r²) and dk/dρ between runs, (n, 2, n)
    dots: Floats  # u · u' between runs
    alpha: Floats  # K⁻¹(y − Hβ), a row per output
    beta: Floats
    squares: Floats  # yᵀPy, with P = K⁻¹ − K⁻¹H M⁻¹HᵀK⁻¹
    ok: bool


@compiled()
def condition(hyperparameters: Floats, inputs: Floats, outputs: Floats) -> Conditioned:
    """Factorise K and M, and solve for the trend and the weights on the runs."""
    n, d = inputs.shape
    metric, nugget, precision, curvature, roughness = unpack(hyperparameters, d)
    points = inputs @ metric
    inverse, slopes, dots = correlations(points, points, curvature, roughness)
    trend = np.ones((d + 1, n))
    for i in range(n):
        inverse[i, i] = 1 + nugget + curvature * dots[i, i] ** 2
        for j in range(d):
            trend[j + 1, i] = inputs[i, j]
    ok = invert_cholesky(inverse)

    alpha = outputs.copy()
    multiply_rows(inverse, alpha, False)
    multiply_rows(inverse, trend, False)
    trend_inverse = trend @ trend.T
    for j in range(1, d + 1):
        trend_inverse[j, j] += precision + 1e-13 * trend_inverse[j, j]  # columns may be collinear
    ok &= invert_cholesky(trend_inverse)
    trend_rows = trend_inverse @ trend
    beta = (alpha @ trend_rows.T) @ trend_inverse
    fitted, squares = beta @ trend, np.full(len(outputs), 1e-100)
    for k in range(len(outputs)):
        for i in range(n):
            alpha[k, i] -= fitted[k, i]
        squares[k] += alpha[k] @ alpha[k] + precision * (beta[k, 1:] @ beta[k, 1:])
    multiply_rows(inverse, alpha, True)
    multiply_rows(inverse, trend_rows, True)
    return Conditioned(inverse, trend_rows, trend_inverse, slopes, dots, alpha, beta, squares, ok)


@compiled("contract", "reassoc")
def objective(
    hyperparameters: Floats, inputs: Floats, outputs: Floats, shares: Floats
) -> tuple[float, Floats, Floats]:
    """Minus the log marginal likelihood, and its gradients in the hyperparameters and the inputs.

    It is a mean over the outputs, which have one correlation, with weights `shares`.
    """
    (n, d), count = inputs.shape, len(outputs)
    gradient, fit = np.zeros(len(hyperparameters)), condition(hyperparameters, inputs, outputs)
    if not fit.ok:
        return FAILED, gradient, np.zeros((n, d))
    metric, nugget, precision, curvature, roughness = unpack(hyperparameters, d)

    value = 0.5 * d * hyperparameters[d + 1]
    gradient[d + 1] = 0.5 * d
    for i in range(n):
        value -= math.log(fit.inverse[i, i])
    # The derivative in any part of the covariance C is ½ tr(G dC), with G = P − low_rankᵀ low_rank.
    low_rank, on_trend = np.empty((d + 1 + count, n)), np.empty((d + 1 + count, d))
    for k in range(d + 1 + count):
        if k <= d:
            value -= math.log(fit.trend_inverse[k, k])
            root, sign, row, slope = 1.0, 1.0, fit.trend_rows[k], fit.trend_inverse[k]
        else:
            own = k - d - 1
            value += 0.5 * (n - 1) * shares[own] * math.log(fit.squares[own])
            root = math.sqrt((n - 1) * shares[own] / fit.squares[own])
            sign, row, slope = -1.0, fit.alpha[own], fit.beta[own]
        for i in range(n):
            low_rank[k, i] = root * row[i]
        for j in range(d):
            on_trend[k, j] = sign * root * slope[j + 1]
            gradient[d + 1] -= 0.5 * precision * on_trend[k, j] ** 2

    square_triangle(fit.inverse)
    pulls, totals, of_curvature, of_roughness = low_rank.T @ low_rank, np.zeros(n), 0.0, 0.0
    for i in range(n):
        for j in range(i):
            entry = fit.inverse[i, j] - pulls[i, j]
            along, bend = entry * fit.slopes[i, 0, j], entry * curvature * fit.dots[i, j]
            pulls[i, j] = 2 * (bend - along)
            totals[j] += along
            fit.slopes[i, 0, j] = along
            of_curvature += bend * fit.dots[i, j]
            of_roughness += entry * fit.slopes[i, 1, j]
    for i in range(n):
        entry = fit.inverse[i, i] - pulls[i, i]
        gradient[d] += 0.5 * nugget * entry
        of_curvature += 0.5 * entry * curvature * fit.dots[i, i] ** 2
        along = totals[i]
        for j in range(i):
            along += fit.slopes[i, 0, j]
        pulls[i, i] = along + entry * curvature * fit.dots[i, i]  # half: it is counted twice below
        for j in range(i + 1, n):
            pulls[i, j] = 0.0
    points = inputs @ metric
    of_points = pulls @ points + pulls.T @ points
    of_metric, position = inputs.T @ of_points, d + 4
    for i in range(d):
        gradient[i] = of_metric[i] @ metric[i]
        for j in range(i + 1, d if len(gradient) > d + 4 else 0):
            gradient[position] = of_metric[i, j] * metric[i, i] + of_metric[j, i] * metric[j, j]
            position += 1
    if len(gradient) > d + 2:
        gradient[d + 2], gradient[d + 3] = of_curvature, roughness * of_roughness
    return value, gradient, of_points @ metric.T + low_rank.T @ on_trend


def leave_groups_out(fit: Conditioned, groups: Ints) -> tuple[Floats, Floats]:
    """Errors (k, n) and variances over σ² (n,) of each group G predicted from the rest.

    They are (P_GG)⁻¹ α_G and the diagonal of (P_GG)⁻¹.
    """
    diagonal = np.einsum("ij,ij->j", fit.inverse, fit.inverse)
    variances = 1 / (diagonal - np.einsum("ij,ij->j", fit.trend_rows, fit.trend_rows))
    errors = fit.alpha * variances
    for group in np.flatnonzero(np.bincount(groups) > 1):
        members = np.flatnonzero(groups == group)
        runs, trend = fit.inverse[:, members], fit.trend_rows[:, members]
        covariance = np.linalg.inv(runs.T @ runs - trend.T @ trend)
        errors[:, members] = fit.alpha[:, members] @ covariance
        variances[members] = covariance.diagonal()
    return errors, variances


class Checked(NamedTuple):
    """A process conditioned on k outputs, and what it misses when each group is left out."""

    hyperparameters: Floats
    variance: Floats  # σ², (k,)
    errors: Floats  # (k, n)
    relative_variances: Floats  # of those errors, over σ², (n,)
    weights: Floats  # of the features in the mean, (k, n + 1 + d)


def check_process(
    hyperparameters: Floats, inputs: Floats, outputs: Floats, groups: Ints, *, rescale: bool = True
) -> Checked:
    """Condition on `outputs` (k, n). With `rescale`, σ² gives left-out errors unit size.

    If the algebra fails at these hyperparameters, the process falls back on constant variance,
    which shows as a skill of zero.
    """
    n, d = inputs.shape
    outputs = np.ascontiguousarray(outputs)
    safer = hyperparameters.copy()
    safer[d] = np.maximum(safer[d], _SAFE_NUGGET)
    for setting in (hyperparameters, safer, constant_variance(d)):
        fit = condition(setting, inputs, outputs)
        errors, variances = leave_groups_out(fit, groups)
        if fit.ok and np.isfinite(errors).all() and (variances > 0).all():
            break
    variance = np.mean(errors**2 / variances, axis=1) if rescale else fit.squares / max(n - 3, 1)
    return Checked(setting, variance, errors, variances, np.hstack([fit.alpha, fit.beta]))


def constant_variance(d: int) -> Floats:
    """Hyperparameters under which the process is its mean plus noise."""
    return np.array([*[-7.0] * d, 5.0, -12.0])
