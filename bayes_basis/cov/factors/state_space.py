"""Matérn covariances along one coordinate, factorised exactly in linear time.

Such a process is the first element of a state x of ν + ½ derivatives, which is Markov:
Cov(x(t + Δ), x(t)) = exp(FΔ) P. The Kalman filter's innovations are then L⁻¹z for W = L Lᵀ.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from bayes_basis._compiled import compiled
from bayes_basis._types import Floats, Ints
from bayes_basis.cov.factors.base import SINGULAR, Factor, SingularError
from bayes_basis.cov.terms import Stationary, Term

# By smoothness, with time in units of l / √(2ν): the nilpotent F + I, and P.
_MODELS = {
    0.5: ([[0.0]], [[1.0]]),
    1.5: ([[1.0, 1], [-1, -1]], [[1.0, 0], [0, 1]]),
    2.5: (
        [[1.0, 1, 0], [0, 1, 1], [-1, -3, -2]],
        [[1.0, 0, -1 / 3], [0, 1 / 3, 0], [-1 / 3, 0, 1]],
    ),
}
_FORGOTTEN = 200.0
_LANES = 8


def markov_order(terms: Sequence[Term]) -> Ints | None:
    """An order of the cells in which all `terms` are Markov, if there is one."""
    times = []
    for term in terms:
        part, *others = term.parts
        if others or not isinstance(part, Stationary) or term.free_axes != terms[0].free_axes:
            return None
        if part.smoothness not in _MODELS or part.points.shape[1] > 1:
            return None
        times.append(part.points[:, 0])
    order = np.lexsort((times[0], terms[0].group))
    within = np.diff(terms[0].group[order]) == 0
    return order if all((np.diff(time[order])[within] >= 0).all() for time in times) else None


class StateSpace(Factor):
    """A sum of Matérn terms and white noise, of unit diagonal, in any number of series."""

    method = "state space"

    def __init__(self, terms: Sequence[Term], noise: Floats, order: Ints) -> None:
        self.size = self.whitened_size = len(order)
        restart = np.diff(terms[0].group[order], prepend=-1) != 0
        parts = [part for term in terms for part in term.parts if isinstance(part, Stationary)]
        width = sum(int(part.smoothness + 0.5) for part in parts)
        transition = np.zeros((self.size, width, width))
        readout = np.zeros((self.size, width))
        start, stationary = 0, []
        for term, part in zip(terms, parts, strict=True):
            drift, covariance = map(np.array, _MODELS[part.smoothness])
            step = np.sqrt(2 * part.smoothness) * np.diff(part.points[order, 0], prepend=0)
            step = np.where(restart, _FORGOTTEN, step.clip(max=_FORGOTTEN))[:, None, None]
            state = slice(start, start + len(drift))
            series = np.eye(len(drift)) + step * (drift + step / 2 * (drift @ drift))
            transition[:, state, state] = np.exp(-step) * series
            readout[:, start] = term.scale[order]
            stationary.append(covariance)
            start = state.stop
        gain, sd = _filter(transition, readout, block_diag(*stationary), noise[order], SINGULAR)
        if not sd.all():
            raise SingularError
        self.log_det = 2 * float(np.log(sd).sum())
        self._model = order, transition, readout, gain, sd

    def colour(self, noise: Floats) -> Floats:
        """Map rows of independent standard normals to draws from W."""
        return _forward(np.ascontiguousarray(noise), *self._model, False)

    def _whiten(self, rows: Floats) -> Floats:
        return _forward(np.ascontiguousarray(rows), *self._model, True)

    def _solve(self, rows: Floats) -> Floats:
        return _backward(self._whiten(rows), *self._model)


@compiled()
def _filter(
    transition: Floats, readout: Floats, stationary: Floats, noise: Floats, floor: float
) -> tuple[Floats, Floats]:
    """The gain and the innovation's sd at each step. The sd is 0 from the first singular one."""
    size, width = readout.shape
    gain, sd = np.zeros((size, width)), np.zeros(size)
    explained, half = np.zeros((width, width)), np.zeros((width, width))
    for t in range(size):
        _transposed_product(transition[t], explained, half)
        _transposed_product(transition[t], half, explained)
        variance = noise[t]
        for i in range(width):
            for j in range(width):
                gain[t, i] += (stationary[i, j] - explained[i, j]) * readout[t, j]
            variance += readout[t, i] * gain[t, i]
        if not variance > floor:
            break
        sd[t] = np.sqrt(variance)
        for i in range(width):
            gain[t, i] /= sd[t]
        for i in range(width):
            for j in range(width):
                explained[i, j] += gain[t, i] * gain[t, j]
    return gain, sd


@compiled()
def _transposed_product(left: Floats, right: Floats, out: Floats) -> None:
    for i in range(len(left)):
        for j in range(len(left)):
            total = 0.0
            for k in range(len(left)):
                total += left[i, k] * right[j, k]
            out[i, j] = total


@compiled()
def _forward(
    rows: Floats,
    order: Ints,
    transition: Floats,
    readout: Floats,
    gain: Floats,
    sd: Floats,
    invert: bool,
) -> Floats:
    """L⁻¹z for each row z, or L z. Rows go side by side, as each step waits on the one before."""
    out, width = np.empty_like(rows), readout.shape[1]
    for first in range(0, len(rows), _LANES):
        count = min(_LANES, len(rows) - first)
        state, ahead = np.zeros((width, _LANES)), np.zeros((width, _LANES))
        expected, innovation = np.zeros(_LANES), np.zeros(_LANES)
        for t, cell in enumerate(order):
            expected[:] = 0.0
            for i in range(width):
                for lane in range(_LANES):
                    ahead[i, lane] = 0.0
                for j in range(width):
                    weight = transition[t, i, j]
                    for lane in range(_LANES):
                        ahead[i, lane] += weight * state[j, lane]
                weight = readout[t, i]
                for lane in range(_LANES):
                    expected[lane] += weight * ahead[i, lane]
            spread, precision = sd[t], 1 / sd[t]
            for lane in range(count):
                given = rows[first + lane, cell]
                innovation[lane] = (given - expected[lane]) * precision if invert else given
                value = innovation[lane] if invert else expected[lane] + spread * given
                out[first + lane, cell] = value
            for i in range(width):
                weight = gain[t, i]
                for lane in range(_LANES):
                    state[i, lane] = ahead[i, lane] + weight * innovation[lane]
    return out


@compiled()
def _backward(
    rows: Floats, order: Ints, transition: Floats, readout: Floats, gain: Floats, sd: Floats
) -> Floats:
    """L⁻ᵀz for each row z."""
    out, width = np.empty_like(rows), readout.shape[1]
    for row in range(len(rows)):
        state, behind = np.zeros(width), np.zeros(width)
        for t in range(len(order) - 1, -1, -1):
            value = rows[row, order[t]]
            for i in range(width):
                value += gain[t, i] * state[i]
            value /= sd[t]
            out[row, order[t]] = value
            for i in range(width):
                behind[i] = state[i] - readout[t, i] * value
            for i in range(width):
                state[i] = 0.0
                for j in range(width):
                    state[i] += transition[t, j, i] * behind[j]
    return out
