"""One Gaussian process: its marginal posterior, its fit and its closed-form cross-validation.

    y(x) = β₀ + βᵀx + σ GP(0, k + g δ),      β ~ N(0, σ² λ I)

k is Matérn 5/2 with a length scale per input. β₀, β and σ are integrated out. The length scales,
the nugget g and the trend's variance λ are set to their posterior mode under the jointly robust
prior (Gu 2019, doi:10.1214/18-BA1133). λ runs from a constant mean (0) to a linear one (∞).

With K = k(X, X) + g I = L Lᵀ, H = [1, X] and M = HᵀK⁻¹H + diag(0, 1/λ) = R Rᵀ, everything follows
from the triangle T = [[L⁻¹, 0], [−R⁻¹HᵀK⁻¹, R⁻¹]]. For features φ = [k(x, X), 1, x] and
(a, b) = T φ, the variance at x is σ² (1 + g − |a|² + |b|²), which K⁻¹ would lose to cancellation.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

from bayes_basis._compiled import compiled
from bayes_basis._lapack import invert_cholesky, multiply_rows, square_triangle
from bayes_basis._types import Floats, Ints
from bayes_basis.emulators.correlation import anchor, correlate, lift

# Bounds on the logarithms of √5 / length scale (inputs span about one unit), g and λ.
_SCALE_BOUNDS, _NUGGET_BOUNDS, _TREND_BOUNDS = (-7.0, 5.0), (-21.0, 5.0), (-12.0, 50.0)
# Gu's shape; a gentler rate than his, which oversmooths with many inputs; and a power of each
# inverse length scale, so that chance does not switch a weak input off.
_PRIOR_SHAPE, _PRIOR_RATE, _PRIOR_ACTIVITY = 0.2, 0.3, 0.3
_STARTS = ((7.0, 1e-4), (4.0, 0.05))  # (scale, nugget): all signal, and some noise
_FAILED = 1e30
_PILOT_RUNS = 250


class Conditioned(NamedTuple):
    """The linear algebra of one setting of the hyperparameters, for outputs of shape (k, n)."""

    inverse: Floats  # L⁻¹
    trend_rows: Floats  # R⁻¹HᵀK⁻¹
    trend_inverse: Floats  # R⁻¹
    slopes: Floats  # dk/d(r²) between runs
    alpha: Floats  # K⁻¹(y − Hβ), a row per output
    beta: Floats
    squares: Floats  # yᵀPy, with P = K⁻¹ − K⁻¹H M⁻¹HᵀK⁻¹
    ok: bool


@compiled()
def condition(hyperparameters: Floats, inputs: Floats, outputs: Floats) -> Conditioned:
    """Factorise K and M, and solve for the trend and the weights on the runs."""
    n, d = inputs.shape
    scale = np.exp(hyperparameters[:d])
    precision = math.exp(-hyperparameters[d + 1])
    lifted, slopes = np.empty((n, d + 2)), np.empty((n, n))
    lift(inputs, scale, lifted)
    inverse = lifted @ anchor(inputs, scale)
    correlate(inverse.reshape(-1), slopes.reshape(-1))
    trend = np.ones((d + 1, n))
    for i in range(n):
        inverse[i, i] = 1 + math.exp(hyperparameters[d])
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
    alpha -= beta @ trend
    squares = np.full(len(outputs), 1e-100)
    for k in range(len(outputs)):
        squares[k] += alpha[k] @ alpha[k] + precision * (beta[k, 1:] @ beta[k, 1:])
    multiply_rows(inverse, alpha, True)
    multiply_rows(inverse, trend_rows, True)
    return Conditioned(inverse, trend_rows, trend_inverse, slopes, alpha, beta, squares, ok)


@compiled("contract", "reassoc")
def objective(hyperparameters: Floats, inputs: Floats, outputs: Floats) -> tuple[float, Floats]:
    """Minus the log marginal posterior, and its gradient, for outputs that share a correlation."""
    n, d = inputs.shape
    count = len(outputs)
    gradient = np.zeros(d + 2)
    fit = condition(hyperparameters, inputs, outputs)
    if not fit.ok:
        return _FAILED, gradient
    scale, nugget = np.exp(hyperparameters[:d]), math.exp(hyperparameters[d])
    precision = math.exp(-hyperparameters[d + 1])

    value = 0.5 * d * hyperparameters[d + 1]
    gradient[d + 1] = 0.5 * d
    for i in range(n):
        value -= math.log(fit.inverse[i, i])
    for i in range(d + 1):
        value -= math.log(fit.trend_inverse[i, i])
        for j in range(1, i + 1):
            gradient[d + 1] -= 0.5 * precision * fit.trend_inverse[i, j] ** 2
    low_rank = np.empty((d + 1 + count, n))
    low_rank[: d + 1] = fit.trend_rows
    for k in range(count):
        weight = (n - 1) / (count * fit.squares[k])
        value += 0.5 * (n - 1) * math.log(fit.squares[k]) / count
        gradient[d + 1] -= 0.5 * weight * precision * (fit.beta[k, 1:] @ fit.beta[k, 1:])
        low_rank[d + 1 + k] = math.sqrt(weight) * fit.alpha[k]

    # d value = ½ tr(G dK), with G = P − (n − 1) ααᵀ / yᵀPy.
    precision_matrix = fit.inverse
    square_triangle(precision_matrix)
    correction = low_rank.T @ low_rank
    columns, row = np.ascontiguousarray(inputs.T), np.empty(n)
    for i in range(n):
        gradient[d] += 0.5 * nugget * (precision_matrix[i, i] - correction[i, i])
        for m in range(i):
            row[m] = (precision_matrix[i, m] - correction[i, m]) * fit.slopes[i, m]
        for j in range(d):
            total, here = 0.0, columns[j, i]
            for m in range(i):
                total += row[m] * (here - columns[j, m]) ** 2
            gradient[j] += 2 * scale[j] ** 2 * total

    spacing = n ** (-1 / d)
    roughness = scale * (spacing / math.sqrt(5))
    total, rate = roughness.sum() + nugget, _PRIOR_RATE * spacing * (_PRIOR_SHAPE + d)
    value += (rate * total - _PRIOR_SHAPE * math.log(total)) / count
    value -= _PRIOR_ACTIVITY * hyperparameters[:d].sum() / count
    pull = (rate - _PRIOR_SHAPE / total) / count
    gradient[:d] += pull * roughness - _PRIOR_ACTIVITY / count
    gradient[d] += pull * nugget
    return value, gradient


def standardise(outputs: Floats) -> Floats:
    """Rows of unit variance, so that the optimiser's path does not depend on units."""
    outputs = np.atleast_2d(outputs)
    centred = outputs - outputs.mean(axis=1, keepdims=True)
    spread = centred.std(axis=1, keepdims=True)
    return np.ascontiguousarray(centred / np.where(spread > 0, spread, 1))


