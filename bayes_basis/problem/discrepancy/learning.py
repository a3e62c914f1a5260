"""Learning the discrepancy: from all its forms to a few nodes that stand for their posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logsumexp, softmax
from scipy.stats import chi2

from bayes_basis._types import Floats
from bayes_basis.basis import Misfit
from bayes_basis.data import Observations
from bayes_basis.emulators import Emulator
from bayes_basis.problem.belief import Belief
from bayes_basis.problem.discrepancy import family
from bayes_basis.problem.discrepancy.evidence import Evidence, Node, Weighed
from bayes_basis.problem.discrepancy.features import features_of
from bayes_basis.problem.discrepancy.fitting import fit_errors, refit_errors, size_of_misses
from bayes_basis.problem.discrepancy.learned import LearnedDiscrepancy, with_white
from bayes_basis.problem.discrepancy.mistakes import check_mistakes
from bayes_basis.problem.error_fit import ErrorFit
from bayes_basis.problem.experiment import experiments_of
from bayes_basis.problem.mixture import Mixture

type Moments = Callable[[Floats], tuple[Floats, Floats]]  # of the coefficients, at prior quantiles

_NODES = 16  # where some discrepancy is certain: enough to place the ends of a 90% interval
_MATCHING = 0.97  # the quantile of the discrepancy's effect that history matching allows for
_STRAINED, _WIDENINGS = 0.03, 4  # the chance of a misfit at which it allows for more, so often
_FIRST = 0.75  # and that the search allows for, before the parameters are known
_FALSE_ALARM = 1e-3  # of the test for an uncorrelated part
_ROUNDS = 4  # of fitting the errors or the uncorrelated part, each a pass over the fields
_POINTS, _SHRINK = 256, 2e-3  # prior draws, moved this near to the best fit to show the slopes
_PRIOR_PRECISION = 12.0  # of a quantile


class Linearised(NamedTuple):
    """The emulator near the best fit: a belief about its coefficients, and their slopes."""

    belief: Belief
    slopes: Floats  # by the parameters' prior quantiles, (d, coefficients)
    variance: Floats

    @classmethod
    def around(cls, fits: Floats, prior: Floats, moments: Moments) -> Self:
        """From samples of the posterior, best first, and of the prior, both as prior quantiles."""
        means, variances = moments(fits)
        steps = prior[:_POINTS] - fits[0]
        changes = (moments(fits[0] + _SHRINK * steps)[0] - means[0]) / _SHRINK
        variance = variances.mean(axis=0)
        # Where the posterior is wide, the emulator's curvature across it counts too.
        slopes = np.linalg.lstsq(steps, changes)[0]
        bends = means - means[0] - (fits - fits[0]) @ slopes
        parts = [(each - each.mean(axis=0)) / len(each) ** 0.5 for each in (changes, bends)]
        root = np.linalg.qr(np.vstack([*parts, np.diag(np.sqrt(variance))]), mode="r")
        mean = means[0] + changes.mean(axis=0) + bends.mean(axis=0)
        return cls(Belief(mean, root), slopes, variance)

    def variances(self, misfit: Misfit) -> Floats:
        """The posterior variance of each parameter's quantile."""
        h, d = misfit.loadings, len(self.slopes)
        total = np.linalg.qr(np.vstack([(h * np.sqrt(self.variance)).T, np.eye(len(h))]), mode="r")
        seen = np.linalg.solve(total.T, h @ self.slopes.T)
        root = np.linalg.qr(np.vstack([seen, np.sqrt(_PRIOR_PRECISION) * np.eye(d)]), mode="r")
        return np.asarray(np.sum(np.linalg.inv(root) ** 2, axis=1))


