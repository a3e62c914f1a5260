"""Stated errors: checking them against the residuals, and writing down a covariance that fits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp
from scipy.stats import chi2

from bayes_basis._threads import small_matrices
from bayes_basis.cov import Cells, Covariance, Matern12, Matern32, Scaled, WhiteNoise
from bayes_basis.data import Observations
from bayes_basis.data.errors import by_field
from bayes_basis.emulators import Emulator
from bayes_basis.problem.belief import Belief
from bayes_basis.problem.bounds import Bound
from bayes_basis.problem.diagnosis import least_factor, reachable
from bayes_basis.problem.discrepancy import family
from bayes_basis.problem.discrepancy.evidence import Evidence
from bayes_basis.problem.discrepancy.family import Form
from bayes_basis.problem.discrepancy.features import features_of
from bayes_basis.problem.discrepancy.learning import Learning
from bayes_basis.problem.discrepancy.mistakes import check_mistakes
from bayes_basis.problem.error_fit import ErrorFit
from bayes_basis.problem.errors import TerminalCaseError
from bayes_basis.problem.experiment import Experiment, experiments_of

# Right errors give a Bayes factor above K against them at most once in K times.
_REFUTED = np.log(1000.0)
_EVIDENT = np.log(10.0)  # the Bayes factor from which a field's discrepancy is written down
_GENEROUS = 0.9  # the quantile of the discrepancy's effect that is written down
_PLAIN = tuple(form for form in family.FORMS if form.smoothness < 2 and not form.shaped)
_KERNELS = {0.5: Matern12, 1.5: Matern32}


def checked_alternatives(
    emulator: Emulator, observations: Observations, errors: ErrorFit, bound: Bound
) -> list[tuple[Experiment, ...]]:
    """The experiments under each credible value of the `errors` that is not the terminal case.

    The papers' bounds test the reconstruction error alone.
    """
    alternatives = [experiments_of(emulator, observations.fix(each)) for each in errors.credible()]
    if bound != "calibrated":
        return reachable(alternatives, bound)
    try:
        alternatives = reachable(alternatives, bound)
        if (excess := _pattern_excess(alternatives[0])) <= 1:
            return alternatives
        advice = (
            "The residuals have a pattern that the stated errors do not allow, so a posterior "
            "would be confidently wrong."
        )
        found = sum(e.null.misfit(e.geometry).reconstruction_error for e in alternatives[0])
        error = TerminalCaseError("ensemble cannot reach", found, found / excess, 1.0, 1.0, advice)
    except TerminalCaseError as caught:
        error = caught
    if error.cause != "truncated basis":
        _raise_multipliers(error, alternatives[0])
        _add_remedy(error, emulator, observations)
    raise error


def _pattern_excess(experiments: Sequence[Experiment]) -> float:
    """Above 1 if the errors leave a pattern in the residuals, at any of several scales.

    One of the patterns tried is that of parameters which differ between parts of a field. A pattern
    must also be larger than any that the emulator leaves of a run that it has not seen.
    """
    emulator = experiments[0].emulator
    with small_matrices(emulator.ensemble.n_runs):
        evidence = Evidence.of(experiments, features_of(experiments, few=True))
        weighed = evidence.weigh(Belief.of_runs(emulator, len(experiments)), family.CHECKED_FORMS)
    odds = float(logsumexp([each.log_factor for each in weighed]) - np.log(len(weighed)))
    if odds <= _REFUTED:
        return odds / _REFUTED
    node = tuple(each.forms[each.quantiles(0.5)[0]] for each in weighed)
    removed = evidence.base.reconstruction_error - evidence.misfit(node).reconstruction_error
    allowed = 1e-9
    for each in experiments:  # what the null distribution allows beyond the noise
        noise = chi2.isf(1e-4, max(each.geometry.size - each.null.rank, 1))
        allowed += max(each.null.most_reconstruction_error - noise, 0.0)
    return min(odds / _REFUTED, removed / allowed)


def _raise_multipliers(error: TerminalCaseError, experiments: Sequence[Experiment]) -> None:
    """Raise the factors that `error` promises, until they also leave no pattern."""

    def excess(factor: float, roles: Sequence[str]) -> float:
        def widened(each: Experiment) -> Experiment:
            stated = {
                k: by_field(getattr(each.observations, k), each.alignment.fields) for k in roles
            }
            scaled: dict[str, Any] = {
                k: {n: Scaled(w, sd=factor) for n, w in v.items()} or 0 for k, v in stated.items()
            }
            return replace(each, observations=replace(each.observations, **scaled))

        try:
            return _pattern_excess([widened(each) for each in experiments])
        except ValueError:  # so much discrepancy that the error is lost to rounding
            return np.inf

    def raised(low: float, *roles: str) -> float:
        if not np.isfinite(low) or excess(low, roles) <= 1:
            return low
        return least_factor(partial(excess, roles=roles), low, 1e3 * low)

    error.error_multiplier = overall = raised(error.error_multiplier, "error", "discrepancy")
    if experiments[0].observations.discrepancy:
        error.discrepancy_multiplier = raised(error.discrepancy_multiplier, "discrepancy")
    else:
        error.discrepancy_multiplier = float(np.sqrt(overall**2 - 1))


def _add_remedy(error: TerminalCaseError, emulator: Emulator, observations: Observations) -> None:
    """Give `error` a discrepancy that would fit, unless the observations look mistaken."""
    try:
        added = plain_covariances(emulator, observations)
    except TerminalCaseError as mistake:
        error.detail = f"{error.detail} {mistake.advice}".strip()
        return
    if added:
        names = observations.first_experiment().align(emulator.ensemble).fields
        words = {name: " + ".join(map(_written, terms)) for name, terms in added.items()}
        text = "{" + ", ".join(f"{name!r}: {each}" for name, each in words.items()) + "}"
        text = next(iter(words.values())) if len(names) == len(words) == 1 else text
        remedy = f"add {text} to it" if observations.discrepancy else f"pass discrepancy={text}"
        error.detail += f" Leave `discrepancy` out so that it is learned, or {remedy}"
        error.detail = error.detail.strip()
        stated = by_field(observations.first_experiment().discrepancy, names)
        error.discrepancy = _summed(stated, added)


def as_stated(emulator: Emulator, observations: Observations) -> Observations:
    """The observations with the plain covariance that is nearest to their unknown discrepancy.

    That is none, unless the residuals show some clearly and do not look mistaken.
    """
    if observations.discrepancy is not None:
        return observations
    try:
        added = plain_covariances(emulator.near(observations), observations)
    except TerminalCaseError:
        added = {}
    return replace(observations, discrepancy=_summed({}, added) or 0)


def plain_covariances(
    emulator: Emulator, observations: Observations
) -> dict[str, list[Covariance]]:
    """For each observed field that needs them, terms to add to its discrepancy."""
    learning = Learning.start(emulator, observations)
    evidence, scores = learning.evidence, emulator.basis.subspace.scores
    runs = np.repeat(scores[:, None], len(evidence.experiments), axis=1)
    check_mistakes(evidence.experiments, runs, 0 * runs)
    found: dict[str, list[Covariance]] = {}
    weighed = evidence.weigh(Belief.of_runs(emulator, len(evidence.experiments)), _PLAIN)
    layout = emulator.ensemble.layout
    for features, each in zip(evidence.features, weighed, strict=True):
        form = each.forms[each.quantiles(_GENEROUS)[0]]
        for experiment in evidence.experiments if each.log_factor > _EVIDENT else ():
            alignment = experiment.alignment
            for name, part in alignment.fields.items():
                column = alignment.operator[part].indices[0]
                source = next(k for k, cells in layout.fields.items() if column < cells.stop)
                if source in features.names:
                    lengths = {k: _rounded(v) for k, v in features.lengths(form).items()}
                    term: Covariance = WhiteNoise(sd=(sd := _rounded(features.sd(form, source))))
                    found[name] = [_placed(form, sd, lengths, alignment.cells(name)) or term]
    for name, sd in learning.white.items():
        found.setdefault(name, []).append(WhiteNoise(sd=_rounded(1.05 * sd)))
    return found


def _placed(form: Form, sd: float, lengths: dict[str, float], cells: Cells) -> Covariance | None:
    """The Matérn covariance, if the observed cells have the coordinates that it needs."""
    if not lengths:
        return None
    try:
        covariance = _KERNELS[form.smoothness](sd=sd, lengthscale=lengths)
        covariance.variance(cells)
    except ValueError:
        return None
    return covariance


def _summed(
    stated: Mapping[str, Covariance], added: Mapping[str, list[Covariance]]
) -> dict[str, Covariance]:
    total = dict(stated)
    for name, terms in added.items():
        for term in terms:
            total[name] = total[name] + term if name in total else term
    return total


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _written(term: Covariance) -> str:
    arguments = ", ".join(f"{key}={getattr(term, key)!r}" for key in term.hyperparameters)
    return f"bb.cov.{type(term).__name__}({arguments})"
