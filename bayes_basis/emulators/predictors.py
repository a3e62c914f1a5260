"""Fitted maps from inputs to coefficients, whatever regressor made them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.basis import Misfit


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    """Means and variances of q independent coefficients, at inputs of shape (points, d).

    Attributes
    ----------
    variance : (q,)
        The factor on each coefficient's variance.
    """

    variance: Floats

    @abstractmethod
    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Mean and variance, both (points, q)."""

    @abstractmethod
    def covariance(self, inputs: Floats, weights: Floats | None = None) -> Floats:
        """Between the points, (q, points, points), or the sum of those with these `weights`."""

    def means(self, inputs: Floats) -> Floats:
        return self.moments(inputs)[0]

    def quadratic(
        self, misfit: Misfit, order: Ints, inputs: Floats, stop: float, added: Floats | float = 0.0
    ) -> Floats:
        """I(x) − R for a misfit to the coefficients in this `order`; a lower bound past `stop`.

        Each variance is first raised by `added`.
        """
        mean, variance = self.moments(inputs)
        return misfit.terms(mean[:, order], (variance + added)[:, order])[0]

    def gradients(self, inputs: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The `moments`, then their gradients, both (points, q, d). It needs `has_gradients`."""
        raise TypeError(f"{type(self).__name__} has no gradients.")

    def covariance_gradients(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The `covariance`, and its gradient (q, points, points, d) as all points move together.

        The gradient holds for the inputs on which the points agree. It needs `has_gradients`.
        """
        raise TypeError(f"{type(self).__name__} has no gradients.")

    def joint_moments(self, inputs: Floats) -> tuple[Floats, Floats] | None:
        """The mean and the full covariance, if the coefficients are in fact correlated.

        `inputs` are (points, experiments, d), and the experiments' coefficients lie end to end.
        """
        return None

    def learnable(self) -> Predictor:
        """The same means, with only the variance that more runs would remove."""
        return self

    def noise(self) -> Floats:
        """The part of each variance that is the simulator's own noise, as far as that is known."""
        return np.zeros(len(self.variance))

    def scaled(self, factors: Floats) -> Self:
        return replace(self, variance=self.variance * factors)

    @property
    def has_gradients(self) -> bool:
        return False

    @property
    def failed(self) -> Bools:
        """Which coefficients could not be fitted, and have a constant variance."""
        return np.zeros(len(self.variance), bool)


class Regression(Predictor):
    """A predictor that cross-validation can take apart."""

    @abstractmethod
    def slopes(self, inputs: Floats) -> Floats:
        """Of the means, (points, q, d)."""

    @abstractmethod
    def take(self, columns: Ints) -> Self:
        """The regression of these coefficients."""


class Design(NamedTuple):
    """The runs' inputs, the groups that are left out together, and how much each run matters.

    Where there are too many runs to use them all, those with the least `turns` come first.
    """

    inputs: Floats
    groups: Ints
    weights: Floats
    turns: Floats | None = None

    def take(self, runs: Ints) -> Design:
        turns = None if self.turns is None else self.turns[runs]
        return Design(self.inputs[runs], self.groups[runs], self.weights[runs], turns)


class Trained(NamedTuple):
    """A predictor, and the error of each run, (n, q), when its group is left out."""

    predictor: Regression
    errors: Floats
    error_variances: Floats


class Trainer(Protocol):
    """What `fit_emulator` needs of a regression method. Each call fits the columns of `outputs`."""

    @property
    def at_once(self) -> int | None:
        """How many columns to `sketch` at a time, or None if more cost nothing."""

    def sketch(self, design: Design, outputs: Floats) -> Trained:
        """A fit that is good enough to choose the basis by."""

    def train(self, design: Design, outputs: Floats, sketch: Regression | None = None) -> Trained:
        """The final fit, which may start from a `sketch` of other axes."""

    def refit(self, design: Design, outputs: Floats, similar: Regression) -> Trained:
        """A fit to most of the runs of a `similar` one. Its errors may have no rows."""


@dataclass(frozen=True, eq=False)
class Widened(Predictor):
    """A predictor with a variance `added` to each coefficient, before the factor `variance`.

    Points share the added variance, so that it cannot average out between experiments.
    """

    predictor: Predictor
    added: Floats

    @property
    def has_gradients(self) -> bool:
        return self.predictor.has_gradients

    @property
    def failed(self) -> Bools:
        return self.predictor.failed

    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        mean, variance = self.predictor.moments(inputs)
        return mean, (variance + self.added) * self.variance

    def means(self, inputs: Floats) -> Floats:
        return self.predictor.means(inputs)

    def covariance(self, inputs: Floats, weights: Floats | None = None) -> Floats:
        if weights is None:
            covariance = self.predictor.covariance(inputs) + self.added[:, None, None]
            return covariance * self.variance[:, None, None]
        weights = weights * self.variance
        return self.predictor.covariance(inputs, weights) + weights @ self.added

    def quadratic(
        self, misfit: Misfit, order: Ints, inputs: Floats, stop: float, added: Floats | float = 0.0
    ) -> Floats:
        misfit = misfit._replace(variance_factors=misfit.variance_factors * self.variance[order])
        added = self.added + added / self.variance
        return self.predictor.quadratic(misfit, order, inputs, stop, added)

    def gradients(self, inputs: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        mean, variance, of_mean, of_variance = self.predictor.gradients(inputs)
        factor = self.variance
        return mean, (variance + self.added) * factor, of_mean, of_variance * factor[:, None]

    def covariance_gradients(self, inputs: Floats) -> tuple[Floats, Floats]:
        covariance, gradient = self.predictor.covariance_gradients(inputs)
        factor = self.variance[:, None, None]
        return (covariance + self.added[:, None, None]) * factor, gradient * factor[..., None]

    def joint_moments(self, inputs: Floats) -> tuple[Floats, Floats] | None:
        if (joint := self.predictor.joint_moments(inputs)) is None:
            return None
        count, roots = inputs.shape[1], np.tile(np.sqrt(self.variance), inputs.shape[1])
        added = np.kron(np.ones((count, count)), np.diag(self.added))
        return joint[0], (joint[1] + added) * np.outer(roots, roots)

    def learnable(self) -> Predictor:
        return replace(self, predictor=self.predictor.learnable())

    def noise(self) -> Floats:
        return self.predictor.noise() * self.variance
