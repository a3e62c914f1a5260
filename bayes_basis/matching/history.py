"""`history_match`: rule out the parameter values that cannot give the observations."""

import numpy as np

from bayes_basis._types import Seed
from bayes_basis.data import Observations
from bayes_basis.emulators import CellEmulator, Emulator
from bayes_basis.matching.cells import match_cells
from bayes_basis.matching.nroy import NROY
from bayes_basis.matching.wave import BasisWave
from bayes_basis.problem import Domain, Problem
from bayes_basis.problem.bounds import Bound, check_bound


def history_match(
    emulator: Emulator | CellEmulator,
    observations: Observations,
    within: NROY | None = None,
    bound: Bound = "calibrated",
    *,
    random_seed: Seed = 0,
) -> NROY:
    """The parameter values that are not ruled out yet (NROY).

    Parameters
    ----------
    emulator
        A per-cell emulator has no full-field implausibility, and goes to `match_cells`.
    observations
        If their errors have priors, a point is kept if some credible setting of them keeps it.
    within
        The previous wave's space. It may have used other fields and errors.
    bound
        "calibrated" is set by cross-validation, to rule out the true parameters 0.5% of the time.
        "field" is χ²_ℓ (equation 15 of Salter and Williamson 2022), "pragmatic" is their (18),
        "coefficient" is χ²_q on the part of I(x) that varies, and a number bounds I(x) itself.
    random_seed
        For the searches. The default is fixed, so that the same inputs give the same space.

    Raises
    ------
    TerminalCaseError
        If no coefficients on the basis reproduce the observations.
    EmptyNROYError
        If some do, but no parameter values lead to them.
    """
    if isinstance(emulator, CellEmulator):
        check_bound(bound)
        if bound != "calibrated" and isinstance(bound, str):
            raise ValueError(f'bound={bound!r} needs a basis. Use "calibrated" or a number.')
        return match_cells(emulator, observations, within, threshold=bound, random_seed=random_seed)
    rng = np.random.default_rng(random_seed)
    problem = Problem.of(emulator, observations, within, bound=bound, random_seed=rng)
    rule = problem.checked_rule(bound, Domain(problem.space, within), rng)
    return NROY.after(within, BasisWave(problem, bound, rule), rng)
