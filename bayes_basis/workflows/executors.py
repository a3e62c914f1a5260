"""Two ways to map a task over jobs, yielding results as they finish.

Once `stop` is set, neither starts another job, but both wait for those under way.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from threading import Event

import loky

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_IDLE_SECONDS = 10
"""After this long without work a process ends, so that a killed driver leaves none behind."""


def on_executor[J, R](
    task: Callable[[J], R], jobs: Sequence[J], stop: Event, executor: Executor
) -> Generator[R]:
    """Use the caller's executor. If it fails, first yield every result that it did deliver."""
    pending: set[Future[R]] = set()
    problem = None
    try:
        for job in jobs:
            pending.add(executor.submit(task, job))
        while pending:
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            for future in done:
                if future.cancelled() or future.exception():
                    problem = problem or _problem(future)
                else:
                    yield future.result()
            if stop.is_set():
                pending = {future for future in pending if not future.cancel()}
    finally:
        for future in pending:
            future.cancel()
    if problem:
        problem.add_note("Finished runs are stored. Call again to make the rest.")
        raise problem


def _problem(future: Future) -> BaseException | None:
    return BrokenExecutor("A run was cancelled.") if future.cancelled() else future.exception()


def on_processes[J, R](
    task: Callable[[J], R],
    jobs: Sequence[J],
    stop: Event,
    n_workers: int,
    crashed: Callable[[J, BaseException], R],
) -> Generator[R]:
    """Use local processes. A job whose process dies is tried once more, then given to `crashed`.

    Each process is a pool of its own, because a death takes down the whole of a pool. Loky's
    processes never import the caller's script, which therefore needs no ``__main__`` guard.
    """
    n_threads = max(1, loky.cpu_count() // max(1, min(n_workers, len(jobs))))
    env = {name: os.environ.get(name, str(n_threads)) for name in _THREAD_VARIABLES}
    queue = deque((job, False) for job in jobs)
    running: dict[Future[R], tuple[J, bool, loky.ProcessPoolExecutor]] = {}
    idle: list[loky.ProcessPoolExecutor] = []
    try:
        while running or (queue and not stop.is_set()):
            while queue and len(running) < n_workers and not stop.is_set():
                pool = (
                    idle.pop()
                    if idle
                    else loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, env=env)
                )
                job, retried = queue.popleft()
                running[pool.submit(task, job)] = job, retried, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, retried, pool = running.pop(future)
                if not isinstance(error := future.exception(), BrokenExecutor):
                    idle.append(pool)
                    yield future.result()
                elif retried:
                    yield crashed(job, error)
                else:
                    queue.append((job, True))
    finally:
        for pool in idle:
            pool.shutdown()
        for _, _, pool in running.values():
            pool.shutdown(kill_workers=True)
