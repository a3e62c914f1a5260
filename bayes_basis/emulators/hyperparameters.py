"""The search for a process's hyperparameters: their posterior mode, for ever richer structures.

Length scales and the nugget have the jointly robust prior (Gu 2019, doi:10.1214/18-BA1133).
`bayes_basis.emulators.process` defines the symbols and the order of the vector.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

from bayes_basis._types import Floats
from bayes_basis.emulators.process import objective
from bayes_basis.emulators.warp import Warp

# Bounds on log s (inputs span about one unit), log g, log λ and log γ. Beyond them nothing changes,
# or rounding takes over.
_SCALE, _NUGGET, _TREND, _CURVATURE = (-7.0, 5.0), (-24.0, 5.0), (-12.0, 50.0), (-12.0, 6.0)
_ROUGHNESS = -10.0, 0.0
_SHEAR, _WARP = (-3.0, 3.0), (-14.0, 14.0)  # a warp of 14 is the logarithm over six decades
# Gu's shape; a gentler rate than his, which oversmooths with many inputs; and a power of each
# inverse length scale, so that chance does not switch a weak input off.
_PRIOR_SHAPE, _PRIOR_RATE, _PRIOR_ACTIVITY = 0.2, 0.3, 0.3
_WARP_SD, _LOG_SD = 2.0, 4.0
_STARTS = ((7.0, 1e-4), (4.0, 0.05))  # (scale, nugget): all signal, and some noise
_EVALUATIONS, REFINEMENT = 120, 25  # of the objective, from afar and from a fit to similar data
_STEPS = 3.0, 0.5, 2.0  # in the variances, shears and warps, that matter as one in a log s does
_WORK = 1.5e10  # evaluations × runs³ in one climb: about a second, and no limit up to 500 runs
_UNRESOLVED = 4.0  # the r between neighbouring runs at which their correlation is under 0.2
_MOSTLY_NOISE = 10.0  # a nugget
_PILOT_RUNS = 250  # enough to come close, at a small share of the cost of thousands
_GAIN_PER_PARAMETER = 2.0  # in log likelihood: four times what chance gives a useless parameter


class Mode(NamedTuple):
    """Where a search ended, and minus the log posterior there."""

    hyperparameters: Floats
    warp: Warp
    value: float


@dataclass(frozen=True, eq=False)
class Search:
    """The data of one correlation: standardised `outputs` (k, n), each with an `importance`."""

    inputs: Floats
    outputs: Floats
    importance: Floats

    @classmethod
    def of(cls, inputs: Floats, outputs: Floats, importance: Floats | None = None) -> Self:
        """Rows get unit variance, so that the optimiser's path does not depend on units."""
        outputs = np.atleast_2d(outputs)
        centred = outputs - outputs.mean(axis=1, keepdims=True)
        spread = centred.std(axis=1, keepdims=True)
        outputs = np.ascontiguousarray(centred / np.where(spread > 0, spread, 1))
        importance = np.ones(len(outputs)) if importance is None else importance + 1e-300
        return cls(np.ascontiguousarray(inputs), outputs, importance / importance.max())

    def plain(self, start: Floats | None = None) -> Floats:
        """A length scale for each input, a nugget and a linear trend.

        Many runs get only a few evaluations, after a search on some of them.
        """
        warp = Warp.none(self.inputs)
        if start is not None:
            return self.climb(start, warp, REFINEMENT).hyperparameters
        if pilot := self._pilot():
            return self.climb(pilot.plain(), warp).hyperparameters
        best = min((self.climb(guess, warp) for guess in self._guesses()), key=_value)
        return self._as_noise(best.hyperparameters)

    def bent(self, shared: Warp) -> Mode:
        """`plain` with a warp of its own, which may start from the `shared` one.

        Many runs give only the estimate from some of them.
        """
        if pilot := self._pilot():
            return pilot.bent(shared)
        none = replace(shared, strength=0 * shared.strength)
        starts = zip(self._guesses(), (shared, none), strict=True)
        best = min((self.climb(guess, warp) for guess, warp in starts), key=_value)
        best = self.climb(best.hyperparameters, best.warp, REFINEMENT, bend=True)
        found = replace(self, inputs=best.warp(self.inputs))._as_noise(best.hyperparameters)
        return best._replace(hyperparameters=found)

    def rich(self) -> Mode:
        """Curvature and warps too, and a shear if it gains more than chance would."""
        if pilot := self._pilot():
            rough = pilot.rich()
            warp = replace(Warp.none(self.inputs), strength=rough.warp.strength)
            return self.climb(rough.hyperparameters, warp, REFINEMENT, bend=True)
        d = self.inputs.shape[1]
        start = np.append(self.plain(), [-2.0, -2.0])
        square = self.climb(start, Warp.none(self.inputs), bend=True)
        if d == 1:
            return square
        count = d * (d - 1) // 2
        sheared = self.climb(np.pad(square.hyperparameters, (0, count)), square.warp, bend=True)
        return sheared if square.value - sheared.value > _GAIN_PER_PARAMETER * count else square

    def climb(
        self, start: Floats, warp: Warp, evaluations: int = _EVALUATIONS, *, bend: bool = False
    ) -> Mode:
        """The nearest mode with the structure of `start`. With `bend`, the warp moves too."""
        (n, d), size, total = self.inputs.shape, len(start), self.importance.sum()
        if (evaluations := min(evaluations, int(_WORK * max(d / 10, 1) / n**3))) < 3:
            return Mode(start, warp, np.nan)
        shares, fixed = self.importance / total, warp(self.inputs)
        unit = total * n / 5  # of the objective, so that the optimiser's first step is a modest one
        steps = np.ones(size + d * bend)
        if bend:
            steps[d : d + 4], steps[d + 4 : size], steps[size:] = _STEPS

        def scaled(vector: Floats) -> tuple[float, Floats]:
            vector = vector * steps
            moved = replace(warp, strength=vector[size:]) if bend else warp
            inputs = moved(self.inputs) if bend else fixed
            value, gradient, of_inputs = objective(vector[:size], inputs, self.outputs, shares)
            penalty, pull = _penalty(vector[:size], n, d)
            value, gradient = total * value + penalty, total * gradient + pull
            value += 0.5 * float(moved.strength @ moved.strength) / _WARP_SD**2
            if bend:
                of_warp = total * np.sum(of_inputs * moved.in_strength(self.inputs), axis=0)
                gradient = np.append(gradient, of_warp + moved.strength / _WARP_SD**2)
            return value / unit, gradient * steps / unit

        bounds = [*[_SCALE] * d, _NUGGET, _TREND, _CURVATURE, _ROUGHNESS, *[_SHEAR] * size][:size]
        vector, value, _ = fmin_l_bfgs_b(
            scaled,
            (np.append(start, warp.strength) if bend else start) / steps,
            bounds=np.array(bounds + [_WARP] * d * bend) / steps[:, None],
            m=20,
            factr=3e10,
            pgtol=5e-3,
            maxfun=evaluations,
            maxls=8,
        )
        vector *= steps
        moved = replace(warp, strength=vector[size:]) if bend else warp
        return Mode(vector[:size], moved, value * unit)

    def _guesses(self) -> list[Floats]:
        d = self.inputs.shape[1]
        return [np.log([*[scale / math.sqrt(d)] * d, nugget, 1.0]) for scale, nugget in _STARTS]

    def _as_noise(self, found: Floats) -> Floats:
        """Plain hyperparameters that call it noise, if `found` has a signal that no runs share.

        The two fit about equally well, but a signal would be taken as known beside each run.
        """
        (n, d), shares = self.inputs.shape, self.importance / self.importance.sum()
        if np.linalg.norm(np.exp(found[:d])) * n ** (-1 / d) < _UNRESOLVED:
            return found
        noise = np.log([*[1.0] * d, _MOSTLY_NOISE, _MOSTLY_NOISE * math.exp(found[d + 1])])
        rough, smooth = (objective(x, self.inputs, self.outputs, shares)[0] for x in (found, noise))
        return (
            noise if (smooth - rough) * self.importance.sum() < _GAIN_PER_PARAMETER * d else found
        )

    def _pilot(self) -> Self | None:
        """The search on some of the runs, if there are many."""
        if (n := len(self.inputs)) <= 2 * _PILOT_RUNS:
            return None
        runs = np.linspace(0, n - 1, max(_PILOT_RUNS, n // 3)).astype(int)
        return self.of(self.inputs[runs], self.outputs[:, runs], self.importance)


def _value(mode: Mode) -> float:
    return mode.value


def _penalty(hyperparameters: Floats, n: int, d: int) -> tuple[float, Floats]:
    """Minus the log prior, and its gradient."""
    spacing, gradient = n ** (-1 / d), np.zeros(len(hyperparameters))
    roughness = np.exp(hyperparameters[: d + 1])
    roughness[:d] *= spacing / math.sqrt(5)
    total, rate = roughness.sum(), _PRIOR_RATE * spacing * (_PRIOR_SHAPE + d)
    value = rate * total - _PRIOR_SHAPE * math.log(total)
    value -= _PRIOR_ACTIVITY * hyperparameters[:d].sum()
    gradient[: d + 1] = (rate - _PRIOR_SHAPE / total) * roughness
    gradient[:d] -= _PRIOR_ACTIVITY
    if len(rest := hyperparameters[d + 2 :]):
        # A row of the shear is expected to be about as long as the unit diagonal.
        precisions = np.append([_LOG_SD**-2] * 2, np.full(len(rest) - 2, d))
        gradient[d + 2 :] = precisions * rest
        value += 0.5 * rest @ gradient[d + 2 :]
    return value, gradient
