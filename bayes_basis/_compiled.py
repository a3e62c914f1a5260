"""The decorator for compiled functions that call each other across files."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from numba import njit

_FILES = (
    "_lapack.py",
    "basis/theorem.py",
    "emulators/correlation.py",
    "emulators/kernel.py",
    "emulators/process.py",
    "emulators/tiles.py",
)
SOURCE_DIGEST = hashlib.sha256(
    b"".join((Path(__file__).parent / name).read_bytes() for name in _FILES)
).hexdigest()[:12]


def compiled[F: Callable[..., Any]](*fastmath: str) -> Callable[[F], F]:
    """Compile without the GIL, cached on disk, with the given LLVM fast-math flags.

    numba notices a change in a function's own file only, so after an upgrade a cached caller would
    keep an old copy of what it calls. Its cache files are named after the function, so the name
    carries a digest of every file involved.
    """

    def decorate(function: F) -> F:
        function.__qualname__ += f"_{SOURCE_DIGEST}"
        options = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": set(fastmath)}
        return cast(F, njit(**options)(function))

    return decorate
