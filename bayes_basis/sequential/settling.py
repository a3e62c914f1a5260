"""Whether more runs would still move the posterior.

The emulator says how large its remaining error is, and how that error varies between parameter
values. Draws of the error are simulators that the runs so far cannot tell apart, and each has an
exact posterior of its own, found by reweighting the emulator's. The `shift` is the mean distance to
those. Emulators often misjudge their error near the posterior, by a factor of ten either way, so
the draws are scaled to the errors on the next wave's runs, which the emulator never saw.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.stats import ks_2samp

from bayes_basis._batches import batches
from bayes_basis._types import Floats
from bayes_basis.data import Ensemble
from bayes_basis.data.lazy import fetch
from bayes_basis.problem import Problem

N_POINTS = 800
"""Posterior draws that are reweighted. Each costs a row of a covariance for every coefficient."""
_N_SIMULATORS = 24  # draws of the error, whose mean distance is then good to about a tenth
_NEAREST = 2 / 3  # of a wave's runs; the rest explore, where errors do not move the posterior
_CHANCE = 0.035  # the usual distance between two samples of one posterior, of 1,200 effective draws


def error_ratio(problem: Problem, fresh: Ensemble, errors: Floats) -> float:
    """The emulator's errors on runs that it never saw, over the sd that it gave for them.

    Both are measured against the observations' errors, in the observed cells. What the basis leaves
    out counts too, as far as it differs between the runs: an offset there favours no parameters.
    """
    emulator, space = problem.emulator.averaging(1), problem.space  # A run is one realisation.
    values = space.values(fresh.design, controls=False)
    order = np.argsort(-problem.likelihood(values, np.tile(errors, (len(values), 1))))
    fresh = fresh.select(order[: math.ceil(_NEAREST * len(order))])
    inputs = space.inputs(space.values(fresh.design))
    variance = emulator.widened.moments(inputs)[1] * problem.corrections.variance_factors
    actual, stated = 0.0, 1e-300
    for experiment in problem.alternatives[0]:
        alignment, factor = experiment.alignment, experiment.alignment.factor()
        vectors = factor.whiten(alignment.observe(emulator.basis.matrix))
        total, squares = np.zeros(vectors.shape[1]), 0.0  # Whitening may add columns.
        for batch in batches(fresh.n_runs, emulator.ensemble.layout.size):
            outputs = fetch(fresh.select(np.arange(fresh.n_runs)[batch]).outputs)
            misses = emulator.ensemble.layout.flatten(outputs)
            misses = np.nan_to_num(misses - emulator.field_moments(inputs[batch])[0])  # Gaps are 0.
            misses = factor.whiten(alignment.observe(misses))
            total, squares = total + misses.sum(axis=0), squares + np.sum(misses**2)
        offset = total - np.linalg.lstsq(vectors.T, total)[0] @ vectors
        actual += max(float(squares - offset @ offset / fresh.n_runs), 0)
        stated += np.sum(variance @ np.sum(vectors**2, axis=1))
    return float(np.sqrt(actual / stated))


def shift(
    problem: Problem, values: Floats, errors: Floats, scale: float, rng: np.random.Generator
) -> float:
    """How far the posterior would move if the emulator's error, times `scale`, became known.

    It is the expected Kolmogorov–Smirnov distance, averaged over the parameters. `values` are
    posterior draws, and `errors` is a typical value of each error term that is learned.
    """
    likelihood = problem.likelihood
    mixture = likelihood.errors.at(errors)
    mean, variance = likelihood.moments(values, independent=True)
    learnable = replace(likelihood, predictor=likelihood.predictor.learnable())
    noise = (variance - learnable.moments(values, independent=True)[1]).clip(0)
    emulated = mixture.log_density(mean, variance)
    order = np.argsort(values, axis=0)
    steps = np.diff(np.sort(values, axis=0), axis=0, append=np.inf) > 0  # Discrete values tie.
    distances = []
    for error in _error_draws(problem, values, rng):
        logs = mixture.log_density(mean + scale * error, noise) - emulated
        weights = np.exp(logs - logs.max())
        gaps = np.cumsum((weights / weights.sum() - 1 / len(values))[order], axis=0)
        distances.append(np.max(np.abs(gaps) * steps, axis=0).mean())
    return float(np.mean(distances))


def movement(before: Floats, after: Floats) -> float:
    """The same distance between two samples, less what chance alone would give."""
    distance = ks_2samp(before, after, method="asymp").statistic.mean()
    return math.sqrt(max(distance**2 - _CHANCE**2, 0))


def _error_draws(problem: Problem, values: Floats, rng: np.random.Generator) -> Floats:
    """Joint draws, (simulators, points, experiments × q). Experiments share their noise."""
    predictor, factors = problem.emulator.widened.learnable(), problem.corrections.variance_factors
    noise = rng.standard_normal((len(factors), len(values), _N_SIMULATORS))
    draws = np.empty((len(problem.controls), *noise.shape))
    for e, controls in enumerate(problem.controls):
        inputs = problem.space.inputs(values, controls)
        for k, covariance in enumerate(predictor.covariance(inputs)):
            draws[e, k] = np.sqrt(factors[k]) * _root(covariance) @ noise[k]
    return draws.reshape(-1, len(values), _N_SIMULATORS).T


def _root(covariance: Floats) -> Floats:
    """A square root of a covariance that rounding may have left slightly indefinite."""
    try:
        return np.linalg.cholesky(covariance + np.diag(1e-6 * covariance.diagonal()))
    except np.linalg.LinAlgError:
        sizes, axes = np.linalg.eigh(covariance)
        return axes * np.sqrt(sizes.clip(0))
