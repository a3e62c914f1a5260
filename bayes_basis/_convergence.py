"""When draws can be trusted. The sampler and the report judge by this one rule."""

from typing import NamedTuple, Self

import numpy as np
from arviz_stats.base import array_stats

from bayes_basis._types import Floats

MAX_RHAT, MAX_DIVERGENT = 1.01, 0.005


class Convergence(NamedTuple):
    """The worst rank-normalised split R-hat and bulk ESS, and the share of steps that diverged."""

    rhat: float
    ess: float
    divergent: float

    @classmethod
    def of(cls, values: Floats, divergent: float = 0.0) -> Self:
        """From (chains, draws, quantities). A quantity that never moves has not converged."""
        half = values.shape[1] // 2
        if half < 2 or not np.ptp(values, axis=(0, 1)).all():
            return cls(np.inf, 0.0, divergent)
        # One chain is compared with itself, half against half.
        chains = values if len(values) > 1 else np.stack([values[0, :half], values[0, -half:]])
        rhat = np.nan_to_num(array_stats.rhat(chains, 0, 1), nan=np.inf).max()
        ess = np.nan_to_num(array_stats.ess(values, 0, 1)).min()
        return cls(float(rhat), float(ess), divergent)

    def faults(self, n_draws: int) -> list[str]:
        """What is wrong, for so many draws in all."""
        enough = min(400, n_draws / 5)
        checks = {
            f"R-hat is {self.rhat:.4f}, above {MAX_RHAT}": self.rhat > MAX_RHAT,
            f"the effective sample size is {self.ess:.0f}, under {enough:.0f}": self.ess < enough,
            f"{self.divergent:.2%} of steps diverged": self.divergent > MAX_DIVERGENT,
        }
        return [fault for fault, failed in checks.items() if failed]
