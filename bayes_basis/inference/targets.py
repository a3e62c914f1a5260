"""A model's posterior as the samplers see it: a density on unconstrained points."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from nutpie.compile_pymc import CompiledPyMCModel
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.initial_point import make_initial_point_fn
from pytensor.graph import graph_replace, rewrite_graph
from pytensor.graph.traversal import ancestors
from scipy.special import logit, ndtri
from scipy.stats import norm

from bayes_basis._types import Bools, Floats
from bayes_basis.data._messages import listing
from bayes_basis.inference.likelihood import Evidence, FieldRV
from bayes_basis.inference.parameters import Parameters
from bayes_basis.inference.tape import REACH, Tape, callbacks, spline, value_at
from bayes_basis.matching.nroy import prior_population
from bayes_basis.matching.search import fill_cube

_NOWHERE = -1e100  # stands for a log density of −∞, which tempering cannot start from
_PRIOR_DRAWS = 200
STIFFNESS = 100.0  # of a soft wall, which then falls by ½ where √score is 1.1


class Description(NamedTuple):
    """What is stored of each point, by variable name."""

    values: dict[str, Floats]
    log_prior: dict[str, Floats]
    log_likelihood: dict[str, Floats]


class Target(ABC):
    """The variables that the data bear on. The search sees them through a unit cube.

    Attributes
    ----------
    size
        The number of unconstrained coordinates.
    threaded
        Whether chains can run side by side.
    """

    size: int
    threaded: bool

    def __init__(self, model: Any) -> None:
        self.model = model
        self.evidence: dict[str, Evidence] = {
            variable.name: variable.owner.op.evidence
            for variable in model.observed_RVs
            if isinstance(variable.owner.op, FieldRV)
        }
        owners = (getattr(variable.tag, "parameters", None) for variable in model.free_RVs)
        self.parameters: list[Parameters] = list({id(p): p for p in owners if p}.values())
        # The rest are drawn from their priors afterwards, which is exact and costs no steps.
        own = [variable for each in self.parameters for variable in each.values()]
        informed = set(ancestors([*model.observed_RVs, *model.potentials, *own]))
        self.variables = [variable for variable in model.free_RVs if variable in informed]

    @abstractmethod
    def population(self, n: int, rng: np.random.Generator) -> Floats:
        """A sample in the cube from which to temper."""

    @abstractmethod
    def log_weight(self, unit: Floats) -> Floats:
        """The log posterior density on the cube, up to a constant."""

    @abstractmethod
    def points(self, unit: Floats) -> Floats:
        """From the cube to unconstrained points."""

    @abstractmethod
    def nutpie_model(self, start: Floats, stiffness: float) -> Any:
        """The density with soft walls, for a chain that begins at `start`."""

    @abstractmethod
    def describe(self, points: Floats) -> Description: ...

    def inside(self, values: dict[str, Floats]) -> Bools:
        """Whether each draw is in every NROY space."""
        kept = np.ones(len(values[self.variables[0].name]), bool)
        for each in self.parameters:
            if each.nroy:
                table = np.column_stack([values[variable.name] for variable in each.values()])
                kept &= each.nroy.score(table, 1.0) <= 1
        return kept

    def beyond_reach(self, points: Floats) -> bool:
        """Whether the posterior lies so far into a prior's tail that the search cannot follow."""
        return False


def target_of(model: Any) -> Target:
    """The quickest exact way to evaluate the model."""
    if not model.free_RVs:
        raise ValueError("Expected a model with variables to sample. Add bb.Parameters(...).")
    target = TapeTarget(model)
    return target if target.is_whole_model() else GraphTarget(model)


