"""Reading a table of measurements, from a DataFrame or a file, before any run is known."""

import re
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._messages import listing, suggestion
from bayes_basis._types import Floats
from bayes_basis.data.experiments import EXPERIMENT
from bayes_basis.data.rows import INTERVAL_SDS, MEASUREMENT, Rows
from bayes_basis.labels.tables import only_counts

_NUMBERS = ("value", "sd", "lower", "upper")
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?(?!\d)"
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{2,4}\b"
_MONTH_NAMED = r"(?=.*\d{4})(\d\d?[- .]+[A-Za-z]{3,9}\b|[A-Za-z]{3,9}\.? \d\d?\b)"


class Measurements(NamedTuple):
    """The parts of `Observations` that a table gives. `sd` is None if it has none."""

    values: xr.DataArray
    sd: xr.DataArray | None
    rows: Rows
    settings: pd.DataFrame | None


def read_measurements(
    table: Any,
    controls: Sequence[str],
    settings: pd.DataFrame | None,
    date_format: str | None,
    *,
    needs_sd: bool,
) -> Measurements:
    """Return the rows that hold a measurement, or refuse the first that is wrong."""
    frame, file = _from_file(table) if isinstance(table, str | PathLike) else (_flat(table), "")
    every = Rows(frame, np.zeros(len(frame), bool), file)
    columns = {name: every.column(name) for name in _NUMBERS}
    given = {name: column for name, column in columns.items() if column is not None}
    if not ({"lower", "upper"} <= given.keys() or "value" in given) or (
        needs_sd and given.keys().isdisjoint({"sd", "upper"})
    ):
        raise ValueError(
            "Expected the table to have the columns 'value' and 'sd', or 'lower' and 'upper', got "
            f"{listing(frame.columns)}. Rename them, or pass `error=` in place of an sd."
        )
    every = replace(every, labels=frame.drop(columns=[column.name for column in given.values()]))
    numbers = np.full((len(_NUMBERS), len(frame)), np.nan)
    for name, column in given.items():
        numbers[_NUMBERS.index(name)] = as_numbers(column, every)
    if not (used := ~np.isnan(numbers[[0, 2, 3]]).all(axis=0)).any():
        raise ValueError("Expected measurements in the table, but no row has a value or interval.")
    has_sd = not given.keys().isdisjoint({"sd", "upper"})
    value, sd, rows = _value_and_sd(numbers[:, used], every.take(used), has_sd=has_sd)
    dates = {name: _dates(column, rows, date_format) for name, column in rows.labels.items()}
    rows = replace(rows, labels=pd.DataFrame(dates, rows.labels.index))
    values = xr.DataArray(value, {MEASUREMENT: np.arange(len(value))})
    errors = values.copy(data=sd) if has_sd else None
    if controls or settings is not None:
        labels, settings = _experiments(rows, controls, settings)
        values = values.assign_coords({EXPERIMENT: (MEASUREMENT, labels)})
    return Measurements(values, errors, rows, settings)


def as_numbers(column: pd.Series, rows: Rows) -> Floats:
    """Return a column as floats, with NaN where it is blank."""
    numbers = np.full(len(column), np.nan)
    if column.dtype.kind not in "Mmb":
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    wrong = ~np.isfinite(numbers) & column.notna().to_numpy()
    fix = "Write it as a finite number, with a decimal point and without units."
    rows.refuse(wrong, f"a number for {column.name!r}", column, fix)
    return numbers


def _value_and_sd(numbers: Floats, rows: Rows, *, has_sd: bool) -> tuple[Floats, Floats, Rows]:
    value, sd, lower, upper = numbers
    intervals = ~(np.isnan(lower) & np.isnan(upper))
    for name, end in (("lower", lower), ("upper", upper)):
        fix = "An interval needs both ends: give the furthest value that would be acceptable."
        rows.refuse(intervals & np.isnan(end), f"a number for {name!r}", end, fix)
    if (wrong := lower >= upper).any():
        ends = [(float(a), float(b)) for a, b in zip(lower, upper, strict=True)]
        rows.refuse(wrong, "'lower' to be below 'upper'", ends, "Swap them, or widen the interval.")
    rows.refuse(intervals & ~np.isnan(sd), "no sd beside the interval", sd, "Keep one of them.")
    if has_sd:
        fix = "Give the standard deviation of its error, or remove the row."
        rows.refuse(~intervals & ~(sd > 0), "a positive 'sd'", sd, fix)
    value = np.where(intervals, (lower + upper) / 2, value)
    sd = np.where(intervals, (upper - lower) / (2 * INTERVAL_SDS), sd)
    return value, sd, replace(rows, intervals=intervals)


