"""Fitting the errors that have priors, apart from the emulator's own misses.

Outside the span of the runs, both add to the residual. One run's misses can be a tenth of
another's, so subtracting their average would leave an error of any size, or none. Their size at z
is therefore fitted too. Beside white errors they are also told apart by where they lie: a cell
that no run is missed in shows the error alone.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.problem.belief import Belief
from bayes_basis.problem.discrepancy.evidence import SLIGHT, Evidence, Node
from bayes_basis.problem.error_fit import ErrorFit
from bayes_basis.problem.experiment import Experiment, experiments_of

_SPREAD = 1.0  # the prior sd of the log of one run's misses, over those of the average run


def fit_errors(
    emulator: Emulator,
    observations: Observations,
    start: ErrorFit | None = None,
    belief: Belief | None = None,
) -> ErrorFit:
    """The learned errors, with only the discrepancy that is stated. See `refit_errors`."""
    start = start or ErrorFit.at_medians(observations.unknowns())
    if not start.names:
        return start
    evidence = Evidence.of(experiments_of(emulator, observations.fix(start.values)), ())
    return refit_errors(experiments_of(emulator, observations), evidence, (), start, belief)


def refit_errors(
    unfixed: Sequence[Experiment],
    evidence: Evidence,
    node: Node,
    start: ErrorFit,
    belief: Belief | None = None,
) -> ErrorFit:
    """The learned errors beside one `node` of the discrepancy.

    With no `belief` about the coefficients, they are fitted whatever the parameters.
    """
    given = belief or _of_runs(evidence)
    evenly = evidence.reweigher(unfixed)
    fit = start.improved(lambda values: given.log_evidence(evenly(values).misfit(node)))
    if evenly(fit.values).outside.max() < SLIGHT:
        return fit

    def log_evidence(values: dict[str, float], size: float) -> float:
        size = size if _is_free(evidence) else 1.0
        if evidence.is_white:
            at = evidence.reweigher(unfixed, size * evidence.outside)(values)
        else:
            at = evenly(values).with_ratios(size * evidence.ratios)
        return given.log_evidence(at.misfit(node))

    return start.improved_beside(log_evidence, _SPREAD)


def size_of_misses(evidence: Evidence, node: Node, belief: Belief | None = None) -> float:
    """The misses at z over those of the average run, given the errors of `refit_errors`."""
    if evidence.outside.max() < SLIGHT or not _is_free(evidence):
        return 1.0
    given = belief or _of_runs(evidence)

    def cost(log: float) -> float:
        misfit = evidence.with_ratios(np.exp(log) * evidence.ratios).misfit(node)
        return 0.5 * (log / _SPREAD) ** 2 - given.log_evidence(misfit)

    return float(np.exp(minimize_scalar(cost, bounds=(-6, 6), options={"xatol": 1e-3}).x))


def _is_free(evidence: Evidence) -> bool:
    """Whether the user has left the size of the misses to the library."""
    return evidence.experiments[0].emulator.corrections.outside is None


def _of_runs(evidence: Evidence) -> Belief:
    return Belief.of_runs(evidence.experiments[0].emulator, len(evidence.experiments))
