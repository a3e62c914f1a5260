"""Running a simulator over a design, so that no finished run is ever lost or redone."""

import inspect
import io
import tempfile
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import loky
import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._messages import listing
from bayes_basis._progress import progress
from bayes_basis.data.ensemble import Ensemble
from bayes_basis.data.lazy import require_dask
from bayes_basis.data.runs import check_unique, labelled_design
from bayes_basis.io.files import assemble
from bayes_basis.io.netcdf import as_dataset
from bayes_basis.io.stacking import read_runs
from bayes_basis.io.tables import PathLike, write_atomically, write_design
from bayes_basis.parameters.designs import check_run_count
from bayes_basis.parameters.space import ParameterSpace, as_names, read_columns
from bayes_basis.workflows.executors import on_executor, on_processes

if TYPE_CHECKING:
    from distributed import Client

type Simulator = Callable[[dict[str, Any]], Any]
type Unwritten = dict[Path, bytes]

_DESIGN = "design.csv"


class _Job(NamedTuple):
    """One run: its row of the design, and the file of its output or of its failure."""

    point: dict[str, Any]
    output: Path
    failure: Path


def run_simulator(
    simulator: Simulator,
    design: pd.DataFrame,
    directory: PathLike,
    priors: Mapping[str, Any],
    *,
    executor: "Executor | Client | None" = None,
    n_workers: int | None = None,
    retry_failed: bool = False,
    chunks: Any = None,
    **options: Any,
) -> Ensemble:
    """Run `simulator` on each row of `design` that `directory` does not hold yet.

    Each result is written as it arrives, so after any interruption the same call resumes.

    Parameters
    ----------
    simulator
        Takes a dict of one row of the design. Returns a DataArray, a Dataset, an array, or a dict
        of them by field. An exception marks the run as failed, and the rest go on.
    directory
        Receives ``design.csv``, and ``run_<label>.nc`` or ``run_<label>.failed`` for each run.
    priors
        As for `Ensemble`.
    executor
        Any `concurrent.futures.Executor` or a `distributed.Client`, which is left open. By default,
        each of `n_workers` local processes (one a core) takes a run at a time, and a crash costs
        only that run.
    retry_failed
        Try the runs that failed before again. They always are if no run has succeeded.
    chunks
        Anything but None leaves the outputs in their files, as for `open_ensemble`.
    **options
        Passed to `Ensemble`.
    """
    if not callable(simulator):
        raise TypeError(f"Expected the simulator as a function, got {type(simulator).__name__}.")
    if n_workers is not None and (executor is not None or n_workers < 1):
        raise ValueError(f"Expected either an executor or n_workers of 1 or more, got {n_workers}.")
    if chunks is not None:
        require_dask("chunks")
    if executor is not None and hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    inspect.signature(Ensemble).bind(design, None, priors, **options)  # Not after hours of runs.
    design = labelled_design(design)
    check_run_count(len(design))
    check_unique(design.index.astype(str).str.casefold(), "the design's index")
    names = ParameterSpace.from_priors(priors).names + as_names(options.get("controls", ()))
    read_columns(design, names)
    directory = Path(directory).expanduser().resolve()
    _record_design(design, directory)

    jobs = {}
    for label, point in zip(design.index.tolist(), design.to_dict("records"), strict=True):
        stem = f"run_{quote(str(label), safe='')}"
        jobs[label] = _Job(point, directory / f"{stem}.nc", directory / f"{stem}.failed")
    todo = [job for job in jobs.values() if not job.output.exists()]
    if not retry_failed and len(todo) < len(jobs):
        todo = [job for job in todo if not job.failure.exists()]
    # The wrapper lets functions from notebooks, and lambdas, reach any executor's processes.
    task = partial(_run, loky.wrap_non_picklable_objects(simulator, keep_wrapper=False))
    stop = Event()
    if executor is None:
        results = on_processes(task, todo, stop, n_workers or loky.cpu_count(), _crashed)
    else:
        results = on_executor(task, todo, stop, executor)
    with closing(results):
        _store(results, len(todo), stop, directory)

    paths = {label: job.output for label, job in jobs.items() if job.output.exists()}
    failures: dict[Hashable, str] = {
        label: job.failure.read_text(encoding="utf-8").partition("\n")[0]
        for label, job in jobs.items()
        if label not in paths
    }
    if not paths:
        first = next(iter(jobs.values())).failure.read_text(encoding="utf-8")
        raise RuntimeError(f"All {len(jobs)} runs failed. The first: {first}")
    fields, unreadable = read_runs(paths, as_dataset, {}, lazy=chunks is not None)
    return assemble(design, fields, failures | unreadable, priors, options)


