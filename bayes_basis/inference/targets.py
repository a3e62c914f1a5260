"""A model's posterior as the samplers see it: a density on unconstrained points."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.traversal import ancestors

from bayes_basis._types import Bools, Floats
from bayes_basis.inference.likelihood import Evidence, FieldRV
from bayes_basis.inference.parameters import Parameters

NOWHERE = -1e100  # stands for a log density of −∞, which tempering cannot start from
STIFFNESS = 100.0  # of a soft wall, which then falls by ½ where √score is 1.1


class Description(NamedTuple):
    """What is stored of each point, by variable name, and whether it is in every NROY space.

    The log likelihood of a point that is outside need not be worked out.
    """

    values: dict[str, Floats]
    log_prior: dict[str, Floats]
    log_likelihood: dict[str, Floats]
    inside: Bools

    def take(self, chosen: np.ndarray) -> "Description":
        """Of the points at these positions."""
        groups = self.values, self.log_prior, self.log_likelihood
        values, prior, likelihood = ({k: v[chosen] for k, v in each.items()} for each in groups)
        return Description(values, prior, likelihood, self.inside[chosen])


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

    @abstractmethod
    def prior(self, n: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Draws from the prior, restricted to the NROY space, if it can be drawn from."""

    def guide(self, population: Floats, description: Description) -> "Target":
        """A density that is cheaper for NUTS, and close to this one at a posterior sample."""
        return self

    def log_ratio(self, points: Floats, description: Description, followed: Floats) -> Floats:
        """At points inside, the log posterior less the log density that NUTS `followed`."""
        return np.zeros(len(points))

    def beyond_reach(self, points: Floats) -> bool:
        """Whether the posterior lies so far into a prior's tail that the search cannot follow."""
        return False
