"""Fitted maps from inputs to coefficients, whatever regressor made them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.basis import Misfit
from bayes_basis.emulators.kernel import Kernel, covariances_and_gradients, moments_and_gradients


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
    def covariance(self, inputs: Floats) -> Floats:
        """Between the points, (q, points, points)."""

    def means(self, inputs: Floats) -> Floats:
        return self.moments(inputs)[0]

    def quadratic(self, misfit: Misfit, order: Ints, inputs: Floats, stop: float) -> Floats:
        """I(x) − R for a misfit to the coefficients in this `order`; a lower bound past `stop`."""
        if self.kernel is not None:
            return self.kernel.quadratic(misfit, order, inputs, stop)
        mean, variance = self.moments(inputs)
        return misfit.terms(mean[:, order], variance[:, order])[0]

    def gradients(self, inputs: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The `moments`, then their gradients, both (points, q, d). It needs `has_gradients`."""
        parts = [moments_and_gradients(self.kernel, x) for x in np.ascontiguousarray(inputs)]
        return tuple(np.array(part) for part in zip(*parts, strict=True))

    def covariance_gradients(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The `covariance`, and its gradient (q, points, points, d) as all points move together."""
        return covariances_and_gradients(self.kernel, np.ascontiguousarray(inputs))

    @property
    def has_gradients(self) -> bool:
        return self.kernel is not None

    def scaled(self, factors: Floats) -> Self:
        return replace(self, variance=self.variance * factors)

    @property
    def kernel(self) -> Kernel | None:
        """The same predictions for compiled code, with gradients, if there is such a form."""
        return None

    @property
    def failed(self) -> Bools:
        """Which coefficients could not be fitted, and have a constant variance."""
        return np.zeros(len(self.variance), bool)


class Regression(Predictor):
    """A predictor that cross-validation can take apart and fit again."""

    @abstractmethod
    def slopes(self, inputs: Floats) -> Floats:
        """Of the means, (points, q, d)."""

    @abstractmethod
    def take(self, columns: Ints) -> Self:
        """The regression of these coefficients."""

    @abstractmethod
    def refit(self, inputs: Floats, outputs: Floats, groups: Ints) -> "Regression":
        """A fit to similar coefficients on most of the same runs, which may start from this one."""


class Trained(NamedTuple):
    """A predictor, and the error of each run, (n, q), when its group is left out."""

    predictor: Regression
    errors: Floats
    error_variances: Floats


class Trainer(Protocol):
    """What `fit_emulator` needs of a regression method."""

    def train(self, inputs: Floats, outputs: Floats, groups: Ints) -> Trained:
        """Fit each column of `outputs`. Runs of one group are left out together."""


@dataclass(frozen=True, eq=False)
class Widened(Predictor):
    """A predictor with a variance `added` to each coefficient, before the factor `variance`.

    Points share the added variance, so that it cannot average out between experiments.
    """

    predictor: Predictor
    added: Floats

    @cached_property
    def kernel(self) -> Kernel | None:
        if (kernel := self.predictor.kernel) is None:
            return None
        factor = self.variance
        return kernel._replace(variance=kernel.variance * factor, added=self.added * factor)

    @property
    def failed(self) -> Bools:
        return self.predictor.failed

    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        mean, variance = self.predictor.moments(inputs)
        return mean, (variance + self.added) * self.variance

    def covariance(self, inputs: Floats) -> Floats:
        covariance = self.predictor.covariance(inputs) + self.added[:, None, None]
        return covariance * self.variance[:, None, None]