class TapeTarget(Target):
    """A model made only of this library's components."""

    threaded = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.size = len(self.variables)
        self.priors = {v: v.tag.prior for v in self.variables if hasattr(v.tag, "prior")}
        for each in self.parameters:
            self.priors |= {each[name]: prior for name, prior in each.space.priors.items()}

    def is_whole_model(self) -> bool:
        used = [variable for each in self.evidence.values() for variable in each.variables]
        return (
            len(self.parameters) == 1
            and len(self.evidence) == len(self.model.observed_RVs)
            and all(hasattr(potential.tag, "soft") for potential in self.model.potentials)
            and all(variable in self.priors for variable in [*self.variables, *used])
        )

    @cached_property
    def curves(self) -> dict[Any, Any]:
        return {variable: spline(self.priors[variable].quantile) for variable in self.variables}

    def _log_likelihoods(self, points: Floats) -> Iterator[Floats]:
        scores = dict(zip(self.curves, points.T, strict=True))
        for each in self.evidence.values():
            if each.match:  # the batch kernel is several times as fast, having no gradients
                values = [value_at(self.curves[v], scores[v]) for v in each.variables]
                yield each.match.log_likelihood(np.column_stack(values))
            else:
                yield Tape.record(self.curves, [each.call]).terms(points)[:, 0]

    @cached_property
    def tape(self) -> Tape:
        calls = [each.call for each in self.evidence.values()]
        return Tape.record(self.curves, [*calls, *self.parameters[0].walls])

    @cached_property
    def _columns(self) -> list[int]:
        return [list(self.curves).index(variable) for variable in self.parameters[0].values()]

    def population(self, n: int, rng: np.random.Generator) -> Floats:
        unit, (own,) = fill_cube(n, self.size, rng), self.parameters
        unit[:, self._columns] = prior_population(own.space, own.nroy, n, rng)[0]
        return unit

    def log_weight(self, unit: Floats) -> Floats:
        nroy, result = self.parameters[0].nroy, np.full(len(unit), _NOWHERE)
        kept = nroy.score_unit(unit[:, self._columns], 1.0) <= 1 if nroy else slice(None)
        result[kept] = sum(self._log_likelihoods(self.points(unit[kept])))
        return np.fmax(result, _NOWHERE)

    def points(self, unit: Floats) -> Floats:
        return np.asarray(ndtri(unit))

    def nutpie_model(self, start: Floats, stiffness: float) -> Any:
        density, copy = callbacks()
        return CompiledPyMCModel(
            dims={},
            compiled_logp_func=density,
            compiled_expand_func=copy,
            initial_point_func=lambda seed: start.copy(),
            shared_data={},
            shared_var_keys={},
            user_data=self.tape.stiffened(stiffness),
            n_expanded=self.size,
            shape_info=(["point"], [slice(None)], [(self.size,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=self.size,
            _shapes={"point": (self.size,)},
            _coords={},
        )

    def describe(self, points: Floats) -> Description:
        result = Description({}, {}, {})
        for (variable, curve), scores in zip(self.curves.items(), points.T, strict=True):
            prior, name = self.priors[variable], variable.name
            result.values[name] = value_at(curve, scores).clip(*prior.support)
            if prior.family == "Uniform":
                result.log_prior[name] = np.full(len(points), -np.log(np.ptp(prior.support)))
            else:
                slopes = curve(scores.clip(-REACH, REACH), 1)
                result.log_prior[name] = norm.logpdf(scores) - np.log(slopes.clip(1e-300))
        terms = self._log_likelihoods(points)
        result.log_likelihood.update(zip(self.evidence, terms, strict=True))
        return result

    def beyond_reach(self, points: Floats) -> bool:
        return bool(np.mean(np.abs(points).max(axis=-1) > REACH) > 0.01)


class GraphTarget(Target):
    """Any continuous model, compiled by PyTensor.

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
        self._density = self._compile([density, gradient], stiffness)
        self._density.trust_input = True

    def _prior_draws(self) -> list[dict[str, Floats]]:
        flat = any(isinstance(v.owner.op, pm.Flat | pm.HalfFlat) for v in self.model.free_RVs)
        options = {"jitter_rvs": set(self.variables)} if flat else {"default_strategy": "prior"}
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            draw = make_initial_point_fn(model=self.model, **options)
        return [draw(seed) for seed in range(_PRIOR_DRAWS)]

    def _compile(self, outputs: list[Any], *inputs: Any) -> Any:
        replacements = {
            v: v.type.filter_variable(x.astype(v.dtype)) for v, x in self._values.items()
        }
        outputs = graph_replace(outputs, replacements, strict=False)
        with self.model:
            return pm.compile([self._point, *inputs], outputs, on_unused_input="ignore")

    def population(self, n: int, rng: np.random.Generator) -> Floats:
        return fill_cube(n, self.size, rng)

    def log_weight(self, unit: Floats) -> Floats:
        stiffness = np.array(STIFFNESS)
        density = [float(self._density(point, stiffness)[0]) for point in self.points(unit)]
        return np.fmax(density - np.log(unit * (1 - unit)).sum(axis=1), _NOWHERE)

    def points(self, unit: Floats) -> Floats:
        return np.ascontiguousarray(self.centre + self.scale * logit(unit))

    def nutpie_model(self, start: Floats, stiffness: float) -> Any:
        weight = np.array(stiffness)

        def density(point: Floats) -> tuple[float, Floats]:
            value, gradient = self._density(point, weight)
            return float(value), gradient

        return from_pyfunc(
            self.size,
            lambda: density,
            lambda *seeds: lambda point: {"point": point.copy()},
            [np.dtype(float)],
            [(self.size,)],
            ["point"],
            make_initial_point_fn=lambda seed: start.copy(),
        )

    @cached_property
    def _describe(self) -> Any:
        model = self.model
        densities = model.logp([*self.variables, *model.observed_RVs], jacobian=False, sum=False)
        return self._compile([*model.replace_rvs_by_values(self.variables), *densities])

    def describe(self, points: Floats) -> Description:
        columns = map(np.array, zip(*map(self._describe, points), strict=True))
        groups = (self.variables, self.variables, self.model.observed_RVs)
        return Description(*({v.name: next(columns) for v in group} for group in groups))
