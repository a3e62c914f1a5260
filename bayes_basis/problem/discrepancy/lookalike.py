"""How much the emulator's own misses look like a discrepancy.

A new run has a part that no combination of the others gives. If that part is like noise, a smooth
bias stands out from it. If it is a ring where a margin has moved, it has the look of a bias itself,
and only something larger is evidence against the simulator. Where no run is missed, as in a desert
that is bare in all of them, a residual is evidence in full.
"""

from collections.abc import Iterable

import numpy as np

from bayes_basis._linalg import svd
from bayes_basis._types import Floats
from bayes_basis.problem.experiment import Experiment

_WORSE = 0.9  # the quantile of the runs' misses that is allowed for, as z is often at their edge
_MARGIN = 2.0  # on that, as the evidence picks whichever of many forms suits the miss best


def lookalike_variance(experiment: Experiment, gram: Floats, roots: Iterable[Floats]) -> float:
    """The variance over W that runs have outside the others' span, along a discrepancy's patterns.

    `gram` is that of `Products`, and each of the `roots` gives the features' weights under a form.
    """
    emulator, r = experiment.emulator, len(experiment.geometry.observed)
    misses = left_out_misses(experiment.geometry.rows[: emulator.ensemble.n_runs])
    inside, whole, largest = gram[r + 1 :, :r], gram[r + 1 :, r + 1 :], 0.0
    for root in roots:
        along = root.T @ inside
        if (room := np.sum(root * (whole @ root)) - np.sum(along**2)) > 0:
            squares = np.sum((misses @ along.T) ** 2, axis=1) / room
            squares = np.minimum(squares, np.sum(misses**2, axis=1))
            worse = np.quantile(squares, _WORSE, weights=emulator.nearness, method="inverted_cdf")
            largest = max(largest, float(worse))
    return _MARGIN * largest


def spread_by_cell(experiment: Experiment, by_cell: Floats) -> Floats:
    """A variance for each observation, in proportion to `by_cell` at the cells that it sees.

    On average it equals the variance of the observation's error.
    """
    shares = experiment.alignment.operator.power(2) @ by_cell + 1e-300
    return np.asarray(shares / np.mean(shares / experiment.alignment.sd() ** 2))


def remainder_by_cell(experiment: Experiment) -> Floats:
    """The variance, at each cell of a run, of what the basis leaves of the runs near z."""
    span, subspace = experiment.emulator.basis.span, experiment.emulator.basis.subspace
    return span.cellwise(lambda fields: np.sum(subspace.near_root(fields) ** 2, axis=0))


def left_out_misses(rows: Floats) -> Floats:
    """What each row has outside the others' affine span, less any directions within the error.

    It is the residual of a ridge regression on the other rows, with a penalty of 1.
    """
    left, sizes, right = svd(rows - rows.mean(axis=0))
    left, kept = left * (sizes > 1e-11 * sizes[0]), 1 / (1 + sizes**2)
    unseen = (1 - 1 / len(rows) - np.sum(left**2, axis=1)).clip(1e-300)
    return np.asarray((left * sizes * kept) @ right / (left**2 @ kept + unseen)[:, None])
