"""One set of observations as the samplers use it: a density of rows of arguments."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.inference.process import FieldProcess
from bayes_basis.inference.unknowns import Unknowns
from bayes_basis.matching import NROY
from bayes_basis.problem import Domain, Problem
from bayes_basis.problem.arguments import basis_emulator, check_arguments
from bayes_basis.problem.likelihood import Likelihood

MAX_JOINT = 2000  # experiments × vectors


@dataclass(frozen=True, eq=False, repr=False)
class ObservedFields:
    """A problem's likelihood. Its arguments are the parameters, then the distinct learned errors.

    Attributes
    ----------
    observations
        As the user gave them. In `problem`, priors stand in for variables of the user's model.
    sample
        Parameter values from the posterior. If given, the density is a cheaper one, under
        which no probability differs by more than 0.02.
    """

    problem: Problem
    observations: Observations
    sample: Floats | None = None

    @classmethod
    def of(
        cls,
        emulator: Emulator,
        observations: Observations,
        within: NROY | None,
        stand_in: Observations | None = None,
    ) -> Self:
        """Take the problem that a wave of `within` has set up, or else set it up in the same way.

        Raises
        ------
        TerminalCaseError, EmptyNROYError
            If the problem is new, and no parameter values can give the observations.
        """
        emulator = basis_emulator(emulator)
        check_arguments(emulator.ensemble, observations, within)
        count, stand_in = len(observations.experiments()), stand_in or observations
        if count * emulator.basis.n_vectors > MAX_JOINT:
            raise ValueError(
                f"{count} experiments on {emulator.basis.n_vectors} vectors pass the limit of "
                f"{MAX_JOINT:,} coefficients. Average the replicates, or lower `n_vectors`."
            )
        _ = Unknowns.of(stand_in).priors  # refuses those that allow negative values
        if not (problem := within and within.problem_of(emulator, observations)):
            # A number bounds the implausibility of that wave's own observations only.
            bound: Any = getattr(within and within.waves[-1], "bound", None)
            bound = bound if bound in ("field", "pragmatic", "coefficient") else "calibrated"
            rng = np.random.default_rng(0)
            problem = Problem.of(emulator, stand_in, within, bound=bound, random_seed=rng)
            problem.checked_rule(bound, Domain(problem.space, within), rng)
        return cls(problem, observations)

    @cached_property
    def unknowns(self) -> Unknowns:
        return Unknowns.of(self.observations)

    @cached_property
    def likelihood(self) -> Likelihood:
        exact = self.problem.likelihood
        return exact if self.sample is None else exact.condensed(self.sample)

    @cached_property
    def process(self) -> FieldProcess:
        return FieldProcess.of_problem(self.problem)

    @property
    def names(self) -> tuple[str, ...]:
        """Of the arguments."""
        return (*self.problem.space.names, *self.unknowns.sources)

    @property
    def has_gradient(self) -> bool:
        return self.likelihood.has_gradient

    def log_likelihood(self, rows: Floats) -> Floats:
        """log p(z | row), which is −∞ where the emulator cannot be evaluated."""
        result, sound = np.full(len(rows), -np.inf), self._sound(rows)
        if sound.any():
            result[sound] = self.likelihood(*self._split(rows[sound]))
        return result

    def with_gradient(self, rows: Floats) -> tuple[Floats, Floats]:
        """`log_likelihood` and its gradient."""
        result, slopes, sound = np.full(len(rows), -np.inf), np.zeros(rows.shape), self._sound(rows)
        if sound.any():
            likelihood, spread = self.likelihood, np.eye(len(self.unknowns.sources))
            result[sound], by_values, by_errors = likelihood.with_gradient(
                *self._split(rows[sound])
            )
            slopes[sound] = np.hstack([by_values, by_errors @ spread[self._columns]])
        return result, slopes

    @cached_property
    def _columns(self) -> np.ndarray:
        return self.unknowns.columns(self.likelihood.unknowns)

    def _split(self, rows: Floats) -> tuple[Floats, Floats]:
        d = len(self.problem.space.names)
        return rows[:, :d], rows[:, d + self._columns]

    def _sound(self, rows: Floats) -> np.ndarray:
        space = self.problem.space
        logged = rows[:, np.flatnonzero(space.log[: len(space.names)])]
        return np.asarray(np.isfinite(rows).all(axis=1) & (logged > 0).all(axis=1))
