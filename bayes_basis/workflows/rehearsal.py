"""A rehearsal of the whole analysis, with held-out runs standing in for the observations."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom

from bayes_basis._display import Summary, count, percent, representations
from bayes_basis._messages import check_count
from bayes_basis._progress import activity, progress
from bayes_basis._threads import single_threaded_blas
from bayes_basis._types import Floats, Seed
from bayes_basis.basis import Geometry
from bayes_basis.basis.selection import RISK
from bayes_basis.data import Ensemble, Observations
from bayes_basis.emulators import Emulator, fit_emulator
from bayes_basis.emulators.groups import assign_folds, find_groups
from bayes_basis.parameters.spread import CONSTRAINED, contraction
from bayes_basis.problem import Domain, Problem
from bayes_basis.problem.bounds import Bound, check_bound, reconstruction_ratio
from bayes_basis.problem.discrepancy.stating import as_stated
from bayes_basis.problem.experiment import Experiment
from bayes_basis.problem.null import NullDistribution

_SURVEY = 2**13  # prior points that measure each NROY share


def _summary(rehearsal: Rehearsal) -> Summary:
    """Whether known truths were kept and covered, and which parameters can be learned."""
    n, lost = len(rehearsal.cases), int(rehearsal.cases["ruled_out"].sum())
    facts = {
        "truth ruled out": f"{lost} of {n} (nominally 0.5%)",
        "mean NROY share": percent(rehearsal.fraction),
    }
    cautions, table = [], None
    if binom.sf(lost - 1, n, 0.005) < 0.01:
        cautions.append("The truth is ruled out too often. Add runs, or widen the errors.")
    if len(rehearsal.estimates):
        table = rehearsal.parameters.rename_axis(None)
        facts["inside 90% intervals"] = f"{rehearsal.coverage:.0%}"
        if binom.cdf(round(n * rehearsal.coverage), n, 0.9) < 0.01:
            cautions.append("The posterior is overconfident. Add runs, or widen the errors.")
    return Summary(f"Rehearsal on {count(n, 'held-out run')}", facts, table, tuple(cautions))


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """What history matching and calibration did where the truth was known. See `rehearse`.

    Attributes
    ----------
    cases
        A row for each run: whether it was `terminal`, whether it was `ruled_out` (which includes
        that), and the NROY `fraction`.
    estimates
        A row for each run and parameter that had a posterior: the `truth`, the posterior `mean`,
        its central 90% interval (`lower`, `upper`), and its `contraction`, which is one less the
        ratio of posterior to prior variance, on the scale of prior quantiles. A level of a `Choice`
        is given as its position.
    """

    cases: pd.DataFrame
    estimates: pd.DataFrame

    __repr__, _repr_html_ = representations(_summary)

    @property
    def ruled_out(self) -> float:
        """How often the true parameters were ruled out. It should be near 0.5%."""
        return float(self.cases["ruled_out"].mean())

    @property
    def fraction(self) -> float:
        """The mean share of the prior that was left."""
        return float(self.cases["fraction"].mean())

    @property
    def coverage(self) -> float:
        """How often the central 90% intervals held the truth."""
        return float(self.estimates["covered"].mean())

    @property
    def parameters(self) -> pd.DataFrame:
        """For each parameter: coverage, RMSE, median contraction, and whether it is constrained."""
        groups = self.estimates.assign(square=lambda t: (t["mean"] - t["truth"]) ** 2).groupby(
            "parameter", sort=False
        )
        median = groups["contraction"].median()
        return pd.DataFrame(
            {
                "coverage": groups["covered"].mean(),
                "rmse": np.sqrt(groups["square"].mean()),
                "contraction": median,
                "constrained": median > CONSTRAINED,
            }
        )


@activity("Rehearsal")
def rehearse(
    ensemble: Ensemble,
    observations: Observations,
    *,
    test: Ensemble | None = None,
    n_cases: int = 50,
    bound: Bound = "calibrated",
    random_seed: Seed = None,
    **options: Any,
) -> Rehearsal:
    """Match and calibrate against runs that the emulator has not seen, plus noise from W.

    Parameters
    ----------
    ensemble
    observations
        Give the observed cells and the errors, with any unknowns at their prior medians. Their
        values serve only to learn a discrepancy that is left out, which each case then has.
    test
        Runs to stand in for the observations. By default each fifth of `ensemble` does in turn,
        with the emulator refitted to the rest, so the figures are a little pessimistic.
    n_cases
        The most runs to try.
    bound, **options
        As for `history_match` and `fit_emulator`.
    """
    check_count("n_cases", n_cases)
    check_bound(bound)
    rng = np.random.default_rng(random_seed)
    experiment = observations.first_experiment()
    if experiment.discrepancy is None:
        experiment = as_stated(fit_emulator(ensemble, experiment, rotate=False), experiment)
    splits = list(_splits(ensemble, test, n_cases, rng))

    def trials() -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        for train, held_out in splits:
            emulator = fit_emulator(train, experiment, **{"rotate": False, **options})
            yield from _trials(emulator, experiment, held_out, bound, rng)

    total = sum(held_out.n_runs for _, held_out in splits)
    cases, estimates = zip(*progress(trials(), "Rehearsing", total), strict=True)
    return Rehearsal(pd.DataFrame(cases).set_index("run"), pd.concat(estimates, ignore_index=True))


def _splits(
    ensemble: Ensemble, test: Ensemble | None, n_cases: int, rng: np.random.Generator
) -> Iterator[tuple[Ensemble, Ensemble]]:
    """Training runs, and the runs to try on them. Runs outside the priors cannot be the truth."""
    source = test or ensemble
    values = ensemble.space.values(source.design)
    eligible = np.flatnonzero(
        ensemble.space.supports(values) & (ensemble.space.violation(values) <= 1)
    )
    if not len(eligible):
        raise ValueError("Every run lies outside the priors, so none can stand in for the truth.")
    chosen = np.sort(rng.permutation(eligible)[:n_cases])
    if test:
        yield ensemble, test.select(chosen)
        return
    folds = assign_folds(find_groups(ensemble.inputs))
    for fold in np.unique(folds[chosen]):
        yield ensemble.select(folds != fold), ensemble.select(chosen[folds[chosen] == fold])


@dataclass(frozen=True, eq=False)
class _Simulated(Experiment):
    """An experiment whose z is known only in whitened coordinates."""

    geometry: Geometry = field()
    null: NullDistribution = field()


def _trials(
    emulator: Emulator,
    observations: Observations,
    held_out: Ensemble,
    bound: Bound,
    rng: np.random.Generator,
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    alignment = observations.align(emulator.ensemble)
    span, space, factor = emulator.basis.span, emulator.ensemble.space, alignment.factor()
    fields = alignment.observe(emulator.ensemble.layout.flatten(held_out.outputs))
    if np.isnan(fields).any():
        raise ValueError("The runs in `test` lack observed cells that `ensemble` has. Mask those.")
    geometries = Geometry.split(span.whiten(alignment, factor, fields), len(span), factor)
    d, domain = len(space.names), Domain(space)
    survey, moments = space.from_unit(domain.population(_SURVEY, rng)), None

    for run, values, clean in zip(
        held_out.design.index, space.values(held_out.design), geometries, strict=True
    ):
        geometry, truth = _add_noise(clean, rng), values[None, :d]
        case = {"run": run, "terminal": True, "ruled_out": True, "fraction": 0.0}
        posterior = np.empty((0, d))
        with single_threaded_blas():
            near = emulator.corrected_for(geometry.rows, geometry.observed)
            null = NullDistribution.measure(near, geometry)
        if reconstruction_ratio(bound, RISK, null, geometry) < 1:
            experiment = _Simulated(near, observations, values[d:], geometry, null)
            with single_threaded_blas():
                problem = Problem.fit(observations, [(experiment,)], domain, rng)
                rule, posterior = problem.rule(bound, domain, rng), problem.best_fits
                if (problem.corrections.variance_factors > 1).any():
                    posterior = problem.search(domain, rng).unit[-1]
            posterior = posterior[rule.score(space.from_unit(posterior)) <= 1]
            if moments is None or space.controls:
                moments = emulator.predictor.moments(space.inputs(survey, values[d:]))
            variance = (moments[1] + near.widened.added) * near.widened.variance
            misfit, threshold = rule.tolerances[0][0]
            case |= {
                "terminal": False,
                "ruled_out": bool(rule.score(truth)[0] > 1),
                "fraction": float(np.mean(misfit.terms(moments[0], variance)[0] <= threshold)),
            }
        yield case, _estimates(emulator, run, truth[0], posterior)


def _add_noise(geometry: Geometry, rng: np.random.Generator) -> Geometry:
    """Whitened noise is standard normal, so it needs no field."""
    outside = (
        rng.noncentral_chisquare(geometry.n_outside, geometry.outside)
        if geometry.n_outside
        else 0.0
    )
    return replace(geometry, observed=rng.normal(geometry.observed), outside=float(outside))


def _estimates(emulator: Emulator, run: object, truth: Floats, unit: Floats) -> pd.DataFrame:
    """Summaries of a posterior sample in the unit cube; no rows if there is none."""
    space = emulator.ensemble.space
    points = unit if len(unit) else np.full((1, len(truth)), 0.5)
    values = space.from_unit(points)
    lower, upper = np.quantile(values, [0.05, 0.95], axis=0)
    covered = (lower <= truth) & (truth <= upper)
    for j in space.positions([name for name in space.names if name in space.choices]):
        # Levels have no order: the truth is covered if it is among the likeliest that hold 90%.
        shares = np.bincount(values[:, j].astype(int), minlength=int(truth[j]) + 1) / len(values)
        covered[j] = shares[shares > shares[int(truth[j])]].sum() < 0.9
    table = pd.DataFrame(
        {
            "run": [run] * len(truth),
            "parameter": space.names,
            "truth": truth,
            "mean": values.mean(axis=0),
            "lower": lower,
            "upper": upper,
            "covered": covered,
            "contraction": contraction(space, values),
        }
    )
    return table if len(unit) else table.iloc[:0]
