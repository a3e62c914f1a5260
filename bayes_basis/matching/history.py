"""`history_match`: rule out the parameter values that cannot give the observations."""

import numpy as np

from bayes_basis._progress import activity
from bayes_basis._types import Seed
from bayes_basis.data import Observations
from bayes_basis.emulators import CellEmulator, Emulator, FieldEmulator
from bayes_basis.matching.cells import match_cells
from bayes_basis.matching.intervals import IntervalWave
from bayes_basis.matching.nroy import NROY
from bayes_basis.matching.wave import BasisWave
from bayes_basis.problem import Domain, Problem
from bayes_basis.problem.arguments import check_arguments
from bayes_basis.problem.bounds import Bound, check_bound


@activity("History matching")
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
        Intervals from `Observations.from_table` are each tested on their own. If the table has
        other rows too, those are matched after the intervals, as one more wave.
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

    Examples
    --------
    >>> import bayes_basis as bb
    >>> priors = {"rate": (0, 1)}
    >>> design = bb.design(priors, 10, random_seed=0)
    >>> ensemble = bb.Ensemble(design, {"peak": 10 * design.rate}, priors)
    >>> observations = bb.Observations({"peak": 4.0}, bb.cov.WhiteNoise(sd=0.5), discrepancy=0)
    >>> emulator = bb.fit_emulator(ensemble, observations)
    >>> nroy = bb.history_match(emulator, observations)
    >>> nroy.contains({"rate": [0.1, 0.4, 0.9]}).tolist()
    [False, True, False]
    """
    check_bound(bound)
    if isinstance(emulator, FieldEmulator) and isinstance(observations, Observations):
        intervals, others = observations.intervals_apart()
        if intervals is not None:
            within = _match_intervals(emulator, intervals, within, bound, random_seed)
            return (
                history_match(emulator, others, within, bound, random_seed=random_seed)
                if others
                else within
            )
    if isinstance(emulator, CellEmulator):
        if bound != "calibrated" and isinstance(bound, str):
            raise ValueError(f'bound={bound!r} needs a basis. Use "calibrated" or a number.')
        return match_cells(emulator, observations, within, threshold=bound, random_seed=random_seed)
    rng = np.random.default_rng(random_seed)
    problem = Problem.of(emulator, observations, within, bound=bound, random_seed=rng)
    rule = problem.checked_rule(bound, Domain(problem.space, within), rng)
    return NROY.after(within, BasisWave(problem, bound, rule), rng)


def _match_intervals(
    emulator: FieldEmulator, intervals: Observations, within: NROY | None, bound: Bound, seed: Seed
) -> NROY:
    check_arguments(emulator.ensemble, intervals, within)
    if bound != "calibrated" and isinstance(bound, str):
        raise ValueError(f'bound={bound!r} is not for intervals. Use "calibrated" or a number.')
    rng, domain = np.random.default_rng(seed), Domain(emulator.ensemble.space, within)
    threshold = None if isinstance(bound, str) else float(bound)
    return NROY.after(within, IntervalWave.match(emulator, intervals, domain, threshold, rng), rng)
