"""Giving up runs that take far longer than the others, where the user has set no time limit.

The caller writes such a run's ``.failed`` file. The worker that watches over the run sees the file
appear and ends it, wherever that worker is, and takes the next run.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from bayes_basis.workflows.locks import locked
from bayes_basis.workflows.runs import Run, store

GIVEN_UP = "given up, as it took far longer than the other runs"
QUORUM = 0.75
"""The share of runs that must be in. With fewer, those still out may be slow for a good reason."""
PATIENCE = 5
"""Times the longest of the other runs. Even if run times are as uneven as an exponential
distribution, one of twenty runs outlasts the rest by this factor about once in 2,000 waves."""
LEAST_SECONDS = 60.0
"""A shorter wait costs nothing, and may be the machine's doing."""


class GivenUpError(Exception):
    """The caller no longer waits for this run."""


def watch_over(run: Run) -> Callable[[], None]:
    """Return a function that raises `GivenUpError` if the run has been given up since now."""
    before = _failed_at(run)

    def watch() -> None:
        if _failed_at(run) != before and is_given_up(run):
            raise GivenUpError

    return watch


def is_given_up(run: Run) -> bool:
    """Say whether the run was too slow, which does not mean that the simulator fails there."""
    with suppress(OSError):
        return run.failure.read_bytes() == GIVEN_UP.encode()
    return False


def _failed_at(run: Run) -> int | None:
    with suppress(OSError):
        return run.failure.stat().st_mtime_ns
    return None


class Patience:
    """Times the `runs` of one call, and gives up those that straggle.

    The times are kept in ``seconds.csv``, so that a later call also knows what is usual.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs, self._path = runs, runs[0].directory / "seconds.csv"
        self._seconds: dict[str, float] = {}
        self._started: dict[str, float] = {}
        self._abandoned: list[Run] = []
        self._looked = -math.inf
        with suppress(OSError):
            for line in self._path.read_text("utf-8").splitlines():
                name, _, seconds = line.partition(",")
                with suppress(ValueError):  # A kill may have cut the line short.
                    self._seconds[name] = max(float(seconds), self._seconds.get(name, 0))

    def record(self, run: Run, seconds: float) -> None:
        """Note how long the simulator took."""
        name = run.path().name
        self._seconds[name] = max(seconds, self._seconds.get(name, 0))
        with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
            file.write(f"{name},{seconds:.3f}\n")

    def give_up(self, n_left: int) -> bool:
        """Give up any stragglers, and say whether nothing else is left to wait for."""
        limit = max(LEAST_SECONDS, PATIENCE * max(self._seconds.values(), default=0))
        if (now := time.monotonic()) > self._looked + LEAST_SECONDS / 10:
            self._looked = now
            held = {run.path().name: run for run in self._runs if _is_held(run)}
            self._started = {name: self._started.get(name, now) for name in held}
            slow = [run for name, run in held.items() if now - self._started[name] > limit]
            slow = [run for run in slow if run not in self._abandoned]
            if slow and len(slow) + len(self._abandoned) <= self._allowance():
                self._abandoned += slow
                for run in slow:
                    store(run.failure, GIVEN_UP.encode())
        # A pool of threads cannot end its runs, so it never reports them.
        return n_left <= sum(map(_is_held, self._abandoned))

    def _allowance(self) -> float:
        """How many runs may be given up. One may be on the strength of earlier calls alone."""
        timed = sum(run.path().name in self._seconds and run.output.exists() for run in self._runs)
        each = QUORUM / (1 - QUORUM)
        return max(timed / each, len(self._seconds) >= each)


def _is_held(run: Run) -> bool:
    """Say whether a worker has started the run. One that waits in a queue is no straggler."""
    if not (lock := run.path(".lock")).exists():
        return False
    with locked(lock) as free:
        return not free
