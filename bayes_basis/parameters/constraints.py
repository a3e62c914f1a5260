"""`LinearConstraint`: a limit on a weighted sum of parameters."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import optimize

from bayes_basis._messages import listing, suggestion
from bayes_basis._types import Floats
from bayes_basis.parameters.choice import Choice
from bayes_basis.parameters.joint import Dirichlet, Marginal
from bayes_basis.parameters.prior import Prior

_ROUNDING = 1e-12  # of the terms' size: 0.1 + 0.2 is at most 0.3
_THINNEST = 1e-7  # of a sum's prior range: a thinner slab is an equality, which has no volume


@dataclass(frozen=True, repr=False)
class LinearConstraint:
    """Restricts the prior to ``lower ≤ Σ coefficient × parameter ≤ upper``.

    ``LinearConstraint({"k1": 1, "k2": -1}, upper=0)`` says that k1 is at most k2.

    Parameters
    ----------
    coefficients
        By parameter, in the simulator's units, even for one of the `log_parameters`.
    lower, upper
        Give one or both.
    """

    coefficients: Mapping[str, float]
    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        given = self.coefficients
        numbers = isinstance(given, Mapping) and all(isinstance(c, Real) for c in given.values())
        if not (numbers and np.isfinite(list(given.values())).all() and any(given.values())):
            raise TypeError(
                "Expected the coefficients as a dict of numbers by parameter, not all zero, such "
                f"as {{'k1': 1, 'k2': -1}}, got {given!r}."
            )
        lower = -np.inf if self.lower is None else float(self.lower)
        upper = np.inf if self.upper is None else float(self.upper)
        if not lower < upper or not np.isfinite([lower, upper]).any():
            raise ValueError(
                f"Expected `lower`, `upper`, or both with lower < upper, got {self.lower} and "
                f"{self.upper}. For an equality, leave one parameter out and have the simulator "
                "work it out; for shares that sum to 1, use pm.Dirichlet.dist(...) as their prior."
            )
        vars(self).update(
            coefficients={name: float(c) for name, c in given.items() if c},
            lower=lower if np.isfinite(lower) else None,
            upper=upper if np.isfinite(upper) else None,
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters in the sum."""
        return tuple(self.coefficients)

    @property
    def weights(self) -> Floats:
        """The coefficient of each of `names`."""
        return np.array(list(self.coefficients.values()))

    @property
    def limits(self) -> tuple[float, float]:
        """`lower` and `upper`, infinite where there is none."""
        lower, upper = self.lower, self.upper
        return -np.inf if lower is None else lower, np.inf if upper is None else upper

    def excess(self, values: Floats) -> Floats:
        """Return how far the sum is past a limit at each row of `names`: at most 0 if it holds."""
        (lower, upper), total = self.limits, values @ self.weights
        return np.maximum(lower - total, total - upper) - _ROUNDING * abs(values) @ abs(
            self.weights
        )

    def __repr__(self) -> str:
        terms = "".join(
            f" {'-' if c < 0 else '+'} {f'{abs(c):g} ' * (abs(c) != 1)}{name}"
            for name, c in self.coefficients.items()
        )
        total = terms[3:] if terms[1] == "+" else "-" + terms[3:]
        if self.upper is None:
            return f"{total} ≥ {self.lower:g}"
        return ("" if self.lower is None else f"{self.lower:g} ≤ ") + f"{total} ≤ {self.upper:g}"


def checked(
    constraints: Iterable[LinearConstraint] | LinearConstraint | None, priors: Mapping[str, Prior]
) -> tuple[LinearConstraint, ...]:
    """Return the constraints, unless they name no numeric parameter or leave nothing."""
    given = () if constraints is None else constraints
    result = tuple(given) if isinstance(given, Iterable) else (given,)
    for constraint in result:
        if not isinstance(constraint, LinearConstraint):
            raise TypeError(
                f"Expected `constraints` as a list of bb.LinearConstraint, got {constraints!r}."
            )
        for name in constraint.names:
            if name not in priors:
                raise ValueError(
                    f"Expected the constraint {constraint} to name only parameters among "
                    f"{listing(priors)}, got {name!r}." + suggestion(name, priors)
                )
            if isinstance(priors[name], Choice):
                raise ValueError(
                    f"The constraint {constraint} names {name!r}, a Choice, whose levels cannot "
                    "be added up. For whole numbers, use pm.DiscreteUniform.dist(...)."
                )
    if result and not _has_room(result, priors):
        needed = list(result)
        for constraint in result:  # Name only those that conflict.
            if (rest := [c for c in needed if c is not constraint]) and not _has_room(rest, priors):
                needed = rest
        names = dict.fromkeys(name for constraint in needed for name in constraint.names)
        raise ValueError(
            f"The constraints leave nothing: no range of values meets "
            f"{' and '.join(map(str, needed))} under the priors "
            f"{', '.join(f'{name} ~ {priors[name]}' for name in names)}. Check the signs and the "
            "limits, or widen the priors."
        )
    return result


def _has_room(constraints: Iterable[LinearConstraint], priors: Mapping[str, Prior]) -> bool:
    """Whether some point meets every constraint with a margin, by linear programming.

    Sums of whole numbers need no margin, as their limits have prior mass.
    """
    names = list(priors)
    whole = np.array([prior.discrete for prior in priors.values()])
    low, high = np.transpose([prior.quantile([0.01, 0.99]) for prior in priors.values()])
    origin, unit = np.where(whole, 0.0, low), np.where(whole, 1.0, high - low)
    rows: list[tuple[Any, Any, Any]] = []
    for constraint in constraints:
        weights = np.array([constraint.coefficients.get(name, 0.0) for name in names])
        size = abs(weights) @ unit
        lower, upper = (np.array(constraint.limits) - weights @ origin) / size
        margin = float(weights[~whole].any())
        rows.append(([*weights * unit / size, -margin], lower, np.inf))
        rows.append(([*weights * unit / size, margin], -np.inf, upper))
    for joint in {prior.joint for prior in priors.values() if isinstance(prior, Marginal)}:
        if isinstance(joint, Dirichlet):
            member = np.isin(names, joint.names)
            rows.append(([*member * unit, 0.0], 1 - member @ origin, 1 - member @ origin))
    lower, upper = (np.transpose([prior.support for prior in priors.values()]) - origin) / unit
    best = optimize.milp(
        np.append(np.zeros(len(names)), -1.0),
        constraints=optimize.LinearConstraint(*map(np.array, zip(*rows, strict=True))),
        integrality=np.append(whole, False),
        bounds=optimize.Bounds(np.append(lower, 0.0), np.append(upper, 1.0)),
    )
    return bool(best.success and -best.fun > _THINNEST)
