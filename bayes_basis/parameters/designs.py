"""Space-filling designs for the first wave."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numba import njit

from bayes_basis._types import Floats, Ints, Seed
from bayes_basis.parameters.space import ParameterSpace

MAX_RUNS = 5_000
"""Exact Gaussian processes need memory that grows as n² and time that grows as n³."""


def check_run_count(n_runs: int) -> None:
    """Refuse more than `MAX_RUNS` runs."""
    if n_runs > MAX_RUNS:
        raise ValueError(
            f"Expected at most {MAX_RUNS:,} runs, got {n_runs:,}: fitting time grows as the cube "
            "of their number. Use a subset now, and spend other runs on a later wave."
        )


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
    _swap(ranks, rng.integers([n, n, d], size=(n_swaps, 3)))
    return (ranks.T + 0.5) / n


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _swap(ranks: Floats, swaps: Ints) -> None:
    """Make each swap (i, j, column) that lowers the sum."""
    n = ranks.shape[1]
    first, second = np.empty(n), np.empty(n)  # squared distances from points i and j
    for i, j, k in swaps:
        first[:], second[:] = 0.0, 0.0
        for column in ranks:
            a, b = column[i], column[j]
            for m in range(n):
                first[m] += (column[m] - a) ** 2
                second[m] += (column[m] - b) ** 2
        first[i] = first[j] = second[i] = second[j] = 1e30  # Their own distance does not change.
        a, b, rise = ranks[k, i], ranks[k, j], 0.0
        for m in range(n):
            change = (ranks[k, m] - b) ** 2 - (ranks[k, m] - a) ** 2
            rise += 1 / (first[m] + change) ** 8 - 1 / first[m] ** 8
            rise += 1 / (second[m] - change) ** 8 - 1 / second[m] ** 8
        if rise < 0:
            ranks[k, i], ranks[k, j] = b, a
