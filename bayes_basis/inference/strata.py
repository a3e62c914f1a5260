"""Starting points for a posterior with levels, each of which may be a mode of its own.

One search over all the levels loses some by chance, and chains cannot find them again. So each
level is searched alone, and gets points in proportion to its evidence.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import softmax

from bayes_basis._progress import progress
from bayes_basis._types import Floats, Ints
from bayes_basis.parameters import ParameterSpace
from bayes_basis.search.moves import resample
from bayes_basis.search.populations import temper

type LogLikelihood = Callable[[Floats], Floats]  # on the unit cube; −∞ where the prior is cut off

_MOST_STRATA = 48  # beyond this, further discrete parameters are searched with the rest
_ROUGH, _FINE = (192, 1), (768, 3)  # points and moves: to drop hopeless levels, and to weigh others
_HOPELESS = 10.0  # in log evidence behind the best: many times the rough search's error
_JITTER = 1e-3
_MOBILE = 0.2  # a chance of changing level in place, at which levels are no separate modes


def are_apart(
    space: ParameterSpace, log_likelihood: LogLikelihood, fits: Floats, rng: np.random.Generator
) -> bool:
    """Whether points that fit well seldom can take another value of some discrete parameter."""
    before = log_likelihood(fits)
    for j in np.flatnonzero(space.discrete):
        moved = fits.copy()
        moved[:, j] = rng.random(len(fits))
        quantile = space.priors[space.names[j]].quantile
        changed = (quantile(moved[:, j]) != quantile(fits[:, j])) & np.isfinite(before)
        gains = log_likelihood(moved[changed]) - before[changed] if changed.any() else -np.inf
        if np.mean(np.exp(np.minimum(gains, 0))) < _MOBILE:
            return True
    return False


def by_level(
    space: ParameterSpace,
    log_likelihood: LogLikelihood,
    prior: Floats,
    n: int,
    rng: np.random.Generator,
) -> Floats:
    """About `n` points of the posterior, from a large sample of the `prior`, in the unit cube."""
    columns, strata = _strata(space, prior)
    search = partial(_search, log_likelihood, prior, columns, rng)
    members = [np.flatnonzero(strata == k) for k in range(strata.max() + 1)]
    found = [search(rows, *_ROUGH) for rows in progress(members, "Searching each level")]
    best = max(evidence for _, evidence in found)
    hopeful = [k for k, (_, evidence) in enumerate(found) if evidence > best - _HOPELESS]
    found = [search(members[k], *_FINE) for k in progress(hopeful, "Weighing the levels")]
    weights = np.repeat(softmax([evidence for _, evidence in found]), _FINE[0])
    return np.vstack([points for points, _ in found])[resample(weights, n, rng)]


def _strata(space: ParameterSpace, prior: Floats) -> tuple[list[int], Ints]:
    """The parameters whose values are held, switches first, and each point's stratum."""
    values, columns = space.from_unit(prior[:, : len(space.names)]), list[int]()
    strata = np.zeros(len(prior), np.intp)
    for j in sorted(
        np.flatnonzero(space.discrete).tolist(), key=lambda j: space.names[j] not in space.choices
    ):
        finer = np.unique(values[:, [*columns, j]], axis=0, return_inverse=True)[1]
        if finer.max() < _MOST_STRATA:
            columns, strata = [*columns, j], finer
    return columns, strata


def _search(
    log_likelihood: LogLikelihood,
    prior: Floats,
    columns: list[int],
    rng: np.random.Generator,
    rows: Ints,
    size: int,
    moves: int,
) -> tuple[Floats, float]:
    """The posterior of the stratum that these `rows` sample, and its log evidence."""
    points = prior[np.sort(np.resize(rng.permutation(rows), size))]
    free, log_share = np.delete(np.arange(prior.shape[1]), columns), np.log(len(rows) / len(prior))
    if not len(free):
        return points, log_share + float(log_likelihood(points[:1])[0])

    def held(unit: Floats) -> Floats:
        whole = np.tile(prior[rows[0]], (len(unit), 1))
        whole[:, free] = unit
        return log_likelihood(whole)

    # A stratum with few points has copies of each, which must differ for moves to be fitted.
    start = points[:, free] * (1 - _JITTER * rng.random((size, len(free))))
    start = np.where(np.isfinite(held(start))[:, None], start, points[:, free])
    search = temper(held, start, rng, moves)
    points[:, free] = search.unit[-1]
    return points, log_share + float(search.log_evidence[-1])
