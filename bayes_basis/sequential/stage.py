"""One wave's emulator, space, posterior and check, each worked out when it is first needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._display import count, percent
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
    before: "Stage | None"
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
        return settling.error_ratio(self.before.problem, self.fresh.select(inside))

    @cached_property
    def shift(self) -> float:
        """Until there is an `error_ratio`, the emulator is taken at its word."""
        problem, rng = self.problem, self.records.rng(self.number, "check")
        draws = self._draws.sample(min(settling.N_POINTS, len(self._draws)), random_state=rng)
        errors = self._draws[list(problem.likelihood.unknowns)].median().to_numpy(float)
        values = problem.space.values(draws, controls=False)
        return settling.shift(problem, values, errors, np.nan_to_num(self.error_ratio, nan=1), rng)

    def is_settled(self, tolerance: float) -> bool:
        checked = not np.isnan(self.error_ratio) and self.posterior[1] is None
        return checked and self.shift <= tolerance

    def row(self) -> dict[str, float]:
        """Return this wave's row of the table. Widths are of the priors' quantiles."""
        space = self.nroy.space
        widths = np.sqrt(variance_left(space, space.values(self._draws, controls=False)))
        widths = widths if space.discrete.all() else widths[~space.discrete]
        return {
            "runs": self.n_runs,
            "unusable": self.n_runs - self.n_fresh,
            "total": self.emulator.ensemble.n_runs,
            "not_ruled_out": self.nroy.fraction,
            "width": float(np.exp(np.log(widths.clip(1e-300)).mean())),
            "error_ratio": self.error_ratio,
            "shift": self.shift,
        }

    def news(self) -> str:
        """Return a line of progress."""
        row = self.row()
        unusable = f" ({row['unusable']} of this wave's were unusable)" * bool(row["unusable"])
        return (
            f"Wave {self.number}: {count(int(row['total']), 'run')} so far{unusable}. Not ruled "
            f"out: {percent(row['not_ruled_out'])}. Posterior width: {percent(row['width'])} of "
            f"the prior's. Shift still to come: {self.shift:.2f}."
        )

    def verdict(self, tolerance: float) -> str:
        """Say what the check found."""
        if np.isnan(self.error_ratio):
            return "No fresh runs of the simulator have checked the posterior yet."
        move = "below" if self.shift <= tolerance else "above"
        return (
            f"On {count(self.n_fresh, 'fresh run')}, the emulator's errors were "
            f"{self.error_ratio:.2g} times the size that it had stated. Allowing for that, more "
            f"runs would shift the posterior's probabilities by about {self.shift:.2g}, which is "
            f"{move} the tolerance of {tolerance:g}."
        )

    @cached_property
    def _draws(self) -> pd.DataFrame:
        names = [*self.nroy.space.names, *self.observations.unknowns()]
        posterior = self.posterior[0]["posterior"].to_dataset()
        return pd.DataFrame({name: posterior[name].values.ravel() for name in names})
