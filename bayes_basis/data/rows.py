"""What each row of a table of measurements is a measurement of."""

import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayes_basis._types import Bools, Ints

MEASUREMENT = "measurement"
"""The dimension of a table's values and sds. Its labels are positions among the `Rows`."""

INTERVAL_SDS = 3.0
"""An interval is its midpoint ± this many sds, which hold 95% of any unimodal error or more."""


def positions_among(names: Iterable[object], known: Iterable[object]) -> Ints:
    """Return where each name is among the `known`, or -1.

    Letter case and the encoding of accents count only if they tell two of those apart.
    """

    def folded(name: object) -> str:
        return unicodedata.normalize("NFKC", str(name)).strip().casefold()

    exact = {name: i for i, name in enumerate(known)}
    counts = Counter(map(folded, exact))
    loose = {folded(name): i for name, i in exact.items() if counts[folded(name)] == 1}
    return np.array([exact.get(name, loose.get(folded(name), -1)) for name in names], np.intp)


@dataclass(frozen=True, eq=False)
class Rows:
    """The operator of `Observations.from_table`.

    Attributes
    ----------
    labels
        The columns that may name an output or give a coordinate, indexed by row or by line.
    intervals
        Which rows gave `lower` and `upper`.
    file
        The name of the file, if the table came from one.
    """

    labels: pd.DataFrame
    intervals: Bools
    file: str = ""

    def take(self, rows: Ints | Bools) -> Self:
        """Return some of the rows, which keep their names."""
        return type(self)(self.labels.iloc[rows], self.intervals[rows], self.file)

    def column(self, *names: Hashable) -> pd.Series | None:
        """Return the first of these columns that the table has, in any letter case."""
        columns = self.labels.columns
        folded = {str(name).casefold(): name for name in columns}
        for name in names:
            if name in columns or (name := folded.get(str(name).casefold())) is not None:
                return self.labels[name]
        return None

    def name(self, row: int) -> str:
        """Return words that find a row, such as ``line 5 of gauges.csv`` or ``row 'peak'``."""
        label = self.labels.index[[row]].tolist()[0]
        if self.file:
            return f"line {label} of {self.file}"
        texts = [x for x in self.labels.iloc[row].tolist() if isinstance(x, str) and x != label]
        named = f" ({', '.join(texts[:2])})" if texts and isinstance(label, int) else ""
        return f"row {label!r}{named}" if isinstance(label, str) else f"row {label}{named}"

    def refuse(self, wrong: Bools, expected: str, cells: object, fix: str) -> None:
        """Raise an error that names the first of the `wrong` rows, and what it has in `cells`."""
        if not (rows := np.flatnonzero(wrong)).size:
            return
        got = pd.Series(cells).iloc[rows[:1]].tolist()[0]
        shown = "nothing" if pd.isna(got) is True else repr(got) if isinstance(got, str) else got
        others = f" The same goes for {rows.size - 1:,} more." if rows.size > 1 else ""
        raise ValueError(f"Expected {expected} in {self.name(rows[0])}, got {shown}. {fix}{others}")
