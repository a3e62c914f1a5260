"""Which of a design's columns labels its runs, and so which file belongs to which row."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from bayes_basis._messages import listing
from bayes_basis.data.runs import check_unique
from bayes_basis.io.rows import SPREADSHEET_ERROR
from bayes_basis.parameters.tables import read_columns

LABEL_COLUMNS = ("run", "run_id", "runid", "run id", "id", "member")


def as_labels(labels: Iterable[Any]) -> pd.Index:
    """Return run labels as whole numbers where that loses nothing, as it would for '007'."""
    labels = [x.decode() if isinstance(x, bytes) else x for x in labels]
    texts = [str(x).removesuffix(".0") for x in labels]
    with suppress(ValueError):
        if all(str(int(text)) == text for text in texts):
            return pd.Index([int(text) for text in texts], name="run")
    return pd.Index(labels, name="run")


def index_by_run(
    table: pd.DataFrame,
    names: Sequence[str],
    run_column: str | None,
    slot: str,
    has_output: Callable[[Any], bool],
    *,
    has_index: bool,
) -> pd.DataFrame:
    """Return the table, which must have the columns `names`, indexed by the runs' labels.

    Unless `run_column` settles it, labels are refused if the outputs fit others as well.

    Parameters
    ----------
    slot
        The name in the braces of the files' pattern.
    has_output
        Says whether there is an output with a label.
    has_index
        Whether the table's index is the user's, and not its lines in a file.
    """
    read_columns(table.iloc[:0], names)
    others = [(str(c), table.iloc[:, j]) for j, c in enumerate(table) if c not in names]
    if has_index and table.index.name is not None:
        others.append((str(table.index.name), table.index.to_series()))
    for keys in [[run_column]] if run_column else [[slot or "run"], LABEL_COLUMNS, [""]]:
        wanted = [key.casefold() for key in keys]
        found = [(k, column) for k, column in others if k.casefold() in wanted]
        if found := [(k, column) for k, column in found if k or (column != "").any()]:
            break
    if not found and has_index and not run_column:
        found = [(str(table.index.name or ""), table.index.to_series())]
    if len({tuple(column) for _, column in found}) != 1:
        raise ValueError(
            f"Expected one column of run labels{f' called {run_column!r}' if run_column else ''}, "
            f"got the columns {listing(table.columns)}. Name it with run_column=..., or add one "
            "called 'run': files are never paired with rows by their order."
        )
    name, column = found[0]
    for place, label in column.items():
        failed = not has_index and SPREADSHEET_ERROR.match(label)
        if failed or label is None or pd.isna(label) is True or label == "":
            raise ValueError(
                f"Expected a run label on {'row' if has_index else 'line'} {place} of the design, "
                f"got {label!r}."
            )
    labels = as_labels(column)
    check_unique(labels, "the design")
    if not run_column:
        _check_rivals(labels, [] if name else others, has_output)
        _check_shift(labels, name, has_output)
    unlabelled = (table.columns != name) & (table.columns != "run")
    return table.loc[:, unlabelled].set_axis(labels)


def _check_rivals(
    labels: pd.Index, others: Sequence[tuple[str, pd.Series]], has_output: Callable[[Any], bool]
) -> None:
    """Refuse rows' unnamed numbers as labels, if a named column could label the outputs too."""
    for name, column in others:
        rival = as_labels(column)
        if not rival.is_unique or rival.equals(labels):
            continue
        if 2 * sum(map(has_output, rival)) > sum(map(has_output, labels)):
            raise ValueError(
                f"The runs could be labelled by the design's column {name!r} "
                f"({listing(rival, 3)}) or by its unnamed index ({listing(labels, 3)}). Pass "
                f"run_column={name!r}, or call the index 'run'."
            )


def _check_shift(labels: pd.Index, name: str, has_output: Callable[[Any], bool]) -> None:
    """Refuse a design that counts from 0 against outputs that count from 1, or the reverse."""
    if labels.dtype.kind != "i" or labels.empty:
        return
    first, last = int(labels.min()), int(labels.max())
    if first == 0:
        shifted = not has_output(0) and has_output(last + 1) and not has_output(last + 2)
    else:
        shifted = first == 1 and has_output(0) and not has_output(last)
    if shifted and last - first + 1 == len(labels):
        step = 1 - 2 * first
        raise ValueError(
            f"The design's runs are {first} to {last}, but the outputs are {first + step} to "
            f"{last + step}. If they are the same runs, renumber the design. If not, "
            + (f"pass run_column={name!r}." if name else "name its labels with run_column=...")
        )
