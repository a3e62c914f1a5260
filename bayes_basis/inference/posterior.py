"""The posterior of one set of observations, in the normal scores of the priors' quantiles."""

from copy import copy
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from bayes_basis._types import Floats
from bayes_basis.inference.observed import ObservedFields
from bayes_basis.inference.samplers import Chains, Target
from bayes_basis.inference.strata import are_apart, by_level
from bayes_basis.matching import NROY
from bayes_basis.parameters.levels import variable_names
from bayes_basis.parameters.space import EDGE
from bayes_basis.problem import Domain
from bayes_basis.problem.domain import POPULATION

_FEWEST_FITS = 0.25  # share of the search's points inside the wall, for it to have searched there
_STRATIFIED = 8192  # draws from the prior, which give each level its share to about 0.005
_REACH = 7.0  # a normal score near which quantiles are lost to rounding
_STEP = 1e-4  # for the slope of a quantile function


class Posterior(Target):
    """Every prior is a standard normal here, whatever its bounds, units or family."""

    def __init__(self, observed: ObservedFields, within: NROY | None) -> None:
        self.observed, self.space = observed, observed.problem.space
        self.domain, self.d = Domain(self.space, within), len(self.space.names)
        self.size, self.has_gradient = len(observed.names), observed.has_gradient
        self.has_gradient &= not self.space.discrete.any()
        self.names = (*variable_names(self.space), *observed.names[self.d :])

    def rows(self, points: Floats) -> Floats:
        """The parameters and errors at each point, in the user's units."""
        return self._from_unit(_unit(points))

    def variables(self, points: Floats) -> dict[str, np.ndarray]:
        return self._named(self.rows(points))

    def start(self, rng: np.random.Generator) -> tuple[Floats, bool]:
        points, searched = self._start(rng)
        if not self.space.discrete.any():
            return points, searched
        if searched and not are_apart(self.space, self._on_cube, _unit(points[:POPULATION]), rng):
            return points, True
        errors = rng.random((_STRATIFIED, self.size - self.d)).clip(EDGE)
        prior = np.hstack([self.domain.population(_STRATIFIED, rng), errors])
        return ndtri(by_level(self.space, self._on_cube, prior, 4 * POPULATION, rng)), True

    def _on_cube(self, unit: Floats) -> Floats:
        """The log likelihood, and −∞ outside the wall."""
        result, inside = np.full(len(unit), -np.inf), self.domain.allows(unit[:, : self.d])
        result[inside] = self.observed.log_likelihood(self._from_unit(unit[inside]))
        return result

    def _start(self, rng: np.random.Generator) -> tuple[Floats, bool]:
        fits = self.observed.problem.best_fits[:, : self.d]
        inside = fits[self.domain.allows(fits)] if len(fits) else fits
        if not (searched := len(inside) > _FEWEST_FITS * len(fits)):
            inside = np.vstack([inside, self.domain.population(POPULATION, rng)])
        return self._with_errors(rng.permutation(inside)[: 2 * POPULATION], rng), searched

    def spread(self, points: Floats, rng: np.random.Generator) -> Floats | None:
        fits = self.observed.problem.spread_along(_unit(points[:, : self.d]), self.domain, rng)
        return self._with_errors(fits, rng)

    def _with_errors(self, unit: Floats, rng: np.random.Generator) -> Floats:
        """Points from the parameters' quantiles, with any learned errors near their best fit."""
        scores = ndtri(unit.clip(EDGE, 1 - EDGE))
        if self.size == self.d:
            return scores
        return np.hstack([scores, self.observed.problem.fitted_errors.scores(len(scores), rng)])

    def log_density(self, points: Floats) -> Floats:
        return self.observed.log_likelihood(self.rows(points)) - 0.5 * np.sum(points**2, axis=1)

    def cheaper(self, points: Floats) -> Posterior:
        observed, other = replace(self.observed, sample=self.rows(points)[:, : self.d]), copy(self)
        other.observed = observed
        return self if observed.likelihood is self.observed.likelihood else other

    def with_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """The gradient treats each value as a function of its own score alone.

        That is exact for independent priors. Under joint ones, Hamiltonian moves stay valid.
        """
        rows = self.rows(points)
        values, slopes = self.observed.with_gradient(rows)
        slopes *= (self.rows(points + _STEP) - rows) / _STEP
        return values - 0.5 * np.sum(points**2, axis=1), slopes - points

    def score(self, points: Floats, stop: float = np.inf) -> Floats:
        return self.domain.score(_unit(points[:, : self.d]), stop)

    def doubts(self, points: Floats) -> list[str]:
        """Where draws lie further into a prior's tail than its quantiles can follow."""
        far = np.quantile(np.abs(points), 0.99, axis=0) > _REACH
        names = np.array(self.observed.names)[far].tolist()
        return [f"the data contradict the prior of {name!r} outright" for name in names]

    def prior(self, n: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Draws from the prior, restricted to the NROY space."""
        errors = rng.random((n, self.size - self.d)).clip(EDGE)
        rows = self._from_unit(np.hstack([self.domain.population(n, rng), errors]))
        return self._named(rows)

    def log_likelihood(self, chains: Chains) -> Floats:
        """log p(z | each draw), from the sampler's own densities if they are exact."""
        if chains.densities is None or chains.target is not self:
            return self.observed.log_likelihood(self.rows(chains.flat))
        return chains.densities.ravel() + 0.5 * np.sum(chains.flat**2, axis=1)

    def log_prior(self, points: Floats) -> dict[str, Floats]:
        """The log density of each prior, in the user's units and without the wall."""
        rows, variables = self.rows(points), dict(zip(self.observed.names, self.names, strict=True))
        terms = {variables[name]: each for name, each in self.space.log_priors(rows).items()}
        errors = zip(self.observed.unknowns.priors.items(), rows.T[self.d :], strict=True)
        return terms | {name: prior.log_density(values) for (name, prior), values in errors}

    def lost_to_failures(self, rng: np.random.Generator) -> float:
        """The share of the posterior that would lie where runs surely fail, if it were allowed."""
        unit = self.observed.problem.search(self.domain.with_failing(), rng, 3).unit[-1]
        return float(np.mean(~self.domain.allows(unit)))

    def _named(self, rows: Floats) -> dict[str, np.ndarray]:
        variables = dict(zip(self.names, rows.T, strict=True))
        whole = np.array(self.names[: self.d])[self.space.discrete].tolist()
        return variables | {name: variables[name].astype(np.int64) for name in whole}

    def _from_unit(self, unit: Floats) -> Floats:
        errors = self.observed.unknowns.quantiles(unit[:, self.d :])
        return np.hstack([self.space.from_unit(unit[:, : self.d]), errors])


def _unit(scores: Floats) -> Floats:
    return np.asarray(ndtr(scores).clip(EDGE, 1 - EDGE))
