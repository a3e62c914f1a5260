"""Reading the columns of a user's table of points, by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_basis._messages import listing, suggestion
from bayes_basis._types import Floats
from bayes_basis.parameters.choice import Choice

type Points = pd.DataFrame | pd.Series | Mapping[str, Any]


def read_columns(
    points: Points, names: Sequence[str], choices: Mapping[str, Choice] | None = None
) -> Floats:
    """Return the columns `names` of a table, or of one point, as a new array of finite numbers.

    The labels of `choices` become their codes.
    """
    table = select_columns(points, names)
    if choices := {name: each for name, each in (choices or {}).items() if name in names}:
        table = table.copy()
        for name, choice in choices.items():
            table[name] = choice.codes(table[name])
    try:
        values = np.array(table.to_numpy(dtype=float, na_value=np.nan), order="C")
    except TypeError, ValueError:
        values = table.apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(
            f"Expected a finite number for {names[column]!r} in row {table.index[row]}, got "
            f"{listing([table.iat[row, column]])}. Correct or drop that row."
        )
    return values


def read_table(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return the columns `names` as finite numbers, except for those that hold labels."""
    table = select_columns(table, names).astype(object).infer_objects()
    amounts = [name for name in names if not holds_labels(table[name])]
    table[amounts] = read_columns(table, amounts)
    return table


def select_columns(points: Points, names: Sequence[str]) -> pd.DataFrame:
    """Return the columns `names` of a table, or of one point, as they are."""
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
    return points[list(names)]


def holds_labels(column: pd.Series) -> bool:
    """Return whether a column holds the levels of a switch rather than amounts."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b":
        return True
    # One word among numbers is a slip, which reading the column as numbers will name.
    return bool(pd.to_numeric(column.dropna(), errors="coerce").isna().mean() >= 0.5)


def as_names(names: str | Sequence[str] | Mapping[str, Any]) -> tuple[str, ...]:
    """Return one name or several as a tuple."""
    return (names,) if isinstance(names, str) else tuple(names)
