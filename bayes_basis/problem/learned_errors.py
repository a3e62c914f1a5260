"""The misfits as a function of the error terms that have priors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayes_basis._types import Floats
from bayes_basis.problem.mixture import Mixture, Slopes

_STEP = 1e-5  # in the log of an error term: near the cube root of the rounding error


@dataclass(frozen=True, eq=False)
class LearnedErrors:
    """Misfits that are worked out afresh for each value of the errors."""

    at: Callable[[Floats], Mixture]

    def with_slopes(self, errors: Floats) -> tuple[Mixture, Callable[[Slopes], Floats]]:
        def chain(slopes: Slopes) -> Floats:
            def linear(values: Floats) -> float:
                m = self.at(values)
                total = np.vdot(slopes.loadings, m.loadings) + np.vdot(slopes.targets, m.targets)
                return total - slopes.shares @ (m.reconstruction_errors + m.normalisers) / 2

            steps = np.exp(_STEP * np.eye(len(errors)))
            rises = [linear(errors * step) - linear(errors / step) for step in steps]
            return np.array(rises) / (2 * _STEP * errors)

        return self.at(errors), chain
