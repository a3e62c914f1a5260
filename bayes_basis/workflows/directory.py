"""A directory of runs: which it holds, which it lacks, and keeping each one that arrives."""

import io
import os
import pickle
import tempfile
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._messages import listing
from bayes_basis.data.design_table import NOT_FINISHED
from bayes_basis.data.runs import labelled_design
from bayes_basis.io.rows import unescaped
from bayes_basis.io.stacking import read_runs
from bayes_basis.io.tables import write_design
from bayes_basis.io.writing import write_atomically
from bayes_basis.workflows.locks import locked
from bayes_basis.workflows.results import restored
from bayes_basis.workflows.runs import DESIGN, Outcome, Run, set_aside, store


@contextmanager
def claimed(directory: Path, design: pd.DataFrame | None = None) -> Iterator[None]:
    """Keep other calls out of `directory` meanwhile, and record `design` in it."""
    directory.mkdir(parents=True, exist_ok=True)
    with locked(directory / ".lock") as free:
        if not free:
            raise RuntimeError(
                f"{directory} is in use by another call, which is still running. Wait for it or "
                "end it, and then call again; or use another directory."
            )
        if design is not None:
            _record_design(design, directory)
        yield


def _record_design(design: pd.DataFrame, directory: Path) -> None:
    """Keep the design beside its runs, and refuse one that would relabel the stored runs."""
    path = directory / DESIGN
    read = partial(pd.read_csv, dtype=str, keep_default_na=False)
    rows = read(io.StringIO(design.to_csv())).set_index("run")
    if path.exists():
        stored = labelled_design(read(path).map(unescaped).rename(columns=unescaped))
        both = rows.index.intersection(stored.index)
        if set(rows) != set(stored) or not all(
            _agree(rows.loc[both, name], stored.loc[both, name]) for name in rows
        ):
            raise ValueError(
                f"{directory} holds a different design under the same run labels. To resume, pass "
                f"the design in {path} (or the same random_seed); for a new one, use a new "
                "directory."
            )
        if len(both) == len(rows):
            return
        rows = pd.concat([stored, rows.drop(both)])
    elif any(directory.glob("run_*.nc")):
        raise ValueError(
            f"{directory} holds runs but no {DESIGN} to say what they are of. Use a new directory."
        )
    write_design(rows, path, overwrite=True)


def _agree(left: pd.Series, right: pd.Series) -> bool:
    """Say whether two columns of text are equal, up to the rounding of numbers."""
    with suppress(ValueError):
        return np.allclose(left.astype(float), right.astype(float), 1e-12, 0, equal_nan=True)
    return left.equals(right)


def lacking(runs: list[Run], *, retry_failed: bool) -> list[Run]:
    """Return the runs to make. Those that failed count if asked, or if none has succeeded."""
    if retry_failed:
        for run in runs:
            if os.access(run.output, os.R_OK) and read_one(run) is None:
                set_aside(run.output)
    todo = [replace(run, again=retry_failed) for run in runs if not run.output.exists()]
    if not retry_failed and len(todo) < len(runs):
        todo = [run for run in todo if not run.failure.exists()]
    if todo and not os.access(todo[0].directory, os.W_OK):
        raise PermissionError(
            f"{todo[0].directory} lacks {len(todo)} of the runs, and cannot be written to. Copy "
            "it to where you may write."
        )
    return todo


def read_one(run: Run) -> xr.Dataset | None:
    """Return a run's fields, or None if its file is absent or damaged."""
    with suppress(ValueError):
        return read_runs({run.label: run.output}, restored, {})[0]
    return None


def read_all(runs: list[Run], *, lazy: bool) -> tuple[xr.Dataset, Mapping[Hashable, str]]:
    """Stack the results that are there, and say why each of the other runs has none."""
    paths = {run.label: run.output for run in runs if run.output.exists()}
    reasons = {
        run.label: run.failure.read_text("utf-8", "replace")
        if run.failure.exists()
        else NOT_FINISHED
        for run in runs
        if run.label not in paths
    }
    if not paths:
        raise RuntimeError(f"All {len(runs)} runs failed. The first: {reasons[runs[0].label]}")
    fields, unreadable = read_runs(paths, restored, {}, lazy=lazy)
    return fields, {k: text.partition("\n")[0] for k, text in reasons.items()} | unreadable


@dataclass
class Keeper:
    """Writes what the workers did not, and holds on to whatever it cannot write either."""

    directory: Path
    refused: dict[Hashable, Outcome] = field(default_factory=dict)
    unsaved: dict[Path, bytes] = field(default_factory=dict)
    rescue: Path | None = None
    problem: OSError | None = None

    def keep(self, run: Run, outcome: Outcome) -> None:
        """Put a run's result or failure in the directory, or else in a temporary one."""
        path, content = run.output, outcome.content
        if outcome.failure:
            path, content = run.failure, outcome.failure.encode(errors="replace")
        elif outcome.refusal:
            path, self.refused[run.label] = run.path(".pickle"), outcome
        if not content:
            return
        try:
            store(path, content)
        except OSError as error:
            self.problem, self.unsaved[path] = error, content
            with suppress(OSError):
                self.rescue = self.rescue or Path(tempfile.mkdtemp(prefix="bayes-basis-runs-"))
                write_atomically(self.rescue / path.name, content)
                del self.unsaved[path]

    def check(self) -> None:
        """Raise an error that hands back the runs that were not stored, if there are any."""
        failure: Exception
        if self.problem:
            failure = OSError(self.problem.errno, self._disk_message(self.problem))
        elif self.refused:
            failure = TypeError(
                f"The result of run {listing(self.refused)} cannot be stored, so no more runs were "
                f"started. {next(iter(self.refused.values())).refusal} This error's `results` "
                f"holds each result by label, and so does run_<label>.pickle in {self.directory}. "
                "To keep one, write its numbers there as run_<label>.nc. Have the simulator return "
                "arrays of real numbers, and call again to resume."
            )
        else:
            return
        results = {label: _unpickled(outcome.content) for label, outcome in self.refused.items()}
        vars(failure).update(unsaved=self.unsaved, rescue=self.rescue, results=results)
        raise failure from self.problem

    def _disk_message(self, problem: OSError) -> str:
        message = f"Cannot write to {self.directory}: {problem.strerror}. Earlier runs are safe."
        if self.rescue and any(self.rescue.iterdir()):
            message += f" Runs that did not fit are in {self.rescue}: make room and move them over."
        if self.unsaved:
            message += (
                f" {listing(path.name for path in self.unsaved)} fit nowhere: this error's "
                "`unsaved` maps each path to its bytes."
            )
        return f"{message} Then call again to resume."


def _unpickled(content: bytes) -> Any:
    """Load what a worker has just sent. No pickle is ever read from the directory."""
    with suppress(Exception):
        return pickle.loads(content)
    return content
