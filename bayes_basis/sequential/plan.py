"""How many runs each wave gets, and where they go."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_basis._messages import check_count
from bayes_basis.data import Ensemble
from bayes_basis.matching.nroy import MAX_DESIGN
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.designs import design
from bayes_basis.parameters.widening import same_prior, share_uncovered
from bayes_basis.sequential.stage import LEAST_FRESH, Stage

_FIRST = 5
"""Runs a parameter. A first wave need only show where to look; later runs are worth far more."""
_LATER = 3
"""Runs a parameter. Smaller waves save few runs, and each takes as long as its slowest run."""
_LEAST_FIRST, _LEAST_LATER = 20, 10  # for cross-validation, and for a check despite some failures


@dataclass(frozen=True)
class Plan:
    """The budget, for `n_inputs` parameters and controls. `settings` are the experiments'."""

    space: ParameterSpace
    settings: pd.DataFrame | None
    n_inputs: int
    given: Ensemble | None
    max_runs: int
    wave_size: int | None
    tolerance: float

    def __post_init__(self) -> None:
        check_count("max_runs", self.max_runs)
        if self.wave_size is not None:
            check_count("wave_size", self.wave_size)
            if not LEAST_FRESH <= self.wave_size <= MAX_DESIGN:
                raise ValueError(
                    f"Expected a `wave_size` from {LEAST_FRESH}, which can check an emulator, to "
                    f"{MAX_DESIGN:,}, got {self.wave_size}."
                )
        if not 0 < self.tolerance < 1:
            raise ValueError(f"Expected a `tolerance` between 0 and 1, got {self.tolerance!r}.")
        least = max(self.n_inputs + 3 - self.n_given, 0) + LEAST_FRESH
        if self.max_runs < least:
            raise ValueError(
                f"Expected `max_runs` of at least {least}, to fit an emulator and check it, got "
                f"{self.max_runs}. About {20 * self.n_inputs} is a usual budget here."
            )

    @property
    def n_given(self) -> int:
        """The runs that the user had before."""
        return self.given.n_runs if self.given else 0

    def first_size(self) -> int:
        """Fill the priors, unless the runs that were given do, and leave a third for later."""
        wanted = max(_FIRST * self.n_inputs, _LEAST_FIRST) - self.n_given
        if self.given and not same_prior(self.given.space, self.space):
            new = round((wanted + self.n_given) * share_uncovered(self.given.space, self.space))
            wanted = max(wanted, new, _LEAST_LATER)
        if wanted < LEAST_FRESH:
            return 0
        most = self.max_runs - max(self.max_runs // 3, LEAST_FRESH)
        size = min(max(wanted, self.wave_size or 0), max(most, self.n_inputs + 3 - self.n_given))
        return size if size >= 2 else 0

    def next_size(self, stage: Stage | None, n_spent: int) -> int:
        """A posterior that seems to have settled needs only enough runs to check it.

        With no `stage`, the first runs could not reach the observations, and are doubled.
        """
        each = _FIRST if stage is None else 1 if stage.may_settle(self.tolerance) else _LATER
        size = self.wave_size or min(max(each * self.n_inputs, _LEAST_LATER), MAX_DESIGN)
        left = self.max_runs - n_spent
        return size if left - size >= LEAST_FRESH else min(left, MAX_DESIGN)

    def design(
        self, stage: Stage | None, existing: Ensemble | None, size: int, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Return a wave's runs. Those that lack controls take each experiment's in turn."""
        if stage is None:
            space = self.space
            points = design(
                space.priors,
                max(size, 2),
                constraints=space.constraints,
                existing=existing,
                random_seed=rng,
            )[:size]
        else:
            # Any seeds are left out: each run's follows from its label, as in the first wave.
            points = stage.nroy.design(size, random_seed=rng)
            points = points[[name for name in points if name in stage.nroy.space.columns]]
        points = points.reset_index(drop=True)
        if self.settings is None or set(self.settings) <= set(points):
            return points
        turns = rng.permutation(np.resize(rng.permutation(len(self.settings)), size))
        return points.assign(**self.settings.iloc[turns].reset_index(drop=True))
