"""Gaussian processes of reduced rank, for many outputs that each have their own noise in each run.

Noisy runs fix far fewer degrees of freedom than there are runs, so a process is drawn on at most a
hundred knots. It is then a ridge regression, and every output can afford its own weights.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cho_factor, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from bayes_basis._types import Floats

_KNOTS = 100
_TREND = 10.0  # the prior sd of the level and of each slope, over that of the process
_LENGTHS = np.log([0.08, 20.0])  # as shares of an input's range
_SEARCHED = 6  # outputs, which are enough to fix the length scales that all share
_SEARCHED_SITES = 800  # and eight sites for each knot
_LENGTH_PRIOR = 1.5  # the sd of a log length scale about zero


@dataclass(frozen=True, eq=False)
class KnotFeatures:
    """Functions whose sum, with standard normal weights, is a Matérn 5/2 process and a trend."""

    knots: Floats
    lengths: Floats

    @classmethod
    def among(cls, inputs: Floats, lengths: Floats) -> Self:
        """With knots at some of `inputs`, each the furthest from those before it."""
        scaled, chosen = inputs / lengths, [int(np.square(inputs).sum(axis=1).argmin())]
        gaps = np.full(len(inputs), np.inf)
        while len(chosen) < min(_KNOTS, len(inputs)):
            gaps = np.minimum(gaps, np.square(scaled - scaled[chosen[-1]]).sum(axis=1))
            chosen.append(int(gaps.argmax()))
        return cls(inputs[chosen], lengths)

    def __call__(self, inputs: Floats) -> Floats:
        trend = _TREND * np.column_stack([np.ones(len(inputs)), inputs])
        return np.hstack([trend, self._correlation(inputs) @ self._whitening])

    def refined(self, inputs: Floats, working: Working, scales: Floats) -> Self:
        """With the length scales under which some of the outputs are most probable."""
        some = np.unique(np.linspace(0, len(scales) - 1, _SEARCHED).astype(int))
        sites = slice(None, None, -(-len(inputs) // _SEARCHED_SITES))
        working = Working(*(part[some, sites] for part in working))

        def loss(logs: Floats) -> float:
            rows = type(self)(self.knots, np.exp(logs[1:]))(inputs[sites])
            total = np.sum((logs[1:] / _LENGTH_PRIOR) ** 2)
            for response, weights, scale in zip(*working, scales[some], strict=True):
                scaled = rows * np.sqrt(weights * scale * np.exp(logs[0]))[:, None]
                root = cho_factor(scaled.T @ scaled + np.eye(rows.shape[1]), check_finite=False)[0]
                pull = solve_triangular(root, scaled.T @ (response * np.sqrt(weights)), "T")
                total += weights @ response**2 - pull @ pull + 2 * np.log(root.diagonal()).sum()
            return float(total / len(some))

        start, bounds = np.r_[0, np.log(self.lengths)], [(-8, 8), *[_LENGTHS] * len(self.lengths)]
        options = {"maxiter": 6, "eps": 1e-3, "ftol": 1e-4}
        best = minimize(loss, start, method="L-BFGS-B", bounds=bounds, options=options)
        return self.among(inputs, np.exp(best.x[1:]))

    def _correlation(self, inputs: Floats) -> Floats:
        distance = np.sqrt(5) * cdist(inputs / self.lengths, self.knots / self.lengths)
        return np.asarray((1 + distance + distance**2 / 3) * np.exp(-distance))

    @cached_property
    def _whitening(self) -> Floats:
        identity = np.eye(len(self.knots))
        root = np.linalg.cholesky(self._correlation(self.knots) + 1e-9 * identity)
        return np.asarray(solve_triangular(root, identity, lower=True).T)


class Working(NamedTuple):
    """What each output is regressed on at each site, and its precision: both (outputs, sites)."""

    response: Floats
    weights: Floats


class Ridge(NamedTuple):
    """The posterior of each output's weights on the features.

    Attributes
    ----------
    weights : (outputs, features)
    roots : (outputs, features, features)
        R, where their covariance is RᵀR.
    fitted, variance : (outputs, sites)
    scales : (outputs,)
        A better prior variance than the one that was given, by MacKay's update.
    """

    weights: Floats
    roots: Floats
    fitted: Floats
    variance: Floats
    scales: Floats

    @classmethod
    def of(cls, rows: Floats, working: Working, scales: Floats) -> Self:
        """Regress on the features `rows`, with a prior variance for each output."""
        identity, parts = np.eye(rows.shape[1]), []
        for response, precision, scale in zip(*working, scales, strict=True):
            scaled = rows * np.sqrt(precision)[:, None]
            gram = scaled.T @ scaled
            gram += identity * max(1 / scale, 1e-13 * gram.trace())
            root = solve_triangular(np.linalg.cholesky(gram), identity, lower=True)
            seen = rows @ root.T
            pull, variance = (precision * response) @ seen, np.square(seen).sum(axis=1)
            weights = pull @ root
            better = (weights @ weights + 1e-4) / (precision @ variance + 1e-12)
            parts.append((weights, root, seen @ pull, variance, better))
        return cls(*map(np.array, zip(*parts, strict=True)))

    def left_out(self, working: Working) -> tuple[Floats, Floats]:
        """`fitted` and `variance` at each site, had that site been left out."""
        kept = (1 - working.weights * self.variance).clip(1e-3)
        return working.response - (working.response - self.fitted) / kept, self.variance / kept
