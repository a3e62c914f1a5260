"""Reading an ensemble's design: its parameters, its failed rows and its other columns."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_basis._messages import listing
from bayes_basis._types import Floats
from bayes_basis.parameters import Choice, LinearConstraint, ParameterSpace, Prior
from bayes_basis.parameters.failures import Failures
from bayes_basis.parameters.tables import as_names, holds_labels, read_columns, select_columns

NOT_FINISHED = "not finished"
"""The reason for a run that has yet to end, which says nothing of its parameters."""


def space_of(
    design: pd.DataFrame,
    priors: Mapping[str, Prior],
    controls: Sequence[str],
    log_parameters: Sequence[str],
    constraints: Sequence[LinearConstraint],
) -> ParameterSpace:
    """Return the space of `priors`, with the controls as the design has them, and check it."""
    table, ranges = select_columns(design, [*dict.fromkeys([*priors, *as_names(controls)])]), {}
    for name in as_names(controls):
        ranges[name] = _control(table[name])
    space = ParameterSpace.from_priors(
        priors, controls=ranges, log_parameters=log_parameters, constraints=constraints
    )
    values = space.values(table)
    for name, column in zip(space.names, values.T, strict=False):
        if not priors[name].discrete:  # A later wave may rightly be left with one level.
            _check_varies(name, column)
        elif (broken := column % 1 != 0).any():
            raise ValueError(
                f"Expected a whole number for {name!r} in row {table.index[broken][0]}, got "
                f"{column[broken][0]:g}. Give the value that the simulator used."
            )
    _check_units(values, space)
    return space


def _control(column: pd.Series) -> Choice | tuple[float, float]:
    if holds_labels(column):
        levels = sorted(column.dropna().unique().tolist(), key=str)
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels = column.cat.categories.tolist()
        if len(levels) < 2:
            raise _constant(column.name, listing(levels))
        return Choice(levels)
    values = read_columns(column.to_frame(), [column.name])[:, 0]
    _check_varies(column.name, values)
    return values.min(), values.max()


def _check_varies(name: str, column: Floats) -> None:
    if np.ptp(column) <= 1e-14 * abs(column[0]):
        raise _constant(name, f"{column[0]:g}")


def _constant(name: str, value: str) -> ValueError:
    return ValueError(
        f"{name!r} never varies: it is {value} in every run, so its effect cannot be learned. "
        "Leave it out, or add runs that vary it."
    )


def _check_units(values: Floats, space: ParameterSpace) -> None:
    """Refuse a design that seems to be in other units than the priors.

    Runs outside the prior range still inform the emulator, so the design must miss the range
    altogether, or exceed it a hundredfold.
    """
    for name, column, scaled in zip(space.names, values.T, space.scaled(values).T, strict=False):
        prior = space.priors[name]
        if scaled.min() >= 0.5 or scaled.max() <= -0.5 or np.median(np.abs(scaled)) > 25:
            mass = np.ptp(prior.cdf([column.min() - prior.discrete, column.max() + prior.discrete]))
            if mass == 0 or (mass > 0.5 and not prior.discrete):
                raise ValueError(
                    f"The design has {name!r} from {column.min():g} to {column.max():g}, but its "
                    f"prior is {prior}. Give both in the same units: the simulator's own, neither "
                    "scaled nor logged."
                )


def breaches(space: ParameterSpace, design: pd.DataFrame) -> list[str]:
    """Return a sentence for each constraint that some runs break."""
    if not (space.constraints or space.joints):
        return []
    values = space.values(design)
    broken = {
        str(each): each.excess(values[:, space.positions(each.names)]) > 0
        for each in space.constraints
    }
    for joint, own in space.joints.items():
        broken[f"{' + '.join(joint.names)} = 1"] = ~joint.supports(values[:, own])
    return [
        f"Runs {listing(design.index[rows], 5)} break the constraint {text}. They still train the "
        "emulator, but no design or posterior will go there."
        for text, rows in broken.items()
        if rows.any()
    ]


def notes(space: ParameterSpace, design: pd.DataFrame) -> list[str]:
    """Return what a user should hear of the design on making an ensemble."""
    sentences = breaches(space, design)
    if space.failures:
        sentences.append(
            f"{space.failures.note} Later designs keep away from it, and where runs surely fail "
            "is ruled out. If the parameters are not to blame, pass learn_failures=False."
        )
    return sentences


def crashed(
    design: pd.DataFrame, absent: Sequence[Hashable], reasons: Mapping[Hashable, str]
) -> pd.DataFrame:
    """Return the rows without an output that count as failures.

    Consecutive rows that left no trace are a batch that was not run. In a sorted design they would
    look like a region.
    """
    ended = design.index.isin([label for label in absent if reasons[label] != NOT_FINISHED])
    silent = design.index.isin([label for label in absent if _left_no_trace(reasons[label])])
    if silent.any() and np.ptp(np.flatnonzero(silent)) == silent.sum() - 1:
        ended &= ~silent
    return design[ended]


def _left_no_trace(reason: str) -> bool:
    return reason.startswith(("no output", "no file"))


def readable(space: ParameterSpace, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of `tables` that are points of `space`: a failed run's may be blank."""
    rows, labels = [np.empty((0, len(space.columns)))], []
    for table in tables:
        try:
            rows.append(space.values(table))
            labels += table.index.tolist()
        except ValueError:
            for i, label in enumerate(table.index):
                with suppress(ValueError):
                    rows.append(space.values(table.iloc[[i]]))
                    labels.append(label)
    return space.frame(np.vstack(rows)).set_axis(pd.Index(labels, name="run", tupleize_cols=False))


