"""Space-filling designs for the first wave."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numba import njit

from bayes_basis._compiled import compiled
from bayes_basis._messages import check_count
from bayes_basis._progress import activity
from bayes_basis._types import Floats, Ints, Seed
from bayes_basis.parameters.constraints import LinearConstraint
from bayes_basis.parameters.gaps import Runs, fill_gaps
from bayes_basis.parameters.parsing import Priors
from bayes_basis.parameters.seeds import with_seeds
from bayes_basis.parameters.space import ParameterSpace

MAX_RUNS = 20_000
"""Beyond this, a simulator is cheap enough to be sampled without an emulator."""

_END = 0.001  # the prior mass beyond the outermost run: a simulator may fail at the very end


def check_run_count(n_runs: int) -> None:
    """Refuse more than `MAX_RUNS` runs."""
    if n_runs > MAX_RUNS:
        raise ValueError(
            f"Expected at most {MAX_RUNS:,} runs, got {n_runs:,}. Use a subset "
            "now, and spend other runs on a later wave."
        )


@activity("Designing")
def design(
    priors: Priors,
    n: int,
    *,
    constraints: Sequence[LinearConstraint] = (),
    existing: Runs | None = None,
    replicates: int | None = None,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """Return `n` runs that fill the priors: a Latin hypercube in their quantiles.

    Each parameter has one run in each of `n` slices of equal prior mass, and its outermost runs
    lie within 0.1% of its ends. One run is at the centre. The rest stay apart in every subset of
    the parameters, so the design still fills the space if some turn out not to matter.

    Parameters
    ----------
    priors
        As for `Ensemble`. Give controls a range or a `Choice` here too.
    n
        The number of runs. Ten for each parameter is a usual start.
    constraints
        Every run meets them. The design then follows the prior under them, and is no hypercube.
    existing
        An ensemble that has been run, perhaps under narrower priors or with fewer parameters. The
        new runs go where it is thinnest, and keep away from where its runs failed.
    replicates
        For a stochastic simulator, how many of the `n` runs to make at each point. A column
        ``seed`` then gives each run its own. One is enough, and tells the most of the mean.

    Examples
    --------
    >>> import bayes_basis as bb
    >>> design = bb.design({"rate": (0, 1), "scheme": bb.Choice(["wet", "dry"])}, 10, random_seed=0)
    >>> design.shape
    (10, 2)
    """
    space = ParameterSpace.from_priors(priors, constraints=constraints)
    if not isinstance(n, int | np.integer) or n < 2:
        raise ValueError(f"Expected a whole number of runs, at least 2, got {n!r}.")
    check_run_count(n)
    rng = np.random.default_rng(random_seed)
    if replicates is not None:
        check_count("replicates", replicates)
        options: dict[str, Any] = {"constraints": constraints, "existing": existing}
        points = design(priors, max(-(-n // replicates), 2), **options, random_seed=rng)
        runs = points.iloc[np.arange(n) % len(points)].reset_index(drop=True)
        return with_seeds(runs, rng).rename_axis("run")
    if space.constraints or existing is not None:
        values = fill_gaps(space, n, existing, rng)
    else:
        values = space.from_unit(_hypercube(n, len(space.names), rng))
    return space.frame(values).rename_axis("run")


def _hypercube(n: int, d: int, rng: np.random.Generator) -> Floats:
    """Lower Σ 1 / Π (gap in each column)² over pairs of runs, by swapping entries within columns.

    That is the maximum projection criterion (Joseph, Gul and Ba 2015). Gaps are measured around
    a circle, since plain distances push every run onto a shell and leave the centre empty. A swap
    keeps the hypercube Latin and moves only two points, so it is judged in O(n d).
    """
    others = np.delete(np.arange(n, dtype=float), n // 2)
    ranks = np.column_stack([np.full(d, n // 2), rng.permuted(np.tile(others, (d, 1)), axis=1)])
    if d > 1 and n > 3:
        _swap(ranks, rng.integers([1, 1, 0], [n, n, d], size=(min(30 * n * d, 20_000), 3)))
    end = min(_END, 0.5 / n)
    return end + (1 - 2 * end) * rng.permutation(ranks.T) / (n - 1)


@compiled("reassoc", "contract")
def _swap(ranks: Floats, swaps: Ints) -> None:
    """Make each swap (i, j, column) that lowers the sum."""
    n = ranks.shape[1]
    products = np.empty((2, n))  # over the other columns, from points i and j
    for i, j, k in swaps:
        products[:] = 1.0
        for c in range(len(ranks)):
            if c != k:
                column, a, b = ranks[c], ranks[c, i], ranks[c, j]
                for m in range(n):
                    products[0, m] *= _gap(column[m], a, n)
                    products[1, m] *= _gap(column[m], b, n)
        products[:, i] = products[:, j] = 1.0  # Their own term does not change.
        column, a, b, rise = ranks[k], ranks[k, i], ranks[k, j], 0.0
        for m in range(n):
            change = 1 / _gap(column[m], b, n) - 1 / _gap(column[m], a, n)
            rise += change * (1 / products[0, m] - 1 / products[1, m])
        if rise < 0:
            ranks[k, i], ranks[k, j] = b, a


@njit(inline="always")
def _gap(a: float, b: float, n: int) -> float:
    """The squared distance between two ranks around a circle, scaled to be typically 1."""
    gap = max(min(abs(a - b), n - abs(a - b)), 1.0) * (2 * np.e / n)
    return gap * gap
