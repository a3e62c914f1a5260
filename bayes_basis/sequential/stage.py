"""One wave's emulator, space, posterior and check, each worked out when it is first needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_basis._display import count, percent
from bayes_basis._types import Floats
from bayes_basis.data import Ensemble, Observations
from bayes_basis.emulators import Emulator
from bayes_basis.inference import SamplingError, calibrate
from bayes_basis.matching import NROY
from bayes_basis.parameters.spread import variance_left
from bayes_basis.problem import Problem
from bayes_basis.sequential import settling
from bayes_basis.sequential.records import Records

LEAST_FRESH = 5
"""With fewer fresh runs, the size of the emulator's errors is not known to within a half."""


@dataclass(frozen=True, eq=False)
class Stage:
    """The state after wave `number`.

    Attributes
    ----------
    n_runs
        In this wave's design.
    fresh
        Those of them that are usable, if any are.
    before
        The previous wave's state, if there was one.
    """

    number: int
    n_runs: int
    fresh: Ensemble | None
    emulator: Emulator
    observations: Observations
    nroy: NROY
    before: Stage | None
    records: Records

    @property
    def n_fresh(self) -> int:
        return self.fresh.n_runs if self.fresh else 0

    @cached_property
    def problem(self) -> Problem:
        """The one that `calibrate` samples."""
        matched = self.nroy.problem_of(self.emulator, self.observations)
        return matched or Problem.of(self.emulator, self.observations, self.nroy)

    @cached_property
    def posterior(self) -> tuple[xr.DataTree, SamplingError | None]:
        """The draws, and what is wrong with them. The next wave's runs may well mend that."""
        rng, observations = self.records.rng(self.number, "sample"), self.observations
        try:
            return calibrate(self.emulator, observations, self.nroy, random_seed=rng), None
        except SamplingError as error:
            return error.idata, error

    @cached_property
    def error_ratio(self) -> float:
        """NaN if too few runs test the previous emulator where it matters, inside its space."""
        if self.before is None or self.fresh is None:
            return np.nan
        if (inside := self.before.nroy.contains(self.fresh.design)).sum() < LEAST_FRESH:
            return np.nan
        fresh = self.fresh.select(inside)
        return settling.error_ratio(self.before.problem, fresh, self.before._errors)

    @cached_property
    def shift(self) -> float:
        """How far the previous posterior was from the exact one, as the fresh runs show it.

        It is no less than they have moved it, so a refit that went wrong is not passed unseen.
        """
        if self.before is None or np.isnan(self.error_ratio):
            return np.nan
        moved = settling.movement(self.before._values, self._values)
        return max(self.before._expected_shift(self.error_ratio), moved)

    def is_settled(self, tolerance: float) -> bool:
        return self.shift <= tolerance and self.posterior[1] is None

    def may_settle(self, tolerance: float) -> bool:
        """Guess whether the next wave will pass this posterior, if the emulator is honest."""
        return self._expected_shift(np.fmin(self.error_ratio, 1)) <= tolerance

    def row(self) -> dict[str, float]:
        """Return this wave's row of the table. Widths are of the priors' quantiles."""
        space = self.nroy.space
        widths = np.sqrt(variance_left(space, self._values))
        widths = widths if space.discrete.all() else widths[~space.discrete]
        return {
            "runs": self.n_runs,
            "unusable": self.n_runs - self.n_fresh,
            "total": self.emulator.ensemble.n_runs,
            "not_ruled_out": self.nroy.region.rough_volume,
            "width": float(np.exp(np.log(widths.clip(1e-300)).mean())),
            "error_ratio": self.error_ratio,
            "shift": self.shift,
        }

    def news(self) -> str:
        """Return a line of progress."""
        row = self.row()
        unusable = f" ({row['unusable']} of this wave's were unusable)" * bool(row["unusable"])
        shift = "" if np.isnan(self.shift) else f" Shift: {self.shift:.2f}."
        return (
            f"Wave {self.number}: {count(int(row['total']), 'run')} so far{unusable}. Not ruled "
            f"out: {percent(row['not_ruled_out'])}. Posterior width: {percent(row['width'])} of "
            f"the prior's.{shift}"
        )

    def verdict(self, tolerance: float) -> str:
        """Say what the check found."""
        if np.isnan(self.shift):
            return "Too few fresh runs of the simulator lie near the posterior to check it."
        size = f"about {self.shift:.2g}" if self.shift >= 0.01 else "under 0.01"
        side = "within" if self.shift <= tolerance else "above"
        return (
            f"The last {count(self.n_fresh, 'run')} of the simulator showed that the posterior's "
            f"probabilities were off by {size}, which is {side} the tolerance of "
            f"{tolerance:g}. The result includes those runs too."
        )

    def _expected_shift(self, scale: float) -> float:
        rng = self.records.rng(self.number, "check")
        values = rng.permutation(self._values)[: settling.N_POINTS]
        return settling.shift(self.problem, values, self._errors, scale, rng)

    @cached_property
    def _values(self) -> Floats:
        """The draws of the parameters."""
        space, draws = self.nroy.space, self.posterior[0]["posterior"].to_dataset()
        return space.values({x: draws[x].values.ravel() for x in space.names}, controls=False)

    @cached_property
    def _errors(self) -> Floats:
        """The posterior median of each error term that is learned."""
        draws = self.posterior[0]["posterior"].to_dataset()
        return np.array([np.median(draws[name]) for name in self.problem.likelihood.unknowns])