def with_failures(
    space: ParameterSpace, kept: Sequence[pd.DataFrame], failed: Sequence[pd.DataFrame]
) -> ParameterSpace:
    """Return `space`, with what these runs show of where the simulator fails."""
    plain = replace(space, failures=None) if space.failures else space
    if not sum(map(len, failed)):
        return plain
    good, bad = (plain.values(readable(plain, tables)) for tables in (kept, failed))
    outcomes = np.arange(len(good) + len(bad)) >= len(good)
    return replace(plain, failures=Failures.learn(plain, np.vstack([good, bad]), outcomes))


def other_columns(design: pd.DataFrame, listed: Sequence[str]) -> pd.DataFrame:
    """Return the columns that are not `listed`, as numbers or text. Labels of runs are left out."""
    columns = {}
    for name, column in design.items():
        if name in listed or not str(name) or column.isna().any():
            continue
        text = column.astype(str)
        numbers = column if column.dtype.kind in "fiu" else pd.to_numeric(text, errors="coerce")
        if np.isfinite(numbers.to_numpy(float, na_value=np.nan)).all():
            columns[str(name)] = numbers.to_numpy(float)
        elif 2 * text.nunique() <= len(text):
            columns[str(name)] = text.to_numpy(object)
    return pd.DataFrame(columns, design.index)


def completed(
    space: ParameterSpace,
    design: pd.DataFrame,
    failed: pd.DataFrame,
    unlisted: pd.DataFrame,
    fixed: Mapping[str, Any],
    wave: int,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return one wave's three tables, with the columns of the pooled `space` that it lacks."""
    design, failed = design.copy(), failed.copy()
    for name in (name for name in space.columns if name not in design):
        if name not in unlisted and name not in fixed:
            raise ValueError(
                f"Expected the same parameters and controls in every wave, but wave {wave} has "
                f"{listing(design.columns)} and no {name!r}. If it was held fixed there, pass its "
                f"value as fixed={{{name!r}: ...}}."
            )
        design[name] = unlisted[name].to_numpy() if name in unlisted else fixed[name]
        failed[name] = design[name].iloc[0] if design[name].nunique() == 1 else np.nan
    design = space.frame(space.values(design)).set_axis(design.index)
    rest = unlisted.drop(columns=list(space.columns), errors="ignore")
    return design, readable(space, [failed]), rest


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of all the tables, in the columns that they share."""
    return pd.concat([table for table in tables if len(table)] or tables[:1], join="inner")


def relabelling(waves: Sequence[Sequence[Any]]) -> list[Callable[[Any], Any]]:
    """Return how to rename the runs of each wave, given their labels, so that they can be pooled.

    A first wave that was pooled before keeps its labels, and the others are numbered after it.
    """
    labels = [label for wave in waves for label in wave]
    found = [re.match(r"([1-9]\d*):", str(label)) for label in labels]
    clash = len(set(labels)) < len(labels) or len({isinstance(x, str) for x in labels}) > 1
    numbers = [int(match[1]) for match in found[: len(waves[0])] if match]
    pooled = len(numbers) == len(waves[0])
    if not clash and (all(found) or not pooled or min(numbers) > 1):
        return [lambda label: label] * len(waves)
    if not pooled:
        return [f"{k}:{{}}".format for k in range(1, len(waves) + 1)]
    return [str, *(f"{max(numbers) + k}:{{}}".format for k in range(1, len(waves)))]
