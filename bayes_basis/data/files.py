"""Opening an ensemble from the files that a campaign left."""

import string
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._progress import progress
from bayes_basis.data._messages import listing, suggestion
from bayes_basis.data.ensemble import Ensemble
from bayes_basis.data.layout import UNNAMED, Labelled, positions_in
from bayes_basis.data.lazy import require_dask, results, shared, task
from bayes_basis.data.runs import check_run_count, check_unique
from bayes_basis.data.space import ParameterSpace, as_names, read_columns
from bayes_basis.data.tables import PathLike, read_design

_LABEL_COLUMNS = ("run", "run_id", "runid", "run id", "id", "member", "")
_ONE_FILE = RLock()  # The netCDF library is not thread-safe, and Dask's workers have threads.


def open_ensemble(
    design: PathLike | pd.DataFrame,
    outputs: PathLike,
    priors: Mapping[str, Any],
    *,
    variables: str | Sequence[str] | None = None,
    preprocess: Callable[[xr.Dataset], Labelled] | None = None,
    run_column: str | None = None,
    open_kwargs: Mapping[str, Any] | None = None,
    chunks: Any = None,
    **options: Any,
) -> Ensemble:
    """Open a design and its runs. Missing, damaged and unfinished runs are set aside by name.

    Parameters
    ----------
    design
        A DataFrame, or a delimited text file with a header and a column of run labels.
    outputs
        A pattern for one netCDF file a run, such as ``"out/speed_{run}.nc"`` or
        ``"out/{id:03d}/speed.nc"``; or one netCDF file or Zarr store with a run dimension.
    priors
        As for `Ensemble`.
    variables
        The fields to read: by default, all numeric ones.
    preprocess
        Applied to each file's Dataset, after `variables` are picked, to select times or fill gaps.
    run_column
        The design's column of run labels, and the store's run dimension if that is not ``run``. By
        default it is the column that the pattern names, or one called ``run``, ``run_id``, ``id``
        or ``member``, or an unnamed one, or a DataFrame's index.
    open_kwargs
        Passed to `xarray.open_dataset`, such as ``{"decode_times": False}``.
    chunks
        Anything but None leaves the outputs on disk, for Dask to read as they are needed. A store
        is cut as by `xarray.open_dataset`, best with ``{"run": 1}``; a run's own file is one chunk.
    **options
        Passed to `Ensemble`.
    """
    if chunks is not None:
        require_dask("chunks")
    names = ParameterSpace.from_priors(priors).names + as_names(options.get("controls", ()))
    pattern = str(Path(outputs).expanduser())
    parts = [] if Path(pattern).exists() else list(string.Formatter().parse(pattern))
    slots = {name: spec or "" for _, name, spec, _ in parts if name is not None}
    if len(slots) > 1 or not (slots or Path(pattern).exists()):
        raise (ValueError if slots else FileNotFoundError)(
            "Expected an existing netCDF file or Zarr store, or a pattern with one name in braces "
            f"for the run's label, such as 'out/run_{{run}}.nc'; got {pattern!r}."
        )
    table = design if isinstance(design, pd.DataFrame) else read_design(design, names)
    table = _index_by_run(table, names, run_column, next(iter(slots), ""), table is design)
    check_run_count(len(table))
    prepare = partial(_prepare, variables, preprocess)
    if slots:
        paths = {label: Path(_fill(parts, label)) for label in table.index}
        fields, failures = read_runs(paths, prepare, open_kwargs or {}, lazy=chunks is not None)
    else:
        with _open(Path(pattern), {"chunks": chunks, **(open_kwargs or {})}) as store:
            fields, failures = _from_store(as_dataset(prepare(store)), table, run_column), {}
            fields = fields.load() if chunks is None else fields
    single = variables is None or isinstance(variables, str)
    return assemble(table, fields, failures, priors, options, single=single)


def assemble(
    design: pd.DataFrame,
    fields: xr.Dataset,
    failures: Mapping[Hashable, str],
    priors: Mapping[str, Any],
    options: Mapping[str, Any],
    *,
    single: bool = True,
) -> Ensemble:
    """Build the ensemble, with a DataArray for a lone field if `single`."""
    arrays = [array for array in fields.data_vars.values() if "run" in array.dims]
    outputs = arrays[0] if single and len(arrays) == 1 else fields
    return Ensemble(design, outputs, priors, failures=failures, **options)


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


def as_dataset(fields: Labelled) -> xr.Dataset:
    """Return `fields` as a Dataset."""
    if isinstance(fields, xr.DataArray):
        return fields.to_dataset(name=UNNAMED if fields.name is None else fields.name)
    return fields


def _prepare(variables: Any, preprocess: Any, dataset: xr.Dataset) -> Labelled:
    dataset = _pick(dataset, variables)
    return preprocess(dataset) if preprocess else dataset


def _read_run(
    prepare: Callable[[xr.Dataset], Labelled], open_kwargs: Mapping[str, Any], path: Path
) -> xr.Dataset:
    with _ONE_FILE, _open(path, open_kwargs) as dataset:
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


def _open(path: Path, open_kwargs: Mapping[str, Any]) -> xr.Dataset:
    signature = b""
    if path.is_dir():
        engine: dict[str, Any] = {"engine": "zarr", "consolidated": False}
    else:
        with path.open("rb") as file:
            signature = file.read(4)
        # The netCDF library reads zeros past the end of a truncated classic file. SciPy raises.
        classic = signature in (b"CDF\x01", b"CDF\x02")
        engine = {"engine": "scipy", "mmap": False} if classic else {"engine": "netcdf4"}
    if signature == b"CDF\x05" and _is_cut_short(path):  # SciPy cannot read these.
        raise OSError("the file is shorter than its header says")
    return xr.open_dataset(path, **{**engine, "decode_timedelta": False, **open_kwargs})


