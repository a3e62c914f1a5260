"""Reading one file for each run, and stacking the runs on their commonest grid."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
import xarray as xr

from bayes_basis._progress import progress
from bayes_basis.data.layout import Labelled
from bayes_basis.data.lazy import is_lazy, results, shared, task
from bayes_basis.io.netcdf import as_dataset, open_dataset
from bayes_basis.labels import conversion, positions_in, units_of
from bayes_basis.labels.roles import has_role

_FAR = 10  # interquartile ranges
_ONE_FILE = RLock()  # The netCDF library is not thread-safe, and Dask's workers have threads.


def read_runs(
    paths: Mapping[Hashable, Path],
    prepare: Callable[[xr.Dataset], Labelled],
    open_kwargs: Mapping[str, Any],
    *,
    lazy: bool = False,
) -> tuple[xr.Dataset, dict[Hashable, str]]:
    """Stack the runs that can be read, on their commonest grid. Say why the others cannot."""
    read = partial(_read_run, prepare, open_kwargs)
    if lazy:
        inspect = shared(partial(_attempt, partial(_outline, read)))
        outcomes = results([task(inspect, path) for path in paths.values()])
    else:
        outcomes = (_attempt(read, path) for path in paths.values())
    runs, failures, grids = {}, {}, {}
    outlines: dict[Hashable, xr.Dataset] = {}  # Runs on one grid share their coordinates.
    for label, outcome in zip(paths, progress(outcomes, "Reading runs", len(paths)), strict=True):
        if isinstance(outcome, str):
            failures[label] = outcome
            continue
        grids[label] = _grid(outcome)
        kind = grids[label], *outcome.dtypes.values()
        runs[label] = outlines.setdefault(kind, outcome) if lazy else outcome
    if not runs:
        raise ValueError(
            f"None of the {len(paths)} runs can be read. The first: "
            f"{next(iter(failures.values()), 'the design is empty')}"
        )
    if own := _own_labels(list(runs.values())):
        read = partial(_without, own, read)
        for name in own:
            failures |= _stopped_early(runs, name)
        runs = {k: run.drop_vars(own) for k, run in runs.items() if k not in failures}
        grids = {label: _grid(run) for label, run in runs.items()}
    counts = Counter(grids.values())
    # Among equally common grids the largest wins, since a run that stops early has a smaller one.
    reference = max(runs, key=lambda label: (counts[grids[label]], runs[label].nbytes))
    usual, n_read = runs[reference], len(runs)
    for label in [label for label in runs if grids[label] != grids[reference]]:
        try:
            conformed = _conform(runs[label], usual)
            runs[label] = _blank(conformed) if lazy else conformed
        except ValueError as error:
            failures[label] = reason = f"{paths[label]} is unlike run {reference}: {error}"
            del runs[label]
    if 2 * len(runs) < n_read:
        raise ValueError(
            f"Expected most runs on one grid, but only {len(runs)} of {n_read} are. {reason} Use "
            "`preprocess` to select, interpolate or drop what differs."
        )
    labels = list(runs)
    dtypes = {k: np.result_type(*{run[k].dtype for run in runs.values()}) for k in usual.data_vars}
    if lazy:
        stacks = _stack_lazily([paths[label] for label in labels], read, usual, dtypes)
    else:
        stacks = _stack(runs, usual, dtypes)
    arrays = {k: (("run", *usual[k].dims), stack, usual[k].attrs) for k, stack in stacks.items()}
    return xr.Dataset(arrays, usual.coords, usual.attrs).assign_coords(run=labels), failures


def _read_run(
    prepare: Callable[[xr.Dataset], Labelled], open_kwargs: Mapping[str, Any], path: Path
) -> xr.Dataset:
    with _ONE_FILE, open_dataset(path, open_kwargs) as dataset:
        run = as_dataset(prepare(dataset)).load()
    run = run.squeeze("run") if run.sizes.get("run") == 1 else run
    return run.drop_vars("run", errors="ignore")


def _attempt(read: Callable[[Path], xr.Dataset], path: Path) -> xr.Dataset | str:
    """Return the run, or why it cannot be read."""
    try:
        return read(path)
    except FileNotFoundError:
        return f"no file {path}"
    except (OSError, ValueError, TypeError, LookupError, RuntimeError) as error:
        return f"cannot read {path}: {error}"


def _outline(read: Callable[[Path], xr.Dataset], path: Path) -> xr.Dataset:
    return _blank(read(path))


def _blank(run: xr.Dataset) -> xr.Dataset:
    """Return the run's labels, over values that take no memory here or on their way."""
    import dask.array as da

    return run.copy(data={k: da.zeros(a.shape, dtype=a.dtype) for k, a in run.data_vars.items()})


