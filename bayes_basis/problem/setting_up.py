"""The order in which a problem's errors and its best fit are found, as each needs the other."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayes_basis._threads import small_matrices
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.problem.belief import Belief
from bayes_basis.problem.bounds import Bound
from bayes_basis.problem.diagnosis import reachable
from bayes_basis.problem.discrepancy.evidence import Evidence
from bayes_basis.problem.discrepancy.fitting import fit_errors, size_of_misses
from bayes_basis.problem.discrepancy.learning import Learning, strained_belief
from bayes_basis.problem.discrepancy.stating import checked_alternatives
from bayes_basis.problem.domain import POPULATION, Domain
from bayes_basis.problem.error_fit import ErrorFit
from bayes_basis.problem.experiment import Experiment, experiments_of
from bayes_basis.problem.mixture import joined

if TYPE_CHECKING:
    from bayes_basis.problem.problem import Problem

type Fit[P] = Callable[[Observations, Sequence[tuple[Experiment, ...]]], P]  # as `Problem.fit`

_GROSS = 2.0  # times the largest reconstruction error that stated errors are allowed


def with_stated[P: Problem](
    emulator: Emulator, observations: Observations, bound: Bound, fit: Fit[P]
) -> P:
    """Check a discrepancy that is stated, and then search."""

    def under(errors: ErrorFit, belief: Belief | None = None) -> P:
        alternatives = checked_alternatives(emulator, observations, errors, bound)
        problem = fit(observations.fix(errors.values), alternatives)
        if not errors.names:
            return problem
        evidence = Evidence.of(experiments_of(emulator, problem.observations), ())
        outside = evidence.ratios * size_of_misses(evidence, (), belief)
        corrections = replace(problem.corrections, outside=outside)
        return replace(problem, corrections=corrections, error_fit=errors)

    problem = under(errors := fit_errors(emulator, observations))
    if not errors.names:
        return problem
    # That fit left the coefficients free. The errors must also cover what no parameters reach.
    belief = strained_belief(problem.best_fits, joined(problem.misfits), problem.moments_at)
    return under(fit_errors(emulator, observations, errors, belief), belief) if belief else problem


def with_learned[P: Problem](
    emulator: Emulator,
    observations: Observations,
    bound: Bound,
    fit: Fit[P],
    domain: Domain,
    rng: np.random.Generator,
) -> P:
    """Search under a first guess at an unknown discrepancy, and then learn it."""
    with small_matrices(emulator.ensemble.n_runs):
        learning = Learning.start(emulator, observations)
        errors, first = learning.errors, learning.evidence.widened(learning.first)
        draft = fit(observations.fix(errors.values), [first])
        prior = domain.population(POPULATION, rng)
        learned = learning.finish(draft.best_fits, prior, draft.moments_at)
    experiments = learned.experiments
    # The family only approximates a real bias, so a modest excess is no reason to refuse.
    gross = any(each.null.reconstruction_ratio(each.geometry) > _GROSS for each in experiments)
    if gross or bound != "calibrated":
        reachable([experiments], bound)
    outside = np.array([each.null.outside for each in experiments])
    return replace(
        draft,
        corrections=replace(draft.corrections, outside=outside),
        alternatives=(experiments,),
        discrepancy=learned,
        error_fit=errors if errors.names else None,
    )
