"""Priors that change between waves: what an earlier wave covered, and which prior a pool takes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes_basis._messages import listing
from bayes_basis._types import Bools, Floats
from bayes_basis.parameters.choice import Choice
from bayes_basis.parameters.joint import Elliptical
from bayes_basis.parameters.prior import Prior
from bayes_basis.parameters.space import TAIL, ParameterSpace


def same_prior(one: ParameterSpace, other: ParameterSpace) -> bool:
    """Return whether the priors and constraints agree, in whatever order they are listed."""
    alike = all(each in other.constraints for each in one.constraints)
    alike &= all(each in one.constraints for each in other.constraints)
    return alike and dict(one.priors) == dict(other.priors)


def check_succession(earlier: ParameterSpace, later: ParameterSpace) -> None:
    """Refuse a `later` space that drops a parameter, or makes a switch of a number."""
    if lost := [name for name in earlier.names if name not in later.names]:
        raise ValueError(
            f"Expected the same parameters in every wave, or more in a later one, got "
            f"{listing(earlier.names)} and then {listing(later.names)}. Give {listing(lost)} a "
            "prior again."
        )
    for name in earlier.names:
        if (name in earlier.choices) != (name in later.choices):
            raise _incomparable(name, earlier.priors[name], later.priors[name])


def convert(values: Floats, source: ParameterSpace, target: ParameterSpace) -> Floats:
    """Return (m, d) values of `source` as those of `target`, with NaN for a level that it lacks."""
    converted = values[:, source.positions(target.names)]
    for j, (name, prior) in enumerate(target.priors.items()):
        if isinstance(prior, Choice):
            converted[:, j] = source.choices[name].recode(converted[:, j], prior)
    return converted


def covers(earlier: ParameterSpace, later: ParameterSpace, values: Floats) -> Bools:
    """Return which points of `later`, as values of `earlier`, a design for `earlier` reached.

    Where a prior has changed, that is its working range: its support, less any far tail.
    """
    covered = np.isfinite(values).all(axis=1)
    covered[covered] = earlier.supports(values[covered]) & (earlier.violation(values[covered]) <= 1)
    changed = [
        j for j, name in enumerate(earlier.names) if earlier.priors[name] != later.priors[name]
    ]
    covered[covered] = (abs(earlier.scaled(values[covered])[:, changed]) <= 0.5 + 1e-12).all(axis=1)
    for joint, own in earlier.joints.items():
        if isinstance(joint, Elliptical) and own[0] in changed:
            unit = joint.to_unit(values[covered][:, own])
            covered[covered] = (abs(unit - 0.5) <= 0.5 - TAIL).all(axis=1)
    return covered


def share_uncovered(earlier: ParameterSpace, later: ParameterSpace) -> float:
    """Return the share of the prior of `later` that a design for `earlier` did not reach."""
    if len(later.names) > len(earlier.names):
        return 1.0
    return 1 - float(covers(earlier, later, convert(later.sample, later, earlier)).mean())


def widest(spaces: Sequence[ParameterSpace]) -> ParameterSpace:
    """Return the space of pooled waves: every parameter, each under its widest prior.

    Only the constraints that hold in every wave remain.
    """
    first = replace(spaces[0], failures=None)
    if all(same_prior(first, each) and _same_controls(first, each) for each in spaces):
        return first
    priors: dict[str, Prior] = {}
    for space in spaces:
        for name, prior in space.priors.items():
            priors[name] = _wider(name, priors.get(name, prior), prior)
    controls = {name: _control(name, spaces) for each in spaces for name in each.controls}
    constraints = []
    for constraint in (each for space in spaces for each in space.constraints):
        able = [space for space in spaces if set(constraint.names) <= set(space.names)]
        if constraint not in constraints and all(constraint in each.constraints for each in able):
            constraints.append(constraint)
    logged = [
        name
        for name in [*priors, *controls]
        if all(each.log[each.columns.index(name)] for each in spaces if name in each.columns)
    ]
    return ParameterSpace.from_priors(
        priors,
        controls={name: each for name, each in controls.items() if name not in priors},
        log_parameters=logged,
        constraints=constraints,
    )


def _same_controls(one: ParameterSpace, other: ParameterSpace) -> bool:
    same = dict(one.control_choices) == dict(other.control_choices)
    return same and set(one.controls) == set(other.controls)


def _control(name: str, spaces: Sequence[ParameterSpace]) -> Choice | tuple[float, float]:
    """The levels or the range of a control, over the waves that have it."""
    having = [space for space in spaces if name in space.controls]
    if choices := [space.choices[name] for space in having if name in space.choices]:
        return Choice(list(dict.fromkeys(level for each in choices for level in each.levels)))
    ends = np.array([space.working_range(space.columns.index(name)) for space in having])
    return ends.min(), ends.max()


def _wider(name: str, earlier: Prior, later: Prior) -> Prior:
    if earlier == later or _holds(later, earlier):
        return later
    if _holds(earlier, later):
        return earlier
    raise _incomparable(name, earlier, later)


def _holds(outer: Prior, inner: Prior) -> bool:
    """Whether `outer` reaches at least as far as `inner` at both ends."""
    if isinstance(outer, Choice) or isinstance(inner, Choice):
        if not (isinstance(outer, Choice) and isinstance(inner, Choice)):
            return False
        return bool(
            np.isfinite(inner.recode(np.arange(len(inner.levels), dtype=float), outer)).all()
        )
    ends = np.array([outer.support, inner.support])
    if (ends[0] == ends[1]).all():
        ends = np.array([prior.quantile([TAIL, 1 - TAIL]) for prior in (outer, inner)])
    elif not np.isfinite(ends).all():  # A narrow normal is no widening of a wide range.
        tails = [prior.quantile([TAIL, 1 - TAIL]) for prior in (outer, inner)]
        ends = np.where(np.isfinite(ends), ends, tails)
    return bool(ends[0, 0] <= ends[1, 0] and ends[0, 1] >= ends[1, 1])


def _incomparable(name: str, earlier: Prior, later: Prior) -> ValueError:
    return ValueError(
        f"Expected the same prior for {name!r} in every wave, or one that reaches as far as the "
        f"others at both ends, got {earlier} and {later}. Give the later wave a prior that "
        "covers both."
    )
