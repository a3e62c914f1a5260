"""Walking over a stack of runs, whether NumPy holds it or Dask computes it.

Dask is optional, so it is imported only once something lazy turns up.
"""

import math
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from bayes_basis._batches import batches, slices
from bayes_basis._threads import map_threads, single_threaded_blas, stream_threads
from bayes_basis._types import Floats

_BLOCK = 2**20
"""The numbers in a block of work (8 MB), unless one run is longer."""

_IN_CACHE = 4
"""Blocks in memory are this many times smaller, as no scheduler has to carry them."""


def is_lazy(array: Any) -> bool:
    """Say whether `array` is a Dask array."""
    return hasattr(array, "__dask_graph__") and array.__dask_graph__() is not None


def require_dask(option: str) -> None:
    """Refuse an `option` that needs the extra, if that is not installed."""
    if not find_spec("dask") or not find_spec("distributed"):
        raise ImportError(f"`{option}` needs Dask. Run pip install 'bayes-basis[dask]'.")


def shared(value: Any) -> Any:
    """Wrap `value` so that it goes to each worker once, however many tasks use it."""
    import dask

    return dask.delayed(value, name=f"shared-{uuid.uuid4().hex}", traverse=False)


def task(function: Any, *arguments: Any) -> Any:
    """Return a delayed call of a `shared` function."""
    import dask

    return dask.delayed(_call, pure=False)(function, *arguments)


def results(tasks: Sequence[Any], client: Any = None) -> Iterator[Any]:
    """Compute `tasks` on `client`, or the current one, or else in this process's threads.

    Results are fetched one at a time, so that no worker has to hold them all in memory.
    """
    import dask

    client = client or _current_client()
    with single_threaded_blas():
        if client is None:
            yield from dask.compute(*tasks)
            return
        # Unlike scattered data, what the graph holds outlives the death of any worker.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = deque(client.compute(list(tasks), optimize_graph=False))
        while futures:
            yield futures.popleft().result()


def fetch(array: Any) -> Any:
    """Return `array` in memory.

    Here, as everywhere in this module, tasks are left unfused: a scheduler that still remembers a
    task from the last pass can fail if it arrives again fused in another way.
    """
    return array.compute(optimize_graph=False) if is_lazy(array) else array


def map_runs[R](function: Callable[[Any], R], runs: Any) -> list[R]:
    """Return `function` of each run, where that result is small."""
    if not is_lazy(runs):
        blocks = batches(len(runs), runs[0].size, _BLOCK)
        found = map_threads(lambda block: [function(run) for run in runs[block]], blocks)
        return [result for block in found for result in block]
    each = shared(partial(map_runs, function))
    tasks = [task(each, block) for _, block in _run_blocks(runs)]
    return [result for block in results(tasks) for result in block]


def convert_runs(
    function: Callable[[Any, slice], Floats], runs: Any, shape: tuple[int, ...]
) -> Any:
    """Return a Dask array of `function(batch, positions)`, which gives each run that `shape`."""
    import dask.array as da

    each, meta = shared(function), np.empty((0,) * (1 + len(shape)))
    return da.concatenate(
        [
            da.from_delayed(task(each, block, part), (part.stop - part.start, *shape), meta=meta)
            for part, block in _run_blocks(runs)
        ]
    )


def map_cells[R](function: Callable[..., R], matrix: Any, *others: Any) -> Iterator[R]:
    """Yield `function` of each block of columns of `matrix`, and the same columns of `others`."""
    step = max(_BLOCK // len(matrix) // (1 if is_lazy(matrix) else _IN_CACHE), 2 * len(matrix))
    parts, arrays = slices(matrix.shape[1], step), (matrix, *others)
    if not is_lazy(matrix):
        return stream_threads(lambda part: function(*(each[..., part] for each in arrays)), parts)
    import dask

    # The peer-to-peer method passes the pieces through the workers' disks, in constant memory.
    method = "p2p" if _current_client() and matrix.numblocks[0] > 1 and len(parts) > 1 else "tasks"
    with dask.config.set({"array.chunk-size": 8 * _BLOCK}):  # It first joins chunks to this size.
        blocks = matrix.rechunk((-1, step), method=method).to_delayed(optimize_graph=False).ravel()
    each = shared(function)
    return results(
        [
            task(each, block, *(array[..., part] for array in others))
            for block, part in zip(blocks, parts, strict=True)
        ]
    )


def run_batches(runs: Any) -> Iterator[tuple[slice, Any]]:
    """Yield the positions and values of a few runs at a time of a Dask array."""
    for part, block in _run_blocks(runs):
        yield part, next(results([block]))


def _run_blocks(runs: Any) -> Iterator[tuple[slice, Any]]:
    """Yield the positions and delayed values of blocks of whole runs."""
    step = max(1, _BLOCK // math.prod(runs.shape[1:]))
    if math.prod(runs.numblocks[1:]) > 1 or max(runs.chunks[0]) > step:
        runs = runs.rechunk((step, *runs.shape[1:]))
    ends = np.cumsum([0, *runs.chunks[0]]).tolist()
    return zip(
        map(slice, ends[:-1], ends[1:], strict=True),
        runs.to_delayed(optimize_graph=False).ravel(),
        strict=True,
    )


def _current_client() -> Any:
    if not find_spec("distributed"):
        return None
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
