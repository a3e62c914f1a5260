"""Taking back an early wave that cut off part of the posterior.

A first emulator rests on few runs, and is sometimes wrong. Later runs then press against the edge
that it drew, and a posterior inside that edge would look settled however much it lacked.
"""

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.matching import NROY, history_match
from bayes_basis.matching.wave import BasisWave, Wave
from bayes_basis.problem import Domain
from bayes_basis.problem.mixture import Mixture, joined
from bayes_basis.search.moves import move

_MOVES = 5  # of each point, which lets a sample spill well over an edge
_CUT_OFF = 0.05  # share of the posterior: ten times what a wave that is right takes


def unrefuted(nroy: NROY, rng: np.random.Generator) -> NROY:
    """`nroy` itself, or if an earlier wave has fallen, the last wave matched again without it.

    A wave falls if it rules out points that fit, and that the last emulator knows to within the
    observations' errors.
    """
    *earlier, last = nroy.waves
    if not earlier or not isinstance(last, BasisWave):
        return nroy
    problem, whole = last.problem, Domain(nroy.space)
    misfit = joined(problem.misfits)
    errors = Mixture.of([misfit._replace(variance_factors=np.ones(len(misfit.target)))])

    def log_likelihood(unit: Floats) -> Floats:
        return np.where(whole.allows(unit), errors.log_density(*problem.moments_at(unit)), -np.inf)

    start = problem.best_fits
    unit = move(start, log_likelihood(start), log_likelihood, lambda logs: logs, rng, _MOVES)[0]
    variances = problem.moments_at(unit)[1] * np.sum(misfit.loadings**2, axis=0)
    known = nroy.space.from_unit(unit[variances.max(axis=1) < 1])

    def stands(wave: Wave) -> bool:
        if not isinstance(wave, BasisWave) or not len(known):
            return True
        return bool(np.sum(NROY((wave,), nroy.seed).score(known, 1.0) > 1) <= _CUT_OFF * len(unit))

    if len(standing := tuple(filter(stands, earlier))) == len(earlier):
        return nroy
    within = NROY(standing, nroy.seed) if standing else None
    return history_match(last.emulator, last.observations, within, random_seed=rng)
