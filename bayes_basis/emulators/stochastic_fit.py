"""Telling that a simulator is stochastic, and fitting its emulator."""

from dataclasses import replace

import numpy as np

from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Basis, Span, Subspace
from bayes_basis.basis.metric import Norm
from bayes_basis.basis.selection import Recipe
from bayes_basis.data import Ensemble, Observations
from bayes_basis.data.lazy import fetch
from bayes_basis.emulators.cell_processes import spread_over
from bayes_basis.emulators.coefficients import MAX_AUTOMATIC_VECTORS, skill_of
from bayes_basis.emulators.corrections import NO_CORRECTIONS
from bayes_basis.emulators.emulator import Emulator
from bayes_basis.emulators.groups import N_FOLDS, assign_folds
from bayes_basis.emulators.held_out import Fold, remainder_growth
from bayes_basis.emulators.hyperparameters import Search
from bayes_basis.emulators.noise import NoisyOutputs
from bayes_basis.emulators.predictors import Design
from bayes_basis.emulators.process import check_process
from bayes_basis.emulators.realisations import Realisations
from bayes_basis.emulators.stochastic import StochasticEmulator

MAX_NOISY_CELLS = 400  # that each get a mean and a noise of their own: a year of days
_FEWEST_RUNS = 50  # from which a noise that varies can be told unasked
_MOST_INPUTS = 25  # for a hundred knots to follow the mean, so that what is left is noise
_SLIGHT = 1e-3  # of the runs' variance: less noise is better left to the usual process's nugget
_PILOT_CELLS, _PILOT_RUNS = 8, 150  # on which unreplicated runs are tested for noise
_NOISY = 0.25  # the least share of the nugget; noise usually gives over two thirds
_TRACE = 0.02  # of the usual emulator's error: with less noise, the rest is a peak that it missed
_AS_GOOD = 1.2  # a ratio of squared errors, which is about 1 for noise and 2 or more for a jump
_MOSTLY_NOISE = 0.4  # the mean's variance over the noise's, beyond which they cannot be told apart
_CLEAR_GAIN = 0.1  # in left-out log density for each cell, which a constant noise does not give
_RUNS_PER_VECTOR = 5  # for a covariance between the vectors
_STEP = 1e-4  # of an input, for slopes


def is_noisy(usual: Emulator) -> bool:
    """Whether the runs show a noise that the `usual` emulator does not do justice to."""
    if usual.predictor.noise().sum() < _TRACE * usual.mean_variance.sum():
        return False
    return _replicates_differ(usual.ensemble) or _noise_varies(usual)


def _replicates_differ(ensemble: Ensemble) -> bool:
    """Whether runs at the same inputs show a noise that is worth emulating."""
    _, site, counts = np.unique(ensemble.inputs, axis=0, return_inverse=True, return_counts=True)
    if counts.max() == 1 or not _is_modest(ensemble):
        return False
    runs = fetch(ensemble.matrix)
    runs = runs[:, np.ptp(runs, axis=0) > 0]
    means = np.column_stack([np.bincount(site, each) / counts for each in runs.T])
    noise = np.sum((runs - means[site]) ** 2, axis=0) / (len(runs) - len(counts))
    return bool(np.mean(noise / runs.var(axis=0)) > _SLIGHT)


def _noise_varies(usual: Emulator) -> bool:
    """Whether unreplicated runs show a noise whose size the `usual` emulator misjudges.

    A jump or a kink also gives errors that vary in size. It differs in that smoothing over it
    predicts worse than going through the runs does.
    """
    ensemble, n = usual.ensemble, usual.ensemble.n_runs
    if not _is_modest(ensemble) or len(np.unique(ensemble.inputs, axis=0)) < n:
        return False
    if ensemble.inputs.shape[1] > _MOST_INPUTS:
        return False
    if usual.mean_variance.sum() < _SLIGHT * usual.basis.subspace.scores.var(axis=0).sum():
        return False
    runs = fetch(ensemble.matrix)
    cells = spread_over(np.flatnonzero(np.ptp(runs, axis=0)), _PILOT_CELLS)
    values, unit = runs[:, cells], runs[:, cells].var(axis=0)
    if _nugget_share(ensemble.inputs[:_PILOT_RUNS], values[:_PILOT_RUNS]) < _NOISY:
        return False
    mean, noise, doubt = NoisyOutputs.fit(ensemble.inputs, values)[1]
    errors, variances = np.array([values - mean] * 2), np.array([noise * (1 + doubt)] * 2)
    for some, mean, variance in usual.left_out_moments(np.arange(n)):
        errors[1, some], variances[1, some] = values[some] - mean[:, cells], variance[:, cells]
    variances += 1e-6 * unit
    smoothed, through = np.mean(errors**2 / unit, axis=(1, 2))
    losses = 0.5 * np.mean((errors**2 / variances).clip(max=25) + np.log(variances), axis=2)
    gains = losses[1] - losses[0]
    clear = gains.mean() > max(_CLEAR_GAIN, 2 * gains.std() / np.sqrt(n))
    return bool(clear and smoothed < _AS_GOOD * through and np.median(doubt) < _MOSTLY_NOISE)


