"""What the samplers need of a posterior."""

from abc import ABC, abstractmethod

import numpy as np

from bayes_basis._types import Bools, Floats


class Target(ABC):
    """A density on unbounded coordinates, cut off by a wall. Points come in batches, (p, size)."""

    size: int
    has_gradient: bool

    @abstractmethod
    def start(self, rng: np.random.Generator) -> tuple[Floats, bool]:
        """Points that reach every mode, and whether a search has already brought them there."""

    @abstractmethod
    def log_density(self, points: Floats) -> Floats:
        """The log density up to a constant, as if there were no wall."""

    @abstractmethod
    def with_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """`log_density` and its gradient."""

    @abstractmethod
    def score(self, points: Floats, stop: float = np.inf) -> Floats:
        """At most 1 inside the wall, as for a `Rule`."""

    @abstractmethod
    def variables(self, points: Floats) -> dict[str, np.ndarray]:
        """The values that users get, by name."""

    def spread(self, points: Floats, rng: np.random.Generator) -> Floats | None:
        """Points all along the thin ridge that these lie on, if the target can find them."""
        return None

    def cheaper(self, points: Floats) -> Target:
        """A target that a sampler could not tell from this one, given a sample of it."""
        return self

    def allows(self, points: Floats) -> Bools:
        """Whether each point is inside the wall."""
        return self.score(points, 1.0) <= 1

    def restricted(self, points: Floats) -> Floats:
        """`log_density`, and −∞ outside the wall or where it is undefined."""
        result = np.full(len(points), -np.inf)
        if (inside := self.allows(points)).any():
            result[inside] = np.fmax(self.log_density(points[inside]), -np.inf)
        return result
