"""Warps that stretch one end of each input, where the simulator changes fastest.

With t running from 0 to 1 over an input's range, the warp is log(1 + (eʷ − 1) t) / w. It is the
identity at w = 0, and the logarithm of a parameter whose range spans a factor of eʷ.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayes_basis._types import Floats

_TINY = 1e-6  # a strength that stands for zero in formulas that divide by it


@dataclass(frozen=True, eq=False)
class Warp:
    """A `strength` w for each input, between `lower` and `upper`. Beyond them it is straight."""

    strength: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def none(cls, inputs: Floats) -> Self:
        """The identity, on a range that holds these inputs and the bulk of the prior."""
        lower, upper = inputs.min(axis=0, initial=-0.5), inputs.max(axis=0, initial=0.5)
        return cls(np.zeros(len(lower)), lower, upper)

    def __call__(self, inputs: Floats) -> Floats:
        if not self.strength.any():
            return np.require(inputs, float, ["C", "W"])
        w, growth, t, inside = self._parts(inputs)
        bent = np.log1p(growth * inside)
        if (t != inside).any():
            bent += (t - inside) * growth / (1 + growth * inside)
        return np.ascontiguousarray(self.lower + bent * ((self.upper - self.lower) / w))

    def slopes(self, inputs: Floats) -> Floats:
        """The derivative of each warped input in that input."""
        w, growth, _, inside = self._parts(inputs)
        return np.asarray(growth / w / (1 + growth * inside))

    def in_strength(self, inputs: Floats) -> Floats:
        """The derivative of each warped input in its strength, within the range."""
        w, growth, _, t = self._parts(inputs)
        slope = ((1 + growth) * t / (1 + growth * t) - np.log1p(growth * t) / w) / w
        return np.asarray(slope * (self.upper - self.lower))

    def _parts(self, inputs: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        w = np.where(np.abs(self.strength) < _TINY, _TINY, self.strength)
        t = (inputs - self.lower) / (self.upper - self.lower)
        return w, np.expm1(w), t, t.clip(0, 1)