def fit_hyperparameters(
    inputs: Floats, outputs: Floats, *, start: Floats | None = None, max_evaluations: int = 120
) -> Floats:
    """The posterior mode of [log √5/length scales, log g, log λ].

    `outputs` is one vector, or rows that share one correlation (Gu and Berger 2016).
    """
    n, d = inputs.shape
    inputs, outputs = np.ascontiguousarray(inputs), standardise(outputs)
    if start is None and n > 2 * _PILOT_RUNS:
        pilot = np.linspace(0, n - 1, max(_PILOT_RUNS, n // 3)).astype(int)
        start = fit_hyperparameters(inputs[pilot], outputs[:, pilot])
    guesses = [np.log([*[scale / math.sqrt(d)] * d, nugget, 1.0]) for scale, nugget in _STARTS]
    unit = n / 5  # of the objective, so that the optimiser's first step is a modest one

    def scaled(hyperparameters: Floats) -> tuple[float, Floats]:
        value, gradient = objective(hyperparameters, inputs, outputs)
        return value / unit, gradient / unit

    fits = [
        fmin_l_bfgs_b(
            scaled,
            guess,
            bounds=[*[_SCALE_BOUNDS] * d, _NUGGET_BOUNDS, _TREND_BOUNDS],
            m=20,
            factr=3e10,
            pgtol=5e-3,
            maxfun=max_evaluations,
            maxls=8,
        )
        for guess in (guesses if start is None else [start])
    ]
    return np.asarray(min(fits, key=lambda fit: fit[1])[0])


@dataclass(frozen=True, eq=False)
class Process:
    """A Gaussian process conditioned on its runs.

    `variance` is σ², and `errors` and `error_variances` are those of each run when its group is
    left out.
    """

    inputs: Floats
    outputs: Floats
    hyperparameters: Floats
    variance: float
    errors: Floats
    error_variances: Floats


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


def condition_process(
    inputs: Floats, outputs: Floats, hyperparameters: Floats, groups: Ints, *, rescale: bool
) -> Process:
    """Condition on the runs. With `rescale`, σ² is set so that left-out errors have unit size.

    If the algebra fails at these hyperparameters, the process falls back on constant variance,
    which shows as a skill of zero.
    """
    n, d = inputs.shape
    outputs = np.ascontiguousarray(outputs)
    for setting in (hyperparameters, constant_variance(d)):
        fit = condition(setting, inputs, outputs[None])
        errors, variances = leave_groups_out(fit, groups)
        if fit.ok and np.isfinite(errors).all() and (variances > 0).all():
            break
    variance = np.mean(errors**2 / variances) if rescale else fit.squares[0] / max(n - 3, 1)
    return Process(inputs, outputs, setting, float(variance), errors[0], variance * variances)


def constant_variance(d: int) -> Floats:
    """Hyperparameters under which the process is its mean plus noise."""
    return np.array([*[_SCALE_BOUNDS[0]] * d, _NUGGET_BOUNDS[1], _TREND_BOUNDS[0]])