def _record_design(design: pd.DataFrame, directory: Path) -> None:
    """Keep the design beside its runs, and refuse one that would relabel the stored runs."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / _DESIGN
    read = partial(pd.read_csv, dtype=str, keep_default_na=False)
    rows = read(io.StringIO(design.to_csv())).set_index("run")
    if path.exists():
        stored = labelled_design(read(path))
        both = rows.index.intersection(stored.index)
        if set(rows) != set(stored) or not all(
            _agree(rows.loc[both, name], stored.loc[both, name]) for name in rows
        ):
            raise ValueError(
                f"{directory} holds a different design under the same run labels. To resume, pass "
                f"the design in {path} (or the same random_seed); for a new one, use a new "
                "directory."
            )
        if len(both) == len(rows):
            return
        rows = pd.concat([stored, rows.drop(both)])
    elif any(directory.glob("run_*.nc")):
        raise ValueError(
            f"{directory} holds runs but no {_DESIGN} to say what they are of. Use a new directory."
        )
    write_design(rows, path, overwrite=True)


def _agree(left: pd.Series, right: pd.Series) -> bool:
    """Say whether two columns of text are equal, up to the rounding of numbers."""
    with suppress(ValueError):
        return np.allclose(left.astype(float), right.astype(float), 1e-12, 0, equal_nan=True)
    return left.equals(right)


def _run(simulator: Simulator, job: _Job) -> Unwritten:
    """Make one run, on a worker. Return its file only if the worker cannot write it itself."""
    if job.output.exists():  # Dask repeats a task whose worker died before it could report.
        return {}
    try:
        path, content = job.output, _as_netcdf(simulator(dict(job.point)))
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
        path, content = job.failure, reason.encode(errors="replace")
    if (path.parent / _DESIGN).exists():
        with suppress(OSError):
            _write(path, content)
            return {}
    return {path: content}


def _crashed(job: _Job, error: BaseException) -> Unwritten:
    return {job.failure: f"its process died twice\n\n{error}".encode()}


def _write(path: Path, content: bytes) -> None:
    write_atomically(path, content)
    if path.suffix == ".nc":
        path.with_suffix(".failed").unlink(missing_ok=True)


def _as_netcdf(result: Any) -> bytes:
    """Return a simulator's result as a file. Attributes that netCDF refuses become text."""
    if isinstance(result, Mapping) and not isinstance(result, xr.Dataset):
        result = xr.Dataset({name: _labelled(part, f"{name}_") for name, part in result.items()})
    dataset = as_dataset(_labelled(result, "")).drop_encoding().copy()
    for array in dataset.data_vars.values():
        if array.dtype.kind == "O":
            raise TypeError(f"Expected the simulator to return numbers, got {array.values!r:.80}.")
    stacked = [k for k in dataset.dims if isinstance(dataset.indexes.get(k), pd.MultiIndex)]
    dataset = dataset.reset_index(stacked) if stacked else dataset
    holders: list[Any] = [dataset, *dataset.variables.values()]
    for holder in holders:
        holder.attrs = {
            str(key): value
            if isinstance(value, float | np.number) or type(value) is int
            else str(value)
            for key, value in holder.attrs.items()
            if key not in ("_FillValue", "missing_value", "scale_factor", "add_offset")
        }
    buffer = io.BytesIO()
    # On a Dask worker, `to_netcdf` would ask the scheduler for a lock that a buffer does not need.
    with xr.backends.H5NetCDFStore.open(buffer, "w", lock=False) as store:
        dataset.compute().dump_to_store(store)
    return buffer.getvalue()


def _labelled(result: Any, prefix: str) -> Any:
    if isinstance(result, xr.DataArray | xr.Dataset):
        return result
    if isinstance(result, pd.Series | pd.DataFrame):
        return result.to_xarray()
    return xr.DataArray(result, dims=[f"{prefix}dim_{axis}" for axis in range(np.ndim(result))])


def _store(results: Iterator[Unwritten], total: int, stop: Event, directory: Path) -> None:
    """Write what the workers could not. If that fails too, start no more runs and rescue it."""
    unsaved: Unwritten = {}
    rescue, problem = None, None
    for unwritten in progress(results, "Running the simulator", total):
        for path, content in unwritten.items():
            try:
                _write(path, content)
            except OSError as error:
                stop.set()
                problem, unsaved[path] = error, content
                with suppress(OSError):
                    rescue = rescue or Path(tempfile.mkdtemp(prefix="bayes-basis-runs-"))
                    write_atomically(rescue / path.name, content)
                    del unsaved[path]
    if problem:
        message = f"Cannot write to {directory}: {problem.strerror}. Earlier runs are safe."
        if rescue and any(rescue.iterdir()):
            message += f" Runs that did not fit are in {rescue}: make room and move them over."
        if unsaved:
            message += (
                f" {listing(path.name for path in unsaved)} fit nowhere: this error's `unsaved` "
                "maps each path to its bytes."
            )
        failure = OSError(problem.errno, f"{message} Then call again to resume.")
        vars(failure).update(unsaved=unsaved, rescue=rescue)
        raise failure from problem
