"""Seeds for the runs of a stochastic simulator."""

import numpy as np
import pandas as pd

SEED = "seed"
SEEDS = 2**31 - 1
"""Seeds are positive and below this, which every language's generator accepts."""


def with_seeds(design: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return the design with a column of distinct seeds, unless a parameter has that name."""
    if SEED in design:
        return design
    return design.assign(**{SEED: 1 + rng.choice(SEEDS - 1, len(design), replace=False)})
