"""`match_cells`: history matching on univariate implausibilities."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Literal

import numpy as np
from scipy.optimize import brentq

from bayes_basis._messages import check_count
from bayes_basis._progress import activity
from bayes_basis._types import Floats, Seed
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator, FieldEmulator, fit_emulator
from bayes_basis.matching.cell_rule import CellRule, ObservedValues, Pooling
from bayes_basis.matching.nroy import NROY
from bayes_basis.matching.wave import CellWave
from bayes_basis.problem import Domain, EmptyNROYError
from bayes_basis.problem.arguments import check_arguments
from bayes_basis.problem.discrepancy.stating import as_stated
from bayes_basis.problem.domain import POPULATION


@activity("History matching")
def match_cells(
    emulator: FieldEmulator,
    observations: Observations,
    within: NROY | None = None,
    *,
    nth: int = 1,
    summary: Pooling = None,
    threshold: float | Literal["calibrated"] = "calibrated",
    random_seed: Seed = 0,
) -> NROY:
    """The parameter values that univariate implausibilities do not rule out.

    Parameters
    ----------
    emulator
        From `fit_cell_emulator` or `fit_emulator`.
    observations
        For regional summaries, give them an `operator`. An error with a prior takes the largest
        variance that is credible. A discrepancy that is left out is learned from the residuals.
    within
        The previous wave's space.
    nth
        Bound the nth largest implausibility, so that n − 1 values may miss.
    summary
        "mean" compares each field's mean instead of its cells, in which biases can cancel. "rms"
        bounds the root mean square over cells: the full implausibility, were W diagonal.
    threshold
        A number, such as the customary 3, which the largest of many cells passes by chance alone.
        "calibrated" rises with the number of cells and with the errors on held-out runs, so as to
        rule out the true parameters 0.5% of the time. For one value it is 3 or a little more.
    random_seed
        For the searches. The default is fixed, so that the same inputs give the same space.

    Raises
    ------
    EmptyNROYError
        If every point is ruled out.
    """
    if not isinstance(emulator, FieldEmulator):
        raise TypeError(
            "Expected the result of bb.fit_cell_emulator or bb.fit_emulator as `emulator`, but "
            f"got {type(emulator).__name__}."
        )
    check_arguments(emulator.ensemble, observations, within)
    _check_options(nth, summary, threshold)
    rng, space = np.random.default_rng(random_seed), emulator.ensemble.space
    if observations.discrepancy is None:
        on_basis = (
            emulator
            if isinstance(emulator, Emulator)
            else fit_emulator(emulator.ensemble, observations, rotate=False)
        )
        stated = as_stated(on_basis, observations)
        observations = stated if stated.discrepancy else observations
    rule = CellRule.of(emulator, observations, nth, summary, np.inf)
    if nth > rule.size:
        raise ValueError(f"`nth` must be at most the {rule.size} values compared, but got {nth}.")
    least = limit = rule.nominal_threshold() if threshold == "calibrated" else float(threshold)
    if threshold == "calibrated":
        limit = max(least, rule.held_out_threshold(emulator, rng))
    rule, domain = replace(rule, threshold=limit), Domain(space, within)
    if (best := domain.nearest_miss(rule, domain.population(POPULATION, rng), rng)) is not None:
        raise _empty(rule, observations, space.from_unit(best), least)
    return NROY.after(within, CellWave(emulator, observations, rule), rng)


def _empty(
    rule: CellRule, observations: Observations, best: Floats, allowed: float
) -> EmptyNROYError:
    """The error, with the multipliers that bring the `best` point under `allowed`."""

    def least_multiplier(widen: Callable[[ObservedValues, float], ObservedValues]) -> float:
        def excess(log_factor: float) -> float:
            targets = tuple(widen(target, np.exp(2 * log_factor)) for target in rule.targets)
            return float(replace(rule, targets=targets).implausibility(best)[0] - allowed)

        if excess(0.0) <= 0:  # only an earlier wave rules it out
            return 1.0
        return np.inf if excess(50.0) > 0 else 1.03 * np.exp(brentq(excess, 0, 50, xtol=0.01))

    overall = least_multiplier(
        lambda t, factor: t._replace(error=factor * t.error, discrepancy=factor * t.discrepancy)
    )
    alone = np.sqrt(overall**2 - 1)
    if observations.discrepancy:
        alone = least_multiplier(lambda t, factor: t._replace(discrepancy=factor * t.discrepancy))
    found = float(rule.implausibility(best)[0])
    return EmptyNROYError(
        "ensemble cannot reach", found, rule.threshold, float(overall), float(alone)
    )


def _check_options(nth: int, summary: object, threshold: object) -> None:
    check_count("nth", nth)
    if summary not in (None, "mean", "rms"):
        raise ValueError(f'`summary` must be None, "mean" or "rms", but got {summary!r}.')
    if summary == "rms" and nth != 1:
        raise ValueError(f'summary="rms" uses every cell, so leave out nth={nth}.')
    if threshold != "calibrated" and not (
        isinstance(threshold, Real) and 0 < float(threshold) < np.inf
    ):
        raise ValueError(
            f'`threshold` must be "calibrated" or a positive number, but got {threshold!r}.'
        )
