"""One emulator against one observed field, under one setting of the errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Literal, Self

import numpy as np
from scipy.stats import chi2

from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.basis import Geometry, Misfit
from bayes_basis.basis.theorem import build_misfit, triangularise
from bayes_basis.emulators import Emulator
from bayes_basis.matching.factors import ceilings, fit_factors
from bayes_basis.matching.yardstick import Yardstick
from bayes_basis.search.populations import Tempered, temper

type Bound = Literal["calibrated", "field", "pragmatic", "coefficient"] | float

_BOUNDS = ("calibrated", "field", "pragmatic", "coefficient")


@dataclass(frozen=True, eq=False)
class Match:
    """Theorem 1 as a function of parameter values, of shape (points, d) in the user's units.

    Attributes
    ----------
    setting
        The values of the control inputs, if there are any.
    limit
        The bound on I(x) − R.
    """

    emulator: Emulator
    setting: Floats
    misfit: Misfit
    limit: float = np.inf

    def inputs(self, values: Floats) -> Floats:
        return self.emulator.ensemble.space.inputs(values, self.setting)

    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        return self.emulator.cautious_kernel.moments(self.inputs(values))

    def quadratic(self, values: Floats, stop: float = np.inf) -> Floats:
        """I(x) − R, or a lower bound where that is above `stop`."""
        return self.emulator.cautious_kernel.quadratic(*self._by_merit, self.inputs(values), stop)

    @cached_property
    def _by_merit(self) -> tuple[Misfit, Ints]:
        """The misfit with the coefficients that rule out the most runs first, and their order."""
        emulator, misfit = self.emulator, self.misfit
        inverse = np.linalg.pinv(misfit.loadings)
        variance = (1 + emulator.caution) * emulator.mean_variance * misfit.inflation
        variance += np.sum(inverse**2, axis=1) + 1e-300
        terms = (emulator.basis.subspace.scores - inverse @ misfit.target) ** 2 / variance
        order = np.argsort(-np.minimum(terms, self.limit).mean(axis=0), kind="stable")
        turned = build_misfit(*triangularise(misfit.loadings.T[order]), misfit.target, 0.0)
        return turned._replace(inflation=misfit.inflation[order]), order

    def log_likelihood(self, values: Floats) -> Floats:
        return self.misfit.log_likelihood(*self.misfit.terms(*self.moments(values)))

    def search(
        self,
        start: Floats,
        allowed: Callable[[Floats], Bools],
        rng: np.random.Generator,
        moves: float = 1,
    ) -> Tempered:
        """Temper from `start`, a sample in the unit cube of the prior where it is `allowed`."""
        space = self.emulator.ensemble.space

        def log_likelihood(unit: Floats) -> Floats:
            kept = allowed(unit)
            result = np.full(len(unit), -np.inf)
            result[kept] = -0.5 * sum(self.misfit.terms(*self.moments(space.from_unit(unit[kept]))))
            return result

        return temper(log_likelihood, start, rng, moves)

    def inflated(self, search: Tempered) -> Self:
        """The match with its variance factors fitted."""
        if not self.emulator.robust:
            return self
        unit, log_weights = search.pooled()
        mean, variance = self.moments(self.emulator.ensemble.space.from_unit(unit))
        factors = fit_factors(
            self.misfit, mean, variance, log_weights, ceilings(self.emulator.skill)
        )
        return replace(self, misfit=self.misfit._replace(inflation=factors))

    def bounded(
        self,
        bound: Bound,
        risk: float,
        yardstick: Yardstick,
        geometry: Geometry,
        unit: Floats,
        *,
        later: bool = False,
    ) -> Self:
        """The match with its limit set. `unit` samples the space, for the least variance.

        A `later` wave's runs are often pooled, and those far from z would dilute the errors that
        matter.
        """
        coefficient = float(chi2.isf(risk, yardstick.rank))
        limit = total_bound(bound, risk, geometry) - self.misfit.reconstruction_error
        if bound == "calibrated":
            limit = yardstick.bound(risk, geometry if later else None)
        elif bound == "coefficient":
            limit = coefficient
        elif bound == "pragmatic":
            ensemble = self.emulator.ensemble
            values = np.vstack(
                [ensemble.space.from_unit(unit), ensemble.values[:, : unit.shape[1]]]
            )
            least = self.moments(values)[1].min(axis=0) * self.misfit.inflation
            spread = np.linalg.svd(self.misfit.loadings * np.sqrt(least), compute_uv=False)
            limit = max(limit / (1 + spread[yardstick.rank - 1] ** 2), coefficient)
        return replace(self, limit=float(limit))


def total_bound(bound: Bound, risk: float, geometry: Geometry) -> float:
    """T, for the bounds that test the whole of I(x) at once; otherwise infinity."""
    if bound in ("field", "pragmatic"):
        return float(chi2.isf(risk, geometry.size))
    return np.inf if isinstance(bound, str) else float(bound)


def overreach(bound: Bound, risk: float, yardstick: Yardstick, geometry: Geometry) -> float:
    """The reconstruction error over the most that `bound` allows: above 1 is terminal."""
    if bound == "calibrated":
        return yardstick.overreach(geometry)
    return yardstick.misfit(geometry).reconstruction_error / total_bound(bound, risk, geometry)


def check_bound(bound: object) -> None:
    number = isinstance(bound, Real) and not isinstance(bound, bool) and float(bound) > 0
    if not (number or (isinstance(bound, str) and bound in _BOUNDS)):
        raise ValueError(
            f"`bound` must be one of {', '.join(map(repr, _BOUNDS))} or a positive number, but "
            f"got {bound!r}."
        )
