"""Any regressor in the style of scikit-learn, with an error measured by cross-validation."""

from copy import deepcopy
from dataclasses import dataclass
from inspect import signature
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from bayes_basis._progress import progress
from bayes_basis._types import Floats, Ints
from bayes_basis.emulators.groups import assign_folds
from bayes_basis.emulators.predictors import Design, Regression, Trained

_STEP = 0.1  # of an input's range: wide enough to see the slope of a staircase, such as a tree's
_LEAST_VARIANCE = 1e-12  # of a standardised coefficient


@runtime_checkable
class Regressor(Protocol):
    """What `fit_emulator` needs of a regressor. Every scikit-learn regressor has it.

    A deep copy is fitted to each coefficient. Inputs run from about −0.5 to 0.5, and the
    coefficient is standardised. If `predict` takes ``return_std``, the sd that it returns gives
    the shape of the error; otherwise the error is the same everywhere. Either way,
    cross-validation sets its size.
    """

    def fit(self, inputs: Floats, outputs: Floats, /) -> Any:
        """Learn `outputs` (runs,) from `inputs` (runs, d), in place."""

    def predict(self, inputs: Floats, /) -> Any:
        """One number for each row of `inputs`."""


@dataclass(frozen=True, eq=False)
class UserRegression(Regression):
    """A copy of `regressor` fitted to each coefficient, less `centre` and over `spread`."""

    regressor: Regressor
    fitted: tuple[Regressor, ...]
    centre: Floats
    spread: Floats

    @classmethod
    def fit(cls, regressor: Regressor, inputs: Floats, outputs: Floats, variance: Floats) -> Self:
        centre, spread = outputs.mean(axis=0), outputs.std(axis=0).clip(1e-150)
        fitted = tuple(deepcopy(regressor) for _ in centre)
        for each, column in zip(fitted, ((outputs - centre) / spread).T, strict=True):
            each.fit(inputs.copy(), column.copy())
        return cls(variance, regressor, fitted, centre, spread)

    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        mean, sd = np.ones((2, len(inputs), len(self.fitted)))
        for k, each in enumerate(self.fitted if len(inputs) else ()):
            mean[:, k], sd[:, k] = _predict(each, inputs)
        variance = (sd**2 + _LEAST_VARIANCE) * self.spread**2 * self.variance
        return self.centre + self.spread * mean, variance

    def covariance(self, inputs: Floats, weights: Floats | None = None) -> Floats:
        """Nothing is known of it, so half of each error is shared and half is the point's own."""
        sd = np.sqrt(self.moments(inputs)[1].T)
        outer = sd[:, :, None] * sd[:, None] if weights is None else (weights * sd.T) @ sd
        return outer * (1 + np.eye(len(inputs))) / 2

    def slopes(self, inputs: Floats) -> Floats:
        count, d = inputs.shape
        points = inputs[:, None] + _STEP * np.vstack([np.eye(d), -np.eye(d)])
        above, below = np.split(self.means(points.reshape(-1, d)).reshape(count, 2 * d, -1), 2, 1)
        return (above - below).mT / (2 * _STEP)

    def take(self, columns: Ints) -> Self:
        fitted = tuple(self.fitted[k] for k in columns)
        centre, spread = self.centre[columns], self.spread[columns]
        return type(self)(self.variance[columns], self.regressor, fitted, centre, spread)


@dataclass(frozen=True)
class CrossValidated:
    """The trainer of a user's `regressor`."""

    regressor: Regressor

    at_once = 4

    def __post_init__(self) -> None:
        if isinstance(self.regressor, type) or not isinstance(self.regressor, Regressor):
            raise TypeError(
                "Expected `regressor` to be an object with the methods fit(X, y) and predict(X), "
                f"such as sklearn.linear_model.Ridge(), but got {self.regressor!r}."
            )

    def train(self, design: Design, outputs: Floats, sketch: Regression | None = None) -> Trained:
        return self.sketch(design, outputs)

    def refit(self, design: Design, outputs: Floats, similar: Regression) -> Trained:
        fit = UserRegression.fit(self.regressor, design.inputs, outputs, similar.variance)
        return Trained(fit, outputs[:0], outputs[:0])

    def sketch(self, design: Design, outputs: Floats) -> Trained:
        inputs, folds, ones = design.inputs, assign_folds(design.groups), np.ones(outputs.shape[1])
        mean, shape = np.empty((2, *outputs.shape))
        for fold in progress(np.unique(folds), "Cross-validating"):
            out = folds == fold
            part = UserRegression.fit(self.regressor, inputs[~out], outputs[~out], ones)
            mean[out], shape[out] = part.moments(inputs[out])
        variance = np.mean((outputs - mean) ** 2 / shape, axis=0).clip(_LEAST_VARIANCE)
        whole = UserRegression.fit(self.regressor, inputs, outputs, variance)
        return Trained(whole, outputs - mean, shape * variance)


def _predict(regressor: Any, inputs: Floats) -> tuple[Floats, Floats]:
    """The mean, and the sd or else ones."""
    if "return_std" in signature(regressor.predict).parameters:
        parts = regressor.predict(inputs, return_std=True)
    else:
        parts = regressor.predict(inputs), np.ones(len(inputs))
    mean, sd = (np.asarray(part, float).ravel() for part in parts)
    if not (len(mean) == len(sd) == len(inputs) and np.isfinite(mean + sd).all()):
        raise ValueError(
            f"Expected {type(regressor).__name__}.predict to give one finite number for each of "
            f"{len(inputs):,} points, but it gave {len(mean):,}, of which "
            f"{np.isfinite(mean).sum():,} are finite."
        )
    return mean, sd
