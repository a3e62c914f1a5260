"""How Gaussian processes are trained: one correlation for all coefficients, and more where it pays.

A shared correlation learns from every coefficient at once, so it can afford warps and a full
metric, and one variance serves all. Coefficients that it predicts badly also get a process of their
own, and left-out errors decide how the two are blended.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayes_basis._batches import slices
from bayes_basis._threads import map_threads
from bayes_basis._types import Floats, Ints
from bayes_basis.emulators.hyperparameters import REFINEMENT, Mode, Search
from bayes_basis.emulators.interactions import unseen_interactions
from bayes_basis.emulators.kernel import stretch
from bayes_basis.emulators.predictors import Design, Regression, Trained
from bayes_basis.emulators.process import Checked, check_process
from bayes_basis.emulators.processes import Process, Processes
from bayes_basis.emulators.warp import Warp

_RUNS_PER_HYPERPARAMETER = 5, 30  # at which one fold moves the estimates little, and barely at all
_NEGLIGIBLE = 0.1  # an error's variance over W's that a better process would hardly improve on
_OPTIMISM = 2.0  # for each input: a length scale and a warp
_AT_ONCE = 2  # processes tried together; the search ends when none of them helps
_MOST_OWN = 12  # later coefficients have small errors, and each costs as much as the shared process
_OWN_WORK = 2e10  # own processes × runs³, which allows all of them at 1,000 runs and two at 2,000
_MANY_RUNS = 500  # beyond which variances would dominate the cost, as each takes runs² operations
_VARIANCE_RUNS = 256  # that then show where the runs are dense, or four for each input if more
_SLIGHT = 0.2  # a share of a blend that is not worth evaluating a second process for
_REACH, _USUAL = 2.0, 0.75  # times that quantile of the left-out runs' relative variances


@dataclass(frozen=True)
class GaussianProcess:
    """The default trainer. Coefficients are in units of the observations' errors."""

    at_once = None

    def sketch(self, design: Design, outputs: Floats) -> Trained:
        return _Blend.shared(design, outputs, _shared_search(design, outputs).rich()).trained()

    def train(self, design: Design, outputs: Floats, sketch: Regression | None = None) -> Trained:
        start = sketch or self.sketch(design, outputs).predictor
        assert isinstance(start, Processes)
        search = _shared_search(design, outputs)
        mode = search.climb(*_mode(start.parts[0])[:2], 2 * REFINEMENT, bend=True)
        blend = _Blend.shared(design, outputs, mode)
        squares = design.weights @ blend.common.checked.errors.T**2 / design.weights.sum()
        most = min(_MOST_OWN, int(_OWN_WORK / len(outputs) ** 3))
        worst = np.argsort(-squares)[: min(np.sum(squares > _NEGLIGIBLE), most)].tolist()
        for batch in slices(len(worst), _AT_ONCE):
            if not blend.offer(dict.fromkeys(worst[batch])):
                break
        return blend.trained(cheap=len(outputs) > _MANY_RUNS)

    def refit(self, design: Design, outputs: Floats, similar: Regression) -> Trained:
        assert isinstance(similar, Processes)
        n, d = design.inputs.shape
        own = [part for part in similar.parts if len(part.hyperparameters) == d + 2]
        mode = _mode(similar.parts[0])
        # It is a plain one only if every coefficient has a process of its own.
        if len(mode.hyperparameters) > d + 2 and _moves_estimates(n, mode.hyperparameters):
            mode = _shared_search(design, outputs).climb(*mode[:2], REFINEMENT, bend=True)
        blend = _Blend.shared(design, outputs, mode)
        blend.offer({int(k): _mode(part) for part in own for k in part.columns})
        return blend.trained(cheap=similar.variance_runs is not None)


@dataclass(frozen=True)
class SeparateGaussianProcesses:
    """The papers' trainer: a plain process for each coefficient, taken at its word."""

    at_once = 4

    def sketch(self, design: Design, outputs: Floats) -> Trained:
        return self._fit(design, outputs, [None] * outputs.shape[1])

    def train(self, design: Design, outputs: Floats, sketch: Regression | None = None) -> Trained:
        return self.sketch(design, outputs)

    def refit(self, design: Design, outputs: Floats, similar: Regression) -> Trained:
        assert isinstance(similar, Processes)
        starts = {k: part.hyperparameters for part in similar.parts for k in part.columns}
        return self._fit(design, outputs, [starts[k] for k in range(outputs.shape[1])])

    def _fit(self, design: Design, outputs: Floats, starts: list[Floats | None]) -> Trained:
        def fit(k: int) -> Checked:
            if (start := starts[k]) is None or _moves_estimates(len(outputs), start):
                start = Search.of(design.inputs, outputs[:, k]).plain(start)
            return check_process(start, design.inputs, outputs.T[[k]], design.groups, rescale=False)

        fits = map_threads(fit, range(len(starts)))
        parts = [Process.alone(f.hyperparameters, k, f.variance[0]) for k, f in enumerate(fits)]
        return Trained(
            Processes.of(design.inputs, outputs, parts),
            np.column_stack([each.errors[0] for each in fits]),
            np.column_stack([each.variance * each.relative_variances for each in fits]),
        )


def _moves_estimates(n_runs: int, hyperparameters: Floats) -> bool:
    """Whether leaving out a fold of so many runs could change the hyperparameters much."""
    few, many = _RUNS_PER_HYPERPARAMETER
    return n_runs <= (many if n_runs <= _MANY_RUNS else few) * len(hyperparameters)


def _shared_search(design: Design, outputs: Floats) -> Search:
    """A coefficient that varies much less than the observations' errors has little say."""
    variance = outputs.var(axis=0)
    return Search.of(design.inputs, outputs.T, variance / (variance + 1))


