"""The posterior of any continuous model, compiled by PyTensor."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.initial_point import make_initial_point_fn
from pytensor.graph import graph_replace, rewrite_graph
from pytensor.graph.traversal import ancestors
from scipy.special import logit

from bayes_basis._messages import listing
from bayes_basis._types import Floats
from bayes_basis.inference.sketch import SOFTER, is_close
from bayes_basis.inference.steps import StepOp, worth_sketching
from bayes_basis.inference.targets import NOWHERE, STIFFNESS, Description, Target
from bayes_basis.matching.nroy import prior_population
from bayes_basis.parameters.space import fill_cube

_PRIOR_DRAWS = 200


class GraphTarget(Target):
    """Points are the model's own transformed values.

    The cube maps to a logistic distribution with the prior's median and spread, and `log_weight`
    corrects for the difference.
    """

    threaded = False

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.variables = self.variables or model.free_RVs
        if discrete := [v.name for v in self.variables if not v.dtype.startswith("float")]:
            raise ValueError(
                f"Expected continuous variables, but {listing(discrete)} are discrete. Marginalise "
                "them, or use pm.sample or pm.sample_smc."
            )
        values = [model.rvs_to_values[variable] for variable in self.variables]
        draws = self._prior_draws()
        shapes = [draws[0][value.name].shape for value in values]
        sample = np.array([np.hstack([draw[v.name].ravel() for v in values]) for draw in draws])
        low, self.centre, high = np.nanquantile(sample, [0.25, 0.5, 0.75], axis=0)
        self.scale = np.where(np.isfinite(high - low) & (high > low), (high - low) / 2, 1.0)
        self.size = sample.shape[1]
        self._point, ends = pt.dvector("point"), np.cumsum([np.prod(s, dtype=int) for s in shapes])
        self._values = {
            value: self._point[end - np.prod(shape, dtype=int) : end].reshape(shape)
            for value, shape, end in zip(values, shapes, ends, strict=True)
        }
        walls = [each for each in model.potentials if hasattr(each.tag, "soft")]
        others = [each for each in model.potentials if each not in walls]
        soft = model.replace_rvs_by_values([wall.tag.soft for wall in walls])
        stiffness = pt.dscalar("stiffness")
        density = model.logp([*self.variables, *model.observed_RVs, *others])
        density = rewrite_graph(
            density + stiffness * sum(soft), include=["canonicalize", "stabilize"]
        )
        slopes = pt.grad(density, values, disconnected_inputs="ignore")
        gradient = pt.concatenate([pt.as_tensor(each).ravel() for each in slopes])
        # The steps' constants become arguments, so that a sketch can take their place.
        nodes = [v.owner for v in ancestors([density]) if v.owner]
        self._steps = [node for node in dict.fromkeys(nodes) if isinstance(node.op, StepOp)]
        shared = dict.fromkeys(node.inputs[0] for node in self._steps)
        arguments = {each: each.type() for each in shared}
        outputs = graph_replace([density, gradient], arguments, strict=False)
        self._function = self._compile(outputs, stiffness, *arguments.values())
        self._function.trust_input = True
        self._constants = {each: each.tag.step.packed for each in shared}

    def _density(self, stiffness: float) -> Callable[[Floats], tuple[float, Floats]]:
        """The function from a point to the log density with soft walls, and its gradient."""
        arguments = np.array(stiffness), *self._constants.values()

        def density(point: Floats) -> tuple[float, Floats]:
            value, gradient = self._function(point, *arguments)
            return float(value), gradient

        return density

    def _log_densities(self, points: Floats) -> Floats:
        return np.array([value for value, _ in map(self._density(STIFFNESS), points)])

    def _prior_draws(self) -> list[dict[str, Floats]]:
        flat = any(isinstance(v.owner.op, pm.Flat | pm.HalfFlat) for v in self.model.free_RVs)
        options = {"jitter_rvs": set(self.variables)} if flat else {"default_strategy": "prior"}
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            draw = make_initial_point_fn(model=self.model, **options)
        return [draw(seed) for seed in range(_PRIOR_DRAWS)]

    def _compile(self, outputs: list[Any], *inputs: Any, **options: Any) -> Any:
        replacements = {
            v: v.type.filter_variable(x.astype(v.dtype)) for v, x in self._values.items()
        }
        outputs = graph_replace(outputs, replacements, strict=False)
        with self.model:
            return pm.compile([self._point, *inputs], outputs, on_unused_input="ignore", **options)

    def population(self, n: int, rng: np.random.Generator) -> Floats:
        return fill_cube(n, self.size, rng)

    def log_weight(self, unit: Floats) -> Floats:
        density = self._log_densities(self.points(unit))
        return np.fmax(density - np.log(unit * (1 - unit)).sum(axis=1), NOWHERE)

    def points(self, unit: Floats) -> Floats:
        return np.ascontiguousarray(self.centre + self.scale * logit(unit))

    def nutpie_model(self, start: Floats, stiffness: float) -> Any:
        return from_pyfunc(
            self.size,
            lambda: self._density(stiffness),
            lambda *seeds: lambda point: {"point": point.copy()},
            [np.dtype(float)],
            [(self.size,)],
            ["point"],
            make_initial_point_fn=lambda seed: start.copy(),
        )

    def guide(self, population: Floats, description: Description) -> Target:
        """The posterior with sketched variances."""
        if not worth_sketching([each.tag.step for each in self._constants]):
            return self
        moments = dict(node.inputs for node in self._steps if node.inputs[0].tag.step.source)
        inputs = zip(
            *map(self._compile([*moments.values()], mode="FAST_COMPILE"), population), strict=True
        )
        sketches = {
            each: each.tag.step.sketched(np.array(values)).packed
            for each, values in zip(moments, inputs, strict=True)
        }
        guide = _Guide(self, sketches)
        ratios = self._log_densities(population) - guide._log_densities(population)
        return guide if is_close(ratios) else self

    @cached_property
    def _describe(self) -> Any:
        model = self.model
        densities = model.logp([*self.variables, *model.observed_RVs], jacobian=False, sum=False)
        return self._compile([*model.replace_rvs_by_values(self.variables), *densities])

    def describe(self, points: Floats) -> Description:
        columns = map(np.array, zip(*map(self._describe, points), strict=True))
        groups = (self.variables, self.variables, self.model.observed_RVs)
        values, prior, likelihood = ({v.name: next(columns) for v in group} for group in groups)
        inside = np.ones(len(points), bool)
        for each in self.parameters:
            if each.nroy:
                table = np.column_stack([values[variable.name] for variable in each.values()])
                inside &= each.nroy.score(table, 1.0) <= 1
        return Description(values, prior, likelihood, inside)

    def prior(self, n: int, rng: np.random.Generator) -> dict[str, Floats]:
        if any(isinstance(v.owner.op, pm.Flat | pm.HalfFlat) for v in self.variables):
            return {}
        prior: dict[Any, Floats] = {}
        for each in self.parameters:
            source = prior_population(each.space, each.nroy, n, rng)[0]
            prior |= dict(zip(each.values(), each.space.from_unit(source).T, strict=True))
        given, others = list(prior), [v for v in self.variables if v not in prior]
        seed = int(rng.integers(2**31))
        draw = pm.compile(given, others, seed, mode="FAST_COMPILE", on_unused_input="ignore")
        draws = [draw(*(prior[v][i] for v in given)) for i in range(n)]
        prior |= dict(zip(others, map(np.array, zip(*draws, strict=True)), strict=True))
        return {variable.name: values for variable, values in prior.items()}


class _Guide(GraphTarget):
    """NUTS follows a sketch of the posterior, and draws are weighted back to the exact one."""

    def __init__(self, exact: GraphTarget, sketches: dict[Any, Floats]) -> None:
        vars(self).update(vars(exact))
        self._exact, self._constants = exact, exact._constants | sketches

    def _density(self, stiffness: float) -> Callable[[Floats], tuple[float, Floats]]:
        return super()._density(SOFTER * stiffness)

    def log_ratio(self, points: Floats, description: Description, followed: Floats) -> Floats:
        return self._exact._log_densities(points) - followed
