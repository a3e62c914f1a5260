"""The posterior of any continuous model.

Only the user's own part is compiled, and evaluated a point at a time. The likelihoods of fields
and the walls are taken out of the graph, and evaluated in batches at the arguments that it gives.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pytensor.gradient import NullTypeGradError
from pytensor.graph import graph_replace, rewrite_graph
from scipy.special import ndtr, ndtri

from bayes_basis._messages import listing
from bayes_basis._types import Floats
from bayes_basis.inference.pymc.ops import arguments_of
from bayes_basis.inference.pymc.structure import Structure
from bayes_basis.inference.samplers import Target
from bayes_basis.parameters import Prior
from bayes_basis.search.cube import EDGE

_STARTS = 512


class ModelTarget(Target):
    """Points are the transformed values of the variables that are sampled, end to end.

    A discrete parameter's coordinate is a normal score, of which each level has an interval.
    """

    def __init__(self, structure: Structure) -> None:
        self.structure, model, sampled = structure, structure.model, structure.sampled
        own = [v for v in sampled if v not in structure.discrete]
        if discrete := [v.name for v in own if not v.dtype.startswith("float")]:
            raise ValueError(
                f"Expected continuous variables, but {listing(discrete)} are discrete. Marginalise "
                "them, or use pm.sample or pm.sample_smc."
            )
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            self._jittered = make_initial_point_fn(model=model, jitter_rvs=set(own))
        self._values, first = [model.rvs_to_values[v] for v in sampled], self._jittered(0)
        self._point, self._parts, self.size = pt.dvector("point"), {}, 0
        self._discrete: dict[int, Prior] = {}
        for variable, value in zip(sampled, self._values, strict=True):
            if variable in structure.discrete:
                self._discrete[self.size] = structure.discrete[variable]
            shape, start, self.size = (
                first[value.name].shape,
                self.size,
                self.size + first[value.name].size,
            )
            part = self._point[start : self.size].reshape(shape).astype(value.dtype)
            self._parts[value] = value.type.filter_variable(part)
        self._fields = [node.op.observed for node in structure.fields.values()]
        self._walls = [node.op for node in structure.walls.values()]
        inputs = [
            node.inputs[0] for node in (*structure.fields.values(), *structure.walls.values())
        ]
        ends = np.cumsum([0, *(each.type.shape[0] for each in inputs)]).tolist()
        self._slices = [slice(*pair) for pair in pairwise(ends)]
        self._arguments = pt.concatenate(
            [pt.zeros(0, "float64"), *model.replace_rvs_by_values(inputs)]
        )
        terms = [*sampled, *model.observed_RVs, *model.potentials]
        rest = model.logp([v for v in terms if v not in structure.fields | structure.walls])
        self._rest = rewrite_graph(rest, include=["canonicalize", "stabilize"]).astype("float64")
        self._evaluate, self._locate = (
            self._compile([self._rest, self._arguments]),
            self._compile([self._arguments]),
        )
        try:
            self._slopes: tuple[Any, Any] | None = None if self._discrete else self._slope_graph()
        except NullTypeGradError, NotImplementedError:
            self._slopes = None
        self.has_gradient = self._slopes is not None and all(f.has_gradient for f in self._fields)

    def start(self, rng: np.random.Generator) -> tuple[Floats, bool]:
        """Draws from the prior, in half of which the parameters are those that fit best."""
        structure = self.structure
        fits: dict[Any, Floats] = {}
        for node in structure.fields.values():
            problem = node.op.observed.problem
            if len(unit := problem.best_fits[:, : len(problem.space.names)]):
                values = problem.space.from_unit(rng.choice(unit, _STARTS // 2))
                fits |= dict(zip(arguments_of(node) or [], values.T, strict=False))
        _, points = structure.forward(_STARTS, rng, fits)
        if len(points) < _STARTS // 8:  # the prior is improper, or its transform changes it
            seeds = rng.integers(2**31, size=_STARTS).tolist()
            starts = map(self._jittered, seeds)
            points = np.array(
                [np.hstack([s[v.name].ravel() for v in self._values]) for s in starts]
            )
        points = points.astype(float)
        for j, prior in self._discrete.items():
            spread = np.exp(prior.log_density(points[:, j])) * rng.uniform(-0.5, 0.5, len(points))
            points[:, j] = ndtri((prior.cdf(points[:, j]) + spread).clip(EDGE, 1 - EDGE))
        return points, False

    def log_density(self, points: Floats) -> Floats:
        rest, arguments = _each(self._evaluate, values := self._with_levels(points))
        for j, prior in self._discrete.items():
            rest -= prior.log_density(values[:, j]) + 0.5 * points[:, j] ** 2
        for field, own in zip(self._fields, self._slices, strict=False):
            rest += field.log_likelihood(arguments[:, own])
        return rest

    def with_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        (arguments,) = _each(self._locate, points)
        total, pulls = np.zeros(len(points)), np.zeros(arguments.shape)
        for field, own in zip(self._fields, self._slices, strict=False):
            values, pulls[:, own] = field.with_gradient(arguments[:, own])
            total += values
        rest, slopes = _each(self._differentiate, points, pulls)
        return total + rest, slopes

    def score(self, points: Floats, stop: float = np.inf) -> Floats:
        scores = np.zeros(len(points))
        if self._walls:
            (arguments,) = _each(self._locate, self._with_levels(points))
            for wall, own in zip(self._walls, self._slices[len(self._fields) :], strict=True):
                scores = np.maximum(scores, wall.score(arguments[:, own], stop))
        return scores

    def variables(self, points: Floats) -> dict[str, np.ndarray]:
        names = [variable.name for variable in self.structure.sampled]
        return dict(zip(names, _each(self._untransform, self._with_levels(points)), strict=True))

    def rows(self, points: Floats) -> list[Floats]:
        """The arguments of each likelihood of fields."""
        (arguments,) = _each(self._locate, self._with_levels(points))
        return [arguments[:, own] for own in self._slices[: len(self._fields)]]

    def _with_levels(self, points: Floats) -> Floats:
        """The points, with each discrete parameter's value in place of its score."""
        values = points.copy()
        for j, prior in self._discrete.items():
            values[:, j] = prior.quantile(ndtr(points[:, j]).clip(EDGE, 1 - EDGE))
        return values

    def _slope_graph(self) -> tuple[Any, Any]:
        """The gradient of the whole, given that of the likelihoods by their arguments."""
        pulls = pt.dvector("pulls")
        whole = self._rest + (pulls * self._arguments).sum()
        slopes = pt.grad(whole, self._values, disconnected_inputs="ignore")
        return pulls, pt.concatenate([pt.as_tensor(s).ravel() for s in slopes]).astype("float64")

    @cached_property
    def _differentiate(self) -> Any:
        assert self._slopes is not None
        return self._compile([self._rest, self._slopes[1]], self._slopes[0])

    @cached_property
    def _untransform(self) -> Any:
        return self._compile(self.structure.model.replace_rvs_by_values(self.structure.sampled))

    def _compile(self, outputs: Sequence[Any], *inputs: Any) -> Any:
        outputs = graph_replace(list(outputs), self._parts, strict=False)
        with self.structure.model:
            return pm.compile(
                [self._point, *inputs], outputs, on_unused_input="ignore", trust_input=True
            )


def _each(function: Any, *arrays: Floats) -> list[np.ndarray]:
    """The outputs of `function`, stacked over the rows of its inputs."""
    outputs = map(function, *map(np.ascontiguousarray, arrays), strict=True)
    return [np.array(column) for column in zip(*outputs, strict=True)]
