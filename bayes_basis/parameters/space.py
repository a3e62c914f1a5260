"""The parameters: their names, priors and the scale on which the emulator sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_basis._messages import listing, suggestion
from bayes_basis._types import Bools, Floats, Ints
from bayes_basis.parameters.choice import Choice
from bayes_basis.parameters.constraints import LinearConstraint, checked
from bayes_basis.parameters.failures import Failures
from bayes_basis.parameters.joint import Joint, Marginal
from bayes_basis.parameters.parsing import Priors, check_name, parse_priors
from bayes_basis.parameters.prior import Prior
from bayes_basis.parameters.tables import Points, as_names, read_columns
from bayes_basis.search.cube import EDGE as EDGE
from bayes_basis.search.cube import fill_cube as fill_cube
from bayes_basis.search.region import Region

_SAMPLE = 2**14  # points that stand for the prior in summaries and figures

TAIL = 0.005
"""The prior mass left beyond an unbounded end of a parameter's working range."""


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """The d calibrated parameters, followed by the c controls, which are set rather than learned.

    A point has three forms. Its *values* are in the user's units, with a level of a `Choice` as
    its position. Its *unit* coordinates are uniform under the priors, and searches work on them.
    Its *inputs* are what the emulator sees: one for each number, and indicators for each `Choice`.

    Attributes
    ----------
    priors
        Of each parameter alone. One that is part of a joint prior is a `Marginal`, and holds it.
    log, centre, width
        One entry for each of `columns`. The emulator's input for a number x is
        ``((log(x) if log else x) - centre) / width``.
    constraints
        The prior is restricted to where they all hold.
    control_choices
        The levels of those controls that are switches.
    failures
        Where the simulator fails, if the runs of the ensemble that has this space show it.
    """

    priors: Mapping[str, Prior]
    controls: tuple[str, ...]
    log: Bools
    centre: Floats
    width: Floats
    constraints: tuple[LinearConstraint, ...] = ()
    control_choices: Mapping[str, Choice] = field(default_factory=dict)
    failures: Failures | None = None

    @classmethod
    def from_priors(
        cls,
        priors: Priors,
        *,
        controls: Mapping[str, Any] | None = None,
        log_parameters: Sequence[str] = (),
        constraints: Sequence[LinearConstraint] = (),
    ) -> Self:
        """Build the space of `priors`, given the range or the `Choice` of each control."""
        parsed, controls = parse_priors(priors), controls or {}
        columns = [*parsed, *controls]
        for name in controls:
            check_name(name)
        if both := parsed.keys() & controls.keys():
            raise ValueError(f"{listing(both)} is in both `priors` and `controls`; choose one.")
        log_parameters = as_names(log_parameters)
        for name in log_parameters:
            if name not in columns:
                raise ValueError(
                    f"Expected `log_parameters` among {listing(columns)}, got {name!r}."
                    + suggestion(name, columns)
                )
            _check_logarithm(name, parsed[name] if name in parsed else controls[name])
        ranges = np.array(
            [
                _working_range(each, name in log_parameters) if isinstance(each, Prior) else each
                for name, each in {**parsed, **controls}.items()
            ],
            dtype=float,
        )
        log = np.array([name in log_parameters for name in columns])
        ranges[log] = np.log(ranges[log])
        switches = {name: each for name, each in controls.items() if isinstance(each, Choice)}
        scales = log, ranges.mean(axis=1), np.ptp(ranges, axis=1)
        return cls(parsed, tuple(controls), *scales, checked(constraints, parsed), switches)

    @property
    def names(self) -> tuple[str, ...]:
        """The calibrated parameters."""
        return tuple(self.priors)

    @property
    def columns(self) -> tuple[str, ...]:
        """The parameters, then the controls."""
        return self.names + self.controls

    @cached_property
    def choices(self) -> dict[str, Choice]:
        """The parameters and controls that are switches."""
        own = {name: prior for name, prior in self.priors.items() if isinstance(prior, Choice)}
        return {**own, **self.control_choices}

    @cached_property
    def joints(self) -> dict[Joint, list[int]]:
        """Each joint prior, with the positions of its parameters."""
        joints = (prior.joint for prior in self.priors.values() if isinstance(prior, Marginal))
        return {joint: self.positions(joint.names) for joint in joints}

    @cached_property
    def discrete(self) -> Bools:
        """Whether each parameter is a switch or a whole number."""
        return np.array([prior.discrete for prior in self.priors.values()])

    @cached_property
    def input_columns(self) -> Ints:
        """For each of the emulator's inputs, the position in `columns` that it comes from."""
        counts = [len(self.choices[c].levels) if c in self.choices else 1 for c in self.columns]
        return np.repeat(np.arange(len(counts)), [1 if k == 2 else k for k in counts])

    @cached_property
    def indicators(self) -> Bools:
        """Whether each input says which level a switch is at, by ±0.5, and so is no amount."""
        return np.array([name in self.choices for name in self.columns])[self.input_columns]

    @property
    def is_box(self) -> bool:
        """Whether the parameters are continuous and independent, with nothing cut out."""
        return not (self.discrete.any() or self.joints or self.constraints or self.failures)

    def positions(self, names: Sequence[str]) -> list[int]:
        """Return where each of `names` is among `columns`."""
        return [self.columns.index(name) for name in names]

    def values(self, points: Points, *, controls: bool = True) -> Floats:
        """Return `points` as an (m, d + c) array in the user's units; (m, d) without `controls`."""
        values = read_columns(points, self.columns if controls else self.names, self.choices)
        for j in np.flatnonzero(self.log[: values.shape[1]]):
            if (values[:, j] <= 0).any():
                raise ValueError(
                    f"Expected positive values of the log-scaled {self.columns[j]!r}, got "
                    f"{values[:, j].min():g}."
                )
        return values

    def setting(self, controls: Points) -> Floats:
        """Return one value for each control, in order."""
        return read_columns(controls, self.controls, self.choices).ravel()

    def frame(self, values: Floats) -> pd.DataFrame:
        """Return (m, d) or (m, d + c) `values` as a table, with labels and whole numbers."""
        values = np.atleast_2d(values)
        table = pd.DataFrame(values, columns=list(self.columns[: values.shape[1]]))
        for name, column in zip(table.columns, values.T, strict=True):
            if name in self.choices:
                table[name] = self.choices[name].labels(column)
            elif name in self.priors and self.priors[name].discrete and not (column % 1).any():
                table[name] = column.astype(np.int64)
        return table

    def working_range(self, j: int) -> Floats:
        """Return the ends of column `j`: those of its support, less any far tail."""
        ends = self.centre[j] + np.array([-0.5, 0.5]) * self.width[j]
        return np.exp(ends) if self.log[j] else ends

    def scaled(self, values: Floats) -> Floats:
        """Return (..., d) or (..., d + c) values with their working ranges as -0.5 to 0.5."""
        scaled = np.array(values, dtype=float, order="C")
        count = scaled.shape[-1]
        for j in np.flatnonzero(self.log[:count]):
            np.log(scaled[..., j], out=scaled[..., j])
        scaled -= self.centre[:count]
        scaled /= self.width[:count]
        return scaled

    def inputs(self, values: Floats, setting: ArrayLike = ()) -> Floats:
        """Return the emulator's inputs, about -0.5 to 0.5, for (..., d) or (..., d + c) values.

        A `setting` of the controls is added to each row of (m, d) values. A switch gives an input
        for each level, or a single one if it has two.
        """
        if np.size(setting):
            values = np.hstack([values, np.tile(np.ravel(setting), (len(values), 1))])
        inputs = self.scaled(values)
        if not self.choices:
            return inputs
        sources = self.input_columns[self.input_columns < inputs.shape[-1]]
        inputs = np.ascontiguousarray(inputs[..., sources])
        for j in np.unique(sources[self.indicators[: len(sources)]]):
            own = np.flatnonzero(sources == j)
            codes = np.arange(len(own)) if len(own) > 1 else 1
            inputs[..., own] = (np.asarray(values)[..., [j]] == codes) - 0.5
        return inputs

    @property
    def n_parameter_inputs(self) -> int:
        """The number of the emulator's inputs that come before those of the controls."""
        return int(np.sum(self.input_columns < len(self.names)))

    def input_slopes(self, values: Floats) -> tuple[Ints, Floats]:
        """Return the input that each parameter moves, (d,), and its slope at (..., d) `values`.

        So a gradient by inputs is ``gradient[..., which] * slopes`` by parameters. A switch has no
        slope.
        """
        d = len(self.names)
        which = np.searchsorted(self.input_columns, np.arange(d))
        stretch = self.width[:d] * np.where(self.log[:d], values[..., :d], 1.0)
        return which, ~self.indicators[which] / stretch

    def from_unit(self, u: Floats) -> Floats:
        """Return the parameter values at the points `u` of the unit cube, of shape (..., d)."""
        lower, upper, others = self._uniform_bounds
        values = u * (upper - lower)
        values += lower
        np.minimum(values, upper, out=values)
        for j, prior in others:
            if not isinstance(prior, Marginal):
                values[..., j] = prior.quantile(u[..., j])
        for joint, own in self.joints.items():
            values[..., own] = joint.from_unit(u[..., own])
        return values

    def to_unit(self, values: Floats) -> Floats:
        """Undo `from_unit`. A discrete value goes to the middle of the interval that gives it."""
        u = self.quantiles(values)
        for joint, own in self.joints.items():
            u[..., own] = joint.to_unit(values[..., own])
        return u

    def quantiles(self, values: Floats) -> Floats:
        """Return each parameter's quantile under its own prior, of shape (..., d)."""
        lower, upper, others = self._uniform_bounds
        u = values[..., : lower.size] - lower
        u /= upper - lower
        np.clip(u, 0.0, 1.0, out=u)
        for j, prior in others:
            u[..., j] = prior.cdf(values[..., j])
        return u

    def log_priors(self, values: Floats) -> dict[str, Floats]:
        """Return terms, by parameter, whose sum is the log density before any constraint."""
        columns, terms = dict(zip(self.names, values.T, strict=False)), {}
        for name, prior in self.priors.items():
            if not isinstance(prior, Marginal):
                terms[name] = prior.log_density(columns[name])
            elif not prior.determined:
                given = prior.joint.names[: prior.position + 1]
                terms[name] = prior.joint.conditional([columns[each] for each in given])
        return terms

    def supports(self, values: Floats) -> Bools:
        """Return whether each row of `values` has prior density, before any constraint."""
        values = values[:, : len(self.names)]
        lower, upper = np.transpose([prior.support for prior in self.priors.values()])
        outside = (values < lower) | (values > upper)
        inside = ~outside.any(axis=1) if outside.any() else np.ones(len(values), bool)
        if self.discrete.any():
            inside &= ~(values[:, self.discrete] % 1).any(axis=1)
        for joint, own in self.joints.items():
            inside &= joint.supports(values[:, own])
        return inside

    def violation(self, values: Floats) -> Floats:
        """Return 0 where the constraints hold, and elsewhere a score above 1 that leads to them."""
        scores = np.zeros(len(values))
        for constraint, size in zip(self.constraints, self._constraint_sizes, strict=True):
            excess = constraint.excess(values[:, self.positions(constraint.names)])
            scores += excess.clip(0) / size
        # Searches give up when scores are alike against their distance from 1, so stay close to it.
        return np.where(scores > 0, np.maximum(1 + scores, np.nextafter(1, 2)), 0.0)

    @cached_property
    def region(self) -> Region:
        """The part of the unit cube where the constraints hold."""
        return Region(self._score_unit, len(self.names), 0)

    @property
    def mass(self) -> float:
        """The share of the unit cube where the constraints hold."""
        return self.region.volume.fraction if self.constraints else 1.0

    def sample_unit(self, n: int, rng: np.random.Generator) -> Floats:
        """Return a sample of the prior under its constraints, in the unit cube."""
        if not self.constraints:
            return fill_cube(n, len(self.names), rng)
        if not self.mass:
            raise ValueError(
                f"The constraints {listing(self.constraints)} leave nothing but the far tails of "
                "the priors. Check the signs and the limits, or move the priors."
            )
        return self.region.sample(n, rng)

    @cached_property
    def sample(self) -> Floats:
        """Values that stand for the prior under its constraints. They are the same every time."""
        return self.from_unit(self.sample_unit(_SAMPLE, np.random.default_rng(0)))

    @cached_property
    def groups(self) -> Ints:
        """A number for each parameter, shared by those that the prior or constraints tie."""
        groups = np.arange(len(self.names))
        for tie in (*self.joints, *self.constraints):
            tied = groups[self.positions(tie.names)]
            groups[np.isin(groups, tied)] = tied.min()
        return groups

    def _score_unit(self, unit: Floats, /, stop: float) -> Floats:
        return self.violation(self.from_unit(unit))

    @cached_property
    def _constraint_sizes(self) -> list[float]:
        """How much each constrained sum varies under the priors."""
        spans = {name: np.ptp(prior.quantile([0.01, 0.99])) for name, prior in self.priors.items()}
        return [
            float(abs(each.weights) @ [spans[name] or 1.0 for name in each.names])
            for each in self.constraints
        ]

    @cached_property
    def _uniform_bounds(self) -> tuple[Floats, Floats, list[tuple[int, Prior]]]:
        """Return the bounds that map all uniform priors in one pass, and the other priors."""
        priors = list(self.priors.values())
        bounds = np.array([p.arguments if p.family == "Uniform" else (0.0, 1.0) for p in priors])
        others = [(j, prior) for j, prior in enumerate(priors) if prior.family != "Uniform"]
        return bounds[:, 0], bounds[:, 1], others


