"""Gaussian processes as the regressor of a basis emulator."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayes_basis._threads import map_threads
from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.emulators.kernel import Kernel, moments_and_gradients, pack
from bayes_basis.emulators.predictors import Regression, Trained
from bayes_basis.emulators.process import (
    Process,
    condition_process,
    constant_variance,
    fit_hyperparameters,
)

_FOLD_EVALUATIONS = 25
_RUNS_PER_HYPERPARAMETER = 30  # with more runs than this, one fold barely moves the estimates


@dataclass(frozen=True, eq=False)
class Processes(Regression):
    """A process for each column of `outputs`, with a row of `hyperparameters` for each."""

    inputs: Floats
    outputs: Floats
    hyperparameters: Floats
    rescale: bool

    @cached_property
    def kernel(self) -> Kernel:
        parts = zip(self.outputs.T, self.hyperparameters, self.variance, strict=True)
        return pack([Process(self.inputs, *part, np.empty(0), np.empty(0)) for part in parts])

    @property
    def failed(self) -> Bools:
        return (self.hyperparameters == constant_variance(self.inputs.shape[1])).all(axis=1)

    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        return self.kernel.moments(inputs)

    def means(self, inputs: Floats) -> Floats:
        return self.kernel.means(inputs)

    def covariance(self, inputs: Floats) -> Floats:
        return self.kernel.covariance(inputs)

    def slopes(self, inputs: Floats) -> Floats:
        return np.array([moments_and_gradients(self.kernel, x)[2] for x in inputs])

    def take(self, columns: Ints) -> Self:
        return replace(
            self,
            variance=self.variance[columns],
            outputs=self.outputs[:, columns],
            hyperparameters=self.hyperparameters[columns],
        )

    def refit(self, inputs: Floats, outputs: Floats, groups: Ints) -> Regression:
        trainer = GaussianProcess(self.rescale)
        return trainer.train(inputs, outputs, groups, self.hyperparameters).predictor


@dataclass(frozen=True)
class GaussianProcess:
    """The default trainer. With `rescale`, σ² makes left-out errors of unit size."""

    rescale: bool = True

    def train(
        self, inputs: Floats, outputs: Floats, groups: Ints, starts: Floats | None = None
    ) -> Trained:
        n, d = inputs.shape

        def fit_one(k: int) -> Process:
            if starts is None:
                found = fit_hyperparameters(inputs, outputs[:, k])
            elif n > _RUNS_PER_HYPERPARAMETER * (d + 2):
                found = starts[k]
            else:
                found = fit_hyperparameters(
                    inputs, outputs[:, k], start=starts[k], max_evaluations=_FOLD_EVALUATIONS
                )
            return condition_process(inputs, outputs[:, k], found, groups, rescale=self.rescale)

        fits = map_threads(fit_one, range(outputs.shape[1]))
        variance = np.array([fit.variance for fit in fits])
        hyperparameters = np.array([fit.hyperparameters for fit in fits])
        return Trained(
            Processes(variance, inputs, outputs, hyperparameters, self.rescale),
            np.column_stack([fit.errors for fit in fits]),
            np.column_stack([fit.error_variances for fit in fits]),
        )
