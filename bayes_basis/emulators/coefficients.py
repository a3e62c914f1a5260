"""Regressions for basis coefficients: how many, on which axes, and what they miss when held out."""

from dataclasses import dataclass

import numpy as np

from bayes_basis._linalg import svd
from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Subspace
from bayes_basis.basis.selection import Recipe
from bayes_basis.emulators.groups import N_FOLDS, assign_folds
from bayes_basis.emulators.held_out import Fold
from bayes_basis.emulators.predictors import Regression, Trained, Trainer

MAX_AUTOMATIC_VECTORS = 30
_LEAST_SIGNAL = 0.5  # variance against W below which a direction says little about x ...
_LEAST_SHARE = 2e-4  # ... though it still counts for prediction above this share
_LEAST_SKILL = (0.2, 0.5)
_PATIENCE = 3  # unskilled components in a row that end the search


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The design, its groups of runs that are left out together, and how to regress on it."""

    inputs: Floats
    groups: Ints
    trainer: Trainer

    def train(self, scores: Floats) -> Trained:
        return self.trainer.train(self.inputs, scores, self.groups)

    def worthwhile(self, recipe: Recipe, whitened: Floats) -> Floats:
        """Left-out errors of the leading vectors that matter against W and can be predicted."""
        n, d = self.inputs.shape
        most = min(MAX_AUTOMATIC_VECTORS, max(n // 4, min(d, n // 2)))
        subspace = recipe.subspace(np.arange(n), most)
        variances, signal = (
            subspace.scores.var(axis=0) * np.sum((subspace.weights @ rows) ** 2, axis=1)
            for rows in (recipe.metric, whitened)
        )
        matters = (signal >= _LEAST_SIGNAL) | (variances >= _LEAST_SHARE * variances.sum())
        scores = subspace.scores[:, : 1 + int(np.flatnonzero(matters)[-1])]
        # Tuning d + 2 hyperparameters gives even noise some skill.
        chance = np.clip(2.5 * (d + 2) / n, *_LEAST_SKILL)
        errors, keep = np.empty((n, 0)), 0
        while (tried := errors.shape[1]) < min(scores.shape[1], keep + _PATIENCE):
            errors = np.hstack([errors, self.train(scores[:, tried : tried + 4]).errors])
            skilled = skill_of(scores[:, : errors.shape[1]], errors) > chance
            keep = 1 + int(np.flatnonzero(skilled).max(initial=-1))
        return errors[:, : max(keep, 1)]

    def cross_validate(
        self, recipe: Recipe, subspace: Subspace, predictor: Regression, misses: Floats | None
    ) -> list[Fold]:
        """Refit the basis, its axes and the regressions without each fold in turn."""
        numbers, folds = assign_folds(self.groups), []
        vectors = _directions(subspace, recipe.metric)
        for number in range(N_FOLDS):
            held_out = np.flatnonzero(numbers == number)
            part = recipe.subspace(np.flatnonzero(numbers != number), subspace.n_vectors)
            if part.n_vectors == 0:  # only the held-out runs vary
                part = Subspace.project(part.runs, subspace.weights, recipe.metric)
            if misses is not None:
                part = error_axes(part, recipe.metric, misses)
            nearest = np.abs(_directions(part, recipe.metric) @ vectors.T).argmax(axis=1)
            fit = predictor.take(nearest).refit(
                self.inputs[part.runs], part.scores, self.groups[part.runs]
            )
            points = self.inputs[held_out]
            folds.append(Fold(held_out, part, *fit.moments(points), fit.slopes(points)))
        return folds


def skill_of(scores: Floats, errors: Floats) -> Floats:
    """Cross-validated R² of each column: 1 is perfect, and 0 no better than the mean."""
    spread = scores.var(axis=0)
    return np.where(spread > 0, 1 - np.mean(errors**2, axis=0) / spread.clip(1e-300), 0.0)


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
    return Subspace.project(subspace.runs, weights, metric)
