"""A posterior made only of compiled steps, which needs no PyTensor graph and no compiling.

Points are normal scores t, so the prior is standard normal. A variable's value is its prior's
quantile at Φ(t), read from a cubic spline.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numba
import numpy as np
from llvmlite import ir
from numba import carray, njit, types
from numba.extending import intrinsic
from scipy.interpolate import CubicSpline
from scipy.special import ndtr

from bayes_basis._batches import slices
from bayes_basis._threads import map_threads, single_threaded_blas, thread_count
from bayes_basis._types import Floats
from bayes_basis.inference.packing import pack, part
from bayes_basis.inference.steps import (
    JOINT_LIKELIHOOD,
    LIKELIHOOD,
    POINTER,
    WALL,
    Call,
    Step,
    compiled,
)

REACH = 7.0  # the splines cover scores up to this, and go on as straight lines
_PIECES = 1400
_SOFT, _FIRM = 1, 2  # terms of the density; other steps only feed them
_ROLES = {WALL: _SOFT, LIKELIHOOD: _FIRM, JOINT_LIKELIHOOD: _FIRM}


def spline(quantile: Callable[[Floats], Floats]) -> CubicSpline:
    """The value of a variable as a function of its normal score."""
    scores = np.linspace(-REACH, REACH, _PIECES + 1)
    return CubicSpline(scores, quantile(ndtr(scores)))


def value_at(curve: CubicSpline, scores: Floats) -> Floats:
    """A variable's values, as the compiled code reads them."""
    inside = scores.clip(-REACH, REACH)
    return curve(inside) + curve(inside, 1) * (scores - inside)


