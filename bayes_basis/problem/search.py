"""The global search for the parameters that fit: tempering, from the prior and from the runs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bayes_basis._types import Floats
from bayes_basis.problem.domain import Domain
from bayes_basis.problem.mixture import Mixture
from bayes_basis.search.mixture import StudentMixture
from bayes_basis.search.moves import Proposal, move
from bayes_basis.search.populations import temper
from bayes_basis.search.spreading import Growth

type Moments = Callable[[Floats], tuple[Floats, Floats]]

_STEPS = 5  # of Gauss and Newton's method, which needs only to come close
_LENGTHS = np.array([0.0, 0.1, 0.3, 1.0])  # of each step, among which the best is taken
_NUDGE, _FURTHEST = 1e-3, 4.0  # normal scores: for derivatives, and beyond which no fit is sought
_THICK = 2e-3  # the strength at which a ridge is some twenty times as thick
_PATIENT = 3  # long moves in each round, and at each strength on the way back
_WIDER = 1.3  # than a Gaussian approximation, which is narrow where a ridge curves


class Found(NamedTuple):
    """Where a search went. Points are prior quantiles.

    Attributes
    ----------
    unit : (stages, points, d)
        The population at each stage. The last is a sample of the posterior.
    strengths : (stages,)
        What the covariance of the errors was divided by.
    sample
        Given a number of points, about that many from all the stages, as their coefficients' means
        and variances and the log weights that make them a sample of the prior.
    """

    unit: Floats
    strengths: Floats
    sample: Callable[[int], tuple[Floats, Floats, Floats]]


def search(
    moments: Moments,
    errors: Mixture,
    domain: Domain,
    runs: Floats,
    rng: np.random.Generator,
    moves: float,
    size: int,
) -> Found:
    """Temper a population to the posterior, given the coefficients' `moments` at parameter values.

    The errors start large and shrink to their true size, while the emulator's variance stays. A
    power of the likelihood would instead drift to wherever that variance is largest.

    A mode that the emulator knows well can be a tiny part of the domain. So half of the points
    start around the best fits that lie near the `runs`, and tempering corrects for that too.
    """
    start, log_start = _start(domain, _local_fits(moments, errors, domain, runs), size, rng)
    fitting = _Fitting(moments, errors, domain)

    def evaluate(unit: Floats) -> Floats:
        values = np.column_stack([np.zeros(len(unit)), fitting.evaluate(unit)])
        kept = ~np.isnan(values[:, 1])
        values[kept, 0] = log_start(unit[kept])
        return values

    def soften(values: Floats, strength: float) -> Floats:
        return fitting.log_density(values[:, 1:], strength) + (1 - strength) * values[:, 0]

    def sample(count: int) -> tuple[Floats, Floats, Floats]:
        values, log_weights = result.pooled(count)
        return *_halves(values[:, 1:]), log_weights

    result = temper(evaluate, start, rng, moves, soften)
    return Found(result.unit, result.strengths, sample)


def spread_along(
    moments: Moments, errors: Mixture, domain: Domain, fits: Floats, rng: np.random.Generator
) -> Floats:
    """A sample of the posterior from `fits` that may cover only the middle of a thin ridge.

    Points can hardly move along such a ridge. So it is thickened by larger errors until they have
    spread, and then it is thinned again.
    """
    fitting = _Fitting(moments, errors, Domain(domain.space, None))

    def evaluate(unit: Floats) -> Floats:
        return np.column_stack([domain.score(unit, _THICK**-0.5), fitting.evaluate(unit)])

    def at(values: Floats, strength: float) -> Floats:
        """The wall of the domain moves out too, as it may be no thicker than the ridge."""
        logs = fitting.log_density(values[:, 1:], strength)
        return np.where(values[:, 0] <= strength**-0.5, logs, -np.inf)

    values, growth = evaluate(fits), Growth(rounds=5)
    while not growth.has_ended(fits):
        fits, values = move(fits, values, evaluate, partial(at, strength=_THICK), rng, _PATIENT)
    found = temper(evaluate, fits, rng, _PATIENT, lambda x, share: at(x, _THICK ** (1 - share)))
    return np.asarray(found.unit[-1])


class _Fitting(NamedTuple):
    """The likelihood in two steps, of which only the second depends on the size of the errors."""

    moments: Moments
    errors: Mixture
    domain: Domain

    def evaluate(self, unit: Floats) -> Floats:
        """The coefficients' means and variances side by side, and NaN outside the domain."""
        kept = self.domain.allows(unit)
        values = np.full((len(unit), 2 * self.errors.targets.shape[1]), np.nan)
        values[kept] = np.hstack(self.moments(self.domain.space.from_unit(unit[kept])))
        return values

    def log_density(self, values: Floats, strength: float) -> Floats:
        kept, logs = ~np.isnan(values[:, 0]), np.full(len(values), -np.inf)
        logs[kept] = self.errors.log_density(*_halves(values[kept]), strength)
        return logs


