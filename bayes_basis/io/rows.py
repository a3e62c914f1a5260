"""A table as people save it, in text or a workbook, with the line that each row is on."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from bayes_basis._messages import listing, suggestion
from bayes_basis.io.writing import PathLike

WORKBOOKS = (".xlsx", ".xlsm")
SPREADSHEET_ERROR = re.compile(r"#(N/[A-Z]|NV\b|[¡¿]?[A-Z/0]+[!?])")
"""What a spreadsheet leaves for a formula that failed. It starts as a comment does."""

_SEPARATORS = "\t;|, "
_TOP = 100
"""The header is among this many lines."""
_ACTIVE = r"'*[-=+@#\s]"
"""The start of text that would be taken for a formula or a comment."""
_GROUPED = r"[-+]?[1-9]\d{0,2}([.,]\d{3})+"
_AS_PYTHON = str.maketrans("−dD", "-ee")


class MissingColumnError(ValueError):
    """No line of the file names all the columns that were asked for."""


@dataclass(frozen=True)
class Table:
    """The rows below a file's header. `cells` holds them as text, indexed by line number."""

    path: PathLike
    cells: pd.DataFrame
    separator: str

    def numbers(self, names: Sequence[str]) -> pd.DataFrame:
        """Return these columns as numbers, with NaN for a blank or ``NA``.

        A comma is a decimal mark only where no cell could mean otherwise, and so is a point.
        """
        cells = self.cells[list(names)]
        marked = pd.Series(cells.to_numpy().ravel(), dtype=object)
        plain = "".join(marked[~marked.str.fullmatch(_GROUPED).astype(bool)])
        decimal_comma = "," in plain and all("," in cell for cell in marked if "." in cell)
        columns = {}
        for name, column in cells.items():
            texts = column.str.replace(",", ".") if decimal_comma else column
            columns[name] = [_number(text) for text in texts]
            if None in columns[name]:
                raise self.error(
                    "a number",
                    column.index[columns[name].index(None)],
                    name,
                    "Write it with a decimal point, and without units or thousands separators.",
                )
            self._check_points(column, proven="." in plain)
        return pd.DataFrame(columns, cells.index, dtype=float)

    def error(self, expected: str, line: int, name: str, fix: str) -> ValueError:
        """Return an error that points to one cell."""
        return ValueError(
            f"Expected {expected} for {name!r} on line {line} of {self.path}, got "
            f"{self.cells.at[line, name]!r}. {fix}"
        )

    def _check_points(self, column: pd.Series, *, proven: bool) -> None:
        """Refuse a column whose points may all part thousands, as in 1.500 beside 950.

        `proven` says that some other cell has a point that can only be a decimal one.
        """
        pointed = column[column.str.contains(".", regex=False)]
        if self.separator == "," or pointed.empty or not pointed.str.fullmatch(_GROUPED).all():
            return
        whole = column.str.fullmatch(r"[-+]?\d{1,3}").any()
        # A program that writes 950 without decimals would not write one and a half as 1.500.
        if (whole and pointed.str.endswith("0").any()) or (
            not proven and (whole or self.separator == ";")
        ):
            raise self.error(
                "a number that can be read in one way",
                pointed.index[0],
                column.name,
                "Remove the points if they part thousands. If not, separate columns by commas.",
            )


def read_table(path: PathLike, names: Sequence[str] = ()) -> Table:
    """Read delimited text or an Excel workbook, leaving out titles, comments and empty rows.

    The header is the first line that holds all of `names`, in any letter case, and has a row
    of numbers under it. It also settles the separator.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() in WORKBOOKS:
        lines, separators = _sheet(path, names), ","
    else:
        lines, separators = _lines(path), _SEPARATORS
    start, separator, header = _find_header(lines, names, separators)
    for name in names:
        if name not in header:
            raise MissingColumnError(
                f"Expected a column {name!r} in {path}, got {listing(header)}."
                + suggestion(name, set(header) - set(names))
            )
        if header.count(name) > 1:
            raise ValueError(f"Expected one column {name!r} in {path}, got several.")
    try:
        rows = _split(lines[start + 1 :], start + 2, separator, len(header) + 1)
    except pd.errors.ParserError:
        raise ValueError(f"Cannot read {path} as a table. Check that its quotes close.") from None
    again = rows[rows[0].str.lower() == header[0].lower()].iloc[:, : len(header)]
    rows = rows.drop([k for k, row in again.iterrows() if _spelt_as(row, names) == header])
    if rows.empty:
        raise ValueError(f"Expected rows of values in {path}, got only the header.")

    counts = rows.shape[1] - np.argmax((rows != "").to_numpy()[:, ::-1], axis=1)
    if separator != "," and (counts == len(header) + 1).all():
        header = ["", *header]  # R leaves the column of row names out of the header.
    while len(header) > 1 and not header[-1]:
        header.pop()
    # Between spaces a blank cell leaves no trace, but that the row is short.
    wrong = counts != len(header) if separator == " " else counts > len(header)
    for line, count in zip(rows.index[wrong], counts[wrong], strict=True):
        raise ValueError(
            f"Expected {len(header)} values on line {line} of {path}, got {count}: "
            f"{lines[line - 1]!r}. Correct or remove that line."
        )
    return Table(path, rows.iloc[:, : len(header)].set_axis(header, axis=1), separator)


def is_number(text: str) -> bool:
    """Say whether `text` is a number, with either decimal mark."""
    return text not in ("", "NA") and _number(text.replace(",", ".")) is not None


def escaped(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run, or a reader would skip."""
    active = isinstance(cell, str) and re.match(_ACTIVE, cell) and not is_number(cell)
    return f"'{cell}" if active else cell


