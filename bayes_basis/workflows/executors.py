"""Handing runs to an executor, whose workers watch over them and never run the simulator.

Each worker passes its run to a `Child`, which it keeps for the next run. So a time limit, a crash
or a held GIL is met in one way on every executor. The exception is an executor that works in the
caller's own process, such as a pool of threads: it is chosen in order to share memory, and calls
the simulator itself unless there is a time limit or a program to watch.
"""

import threading
import uuid
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
import loky

from bayes_basis._messages import check_count
from bayes_basis.workflows.processes import Child, DiedError, check_timeout
from bayes_basis.workflows.runs import Outcome, Program, Run, Simulator, make
from bayes_basis.workflows.stragglers import GIVEN_UP, GivenUpError, watch_over

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_IDLE_SECONDS = 10
"""A worker elsewhere is not told that the last run is done, so it ends a child this long idle."""
_DIED = "its process died twice"


@dataclass(frozen=True)
class Workers:
    """Where runs are made, and how long each may take: see `run_simulator`."""

    executor: Any = None
    n_workers: int | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise TypeError(
                "Expected `executor` to be a concurrent.futures.Executor or a distributed.Client, "
                f"got {type(self.executor).__name__}. For a Dask cluster, pass Client(cluster)."
            )
        if self.n_workers is not None:
            if self.executor is not None:
                raise ValueError("Expected either an executor or n_workers, got both.")
            check_count("n_workers", self.n_workers)
        check_timeout(self.timeout)

    def outcomes(
        self,
        simulator: Simulator,
        runs: Sequence[Run],
        stop: threading.Event,
        give_up: Callable[[int], bool] | None = None,
    ) -> Generator[tuple[Run, Outcome]]:
        """Make `runs`, and yield each as it ends. One whose process dies is tried once more.

        Once `stop` is set no more runs start, but those under way are waited for. `give_up` is
        asked every second, with the number of runs left, whether to wait no longer. Then, as on an
        error, this process's children are ended; runs elsewhere go on and write their own files.
        """
        task, executor = _Task(simulator, self.timeout), self.executor
        children = _children[task.token] = _Children()
        with ExitStack() as stack:
            if executor is None or self.timeout is not None or isinstance(simulator, Program):
                task.isolate()
            if executor is None:
                n_workers = min(self.n_workers or loky.cpu_count(), len(runs))
                n_threads = max(1, loky.cpu_count() // n_workers)
                task.environment = dict.fromkeys(_THREAD_VARIABLES, str(n_threads))
                executor = stack.enter_context(ThreadPoolExecutor(n_workers))
            elif hasattr(executor, "get_executor"):
                from distributed import Event

                task.isolate()
                task.stop = Event(f"stop-{task.token}", executor)
                executor = executor.get_executor(pure=False)
            stack.callback(children.close)
            yield from _gather(task, runs, executor, stop, give_up)


@dataclass
class _Children:
    """The children that one process keeps for one call of `outcomes`."""

    idle: dict[Child, threading.Timer] = field(default_factory=dict)
    busy: set[Child] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)
    stopped: bool = False
    closed: bool = False

    def call(self, start: Callable[[], Child], run: Run, timeout: float | None) -> Outcome | None:
        with self.lock:
            if self.closed:
                return None
            if self.idle:
                child, timer = self.idle.popitem()
                timer.cancel()
            else:
                child = start()
            self.busy.add(child)
        outcome = None
        try:
            outcome = child.call(run, timeout, watch_over(run))
        finally:
            with self.lock:
                self.busy.remove(child)
                if keep := outcome is not None and not self.closed:
                    self.idle[child] = timer = threading.Timer(_IDLE_SECONDS, self._retire, [child])
                    timer.daemon = True
                    timer.start()
            if not keep:
                child.close()
        return outcome

    def _retire(self, child: Child) -> None:
        with self.lock:
            retired = self.idle.pop(child, None)
        if retired:
            child.close()

    def close(self) -> None:
        with self.lock:
            self.closed = True
            idle, self.idle = self.idle, {}
            for child in (*idle, *self.busy):
                child.interrupt()
        for child, timer in idle.items():
            timer.cancel()
            child.close()


_children: dict[str, _Children] = {}


class _Task:
    """What a worker does with a run. It returns None for one that it did not start."""

    def __init__(self, simulator: Simulator, timeout: float | None) -> None:
        self.token, self.timeout = uuid.uuid4().hex, timeout
        self.direct: Callable[[Run], Outcome] | None = partial(make, simulator)
        self.pickled = b""
        self.environment: Mapping[str, str] = {}
        self.stop: Any = None  # an event that all the workers see, if the executor has such things

    def isolate(self) -> None:
        """Have even this process pass its runs to children."""
        self.pickled, self.direct = self.__getstate__()["pickled"], None

    def __getstate__(self) -> dict[str, Any]:
        try:
            self.pickled = self.pickled or cloudpickle.dumps(self.direct)
        except Exception as error:
            raise TypeError(
                f"The simulator cannot be sent to another process: {error}. Have it open its own "
                "files and connections, or pass a ThreadPoolExecutor as `executor` and no timeout."
            ) from error
        return {**vars(self), "direct": None}

    def __call__(self, run: Run) -> Outcome | None:
        children = _children.setdefault(self.token, _Children())
        if children.stopped or (self.stop is not None and self.stop.is_set()):
            return None
        start = partial(Child, self.pickled, self.environment)
        try:
            outcome = self.direct(run) if self.direct else children.call(start, run, self.timeout)
        except TimeoutError:
            return Outcome(f"timed out after {self.timeout:g} s")
        except GivenUpError:
            return Outcome(GIVEN_UP)
        except DiedError as error:
            return Outcome(f"{_DIED}: it {error}")
        if outcome and outcome.stops:
            children.stopped = True
        return outcome


def _gather(
    task: _Task,
    runs: Sequence[Run],
    executor: Any,
    stop: threading.Event,
    give_up: Callable[[int], bool] | None,
) -> Generator[tuple[Run, Outcome]]:
    """Yield the outcomes. If the executor fails, first yield every one that it did deliver."""
    pending: dict[Future, tuple[Run, bool]] = {}
    ended: SimpleQueue[Future] = SimpleQueue()
    problem: BaseException | None = None
    stopped = False

    def submit(run: Run, *, last_try: bool) -> None:
        future = executor.submit(task, run)
        pending[future] = run, last_try
        future.add_done_callback(ended.put)

    try:
        for run in runs:
            submit(run, last_try=False)
        while pending and not (give_up and ended.empty() and give_up(len(pending))):
            try:
                future = ended.get(timeout=1)
            except Empty:
                continue
            run, last_try = pending.pop(future)
            if future.cancelled():
                problem = problem or (None if stopped else BrokenExecutor("A run was cancelled."))
            elif type(error := future.exception()).__name__ == "KilledWorker":  # Dask has retried.
                yield run, Outcome(f"every worker that took it died\n\n{error}")
            elif error:
                problem = problem or error
            elif (outcome := future.result()) is None:
                pass
            elif last_try or not outcome.failure.startswith(_DIED):
                yield run, outcome
            elif not (stopped or problem):
                submit(run, last_try=True)
            if stop.is_set() and not stopped:
                stopped = True
                if task.stop is not None:  # Dask would also cancel the runs that are under way.
                    task.stop.set()
                else:
                    for future in pending:
                        future.cancel()
    finally:
        for future in pending:
            future.cancel()
    if problem:
        problem.add_note("Finished runs are stored. Call again to make the rest.")
        raise problem
