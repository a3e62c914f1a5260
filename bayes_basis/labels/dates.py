"""Comparing dates from different calendars, by their year, month, day and time of day."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_basis._types import Bools

_DAY = 86_400_000  # milliseconds
_MONTH = 31 * _DAY


def calendar_of(labels: NDArray) -> str | None:
    """Return the calendar of `labels`, or None if they are not dates."""
    if labels.dtype.kind == "M":
        return "standard"
    return getattr(labels.flat[0], "calendar", None) if labels.size else None


def date_keys(given: NDArray, wanted: NDArray) -> tuple[pd.Index, pd.Index]:
    """Return whole numbers that are in order of time, and equal where two dates read the same.

    The middle and the end of a month depend on the calendar, so monthly series from two calendars
    that both use one of these are compared by month.
    """
    keys = [np.array([_key(date) for date in _dates(labels)]) for labels in (given, wanted)]
    days = np.concatenate(keys) % _MONTH // _DAY + 1
    months = [key // _MONTH * _MONTH for key in keys]
    monthly = all(len(np.unique(each)) == len(each) for each in months) and len(wanted) > 1
    alike = ((days >= 14) & (days <= 17)).all() or (days >= 28).all()
    if monthly and alike and calendar_of(given) != calendar_of(wanted):
        keys = months
    return pd.Index(keys[0]), pd.Index(keys[1])


def in_calendar_of(labels: NDArray, other: NDArray) -> Bools:
    """Flag the dates that the calendar of `other` has too, as most lack 30 February."""
    example = _dates(other[:1])[0]

    def exists(date: Any) -> bool:
        try:
            example.replace(year=date.year, month=date.month, day=date.day)
        except ValueError:
            return False
        return True

    return np.array([date.day < 29 or exists(date) for date in _dates(labels)], dtype=bool)


def _dates(labels: NDArray) -> Any:
    return pd.DatetimeIndex(labels) if labels.dtype.kind == "M" else labels


def _key(date: Any) -> int:
    seconds = 3600 * date.hour + 60 * date.minute + date.second
    start = (12 * date.year + date.month - 1) * _MONTH + (date.day - 1) * _DAY
    return start + 1000 * seconds + date.microsecond // 1000