@dataclass(frozen=True, eq=False)
class Tape:
    """Steps in the order of evaluation.

    `program` packs the sizes, the splines and a row for each step: its function's address, its
    constants' address, its number of outputs, its role, and where its inputs are among the values.
    """

    program: Floats
    steps: tuple[Step, ...]

    @classmethod
    def record(cls, splines: Mapping[Any, CubicSpline], calls: Sequence[Call]) -> Self:
        """Lay out the terms `calls`, whose variables are the keys of `splines`."""
        places = {variable: [i] for i, variable in enumerate(splines)}
        rows: list[list[int]] = []
        steps: list[Step] = []

        def place(call: Any) -> list[int]:
            if call not in places:
                step, sources = call.step, [i for each in call.inputs for i in place(each)]
                start = len(splines) + sum(each.n_outputs for each in steps)
                places[call] = list(range(start, start + step.n_outputs))
                addresses = [compiled(step.formula).address, step.packed.ctypes.data]
                rows.append([*addresses, step.n_outputs, _ROLES.get(step.formula, 0), *sources])
                steps.append(step)
            return places[call]

        for call in calls:
            place(call)
        n_derivatives = sum(row[2] * (len(row) - 4) for row in rows)
        n_values = sum(map(len, places.values()))
        sizes = [1.0, len(steps), n_values, n_derivatives, max(map(len, rows), default=0)]
        return cls(pack(sizes, [each.c.T for each in splines.values()], *rows), tuple(steps))

    def terms(self, scores: Floats) -> Floats:
        """The value of each term at each point, (points, terms)."""
        result = np.empty((len(scores), sum(step.formula in _ROLES for step in self.steps)))
        scores, size = np.ascontiguousarray(scores), max(128, -(-len(scores) // thread_count()))
        parts = slices(len(scores), size)
        with single_threaded_blas():
            map_threads(lambda each: _terms(self.program, scores[each], result[each]), parts)
        return result

    def stiffened(self, stiffness: float) -> Floats:
        """The program, with walls multiplied by `stiffness` in the density that NUTS follows."""
        program = self.program.copy()
        part(program, 0)[0] = stiffness
        return program


@intrinsic
def _call(context: Any, function: Any, packed: Any, x: Any, value: Any, jacobian: Any) -> Any:
    """Call a step's C function. Everything is an address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.IntType(64), [pointer] * 4).as_pointer()
        pointers = [builder.inttoptr(each, pointer) for each in arguments[1:]]
        return builder.call(builder.inttoptr(arguments[0], kind), pointers)

    return types.int64(*[types.uintp] * 5), generate


@njit(cache=True, nogil=True, error_model="numpy")
def _forward(program: Floats, scores: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Every value and every Jacobian, end to end. `slopes` takes the splines' derivatives."""
    sizes, splines = part(program, 0), part(program, 1)
    n_values, n_derivatives = int(sizes[2]), int(sizes[3])
    work = np.zeros(n_values + n_derivatives + int(sizes[4]))
    values, jacobians, x = work[:n_values], work[n_values:], work[n_values + n_derivatives :]
    for j in range(len(scores)):
        score = min(scores[j], REACH) if scores[j] > -REACH else -REACH
        piece = min(int((score + REACH) / (2 * REACH) * _PIECES), _PIECES - 1)
        t, c = score + REACH - piece * 2 * REACH / _PIECES, splines[4 * (j * _PIECES + piece) :]
        slopes[j] = (3 * c[0] * t + 2 * c[1]) * t + c[2]
        values[j] = ((c[0] * t + c[1]) * t + c[2]) * t + c[3] + slopes[j] * (scores[j] - score)
    at, derivative = len(scores), 0
    for index in range(int(sizes[1])):
        row = part(program, 2 + index)
        for i in range(len(row) - 4):
            x[i] = values[int(row[4 + i])]
        value, jacobian = values[at:].ctypes.data, jacobians[derivative:].ctypes.data
        _call(np.uintp(row[0]), np.uintp(row[1]), x.ctypes.data, value, jacobian)
        at += int(row[2])
        derivative += int(row[2]) * (len(row) - 4)
    return values, jacobians


@njit(cache=True, nogil=True)
def _terms(program: Floats, scores: Floats, result: Floats) -> None:
    slopes = np.empty(scores.shape[1])
    for p in range(len(scores)):
        values, at, term = _forward(program, scores[p], slopes)[0], len(slopes), 0
        for index in range(int(part(program, 0)[1])):
            row = part(program, 2 + index)
            if row[3]:
                result[p, term] = values[at]
                term += 1
            at += int(row[2])


@njit(cache=True, nogil=True, error_model="numpy")
def log_density(program: Floats, scores: Floats, gradient: Floats) -> float:
    """The log posterior with soft walls, up to a constant. Its gradient fills `gradient`."""
    values, jacobians = _forward(program, scores, gradient)
    sizes, adjoints = part(program, 0), np.zeros(len(values))
    total, at, derivative = 0.0, len(values), int(sizes[3])
    for index in range(int(sizes[1]) - 1, -1, -1):
        row = part(program, 2 + index)
        n_outputs, n_inputs = int(row[2]), len(row) - 4
        at -= n_outputs
        derivative -= n_outputs * n_inputs
        if row[3]:
            adjoints[at] = sizes[0] if row[3] == _SOFT else 1.0
            total += adjoints[at] * values[at]
        for out in range(n_outputs):
            for i in range(n_inputs):
                slope = jacobians[derivative + out * n_inputs + i]
                adjoints[int(row[4 + i])] += adjoints[at + out] * slope
    for j in range(len(scores)):
        total -= 0.5 * scores[j] ** 2
        gradient[j] = gradient[j] * adjoints[j] - scores[j]
    return total


def _density_for_nutpie(size: int, point: Any, gradient: Any, result: Any, program: Any) -> int:
    out = carray(gradient, size)
    result[0] = log_density(carray(program, int(program[0])), carray(point, size), out)
    return 0 if np.isfinite(result[0] + out.sum()) else 4  # a positive code is a divergence


def _copy_for_nutpie(size: int, _: int, point: Any, out: Any, program: Any) -> int:
    for j in range(size):
        out[j] = point[j]
    return 0


@cache
def callbacks() -> tuple[Any, Any]:
    """The two C functions that nutpie calls: the density, and what to store of a point."""
    size, status = types.int64, types.int64
    return (
        numba.cfunc(status(size, *[POINTER] * 4), cache=True)(_density_for_nutpie),
        numba.cfunc(status(size, size, *[POINTER] * 3), cache=True)(_copy_for_nutpie),
    )
