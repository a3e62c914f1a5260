"""PyMC variables that have the priors' densities, but start and draw inside an NROY space.

PyMC's forward sampling ignores potentials. Without this, prior predictive checks would show
ruled-out parameters, and `pm.sample_smc` would find no particle inside a small space.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from bayes_basis._types import Floats
from bayes_basis.inference.steps import run_in_python
from bayes_basis.matching import NROY
from bayes_basis.parameters import Prior

_POOL = 4000


def restricted_variables(nroy: NROY) -> dict[str, Any]:
    """A variable for each parameter in the current model. They share one draw of the space."""
    unit = nroy.region.population(64, np.random.default_rng(nroy.seed))
    central = unit[[np.sum((unit - np.median(unit, axis=0)) ** 2, axis=1).argmin()]]
    start, point = nroy.space.from_unit(central)[0], _Point(nroy)(pm.Uniform.dist(0.0, 1.0))
    return {
        name: _variable(name, prior, point[j], start[j])
        for j, (name, prior) in enumerate(nroy.space.priors.items())
    }


def _variable(name: str, prior: Prior, draw: Any, start: float) -> Any:
    bounds = [bound if np.isfinite(bound) else None for bound in prior.support]
    transform = None if bounds == [None, None] else pm.distributions.transforms.Interval(*bounds)
    return pm.CustomDist(
        name,
        draw,
        dist=lambda draw, size: draw.copy(),
        logp=lambda value, draw: pm.logp(prior.distribution(), value),
        # PyMC's own `initval` would stop `compute_log_likelihood` and every model transformation.
        support_point=lambda variable, size, draw: pt.constant(start, dtype="float64"),
        default_transform=transform,
        class_name=prior.family,
    )


class _Point(Op):
    """The point of the space that a uniform number picks."""

    def __init__(self, nroy: NROY) -> None:
        self.nroy = nroy

    @cached_property
    def pool(self) -> Floats:
        return self.nroy.sample(_POOL, random_seed=self.nroy.seed).to_numpy()

    def make_node(self, uniform: Any) -> Any:
        return Apply(
            self, [uniform], [pt.vector(dtype="float64", shape=(len(self.nroy.space.names),))]
        )

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = self.pool[int(inputs[0] * _POOL) % _POOL].copy()


run_in_python(_Point)
