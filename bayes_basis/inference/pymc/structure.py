"""What a PyMC model is made of, read from its graph alone."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors

from bayes_basis._types import Floats
from bayes_basis.inference.posterior import Posterior
from bayes_basis.inference.pymc.likelihood import OTHER_DATA, field_likelihoods
from bayes_basis.inference.pymc.ops import PointInside, Wall, arguments_of, nodes_of
from bayes_basis.parameters import Prior
from bayes_basis.parameters.levels import variable_names
from bayes_basis.parameters.widening import same_prior


class Structure:
    """A model's likelihoods of fields, its walls, and the variables that need sampling.

    Attributes
    ----------
    fields, walls
        The node behind each `FieldLikelihood`, and behind each potential of an NROY space.
    sampled
        The free variables that need a sampler. Nothing informs the others, and no transform
        changes them, so drawing them afterwards from their priors is exact.
    """

    def __init__(self, model: Any) -> None:
        if not model.free_RVs:
            raise ValueError("Expected a model with variables to sample. Add bb.Parameters(...).")
        self.model, self.fields, self.walls = model, field_likelihoods(model), {}
        for potential in model.potentials:
            for node in nodes_of(Wall, [potential], model.free_RVs):
                self.walls[potential] = node
        for variable, node in self.fields.items():
            data, own = self.data(variable), node.op.observed.process.values
            if not np.array_equal(data.astype("float32"), own.astype("float32")):  # as floatX may
                raise ValueError(OTHER_DATA)
        needy = [v for v in model.free_RVs if model.rvs_to_transforms[v] or _improper(v)]
        informed = set(ancestors([*model.observed_RVs, *model.potentials, *needy]))
        self.sampled = [v for v in model.free_RVs if v in informed] or list(model.free_RVs)

    def data(self, variable: Any) -> np.ndarray:
        """The values of an observed variable."""
        return np.asarray(self.model.rvs_to_values[variable].eval(mode="FAST_COMPILE"))

    def names(self, node: Any) -> list[str | None]:
        """The model's variable for each argument of a likelihood, or None where there is none."""
        arguments = arguments_of(node) or [None] * len(node.op.observed.names)
        return [each.name if each in self.model.unobserved_RVs else None for each in arguments]

    @cached_property
    def discrete(self) -> dict[Any, Prior]:
        """The prior of each variable of `Parameters` that is a switch or a whole number."""
        priors: dict[Any, Prior] = {}
        for node in self.walls.values():
            pairs = zip(arguments_of(node) or [], node.op.nroy.space.priors.values(), strict=False)
            priors |= {v: prior for v, prior in pairs if prior.discrete and v in self.sampled}
        return priors

    @cached_property
    def posterior(self) -> Posterior | None:
        """The same posterior without a graph, if the model is the one that `calibrate` samples."""
        model, walls = self.model, list(self.walls.values())
        if not (
            len(self.fields) == len(model.observed_RVs) == 1 >= len(walls) == len(model.potentials)
        ):
            return None
        (node,) = self.fields.values()
        observed, arguments = node.op.observed, arguments_of(node) or []
        space, within = observed.problem.space, walls[0].op.nroy if walls else None
        names = (*variable_names(space), *observed.names[len(space.names) :])
        free = {each for each in arguments if each in model.free_RVs}
        if free != set(self.sampled) or tuple(self.names(node)) != names:
            return None
        if not (same_prior(within.space, space) if within else space.is_box):
            return None
        if within and not within.waves and within.space.failures is not space.failures:
            return None
        variables = dict(zip(observed.names, arguments, strict=True))
        try:
            priors = {**space.priors, **observed.unknowns.priors}
            if within:
                own = [variables[name] for name in within.space.names]
                if arguments_of(walls[0]) != own or not all(
                    nodes_of(PointInside, [v]) for v in own
                ):
                    return None
                priors = observed.unknowns.priors
            same = all(Prior(variables[name]) == prior for name, prior in priors.items())
        except TypeError, ValueError:  # a variable is not one that `Prior` can hold
            return None
        return Posterior(observed, within if within and within.waves else None) if same else None

    def forward(
        self, n: int, rng: np.random.Generator, fixed: Mapping[Any, Floats] | None = None
    ) -> tuple[dict[str, np.ndarray], Floats]:
        """Up to `n` draws from the prior of the `sampled` variables, as values and as points.

        Draws are left out if a transform (such as `ordered`) or a wall excludes them. The first
        draws of the variables in `fixed` take its values.
        """
        sampled = self.sampled
        if any(map(_improper, sampled)):
            return {}, np.empty((0, 0))
        given: dict[Any, np.ndarray] = {}
        for node in self.walls.values():
            nroy = node.op.nroy
            values = nroy.space.from_unit(nroy.region.population(n, rng))
            given |= dict(zip(arguments_of(node) or [], values.T, strict=False))
        given = {variable: values for variable, values in given.items() if variable in sampled}
        draws = dict(zip(sampled, evaluate(sampled, given, n, rng), strict=True))
        for variable, values in (fixed or {}).items():
            if variable in draws:
                draws[variable][: len(values)] = values
        transformed = [self._transformed(variable) for variable in sampled]
        walls = [node.inputs[0] for node in self.walls.values()]
        with np.errstate(all="ignore"):
            points, *arguments = evaluate(
                [pt.concatenate([t.ravel() for t in transformed]), *walls], draws, n, rng
            )
        kept = np.isfinite(points).all(axis=1)
        for node, values in zip(self.walls.values(), arguments, strict=True):
            kept &= node.op.score(values, 1.0) <= 1
        return {variable.name: values[kept] for variable, values in draws.items()}, points[kept]

    def log_densities(self, variables: Sequence[Any]) -> list[Any]:
        """The log density of each, in its own units, as an expression of the free variables."""
        model = self.model
        values = {model.rvs_to_values[v]: self._transformed(v) for v in model.free_RVs}
        values = {
            value: value.type.filter_variable(x.astype(value.dtype)) for value, x in values.items()
        }
        terms = model.logp(list(variables), jacobian=False, sum=False) if variables else []
        return list(graph_replace(terms, values, strict=False)) if terms else []

    def _transformed(self, variable: Any) -> Any:
        transform = self.model.rvs_to_transforms[variable]
        return transform.forward(variable, *variable.owner.inputs) if transform else variable


def evaluate(
    outputs: Sequence[Any],
    given: Mapping[Any, np.ndarray],
    n: int,
    rng: np.random.Generator,
    mode: str | None = "FAST_COMPILE",
) -> list[np.ndarray]:
    """`n` values of each output, at each row of `given`. Other variables come from their priors.

    By default nothing is compiled, as Python runs a small graph a few thousand times sooner.
    """
    arrays = {variable: values.astype(variable.dtype) for variable, values in given.items()}
    if wanted := [output for output in outputs if output not in given]:
        seed = int(rng.integers(2**31))
        function = pm.compile(list(given), wanted, seed, mode=mode, on_unused_input="ignore")
        for i in range(n):
            for output, value in zip(wanted, function(*(arrays[v][i] for v in given)), strict=True):
                if i == 0:
                    arrays[output] = np.empty((n, *np.shape(value)), output.dtype)
                arrays[output][i] = value
    return [arrays[output] for output in outputs]


def _improper(variable: Any) -> bool:
    return isinstance(variable.owner.op, pm.Flat | pm.HalfFlat)
