"""The likelihood under learned errors, tabulated so that a sampler's step costs nothing in ℓ.

One table covers the whole prior if that is affordable. Otherwise it covers a Laplace approximation
to the posterior, and is moved until it holds the posterior that it gives, with a margin.
"""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, ndtri, softmax

from bayes_basis._messages import listing
from bayes_basis._progress import progress
from bayes_basis._threads import small_matrices
from bayes_basis._types import Floats
from bayes_basis.cov.factors.base import SingularError
from bayes_basis.data import Alignment
from bayes_basis.inference.exact import Exact
from bayes_basis.inference.parameters import settings_of
from bayes_basis.inference.steps import Call, Step, coefficient_calls, flat
from bayes_basis.inference.tables import Box, Table, table_step
from bayes_basis.inference.tape import REACH, Tape, spline, value_at
from bayes_basis.inference.unknowns import Chart, Unknown
from bayes_basis.matching import NROY
from bayes_basis.matching.nroy import POPULATION, prior_population
from bayes_basis.matching.wave import BasisWave
from bayes_basis.parameters.space import fill_cube
from bayes_basis.search.moves import move, resample
from bayes_basis.search.populations import temper

TOLERANCE = 1e-3  # in log density, at each fresh node
_FAR = 1e5  # this far below the best log density, the tolerance becomes relative
_NEAR, _ROUGH = 10.0, 0.3  # the same for tables of the posterior, and their first tolerance
_TYPICAL, _CHECKS = 0.02, 32  # an error over the posterior that will do, and points that test it
# Times the three sds to either end of a posterior sample. Three dimensions can afford less.
_MARGIN, _NARROW_MARGIN = 0.7, 0.25
_MAX_ROUNDS, _TAIL_MOVES = 10, 6
_STEP = 0.003  # in normal scores, for finite differences
_CELL_BUDGET = 1.5e5  # factorisations × cells to spend on covering the whole prior


class TableError(ValueError):
    """The likelihood cannot be tabulated accurately over the learned errors."""


class Learned(NamedTuple):
    """The tables as a step, and the settings that were found along with them."""

    step: Step
    variance_factors: Floats
    outside: Floats
    chart: Chart
    box: Box


