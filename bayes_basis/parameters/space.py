"""The parameters: their names, priors and the scale on which the emulator sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import qmc

from bayes_basis._messages import listing, suggestion
from bayes_basis._types import Bools, Floats
from bayes_basis.parameters.prior import Prior

type Points = pd.DataFrame | pd.Series | Mapping[str, Any]

EDGE = 1e-15
"""How far quantiles stay from 0 and 1, which keeps unbounded priors finite."""

CONSTRAINED = 0.25
"""The `contraction` from which a parameter counts as learned."""

_TAIL = 0.005
"""The prior mass left beyond an unbounded end of a parameter's working range."""


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """The d calibrated parameters, followed by the c controls, which are set rather than learned.

    Attributes
    ----------
    log, centre, width
        One entry for each of `columns`. The emulator's input for a value x is
        ``((log(x) if log else x) - centre) / width``.
    """

    priors: Mapping[str, Prior]
    controls: tuple[str, ...]
    log: Bools
    centre: Floats
    width: Floats

    @classmethod
    def from_priors(
        cls,
        priors: Mapping[str, Any],
        *,
        controls: Mapping[str, tuple[float, float]] | None = None,
        log_parameters: Sequence[str] = (),
    ) -> Self:
        """Build the space of `priors`, given the range of each control."""
        if not isinstance(priors, Mapping) or not priors:
            raise TypeError(
                "Expected `priors` as a dict from each parameter's name to a pair (lower, upper) "
                f"or pm.X.dist(...), got {priors!r}."
            )
        controls = controls or {}
        columns = [*priors, *controls]
        for name in columns:
            _check_name(name)
        if both := priors.keys() & controls.keys():
            raise ValueError(f"{listing(both)} is in both `priors` and `controls`; choose one.")
        log_parameters = as_names(log_parameters)
        for name in log_parameters:
            if name not in columns:
                raise ValueError(
                    f"Expected `log_parameters` among {listing(columns)}, got {name!r}."
                    + suggestion(name, columns)
                )
        parsed = {name: Prior(prior, repr(name)) for name, prior in priors.items()}
        for name in log_parameters:
            least = parsed[name].support[0] if name in parsed else controls[name][0]
            if least < 0 or (least == 0 and (name in controls or parsed[name].family == "Uniform")):
                raise ValueError(
                    f"{name!r} is in `log_parameters`, so it must be positive, but its range "
                    f"starts at {least:g}. Raise the lower bound, or leave it unlogged."
                )
        ranges = np.array(
            [_working_range(prior, name in log_parameters) for name, prior in parsed.items()]
            + list(controls.values())
        )
        log = np.array([name in log_parameters for name in columns])
        ranges[log] = np.log(ranges[log])
        return cls(parsed, tuple(controls), log, ranges.mean(axis=1), np.ptp(ranges, axis=1))

    @property
    def names(self) -> tuple[str, ...]:
        """The calibrated parameters."""
        return tuple(self.priors)

    @property
    def columns(self) -> tuple[str, ...]:
        """The parameters, then the controls."""
        return self.names + self.controls

    def values(self, points: Points, *, controls: bool = True) -> Floats:
        """Return `points` as an (m, d + c) array in the user's units; (m, d) without `controls`."""
        values = read_columns(points, self.columns if controls else self.names)
        for j in np.flatnonzero(self.log[: values.shape[1]]):
            if (values[:, j] <= 0).any():
                raise ValueError(
                    f"Expected positive values of the log-scaled {self.columns[j]!r}, got "
                    f"{values[:, j].min():g}."
                )
        return values

    def setting(self, controls: Points) -> Floats:
        """Return one value for each control, in order."""
        return read_columns(controls, self.controls).ravel()

    def frame(self, values: Floats) -> pd.DataFrame:
        """Return (m, d) or (m, d + c) `values` as a table with named columns."""
        values = np.atleast_2d(values)
        return pd.DataFrame(values, columns=list(self.columns[: values.shape[1]]))

    def inputs(self, values: Floats, setting: ArrayLike = ()) -> Floats:
        """Return the emulator's inputs, about -0.5 to 0.5, for (..., d) or (..., d + c) values.

        A `setting` of the controls is added to each row of (m, d) values.
        """
        if np.size(setting):
            values = np.hstack([values, np.tile(np.ravel(setting), (len(values), 1))])
        inputs = np.array(values, dtype=float, order="C")
        count = inputs.shape[-1]
        for j in np.flatnonzero(self.log[:count]):
            np.log(inputs[..., j], out=inputs[..., j])
        inputs -= self.centre[:count]
        inputs /= self.width[:count]
        return inputs

    def from_unit(self, u: Floats) -> Floats:
        """Return the parameter values at the prior quantiles `u`, of shape (..., d)."""
        lower, upper, others = self._uniform_bounds()
        values = u * (upper - lower)
        values += lower
        np.minimum(values, upper, out=values)
        for j, prior in others:
            values[..., j] = prior.quantile(u[..., j])
        return values

    def to_unit(self, values: Floats) -> Floats:
        """Return the prior quantiles, of shape (..., d), of the parameters in `values`."""
        lower, upper, others = self._uniform_bounds()
        u = values[..., : lower.size] - lower
        u /= upper - lower
        np.clip(u, 0.0, 1.0, out=u)
        for j, prior in others:
            u[..., j] = prior.cdf(values[..., j])
        return u

    def supports(self, values: Floats) -> Bools:
        """Return whether each row of `values` lies in the support of the priors."""
        lower, upper = np.transpose([prior.support for prior in self.priors.values()])
        outside = (values[:, : lower.size] < lower) | (values[:, : lower.size] > upper)
        return ~outside.any(axis=1) if outside.any() else np.ones(len(values), bool)

    def require_same(self, other: "ParameterSpace") -> None:
        """Raise unless `other` has the same parameters, priors and controls, in any order."""
        if (set(self.names), set(self.controls)) != (set(other.names), set(other.controls)):
            raise ValueError(
                f"Expected the same parameters and controls in every wave, got "
                f"{listing(self.columns)} and {listing(other.columns)}."
            )
        for name, prior in self.priors.items():
            if prior != other.priors[name]:
                raise ValueError(
                    f"Expected the same prior for {name!r} in every wave, got {prior} and "
                    f"{other.priors[name]}. Pass the first wave's `priors` to each ensemble."
                )

    def _uniform_bounds(self) -> tuple[Floats, Floats, list[tuple[int, Prior]]]:
        """Return the bounds that map all uniform priors in one pass, and the other priors."""
        priors = list(self.priors.values())
        bounds = np.array([p.arguments if p.family == "Uniform" else (0.0, 1.0) for p in priors])
        others = [(j, prior) for j, prior in enumerate(priors) if prior.family != "Uniform"]
        return bounds[:, 0], bounds[:, 1], others