def _nugget_share(inputs: Floats, values: Floats) -> float:
    """Of a plain process's left-out variance. Warps can pass noise off as signal."""
    search = Search.of(inputs, values.T)
    fit = check_process(search.plain(), search.inputs, search.outputs, np.arange(len(inputs)))
    return float(np.exp(fit.hyperparameters[inputs.shape[1]]) / fit.relative_variances.mean())


def _is_modest(ensemble: Ensemble) -> bool:
    return ensemble.layout.size <= MAX_NOISY_CELLS and ensemble.n_runs >= _FEWEST_RUNS


def fit_stochastic(
    ensemble: Ensemble,
    observations: Observations | None,
    span: Span,
    recipe: Recipe,
    design: Design,
    n_vectors: int | None,
    norm: Norm,
) -> StochasticEmulator:
    """Emulate each cell, or for a large field each coefficient, and then their joint noise."""
    n, rows = ensemble.n_runs, recipe.metric
    most = min(MAX_AUTOMATIC_VECTORS, max(n // _RUNS_PER_VECTOR, 1))
    subspace = recipe.subspace(np.arange(n), n_vectors or most)
    values, cells, projection = subspace.scores, None, np.eye(subspace.n_vectors)
    if ensemble.layout.size <= MAX_NOISY_CELLS:
        runs = fetch(ensemble.matrix)
        values = runs[:, cells := np.flatnonzero(np.ptp(runs, axis=0))]
        unit = values.std(axis=0)
        projection = np.linalg.lstsq((values - values.mean(axis=0)) / unit, subspace.scores)[0]
        projection /= unit[:, None]
    outputs, left_out = NoisyOutputs.fit(design.inputs, values)
    mean, noise, _ = outputs(design.inputs)
    residuals = (values - mean) / np.sqrt(noise) * np.sqrt(1 + left_out.doubt.clip(max=1))

    # Matching takes the coefficients as independent, so they follow the axes of the noise near z.
    errors = (values - left_out.mean) @ projection * np.sqrt(design.weights)[:, None]
    turn = np.linalg.eigh(errors.T @ errors)[1].T[::-1]
    subspace, ones = subspace.turned(turn), np.ones(len(turn))
    parts = outputs, values.mean(axis=0), projection @ turn.T, design.inputs, residuals
    predictor = Realisations(ones, *parts).tuned(left_out, subspace.scores, design.weights)

    mean, covariance = predictor.left_out(left_out, np.arange(n))
    slopes = _slopes(predictor, design.inputs)
    folds = [
        _fold(
            np.flatnonzero(assign_folds(design.groups) == number),
            recipe,
            subspace,
            mean,
            covariance,
            slopes,
        )
        for number in range(N_FOLDS)
    ]
    growth = remainder_growth(subspace, folds, rows, np.ones(n))
    return StochasticEmulator(
        basis=Basis(ensemble, span, replace(subspace, residual_scale=growth), rotated=False),
        predictor=predictor,
        skill=skill_of(subspace.scores, subspace.scores - mean),
        mean_variance=covariance.diagonal(0, 1, 2).mean(axis=0),
        folds=tuple(f._replace(subspace=replace(f.subspace, residual_scale=growth)) for f in folds),
        corrections=replace(
            NO_CORRECTIONS, scale=ones, local=ones, floor=0 * ones, remainder=growth, outside=None
        ),
        observations=observations,
        norm=norm,
        cells=cells,
        cells_left_out=None if cells is None else left_out,
    )


def _fold(
    runs: Ints, recipe: Recipe, whole: Subspace, mean: Floats, covariance: Floats, slopes: Floats
) -> Fold:
    """The left-out predictions of `runs`, on a basis that the others give, with like axes."""
    rows, others = recipe.metric, np.setdiff1d(whole.runs, runs)
    part = recipe.subspace(others, whole.n_vectors)
    if not part.n_vectors:  # Only the held-out runs vary.
        part = Subspace.project(others, whole.weights, rows)
    left, _, right = np.linalg.svd(whole.weights @ rows @ np.linalg.pinv(part.weights @ rows))
    if part.n_vectors == whole.n_vectors:
        part = part.turned(left @ right)
    onto = whole.weights @ rows @ np.linalg.pinv(part.weights @ rows)
    predicted = part.coefficients(rows, whole.reconstruct(rows, mean[runs]))
    variance = np.sum(covariance[runs] @ onto * onto, axis=1)
    # What this basis has beyond the whole one counts as noise of its average size.
    variance += np.mean((whole.residuals(rows) @ np.linalg.pinv(part.weights @ rows)) ** 2, axis=0)
    errors = part.coefficients(rows, rows[runs]) - predicted
    return Fold(runs, part, predicted, variance, onto.T @ slopes[runs], errors)


def _slopes(predictor: Realisations, inputs: Floats) -> Floats:
    """Of the coefficients' means, (points, q, d)."""
    steps = _STEP * np.eye(inputs.shape[1])
    moved = np.stack([predictor.outputs(inputs + step).mean for step in steps], axis=-1)
    return predictor.projection.T @ (moved - predictor.outputs(inputs).mean[..., None]) / _STEP
