"""Groups of runs that cross-validation must leave out together.

A run predicted from its replicate, or from the rest of its block in a one-at-a-time design, says
little about a new point. Runs are merged until a left-out run is about as far from the others as
a new point would be (after Milà et al. 2022, nearest-neighbour distance matching).
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, squareform

from bayes_basis._types import Floats, Ints
from bayes_basis.emulators.switches import input_sources, shuffled

N_FOLDS = 5
_CLOSE_ENOUGH, _QUANTILES = 0.8, (0.15, 0.5)  # of a new point's distance, at these quantiles
_LARGEST_MEAN_SIZE = 12
_SURROUNDING, _AS_FAR = 10, 2.0  # runs, and a ratio of squared distances that chance often gives
_FEWEST_GROUPS = 2 * N_FOLDS


def surround(inputs: Floats, rows: Floats, distances: Floats) -> bool:
    """Whether the runs that are nearest to z are about as far from each other as from z.

    Later waves gather runs like that. The truth is then no further from the runs than a run that
    is left out alone. `rows` are their whitened fields, at these squared `distances` from z.
    """
    nearest = np.argsort(distances)[: (count := min(_SURROUNDING, len(inputs) // 2))]
    apart, changed = (
        cdist(rows[nearest], rows, "sqeuclidean"),
        cdist(inputs[nearest], inputs, "hamming"),
    )
    apart[changed == 0] = np.inf
    neighbours = range(count), apart.argmin(axis=1)
    beyond_noise = distances[nearest[0]] - rows.shape[1] - np.sqrt(2 * rows.shape[1])
    # Runs that share most of their inputs are a block, whose like fields say nothing of z's inputs.
    return bool(
        np.median(changed[neighbours]) > 0.5
        and beyond_noise < _AS_FAR * np.median(apart[neighbours])
    )


def find_groups(inputs: Floats, *, merge: bool = True) -> Ints:
    """A group number for each run. Unless they may `merge`, only replicates share one."""
    n = len(inputs)
    spread, sources = inputs.std(axis=0), input_sources(inputs)
    # Unscaled, two levels of a switch are as far apart as two random values of a scaled number.
    points = inputs / np.where((spread > 0) & (np.bincount(sources)[sources] == 1), spread, 1)
    distances = _distances(points, points)
    tree = linkage(squareform(distances), "average")
    # New points have the design's margins but none of its structure. The fixed seed keeps the
    # fit a function of the ensemble alone.
    new_points = shuffled(points, sources, np.random.default_rng(0))
    wanted = _CLOSE_ENOUGH * np.quantile(_distances(new_points, points).min(axis=1), _QUANTILES)

    groups = fcluster(tree, 1e-3, "distance")  # replicates always go together
    fewest = max(_FEWEST_GROUPS, groups.max() // _LARGEST_MEAN_SIZE)
    while merge and groups.max() > fewest:
        apart = np.where(groups[:, None] == groups, np.inf, distances).min(axis=1)
        if (np.quantile(apart, _QUANTILES) >= wanted).all():
            break
        groups = fcluster(tree, max(fewest, int(0.9 * groups.max())), "maxclust")
    if groups.max() < N_FOLDS:
        raise ValueError(
            f"An emulator needs at least {N_FOLDS} distinct design points, but the {n} runs have "
            f"{groups.max()}. About ten for each parameter is usual."
        )
    return np.asarray(groups - 1, dtype=np.intp)


def _distances(points: Floats, others: Floats) -> Floats:
    """Euclidean, times the share of inputs that differ: the one changed may well be inactive."""
    return np.asarray(cdist(points, others) * cdist(points, others, "hamming"))


def assign_folds(groups: Ints) -> Ints:
    """A fold number for each run. Groups are numbered along the tree, so neighbours part."""
    return groups % N_FOLDS
