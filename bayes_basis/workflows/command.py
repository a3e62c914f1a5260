"""A simulator that is a program."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from bayes_basis._messages import listing, warn
from bayes_basis.io.netcdf import open_dataset, pick
from bayes_basis.io.tables import PathLike
from bayes_basis.workflows.processes import check_timeout, end_family, ending
from bayes_basis.workflows.runs import Run, set_aside
from bayes_basis.workflows.templates import Template

_STDOUT, _STDERR = "stdout.log", "stderr.log"
_FINISHED = ".finished"
"""Marks a folder in which the program succeeded, with a digest of all that it was given."""
_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape"}  # Any bytes survive.


class Command:
    """A program as the simulator of `run_simulator`.

    Each run takes place in a new folder, ``run_<label>``, which keeps its input files, its output
    and the logs ``stdout.log`` and ``stderr.log``. A run fails if the program's exit status is not
    zero. In arguments and templates, ``{{name}}`` stands for a column of the design, at full
    precision, and ``{{run}}`` for the run's label. ``{{name:12.5e}}`` gives a value a format.

    Parameters
    ----------
    arguments
        The program and its arguments, such as ``["./model", "--drag", "{{drag}}"]``. No shell reads
        them. The program is found now, from the current directory or the PATH, and any `Path` is
        made absolute; other relative paths lead from the run's folder.
    templates
        The input files: a dict from each one's name in the run's folder to its template, which is
        a path or else the text itself. A list of paths keeps their names.
    read
        The name of the netCDF file that the program writes; or a function that takes the run's
        folder, as a `Path`, and returns what a Python simulator would. By default the result is
        the numbers that the program prints.
    timeout
        The seconds that the program may take, after which it is ended with all that it started.
    """

    def __init__(
        self,
        arguments: Sequence[PathLike | float],
        templates: Mapping[str, PathLike] | Sequence[PathLike] | None = None,
        read: Callable[[Path], Any] | PathLike | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        if isinstance(arguments, str | os.PathLike) or not len(arguments):
            raise TypeError(
                "Expected a list of the program and its arguments, such as ['./model', 'in.nml'], "
                f"got {arguments!r}. There is no shell to split them."
            )
        check_timeout(timeout)
        self.program = _find(_argument(arguments[0]))
        self.arguments = [
            Template(_argument(argument), f"argument {number}")
            for number, argument in enumerate(arguments[1:], start=1)
        ]
        self.templates = {name: _template(name, source) for name, source in _by_name(templates)}
        if not (read is None or callable(read)):
            read = _inside(read, "`read`")
            if PurePath(read).suffix.lower() in (".csv", ".tsv", ".txt", ".dat", ".out", ".json"):
                raise ValueError(
                    f"Expected `read` to name a netCDF file, got {read!r}. For other files pass a "
                    f"function, such as lambda folder: pd.read_csv(folder / {read!r})."
                )
        self.read, self.timeout = read, timeout

    def __repr__(self) -> str:
        arguments = [self.program, *(argument.text for argument in self.arguments)]
        return f"Command({arguments}, templates={list(self.templates)})"

    def __call__(self, point: Mapping[str, Any]) -> Any:
        """Make one run as a trial. Its temporary folder is kept only if it fails."""
        directory = Path(tempfile.mkdtemp(prefix="bayes-basis-trial-"))
        result = self.simulate_run(Run(0, dict(point), directory))
        shutil.rmtree(directory, ignore_errors=True)
        return result

    def check(self, runs: Sequence[Run], parameters: Collection[str]) -> None:
        """Refuse templates that one of `runs` cannot fill, or that pass on no parameter."""
        templates = [*self.arguments, *self.templates.values()]
        used = {name for template in templates for name in template.names(_values(runs[0]))}
        for run in runs:
            for template in templates:
                template.fill(_values(run))
        if unused := [name for name in parameters if name not in used]:
            message = (
                f"The program is never given {listing(unused)}. Write {{{{{unused[0]}}}}}, in "
                "double braces, in an argument or a template."
            )
            if not used:
                raise ValueError(message)
            if "run" not in used or len(used) > 1:  # It may look its values up by the label.
                warn(message)

    def simulate_run(self, run: Run) -> Any:
        """Run the program in the run's folder and read its output.

        If it has already succeeded there on the same input, the output is only read again: a
        mistake in the reader costs no run.
        """
        folder, values = run.path(), _values(run)
        arguments = [self.program, *(argument.fill(values) for argument in self.arguments)]
        files = {name: template.fill(values) for name, template in self.templates.items()}
        changed = [os.path.getmtime(x) for x in arguments if os.path.isabs(x) and os.path.isfile(x)]
        given = arguments, files, changed
        digest, mark = hashlib.sha256(ascii(given).encode()).hexdigest(), folder / _FINISHED
        if mark.exists() and mark.read_text() == digest:
            try:
                return self._read(folder)
            except Exception:
                if not run.again:
                    raise
        if folder.exists():  # Its files must not pass for this attempt's.
            set_aside(folder)
        folder.mkdir(parents=True)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode(**_TEXT))
        self._execute(arguments, folder)
        with suppress(OSError):
            mark.write_text(digest)
        return self._read(folder)

    def _execute(self, arguments: list[str], folder: Path) -> None:
        with (folder / _STDOUT).open("wb") as out, (folder / _STDERR).open("wb") as err:
            process = subprocess.Popen(
                arguments,
                cwd=folder,
                env={**os.environ, "PWD": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        try:
            code = process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"timed out after {self.timeout:g} s. See {folder}.") from None
        finally:
            if process.poll() is None:
                end_family(process.pid)
                process.wait()
        if code:
            said = _last_line(folder / _STDERR) or _last_line(folder / _STDOUT)
            raise RuntimeError(
                f"{Path(self.program).name} {ending(code)}{f': {said}' if said else ''}. "
                f"See {folder}."
            )

    def _read(self, folder: Path) -> Any:
        try:
            if callable(self.read):
                return self.read(folder)
            if self.read is None:
                return _numbers(folder / _STDOUT)
            with open_dataset(folder / self.read, {}) as dataset:
                return pick(dataset, None).load()
        except Exception as error:
            raise RuntimeError(
                f"cannot read the output in {folder}: {type(error).__name__}: {error}\nThe program "
                "finished. If `read` is at fault, mend it: the output is then read again. To run "
                "the program again, pass retry_failed=True."
            ) from error


def _values(run: Run) -> dict[str, Any]:
    return {
        "run": run.label,
        "seed": run.seed,
        **{str(name): value for name, value in run.point.items()},
    }


def _argument(argument: PathLike | float) -> str:
    if isinstance(argument, os.PathLike):
        return str(Path(argument).expanduser().absolute())
    return str(argument)


def _find(program: str) -> str:
    if found := shutil.which(os.path.expanduser(program)):
        return os.path.abspath(found)
    if not Path(program).is_file():
        hint = "Give its path, and each argument as a separate item of the list."
    elif os.access(program, os.X_OK):
        hint = f"For the file in the current directory, write './{program}'."
    else:
        hint = "The file is not executable: use chmod +x, or put its interpreter first."
    raise FileNotFoundError(f"Cannot find a program {program!r} to run. {hint}")


def _by_name(templates: Any) -> list[tuple[str, PathLike]]:
    if isinstance(templates, Mapping):
        pairs = [(_inside(name, "a template's name"), path) for name, path in templates.items()]
    else:
        paths = [templates] if isinstance(templates, str | os.PathLike) else templates or []
        pairs = [(Path(path).name, path) for path in paths]
    names = [name for name, _ in pairs] + [_STDOUT, _STDERR, _FINISHED]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ValueError(
            f"Two files in a run's folder would be called {listing(repeated)}. Name them apart, "
            "with templates={name: path}."
        )
    return pairs


def _inside(name: PathLike, what: str) -> str:
    """Refuse a path that all the runs would share."""
    path = PurePath(name)
    if path.anchor or ".." in path.parts or not path.parts:
        raise ValueError(
            f"Expected {what} to be a file inside each run's own folder, got {str(name)!r}."
        )
    return str(path)


def _template(name: str, source: PathLike) -> Template:
    if isinstance(source, str) and ("{{" in source or "\n" in source):
        return Template(source, f"the template of {name}")
    if not (path := Path(source).expanduser()).is_file():
        raise FileNotFoundError(
            f"Expected the template of {name} as a file, or as text with {{{{name}}}} in it, got "
            f"{str(source)!r}. `templates` maps the name in a run's folder to the template."
        )
    return Template(path.read_bytes().decode(**_TEXT), str(path))


def _numbers(log: Path) -> Any:
    if not _last_line(log):
        raise ValueError("the program printed nothing, and no `read` was given")
    return np.loadtxt(log)


def _last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 1000))
        return file.read().decode(errors="replace").strip().rpartition("\n")[2][:200]
