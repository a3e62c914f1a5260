"""One line that says what is going on, which appears only once work turns out to be long.

Terminals and notebooks show it in place. A log gets a new line every few seconds. A thread keeps
it up to date, so that one long factorisation is no silence. ``TQDM_DISABLE=1`` turns it off.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event, Thread
from time import monotonic

from tqdm.auto import tqdm

QUIET_SECONDS = 2.0  # before anything is shown in a terminal or a notebook
LOG_SECONDS = 7.0  # between the lines of a log, which leaves room under ten on a busy machine
_LOG_SHARE = 0.01  # or this share of the time so far, so that a week's log has under 1,000 lines
_TICK = 0.5


@dataclass(eq=False)
class _Task:
    description: str
    total: int | None
    done: int = 0
    start: float = field(default_factory=monotonic)

    def __str__(self) -> str:
        if not self.total or self.total == 1:
            return self.description + (f", step {self.done + 1}" if self.done else "")
        text = f"{self.description} {self.done:,}/{self.total:,}"
        if not self.done:
            return text
        left = (monotonic() - self.start) * (self.total / self.done - 1)
        return f"{text} ({tqdm.format_interval(left)} left)"


_tasks: list[_Task] = []  # those under way, the outermost first


@contextmanager
def activity(description: str, total: int | None = None) -> Iterator[_Task]:
    """Name the work in a block or, as a decorator, in a function."""
    task, ended, reporter = _Task(description, total), Event(), None
    _tasks.append(task)
    if (outermost := _tasks[0] is task) and not os.environ.get("TQDM_DISABLE"):
        (reporter := Thread(target=_report, args=(task.start, ended), daemon=True)).start()
    try:
        yield task
    finally:
        if outermost:
            _tasks.clear()  # a loop that raised an error may not have been closed yet
        elif task in _tasks:
            _tasks.remove(task)
        if reporter:
            ended.set()
            reporter.join(_TICK)


def progress[T](
    items: Iterable[T], description: str, total: int | None = None, *, show: bool = True
) -> Iterator[T]:
    """Iterate over `items`, and count them in the line."""
    if not show:
        yield from items
        return
    with activity(description, len(items) if isinstance(items, Sized) else total) as task:
        for item in items:
            yield item
            task.done += 1


def _report(start: float, ended: Event) -> None:
    if ended.wait(QUIET_SECONDS):
        return
    logged = 0.0
    with tqdm(bar_format="{desc}", leave=False, disable=None) as bar:
        while not ended.is_set():
            elapsed = monotonic() - start
            line = f"[{tqdm.format_interval(elapsed)}] {' > '.join(map(str, _tasks.copy()))}"
            if not bar.disable:
                bar.set_description_str(line)
            elif sys.stderr and elapsed - logged >= max(LOG_SECONDS, _LOG_SHARE * elapsed):
                sys.stderr.write(f"bayes_basis {line}\n")
                sys.stderr.flush()
                logged = elapsed
            ended.wait(_TICK)
