"""Design tables on disk."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_basis._messages import listing, suggestion
from bayes_basis.data.runs import check_unique, labelled_design
from bayes_basis.io.writing import PathLike, destination, write_atomically

_SEPARATORS = ",;\t| "
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")


def write_design(design: pd.DataFrame, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a design as CSV, at full precision, for runs to be made elsewhere.

    The first column, ``run``, labels the runs. Put the label in the name of each run's output
    file, and `open_ensemble` will pair them. A different file at `path` is replaced only with
    `overwrite`, since it may be the one record of runs already made.
    """
    design = labelled_design(design)
    check_unique(design.index, "the design's index")
    content = design.to_csv(lineterminator="\n").encode()
    path = destination(
        path, "this design", lambda old: old.read_bytes() == content, overwrite=overwrite
    )
    write_atomically(path, content)


def read_design(path: PathLike, names: Sequence[str]) -> pd.DataFrame:
    """Read a delimited table, with the columns `names` as numbers and the others as text.

    The header is the first line that holds all of `names`, which also settles the separator.
    """
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"Expected {path} to be UTF-8 text. Save it as CSV UTF-8.") from None
    start, separator, header = _find_header(lines, names, path)
    try:
        rows = {
            start + 1 + number: cells
            for number, cells in _rows(lines[start + 1 :], separator)
            if any(cells) and _spelt_as(cells, names) != header
        }
    except csv.Error as error:
        raise ValueError(f"Cannot read {path} as a table: {error}. Check its quotes.") from None
    if not rows:
        raise ValueError(f"Expected a row for each run in {path}, got only the header.")
    if separator != "," and all(
        len(cells) == len(header) + 1 and cells[-1] for cells in rows.values()
    ):
        header = ["", *header]  # R leaves the column of row names out of the header.
    while not header[-1]:
        header.pop()
    for number, cells in rows.items():
        if any(cells[len(header) :]) or len(cells) <= max(map(header.index, names)):
            raise ValueError(
                f"Expected {len(header)} values on line {number} of {path}, got {len(cells)}: "
                f"{lines[number - 1]!r}. Correct or remove that line."
            )
    padded = [(cells + [""] * len(header))[: len(header)] for cells in rows.values()]
    table = pd.DataFrame(padded, list(rows), header, dtype=object)
    if repeated := [name for name in names if header.count(name) > 1]:
        raise ValueError(f"Expected one column {repeated[0]!r} in {path}, got several.")
    return table.assign(**_numbers(table[list(names)], path))


def _rows(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and cells. A comment has no cells."""
    lines = [line.expandtabs().strip() for line in lines] if separator == " " else lines
    lines = ["" if line.lstrip().startswith("#") else line + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]
    if sum(line.count('"') for line in lines) % 2 and "\n" in "".join(cells):
        raise csv.Error("a quotation never ends")


def _split(line: str, separator: str) -> list[str]:
    return next(_rows([line], separator))[1]


def _spelt_as(cells: list[str], names: Sequence[str]) -> list[str]:
    """Give the cells that differ from a name in letter case alone that name's spelling."""
    absent = {name.casefold(): name for name in names if name not in cells}
    return [cell if cell in names else absent.get(cell.casefold(), cell) for cell in cells]


def _find_header(
    lines: list[str], names: Sequence[str], path: PathLike
) -> tuple[int, str, list[str]]:
    """Return the header's position, its separator and its cells."""
    candidates = [
        (start, separator, _spelt_as(_split(line.lstrip("# "), separator), names))
        for start, line in enumerate(lines[:100])
        for separator in _SEPARATORS
    ]

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, bool]:
        """Count the names found. Among equals, a title is told apart by the line after it."""
        start, separator, cells = candidate
        following = next((line for line in lines[start + 1 :] if line.strip()), "")
        fits = len(_split(following, separator)) >= len(cells) > 1
        return len(set(names) & set(cells)), fits

    start, separator, header = max(candidates, key=merit)
    for name in names:
        if name not in header:
            raise ValueError(
                f"Expected a column {name!r} in {path}, got {listing(header)}."
                + suggestion(name, set(header) - set(names))
            )
    return start, separator, header


def _numbers(table: pd.DataFrame, path: PathLike) -> dict[str, list[float]]:
    """Parse numbers. A comma is a decimal mark only where no cell could mean otherwise."""
    cells = table.to_numpy().ravel()
    decimal_comma = not any("." in cell for cell in cells) and any(
        "," in cell and not _GROUPED.fullmatch(cell) for cell in cells
    )

    def parse(cell: str, line: int, name: str) -> float:
        text = cell.replace(",", ".") if decimal_comma else cell
        try:  # Typeset text has its own minus, and Fortran writes exponents with a D.
            return float(text.replace("−", "-").lower().replace("d", "e")) if text else np.nan
        except ValueError:
            raise ValueError(
                f"Expected a number for {name!r} on line {line} of {path}, got {cell!r}. Write "
                "numbers with a decimal point, and without units or thousands separators."
            ) from None

    return {name: [parse(cell, line, name) for line, cell in table[name].items()] for name in table}
