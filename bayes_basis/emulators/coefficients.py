"""Gaussian processes for basis coefficients: how many, on which axes, and how far to trust them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayes_basis._linalg import svd
from bayes_basis._threads import map_threads
from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Subspace
from bayes_basis.basis.selection import Recipe
from bayes_basis.emulators.groups import N_FOLDS, assign_folds
from bayes_basis.emulators.kernel import moments_and_gradients, pack
from bayes_basis.emulators.process import Process, condition_process, fit_hyperparameters

MAX_AUTOMATIC_VECTORS = 30
_LEAST_SIGNAL = 0.5  # variance against W below which a direction says little about x ...
_LEAST_SHARE = 2e-4  # ... though it still counts for prediction above this share
_LEAST_SKILL = (0.2, 0.5)
_PATIENCE = 3  # unskilled components in a row that end the search
_FOLD_EVALUATIONS = 25
_RUNS_PER_HYPERPARAMETER = 30  # with more runs than this, one fold barely moves the estimates


class Fold(NamedTuple):
    """What an emulator fitted without some runs predicted for them."""

    held_out: Ints
    subspace: Subspace
    mean: Floats
    variance: Floats
    slope: Floats  # of the mean, (held out, q, inputs)


@dataclass(frozen=True, eq=False)
class Trainer:
    """The design, and whether to improve on the paper's independent processes."""

    inputs: Floats
    groups: Ints
    robust: bool

    def fit(self, subspace: Subspace, starts: Floats | None = None) -> list[Process]:
        """One process per vector. `starts` are hyperparameters to refine instead of searching."""
        inputs, groups = self.inputs[subspace.runs], self.groups[subspace.runs]
        n, d = inputs.shape

        def fit_one(k: int) -> Process:
            outputs = subspace.scores[:, k]
            if starts is None:
                setting = fit_hyperparameters(inputs, outputs)
            elif n > _RUNS_PER_HYPERPARAMETER * (d + 2):
                setting = starts[k]
            else:
                setting = fit_hyperparameters(
                    inputs, outputs, start=starts[k], max_evaluations=_FOLD_EVALUATIONS
                )
            return condition_process(inputs, outputs, setting, groups, rescale=self.robust)

        return map_threads(fit_one, range(subspace.n_vectors))

    def worthwhile(self, recipe: Recipe, whitened: Floats) -> list[Process]:
        """Processes for the leading vectors that have signal against W and can be predicted."""
        n, d = self.inputs.shape
        most = min(MAX_AUTOMATIC_VECTORS, max(n // 4, min(d, n // 2)))
        subspace = recipe.subspace(np.arange(n), most)
        variances, signal = (
            subspace.scores.var(axis=0) * np.sum((subspace.weights @ rows) ** 2, axis=1)
            for rows in (recipe.metric, whitened)
        )
        matters = (signal >= _LEAST_SIGNAL) | (variances >= _LEAST_SHARE * variances.sum())
        candidates = 1 + int(np.flatnonzero(matters)[-1])
        # Tuning d + 2 hyperparameters gives even noise some skill.
        chance = np.clip(2.5 * (d + 2) / n, *_LEAST_SKILL)
        processes: list[Process] = []
        keep = 0
        while len(processes) < min(candidates, keep + _PATIENCE):
            batch = np.eye(subspace.n_vectors)[:candidates][len(processes) :][:4]
            processes += self.fit(subspace.turned(batch))
            keep = max((k + 1 for k, p in enumerate(processes) if p.skill > chance), default=0)
        return processes[: max(keep, 1)]

    def finish(
        self, recipe: Recipe, subspace: Subspace, processes: list[Process]
    ) -> tuple[Subspace, list[Process], list[Fold]]:
        """From processes on the recipe's own axes to the final ones, and their cross-validation."""
        if not self.robust:
            folds = self.cross_validate(recipe, subspace, processes, None)
            subspace, folds = _with_residual_scale(subspace, folds, 0.0)
            return subspace, processes, folds
        misses = field_errors(subspace, processes, recipe.metric)
        subspace = error_axes(subspace, recipe.metric, misses)
        processes = self.fit(subspace)
        folds = self.cross_validate(recipe, subspace, processes, misses)
        subspace, processes, folds = calibrate_variances(subspace, processes, folds, recipe.metric)
        # Vectors are numbered by signal over error. A match screens them in an order of its own.
        order = np.argsort([-p.outputs.var() / (1 + np.mean(p.errors**2)) for p in processes])
        return subspace.turned(np.eye(len(order))[order]), [processes[k] for k in order], folds

    def cross_validate(
        self, recipe: Recipe, subspace: Subspace, processes: list[Process], misses: Floats | None
    ) -> list[Fold]:
        """Refit the basis, its axes and the hyperparameters without each fold in turn."""
        numbers, folds = assign_folds(self.groups), []
        vectors = _directions(subspace, recipe.metric)
        settings = np.array([process.hyperparameters for process in processes])
        for number in range(N_FOLDS):
            held_out = np.flatnonzero(numbers == number)
            part = recipe.subspace(np.flatnonzero(numbers != number), subspace.n_vectors)
            if part.n_vectors == 0:  # only the held-out runs vary
                part = Subspace.project(part.runs, subspace.weights, recipe.metric)
            if misses is not None:
                part = error_axes(part, recipe.metric, misses)
            nearest = np.abs(_directions(part, recipe.metric) @ vectors.T).argmax(axis=1)
            kernel = pack(self.fit(part, settings[nearest]))
            points = [moments_and_gradients(kernel, x)[:3] for x in self.inputs[held_out]]
            folds.append(Fold(held_out, part, *map(np.array, zip(*points, strict=True))))
        return folds


def _directions(subspace: Subspace, metric: Floats) -> Floats:
    vectors = subspace.weights @ metric
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300)


def field_errors(subspace: Subspace, processes: list[Process], metric: Floats) -> Floats:
    """Each run less its prediction from the other groups, in the coordinates of `metric`."""
    predicted = subspace.scores - np.column_stack([process.errors for process in processes])
    return metric[subspace.runs] - subspace.reconstruct(metric, predicted)


def error_axes(subspace: Subspace, metric: Floats, misses: Floats) -> Subspace:
    """The subspace on orthonormal axes along which `misses` are uncorrelated, largest first.

    One badly emulated pattern leaks into every principal component. These axes gather it into
    one coefficient, so that independent processes describe the errors well.
    """
    left, spread, frame = svd(subspace.weights @ metric)
    seen = spread > 1e-11 * spread[0]
    errors = misses[subspace.runs] @ frame[seen].T
    turn = svd(errors, complete=True)[2]
    weights = turn @ (left[:, seen] / spread[seen]).T @ subspace.weights
    return Subspace.project(subspace.runs, weights, metric)


def calibrate_variances(
    subspace: Subspace, processes: list[Process], folds: list[Fold], metric: Floats
) -> tuple[Subspace, list[Process], list[Fold]]:
    """Scale the variances by what the folds show, which the fit's own errors understate.

    Axes of similar rank share their evidence, as a fold's axes match the fit's only roughly.
    """
    q = subspace.n_vectors
    squares, counts, residual = np.zeros(q), np.zeros(q), 0.0
    for fold in folds:
        fields = metric[fold.held_out]
        actual = fold.subspace.coefficients(metric, fields)
        squares[: actual.shape[1]] += np.sum((actual - fold.mean) ** 2 / fold.variance, axis=0)
        counts[: actual.shape[1]] += len(fields)
        residual += np.sum((fields - fold.subspace.reconstruct(metric, actual)) ** 2)
    window = np.exp(-0.5 * (np.subtract.outer(range(q), range(q)) / max(1.0, q / 6)) ** 2)
    factors = (window @ squares / (window @ counts)).clip(min=1.0)

    in_sample = np.sum(subspace.residual_root(metric) ** 2) * len(subspace.runs)
    scale = float(np.clip(residual / max(in_sample, 1e-300), 1.0, 10.0))
    subspace, folds = _with_residual_scale(subspace, folds, scale)
    return (
        subspace,
        [
            replace(p, variance=p.variance * f, error_variances=p.error_variances * f)
            for p, f in zip(processes, factors, strict=True)
        ],
        [f._replace(variance=f.variance * factors[: f.subspace.n_vectors]) for f in folds],
    )


def _with_residual_scale(
    subspace: Subspace, folds: list[Fold], scale: float
) -> tuple[Subspace, list[Fold]]:
    folds = [fold._replace(subspace=replace(fold.subspace, residual_scale=scale)) for fold in folds]
    return replace(subspace, residual_scale=scale), folds
