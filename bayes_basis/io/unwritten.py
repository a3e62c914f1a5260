"""Runs that never reached their Zarr store, which then reads as its fill value, such as zero.

Zarr also leaves out any chunk that holds only that value, so one gap alone proves nothing. A run
counts as unwritten if it has nothing else, or if it lacks a chunk where most runs are alike.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

type Chunks = frozenset[tuple[str, tuple[int, ...]]]
"""The field and position of each chunk that holds something."""


def filled_chunks(
    path: Path, fields: xr.Dataset, run_dim: Hashable = None, group: str | None = None
) -> list[Chunks]:
    """Return the filled chunks of each run, or nothing if every gap already reads as NaN."""
    import zarr

    store = zarr.open_group(path, mode="r", path=group)
    arrays: dict[str, Any] = {
        str(name): store[str(name)]
        for name, field in fields.data_vars.items()
        if run_dim is None or run_dim in field.dims
    }
    runs: list[set[Any]] = [set() for _ in range(fields.sizes.get(run_dim, 1))]
    hidden = {k: array for k, array in arrays.items() if _hides_gaps(array, fields[k])}
    for name, array in hidden.items():
        axis = None if run_dim is None else fields[name].dims.index(run_dim)
        for position, values in _chunks(array):
            filled = values != (array.fill_value or 0)
            by_run = filled[None] if axis is None else np.moveaxis(filled, axis, 0)
            first = 0 if axis is None else position[axis] * array.chunks[axis]
            place = tuple(k for dim, k in enumerate(position) if dim != axis)
            found = by_run.reshape(len(by_run), -1).any(axis=1)
            # One number may well be zero, so a run's single number goes by its whole chunk.
            for run in np.flatnonzero(found if place else found | found.any()):
                runs[first + run].add((name, place))
    if len(hidden) < len(arrays):  # Another field will show if a run has nothing at all.
        runs = [run | {("", ())} for run in runs]
    return [frozenset(run) for run in runs] if hidden else []


def unwritten(runs: Mapping[Hashable, Chunks]) -> dict[Hashable, str]:
    """Say why each run that seems not to have been written in full is set aside."""
    counts = Counter(frozenset(k for k in chunks if k[1]) for chunks in runs.values() if chunks)
    usual = next((chunks for chunks, n in counts.items() if 2 * n > counts.total()), frozenset())
    return {
        label: "a chunk of it was never written, or holds only Zarr's fill value. If such values "
        "are real, open the store with xarray and pass it to Ensemble"
        for label, chunks in runs.items()
        if usual - chunks or not chunks
    }


def _hides_gaps(array: Any, field: xr.DataArray) -> bool:
    fill = array.fill_value or 0
    masked = [field.encoding.get(key) for key in ("_FillValue", "missing_value")]
    return not np.isnan(fill) and not any(np.any(fill == value) for value in masked)


def _chunks(array: Any) -> Iterable[tuple[tuple[int, ...], Any]]:
    counts = [-(-size // step) for size, step in zip(array.shape, array.chunks, strict=True)]
    for position in np.ndindex(*counts):
        parts = (slice(k * n, (k + 1) * n) for k, n in zip(position, array.chunks, strict=True))
        yield position, np.asarray(array[tuple(parts)])
