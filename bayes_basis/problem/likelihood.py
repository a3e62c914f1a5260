"""`Likelihood`: the one density that matching, searches and samplers all use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from bayes_basis._batches import batches, slices
from bayes_basis._threads import map_threads, thread_count
from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.emulators.predictors import Predictor
from bayes_basis.parameters import ParameterSpace
from bayes_basis.problem.condensing import condensed
from bayes_basis.problem.mixture import Mixture, Slopes

_TOGETHER = 48  # inputs in one covariance: with fewer, the calls cost more than the arithmetic
_THREAD_WORK = 2**15  # points × parameters × vectors, from which gradients gain from threads


class Errors(Protocol):
    """The misfits as a function of the errors that are learned, of which there may be none."""

    def at(self, errors: Floats) -> Mixture:
        """The misfits under these errors, (k,)."""

    def grouped(self, errors: Floats) -> Iterator[tuple[Ints, Mixture]]:
        """`at`, for (points, k): the positions of some of the points, and their misfits."""

    def with_slopes(self, errors: Floats) -> tuple[Mixture, Callable[[Slopes], Floats]]:
        """`at`, and the chain rule from derivatives by the misfits to those by the errors."""


@dataclass(frozen=True, eq=False)
class KnownErrors:
    """Errors with nothing to learn."""

    mixture: Mixture

    def at(self, errors: Floats) -> Mixture:
        return self.mixture

    def grouped(self, errors: Floats) -> Iterator[tuple[Ints, Mixture]]:
        yield np.arange(len(errors)), self.mixture

    def with_slopes(self, errors: Floats) -> tuple[Mixture, Callable[[Slopes], Floats]]:
        return self.mixture, lambda _: errors


@dataclass(frozen=True, eq=False)
class Likelihood:
    """log p(z | x, errors), normalised, of all the experiments together.

    Methods take `values`, (points, d), in the user's units, and `errors`, (points, k), in the order
    of `unknowns`. The density is zero where an error term is not a positive number.

    Attributes
    ----------
    unknowns
        The priors, or the variables of the user's model, that stand in the errors, by name.
    credible
        The node of a learned discrepancy that history matching allows for.
    """

    space: ParameterSpace
    predictor: Predictor
    controls: Floats
    unknowns: dict[str, Any]
    errors: Errors
    credible: int = 0

    @property
    def has_gradient(self) -> bool:
        """Whether `with_gradient` can be used."""
        return self.predictor.has_gradients

    def __call__(self, values: Floats, errors: Floats | None = None) -> Floats:
        parts = batches(len(values), len(self.predictor.variance) * len(self.controls) ** 2)
        if len(parts) > 1:  # covariances between many experiments would fill the memory
            return np.concatenate(
                [self(values[p], None if errors is None else errors[p]) for p in parts]
            )
        mean, variance = self.moments(values)
        result = np.full(len(values), -np.inf)
        for own, mixture in self._mixtures(len(values), errors):
            result[own] = mixture.log_density(mean[own], variance[own])
        return result

    def implausibility(self, values: Floats, errors: Floats | None = None) -> Floats:
        """I(x), under the `credible` node."""
        mean, variance = self.moments(values)
        result = np.full(len(values), np.inf)
        for own, mixture in self._mixtures(len(values), errors):
            quadratic = mixture.terms(mean[own], variance[own])[0]
            result[own] = (quadratic + mixture.reconstruction_errors)[:, self.credible]
        return result

    def with_gradient(
        self, values: Floats, errors: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """The log density, (points,), and its derivatives by `values` and by `errors`."""
        errors = np.empty((len(values), 0)) if errors is None else errors
        work = values.size * len(self.predictor.variance)
        if work < _THREAD_WORK or self.unknowns:  # Tables of learned errors grow as they are used.
            return self._with_gradient(values, errors)
        pieces = slices(len(values), -(-len(values) // thread_count()))
        found = map_threads(lambda own: self._with_gradient(values[own], errors[own]), pieces)
        result, by_values, by_errors = map(np.concatenate, zip(*found, strict=True))
        return result, by_values, by_errors

    def _with_gradient(self, values: Floats, errors: Floats) -> tuple[Floats, Floats, Floats]:
        (count, d), (which, stretch) = values.shape, self.space.input_slopes(values)
        result, by_inputs = np.full(count, -np.inf), np.zeros((count, d))
        by_errors = np.zeros(errors.shape)
        for p, (inputs, own) in enumerate(self._with_gradients(self._inputs(values))):
            if errors.size and not _positive(errors[p]):
                continue
            mean, variance, mean_slope, variance_slope = own
            if len(inputs) == 1:
                variance = variance[0]
            else:
                variance, variance_slope = self.predictor.covariance_gradients(inputs)
            mixture, chain = self.errors.with_slopes(errors[p])
            slopes, width = mixture.slopes(mean.ravel(), variance), inputs.shape[1]
            total = slopes.mean @ mean_slope.reshape(-1, width)
            total += slopes.variance.ravel() @ variance_slope.reshape(-1, width)
            result[p], by_inputs[p], by_errors[p] = slopes.value, total[which], chain(slopes)
        return result, by_inputs * stretch, by_errors

    def condensed(self, sample: Floats) -> Self:
        """With fewer nodes, and nearly the same posterior, of which this is a `sample`."""
        if not isinstance(self.errors, KnownErrors) or len(self.errors.mixture.bands) == 1:
            return self
        some = sample[
            batches(len(sample), len(self.predictor.variance) * len(self.controls) ** 2)[0]
        ]
        mixture = condensed(self.errors.mixture, *self.moments(some))
        return (
            self if mixture is self.errors.mixture else replace(self, errors=KnownErrors(mixture))
        )

    def moments(self, values: Floats, *, independent: bool = False) -> tuple[Floats, Floats]:
        """The mean and the variance of the coefficients, as a `Mixture` takes them."""
        inputs = self._inputs(values)
        flat = inputs.reshape(-1, inputs.shape[-1])
        shape = len(values), len(self.controls) * len(self.predictor.variance)
        if not independent and len(values) and (joint := self.predictor.joint_moments(inputs)):
            return joint
        if independent or len(self.controls) == 1 or not len(values):
            mean, variance = self.predictor.moments(flat)
            return mean.reshape(shape), variance.reshape(shape)
        pieces = slices(len(inputs), max(_TOGETHER // len(self.controls), 1))
        covariance = np.concatenate([self._covariances(inputs[piece]) for piece in pieces])
        return self.predictor.means(flat).reshape(shape), covariance

    def _covariances(self, inputs: Floats) -> Floats:
        """Between the experiments of each point, (points, q, experiments, experiments)."""
        count, experiments, width = inputs.shape
        whole = self.predictor.covariance(inputs.reshape(-1, width))
        blocks = whole.reshape(-1, count, experiments, count, experiments)
        return np.asarray(np.einsum("kpepf->pkef", blocks))

    def _with_gradients(self, inputs: Floats) -> Iterator[tuple[Floats, tuple[Floats, ...]]]:
        """Each point's inputs and the predictor's gradients there, which are taken in batches."""
        for batch in batches(len(inputs), 2 * inputs[:1].size * len(self.predictor.variance)):
            some = inputs[batch]
            parts = self.predictor.gradients(some.reshape(-1, some.shape[-1]))
            by_point = (part.reshape(*some.shape[:2], *part.shape[1:]) for part in parts)
            yield from zip(some, zip(*by_point, strict=True), strict=True)

    def _inputs(self, values: Floats) -> Floats:
        """The emulator's inputs, (points, experiments, d + controls)."""
        (count, d), (experiments, c) = values.shape, self.controls.shape
        both = np.empty((count, experiments, d + c))
        both[..., :d], both[..., d:] = values[:, None], self.controls
        return self.space.inputs(both)

    def _mixtures(self, count: int, errors: Floats | None) -> Iterator[tuple[Ints, Mixture]]:
        """Groups of the points whose errors are valid, and the misfits under those errors."""
        if errors is None and self.unknowns:
            raise ValueError(f"Expected values of the learned errors {list(self.unknowns)}.")
        errors = np.empty((count, 0)) if errors is None else errors
        valid = np.flatnonzero(_positive(errors))
        for own, mixture in self.errors.grouped(errors[valid]):
            yield valid[own], mixture


def _positive(errors: Floats) -> Bools:
    return np.asarray(((errors > 0) & (errors < np.inf)).all(axis=-1))
