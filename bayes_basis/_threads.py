"""Threads for compiled code that releases the GIL."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import current_thread, main_thread

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

_LARGE = 500
_withheld: list[int] = []  # the number of threads that BLAS had, while it is kept to one


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """As many threads as BLAS may use, so one setting limits both.

    Off the main thread something else (chains, Dask) already runs in parallel, so it is one.
    """
    if current_thread() is not main_thread():
        return 1
    if _withheld:
        return _withheld[0]
    return min((pool["num_threads"] for pool in _blas().info()), default=os.cpu_count() or 1)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS to one thread, and leave the cores to threads of our own."""
    if (count := thread_count()) == 1 or _withheld:
        yield
        return
    _withheld.append(count)
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _withheld.clear()


def small_matrices(size: int) -> AbstractContextManager[None]:
    """`single_threaded_blas`, unless matrices of this size gain from its threads.

    NumPy and SciPy each have a BLAS, whose idle threads spin. Alternating between the two then
    makes a small factorisation ten times as slow.
    """
    return single_threaded_blas() if size < _LARGE else nullcontext()


def stream_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Apply `function` to each item, sharing the cores between items instead of inside BLAS."""
    workers = min(thread_count(), len(items)) if len(items) > 1 else 1
    if workers < 2:
        yield from map(function, items)
        return
    with single_threaded_blas(), ThreadPoolExecutor(workers) as pool:
        yield from pool.map(function, items)


def map_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`stream_threads`, all at once."""
    return list(stream_threads(function, items))