def _halves(values: Floats) -> tuple[Floats, Floats]:
    mean, variance = np.hsplit(values, 2)
    return mean.copy(), variance.copy()


def _start(
    domain: Domain, proposal: Proposal | None, size: int, rng: np.random.Generator
) -> tuple[Floats, Callable[[Floats], Floats]]:
    """Points of the domain, and their log density there, which is 0 for the prior."""
    even = domain.population(size, rng)
    if proposal is None:
        return even, lambda unit: np.zeros(len(unit))
    close = proposal.draw(size // 2, rng)
    close = close[domain.allows(close)]
    shares = np.log([size - len(close), size // 2 * domain.rough_volume]) - np.log(size)

    def log_density(unit: Floats) -> Floats:
        return np.logaddexp(shares[0], shares[1] + proposal.log_density(unit))

    return rng.permutation(np.vstack([even[len(close) :], close])), log_density


def _local_fits(moments: Moments, errors: Mixture, domain: Domain, runs: Floats) -> Proposal | None:
    """Gaussian approximations to the posterior, around the best fit near each of the `runs`."""
    (count, d), loadings = runs.shape, errors.loadings[0]
    if not count:
        return None

    def residuals(scores: Floats) -> tuple[Floats, Floats]:
        """What is missed at (runs, points, d) scores, and its sd at each run's first point."""
        mean, variance = moments(domain.space.from_unit(ndtr(scores.reshape(-1, d))))
        variance = variance[:: scores.shape[1]] * errors.variance_factors
        missed = (errors.targets[0] - mean @ loadings.T).reshape(count, scores.shape[1], -1)
        return missed, np.sqrt(1 + variance @ loadings.T**2)[:, None]

    scores = home = ndtri(runs).clip(-_FURTHEST, _FURTHEST)
    for _ in range(_STEPS):
        missed, sd = residuals(scores[:, None] + _NUDGE * np.eye(d + 1, d, -1))
        slopes = (missed[:, :1] - missed[:, 1:]) / (_NUDGE * sd)
        covariance = np.linalg.inv(slopes @ slopes.mT * (1 + 1e-9 * np.eye(d)) + np.eye(d))
        pull = slopes @ (missed[:, :1] / sd).mT + (home - scores)[..., None]
        trials = scores[:, None] + _LENGTHS[:, None] * (covariance @ pull).mT
        trials = trials.clip(-_FURTHEST, _FURTHEST)
        costs = np.sum((residuals(trials)[0] / sd) ** 2, 2) + np.sum(
            (trials - home[:, None]) ** 2, 2
        )
        scores = trials[np.arange(count), costs.argmin(axis=1)]
    roots = np.linalg.cholesky((covariance + covariance.mT) / 2 * (1 + 1e-6 * np.eye(d)))
    return Proposal(StudentMixture(np.full(count, 1 / count), scores, _WIDER * roots))
