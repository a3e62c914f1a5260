"""Design tables, and runs that are tables, on disk."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._messages import listing
from bayes_basis.data.runs import check_unique, labelled_design
from bayes_basis.io.rows import SPREADSHEET_ERROR, WORKBOOKS, Table, escaped, is_number, read_table
from bayes_basis.io.writing import PathLike, destination, write_atomically
from bayes_basis.parameters.tables import as_names

TABLES = (".csv", ".tsv", ".txt", *WORKBOOKS)
"""The endings of the output files that are read as tables."""


def write_design(design: pd.DataFrame, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a design as CSV, at full precision, for runs to be made elsewhere.

    The first column, ``run``, labels the runs. Put the label in the name of each run's output
    file, and `open_ensemble` will pair them. A different file at `path` is replaced only with
    `overwrite`, since it may be the one record of runs already made. Text that a spreadsheet
    would take for a formula gets an apostrophe in front, which `open_ensemble` takes off.
    """
    design = labelled_design(design)
    check_unique(design.index, "the design's index")
    if Path(path).suffix.lower() in WORKBOOKS:
        raise ValueError(f"A design is written as CSV, so {path} should end in .csv.")
    design = design.rename(index=escaped, columns=escaped)
    design = design.apply(
        lambda column: column.map(escaped) if column.dtype.kind == "O" else column
    )
    content = design.to_csv(lineterminator="\n").encode()
    path = destination(
        path, "this design", lambda old: old.read_bytes() == content, overwrite=overwrite
    )
    write_atomically(path, content)


def read_design(
    path: PathLike, names: Sequence[str], switches: Sequence[str] = (), controls: Sequence[str] = ()
) -> pd.DataFrame:
    """Read a design, with the columns `names` as numbers and the others as text, by line.

    Of those names, `switches` stay text, and so do `controls` that hold words.
    """
    table = read_table(path, names)
    words = [name for name in controls if table.cells[name].map(is_number).mean() < 0.5]
    names = [name for name in names if name not in (*switches, *words)]
    numbers = table.numbers(names)
    for row, column in np.argwhere(~np.isfinite(numbers.to_numpy())):
        fix = "Fill it in, or remove that line."
        raise table.error("a number", numbers.index[row], names[column], fix)
    design = table.cells.copy()
    for name in names:
        design[name] = numbers[name]
    return design


def read_outputs(path: PathLike, index_col: str | Sequence[str] | None = None) -> xr.Dataset:
    """Read a table of outputs, with a field for each column of numbers that is not a label.

    `index_col` names the columns that label the rows, and may be empty. By default they are
    the fewest leading columns that tell the rows apart. One row alone needs no label.
    """
    named = list(as_names(index_col or ()))
    table = read_table(path, named)
    cells = table.cells.loc[:, (table.cells != "").any() | (table.cells.columns != "")]
    if cells.columns.has_duplicates or all(map(is_number, cells.columns)):
        raise ValueError(
            f"Expected a line with a name for each column of {path}, got {listing(cells.columns)}."
        )
    if "" in cells:  # pandas and R write their row numbers under no name.
        counts = [[str(k + first) for k in range(len(cells))] for first in (0, 1)]
        cells = cells.drop(columns="") if cells[""].tolist() in counts else cells
    if "run" in cells and cells["run"].nunique() == 1:
        cells = cells.drop(columns="run")
    cells = cells.rename(columns={"": "row"})
    table = Table(path, cells, table.separator)
    labels = named if index_col is not None else _leading_labels(cells)
    fields = table.numbers([k for k in cells if k not in labels and any(map(is_number, cells[k]))])
    if not labels:
        outputs = xr.Dataset({name: ("row", column.to_numpy()) for name, column in fields.items()})
        return outputs.squeeze()
    fields = fields.set_index([pd.Index(_coordinate(table, name), name=name) for name in labels])
    for line in cells.index[fields.index.duplicated()]:
        raise ValueError(f"Line {line} of {path} repeats an earlier line's {listing(labels)}.")
    if len(labels) > 1 and np.prod(fields.index.levshape, dtype=float) > 10 * len(fields):
        return xr.Dataset.from_dataframe(fields.reset_index().rename_axis("row")).set_coords(labels)
    return xr.Dataset.from_dataframe(fields)


def _leading_labels(cells: pd.DataFrame) -> list[str]:
    """Return the fewest leading columns that tell the rows apart and leave a column over."""
    if len(cells) == 1 or cells.shape[1] == 1:
        return []
    counts = range(1, cells.shape[1])
    count = next((k for k in counts if not cells.iloc[:, :k].duplicated().any()), counts[-1])
    return list(cells.columns[:count])


def _coordinate(table: Table, name: str) -> pd.Series:
    """Return a column of labels as numbers, or as dates, or else as it is."""
    column = table.cells[name]
    for line in column.index[
        column.str.lower().isin(["", "nan"]) | column.str.match(SPREADSHEET_ERROR.pattern)
    ]:
        raise table.error("a label", line, name, "Fill it in, or remove that line.")
    if column.str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
        return column.astype(np.int64)
    if all(map(is_number, column)) and not column.str.match(r"0\d").any():
        return table.numbers([name])[name]
    if column.str.match(r"\d{4}-\d\d").all():
        with suppress(ValueError):
            return pd.to_datetime(column, format="ISO8601", utc=True).dt.tz_localize(None)
    return column
