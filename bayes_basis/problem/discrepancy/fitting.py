"""Fitting the errors that have priors, apart from the emulator's own misses.

Outside the span of the runs, both add to the residual. One run's misses can be a tenth of
another's, so subtracting their average would leave an error of any size, or none. They are told
apart by where they lie: a cell that no run is missed in shows the error alone.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.problem.belief import Belief
from bayes_basis.problem.discrepancy.evidence import SLIGHT, Evidence, Node, Reweigh
from bayes_basis.problem.error_fit import ErrorFit
from bayes_basis.problem.experiment import Experiment, experiments_of

_SPREAD = 1.0  # the prior sd of the log of one run's misses, over those of the average run
_ROUNDS = 2  # of fitting the errors and the size of the misses in turn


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

    def improved(fit: ErrorFit, at: Reweigh) -> ErrorFit:
        return fit.improved(lambda values: given.log_evidence(at(values).misfit(node)))

    fit, size = improved(start, evenly := evidence.reweigher(unfixed)), 1.0
    if evenly(fit.values).outside.max() > SLIGHT and evidence.is_white:
        for _ in range(_ROUNDS):
            fit = improved(fit, evidence.reweigher(unfixed, size * evidence.outside))
            size = _best_size(evenly(fit.values), node, given)
    return fit


def size_of_misses(evidence: Evidence, node: Node, belief: Belief | None = None) -> float:
    """The misses at z over those of the average run, given the errors of `refit_errors`."""
    if evidence.outside.max() > SLIGHT and evidence.is_white:
        return _best_size(evidence, node, belief or _of_runs(evidence))
    return 1.0


def _of_runs(evidence: Evidence) -> Belief:
    return Belief.of_runs(evidence.experiments[0].emulator, len(evidence.experiments))


def _best_size(evidence: Evidence, node: Node, belief: Belief) -> float:
    if evidence.experiments[0].emulator.corrections.outside is not None:
        return 1.0

    def cost(log: float) -> float:
        misfit = evidence.with_ratios(np.exp(log) * evidence.ratios).misfit(node)
        return 0.5 * (log / _SPREAD) ** 2 - belief.log_evidence(misfit)

    return float(np.exp(minimize_scalar(cost, bounds=(-6, 6), options={"xatol": 1e-3}).x))