def unescaped(cell: str) -> str:
    """Undo `escaped`."""
    return cell[1:] if cell.startswith("'") and re.match(_ACTIVE, cell[1:]) else cell


def _number(text: str) -> float | None:
    try:  # Typeset text has its own minus, and Fortran writes exponents with a D.
        return np.nan if text in ("", "NA") else float(text.translate(_AS_PYTHON))
    except ValueError:
        return None


def _lines(path: Path) -> list[str]:
    from bs4 import UnicodeDammit

    text = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=["utf-8", "cp1252"])
    if "\0" in (text.unicode_markup or ""):
        raise ValueError(f"Expected a table in {path}, got binary data. Save it as CSV or .xlsx.")
    return re.split(r"\r\n?|\n", text.unicode_markup or "")


def _sheet(path: Path, names: Sequence[str]) -> list[str]:
    """Return the workbook's one sheet that holds `names`, as a line of CSV for each row."""
    try:
        book = pd.read_excel(
            path, None, header=None, dtype=object, keep_default_na=False, engine="openpyxl"
        )
    except (BadZipFile, KeyError) as error:
        raise ValueError(f"Cannot read {path} as a workbook: {error}. Save it again.") from None
    sheets = {
        title: sheet.replace(r"[\r\n]+", " ", regex=True)
        .to_csv(header=False, index=False, na_rep="#N/A", lineterminator="\n")
        .split("\n")
        for title, sheet in book.items()
    }
    found = [
        title
        for title, lines in sheets.items()
        if any(lines) and set(names) <= set(_find_header(lines, names, ",")[2])
    ]
    if len(found) > 1:
        raise ValueError(
            f"Expected the table on one sheet of {path}, but {listing(found)} all fit. Choose one "
            "with pd.read_excel(path, sheet_name=...)."
        )
    return sheets[next(iter(found or sheets))]


def _find_header(
    lines: list[str], names: Sequence[str], separators: str
) -> tuple[int, str, list[str]]:
    """Return the header's position, its separator and its cells."""

    def cells(line: str, separator: str) -> list[str]:
        line = line.expandtabs().strip() if separator == " " else line
        row = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
        return [unescaped(cell.strip()) for cell in row] or [""]

    filled = [(k, line) for k, line in enumerate(lines[:_TOP]) if line.strip()] or [(0, "")]
    headers, merits = {}, {}
    for (position, (start, line)), separator in product(enumerate(filled), separators):
        header = headers[start, separator] = _spelt_as(cells(line.lstrip("# "), separator), names)
        below = next((row for _, row in filled[position + 1 :] if not _is_comment(row)), "")
        fits = _heads(header, cells(below, separator))
        merit = len(set(names) & set(header)), fits, fits and len(header) > 1, not _is_comment(line)
        merits[start, separator] = *merit, start if _is_comment(line) else -start
        if merit == (len(names), True, True, True):
            break
    best = max(merits, key=merits.__getitem__)
    # A header may be repeated further down, and no row above that may be lost.
    same = (k for k in headers if k[1] == best[1] and set(headers[k]) == set(headers[best]))
    return *(first := next(same)), headers[first]


def _heads(header: list[str], row: list[str]) -> bool:
    """Say whether a line could name the values of the next, as a title could not."""
    if is_number(header[0]) or len(row) - len(header) not in (0, 1):
        return False
    gaps = all(header[1:]) and not {"", "NA"}.isdisjoint(row[1 : len(header)])
    return gaps or any(map(is_number, row))


def _split(lines: list[str], first: int, separator: str, width: int) -> pd.DataFrame:
    """Return the rows that hold something, indexed by line number and at least `width` wide."""
    lines = ["" if _is_comment(line) else line for line in lines]
    if separator == " ":
        lines = [" ".join(re.split(r"[ \t]+", line.strip())) for line in lines]
    width = max([width, *(line.count(separator) + 1 for line in lines)])
    rows = pd.read_csv(
        io.StringIO("\n".join([separator.join("_" * width), *lines])),
        sep=separator,
        header=None,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )[1:]
    heights = np.array([1 + "".join(row).count("\n") for row in rows.to_numpy()], int)
    rows.index = pd.Index(first + heights.cumsum() - heights, name="line")
    rows = rows.map(lambda cell: unescaped(cell.strip())).astype(object)
    return rows[(rows != "").any(axis=1)]


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#") and not SPREADSHEET_ERROR.match(line.lstrip())


def _spelt_as(cells: Iterable[str], names: Sequence[str]) -> list[str]:
    """Give the cells that differ from a name in letter case alone that name's spelling."""
    cells = list(cells)
    absent = {_folded(name): name for name in names if name not in cells}
    return [cell if cell in names else absent.get(_folded(cell), cell) for cell in cells]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
