"""Regressions for basis coefficients: how many, on which axes, and what they miss when held out."""

from dataclasses import dataclass

import numpy as np

from bayes_basis._linalg import svd
from bayes_basis._types import Floats
from bayes_basis.basis import Subspace
from bayes_basis.basis.selection import Recipe
from bayes_basis.emulators.groups import N_FOLDS, assign_folds
from bayes_basis.emulators.held_out import Fold
from bayes_basis.emulators.predictors import Design, Regression, Trained, Trainer

MAX_AUTOMATIC_VECTORS = 30
_LEAST_SIGNAL = 0.02  # variance against W below which a direction says little about x ...
_LEAST_SHARE = 2e-4  # ... though it still counts for prediction above this share
_LEAST_SKILL = 0.3  # noise seldom reaches this R² by chance
_RUNS_PER_VECTOR = 3  # with fewer, the errors' axes are mostly chance
_PATIENCE = 3  # unskilled components in a row that end the search


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The design, and how to regress on it."""

    design: Design
    trainer: Trainer

    def worthwhile(self, recipe: Recipe, whitened: Floats) -> Trained:
        """A sketch whose errors are those of the vectors that matter and can be predicted."""
        (n, d), weights = self.design.inputs.shape, self.design.weights
        most = min(max(MAX_AUTOMATIC_VECTORS, d), max(n // _RUNS_PER_VECTOR, min(d, n // 2)))
        subspace = recipe.subspace(np.arange(n), most)
        variances, signal = (
            _variance(subspace.scores, weights) * np.sum((subspace.weights @ rows) ** 2, axis=1)
            for rows in (recipe.metric, whitened)
        )
        matters = (signal >= _LEAST_SIGNAL) | (variances >= _LEAST_SHARE * variances.sum())
        scores = subspace.scores[:, : 1 + int(np.flatnonzero(matters)[-1])]
        errors, keep, step = np.empty((n, 0)), 0, self.trainer.at_once or scores.shape[1]
        while (tried := errors.shape[1]) < min(scores.shape[1], keep + _PATIENCE):
            sketch = self.trainer.sketch(self.design, scores[:, tried : tried + step])
            errors = np.hstack([errors, sketch.errors])
            tested = scores[:, : errors.shape[1]]
            skill = np.maximum(skill_of(tested, errors), skill_of(tested, errors, weights))
            for k in np.flatnonzero(skill > _LEAST_SKILL).tolist():
                keep = max(keep, k + 1) if k < keep + _PATIENCE else keep
        return sketch._replace(errors=errors[:, : max(keep, 1)])

    def cross_validate(
        self, recipe: Recipe, subspace: Subspace, predictor: Regression, misses: Floats | None
    ) -> list[Fold]:
        """Refit the basis, its axes and the regressions without each fold in turn."""
        numbers, folds, rows = assign_folds(self.design.groups), [], recipe.metric
        vectors = _directions(subspace, rows)
        for number in range(N_FOLDS):
            held_out = np.flatnonzero(numbers == number)
            part = recipe.subspace(np.flatnonzero(numbers != number), subspace.n_vectors)
            if part.n_vectors == 0:  # only the held-out runs vary
                part = Subspace.project(part.runs, subspace.weights, rows)
            if misses is not None:
                part = error_axes(part, rows, misses)
            nearest = np.abs(_directions(part, rows) @ vectors.T).argmax(axis=1)
            design, points = self.design.take(part.runs), self.design.inputs[held_out]
            fit, errors, variances = self.trainer.refit(
                design, part.scores, predictor.take(nearest)
            )
            (mean, variance), slopes = fit.moments(points), fit.slopes(points)
            missed = part.coefficients(rows, rows[held_out]) - mean
            folds.append(
                Fold(held_out, part, mean, variance, slopes, missed, errors**2 / variances)
            )
        return folds


def skill_of(scores: Floats, errors: Floats, weights: Floats | None = None) -> Floats:
    """Cross-validated R² of each column: 1 is perfect, and 0 no better than the mean."""
    spread, squares = _variance(scores, weights), np.average(errors**2, 0, weights)
    return np.where(spread > 0, 1 - squares / spread.clip(1e-300), 0.0)


def _variance(scores: Floats, weights: Floats | None) -> Floats:
    return np.asarray(np.average((scores - np.average(scores, 0, weights)) ** 2, 0, weights))


def _directions(subspace: Subspace, metric: Floats) -> Floats:
    vectors = subspace.weights @ metric
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300)


def field_errors(subspace: Subspace, errors: Floats, metric: Floats) -> Floats:
    """Each run less its prediction from the other groups, in the coordinates of `metric`."""
    return metric[subspace.runs] - subspace.reconstruct(metric, subspace.scores - errors)


def error_axes(subspace: Subspace, metric: Floats, misses: Floats) -> Subspace:
    """The subspace on orthonormal axes along which `misses` are uncorrelated, largest first.

    One badly emulated pattern leaks into every principal component. These axes gather it into
    one coefficient, so that independent regressions describe the errors well.
    """
    left, spread, frame = svd(subspace.weights @ metric)
    seen = spread > 1e-11 * spread[0]
    errors = misses[subspace.runs] @ frame[seen].T
    turn = svd(errors, complete=True)[2]
    weights = turn @ (left[:, seen] / spread[seen]).T @ subspace.weights
    turned = Subspace.project(subspace.runs, weights, metric)
    # The run that goes furthest along each axis sets its sign, so that rounding does not.
    furthest = turned.scores[np.abs(turned.scores).argmax(axis=0), range(len(weights))]
    return turned.turned(np.diag(np.where(furthest < 0, -1.0, 1.0)))
