"""`compare_methods`: history matching and Kennedy–O'Hagan calibration, side by side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from numbers import Real
from time import perf_counter
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._display import Summary, count, names, number, percent, representations
from bayes_basis._progress import activity, progress
from bayes_basis._types import Floats, Seed
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.inference import SamplingError
from bayes_basis.inference.calibration import calibrated
from bayes_basis.inference.observed import ObservedFields
from bayes_basis.inference.posterior import Posterior
from bayes_basis.inference.process import FieldProcess
from bayes_basis.inference.samplers import Effort
from bayes_basis.inference.samplers.walkers import Walkers
from bayes_basis.inference.unknowns import in_model
from bayes_basis.matching import NROY, history_match
from bayes_basis.matching.wave import BasisWave
from bayes_basis.parameters import ParameterSpace
from bayes_basis.parameters.levels import variable_names
from bayes_basis.parameters.spread import contraction
from bayes_basis.problem import EmptyNROYError, TerminalCaseError
from bayes_basis.problem.arguments import basis_emulator, check_arguments
from bayes_basis.problem.bounds import Bound
from bayes_basis.problem.domain import POPULATION
from bayes_basis.search.populations import temper
from bayes_basis.workflows.alternatives import with_fixed_discrepancy, with_learned_discrepancy
from bayes_basis.workflows.scoring import Split

_REFUSALS = {
    TerminalCaseError: "terminal case",
    EmptyNROYError: "all ruled out",
    SamplingError: "sampling failed",
}
_MEASURES = ("contraction", "outside_nroy", "crps", "coverage", "seconds")
_CHAINS, _TUNE, _PREDICTIONS = 4, 400, 100
_MOST_RANGES = 3  # in the summary
_OUTSIDE = 0.05  # share of a posterior that calls for attention


def _summary(comparison: MethodComparison) -> Summary:
    table, space = comparison.table, comparison.space
    formats = number, percent, number, percent, "{:.1f}".format
    shown = pd.DataFrame(index=list(table.index))
    for name, show in zip(_MEASURES, formats, strict=True):
        shown[name] = table[name].round(3).map(show, na_action="ignore")
    learned = table[[f"{name} contraction" for name in space.names]].max().to_numpy()
    for j in sorted(np.argsort(-learned)[:_MOST_RANGES]):
        if (name := space.names[j]) in space.choices:
            continue
        low, high = (
            table[f"{name} {end}"].map(number, na_action="ignore") for end in ("5%", "95%")
        )
        shown[f"{name} (90%)"] = low.combine(high, "{} to {}".format).where(low.notna())
    if comparison.refusals:
        shown = pd.concat([table["status"].rename_axis(None), shown], axis=1)
    learned_ones = comparison.observations["learned"]
    facts = {
        "parameters": names(space.names),
        "learned": names(
            [*learned_ones.unknowns(), *["discrepancy"] * (learned_ones.discrepancy is None)]
        ),
        "scored on": count(comparison.n_held_out, "held-out cell"),
    }
    cautions = [
        f"{percent(share)} of the posterior “{method}” lies outside the NROY space."
        for method, share in table["outside_nroy"].items()
        if share > _OUTSIDE
    ]
    if comparison.refusals:
        method, error = next(iter(comparison.refusals.items()))
        cautions.append(f"“{method}” was refused. {error}")
    shown = shown.dropna(axis=1, how="all").fillna("")
    return Summary("Comparison of methods", facts, shown, tuple(cautions))


@dataclass(frozen=True, eq=False)
class MethodComparison:
    """What each method made of the same observations. See `compare_methods`.

    Attributes
    ----------
    table
        A row for each method. `status` is "ok" or why it was refused. `contraction` is the share
        of the prior's variance removed, on the scale of prior quantiles and averaged over the
        parameters. `outside_nroy` is the share of its draws that `nroy` rules out. `crps` (lower
        is better) and `coverage` (of 90% intervals) score the held-out cells. `seconds` is the
        time for one fit, with its wave. Each parameter's 5% and 95% points and contraction follow.
    samples, refusals
        By method, its draws of the parameters or else the error that it raised.
    posteriors
        By method, the result of `calibrate`.
    nroy
        The space of the first row, or None if that was refused.
    observations
        Those that the "fixed" and the "learned" posteriors used.
    """

    table: pd.DataFrame
    samples: Mapping[str, pd.DataFrame]
    refusals: Mapping[str, Exception]
    posteriors: Mapping[str, xr.DataTree]
    nroy: NROY | None
    observations: Mapping[str, Observations]
    space: ParameterSpace
    n_held_out: int

    __repr__, _repr_html_ = representations(_summary)


@activity("Comparing methods")
def compare_methods(
    emulator: Emulator,
    observations: Observations,
    within: NROY | None = None,
    *,
    held_out: float = 0.2,
    draws: int = 500,
    random_seed: Seed = None,
) -> MethodComparison:
    """History matching and calibration on the same observations, in one table.

    The methods are the NROY space, that space weighted by exp(−I) (Figure 7 of Salter and
    Williamson 2022), and posteriors with a fixed and with a learned discrepancy. Each posterior
    is taken over the whole prior, and again after a wave under its own errors. A method that is
    refused, as in the terminal case, is a row that says so.

    Parameters
    ----------
    emulator
    observations
        History matching takes them as they are. A discrepancy with priors is fixed at their
        medians. A fixed one is learned up to a factor, with a LogNormal(0, 1) prior. If it is
        zero or left out, zero is the fixed one, and the learned one is that of `calibrate`.
    within
        Earlier waves, which may end with this emulator's own.
    held_out
        The share of each field's observed cells that a second fit of each method must predict.
        Zero skips those fits. All but the scores comes from the fits to every cell.
    draws
        For each of four chains. The NROY spaces get as many points in all.
    random_seed
    """
    emulator = basis_emulator(emulator)
    check_arguments(emulator.ensemble, observations, within)
    Effort(draws, _TUNE, _CHAINS).check()
    for key, source in observations.unknowns().items():
        in_model(source, key, ())
    if not (isinstance(held_out, Real) and 0 <= held_out <= 0.5):
        raise ValueError(f"Expected `held_out` as a share from 0 to 0.5, but got {held_out!r}.")
    rng, ensemble = np.random.default_rng(random_seed), emulator.ensemble
    bound: Bound = "calibrated"
    last = within.waves[-1] if within else None
    if within and isinstance(last, BasisWave) and last.problem.is_of(emulator, observations):
        bound, earlier = last.bound, len(within.waves) - 1
        within = within.up_to(earlier) if earlier else None
    split = Split.of(observations, ensemble, held_out)
    variants = {
        "fixed": with_fixed_discrepancy(observations),
        "learned": with_learned_discrepancy(observations),
    }
    fitter = _Fitter(emulator, within, bound, draws, rng)
    methods: dict[str, tuple[Callable[..., _Fit], Observations]] = {
        "NROY": (fitter.uniform, observations),
        "weighted NROY": (fitter.weighted, observations),
    }
    for kind, each in variants.items():
        methods[f"{kind} discrepancy"] = fitter.posterior, each
        methods[f"{kind}, after a wave"] = partial(fitter.posterior, wave=True), each

    rows: dict[str, dict[str, Any]] = {}
    fits, refusals = {}, {}
    hide = cache(split.hide)  # one object each, so waves are reused
    for name, (method, given) in progress(methods.items(), "Comparing"):
        try:
            fits[name] = fit = method(given)
        except tuple(_REFUSALS) as error:
            rows[name], refusals[name] = {"status": _REFUSALS[type(error)]}, error
            continue
        rows[name] = {"status": "ok", "seconds": fit.seconds, **_ranges(ensemble.space, fit.values)}
        if "NROY" in fits:
            kept = fitter.wave(observations)[0].contains(ensemble.space.frame(fit.values))
            rows[name]["outside_nroy"] = 1 - kept.mean()
        if split.size:
            try:
                rows[name] |= _scores(method(hide(given), rough=True), split, rng)
            except tuple(_REFUSALS) as error:
                rows[name]["status"] = f"ok; not scored ({_REFUSALS[type(error)]})"

    parts = ("5%", "95%", "contraction")
    columns = [*_MEASURES, *(f"{name} {part}" for name in ensemble.space.names for part in parts)]
    return MethodComparison(
        pd.DataFrame(rows.values(), pd.Index(rows, name="method"), ["status", *columns]),
        MappingProxyType({name: ensemble.space.frame(fit.values) for name, fit in fits.items()}),
        MappingProxyType(refusals),
        MappingProxyType({k: f.source for k, f in fits.items() if not isinstance(f.source, NROY)}),
        fitter.wave(observations)[0] if "NROY" in fits else None,
        MappingProxyType(variants),
        ensemble.space,
        split.size,
    )


class _Fit(NamedTuple):
    values: Floats  # (draws, d)
    source: Any  # the NROY space, the DataTree or, if it is rough, the `ObservedFields`
    seconds: float


class _Fitter:
    """The methods. Those that start from the same wave share it, and each is charged for it.

    A `rough` fit has only enough points to predict with.
    """

    def __init__(
        self,
        emulator: Emulator,
        within: NROY | None,
        bound: Bound,
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        self.emulator, self.space = emulator, emulator.ensemble.space
        self.draws, self.rng, self.shares_problem = (
            draws,
            rng,
            within is None and bound == "calibrated",
        )

        @cache
        def wave(observations: Observations) -> tuple[NROY, float]:
            start = perf_counter()
            return history_match(emulator, observations, within, bound), perf_counter() - start

        self.wave = wave

    def uniform(self, observations: Observations, rough: bool = False) -> _Fit:
        (nroy, seconds), start = self.wave(observations), perf_counter()
        values = self.space.from_unit(self._inside(nroy, rough))
        return _Fit(values, nroy, seconds + perf_counter() - start)

    def weighted(self, observations: Observations, rough: bool = False) -> _Fit:
        """By tempering, since plain weights would leave a handful of points in a wide space."""
        (nroy, seconds), start = self.wave(observations), perf_counter()

        def log_weight(unit: Floats) -> Floats:
            points = self.space.from_unit(unit)
            kept = nroy.score(points, 1.0) <= 1
            return np.where(kept, -nroy.waves[-1].rule.implausibility(points), -np.inf)

        unit = temper(log_weight, self._inside(nroy, rough), self.rng).unit[-1]
        return _Fit(self.space.from_unit(unit), nroy, seconds + perf_counter() - start)

    def _inside(self, nroy: NROY, rough: bool) -> Floats:
        if rough:
            return nroy.region.population(POPULATION, self.rng)
        return nroy.region.sample(_CHAINS * self.draws, self.rng)

    def posterior(
        self, observations: Observations, wave: bool = False, rough: bool = False
    ) -> _Fit:
        # Over the whole prior, a first wave sets up the same problem as a posterior would.
        matched, seconds = self.wave(observations) if wave or self.shares_problem else (None, 0.0)
        start, observed = perf_counter(), ObservedFields.of(self.emulator, observations, matched)
        target = Posterior(observed, matched if wave else None)
        if rough:
            return _Fit(target.rows(Walkers.settled(target, self.rng).points), observed, 0.0)
        idata = calibrated(target, Effort(self.draws, _TUNE, _CHAINS), self.rng)
        values = [
            idata["posterior"][name].to_numpy().ravel() for name in variable_names(self.space)
        ]
        return _Fit(np.column_stack(values), idata, seconds + perf_counter() - start)


def _ranges(space: ParameterSpace, values: Floats) -> dict[str, float]:
    removed = contraction(space, values)
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    return {"contraction": removed.mean()} | {
        f"{name} {part}": each[j]
        for part, each in {"5%": low, "95%": high, "contraction": removed}.items()
        for j, name in enumerate(space.names)
    }


def _scores(fit: _Fit, split: Split, rng: np.random.Generator) -> dict[str, float]:
    """Every method predicts alike. History matching takes any learned errors at their best fit."""
    if isinstance(fit.source, NROY):
        process = FieldProcess.of_problem(fit.source.problem)
        errors = np.exp(fit.source.problem.fitted_errors.mode)
        rows = np.hstack([fit.values, np.tile(errors, (len(fit.values), 1))])
    else:
        process, rows = fit.source.process, fit.values
    return split.scores(process, rng.permutation(rows)[:_PREDICTIONS], rng)
