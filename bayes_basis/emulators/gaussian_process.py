"""How Gaussian processes are trained: one correlation for all coefficients, and more where it pays.

A shared correlation learns from every coefficient at once, so it can afford warps and a full
metric, and one variance serves all. Coefficients that it predicts badly also get a process of their
own, and left-out errors decide how the two are blended.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayes_basis._batches import slices
from bayes_basis._threads import map_threads
from bayes_basis._types import Floats, Ints
from bayes_basis.emulators.hyperparameters import REFINEMENT, Search
from bayes_basis.emulators.interactions import unseen_interactions
from bayes_basis.emulators.kernel import stretch
from bayes_basis.emulators.predictors import Design, Regression, Trained
from bayes_basis.emulators.process import Checked, check_process
from bayes_basis.emulators.processes import Process, Processes
from bayes_basis.emulators.warp import Warp

_RUNS_PER_HYPERPARAMETER = 5, 30  # at which one fold moves the estimates little, and barely at all
_NEGLIGIBLE = 0.1  # an error's variance over W's that a better process would hardly improve on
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
        hyperparameters, warp, _ = _shared_search(design, outputs).rich()
        return _Blend.shared(design, outputs, hyperparameters, warp).trained()

    def train(self, design: Design, outputs: Floats, sketch: Regression | None = None) -> Trained:
        start = sketch or self.sketch(design, outputs).predictor
        assert isinstance(start, Processes)
        search, hyperparameters = _shared_search(design, outputs), start.parts[0].hyperparameters
        hyperparameters, warp, _ = search.climb(
            hyperparameters, start.warp, 2 * REFINEMENT, bend=True
        )
        blend = _Blend.shared(design, outputs, hyperparameters, warp)
        squares = design.weights @ blend.common.errors.T**2 / design.weights.sum()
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
        hyperparameters, warp = similar.parts[0].hyperparameters, similar.warp
        # It is a plain one only if every coefficient has a process of its own.
        if len(hyperparameters) > d + 2 and _moves_estimates(n, hyperparameters):
            search = _shared_search(design, outputs)
            hyperparameters, warp, _ = search.climb(hyperparameters, warp, REFINEMENT, bend=True)
        blend = _Blend.shared(design, outputs, hyperparameters, warp)
        blend.offer({int(k): part.hyperparameters for part in own for k in part.columns})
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
            return _own_process(design, design.inputs, outputs[:, k], starts[k], rescale=False)

        fits = map_threads(fit, range(len(starts)))
        parts = [Process.alone(f.hyperparameters, k, f.variance[0]) for k, f in enumerate(fits)]
        return Trained(
            Processes.of(design.inputs, outputs, parts, None),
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


def _own_process(
    design: Design, inputs: Floats, output: Floats, start: Floats | None, *, rescale: bool = True
) -> Checked:
    if start is None or _moves_estimates(len(inputs), start):
        search = Search.of(inputs, output)  # a blend can do with the estimate from some of the runs
        start = search.plain(start, 0) if rescale else search.plain(start)
    return check_process(start, inputs, output[None], design.groups, rescale=rescale)


@dataclass(frozen=True, eq=False)
class _Blend:
    """The `common` process, and for some coefficients their `own` with its share of the blend."""

    design: Design
    outputs: Floats
    warp: Warp
    common: Checked
    own: dict[int, tuple[Checked, float]]

    @classmethod
    def shared(cls, design: Design, outputs: Floats, hyperparameters: Floats, warp: Warp) -> Self:
        common = check_process(hyperparameters, warp(design.inputs), outputs.T, design.groups)
        return cls(design, outputs, warp, common, {})

    def offer(self, starts: dict[int, Floats | None]) -> bool:
        """Fit these coefficients on their own, keep the fits that help, and say whether any did."""
        design, inputs = self.design, self.warp(self.design.inputs)
        fits = map_threads(
            lambda k: _own_process(design, inputs, self.outputs[:, k], starts[k]), list(starts)
        )
        # Hyperparameters tuned to one coefficient flatter its left-out errors by about this share.
        optimism = (inputs.shape[1] + 2) / len(inputs)
        for k, fit in zip(starts, fits, strict=True):
            theirs, own = self.common.errors[k], fit.errors[0]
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
        common, runs = self._coarse() if cheap else (self.common, None)
        shares = np.ones(self.outputs.shape[1])
        shares[list(self.own)] -= [share for _, share in self.own.values()]
        errors, doubts = common.errors.T * shares, np.ones_like(shares) if cheap else shares
        variances = np.outer(_stretched(common), common.variance * doubts)
        parts = [_part(common, np.arange(len(shares)), shares, doubts)] if doubts.any() else []
        weights: list[Floats | None] = [common.weights[part.columns] for part in parts]
        for k, (fit, share) in self.own.items():
            weights.append(fit.weights)
            doubt = 0.0 if cheap else share
            errors[:, k] += share * fit.errors[0]
            variances[:, k] += doubt * fit.variance * _stretched(fit)
            parts.append(_part(fit, np.array([k]), np.array([share]), np.array([doubt])))
        scale = np.mean(errors**2 / variances.clip(1e-300), axis=0).clip(1e-12)
        if (prior := unseen_interactions(self.warp(self.design.inputs))) is not None:
            size = self.outputs.var(axis=0)
            columns, variance = np.arange(len(size)), (size + size.mean()) / scale
            parts.append(Process(prior, columns, np.zeros(len(size)), variance))
            weights.append(None)
        blend = Processes(scale, self.design.inputs, self.outputs, self.warp, tuple(parts), runs)
        return Trained(blend.solved(weights), errors, (variances * scale).clip(1e-300))

    def _coarse(self) -> tuple[Checked, Ints]:
        """The common process with the variance that some whole groups of runs give, and those.

        It has the same shape, as a sample is dense where the runs are, and is scaled to the errors
        of the mean that all the runs give.
        """
        (n, d), groups, common = self.design.inputs.shape, self.design.groups, self.common
        # The fixed seed keeps the fit a function of the ensemble alone.
        turns = np.random.default_rng(0).random(groups.max() + 1)[groups]
        used = turns <= np.sort(turns)[min(max(_VARIANCE_RUNS, 4 * d), n) - 1]
        inputs, zeros = self.warp(self.design.inputs), np.zeros((1, used.sum()))
        some, relative = (
            check_process(common.hyperparameters, inputs[used], zeros, groups[used]),
            np.empty(n),
        )
        alone = Processes.of(
            inputs[used], zeros.T, [Process.alone(some.hyperparameters, 0, 1.0)], None
        )
        relative[used], relative[~used] = (
            some.relative_variances,
            alone.moments(inputs[~used])[1][:, 0],
        )
        variance = np.mean(common.errors**2 / relative, axis=1)
        return common._replace(variance=variance, relative_variances=relative), np.flatnonzero(used)


def _part(fit: Checked, columns: Ints, shares: Floats, doubts: Floats) -> Process:
    """A process with these `shares` of the means, and these `doubts` as shares of the variances."""
    used, reach = shares + doubts > 0, _reach(fit)
    variance = fit.variance.clip(1e-300) * doubts
    return Process(fit.hyperparameters, columns[used], shares[used], variance[used], reach)


def _reach(fit: Checked) -> float:
    return _REACH * float(np.quantile(fit.relative_variances, _USUAL))


def _stretched(fit: Checked) -> Floats:
    return fit.relative_variances * stretch.py_func(fit.relative_variances, _reach(fit))[0]