def _own_labels(runs: list[xr.Dataset]) -> list[Hashable]:
    """Return the coordinates that describe a run, not its cells: no two runs agree on them.

    That is a seed, say, or the time that a run took to reach equilibrium.
    """
    own = []
    for name, coordinate in runs[0].coords.items():
        if name in runs[0].dims or has_role(coordinate, "longitude", "latitude", "X", "Y"):
            continue
        values = [run.variables[name] for run in runs if name in run.coords]
        if len(values) < 3 or _fingerprint(values[0]) in map(_fingerprint, values[1:3]):
            continue
        # Cells whose labels differ only in order are the same cells.
        if len({_fingerprint(value, ordered=False) for value in values}) == len(runs):
            own.append(name)
    return own


def _stopped_early(runs: Mapping[Hashable, xr.Dataset], name: Hashable) -> dict[Hashable, str]:
    """Where each run ends at a time of its own, find those that end far before the rest."""
    first = next(iter(runs.values()))[name]
    if first.ndim or first.dtype.kind in "US" or not has_role(first, "T"):
        return {}
    times = np.array([run[name].to_numpy()[()] for run in runs.values()])
    low, high = np.sort(times)[[len(times) // 4, 3 * len(times) // 4]]
    ends = zip(runs, times, strict=True)
    return {
        label: f"stopped at {name} = {time}, where most runs reach {low}"
        for label, time in ends
        if low - time > _FAR * (high - low)
    }


def _without(names: list[Hashable], read: Callable[[Path], xr.Dataset], path: Path) -> xr.Dataset:
    return read(path).drop_vars(names, errors="ignore")


def _fingerprint(coordinate: xr.Variable, ordered: bool = True) -> int:
    values = coordinate.values.ravel()
    if values.dtype.kind == "O":
        values = values.astype(str)
    return hash((values.dtype.str, (values if ordered else np.sort(values)).tobytes()))


def _grid(run: xr.Dataset) -> int:
    """Return a hash of a run's fields, shapes, units and coordinates."""
    variables = run.variables
    shapes = frozenset((k, v.dims, v.shape, units_of(v)) for k, v in variables.items())
    return hash((shapes, frozenset((k, _fingerprint(variables[k])) for k in run.coords)))


def _conform(run: xr.Dataset, usual: xr.Dataset) -> xr.Dataset:
    """Put a run on the usual labels, all of which it must have, and in the usual units."""
    arrays = {}
    for name, wanted in usual.data_vars.items():
        if name not in run.data_vars:
            raise ValueError(f"It has no {name!r}.")
        source = positions_in(run[name], wanted, f"its {name!r}")
        if lacking := np.count_nonzero(source < 0):
            raise ValueError(f"It lacks {lacking} of the {source.size} cells of {name!r}.")
        values = np.ravel(run[name])[source].reshape(wanted.shape)
        convert = conversion(run[name], wanted, f"its {name!r}")
        if not is_lazy(wanted.data):
            convert.check_offset(values, wanted, f"its {name!r}")
        arrays[name] = wanted.copy(data=convert(values))
    return xr.Dataset(arrays)


def _stack(runs: dict[Hashable, xr.Dataset], usual: xr.Dataset, dtypes: Mapping) -> dict:
    """Stack each field of `runs`, emptying the dict on the way so that each is held once."""
    stacks = {k: np.empty((len(runs), *usual[k].shape), dtype) for k, dtype in dtypes.items()}
    for i, label in enumerate(list(runs)):
        run = runs.pop(label)
        for name, stack in stacks.items():
            stack[i] = run.variables[name].values
    return stacks


def _stack_lazily(
    paths: list[Path], read: Callable[[Path], xr.Dataset], usual: xr.Dataset, dtypes: Mapping
) -> dict:
    """Return each field as a Dask array that reads a file for each run."""
    import dask.array as da

    reread = shared(partial(_reread, read, usual, dtypes))
    runs = [task(reread, path) for path in paths]
    return {
        name: da.concatenate([da.from_delayed(r[name], (1, *usual[name].shape), t) for r in runs])
        for name, t in dtypes.items()
    }


def _reread(
    read: Callable[[Path], xr.Dataset], usual: xr.Dataset, dtypes: Mapping, path: Path
) -> dict:
    run = read(path)
    run = run if _grid(run) == _grid(usual) else _conform(run, usual)
    return {name: run[name].values.astype(t, copy=False)[None] for name, t in dtypes.items()}
