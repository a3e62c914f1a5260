"""The likelihood under learned errors, tabulated so that a sampler's step costs nothing in ℓ.

Rough tables lead a search to the posterior, wherever in the prior it is. One accurate table then
covers the whole prior if that is affordable, and otherwise the posterior with a wide margin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayes_basis._progress import progress
from bayes_basis._types import Floats
from bayes_basis.basis import Geometry, Misfit
from bayes_basis.basis.subspace import Subspace
from bayes_basis.cov.factors.base import SingularError
from bayes_basis.data import Alignment
from bayes_basis.data._messages import listing
from bayes_basis.inference.parameters import settings_of
from bayes_basis.inference.steps import Call, Step, coefficient_calls
from bayes_basis.inference.tables import Box, Table, encode, table_step
from bayes_basis.inference.tape import Tape, spline, value_at
from bayes_basis.inference.unknowns import Chart, Unknown, setting
from bayes_basis.matching import NROY
from bayes_basis.matching.history import POPULATION
from bayes_basis.matching.nroy import prior_population
from bayes_basis.matching.search import fill_cube, temper
from bayes_basis.matching.wave import BasisWave
from bayes_basis.matching.yardstick import Yardstick

TOLERANCE = 1e-3  # in log density, at each fresh node
_FAR = 1e5  # this far below the best log density, the tolerance becomes relative
_MARGIN = 0.6  # of the posterior sample's range, which is about six sds
_MAX_ROUNDS = 12
_CELL_BUDGET = 1.5e5  # factorisations × cells to spend on covering the whole prior


class Learned(NamedTuple):
    """The tables as a step, and the settings that were found along with them."""

    step: Step
    inflation: Floats
    outside: Floats
    chart: Chart
    box: Box


class Exact:
    """The misfits at any error setting, with each factorisation of W made once.

    What a new run adds outside the span, as a multiple of W, is `outside` times the size in the W
    norm of what the basis leaves of the runs. Cross-validation sets that ratio at one setting.
    """

    def __init__(
        self, wave: BasisWave, alignments: Sequence[Alignment], unknowns: Sequence[Unknown]
    ) -> None:
        self.emulator, self.alignments, self.unknowns = wave.emulator, alignments, unknowns
        self.chart = Chart.of(unknowns, alignments)
        self.outside = np.zeros(len(alignments))
        self.factorised: dict[bytes, list[Geometry]] = {}
        self._anchor = self.chart.coordinates(np.array([u.prior.quantile(0.5) for u in unknowns]))

    def geometries(self, point: Floats) -> list[Geometry]:
        base, multiplier = point.copy(), 1.0
        if (scale := self.chart.scale) is not None:
            base[scale], multiplier = self._anchor[scale], np.exp(point - self._anchor)[scale]
        if (key := base.tobytes()) not in self.factorised:
            values, span = setting(self.unknowns, self.chart.values(base)), self.emulator.basis.span
            self.factorised[key] = [span.measure(a, a.factor(values)) for a in self.alignments]
        return [geometry.scaled(multiplier) for geometry in self.factorised[key]]

    def misfits(self, point: Floats) -> list[Misfit]:
        subspace = self.emulator.basis.subspace
        return [
            subspace.projector(each.rows).misfit(each, outside * leftover(subspace, each))
            for each, outside in zip(self.geometries(point), self.outside, strict=True)
        ]

    def encoded(self, point: Floats) -> Floats:
        spread = self.emulator.basis.subspace.scores.std(axis=0)
        return np.hstack([encode(m, np.where(spread > 0, spread, 1)) for m in self.misfits(point)])

    def cross_validate(self, point: Floats) -> list[Misfit]:
        """Set `outside`, and return the misfits that errors fixed at `point` would give."""
        misfits = []
        for e, each in enumerate(self.geometries(point)):
            yardstick = Yardstick.measure(self.emulator, each)
            size = leftover(self.emulator.basis.subspace, each)
            self.outside[e] = size and yardstick.outside_variance / size
            misfits.append(yardstick.misfit(each))
        return misfits


def leftover(subspace: Subspace, geometry: Geometry) -> float:
    """The trace of Var[ε] in the W norm."""
    return float(np.sum(subspace.residual_root(geometry.rows) ** 2))


@dataclass(eq=False)
class _Learner:
    wave: BasisWave
    within: NROY | None
    exact: Exact
    inflation: Floats
    rng: np.random.Generator
    probes: Floats  # parameter values at which tables are compared with the truth

    def step(self, *tables: Table) -> Step:
        count, q = len(self.wave.matches), len(self.inflation)
        return table_step(tables, self.exact.chart.mixing, count, q)

    def fit(self, box: Box, tolerance: float, far: float, terms: int, factorisations: int) -> Table:
        """A table whose error may grow in proportion where the density is `far` below the best."""
        count, best, spent = len(self.wave.matches), -np.inf, len(self.exact.factorised)
        calls = coefficient_calls(self.wave.emulator, settings_of(self.wave), ())
        moments = [np.hstack([call.step(x)[0] for call in calls]) for x in self.probes]
        likelihood = Step.likelihood(self.inflation, count)
        origin, centre = np.zeros((1, len(box.lower)), np.intp), self.exact.chart.values(box.centre)

        def density(encoded: Floats) -> Floats:
            entries = self.step(Table(box, origin, encoded[None], 0.0))(centre)[0]
            return np.array([likelihood(np.hstack([each, entries]))[0][0] for each in moments])

        def distance(guess: Floats, exact: Floats) -> float:
            nonlocal best
            truth = density(exact)
            best = max(best, truth.max())
            error = np.max(np.abs(density(guess) - truth) / (1 + (best - truth) / far))
            return float(error) if np.isfinite(error) else 1e30

        def exhausted(n_terms: int) -> bool:
            return n_terms >= terms or len(self.exact.factorised) - spent >= factorisations

        return Table.fit(self.exact.encoded, distance, box, tolerance, exhausted)

    def locate(self, table: Table) -> Floats:
        """A posterior sample of the error coordinates, broadened to allow for the table's error."""
        space, unknowns = self.wave.emulator.ensemble.space, self.exact.unknowns
        d, curves = len(space.names), {unknown: unknown.curve for unknown in unknowns}
        calls = coefficient_calls(self.wave.emulator, settings_of(self.wave), space.names)
        likelihood = Step.likelihood(self.inflation, len(self.wave.matches))
        tape = Tape.record(
            {name: spline(prior.quantile) for name, prior in space.priors.items()} | curves,
            [Call(likelihood, (*calls, Call(self.step(table), tuple(unknowns))))],
        )
        start, allowed = prior_population(space, self.within, POPULATION, self.rng)

        def log_likelihood(unit: Floats) -> Floats:
            values = tape.terms(ndtri(unit))[:, 0] / max(table.error, 1.0)
            return np.where(allowed(unit[:, :d]) & np.isfinite(values), values, -1e100)

        start = np.hstack([start, fill_cube(POPULATION, len(unknowns), self.rng)])
        unit = temper(log_likelihood, start, self.rng, moves=1).unit[-1]
        self.probes = space.from_unit(unit[:: POPULATION // 2, :d])
        values = [value_at(c, ndtri(u)) for c, u in zip(curves.values(), unit.T[d:], strict=True)]
        return self.exact.chart.coordinates(np.transpose(values).clip(1e-300))

    def settle(self, point: Floats) -> None:
        """Cross-validate, and fit the variance factors, at one error setting."""
        space = self.wave.emulator.ensemble.space
        start, allowed = prior_population(space, self.within, POPULATION, self.rng)
        factors = []
        for row, misfit in zip(self.wave.matches, self.exact.cross_validate(point), strict=True):
            match = replace(row[0], misfit=misfit)
            factors.append(match.inflated(match.search(start, allowed, self.rng)).misfit.inflation)
        self.inflation = np.max(factors, axis=0)


def learn(
    wave: BasisWave,
    within: NROY | None,
    alignments: Sequence[Alignment],
    unknowns: Sequence[Unknown],
) -> Learned:
    """Tabulate the misfits of `wave`'s experiments over the unknown error terms."""
    rng, k = np.random.default_rng(0), len(unknowns)  # fixed, as the likelihood must not be random
    exact, space = Exact(wave, alignments, unknowns), wave.emulator.ensemble.space
    probes = space.from_unit(prior_population(space, within, 4, rng)[0])
    learner = _Learner(wave, within, exact, wave.variance_factors, rng, probes)
    size = sum(alignment.size for alignment in alignments)
    prior, table = _first_table(learner, size)

    def rough(box: Box) -> Table:
        return learner.fit(box, 0.3, size, 60 * k, 12 * k)

    for _ in progress(range(_MAX_ROUNDS), "Locating the errors"):
        sample = learner.locate(table)
        if table.error < 1 and table.box.holds(sample).mean() > 0.9:
            break
        table = rough(_next_box(table.box, sample))
    learner.settle(np.median(sample, axis=0))

    def finish(*tables: Table) -> Learned:
        step = learner.step(*tables)
        return Learned(step, learner.inflation, exact.outside, exact.chart, tables[0].box)

    wide = []
    if (affordable := int(_CELL_BUDGET / size)) >= 12 * k:
        learner.probes = np.vstack([learner.probes, probes])
        whole = learner.fit(prior, TOLERANCE, _FAR, 600, affordable)
        if whole.error <= TOLERANCE and prior.holds(sample).all():
            return finish(whole)
        wide = [whole] if whole.error < 1 else []
    box = Box.around(sample, _MARGIN)
    for _ in progress(range(_MAX_ROUNDS // 3), "Tabulating the errors"):
        table = learner.fit(box, 2 * TOLERANCE, 30, 4000, 1000)
        sample = learner.locate(table)
        if table.error <= 10 * TOLERANCE and box.holds(np.array(Box.around(sample, 0.1))).all():
            return finish(table, *wide)
        box = _next_box(box, sample)
    raise ValueError(
        f"The likelihood varies too sharply over {listing(u.names[0] for u in unknowns)} to be "
        f"tabulated: the error is {table.error:.2g} in log density. Narrow their priors, fix some "
        "at numbers, or add WhiteNoise to the error."
    )


def _first_table(learner: _Learner, size: int) -> tuple[Box, Table]:
    """A rough table over as much of the prior as leaves W positive definite."""
    exact, k = learner.exact, len(learner.exact.unknowns)
    unit = fill_cube(1024, k, learner.rng)
    for tail in (0.0, 0.01, 0.1):
        shares = (tail + (1 - 2 * tail) * unit).T
        values = [u.prior.quantile(s) for u, s in zip(exact.unknowns, shares, strict=True)]
        box = Box.around(exact.chart.coordinates(np.transpose(values)), 0.02)
        try:
            exact.cross_validate(box.centre)
            return box, learner.fit(box, 0.3, size, 60 * k, 12 * k)
        except SingularError:
            continue
    raise SingularError


def _next_box(box: Box, sample: Floats) -> Box:
    """The sample with a margin, and a long stride wherever it presses on the old box."""
    new = Box.around(sample, _MARGIN)
    low, high = np.quantile(sample, [0.1, 0.9], axis=0)
    return Box(
        np.minimum(new.lower, np.where(low < box.lower, box.lower - box.radius, np.inf)),
        np.maximum(new.upper, np.where(high > box.upper, box.upper + box.radius, -np.inf)),
    )
