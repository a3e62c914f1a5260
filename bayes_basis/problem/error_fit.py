"""The values of the learned errors that the observations favour, and how firmly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from bayes_basis._types import Floats, Ints
from bayes_basis.parameters import Prior
from bayes_basis.problem.experiment import is_sd

type LogEvidence = Callable[[dict[str, float]], float]

_SCORES = np.linspace(-6, 6, 121)  # normal scores of a prior, beyond which no fit is sought
_CREDIBLE = 2.576  # sds, to the ends of a central 99%
_UNCERTAIN = 0.1  # the sd of a log length scale, below which one value stands for all
_NUDGE = 0.02  # in the log of a term, for second derivatives
_BEND = 30.0  # log evidence, beyond which the cost is compressed so that line searches can cope


@dataclass(frozen=True, eq=False)
class ErrorFit:
    """The mode of the distinct error terms, in logs.

    Attributes
    ----------
    names, positions
        Every name in the observations, and which of the distinct terms stands there.
    curves : (terms, scores)
        The log of each prior's quantiles.
    curvature
        Of the negative log posterior, at the `mode`.
    """

    names: tuple[str, ...]
    positions: Ints
    curves: Floats
    mode: Floats
    curvature: Floats

    @classmethod
    def at_medians(cls, unknowns: Mapping[str, Any]) -> Self:
        """The priors alone."""
        first: dict[int, str] = {}
        for name, source in unknowns.items():
            first.setdefault(id(source), name)
        positions = np.array([list(first).index(id(each)) for each in unknowns.values()], np.intp)
        quantiles = [Prior(unknowns[k], repr(k)).quantile(ndtr(_SCORES)) for k in first.values()]
        curves = np.log(np.reshape(quantiles, (-1, len(_SCORES))).clip(1e-300))
        return cls(tuple(unknowns), positions, curves, curves[:, 60], _prior_curvature(curves))

    def improved(self, log_evidence: LogEvidence) -> Self:
        """At the maximum of `log_evidence` of the named values, plus the log prior."""

        def cost(logs: Floats) -> float:
            scores = [np.interp(x, c, _SCORES) for x, c in zip(logs, self.curves, strict=True)]
            return 0.5 * float(np.sum(np.square(scores))) - log_evidence(self.named(logs))

        def compressed(logs: Floats, offset: float, bend: float) -> float:
            try:
                return float(np.arcsinh((cost(logs) - offset) / bend))
            except ValueError:  # a covariance that is singular to within rounding
                return 1e3

        mode, bounds = self.mode, self.curves[:, [0, -1]]
        options = {"eps": 1e-6, "ftol": 2e-4, "gtol": 1e-3, "maxiter": 12 + 4 * len(mode)}
        for rough in (True, False):
            offset = cost(mode)
            given = offset, max(abs(offset), _BEND) if rough else _BEND
            mode = minimize(compressed, mode, given, bounds=bounds, options=options).x
        fit = replace(self, mode=mode)
        return replace(fit, curvature=fit._curvature(log_evidence) + _prior_curvature(self.curves))

    def improved_beside(
        self, log_evidence: Callable[[dict[str, float], float], float], spread: float
    ) -> Self:
        """`improved`, where the evidence also takes a factor that is of no interest in itself.

        The log of that factor has a normal prior, around 0 with an sd of `spread`.
        """

        def joint(values: dict[str, float]) -> float:
            factor = values.pop("")
            return log_evidence(values, factor)

        both = replace(
            self,
            names=(*self.names, ""),
            positions=np.r_[self.positions, len(self.mode)],
            curves=np.vstack([self.curves, spread * _SCORES]),
            mode=np.r_[self.mode, 0.0],
        ).improved(joint)
        covariance = np.linalg.inv(both.curvature)[:-1, :-1]
        return replace(self, mode=both.mode[:-1], curvature=np.linalg.inv(covariance))

    @property
    def values(self) -> dict[str, float]:
        """The mode, under every name."""
        return self.named(self.mode)

    @property
    def sd(self) -> Floats:
        """Of each term's log."""
        return np.sqrt(np.linalg.inv(self.curvature).diagonal())

    def named(self, logs: Floats) -> dict[str, float]:
        """The terms whose logs these are, under every name."""
        return dict(zip(self.names, np.exp(logs[self.positions]).tolist(), strict=True))

    def credible(self) -> list[dict[str, float]]:
        """Values that span what the data and the priors leave credible, the most central first.

        A larger sd only keeps more, so each is at its upper end. Other terms take both ends.
        """
        sds = np.ones(len(self.mode), bool)
        sds[self.positions] = [is_sd(name) for name in self.names]
        covariance = np.linalg.inv(self.curvature)
        steps = (_CREDIBLE * covariance / self.sd[:, None])[~sds & (self.sd > _UNCERTAIN)]
        points = self.mode + _CREDIBLE * self.sd * sds + np.vstack([0 * self.mode, steps, -steps])
        ends = [np.interp([-_CREDIBLE, _CREDIBLE], _SCORES, curve) for curve in self.curves]
        low, high = np.reshape(ends, (-1, 2)).T
        return [self.named(each) for each in points.clip(low, high)]

    def scores(self, n: int, rng: np.random.Generator) -> Floats:
        """Draws from a Gaussian around the mode, as normal scores of the priors."""
        root = np.linalg.cholesky(np.linalg.inv(self.curvature))
        logs = self.mode[:, None] + root @ rng.standard_normal((len(root), n)).clip(-2, 2)
        pairs = zip(logs, self.curves, strict=True)
        return np.column_stack([np.interp(each, curve, _SCORES) for each, curve in pairs])

    def _curvature(self, log_evidence: LogEvidence) -> Floats:
        """That of the evidence alone, by differences, and never negative."""

        def at(step: Floats) -> float:
            return -log_evidence(self.named(self.mode + _NUDGE * step))

        steps, centre = np.eye(len(self.mode)), at(0 * self.mode)
        up = np.array([at(step) for step in steps]) - centre
        second = np.diag(up + np.array([at(-step) for step in steps]) - centre)
        for i, j in zip(*np.tril_indices(len(steps), -1), strict=True):
            second[i, j] = second[j, i] = at(steps[i] + steps[j]) - centre - up[i] - up[j]
        values, vectors = np.linalg.eigh(second / _NUDGE**2)
        return np.asarray(vectors * values.clip(0) @ vectors.T)


def _prior_curvature(curves: Floats) -> Floats:
    return np.diag((2 / (curves[:, 70] - curves[:, 50]).clip(1e-9)) ** 2)
