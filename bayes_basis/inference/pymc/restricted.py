"""PyMC variables that have the priors' densities, but start and draw inside an NROY space.

PyMC's forward sampling ignores potentials. Without this, prior predictive checks would show
ruled-out parameters, and `pm.sample_smc` would find no particle inside a small space.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval, Transform
from pymc.pytensorf import floatX
from scipy.special import expit, logit

from bayes_basis._types import Floats
from bayes_basis.inference.pymc.ops import PointInside, Wall, stacked
from bayes_basis.matching import NROY
from bayes_basis.parameters import Choice, Prior
from bayes_basis.parameters.joint import Dirichlet, Marginal
from bayes_basis.parameters.levels import LEVEL, PROBABILITY, level_labels, variable_names

_TRIALS = 128
_INSIDE = 0.9  # share of jittered starts that must be inside; PyMC tries ten times


class Rescaled(Transform):
    """The usual transform for a prior's bounds, about a `centre` and in units of `scale`.

    Samplers start within ±1 of the origin, which the two numbers put inside the NROY space.
    """

    name, ndim_supp = "rescaled", 0

    def __init__(self, prior: Prior, centre: float, scale: float) -> None:
        bounds = [np.float64(bound) if np.isfinite(bound) else None for bound in prior.support]
        self.interval = None if bounds == [None, None] else Interval(*bounds)
        self.centre, self.scale = np.float64(centre), np.float64(scale)

    def forward(self, value: Any, *inputs: Any) -> Any:
        free = self.interval.forward(value, *inputs) if self.interval else value
        return ((free - self.centre) / self.scale).astype(value.dtype)

    def backward(self, value: Any, *inputs: Any) -> Any:
        free = self.centre + self.scale * value
        return (self.interval.backward(free, *inputs) if self.interval else free).astype(
            value.dtype
        )

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        free = self.centre + self.scale * value
        own = self.interval.log_jac_det(free, *inputs) if self.interval else pt.zeros_like(free)
        return own + np.log(self.scale)


def restricted_variables(nroy: NROY) -> dict[str, Any]:
    """A variable for each parameter in the current model. They share one draw of the space."""
    point = floatX(PointInside(nroy)(stacked([pm.Uniform.dist(0.0, 1.0)]))[0])
    start, centre, scale = _safe_box(nroy)
    space, variables = nroy.space, dict[str, Any]()
    for j, (name, label) in enumerate(zip(space.names, variable_names(space), strict=True)):
        prior = space.priors[name]
        if isinstance(prior, Marginal):
            given = [variables[each] for each in prior.joint.names[: prior.position]]
            if prior.determined:
                variables[name] = pm.Deterministic(name, 1 - sum(given))
                continue
        else:
            given = []
        transform = None if prior.discrete else Rescaled(prior, centre[j], scale[j])
        variables[name] = _variable(label, prior, point[j], given, start[j], transform)
        if isinstance(prior, Choice):
            model = pm.modelcontext(None)
            model.add_coord(dim := model.name_for(name) + LEVEL, level_labels(prior))
            chosen = pt.eq(variables[name], np.arange(len(prior.levels))).astype("float64")
            pm.Deterministic(name + PROBABILITY, chosen, dims=dim)
    return variables


def _variable(
    name: str, prior: Prior, draw: Any, given: list[Any], start: float, transform: Rescaled | None
) -> Any:
    """One variable. Under a joint prior, its density is conditional on those that are `given`."""
    dtype = "int64" if prior.discrete else draw.dtype

    def logp(value: Any, draw: Any, *given: Any) -> Any:
        if isinstance(prior, Marginal):
            return prior.joint.conditional([*given, value], pt)
        return pm.logp(prior.distribution(), value)

    return pm.CustomDist(
        name,
        draw.astype(dtype),
        *given,
        dist=lambda draw, *rest: draw.copy(),
        logp=logp,
        # PyMC's own `initval` would stop `compute_log_likelihood` and every model transformation.
        support_point=lambda *arguments: pt.constant(np.array(start).astype(dtype)),
        default_transform=transform,
        class_name=prior.family,
    )


def _safe_box(nroy: NROY) -> tuple[Floats, Floats, Floats]:
    """A point deep inside, then the centre and half widths of a box around it that is inside."""
    rng, space = np.random.default_rng(nroy.seed), nroy.space
    unit = nroy.region.population(_TRIALS, rng)
    distances = np.sum((unit - np.median(unit, axis=0)) ** 2, axis=1)
    values, central = space.from_unit(unit), np.argsort(distances)[: _TRIALS // 4]
    best = central[nroy.score(values[central]).argmin()]
    # Samplers leave a discrete start as it is.
    supports = [(-np.inf, np.inf) if p.discrete else p.support for p in space.priors.values()]
    free = np.column_stack(
        [_unbounded(x, *ends) for x, ends in zip(values.T, supports, strict=True)]
    )
    scale, jitter = free.std(axis=0) * ~space.discrete, rng.uniform(-1, 1, free.shape)
    for _ in range(50):
        trials = zip((free[best] + scale * jitter).T, supports, strict=True)
        trial = np.column_stack([_bounded(y, *ends) for y, ends in trials])
        for joint, own in space.joints.items():
            if isinstance(joint, Dirichlet):
                trial[:, own[-1]] = 1 - trial[:, own[:-1]].sum(axis=1)
        if np.mean(Wall(nroy).score(trial, 1.0) <= 1) >= _INSIDE:
            break
        scale /= 2
    return values[best], free[best], scale


def _unbounded(x: Floats, lower: float, upper: float) -> Floats:
    """`Interval.forward`, in NumPy."""
    if np.isfinite(upper - lower):
        return np.asarray(logit((x - lower) / (upper - lower)))
    if np.isfinite(lower) or np.isfinite(upper):
        return np.log(x - lower if np.isfinite(lower) else upper - x)
    return x


def _bounded(y: Floats, lower: float, upper: float) -> Floats:
    """`Interval.backward`, in NumPy."""
    if np.isfinite(upper - lower):
        return np.asarray(lower + (upper - lower) * expit(y))
    if np.isfinite(lower) or np.isfinite(upper):
        return lower + np.exp(y) if np.isfinite(lower) else upper - np.exp(y)
    return y