def _check_logarithm(name: str, prior: Prior | tuple[float, float]) -> None:
    """Refuse a log scale for a parameter or a control that may not be positive."""
    if isinstance(prior, Choice):
        raise ValueError(f"{name!r} is a Choice, so it has no log. Drop it from `log_parameters`.")
    least = prior.support[0] if isinstance(prior, Prior) else prior[0]
    reached = not isinstance(prior, Prior) or prior.family == "Uniform" or prior.discrete
    if least < 0 or (least == 0 and reached):
        raise ValueError(
            f"{name!r} is in `log_parameters`, so it must be positive, but its range "
            f"starts at {least:g}. Raise the lower bound, or leave it unlogged."
        )


def _working_range(prior: Prior, log: bool) -> tuple[float, float]:
    """Return the support, cut to the central mass at ends that the emulator's scale puts at ∞."""
    lower, upper = prior.support
    low, high = prior.quantile([TAIL, 1 - TAIL])
    if prior.discrete:
        return (lower, upper) if upper - lower <= 3 * (high - low) else (low, max(high, low + 1))
    reach = 2 * (high - low)  # A bound far from the mass says nothing of the parameter's scale.
    keep_lower = lower > low - reach and not (log and lower == 0)
    return lower if keep_lower else low, upper if upper < high + reach else high
