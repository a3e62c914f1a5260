"""Locks that the system lifts when their holder dies, so that none is ever left to clear."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_holders: dict[tuple[int, Path], object] = {}  # The system's locks do not tell threads apart.


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Hold the lock file `path`. Yield False, at once, if another process or thread holds it.

    Where no lock can be had, as on a read-only disk, work goes on without one.
    """
    key, claim = (os.getpid(), path), object()
    if _holders.setdefault(key, claim) is not claim:
        yield False
        return
    with ExitStack() as stack:
        stack.callback(_holders.pop, key)
        free = True
        with suppress(OSError):
            free = _acquire(path, stack)
        yield free


def _acquire(path: Path, stack: ExitStack) -> bool:
    while True:
        file = stack.enter_context(path.open("ab"))
        try:
            _lock(file.fileno())
        except OSError as error:
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        with suppress(FileNotFoundError):  # The last holder may have removed what was opened.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                stack.callback(_remove, path)
                return True


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        # Unlike `flock`, this is not passed on to the forked workers of a process pool.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
