"""`history_match`: rule out the parameter values that cannot give the observations."""

from dataclasses import dataclass, replace

import numpy as np

from bayes_basis._progress import progress
from bayes_basis._threads import small_matrices
from bayes_basis._types import Floats, Seed
from bayes_basis.basis import Geometry
from bayes_basis.basis.selection import RISK
from bayes_basis.data import Alignment, Observations
from bayes_basis.emulators import Emulator, FieldEmulator
from bayes_basis.matching.cells import match_cells
from bayes_basis.matching.diagnosis import find_cause, find_multipliers
from bayes_basis.matching.errors import EmptyNROYError, TerminalCaseError
from bayes_basis.matching.match import Bound, Match, check_bound, overreach
from bayes_basis.matching.nroy import NROY, POPULATION, check_wave, nearest_miss, prior_population
from bayes_basis.matching.wave import BasisWave, credible_errors
from bayes_basis.matching.yardstick import Yardstick


def history_match(
    emulator: FieldEmulator,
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
    check_wave(emulator, FieldEmulator, observations, within)
    check_bound(bound)
    if not isinstance(emulator, Emulator):
        if bound != "calibrated" and isinstance(bound, str):
            raise ValueError(f'bound={bound!r} needs a basis. Use "calibrated" or a number.')
        return match_cells(emulator, observations, within, threshold=bound, random_seed=random_seed)
    rng, space = np.random.default_rng(random_seed), emulator.ensemble.space
    experiments = observations.experiments()
    risk = RISK / len(experiments)
    views = [_reachable(emulator, each, bound, risk) for _, each in experiments]

    start, allowed = prior_population(space, within, POPULATION, rng)
    matches, found = [], []
    for (setting, _), credible in zip(experiments, views, strict=True):
        controls, row = space.setting(setting), []
        for view in progress(credible, "Matching"):
            match = Match(emulator, controls, view.yardstick.misfit(view.geometry))
            search = match.search(start, allowed, rng)
            match = match.inflated(search)
            row.append(
                match.bounded(bound, risk, view.yardstick, view.geometry, start, later=bool(within))
            )
            found.append(search.unit[-1])
        matches.append(tuple(row))

    wave = BasisWave(emulator, observations, bound, tuple(matches))
    nroy = NROY.after(within, wave, rng)
    if (best := nearest_miss(nroy, np.vstack(found), start, rng)) is not None:
        raise _empty(wave, [credible[0] for credible in views], risk, best)
    return nroy


def wave_for_likelihood(
    emulator: Emulator, observations: Observations, within: NROY | None
) -> BasisWave:
    """The wave whose variance factors a likelihood shares, having passed the calibrated checks."""
    check_wave(emulator, Emulator, observations, within)
    for number, wave in enumerate(within.waves if within else ()):
        if within and wave.emulator is emulator and wave.observations is observations:
            if isinstance(wave, BasisWave) and wave.bound == "calibrated":
                return wave
            within = within.up_to(number) if number else None
            break
    wave = history_match(emulator, observations, within).waves[-1]
    assert isinstance(wave, BasisWave)
    return wave


@dataclass(frozen=True, eq=False)
class _View:
    """The ensemble and one experiment's observations, under one setting of the errors."""

    alignment: Alignment
    geometry: Geometry
    yardstick: Yardstick


def _reachable(
    emulator: Emulator, observations: Observations, bound: Bound, risk: float
) -> list[_View]:
    """A view for each credible setting of the errors that is not the terminal case."""
    views = []
    for errors in progress(credible_errors(observations), "Whitening"):
        alignment = observations.fix(errors).align(emulator.ensemble)
        geometry = emulator.basis.span.measure(alignment)
        with small_matrices(emulator.ensemble.n_runs):
            views.append(_View(alignment, geometry, Yardstick.measure(emulator, geometry)))
    excesses = [overreach(bound, risk, view.yardstick, view.geometry) for view in views]
    if min(excesses) < 1:
        return [view for view, excess in zip(views, excesses, strict=True) if excess < 1]

    view = views[int(np.argmin(excesses))]
    error = view.yardstick.misfit(view.geometry).reconstruction_error
    allowed = view.yardstick.reach if bound == "calibrated" else error / min(excesses)

    def excess(geometry: Geometry) -> float:
        return overreach(bound, risk, Yardstick.measure(emulator, geometry), geometry)

    raise TerminalCaseError(
        find_cause(emulator, view.alignment, view.geometry, allowed),
        error,
        error / min(excesses),
        *find_multipliers(emulator, view.alignment, view.geometry, excess),
    )


def _empty(wave: BasisWave, views: list[_View], risk: float, unit: Floats) -> EmptyNROYError:
    """The error for the experiment that the best point, `unit`, misses most."""
    best = wave.emulator.ensemble.space.from_unit(unit)
    matches = [row[0] for row in wave.matches]
    worst = int(np.argmax([match.quadratic(best)[0] / match.limit for match in matches]))
    match, view = matches[worst], views[worst]

    def excess(geometry: Geometry) -> float:
        yardstick = Yardstick.measure(wave.emulator, geometry)
        wider = replace(match, misfit=yardstick.misfit(geometry))
        wider = wider.bounded(wave.bound, risk, yardstick, geometry, unit)
        return float(wider.quadratic(best)[0] / max(wider.limit, 1e-3))

    return EmptyNROYError(
        "ensemble cannot reach",
        float(wave.implausibility(best)[0]),
        wave.threshold,
        *find_multipliers(wave.emulator, view.alignment, view.geometry, excess),
    )
