"""One run: its files, and making it so that what it returns is never thrown away."""

import hashlib
import inspect
import time
import traceback
from annotationlib import Format
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol, runtime_checkable
from urllib.parse import quote

import cloudpickle

from bayes_basis.io.writing import write_atomically
from bayes_basis.parameters.seeds import SEED, SEEDS
from bayes_basis.workflows.locks import locked
from bayes_basis.workflows.results import as_netcdf, is_nothing

DESIGN = "design.csv"

type Simulator = Callable[..., Any]


@dataclass(frozen=True)
class Run:
    """A row of the design, and where its files go. `again` is set if the user asked to retry."""

    label: Hashable
    point: dict[str, Any]
    directory: Path
    again: bool = False

    @property
    def seed(self) -> int:
        """That of the design, or else one that follows from the run's label and parameters."""
        if isinstance(given := self.point.get(SEED), Integral):
            return int(given)
        digest = hashlib.sha256(repr((str(self.label), sorted(self.point.items()))).encode())
        return 1 + int.from_bytes(digest.digest()) % (SEEDS - 1)

    def path(self, suffix: str = "") -> Path:
        """Return the path ``run_<label><suffix>``."""
        return self.directory / f"run_{quote(str(self.label), safe='')}{suffix}"

    @property
    def output(self) -> Path:
        """The file of its result, which is either whole or absent."""
        return self.path(".nc")

    @property
    def failure(self) -> Path:
        """The file that says, in its first line, why there is no result."""
        return self.path(".failed")


@runtime_checkable
class Program(Protocol):
    """A simulator that works in a folder beside the run's files, and so is given the whole run."""

    def simulate_run(self, run: Run) -> Any:
        """Return the run's result."""


@dataclass(frozen=True)
class Outcome:
    """What a worker reports of a run. With nothing set, the result is in its file.

    Attributes
    ----------
    failure
        Why there is no result.
    refusal
        Why the result cannot be put in a netCDF file.
    content
        The file, if the worker could not write it. After a refusal it is the result, pickled.
    disk_error
        Whether the worker tried to write the file, and failed.
    seconds
        How long it took, if it was made just now.
    """

    failure: str = ""
    refusal: str = ""
    content: bytes = b""
    disk_error: bool = False
    seconds: float | None = None

    @property
    def stops(self) -> bool:
        """Whether later runs are likely to be just as hard to keep."""
        return bool(self.refusal) or self.disk_error


def make(
    simulator: Simulator,
    run: Run,
    timed: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Outcome:
    """Make a run and store it, unless that has been done."""
    while True:
        with locked(run.path(".lock")) as free:
            if run.output.exists():
                return Outcome()
            if free:
                start, outcome = time.monotonic(), _make(simulator, run, timed)
                return replace(outcome, seconds=time.monotonic() - start)
        with timed():  # A cluster goes on with the runs of a call that was killed.
            _wait_for(run.path(".lock"))


def _wait_for(lock: Path) -> None:
    while True:
        with locked(lock) as free:
            if free:
                return
        time.sleep(0.2)


def _make(
    simulator: Simulator, run: Run, timed: Callable[[], AbstractContextManager[None]]
) -> Outcome:
    try:
        with timed():
            if isinstance(simulator, Program):
                result = simulator.simulate_run(run)
            else:
                result = simulator(
                    dict(run.point), **({SEED: run.seed} if _takes_seed(simulator) else {})
                )
            if hasattr(result, "__dask_graph__"):  # The work is still to be done.
                result = result.compute()
    except (Exception, SystemExit) as error:
        return Outcome(f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}")
    if is_nothing(result):
        return Outcome(f"the simulator returned {result}")
    try:
        content, refusal, path = as_netcdf(result), "", run.output
    except Exception as error:
        content, path = _pickled(result), run.path(".pickle")
        refusal = f"{type(error).__name__}: {error}"
    if not (run.directory / DESIGN).exists():  # This worker has a disk of its own.
        return Outcome(refusal=refusal, content=content)
    try:
        store(path, content)
    except OSError:
        return Outcome(refusal=refusal, content=content, disk_error=True)
    return Outcome(refusal=refusal, content=content if refusal else b"")


def _takes_seed(simulator: Simulator) -> bool:
    """Say whether the simulator has a second parameter ``seed``, which it does not fix itself."""
    with suppress(TypeError, ValueError):  # Compiled functions may have no signature.
        signature = inspect.signature(simulator, annotation_format=Format.STRING)
        others = list(signature.parameters.values())[1:]
        return any(p.name == SEED and (p.default is None or p.default is p.empty) for p in others)
    return False


def _pickled(result: Any) -> bytes:
    """Pickle `result`, with text in place of any part that cannot be."""
    with suppress(Exception):
        return cloudpickle.dumps(result)
    if isinstance(result, dict):
        return cloudpickle.dumps({k: cloudpickle.loads(_pickled(v)) for k, v in result.items()})
    if isinstance(result, tuple | list):
        return cloudpickle.dumps([cloudpickle.loads(_pickled(part)) for part in result])
    return cloudpickle.dumps(repr(result))


def store(path: Path, content: bytes) -> None:
    """Write one of a run's files. A result takes the place of an earlier failure."""
    write_atomically(path, content)
    if path.suffix != ".failed":
        path.with_suffix(".failed").unlink(missing_ok=True)


def set_aside(path: Path) -> None:
    """Rename a file or folder that is in the way to ``<name>.old1``, or the next number free."""
    number = 1
    while (aside := path.with_name(f"{path.name}.old{number}")).exists():
        number += 1
    path.rename(aside)
