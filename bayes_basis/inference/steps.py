"""Compiled steps bound to their constants, for PyTensor graphs and for the sampler alike.

Each formula is compiled once, to a C function that is cached on disk. Graphs link to it by name
and pass its constants as a shared variable. So they compile quickly, never hold a stale copy of
it, and need no recompiling for other observations or another emulator.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from typing import Any, Self

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from llvmlite.binding import add_symbol
from numba import carray, types
from numpy.typing import ArrayLike
from pytensor.gradient import DisconnectedType, grad_undefined
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import (
    numba_njit,
    register_funcify_default_op_cache_key,
)

from bayes_basis._compiled import source_digest
from bayes_basis._types import Floats
from bayes_basis.basis import Misfit
from bayes_basis.emulators import Emulator
from bayes_basis.inference import formulas, packing
from bayes_basis.inference.packing import pack, part
from bayes_basis.inference.sketch import Sketch
from bayes_basis.matching.wave import BasisWave

MOMENTS, COVARIANCES, WALL, LIKELIHOOD, JOINT_LIKELIHOOD, TABLE = range(6)
POINTER = types.CPointer(types.float64)
_SKETCHED_RUNS = 50  # with fewer, variances cost little more than means


@cache
def compiled(formula: int) -> Any:
    """The C function (packed, x, value, jacobian) of one formula."""
    source = "".join(source_digest(module.__name__) for module in (formulas, packing))
    # numba watches this file alone, but its cache key includes what a function closes over.
    version = int(sha256(source.encode()).hexdigest()[:8], 16)

    def step(constants: Any, inputs: Any, outputs: Any, derivatives: Any) -> int:
        packed = carray(constants, int(constants[0]))
        n_inputs, n_outputs = int(part(packed, 0)[0]), int(part(packed, 0)[1])
        x, value = carray(inputs, n_inputs), carray(outputs, n_outputs)
        jacobian = carray(derivatives, (n_outputs, n_inputs))
        if formula == MOMENTS:
            formulas.moments(packed, x, value, jacobian)
        elif formula == COVARIANCES:
            formulas.covariances(packed, x, value, jacobian)
        elif formula == WALL:
            formulas.wall(packed, x, value, jacobian)
        elif formula == LIKELIHOOD:
            formulas.likelihood(packed, x, value, jacobian)
        elif formula == JOINT_LIKELIHOOD:
            formulas.joint_likelihood(packed, x, value, jacobian)
        else:
            formulas.table(packed, x, value, jacobian)
        return version

    step.__qualname__ = f"step_{formula}"
    function = numba.cfunc(types.int64(*[POINTER] * 4), cache=True)(step)
    add_symbol(f"bayes_basis_step_{formula}", function.address)
    return function


@dataclass(frozen=True, eq=False)
class Step:
    """A formula and its constants, whose first part starts with the input and output sizes.

    Moments remember their `source`: the emulator, and the settings of its controls.
    """

    formula: int
    packed: Floats
    source: tuple[Emulator, Floats] | None = None

    @property
    def n_outputs(self) -> int:
        return int(part.py_func(self.packed, 0)[1])

    @classmethod
    def moments(
        cls,
        emulator: Emulator,
        settings: Floats,
        *,
        between: bool = False,
        sketch: Sketch | None = None,
    ) -> Self:
        """Means and variances at each row of controls, or the covariances `between` rows."""
        space, count = emulator.ensemble.space, len(settings)
        (q, size), d = emulator.cautious_kernel.weights.shape, len(space.columns)
        inputs = space.inputs(np.hstack([np.ones((count, len(space.names))), settings]))
        n_outputs = q * count * (count - 1) // 2 if between else 2 * q * count
        sizes = [len(space.names), n_outputs, count, q, size, d]
        scaling, shared = (space.log, space.centre, space.width), emulator.mean_variance
        processes, *surface = sketch or (emulator.cautious_kernel, (), (), ())
        packed = pack(sizes, *processes, *scaling, inputs, emulator.caution * shared, *surface)
        return cls(COVARIANCES, packed) if between else cls(MOMENTS, packed, (emulator, settings))

    def sketched(self, values: Floats) -> "Step":
        """These moments with their variances sketched around a sample of parameter `values`."""
        if self.source is None:
            return self
        emulator, settings = self.source
        inputs = np.vstack([emulator.ensemble.space.inputs(values, row) for row in settings])
        return self.moments(*self.source, sketch=Sketch.fit(emulator.cautious_kernel, inputs))

    @classmethod
    def wall(cls, wave: BasisWave) -> Self:
        count, q = len(wave.matches), wave.emulator.basis.n_vectors
        rows = [
            np.hstack(
                [match.limit, match.misfit.band, match.misfit.variance_factors, flat(match.misfit)]
            )
            for row in wave.matches
            for match in row
        ]
        return cls(WALL, pack([2 * q * count, 1, count, q], list(map(len, wave.matches)), *rows))

    @classmethod
    def likelihood(
        cls, variance_factors: Floats, count: int, misfits: Sequence[Misfit] = ()
    ) -> Self:
        """The likelihood of `count` experiments. Without `misfits`, it takes them as inputs."""
        q = len(variance_factors)
        n_inputs = q * count * (count + 3) // 2 + (0 if misfits else count * (q * q + q + 1))
        sizes = [n_inputs, 1, misfits[0].band if misfits else q, count]
        packed = pack(sizes, variance_factors, [flat(misfit) for misfit in misfits])
        return cls(LIKELIHOOD if count == 1 else JOINT_LIKELIHOOD, packed)

    def __call__(self, x: ArrayLike) -> tuple[Floats, Floats]:
        """The value and the Jacobian."""
        x, function = np.ascontiguousarray(x, dtype=float), compiled(self.formula).ctypes
        value, jacobian = np.zeros(self.n_outputs), np.zeros((self.n_outputs, len(x)))
        arrays = (self.packed, x, value, jacobian)
        function(*(array.ctypes.data_as(function.argtypes[0]) for array in arrays))
        return value, jacobian


@dataclass(frozen=True, eq=False)
class Call:
    """A step applied to scalar PyTensor variables and to the outputs of other calls."""

    step: Step
    inputs: tuple[Any, ...]

    @cached_property
    def output(self) -> Any:
        """The value, as a PyTensor vector."""
        inputs = [getattr(each, "output", each) for each in self.inputs]
        x = pt.concatenate(inputs) if inputs[0].ndim else pt.stack(inputs)
        packed = pytensor.shared(self.step.packed, borrow=True)
        packed.tag.step = self.step
        return StepOp(self.step.formula, self.step.n_outputs)(packed, x)[0]

    @property
    def variables(self) -> list[Any]:
        """The variables that it depends on."""
        return [leaf for each in self.inputs for leaf in getattr(each, "variables", [each])]


def coefficient_calls(emulator: Emulator, settings: Floats, inputs: Sequence[Any]) -> list[Call]:
    """The moments at each row of `settings` and, if there are several, the covariances."""
    return [
        Call(Step.moments(emulator, settings, between=between), tuple(inputs))
        for between in (False, True)[: len(settings)]
    ]


def worth_sketching(steps: Sequence[Step]) -> bool:
    """Whether variances are dear, and no covariances have to stay consistent with them."""
    runs = [step.source[0].ensemble.n_runs for step in steps if step.source]
    return max(runs, default=0) >= _SKETCHED_RUNS and all(s.formula != COVARIANCES for s in steps)


def flat(misfit: Misfit) -> Floats:
    constant = misfit.reconstruction_error + misfit.normaliser
    return np.hstack([misfit.loadings.ravel(), misfit.target, constant])


class StepOp(Op):
    """(packed, x) → (value, Jacobian)."""

    __props__ = ("formula", "n_outputs")

    def __init__(self, formula: int, n_outputs: int) -> None:
        self.formula, self.n_outputs = formula, n_outputs

    def make_node(self, packed: Any, x: Any) -> Any:
        x = pt.as_tensor(x).astype("float64")
        shape = (self.n_outputs, x.type.shape[0])
        outputs = [pt.tensor(dtype="float64", shape=each) for each in (shape[:1], shape)]
        return Apply(self, [packed, x], outputs)

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = Step(self.formula, inputs[0])(inputs[1])

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return [(self.n_outputs,), (self.n_outputs, shapes[1][0])]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("The emulator has no second derivatives.")
        return [grad_undefined(self, 0, inputs[0]), (cotangents[0][:, None] * outputs[1]).sum(0)]


@register_funcify_default_op_cache_key(StepOp)
def _link(op: StepOp, node: Any, **kwargs: Any) -> tuple[Callable[..., Any], int]:
    compiled(op.formula)
    signature = types.int64(*[types.uintp] * 4)
    call, size = types.ExternalFunction(f"bayes_basis_step_{op.formula}", signature), op.n_outputs

    def step(packed: Floats, x: Floats) -> tuple[Floats, Floats]:
        n = len(x)
        work = np.zeros(size * (n + 1) + n)  # x lies in what is returned, so it outlives the call
        for i in range(n):
            work[size * (n + 1) + i] = x[i]
        start = work.ctypes.data
        call(packed.ctypes.data, work[size * (n + 1) :].ctypes.data, start, work[size:].ctypes.data)
        return work[:size], work[size : size * (n + 1)].reshape(size, n)

    return numba_njit(step), int(sha256(inspect.getsource(_link).encode()).hexdigest()[:8], 16)


def run_in_python(kind: type) -> None:
    """Silence the warning that compiled graphs call this Op's `perform`, which is intended."""
    warnings.filterwarnings("ignore", f"Numba will use object mode to run {kind.__name__}")
