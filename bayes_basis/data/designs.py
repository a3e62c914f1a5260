"""Space-filling designs for the first wave."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_basis._types import Floats, Seed
from bayes_basis.data.runs import check_run_count
from bayes_basis.data.space import ParameterSpace


def design(priors: Mapping[str, Any], n: int, *, random_seed: Seed = None) -> pd.DataFrame:
    """Return `n` runs that fill the priors: a maximin Latin hypercube in their quantiles.

    Each parameter has one run in the middle of each of `n` slices of equal prior mass, and runs
    are kept far apart.

    Parameters
    ----------
    priors
        For each parameter, a pair (a uniform range) or ``pm.X.dist(...)``. Give controls a range
        here too.
    n
        The number of runs. Ten for each parameter is a usual start.
    """
    space = ParameterSpace.from_priors(priors)
    if not isinstance(n, int | np.integer) or n < 2:
        raise ValueError(f"Expected a whole number of runs, at least 2, got {n!r}.")
    check_run_count(n)
    cube = _maximin_hypercube(n, len(space.names), np.random.default_rng(random_seed))
    return space.frame(space.from_unit(cube)).rename_axis("run")


def _maximin_hypercube(n: int, d: int, rng: np.random.Generator) -> Floats:
    """Lower Morris and Mitchell's Σ distance⁻¹⁶ by swapping entries within columns.

    A swap keeps the hypercube Latin and moves only two points, so it is judged in O(n d).
    """
    ranks = rng.permuted(np.tile(np.arange(n, dtype=float), (d, 1)), axis=1)
    n_swaps = min(30 * n * d, 20_000) if d > 1 else 0
    for i, j, k in rng.integers([n, n, d], size=(n_swaps, 3)):
        squared = ((ranks[:, None, :] - ranks[:, [i, j], None]) ** 2).sum(axis=0)
        squared[:, [i, j]] = np.inf  # The distance between the two does not change.
        change = (ranks[k] - ranks[k, j]) ** 2 - (ranks[k] - ranks[k, i]) ** 2
        if ((squared + np.array([change, -change])) ** -8).sum() < (squared**-8).sum():
            ranks[k, [i, j]] = ranks[k, [j, i]]
    return (ranks.T + 0.5) / n
