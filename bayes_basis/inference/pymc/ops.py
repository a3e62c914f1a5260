"""PyTensor operations that call the library's own objects. All their state is in the graph."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.scalar import Cast

from bayes_basis._types import Floats
from bayes_basis.emulators import Emulator
from bayes_basis.inference.observed import ObservedFields
from bayes_basis.matching import NROY

_POOL = 4000  # points of an NROY space that forward sampling draws from


class VectorFunction(Op):
    """A Python function of one vector. The outputs are its value and its Jacobian.

    Attributes
    ----------
    size
        The length of the value.
    has_gradient
        If not, the Jacobian has no rows, and PyMC picks a sampler that needs none.
    """

    size: int
    has_gradient = False

    def evaluate(self, x: Floats) -> tuple[Any, Any]:
        """The value, and the Jacobian or None."""
        raise NotImplementedError

    def make_node(self, x: Any) -> Any:
        outputs = [pt.tensor(dtype="float64", shape=s) for s in ((self.size,), (None, None))]
        return Apply(self, [pt.as_tensor(x).astype("float64")], outputs)

    def arrays(self, x: Floats) -> tuple[Floats, Floats]:
        """`evaluate`, as arrays that compiled code takes."""
        value, jacobian = self.evaluate(x)
        jacobian = np.empty((0, len(x))) if jacobian is None else jacobian
        return np.array(value, float), np.array(jacobian, float, order="C")

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = self.arrays(inputs[0])

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return [(self.size,), (self.size * self.has_gradient, shapes[0][0])]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("The emulator has no second derivatives.")
        if not self.has_gradient:
            return [grad_not_implemented(self, 0, inputs[0], "This regressor has no gradients.")]
        return [(cotangents[0][:, None] * outputs[1]).sum(0)]


_COMPILED: WeakValueDictionary[int, VectorFunction] = WeakValueDictionary()


def _arrays(key: int, x: Floats) -> tuple[Floats, Floats]:
    return _COMPILED[key].arrays(x)


@numba_funcify.register(VectorFunction)
def _in_object_mode(op: VectorFunction, node: Any = None, **kwargs: Any) -> Callable[..., Any]:
    """numba copies a pickle of all that the block names at every call, so it names only a key."""
    _COMPILED[key := secrets.randbits(63)] = op

    def call(x: Floats) -> tuple[Floats, Floats]:
        with numba.objmode(value="float64[::1]", jacobian="float64[:, ::1]"):
            value, jacobian = _arrays(key, x)
        return value, jacobian

    compiled = numba.njit(call)
    compiled.op = op  # so that it lives as long as the compiled code
    return compiled


class LogLikelihood(VectorFunction):
    """From the parameters and errors to log p(z | them)."""

    size = 1

    def __init__(self, observed: ObservedFields) -> None:
        self.observed, self.has_gradient = observed, observed.has_gradient

    def evaluate(self, x: Floats) -> tuple[Any, Any]:
        if self.has_gradient:
            return self.observed.with_gradient(x[None])
        return self.observed.log_likelihood(x[None]), None


class Replicate(VectorFunction):
    """From the parameters, the errors and a uniform number as a seed, to a new data set."""

    def __init__(self, observed: ObservedFields) -> None:
        self.observed, self.size = observed, len(observed.process.values)

    def evaluate(self, x: Floats) -> tuple[Any, Any]:
        rng = np.random.default_rng(int(x[-1] * 2**53))
        return self.observed.process.replicate(x[None, :-1], rng)[0], None


class Wall(VectorFunction):
    """From the parameters to 0 inside an NROY space, and to −∞ outside."""

    size, has_gradient = 1, True

    def __init__(self, nroy: NROY) -> None:
        self.nroy = nroy

    def score(self, values: Floats, stop: float = np.inf) -> Floats:
        """`NROY.score`, and ∞ where the rules cannot be evaluated."""
        space, scores = self.nroy.space, np.full(len(values), np.inf)
        logged = values[:, space.log[: values.shape[1]]]
        sound = np.isfinite(values).all(axis=1) & (logged > 0).all(axis=1)
        if not space.is_box:
            sound &= space.supports(np.where(sound[:, None], values, 0.0))
        if sound.any():
            scores[sound] = self.nroy.score(values[sound], stop)
        return scores

    def evaluate(self, x: Floats) -> tuple[Any, Any]:
        return np.where(self.score(x[None], 1.0) <= 1, 0.0, -np.inf), np.zeros((1, len(x)))


class PointInside(VectorFunction):
    """From a uniform number to the point of an NROY space that it picks."""

    def __init__(self, nroy: NROY) -> None:
        self.nroy, self.size = nroy, len(nroy.space.names)

    @cached_property
    def pool(self) -> Floats:
        unit = self.nroy.region.population(_POOL, np.random.default_rng(self.nroy.seed))
        return self.nroy.space.from_unit(unit)

    def evaluate(self, x: Floats) -> tuple[Any, Any]:
        return self.pool[int(x[0] * _POOL) % _POOL], None


class Moments(VectorFunction):
    """From the parameters to the coefficients' means, then their variances."""

    def __init__(self, emulator: Emulator, controls: Floats) -> None:
        self.predictor, self.space = emulator.widened, emulator.ensemble.space
        self.controls, self.size = controls, 2 * emulator.basis.n_vectors
        self.has_gradient = self.predictor.has_gradients

    def evaluate(self, x: Floats) -> tuple[Any, Any]:
        space, d = self.space, len(x)
        with np.errstate(all="ignore"):
            inputs = space.inputs(x[None], self.controls)
        if not np.isfinite(inputs).all():
            return np.full(self.size, np.nan), np.zeros((self.size * self.has_gradient, d))
        if not self.has_gradient:
            return np.hstack(self.predictor.moments(inputs))[0], None
        mean, variance, *slopes = self.predictor.gradients(inputs)
        which, stretch = space.input_slopes(x)
        return np.hstack([mean, variance])[0], np.hstack(slopes)[0][:, which] * stretch


def nodes_of(
    kind: type[VectorFunction], variables: Iterable[Any], stops: Sequence[Any] = ()
) -> list[Any]:
    """The nodes of this kind that `variables` depend on, without looking beyond `stops`."""
    nodes = (each.owner for each in ancestors(variables, stops) if each not in stops)
    return list(dict.fromkeys(node for node in nodes if node and isinstance(node.op, kind)))


def arguments_of(node: Any) -> list[Any] | None:
    """The scalars that were stacked into a node's input, if it was made in that way."""
    maker = node.inputs[0].owner
    if not (maker and isinstance(maker.op, pt.basic.MakeVector)):
        return None
    return [each.owner.inputs[0] if _is_cast(each) else each for each in maker.inputs]


def _is_cast(variable: Any) -> bool:
    """Whether stacking made this variable, from a whole number."""
    op = getattr(variable.owner and variable.owner.op, "scalar_op", None)
    return isinstance(op, Cast) and variable.name is None


def stacked(scalars: Iterable[Any]) -> Any:
    """The input for a `VectorFunction`, from which `arguments_of` recovers the scalars."""
    return pt.basic.MakeVector("float64")(*scalars)