@dataclass(eq=False)
class _Learner:
    wave: BasisWave
    within: NROY | None
    exact: Exact
    variance_factors: Floats
    rng: np.random.Generator
    probes: Floats  # parameter values at which tables are compared with the truth

    def step(self, *tables: Table) -> Step:
        count, q = len(self.wave.matches), len(self.variance_factors)
        return table_step(tables, self.exact.chart.mixing, count, q)

    def fit(self, box: Box, tolerance: float, far: float, terms: int, factorisations: int) -> Table:
        """A table whose error may grow in proportion where the density is `far` below the best."""
        at_probes, best, spent = self._density(), -np.inf, len(self.exact.factorised)
        origin, centre = np.zeros((1, len(box.lower)), np.intp), self.exact.chart.values(box.at(0))

        def density(encoded: Floats) -> Floats:
            return at_probes(self.step(Table(box, origin, encoded[None], 0.0))(centre)[0])

        def distance(guess: Floats, exact: Floats) -> float:
            nonlocal best
            truth = density(exact)
            best = max(best, truth.max())
            error = np.max(np.abs(density(guess) - truth) / (1 + (best - truth) / far))
            return float(error) if np.isfinite(error) else 1e30

        def exhausted(n_terms: int) -> bool:
            return n_terms >= terms or len(self.exact.factorised) - spent >= factorisations

        return Table.fit(self.exact.encoded, distance, box, tolerance, exhausted)

    def error(self, table: Table, sample: Floats) -> float:
        """The root mean square error in log density, at some points of a posterior `sample`."""
        step, density, gaps = self.step(table), self._density(), []
        for point in sample[:: len(sample) // _CHECKS]:
            exact = np.hstack([flat(misfit) for misfit in self.exact.misfits(point)])
            gaps.append(density(step(self.exact.chart.values(point))[0]) - density(exact))
        return float(np.sqrt(np.mean(np.square(gaps))))

    def _density(self) -> Callable[[Floats], Floats]:
        """The function from flat misfits to the log likelihood at each of the probes."""
        calls = coefficient_calls(self.wave.emulator, settings_of(self.wave), ())
        moments = [np.hstack([call.step(x)[0] for call in calls]) for x in self.probes]
        likelihood = Step.likelihood(self.variance_factors, len(self.wave.matches))
        return lambda misfits: np.array([likelihood(np.append(m, misfits))[0][0] for m in moments])

    def values(self, scores: Floats) -> Floats:
        """The error coordinates at normal scores of their priors."""
        curves = (unknown.curve for unknown in self.exact.unknowns)
        values = [value_at(curve, each) for curve, each in zip(curves, scores.T, strict=True)]
        return self.exact.chart.coordinates(np.transpose(values).clip(1e-300))

    def approximate(self) -> Floats:
        """A sample of the error coordinates from a Laplace approximation, needing no table."""
        space, k = self.wave.emulator.ensemble.space, len(self.exact.unknowns)
        start, allowed = prior_population(space, self.within, POPULATION, self.rng)
        unit, log_weights = self.wave.match.search(start, allowed, self.rng).pooled()
        moments = [row[0].moments(space.from_unit(unit)) for row in self.wave.matches]

        def joint(scores: Floats) -> Floats:
            """The log density of z at each pooled point, with experiments taken as independent."""
            misfits = self.exact.misfits(self.values(scores))
            return log_weights + sum(
                misfit.log_likelihood(
                    *misfit._replace(variance_factors=self.variance_factors).terms(*each)
                )
                for misfit, each in zip(misfits, moments, strict=True)
            )

        def cost(scores: Floats) -> float:
            try:
                return float(scores @ scores / 2 - logsumexp(joint(scores)))
            except SingularError:
                return np.inf

        first = min([np.zeros(k), *ndtri(fill_cube(4 * k, k, self.rng))], key=cost)
        self.exact.cross_validate(self.values(first))
        options = {"maxfev": 40 * k, "initial_tr_radius": 0.5, "final_tr_radius": 2e-3}
        mode = minimize(cost, first, method="COBYQA", bounds=[(-6, 6)] * k, options=options).x
        self.probes = space.from_unit(unit[resample(softmax(joint(mode)), 2, self.rng)])
        steps = _STEP * np.eye(k)
        rises = np.array([[cost(mode + (a + b)) for b in (0, *steps)] for a in (0, *steps)])
        hessian = (rises[1:, 1:] - rises[1:, :1] - rises[:1, 1:] + rises[0, 0]) / _STEP**2
        curvatures, axes = np.linalg.eigh(np.where(np.isfinite(hessian), hessian, 0))
        noise = ndtri(fill_cube(POPULATION, k, self.rng)) / np.sqrt(np.abs(curvatures).clip(1))
        return self.values((mode + noise @ axes.T).clip(-REACH, REACH))

    def locate(self, table: Table) -> Floats:
        """A sample of the error coordinates from the posterior that `table` gives."""
        space, unknowns = self.wave.emulator.ensemble.space, self.exact.unknowns
        d, curves = len(space.names), {unknown: unknown.curve for unknown in unknowns}
        calls = coefficient_calls(self.wave.emulator, settings_of(self.wave), space.names)
        likelihood = Step.likelihood(self.variance_factors, len(self.wave.matches))
        tape = Tape.record(
            {name: spline(prior.quantile) for name, prior in space.priors.items()} | curves,
            [Call(likelihood, (*calls, Call(self.step(table), tuple(unknowns))))],
        )
        start, allowed = prior_population(space, self.within, POPULATION, self.rng)

        def log_likelihood(unit: Floats) -> Floats:
            values = tape.terms(ndtri(unit))[:, 0]
            return np.where(allowed(unit[:, :d]) & np.isfinite(values), values, -1e100)

        start = np.hstack([start, fill_cube(POPULATION, len(unknowns), self.rng)])
        search = temper(log_likelihood, start, self.rng, moves=1)
        # Quick tempering lags in the tails, such as the long one of an sd that may well be zero.
        unit, values = search.unit[-1], search.log_likelihood[-1]
        unit, _ = move(unit, values, log_likelihood, np.asarray, self.rng, _TAIL_MOVES)
        self.probes = space.from_unit(unit[:: POPULATION // 2, :d])
        return self.values(ndtri(unit[:, d:]))

    def settle(self, point: Floats) -> None:
        """Cross-validate, and fit the variance factors, at one error setting."""
        space = self.wave.emulator.ensemble.space
        start, allowed = prior_population(space, self.within, POPULATION, self.rng)
        factors = []
        for row, misfit in zip(self.wave.matches, self.exact.cross_validate(point), strict=True):
            match = replace(row[0], misfit=misfit)
            factors.append(
                match.inflated(match.search(start, allowed, self.rng)).misfit.variance_factors
            )
        self.variance_factors = np.max(factors, axis=0)


def learn(
    wave: BasisWave,
    within: NROY | None,
    alignments: Sequence[Alignment],
    unknowns: Sequence[Unknown],
) -> Learned:
    """Tabulate the misfits of `wave`'s experiments over the unknown error terms."""
    bar: Any = progress(itertools.count(), "Tabulating the errors")
    # Left to the garbage collector, the bar would raise in a later cell of a notebook.
    with bar, small_matrices(wave.emulator.ensemble.n_runs):
        return _learn(wave, within, Exact(wave.emulator, alignments, unknowns, bar.update))


def _learn(wave: BasisWave, within: NROY | None, exact: Exact) -> Learned:
    alignments, unknowns, space = exact.alignments, exact.unknowns, wave.emulator.ensemble.space
    rng, k = np.random.default_rng(0), len(unknowns)  # fixed, as the likelihood must not be random
    anywhere = space.from_unit(prior_population(space, within, 4, rng)[0])
    learner = _Learner(wave, within, exact, wave.variance_factors, rng, anywhere)
    sample = learner.approximate()
    learner.settle(np.median(sample, axis=0))

    def finish(*tables: Table) -> Learned:
        step = learner.step(*tables)
        return Learned(step, learner.variance_factors, exact.outside, exact.chart, tables[0].box)

    wide, affordable = [], int(_CELL_BUDGET / sum(alignment.size for alignment in alignments))
    if affordable >= 12 * k:
        prior = Box.around(learner.values(ndtri(fill_cube(1024, k, rng))), 0.04)
        learner.probes = np.vstack([learner.probes, anywhere])
        with suppress(SingularError):  # in a corner of the prior, which the posterior may avoid
            # A single dimension has so few nodes that the last may be right by chance.
            whole = learner.fit(prior, TOLERANCE / (30 if k == 1 else 1), _FAR, 600, affordable)
            wide = [whole] if whole.error < 1 else []
    if wide and prior.holds(sample).mean() > 0.99:
        if whole.error <= TOLERANCE:
            return finish(whole)
        sample = learner.locate(whole)

    costly = np.arange(k) != exact.chart.scale  # the coordinates that need factorisations
    floored = costly & [unknown.is_sd for unknown in unknowns]
    margin = _MARGIN if costly.sum() < 3 else _NARROW_MARGIN
    box = Box.around(sample, margin, floored)
    tolerance = _ROUGH
    for _ in range(_MAX_ROUNDS):
        table = learner.fit(box, tolerance, _NEAR, 8000, 1000)  # nodes are reused if the box stays
        if table.error <= 10 * TOLERANCE and tolerance < _ROUGH:
            return finish(table, *wide)
        sample = learner.locate(table)
        if np.sum(~box.holds(sample, margin / 25)) > 1 or table.error > 10 * _ROUGH:
            box, tolerance = _next_box(box, Box.around(sample, margin, floored), sample), _ROUGH
        elif tolerance == _ROUGH:
            tolerance = 4 * TOLERANCE
        # The nodes ran out, but the table may be wrong only in corners that have no mass.
        elif table.error <= _ROUGH and learner.error(table, sample) <= _TYPICAL:
            return finish(table, *wide)
    raise TableError(
        f"The likelihood varies too sharply over {listing(u.names[0] for u in unknowns)} to be "
        f"tabulated: the error is {table.error:.2g} in log density. Narrow their priors, fix some "
        "at numbers, or add WhiteNoise to the error."
    )


def _next_box(old: Box, new: Box, sample: Floats) -> Box:
    """The `new` box, with a long stride wherever the sample presses on the `old`."""
    (low, high), stride = np.quantile(sample, [0.1, 0.9], axis=0), (old.upper - old.lower) / 2
    return new._replace(
        lower=np.minimum(new.lower, np.where(low < old.lower, old.lower - stride, np.inf)),
        upper=np.maximum(new.upper, np.where(high > old.upper, old.upper + stride, -np.inf)),
    )
