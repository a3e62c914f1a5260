"""The decorator for compiled functions, and where their machine code is kept.

numba notices a change in a function's own file only, so after an upgrade a cached caller would keep
an old copy of what it calls. Each module therefore has a cache directory of its own, named after a
digest of everything that its functions can use.
"""

import hashlib
import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from numbers import Number
from pathlib import Path
from typing import Any, cast

import numba
from platformdirs import user_cache_dir


def compiled[F: Callable[..., Any]](*fastmath: str) -> Callable[[F], F]:
    """Compile without the GIL, cached on disk, with the given LLVM fast-math flags."""

    def decorate(function: F) -> F:
        options = {"nogil": True, "error_model": "numpy", "fastmath": set(fastmath)}
        with caching(function.__module__) as possible:
            return cast(F, numba.njit(cache=possible, **options)(function))

    return decorate


@contextmanager
def caching(module: str) -> Iterator[bool]:
    """Send the functions decorated meanwhile to `module`'s directory. Yield whether there is one.

    numba reads its setting ``CACHE_DIR`` as a function is decorated and not later, so other code is
    cached as its owner chose. Where nothing can be written, each process compiles afresh.
    """
    chosen = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = directory = _directory(module, chosen)
    try:
        yield bool(directory)
    finally:
        numba.config.CACHE_DIR = chosen


@cache
def source_digest(module: str) -> str:
    """Digest a module with the numbers, and in turn the compiled code, that it imports."""
    namespace, package = vars(sys.modules[module]), module.partition(".")[0]
    digest = hashlib.sha256(namespace["__loader__"].get_data(namespace["__file__"]))
    for name, value in sorted(namespace.items()):
        if isinstance(value, Number):  # numba builds these into the machine code.
            digest.update(f"{name}={value!r}".encode())
        elif (home := _home(value)) != module and home.startswith(f"{package}."):
            digest.update(source_digest(home).encode())
    return digest.hexdigest()[:12]


def _home(value: object) -> str:
    """Name the module that `value` is, or that defines it if it is compiled."""
    if inspect.ismodule(value):
        return "" if hasattr(value, "__path__") else value.__name__
    return value.__module__ if type(value).__module__.startswith("numba.") else ""


@cache
def _directory(module: str, chosen: str) -> str:
    """Try numba's own places in its own order. A shared /tmp is not one: a cache holds code."""
    beside = Path(inspect.getfile(sys.modules[module])).parent / "__pycache__"
    places = [chosen and os.path.abspath(chosen), str(beside), _users_cache()]
    for base in filter(os.path.isabs, places):
        directory = Path(base, f"numba-{source_digest(module)}")
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return str(directory)
    return ""


def _users_cache() -> str:
    with suppress(RuntimeError):  # A user in a container may have no home at all.
        return user_cache_dir("bayes-basis", appauthor=False)
    return ""