@dataclass(frozen=True, eq=False)
class Learning:
    """What can be told of the discrepancy before any search for the parameters.

    Attributes
    ----------
    white
        By observed field, the sd of a part that varies faster than the features can follow.
    stated
        Theorem 1 with no discrepancy at all.
    first
        A node to search under.
    """

    observations: Observations
    errors: ErrorFit
    white: dict[str, float]
    evidence: Evidence
    stated: Misfit
    first: Node

    @classmethod
    def start(cls, emulator: Emulator, observations: Observations) -> Self:
        unfixed, errors = experiments_of(emulator, observations), fit_errors(emulator, observations)
        belief = Belief.of_runs(emulator, len(unfixed))

        def measure(white: Mapping[str, float], size: float = 1.0) -> Evidence:
            known = with_white(experiments_of(emulator, observations.fix(errors.values)), white)
            return Evidence.of(known, features_of(known, few=errors.names), size)

        evidence, white, size = measure({}), dict[str, float](), 1.0
        # Errors that were fitted alone have taken in the discrepancy, and must give it back.
        for _ in range(_ROUNDS if errors.names else 0):
            node = _at_quantile(evidence.wary.weigh(belief, family.FEW_FORMS), 0.5)
            if not any(form.size for form in node):
                break
            errors, before = refit_errors(unfixed, evidence, node, errors), errors
            evidence = measure({})
            if (np.abs(errors.mode - before.mode) < np.maximum(errors.sd, 0.2)).all():
                break
        if errors.names and (size := size_of_misses(evidence, node)) != 1:
            evidence = evidence.with_ratios(size * evidence.ratios)
        stated = evidence.base
        for _ in range(_ROUNDS):
            if (wanted := white_part(evidence, white)) == white:
                break
            evidence = measure(white := wanted, size)
        first = _at_quantile(evidence.wary.weigh(belief, family.FEW_FORMS), _FIRST)
        return cls(observations, errors, white, evidence, stated, first)

    def finish(self, fits: Floats, prior: Floats, moments: Moments) -> LearnedDiscrepancy:
        """Choose the nodes, given samples of the posterior under `first` and of the prior.

        Raises
        ------
        TerminalCaseError
            If the observations look mistaken, rather than the simulator biased.
        """
        evidence, (means, spreads) = self.evidence, moments(fits := fits[-_POINTS:])
        shape = len(fits), len(evidence.experiments), -1
        check_mistakes(evidence.experiments, means.reshape(shape), spreads.reshape(shape))

        def quadratic(misfit: Misfit) -> Floats:
            return Mixture.of([misfit]).terms(means, spreads)[0][:, 0]

        closest = np.argsort(quadratic(evidence.misfit(self.first)))
        near = Linearised.around(fits[closest], prior, moments)
        nodes, log_weights = _nodes(evidence.wary.weigh(near.belief))
        misfits = [evidence.misfit(node) for node in nodes]
        fitting = np.array([near.belief.log_evidence(each) for each in misfits])
        # Wariness sets only the nodes' shares: in the likelihood it would shrink a learned error.
        if (wary := evidence.wary) is not evidence:
            gaps = [near.belief.log_evidence(wary.misfit(node)) for node in nodes] - fitting
            log_weights = log_weights + gaps - gaps[0]
        shares = softmax(log_weights + fitting)
        variances = np.array([near.variances(each) for each in misfits])
        order = np.argsort(np.log(variances).sum(axis=1), kind="stable")
        credible = int(order[shares[order].cumsum().searchsorted(_MATCHING)])
        # Where the best fit only just passes, matching would keep a sliver around it.
        node, misfit, freedom = nodes[credible], misfits[credible], len(means[0]) - len(near.slopes)
        for _ in range(_WIDENINGS):
            if _passes(quadratic(misfit), freedom):
                break
            node = node if any(form.size for form in node) else nodes[order[-1]]
            misfit = evidence.misfit(node := tuple(f._replace(size=1.5 * f.size) for f in node))
        if misfit is not misfits[credible]:
            credible, nodes, misfits = len(nodes), [*nodes, node], [*misfits, misfit]
            log_weights, shares = np.r_[log_weights, -1e30], np.r_[shares, 0.0]
            variances = np.vstack([variances, near.variances(misfit)])
        learned = LearnedDiscrepancy(
            evidence.experiments[0].emulator,
            self.observations,
            np.array(nodes, float),
            log_weights,
            shares,
            credible,
            self.white,
            self.errors.values,
            evidence.ratios,
            np.sqrt(shares @ variances / near.variances(self.stated)),
        )
        vars(learned).update(evidence=evidence, misfits=misfits)
        return learned


def strained_belief(fits: Floats, misfit: Misfit, moments: Moments) -> Belief | None:
    """The coefficients at the best `fits`, unless those are as good as chance would have it."""
    means, variances = moments(fits[-_POINTS:])
    plain = Mixture.of([misfit._replace(variance_factors=np.ones(means.shape[1]))])
    if _passes(plain.terms(means, variances)[0], means.shape[1] - fits.shape[1]):
        return None
    parts = (means - means.mean(axis=0)) / len(means) ** 0.5, np.diag(variances.mean(axis=0) ** 0.5)
    return Belief(means.mean(axis=0), np.linalg.qr(np.vstack(parts), mode="r"))


def _passes(quadratics: Floats, freedom: int) -> bool:
    return bool(quadratics.min() < chi2.isf(_STRAINED, max(freedom, 2)))


def white_part(evidence: Evidence, white: Mapping[str, float]) -> dict[str, float]:
    """Better sds than the `white` ones, where what no feature explains is not of the right size."""
    totals: dict[str, Floats] = {}
    for products, outside in zip(evidence.products, evidence.outside, strict=True):
        for name, (square, freedom, precision) in products.leftovers.items():
            own = np.array([square, freedom * (1 + outside), freedom, freedom * precision])
            totals[name] = totals.get(name, 0) + own * (freedom > 0)
    better = dict(white)
    for name, (square, expected, freedom, precision) in totals.items():
        if not freedom:
            continue
        # A few percent are left to the roughest forms, as they are not worth another pass.
        allowed = max(chi2.isf(_FALSE_ALARM / len(totals), freedom) / freedom, 1.03)
        if square > allowed * expected or (name in white and square < expected / allowed):
            variance = white.get(name, 0.0) ** 2
            better[name] = float(
                max(variance + (square - expected) / precision, variance / 9) ** 0.5
            )
    return better


def _at_quantile(weighed: list[Weighed], level: float) -> Node:
    either = [each.with_none(family.PERFECT) for each in weighed]
    return tuple(each.forms[each.quantiles(level)[0]] for each in either)


def _nodes(weighed: list[Weighed]) -> tuple[list[Node], Floats]:
    """No discrepancy, and a stratified sample of the rest, with weights that restore the prior."""
    if len(weighed) > 1:
        weighed = [each.with_none(family.PERFECT_FIELD) for each in weighed]
    odds = sum(each.log_factor for each in weighed) + np.log(1 / family.PERFECT - 1)
    count = max(round(_NODES * np.sqrt(expit(odds))), 4)
    levels, rng = (np.arange(count) + 0.5) / count, np.random.default_rng(0)
    chosen = [each.quantiles(rng.permutation(levels)) for each in weighed]
    found: dict[Node, list[float]] = {(family.NONE,) * len(weighed): [np.log(family.PERFECT)]}
    for picks in zip(*chosen, strict=True):
        pairs = list(zip(weighed, picks, strict=True))
        ratio = sum(each.log_factor - each.log_factors[i] for each, i in pairs)
        node = tuple(each.forms[i] for each, i in pairs)
        found.setdefault(node, []).append(ratio + np.log((1 - family.PERFECT) / count))
    return list(found), np.array([logsumexp(each) for each in found.values()])
