"""Gaussian processes, fitted and blended, as the regression of a basis emulator."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayes_basis._batches import batches
from bayes_basis._threads import map_threads
from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.basis import Misfit
from bayes_basis.emulators.derivatives import (
    mean_slopes,
    moments_and_gradients,
    relative_covariance,
    term_variances,
)
from bayes_basis.emulators.kernel import Kernel
from bayes_basis.emulators.predictors import Regression
from bayes_basis.emulators.process import condition, constant_variance, unpack
from bayes_basis.emulators.warp import Warp


class Process(NamedTuple):
    """One correlation, and its part in the prediction of some coefficients.

    Attributes
    ----------
    columns
        The coefficients that it serves.
    shares, variance
        For each of those, its weight in the mean, and that weight times σ². A variance of 0
        leaves the variance to another process, and spares the n² operations that it would take.
    reach
        The variance, over σ², beyond which left-out runs no longer vouch for it.
    warp
        Of the inputs, if there is one.
    """

    hyperparameters: Floats
    columns: Ints
    shares: Floats
    variance: Floats
    reach: float = np.inf
    warp: Warp | None = None

    @classmethod
    def alone(cls, hyperparameters: Floats, column: int, variance: float) -> Process:
        """The only process of one coefficient, taken at its word however far it extrapolates."""
        return cls(hyperparameters, np.array([column]), np.ones(1), np.array([variance]))


@dataclass(frozen=True, eq=False)
class Processes(Regression):
    """Each column of `outputs` is a weighted mean of some `parts`.

    Attributes
    ----------
    variance_runs
        If given, the variance is that of a process which has seen only these runs.
    """

    inputs: Floats
    outputs: Floats
    parts: tuple[Process, ...]
    variance_runs: Ints | None = None

    @classmethod
    def of(cls, inputs: Floats, outputs: Floats, parts: list[Process]) -> Self:
        return cls(np.ones(outputs.shape[1]), inputs, outputs, tuple(parts))

    @property
    def has_gradients(self) -> bool:
        return True

    @property
    def failed(self) -> Bools:
        failed, constant = (
            np.ones(len(self.variance), bool),
            constant_variance(self.inputs.shape[1]),
        )
        for part in self.parts:
            failed[part.columns] &= np.array_equal(part.hyperparameters, constant)
        return failed

    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        return self.kernel.moments(inputs)

    def means(self, inputs: Floats) -> Floats:
        return self.kernel.means(inputs)

    def quadratic(
        self, misfit: Misfit, order: Ints, inputs: Floats, stop: float, added: Floats | float = 0.0
    ) -> Floats:
        kernel = self.kernel._replace(added=self.kernel.added + added)
        return kernel.quadratic(misfit, order, inputs, stop)

    def covariance(self, inputs: Floats, weights: Floats | None = None) -> Floats:
        table, points = term_variances(self.kernel), _plain(inputs)
        table = table[:, used := np.flatnonzero(table.any(axis=0))]
        parts = [relative_covariance(self.kernel, g, points)[0] for g in used.tolist()]
        return np.tensordot(table if weights is None else weights @ table, parts, 1)

    def covariance_gradients(self, inputs: Floats) -> tuple[Floats, Floats]:
        kernel, points, table = self.kernel, _plain(inputs), term_variances(self.kernel)
        table = table[:, used := np.flatnonzero(table.any(axis=0))]
        pairs = [relative_covariance(kernel, g, points, slopes=True) for g in used.tolist()]
        covariance, gradient = (np.tensordot(table, part, 1) for part in zip(*pairs, strict=True))
        return covariance, gradient

    def gradients(self, inputs: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        pieces = [moments_and_gradients(self.kernel, x) for x in self._batches(inputs)]
        parts = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
        mean, variance, of_mean, of_variance = parts
        return mean, variance, of_mean, of_variance

    def slopes(self, inputs: Floats) -> Floats:
        pieces = [mean_slopes(self.kernel, x) for x in self._batches(inputs)]
        return np.concatenate(pieces)

    def noise(self) -> Floats:
        return term_variances(self.kernel) @ self.kernel.nugget

    def take(self, columns: Ints) -> Self:
        parts = []
        for part in self.parts:
            new, old = np.nonzero(columns[:, None] == part.columns)
            if len(new):
                shares, variance = part.shares[old], part.variance[old]
                parts.append(part._replace(columns=new, shares=shares, variance=variance))
        return replace(
            self,
            variance=self.variance[columns],
            outputs=self.outputs[:, columns],
            parts=tuple(parts),
        )

    def solved(self, weights: list[Floats | None]) -> Self:
        """Take note of each part's weights on the features, where those are at hand."""
        vars(self)["_weights"] = weights
        return self

    @cached_property
    def _weights(self) -> list[Floats | None]:
        return [None] * len(self.parts)

    @cached_property
    def kernel(self) -> Kernel:
        """The arrays that compiled code reads."""
        (n, d), parts = self.inputs.shape, self.parts
        warps = [part.warp or Warp.none(self.inputs) for part in parts]
        size, settings = n + 1 + d, [unpack(part.hyperparameters, d) for part in parts]
        last = np.arange(n) if self.variance_runs is None else self.variance_runs
        m, order = len(last), np.r_[np.delete(np.arange(n), last), last, n:size]
        columns = np.concatenate([part.columns for part in parts], dtype=np.intp)
        first = np.cumsum([0, *(len(part.columns) for part in parts)])
        kernel = Kernel(
            warps=np.array([each.table for each in warps]),
            metric=np.array([each.metric for each in settings]),
            anchors=np.ones((len(parts), n, d + 2)),
            triangle=np.zeros((len(parts), m + 1 + d, m + 1 + d)),
            nugget=np.array([each.nugget for each in settings]),
            curvature=np.array([each.curvature for each in settings]),
            roughness=np.array([each.roughness for each in settings]),
            reach=np.array([part.reach for part in parts], float),
            first=first,
            columns=columns,
            weights=np.empty((first[-1], size)),
            variance=np.concatenate([part.variance for part in parts]) * self.variance[columns],
            added=np.zeros(len(self.variance)),
        )

        def fill(g: int) -> None:
            part, inputs, weights = parts[g], warps[g](self.inputs), self._weights[g]
            points = inputs[order[:n]] @ kernel.metric[g]
            kernel.anchors[g, :, :d], kernel.anchors[g, :, -1] = -2 * points, np.sum(points**2, 1)
            outputs, fit = self.outputs.T[part.columns].copy(), None
            if weights is None:
                fit = condition(part.hyperparameters, inputs, outputs)
                weights = np.hstack([fit.alpha, fit.beta])
            kernel.weights[first[g] : first[g + 1]] = weights[:, order] * part.shares[:, None]
            if not part.variance.any():
                return
            if fit is None or m < n:
                fit = condition(part.hyperparameters, inputs[last], np.zeros((1, m)))
            kernel.triangle[g, :m, :m] = fit.inverse
            kernel.triangle[g, m:, :m] = -fit.trend_rows
            kernel.triangle[g, m:, m:] = fit.trend_inverse

        map_threads(fill, range(len(parts)))
        return kernel

    def _batches(self, inputs: Floats) -> list[Floats]:
        """The inputs, in pieces whose features and their products stay in the cache."""
        points = _plain(inputs)
        return [points[part] for part in batches(len(points), self.outputs.size, 2**19)] or [points]


def _plain(inputs: Floats) -> Floats:
    """The one kind of array that the compiled code is built for."""
    return np.require(inputs, float, ["C", "W"])
