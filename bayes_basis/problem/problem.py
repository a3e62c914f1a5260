"""`Problem`: an emulator, observations and every correction of variance, as one value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from bayes_basis._display import Summary, count, names, representations
from bayes_basis._progress import progress
from bayes_basis._types import Floats, Seed
from bayes_basis.basis import Geometry, Misfit
from bayes_basis.basis.selection import RISK
from bayes_basis.data import Ensemble, Observations
from bayes_basis.emulators import CellEmulator, Corrections, Emulator, Validation
from bayes_basis.emulators.predictors import Predictor
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.space import Points, read_columns
from bayes_basis.problem.arguments import basis_emulator, check_arguments
from bayes_basis.problem.bounds import Bound, check_bound, threshold_of
from bayes_basis.problem.diagnosis import empty_space
from bayes_basis.problem.discrepancy.evidence import Evidence
from bayes_basis.problem.discrepancy.fitting import fit_errors
from bayes_basis.problem.discrepancy.learned import LearnedDiscrepancy
from bayes_basis.problem.domain import POPULATION, Domain, Restriction
from bayes_basis.problem.error_fit import ErrorFit
from bayes_basis.problem.experiment import Experiment, experiments_of
from bayes_basis.problem.fingerprint import fingerprint
from bayes_basis.problem.learned_errors import LearnedErrors
from bayes_basis.problem.likelihood import KnownErrors, Likelihood
from bayes_basis.problem.mixture import Mixture, joined
from bayes_basis.problem.null import remainder_size
from bayes_basis.problem.rules import FieldRule, Tolerance, screening_order
from bayes_basis.problem.search import Found, search, spread_along
from bayes_basis.problem.setting_up import with_learned, with_stated
from bayes_basis.problem.variance_factors import ceilings, fit_factors

_STARTS = 16  # runs from which a search looks for modes
_POOLED = 2000  # points of a search that the variance factors are fitted on
_PROBES = 3  # best fits, and as many runs, at which tables of the learned errors are checked


def _summary(problem: Problem) -> Summary:
    emulator, experiments = problem.emulator, problem.alternatives[0]
    cells = count(sum(each.alignment.size for each in experiments), "cell")
    facts = {
        "parameters": names(problem.space.names),
        "emulator": f"{count(emulator.basis.n_vectors, 'vector')} from "
        + count(emulator.ensemble.n_runs, "run"),
        "observed": f"{cells} in {count(len(experiments), 'experiment')}",
        "learned errors": names(problem.observations.unknowns()),
    }
    if problem.discrepancy is not None:
        facts["discrepancy"] = problem.discrepancy.sentence
    return Summary("Calibration problem", {**facts, **problem.corrections.summary().facts})


@dataclass(frozen=True, eq=False)
class Problem:
    """What history matching and calibration both work from. Make one with `Problem.of`.

    Attributes
    ----------
    emulator, observations
    corrections
        All five, as numbers.
    alternatives
        For each credible value of the errors, the experiments. Known errors have one value.
    best_fits : (points, d)
        Prior quantiles at which the search for the best fit ended.
    discrepancy
        What was learned of it, if the observations left it out. `alternatives` then allow for it.
    error_fit
        The best fit of the errors that have priors, if any have.
    """

    emulator: Emulator
    observations: Observations
    corrections: Corrections
    alternatives: tuple[tuple[Experiment, ...], ...]
    best_fits: Floats
    discrepancy: LearnedDiscrepancy | None = None
    error_fit: ErrorFit | None = None

    __repr__, _repr_html_ = representations(_summary)

    @classmethod
    def of(
        cls,
        emulator: Emulator | CellEmulator,
        observations: Observations,
        within: Restriction | None = None,
        *,
        bound: Bound = "calibrated",
        random_seed: Seed = 0,
    ) -> Self:
        """Set the emulator against the observations, and estimate the last two corrections.

        Parameters
        ----------
        emulator, observations
        within
            The NROY space of earlier waves, outside which the emulator is not relied on.
        bound
            As for `history_match`. Here it only decides what counts as the terminal case.
        random_seed
            For the search. The default is fixed, so that the same inputs give the same problem.

        Raises
        ------
        TerminalCaseError
            If no coefficients on the basis reproduce the observations.
        """
        emulator = basis_emulator(emulator)
        check_arguments(emulator.ensemble, observations, within)
        check_bound(bound)
        emulator = emulator.near(observations)
        domain = Domain(emulator.ensemble.space, within)
        rng = np.random.default_rng(random_seed)
        fit = partial(cls.fit, domain=domain, rng=rng)
        if observations.discrepancy is None:
            found = with_learned(emulator, observations, bound, fit, domain, rng)
        else:
            found = with_stated(emulator, observations, bound, fit)
        return replace(found, observations=observations)

    @classmethod
    def fit(
        cls,
        observations: Observations,
        alternatives: Sequence[tuple[Experiment, ...]],
        domain: Domain,
        rng: np.random.Generator,
    ) -> Self:
        """`of`, for experiments that have been checked: search, then set the variance factors."""
        emulator, d = alternatives[0][0].emulator, len(domain.space.names)
        wanted, ones = emulator.corrections.variance_factors, np.ones(emulator.basis.n_vectors)
        outside = np.array([each.null.outside for each in alternatives[0]])
        corrections = replace(emulator.corrections, outside=outside, variance_factors=ones)
        draft = cls(emulator, observations, corrections, tuple(alternatives), np.empty((0, d)))
        factors, best_fits = ones * (wanted or 1), []
        for experiments in progress(alternatives, "Searching"):
            single = replace(draft, alternatives=(experiments,))
            found = single.search(domain, rng)
            if wanted is None:
                largest = ceilings(single.misfits, emulator.basis.subspace.scores, emulator.skill)
                own = fit_factors(single.misfits, *found.sample(_POOLED), largest)
                factors = np.maximum(factors, own)
            best_fits.append(found.unit[-1])
        corrections = replace(corrections, variance_factors=factors)
        return replace(draft, corrections=corrections, best_fits=np.vstack(best_fits))

    @property
    def space(self) -> ParameterSpace:
        """The parameters and their priors."""
        return self.emulator.ensemble.space

    def implausibility(self, points: Points) -> Floats:
        """I(x): the squared distance of the observations from each prediction, in its variance.

        It covers all the experiments together. Errors that have priors are read from the columns
        of `points` that bear their names, such as ``error_sd``.
        """
        return self.likelihood.implausibility(*self._columns(points))

    def log_likelihood(self, points: Points) -> Floats:
        """log p(z | x), with the emulator's error integrated out. See `implausibility`."""
        return self.likelihood(*self._columns(points))

    def validate(self, ensemble: Ensemble | None = None) -> Validation:
        """`Emulator.validate`, for the variance that matching and calibration use."""
        emulator = self.emulator.as_calibrated(self.corrections.variance_factors)
        return emulator.validate(ensemble, self.observations)

    def fix(self, errors: Mapping[str, float]) -> Self:
        """The problem with numbers for all of its unknown errors, and the same corrections."""
        observations = self.observations.fix(errors)
        learned = self.discrepancy and self.discrepancy.fix(errors)
        experiments = (
            learned.experiments if learned else experiments_of(self.emulator, observations)
        )
        fixed = replace(self, observations=observations, alternatives=(experiments,))
        return replace(fixed, discrepancy=learned, error_fit=None)

    def is_of(self, emulator: Emulator, observations: Observations) -> bool:
        """Whether these are the emulator and the observations, or equal copies of them."""
        if emulator is self.emulator and observations is self.observations:
            return True
        alike = np.array_equal(emulator.mean_variance, self.emulator.mean_variance)
        return alike and fingerprint(emulator, observations) == self.fingerprint

    @cached_property
    def likelihood(self) -> Likelihood:
        """log p(z | x, errors) on arrays, with its gradient."""
        unknowns, learned = self.observations.unknowns(), self.discrepancy
        factors = np.tile(self.corrections.variance_factors, len(self.controls))
        mixture = learned.mixture({}) if learned else Mixture.of([joined(self.misfits)])
        errors = KnownErrors(mixture._replace(variance_factors=factors))
        given = self.space, self.emulator.widened, self.controls, unknowns
        likelihood = Likelihood(*given, errors, learned.credible if learned else 0)
        return (
            replace(likelihood, errors=self._learned_errors(likelihood)) if unknowns else likelihood
        )

    @cached_property
    def fitted_errors(self) -> ErrorFit:
        """`error_fit`, worked out now for a problem that was put together without one."""
        return self.error_fit or fit_errors(self.emulator, self.observations)

    def _learned_errors(self, likelihood: Likelihood) -> LearnedErrors:
        """The misfits at any errors, given a `likelihood` that has them at one value."""
        emulator, observations, learned = self.emulator, self.observations, self.discrepancy
        fit, mixture = self.fitted_errors, likelihood.errors.at(np.empty(0))
        if learned is None:
            known = experiments_of(emulator, observations.fix(fit.values))
            evidence = Evidence(known, (), np.asarray(self.corrections.outside))
            reweigh = evidence.reweigher(experiments_of(emulator, observations))

        def exact(errors: dict[str, float]) -> Mixture:
            found = learned.mixture(errors) if learned else Mixture.of([reweigh(errors).base])
            return found._replace(variance_factors=mixture.variance_factors)

        runs = emulator.ensemble.values[:_PROBES, : len(self.space.names)]
        points = np.vstack([self.space.from_unit(self.best_fits[:_PROBES]), runs])
        spread = np.tile(emulator.basis.subspace.scores.std(axis=0), len(self.controls))
        return LearnedErrors(fit, exact, likelihood.moments(points, independent=True), spread)

    @cached_property
    def fingerprint(self) -> str:
        """The same for equal emulators and observations, even after saving and loading."""
        return fingerprint(self.emulator, self.observations)

    @cached_property
    def controls(self) -> Floats:
        """Those of each experiment, (experiments, controls)."""
        return np.array([each.controls for each in self.alternatives[0]])

    @cached_property
    def misfits(self) -> list[Misfit]:
        """Theorem 1 for each experiment, under the first value of the errors."""
        return [self.misfit(e, each.geometry) for e, each in enumerate(self.alternatives[0])]

    def misfit(self, e: int, geometry: Geometry) -> Misfit:
        """Theorem 1 for experiment `e`, under the errors that gave `geometry`."""
        subspace, own = self.emulator.basis.subspace, self.alternatives[0][e]
        same = geometry.rows is own.geometry.rows
        projector = own.null.projector if same else subspace.projector(geometry.rows)
        outside = self.corrections.outside[e] * remainder_size(subspace, geometry)
        misfit = projector.misfit(geometry, outside)
        return misfit._replace(variance_factors=self.corrections.variance_factors)

    def moments(self, values: Floats) -> list[tuple[Floats, Floats]]:
        """For each experiment, the coefficients' means and variances before the factors."""
        predictor = self.emulator.widened
        return [predictor.moments(self.space.inputs(values, each)) for each in self.controls]

    def search(
        self,
        domain: Domain,
        rng: np.random.Generator,
        moves: float = 1,
        size: int = POPULATION,
        predictor: Predictor | None = None,
    ) -> Found:
        """Temper from the prior to the posterior, with the experiments taken as independent.

        A `predictor` takes the place of the emulator's.
        """
        space, errors = self.space, Mixture.of([joined(self.misfits)])
        near = self.emulator.ensemble.values[self.emulator.nearness == 1, : len(space.names)]
        runs = space.to_unit(rng.permutation(near[space.supports(near)])[:_STARTS])
        moments = partial(
            replace(self.likelihood, predictor=predictor or self.emulator.widened).moments,
            independent=True,
        )
        return search(moments, errors, domain, runs, rng, moves, size)

    def spread_along(self, fits: Floats, domain: Domain, rng: np.random.Generator) -> Floats:
        """A search's `fits`, once they have had the time to reach the ends of a thin ridge."""
        moments = partial(self.likelihood.moments, independent=True)
        return spread_along(moments, Mixture.of([joined(self.misfits)]), domain, fits, rng)

    def rule(self, bound: Bound, domain: Domain, rng: np.random.Generator) -> FieldRule:
        """The rule that keeps what is not implausible under `bound`."""
        emulator, risk, rows = self.emulator, RISK / len(self.controls), []
        least = np.zeros((len(self.controls), emulator.basis.n_vectors))
        if bound == "pragmatic":
            sample = self.space.from_unit(domain.population(POPULATION, rng))
            sample = np.vstack([sample, emulator.ensemble.values[:, : sample.shape[1]]])
            least = np.array([variance.min(axis=0) for _, variance in self.moments(sample)])
        for e, experiments in enumerate(zip(*self.alternatives, strict=True)):
            row = []
            for each in experiments:
                misfit = self.misfit(e, each.geometry)
                given = each.null, each.geometry, misfit, least[e]
                row.append(Tolerance(misfit, threshold_of(bound, risk, *given)))
            rows.append(tuple(row))
        variance = (emulator.mean_variance + emulator.widened.added) * emulator.corrections.local
        order = screening_order(rows[0][0], emulator.basis.subspace.scores, variance)
        return FieldRule(self.space, emulator.widened, self.controls, tuple(rows), order)

    def checked_rule(self, bound: Bound, domain: Domain, rng: np.random.Generator) -> FieldRule:
        """`rule`, or an `EmptyNROYError` if it keeps nothing of the `domain`."""
        rule = self.rule(bound, domain, rng)
        if (best := domain.nearest_miss(rule, self.best_fits, rng)) is not None:
            raise empty_space(rule, self.alternatives[0], bound, self.space.from_unit(best))
        return rule

    def moments_at(self, unit: Floats) -> tuple[Floats, Floats]:
        """The coefficients' means and variances at prior quantiles, with the variance factors."""
        mean, variance = self.likelihood.moments(self.space.from_unit(unit), independent=True)
        return mean, variance * joined(self.misfits).variance_factors

    def _columns(self, points: Points) -> tuple[Floats, Floats]:
        """The parameters and the learned errors at each point."""
        errors = read_columns(points, list(self.observations.unknowns()))
        return self.space.values(points, controls=False), errors
