"""Where the next wave's runs go."""

from dataclasses import replace

import numpy as np
from scipy.linalg.blas import dger
from scipy.spatial.distance import cdist

from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.basis import Misfit
from bayes_basis.emulators.predictors import Predictor, Widened
from bayes_basis.problem import Domain, Problem
from bayes_basis.problem.mixture import joined
from bayes_basis.problem.variance_factors import beyond_runs

_CANDIDATES = 300
_SIFTED = 4  # points of the whole domain for each candidate
_SOFTER = 0.25  # some candidates are for errors twice as large, to cover the posterior's edge
_TURNS = 0, 1, 0, 2, 0, 1, 0  # of every seven runs: for the posterior, its core and the whole space
_EXPLORING, _SHARP = (0, 2, 1, 2, 0, 2, 2), 0.1  # instead, once the variance there is this small
_TIE_BREAK = 0.01  # spreads the runs where the emulator's covariance says little
_ROUNDING = 1e-4  # of a variance, which is all that is left of it near a chosen run


def next_runs(
    problem: Problem | None, domain: Domain, n: int, rng: np.random.Generator, *, alone: bool
) -> Floats:
    """Values of the parameters, then the controls, for `n` runs inside the `domain`.

    Most are chosen to sharpen the emulator where the posterior is. The rest do so over the whole
    domain, where a second mode may hide behind the emulator's errors. If they will be emulated
    `alone`, without the earlier runs, some must go where the best of those were.
    """
    space, size = domain.space, max(_CANDIDATES, min(4 * n, 600), 2 * n)
    if problem is None:
        values = space.from_unit(domain.population(size, rng))
        return values[_choose(values, _closeness(space.inputs(values)), np.ones((n, size), bool))]
    # The corrections that expect the emulator to miss would spread the runs evenly, or keep them
    # near the old ones. A design does better to take the emulator at its word.
    emulator, ones = problem.emulator, np.ones(problem.emulator.basis.n_vectors)
    problem = replace(problem, corrections=replace(problem.corrections, variance_factors=ones))
    predictor = replace(emulator.widened, added=0 * ones)
    pools = _pools(problem, predictor, domain, size, rng)
    if alone and len(known := _among_best_runs(problem, domain, size, rng)) >= n // 2:
        pools[1] = known
    kinds = np.repeat(range(len(pools)), [len(pool) for pool in pools])
    controls = problem.controls[rng.integers(len(problem.controls), size=len(kinds))]
    values = np.hstack([space.from_unit(np.vstack(pools)), controls])
    inputs, favoured = space.inputs(values), kinds == 0
    if alone:
        turns = np.resize(_TURNS, n)[:, None] == kinds
        return values[_choose(values, _closeness(inputs, favoured), turns)]
    weights = axis_weights(problem.misfits[0], predictor.moments(inputs[favoured])[1])
    covariance = predictor.covariance(inputs, weights)
    usual = np.median(covariance.diagonal()[favoured])
    covariance += _TIE_BREAK * usual * _closeness(inputs, favoured)
    turns = _EXPLORING if usual < _SHARP else _TURNS
    return values[_choose(values, covariance, np.resize(turns, n)[:, None] == kinds)]


def axis_weights(misfit: Misfit, variances: Floats) -> Floats:
    """How much each coefficient's variance matters: as a multiple of W, up to about 1."""
    weights = np.sum(misfit.loadings**2, axis=0) * misfit.variance_factors
    return np.asarray(weights / (1 + weights * np.median(variances, axis=0)))


def _pools(
    problem: Problem, predictor: Predictor, domain: Domain, size: int, rng: np.random.Generator
) -> list[Floats]:
    """Candidates from the posterior with a margin, from its core, and from the whole domain."""
    search = problem.search(domain, rng, 2, size, predictor)
    wide = [search.unit[-1, 0::2], search.unit[np.searchsorted(search.strengths, _SOFTER), 1::2]]
    if beyond_runs(problem.misfits, problem.emulator.basis.subspace.scores).any():
        # The posterior then goes wherever the variance is largest. With a constant variance, it
        # goes where the emulator's mean comes closest, and the way there is the margin.
        inputs = domain.space.inputs(domain.space.from_unit(search.unit[-1]), problem.controls[0])
        usual = np.median(predictor.moments(inputs)[1], axis=0)
        steady = Widened(np.full(len(usual), 1e-9), predictor, 1e9 * usual / 4)
        search = problem.search(domain, rng, 1, size, steady)
        stages = np.linspace(0, len(search.unit) - 1, 4).round().astype(int)[1:]
        wide = [search.unit[stage, k::3] for k, stage in enumerate(stages)]
    # Much of the domain is kept only for its variance. A second mode is where the mean fits too.
    rest = domain.population(size * _SIFTED // 2, rng)
    mean = problem.likelihood.moments(domain.space.from_unit(rest), independent=True)[0]
    gaps = joined(problem.misfits).terms(mean, 0 * mean)[0]
    return [np.vstack(wide), search.unit[-1, 1::2], rest[np.argsort(gaps)[: size // 2]]]


def _among_best_runs(
    problem: Problem, domain: Domain, size: int, rng: np.random.Generator
) -> Floats:
    """Points of the domain that lie between two of the runs nearest to the observations."""
    ensemble, d = problem.emulator.ensemble, len(domain.space.names)
    scores = np.tile(problem.emulator.basis.subspace.scores, len(problem.controls))
    gaps = joined(problem.misfits).terms(scores, 0 * scores)[0]
    best = domain.space.to_unit(ensemble.values[np.argsort(gaps)[: d + 2], :d])
    first, second = best[rng.integers(len(best), size=(2, 2 * size))]
    unit = first + rng.uniform(-0.25, 0.5, (2 * size, 1)) * (second - first)
    unit = unit[((unit > 0) & (unit < 1)).all(axis=1) & (first != second).any(axis=1)]
    return np.asarray(unit[domain.allows(unit)][: size // 2])


def _closeness(points: Floats, typical: Bools | slice = slice(None)) -> Floats:
    """A correlation that falls off over the spread of the `typical` points."""
    spread = points[typical].std(axis=0)
    scaled = points / np.where(spread > 0, spread, 1) / np.sqrt(points.shape[1])
    return np.asarray(np.exp(-cdist(scaled, scaled)))


def _choose(points: Floats, covariance: Floats, targets: Bools) -> Ints:
    """One point for each row of `targets`, among those that the row marks.

    It is the point whose run would remove the largest share of the variance at those marked, given
    the runs already chosen. A variance that is already negligible counts for less.
    """
    floor = _ROUNDING * covariance.diagonal() + 1e-300
    copies = np.unique(points, axis=0, return_inverse=True)[1]
    chosen: list[int] = []
    for marked in targets:
        variance, rows = np.maximum(covariance.diagonal(), 0) + floor, np.flatnonzero(marked)
        part = slice(rows[0], rows[-1] + 1)  # each pool is in one piece
        gain = np.full(len(variance), -2.0)
        worth = 1 / (variance[part] + _SHARP)
        gain[part] = worth @ np.square(covariance[part, part]) / variance[part]
        gain[np.isin(copies, copies[chosen])] = -3.0  # A sample holds some points twice.
        gain[chosen] = -4.0
        chosen.append(best := int(gain.argmax()))
        sd = np.sqrt(variance)  # No run removes more than is left, whatever the rounding.
        column = (covariance[best] / sd[best]).clip(-sd, sd)
        covariance = dger(-1.0, column, column, a=covariance.T, overwrite_a=True).T
    return np.array(chosen)
