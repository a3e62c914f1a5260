"""Rules: from parameter values to scores that keep them or rule them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Misfit
from bayes_basis.basis.theorem import build_misfit, triangularise
from bayes_basis.emulators.predictors import Predictor
from bayes_basis.parameters import ParameterSpace


@runtime_checkable
class Rule(Protocol):
    """Keeps some parameter values and rules out the rest. An NROY space is a tuple of rules."""

    @property
    def names(self) -> Sequence[str]:
        """The parameters that the rule reads."""

    def score(self, values: Floats, stop: float = np.inf, /) -> Floats:
        """A score for each row of `values`, whose columns are `names` in the user's units.

        A point is kept if its score is at most 1. Scores should grow with the distance from what
        is kept, as searches follow them. Any score above `stop` may be given as a smaller one
        that is still above `stop`.
        """


def reorder(values: Floats, source: Sequence[str], target: Sequence[str]) -> Floats:
    """The columns `target` of `values`, as waves may list their parameters differently."""
    if tuple(source) == tuple(target):
        return values
    return values[:, [source.index(name) for name in target]]


class Tolerance(NamedTuple):
    """One experiment under one value of the errors: I(x) − R must be at most `threshold`."""

    misfit: Misfit
    threshold: float


@dataclass(frozen=True, eq=False)
class FieldRule:
    """The rule of the full-field implausibility, by Theorem 1.

    Attributes
    ----------
    controls : (experiments, controls)
    tolerances
        For each experiment, one for each credible value of the errors. A point is kept if, in
        every experiment, it meets one of them. Usually there is one in all.
    order : (q,)
        The coefficients, with those that rule out the most first.
    """

    space: ParameterSpace
    predictor: Predictor
    controls: Floats
    tolerances: tuple[tuple[Tolerance, ...], ...]
    order: Ints

    @property
    def names(self) -> tuple[str, ...]:
        return self.space.names

    @property
    def threshold(self) -> float:
        """The largest `implausibility` that is kept."""
        misfit, threshold = self.tolerances[0][0]
        return misfit.reconstruction_error + threshold

    def implausibility(self, values: Floats) -> Floats:
        """I(x). With several tolerances, the one that decides is put on the scale of the first."""
        misfit, threshold = self.tolerances[0][0]
        return misfit.reconstruction_error + threshold * self.score(values)

    def score(self, values: Floats, stop: float = np.inf) -> Floats:
        scores: Floats = self.experiment_score(0, values, stop)
        for e in range(1, len(self.tolerances)):
            live = scores <= stop
            scores[live] = np.maximum(scores[live], self.experiment_score(e, values[live], stop))
        return scores

    def experiment_score(self, e: int, values: Floats, stop: float = np.inf) -> Floats:
        """`score`, for experiment `e` alone."""
        inputs, (first, *others) = self.space.inputs(values, self.controls[e]), self.tolerances[e]
        if others:
            moments = self.predictor.moments(inputs)
            return np.array([m.terms(*moments)[0] / t for m, t in (first, *others)]).min(axis=0)
        stop *= first.threshold
        return (
            self.predictor.quadratic(self._ordered[e], self.order, inputs, stop) / first.threshold
        )

    @cached_property
    def _ordered(self) -> list[Misfit]:
        """Each experiment's first misfit, to the coefficients in their `order`."""
        return [
            build_misfit(*triangularise(m.loadings.T[self.order]), m.target, 0.0)._replace(
                variance_factors=m.variance_factors[self.order]
            )
            for (m, _), *_ in self.tolerances
        ]


def screening_order(tolerance: Tolerance, scores: Floats, variance: Floats) -> Ints:
    """The coefficients by how many runs they rule out, given the runs' `scores`."""
    misfit, inverse = tolerance.misfit, np.linalg.pinv(tolerance.misfit.loadings)
    variance = variance * misfit.variance_factors + np.sum(inverse**2, axis=1) + 1e-300
    terms = (scores - inverse @ misfit.target) ** 2 / variance
    return np.argsort(-np.minimum(terms, tolerance.threshold).mean(axis=0), kind="stable")
