"""A child process that can crash, hang or hold the GIL without harming the one that started it.

A `Child` leads a session of its own, so whatever it starts can be found and ended. Beside it runs
a guard, which waits for a pipe from the parent to close and then ends them all. The system closes
that pipe however the parent dies, so there are no signal handlers to install.

`multiprocessing` would not do: it imports the caller's script, and Dask's workers may not use it.
"""

import json
import math
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import connection
from numbers import Real
from typing import Any

import psutil

_GRACE_SECONDS = 5
"""How long a process has to end, once asked, before it is killed."""
_POLL_SECONDS = 0.2
_WATCH_SECONDS = 3
"""Seldom enough that a thousand workers do not burden a shared file system."""
_BOOTSTRAP = (
    "import sys; entry, number, path = sys.argv[1:]; del sys.argv[1:]; "
    "import json; sys.path[:] = json.loads(path); "
    f"import {__name__} as module; getattr(module, entry)(int(number))"
)


class DiedError(Exception):
    """The child ended before it answered."""


class Child:
    """A process that calls ``function(argument, timed)`` for each argument that it is sent.

    `function` comes pickled, and is loaded anew for each call, so that no call sees what another
    did to it. A time limit applies only within ``with timed():``, and so not to imports.
    """

    def __init__(self, function: bytes, environment: Mapping[str, str]) -> None:
        self._connection, theirs = connection.Pipe()
        with theirs:
            end = theirs.fileno()
            self._process = _start(
                "_serve",
                end,
                stdin=subprocess.DEVNULL,
                env={**environment, **os.environ},
                **_inheriting(end),
            )
        self._guard = _start("_guard", self._process.pid, stdin=subprocess.PIPE)
        self._unsent: bytes | None = function

    def call(self, argument: Any, timeout: float | None, watch: Callable[[], None]) -> Any:
        """Return the function's result. After any error the child is of no more use.

        `watch` is called every few seconds, and may raise an error to end the wait.
        """
        try:
            self._connection.send((self._unsent, argument))
            self._unsent, deadline = None, math.inf
            while True:
                kind, value = self._receive(deadline, watch)
                if kind == "result":
                    return value
                if kind == "error":
                    raise RuntimeError(f"A worker process could not make the run.\n\n{value}")
                deadline = time.monotonic() + (timeout or math.inf) if kind == "start" else math.inf
        except EOFError, ConnectionError:
            self.close()
            raise DiedError(ending(self._process.returncode)) from None

    def _receive(self, deadline: float, watch: Callable[[], None]) -> tuple[str, Any]:
        watched = time.monotonic()
        while not self._connection.poll(_POLL_SECONDS):
            # The pipe outlives a child that has forked.
            if self._process.poll() is not None and not self._connection.poll():
                raise EOFError
            if time.monotonic() > deadline:
                raise TimeoutError
            if time.monotonic() > watched + _WATCH_SECONDS:
                watch()
                watched = time.monotonic()
        return self._connection.recv()

    def interrupt(self) -> None:
        """Have the child and all that it started ended, without waiting. Any thread may do so."""
        if self._guard.stdin:
            self._guard.stdin.close()

    def close(self) -> None:
        """End the child and all that it started."""
        self._connection.close()
        self.interrupt()
        self._guard.wait()
        self._process.kill()  # in case the guard itself was killed
        self._process.wait()


def check_timeout(timeout: object) -> None:
    """Refuse a time limit that is neither None nor a positive number."""
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) > 0):
        raise ValueError(f"Expected `timeout` as a positive number of seconds, got {timeout!r}.")


def ending(code: int) -> str:
    """Say how a process ended, from its return code."""
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"exited with status {code}"


def end_family(pid: int) -> None:
    """End a process, its descendants and the rest of the session that it leads."""
    deadline = time.monotonic() + _GRACE_SECONDS
    asked: list[psutil.Process] = []
    while family := [p for p in dict.fromkeys([*asked, *_family(pid)]) if _is_running(p)]:
        late = time.monotonic() - deadline
        for process in family:
            with suppress(psutil.Error):
                if late > 0:
                    process.kill()
                elif process not in asked:
                    asked.append(process)
                    process.terminate()
        if late > _GRACE_SECONDS:  # Not even a kill ends a process that waits for a dead disk.
            return
        time.sleep(0.02)


def _family(pid: int) -> list[psutil.Process]:
    """List the leader first: once ended, it cannot take the others' ending for their failure."""
    members = [pid]
    if sys.platform != "win32":
        for other in psutil.pids():
            with suppress(OSError):
                if other not in (0, pid) and os.getsid(other) == pid:
                    members.append(other)
    family = []
    for member in members:
        with suppress(psutil.Error):
            process = psutil.Process(member)
            family += [process, *process.children(recursive=True)]
    return family


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _start(entry: str, number: int, **options: Any) -> subprocess.Popen:
    path = json.dumps([str(folder) for folder in sys.path])
    arguments = [sys.executable, "-P", "-c", _BOOTSTRAP, entry, str(number), path]
    return subprocess.Popen(arguments, start_new_session=True, **options)


def _inheriting(end: int) -> dict[str, Any]:
    if sys.platform == "win32":
        os.set_handle_inheritable(end, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [end]})}
    return {"pass_fds": [end]}


def _guard(pid: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # A scheduler sends these to every process.
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.read()
    end_family(pid)


def _serve(end: int) -> None:
    if sys.platform == "win32":
        parent = connection.PipeConnection(end)
    else:
        os.set_inheritable(end, False)
        parent = connection.Connection(end)
    function = b""
    with suppress(EOFError, ConnectionError):
        while True:
            sent, argument = parent.recv()
            function = sent or function
            try:
                answer = "result", pickle.loads(function)(argument, partial(_timed, parent))
            except Exception:
                answer = "error", traceback.format_exc()
            parent.send(answer)


@contextmanager
def _timed(parent: Any) -> Iterator[None]:
    if signal.getsignal(signal.SIGTERM) is _carry_on:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent.send(("start", None))
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, _carry_on)
        with suppress(OSError):
            sys.stdout.flush()
        with suppress(ConnectionError):
            parent.send(("stop", None))


def _carry_on(*_: Any) -> None:
    """Use the time of grace to store finished work. The child ends when its pipe closes."""