def contraction(unit: Floats) -> Floats:
    """Return the share of each parameter's prior variance that a sample of its quantiles lacks."""
    return np.asarray(1 - 12 * unit.var(axis=0)).clip(0)


def fill_cube(n: int, d: int, rng: np.random.Generator) -> Floats:
    """Return evenly spread points of the unit cube, in random order."""
    points = qmc.Sobol(d, rng=rng).random_base2(int(np.ceil(np.log2(n))))[:n]
    return rng.permutation(points).clip(EDGE, 1 - EDGE)


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """Return one name or several as a tuple."""
    return (names,) if isinstance(names, str) else tuple(names)


def read_columns(points: Points, names: Sequence[str]) -> Floats:
    """Return the columns `names` of a table, or of one point, as a new array of finite numbers."""
    if isinstance(points, pd.Series | Mapping):
        several = any(np.ndim(value) for _, value in points.items())
        points = pd.DataFrame(dict(points) if several else [dict(points)])
    if not isinstance(points, pd.DataFrame):
        raise TypeError(
            f"Expected a DataFrame with the columns {listing(names)}, or a dict for one point, "
            f"got {type(points).__name__}. Columns are matched by name."
        )
    for name in names:
        if name not in points.columns:
            raise ValueError(
                f"Expected a column {name!r}, got {listing(points.columns)}."
                + suggestion(name, set(points.columns) - set(names))
            )
        if not isinstance(points.columns.get_loc(name), int):
            raise ValueError(f"Expected one column {name!r}, got several. Drop or rename the rest.")
    table = points[list(names)]
    try:
        values = np.array(table.to_numpy(dtype=float, na_value=np.nan), order="C")
    except (TypeError, ValueError):
        values = table.apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(
            f"Expected a finite number for {names[column]!r} in row {table.index[row]}, got "
            f"{listing([table.iat[row, column]])}. Correct or drop that row."
        )
    return values


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError(f"Expected text as a parameter's name, got {name!r}.")
    if name in ("run", "chain", "draw"):
        raise ValueError(f"The parameter name {name!r} clashes with a dimension. Rename it.")
    if "/" in name or name != name.strip() or name.endswith("__"):
        raise ValueError(
            f"The parameter name {name!r} cannot be sampled and saved: '/' clashes with netCDF's "
            "groups, which also refuses outer spaces, and a final '__' with PyMC's hidden "
            "variables. Rename it."
        )


def _working_range(prior: Prior, log: bool) -> tuple[float, float]:
    """Return the support, cut to the central mass at ends that the emulator's scale puts at ∞."""
    lower, upper = prior.support
    low, high = prior.quantile([_TAIL, 1 - _TAIL])
    reach = 2 * (high - low)  # A bound far from the mass says nothing of the parameter's scale.
    keep_lower = lower > low - reach and not (log and lower == 0)
    return lower if keep_lower else low, upper if upper < high + reach else high
