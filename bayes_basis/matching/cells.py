"""History matching one cell at a time (Salter and Williamson 2022, section 4.3).

Each observed value has the univariate implausibility

    Iᵢ(x) = |zᵢ − E[fᵢ(x)]| / √(Var[fᵢ(x)] + Wᵢᵢ),

which ignores correlations. A value that combines cells takes the largest emulator variance that
any correlation between them could give.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import brentq
from scipy.stats import chi2, norm

from bayes_basis._types import Floats, Ints, Seed
from bayes_basis.cov import Covariance
from bayes_basis.data import Alignment, Observations
from bayes_basis.data.lazy import fetch
from bayes_basis.data.space import read_columns
from bayes_basis.emulator import FieldEmulator
from bayes_basis.emulator.prediction import check_count
from bayes_basis.matching.errors import EmptyNROYError
from bayes_basis.matching.history import check_wave, credible_errors
from bayes_basis.matching.nroy import NROY, prior_population
from bayes_basis.matching.search import descend
from bayes_basis.matching.wave import RISK, Wave

type Summary = Literal["mean", "rms"] | None

_BATCH = 2**21  # numbers in one array
_POINTS, _FIRST_CELLS = 2048, 16
_POPULATION = 512
_DRAWS, _DRAWN_VALUES = 4000, 2e7  # of observation error, over all the held-out runs
_TAIL = 0.1


class Target(NamedTuple):
    """The values observed of one field in one experiment, the most telling first."""

    field: str
    setting: Floats
    operator: sparse.csr_array
    values: Floats
    error: Floats  # variances
    discrepancy: Floats
    draw: Callable[[int, np.random.Generator], Floats]  # error plus discrepancy


@dataclass(frozen=True, eq=False)
class CellWave(Wave):
    """A wave that bounds the `nth` largest Iᵢ(x), or their root mean square. See `match_cells`."""

    emulator: FieldEmulator
    observations: Observations
    targets: tuple[Target, ...]
    nth: int
    summary: Summary
    cutoff: float

    @classmethod
    def of(
        cls,
        emulator: FieldEmulator,
        observations: Observations,
        nth: int,
        summary: Summary,
        cutoff: float,
    ) -> "CellWave":
        """The wave whose targets are those of `observations`."""
        targets = tuple(_targets(emulator, observations, average=summary == "mean"))
        return cls(emulator, observations, targets, nth, summary, cutoff)

    @property
    def threshold(self) -> float:
        return self.cutoff

    @property
    def size(self) -> int:
        """The number of values compared."""
        return sum(len(target.values) for target in self.targets)

    def implausibility(self, values: Floats, stop: float = np.inf) -> Floats:
        """Once a point has passed `stop`, its other cells are skipped."""
        result = np.empty(len(values))
        step = int(np.clip(_BATCH // self.nth, 1, _POINTS))
        for start in range(0, len(values), step):
            live = np.arange(start, min(start + step, len(values)))
            tally = np.zeros((len(live), self.nth))
            for target, rows in self._blocks():
                mean, variance = self._moments(target, rows, values[live])
                variance += target.error[rows] + target.discrepancy[rows]
                tally = self._absorb(tally, (target.values[rows] - mean) ** 2 / variance)
                result[live] = np.sqrt(tally[:, 0])
                kept = result[live] <= stop
                live, tally = live[kept], tally[kept]
                if not len(live):
                    break
        return result

    def score(self, values: Floats, limit: float = np.inf) -> Floats:
        return self.implausibility(values, limit * self.cutoff) / self.cutoff

    def field_scores(self, values: Floats) -> pd.DataFrame:
        scores = {}
        for name in dict.fromkeys(target.field for target in self.targets):
            alone = replace(self, targets=tuple(t for t in self.targets if t.field == name))
            scores[name] = replace(alone, nth=min(self.nth, alone.size)).score(values)
        return pd.DataFrame(scores)

    def nominal_threshold(self) -> float:
        """The bound if all errors are Gaussian. That on the nth largest suits any correlation."""
        if self.summary == "rms":
            return float(np.sqrt(chi2.isf(RISK, self.size) / self.size))
        return max(3.0, float(norm.isf(RISK * self.nth / (2 * self.size))))

    def held_out_threshold(self, rng: np.random.Generator) -> float:
        """What held-out runs, observed with error, pass with probability `RISK`: a Pareto tail."""
        ensemble, found = self.emulator.ensemble, []
        repeats = max(1, int(min(_DRAWS, _DRAWN_VALUES / self.size) // ensemble.n_runs))
        for runs, mean, variance in self.emulator.left_out_moments(np.arange(ensemble.n_runs)):
            errors, sd = fetch(ensemble.matrix[runs]) - mean, np.sqrt(variance)
            tally = np.zeros((repeats * len(runs), self.nth))
            for target in self.targets:
                noise = target.draw(len(tally), rng).reshape(repeats, len(runs), -1)
                squares = (noise + errors @ target.operator.T) ** 2
                squares /= (sd @ abs(target.operator).T) ** 2 + target.error + target.discrepancy
                tally = self._absorb(tally, squares.reshape(len(tally), -1))
            found.append(np.sqrt(tally[:, 0]))
        sample = np.concatenate(found)
        start = np.quantile(sample, 1 - _TAIL)
        return float(start * (_TAIL / RISK) ** np.mean(np.log(sample[sample >= start] / start)))

    def _absorb(self, tally: Floats, squares: Floats) -> Floats:
        """Add cells to a tally, whose first column is the squared implausibility so far."""
        if self.summary == "rms":
            return tally + squares.sum(axis=1, keepdims=True) / self.size
        return np.partition(np.hstack([tally, squares]), -self.nth, axis=1)[:, -self.nth :]

    def _blocks(self) -> Iterator[tuple[Target, slice]]:
        """Few values at first, as they rule out most points."""
        for target in self.targets:
            start, width = 0, _FIRST_CELLS
            while start < len(target.values):
                yield target, slice(start, start + width)
                start, width = start + width, min(4 * width, _BATCH // _POINTS)

    def _moments(self, target: Target, rows: slice, values: Floats) -> tuple[Floats, Floats]:
        values = np.hstack([values, np.tile(target.setting, (len(values), 1))])
        inputs, operator = self.emulator.ensemble.space.inputs(values), target.operator[rows]
        if operator.nnz == operator.shape[0] and (operator.data == 1).all():
            return self.emulator.field_moments(inputs, operator.indices.astype(np.intp))
        cells: Ints = np.unique(operator.indices).astype(np.intp)
        mean, sd = np.zeros((2, len(inputs), operator.shape[0]))
        for part in np.array_split(cells, min(len(cells), 1 + len(cells) * len(inputs) // _BATCH)):
            means, variances = self.emulator.field_moments(inputs, part)
            weights = operator[:, part].T
            mean += means @ weights
            sd += np.sqrt(variances) @ abs(weights)
        return mean, sd**2


def match_cells(
    emulator: FieldEmulator,
    observations: Observations,
    within: NROY | None = None,
    *,
    nth: int = 1,
    summary: Summary = None,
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
        variance that is credible.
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
    check_wave(emulator, FieldEmulator, observations, within)
    _check_options(nth, summary, threshold)
    rng, space = np.random.default_rng(random_seed), emulator.ensemble.space
    wave = CellWave.of(emulator, observations, nth, summary, np.inf)
    if nth > wave.size:
        raise ValueError(f"`nth` must be at most the {wave.size} values compared, but got {nth}.")
    least = wave.nominal_threshold() if threshold == "calibrated" else float(threshold)
    cutoff = max(least, wave.held_out_threshold(rng)) if threshold == "calibrated" else least
    wave = replace(wave, cutoff=cutoff)

    nroy = NROY((*(within.waves if within else ()), wave), int(rng.integers(2**31)))
    start, _ = prior_population(space, within, _POPULATION, rng)
    if nroy.score_unit(start, 1.0).min() > 1:
        descent = descend(nroy.score_unit, start, rng, moves=1)
        if not descent.volume:
            raise _empty(wave, space.from_unit(descent.unit[[descent.scores.argmin()]]), least)
    return nroy


def _targets(
    emulator: FieldEmulator, observations: Observations, *, average: bool
) -> Iterator[Target]:
    ensemble = emulator.ensemble
    spread = fetch(np.ptp(ensemble.matrix, axis=0))
    for setting, experiment in observations.experiments():
        controls = read_columns(setting, ensemble.space.controls).ravel()
        views = [experiment.fix(errors).align(ensemble) for errors in credible_errors(experiment)]
        for name in views[0].fields:
            options = [_target(view, name, controls, spread, average) for view in views]
            yield max(options, key=lambda target: np.sum(target.error + target.discrepancy))


def _target(view: Alignment, name: str, setting: Floats, spread: Floats, average: bool) -> Target:
    cells, part, total = view.cells(name), view.fields[name], view.covariances()[name]
    operator, weights = view.operator[part], np.full((1, cells.size), 1 / cells.size)

    def variances(errors: Mapping[str, Covariance]) -> Floats:
        if name not in errors:
            return np.zeros(1 if average else cells.size)
        if average:
            return errors[name].multiply(weights, cells, cells) @ weights[0]
        return errors[name].variance(cells)

    error, discrepancy = variances(view.error), variances(view.discrepancy)
    if not (error + discrepancy > 0).all():
        raise ValueError(
            f"Expected a positive error variance for every observed value of {name!r}, but some "
            "have none. Add bb.cov.WhiteNoise(sd=...)."
        )
    if average:
        order, pick = np.zeros(1, np.intp), sparse.csr_array(weights)
    else:
        order = np.argsort(-(abs(operator) @ spread) / np.sqrt(error + discrepancy), kind="stable")
        pick = sparse.eye_array(cells.size, format="csr")[order]
    return Target(
        name,
        setting,
        pick @ operator,
        pick @ view.values[part],
        error[order],
        discrepancy[order],
        lambda n, rng: total.sample(cells, n, rng) @ pick.T,
    )


def _empty(wave: CellWave, best: Floats, allowed: float) -> EmptyNROYError:
    """The error, with the multipliers that bring the `best` point under `allowed`."""

    def least_multiplier(widen: Callable[[Target, float], Target]) -> float:
        def excess(log_factor: float) -> float:
            targets = tuple(widen(target, np.exp(2 * log_factor)) for target in wave.targets)
            return float(replace(wave, targets=targets).implausibility(best)[0] - allowed)

        if excess(0.0) <= 0:  # only an earlier wave rules it out
            return 1.0
        return np.inf if excess(50.0) > 0 else 1.03 * np.exp(brentq(excess, 0, 50, xtol=0.01))

    overall = least_multiplier(
        lambda t, factor: t._replace(error=factor * t.error, discrepancy=factor * t.discrepancy)
    )
    alone = np.sqrt(overall**2 - 1)
    if wave.observations.discrepancy is not None:
        alone = least_multiplier(lambda t, factor: t._replace(discrepancy=factor * t.discrepancy))
    found = float(wave.implausibility(best)[0])
    return EmptyNROYError("ensemble cannot reach", found, wave.cutoff, float(overall), float(alone))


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