def _is_cut_short(path: Path) -> bool:
    """Say whether a classic file's values depend on what follows its end."""
    import netCDF4

    with netCDF4.Dataset(path) as file:
        arrays = {name: array for name, array in file.variables.items() if array.size}
        if not 0 < sum(a.size * a.dtype.itemsize for a in arrays.values()) < path.stat().st_size:
            return True
        with netCDF4.Dataset("padded", memory=path.read_bytes() + b"\x01" * 2**20) as padded:
            for each in (file, padded):
                each.set_auto_maskandscale(False)
            ends = {name: (-1,) * array.ndim for name, array in arrays.items()}
            return any(
                file[k][end].tobytes() != padded[k][end].tobytes() for k, end in ends.items()
            )


def _pick(dataset: xr.Dataset, variables: str | Sequence[str] | None) -> xr.Dataset:
    """Return the named fields, or else the numeric ones that do not describe the grid."""
    if variables is None:
        described = {
            {**variable.encoding, **variable.attrs}.get(key)
            for variable in dataset.variables.values()
            for key in ("bounds", "grid_mapping")
        }
        variables = [
            str(name)
            for name, array in dataset.data_vars.items()
            if array.dtype.kind in "fiub" and name not in described
        ]
        if not variables:
            raise ValueError("it holds no numeric variables")
    for name in as_names(variables):
        if name not in dataset.data_vars:
            raise ValueError(
                f"Expected a variable {name!r}, got {listing(dataset.data_vars)}."
                + suggestion(name, dataset.data_vars)
            )
    return dataset[list(as_names(variables))]


def _grid(run: xr.Dataset) -> int:
    """Return a hash of a run's fields, shapes and labels."""
    shapes = frozenset((name, array.dims, array.shape) for name, array in run.data_vars.items())
    return hash((shapes, frozenset((k, tuple(index)) for k, index in run.indexes.items())))


def _conform(run: xr.Dataset, usual: xr.Dataset) -> xr.Dataset:
    """Put a run on the usual labels, all of which it must have."""
    arrays = {}
    for name, wanted in usual.data_vars.items():
        if name not in run.data_vars:
            raise ValueError(f"It has no {name!r}.")
        source = positions_in(run[name], wanted, f"its {name!r}")
        if lacking := np.count_nonzero(source < 0):
            raise ValueError(f"It lacks {lacking} of the {source.size} cells of {name!r}.")
        arrays[name] = wanted.copy(data=np.ravel(run[name])[source].reshape(wanted.shape))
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


def _from_store(store: xr.Dataset, design: pd.DataFrame, run_column: str | None) -> xr.Dataset:
    """Return a store, with its run dimension named ``run`` and labelled as the design is."""
    found = [dim for dim in (run_column, *_LABEL_COLUMNS) if dim in store.dims]
    if found and "run" not in store.dims:
        store = store.rename({found[0]: "run"})
    check_run_count(store.sizes.get("run", 0))
    if "run" in store.coords:
        store = store.assign_coords(run=_labels(store["run"].to_numpy()))
    elif "run" in store.dims and not design.index.is_monotonic_increasing:
        raise ValueError(
            "The store's runs have no labels and the design's rows are not in the order of theirs, "
            "so they cannot be paired. Add the coordinate `run` in `preprocess`."
        )
    return store


def _labels(labels: Any) -> pd.Index:
    """Return run labels as whole numbers where that loses nothing, as it would for '007'."""
    texts = [(x.decode() if isinstance(x, bytes) else str(x)).removesuffix(".0") for x in labels]
    with suppress(ValueError):
        if all(str(int(text)) == text for text in texts):
            return pd.Index([int(text) for text in texts], name="run")
    return pd.Index([x.decode() if isinstance(x, bytes) else x for x in labels], name="run")


def _index_by_run(
    table: pd.DataFrame, names: Sequence[str], run_column: str | None, slot: str, has_index: bool
) -> pd.DataFrame:
    """Return the columns `names`, indexed by the runs' labels."""
    read_columns(table.iloc[:0], names)
    others = [(str(c).casefold(), table.iloc[:, j]) for j, c in enumerate(table) if c not in names]
    if has_index and table.index.name is not None:
        others.append((str(table.index.name).casefold(), table.index.to_series()))
    for keys in [[run_column]] if run_column else [[slot or "run"], _LABEL_COLUMNS[:-1], [""]]:
        if found := [column for key, column in others if key in [k.casefold() for k in keys]]:
            break
    if not found and has_index and not run_column:
        found = [table.index.to_series()]
    if len({tuple(column) for column in found}) != 1:
        raise ValueError(
            f"Expected one column of run labels{f' called {run_column!r}' if run_column else ''}, "
            f"got the columns {listing(table.columns)}. Name it with run_column=..., or add one "
            "called 'run': files are never paired with rows by their order."
        )
    if (blank := found[0].isna() | (found[0].astype(str) == "")).any():
        place = "row" if has_index else "line"
        raise ValueError(f"Expected a run label on {place} {blank.idxmax()} of the design.")
    labels = _labels(found[0])
    check_unique(labels, "the design")
    return table[list(names)].set_axis(labels)


def _fill(parts: Sequence[tuple[str, Any, Any, Any]], label: Any) -> str:
    """Put `label` into each pair of braces of a parsed pattern."""
    return "".join(
        text + ("" if name is None else format(int(label) if "d" in spec else label, spec))
        for text, name, spec, _ in parts
    )