def _flat(table: Any) -> pd.DataFrame:
    """Return a DataFrame with any labels of its index as columns too."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            "Expected the table as a DataFrame or the path of a file, with a row for each "
            f"measurement, got {type(table).__name__}."
        )
    frame = table.rename(columns=lambda name: str(name).strip())
    if frame.columns.has_duplicates:
        raise ValueError(f"Expected each column once, got {listing(frame.columns)}.")
    for level, name in enumerate(table.index.names):
        labels = table.index.get_level_values(level)
        if (name is not None or not only_counts(labels)) and name not in frame:
            frame[f"level_{level}" if name is None else str(name)] = labels
    plain = {k: c.astype(object) for k, c in frame.items() if c.dtype == "category"}
    return frame.assign(**plain).set_axis(table.index.to_flat_index())


def _from_file(path: Any) -> tuple[pd.DataFrame, str]:
    """Return a file's columns as numbers where they are, and else as text, indexed by line."""
    from bayes_basis.io.rows import MissingColumnError, is_number, read_table

    try:
        table = read_table(path, ["value"])
    except MissingColumnError as first:
        try:
            table = read_table(path, ["lower", "upper"])
        except MissingColumnError:
            raise ValueError(f"{first} Intervals go in 'lower' and 'upper'.") from None
    cells = table.cells.loc[:, (table.cells != "").any() | (table.cells.columns != "")]
    if cells.columns.has_duplicates:
        raise ValueError(f"Expected each column of {path} once, got {listing(cells.columns)}.")
    blank = cells.isin(["", "NA"])
    numeric = [
        name
        for name, column in cells.items()
        if str(name).casefold() in _NUMBERS
        or ((column.map(is_number) | blank[name]).all() and not column.str.match(r"0\d").any())
    ]
    frame = cells.mask(cells == "").assign(**dict(replace(table, cells=cells).numbers(numeric)))
    return frame.rename(columns={"": "level_0"}), Path(path).name


def _dates(column: pd.Series, rows: Rows, date_format: str | None) -> Any:
    """Return a column of dates as such, in UTC, and the values of any other as they are."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.astype(str)
    if column.dtype.kind == "M" or pd.api.types.infer_dtype(column) in ("date", "datetime"):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy()
    given = column.notna().to_numpy()
    timely = re.search("date|time|day|month", str(column.name), re.IGNORECASE)
    if column.dtype.kind != "O" or not given.any() or hasattr(column[given].iloc[0], "calendar"):
        return column.to_numpy()
    text = column.astype(object).where(given, "").map(str).str.strip().reset_index(drop=True)
    year_first = text.str.match(_YEAR_FIRST + r"|\d{4}-\d\d$" * bool(timely))
    year_last, named = text.str.match(_YEAR_LAST), text.str.match(_MONTH_NAMED)

    def read(cells: pd.Series, form: str, *, dayfirst: bool = False) -> pd.Series:
        dates = pd.to_datetime(cells, errors="coerce", format=form, dayfirst=dayfirst, utc=True)
        return dates.dt.tz_localize(None).astype("datetime64[us]")

    if date_format and (dates := read(text, date_format)).notna().any():
        fix = f"Write it as {date_format!r}."
    elif timely and 2 * (year_first | year_last | named).sum() >= given.sum():
        dates = read(text.where(year_first), "ISO8601").fillna(read(text.where(named), "mixed"))
        whole = text.where(year_last & text.str.match(r"\d+\D\d+\D\d{4}"))
        if whole.notna().any():
            first, second = (whole.str.extract(r"(\d+)\D(\d+)").astype(float)[k] for k in (0, 1))
            if (first > 12).any() == (second > 12).any():
                doubt = (first != second) & first.notna()
                fix = "Say whether the day or the month is first, as in date_format='%d/%m/%Y'."
                rows.refuse(doubt.to_numpy(), "a date that can be read in one way", text, fix)
            dates = dates.fillna(read(whole, "mixed", dayfirst=bool((first > 12).any())))
        fix = "Write it as 2024-01-31, or pass `date_format`. Other calendars need cftime dates."
    else:
        return column.to_numpy()
    rows.refuse(dates.isna().to_numpy() & given, f"a date for {column.name!r}", text, fix)
    return dates.to_numpy()


def _experiments(
    rows: Rows, controls: Sequence[str], settings: pd.DataFrame | None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return each row's experiment, and the controls of each experiment."""
    named = rows.column(EXPERIMENT)
    if named is not None:
        rows.refuse(named.isna().to_numpy(), "an experiment", named, "Fill it in.")
    if settings is not None:
        if named is None or controls:
            raise ValueError(
                "With `settings`, expected a column 'experiment' and no `controls`. If the "
                "controls are columns of the table, name them in `controls` alone."
            )
        known = pd.DataFrame(settings).get(EXPERIMENT, pd.DataFrame(settings).index)
        fix = f"`settings` has {listing(known)}."
        rows.refuse(~named.isin(known).to_numpy(), "a known experiment", named, fix)
        return named.to_numpy(), settings
    table = pd.DataFrame()
    for name in controls:
        if (column := rows.column(name)) is None:
            raise ValueError(
                f"Expected `controls` among the columns {listing(rows.labels)}, got {name!r}."
                + suggestion(name, rows.labels)
            )
        table[name] = numbers = as_numbers(column, rows)
        rows.refuse(np.isnan(numbers), f"a number for {name!r}", column, "Fill it in.")
    labels = (table.groupby(list(controls)).ngroup() if named is None else named).to_numpy()
    settings = table.groupby(labels).first()
    for name in controls:
        wrong = table[name].to_numpy() != settings.loc[labels, name].to_numpy()
        expected = f"the same {name!r} as in the rest of its experiment"
        rows.refuse(wrong, expected, table[name], "Correct it, or give it another experiment.")
    return labels, settings