def _mode(part: Process) -> Mode:
    assert part.warp is not None
    return Mode(part.hyperparameters, part.warp, np.nan)


class _Fit(NamedTuple):
    """A process conditioned on inputs under its `warp`."""

    checked: Checked
    warp: Warp

    @classmethod
    def at(cls, mode: Mode, design: Design, outputs: Floats) -> Self:
        inputs = mode.warp(design.inputs)
        return cls(check_process(mode.hyperparameters, inputs, outputs.T, design.groups), mode.warp)

    def part(self, columns: Ints, shares: Floats, doubts: Floats) -> Process:
        """With these `shares` of the means, and these `doubts` as shares of the variances."""
        used, variance = shares + doubts > 0, self.checked.variance.clip(1e-300) * doubts
        terms = columns[used], shares[used], variance[used]
        return Process(self.checked.hyperparameters, *terms, self.reach, self.warp)

    @property
    def reach(self) -> float:
        return _REACH * float(np.quantile(self.checked.relative_variances, _USUAL))

    @property
    def variances(self) -> Floats:
        """Of the left-out errors, (n, k)."""
        relative = self.checked.relative_variances
        return np.outer(relative * stretch.py_func(relative, self.reach)[0], self.checked.variance)

    def coarse(self, design: Design) -> tuple[Self, Ints]:
        """With the variance that only some whole groups of runs give, and those runs.

        It has much the same shape, as a sample is dense where the runs are. It is scaled to the
        errors of the mean that all the runs give.
        """
        (n, d), groups, inputs = design.inputs.shape, design.groups, self.warp(design.inputs)
        # The fixed seed keeps the fit a function of the ensemble alone.
        turns = np.random.default_rng(0).random(groups.max() + 1)[groups]
        used = turns <= np.sort(turns)[min(max(_VARIANCE_RUNS, 4 * d), n) - 1]
        zeros, relative = np.zeros((used.sum(), 1)), np.empty(n)
        some = check_process(self.checked.hyperparameters, inputs[used], zeros.T, groups[used])
        alone = Processes.of(inputs[used], zeros, [Process.alone(some.hyperparameters, 0, 1.0)])
        relative[used] = some.relative_variances
        relative[~used] = alone.moments(inputs[~used])[1][:, 0]
        variance = np.mean(self.checked.errors**2 / relative, axis=1)
        checked = self.checked._replace(variance=variance, relative_variances=relative)
        return self._replace(checked=checked), np.flatnonzero(used)


@dataclass(frozen=True, eq=False)
class _Blend:
    """The `common` process, and for some coefficients their `own` with its share of the blend."""

    design: Design
    outputs: Floats
    common: _Fit
    own: dict[int, tuple[_Fit, float]]

    @classmethod
    def shared(cls, design: Design, outputs: Floats, mode: Mode) -> Self:
        return cls(design, outputs, _Fit.at(mode, design, outputs), {})

    def offer(self, starts: dict[int, Mode | None]) -> bool:
        """Fit these coefficients on their own, keep the fits that help, and say whether any did."""
        design, (n, d) = self.design, self.design.inputs.shape

        def alone(k: int) -> _Fit:
            search, mode = Search.of(design.inputs, self.outputs[:, k]), starts[k]
            if mode is None:
                mode = search.bent(self.common.warp)
            elif _moves_estimates(n, mode.hyperparameters):
                mode = search.climb(*mode[:2], REFINEMENT, bend=True)
            return _Fit.at(mode, design, self.outputs[:, [k]])

        # Hyperparameters tuned to one coefficient flatter its left-out errors by about this share.
        optimism = _OPTIMISM * (d + 2) / design.weights.sum()
        for k, fit in zip(starts, map_threads(alone, list(starts)), strict=True):
            theirs, own = self.common.checked.errors[k], fit.checked.errors[0]
            gain, cost = design.weights @ np.column_stack(
                [theirs * (theirs - own), (theirs - own) ** 2 + optimism * own**2]
            )
            if gain > _SLIGHT * cost:
                self.own[k] = fit, 1.0 if gain > (1 - _SLIGHT) * cost else float(gain / cost)
        return not self.own.keys().isdisjoint(starts)

    def trained(self, *, cheap: bool = False) -> Trained:
        """The blend, with each variance scaled so that its left-out errors have unit size.

        If `cheap`, only the common process has a variance, and only some of the runs shape it.
        """
        common, runs = self.common.coarse(self.design) if cheap else (self.common, None)
        shares = np.ones(self.outputs.shape[1])
        shares[list(self.own)] -= [share for _, share in self.own.values()]
        doubts = np.ones_like(shares) if cheap else shares
        errors, variances = common.checked.errors.T * shares, common.variances * doubts
        parts = [common.part(np.arange(len(shares)), shares, doubts)] if doubts.any() else []
        weights: list[Floats | None] = [common.checked.weights[part.columns] for part in parts]
        for k, (fit, share) in self.own.items():
            doubt = 0.0 if cheap else share
            errors[:, k] += share * fit.checked.errors[0]
            variances[:, k] += doubt * fit.variances[:, 0]
            parts.append(fit.part(np.array([k]), np.array([share]), np.array([doubt])))
            weights.append(fit.checked.weights)
        scale = np.mean(errors**2 / variances.clip(1e-300), axis=0).clip(1e-12)
        if (prior := unseen_interactions(common.warp(self.design.inputs))) is not None:
            size = self.outputs.var(axis=0)
            terms = np.arange(len(size)), np.zeros(len(size)), (size + size.mean()) / scale
            parts.append(Process(prior, *terms, warp=common.warp))
            weights.append(None)
        blend = Processes(scale, self.design.inputs, self.outputs, tuple(parts), runs)
        return Trained(blend.solved(weights), errors, (variances * scale).clip(1e-300))
