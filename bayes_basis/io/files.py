"""Opening an ensemble from the files that a campaign left, paired with its design by label."""

import string
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._messages import listing
from bayes_basis.data.ensemble import Ensemble
from bayes_basis.data.layout import Labelled
from bayes_basis.data.lazy import require_dask
from bayes_basis.data.matrices import freeze
from bayes_basis.data.runs import check_unique
from bayes_basis.io.netcdf import as_dataset, open_dataset, pick
from bayes_basis.io.stacking import read_runs
from bayes_basis.io.tables import PathLike, read_design
from bayes_basis.parameters.designs import check_run_count
from bayes_basis.parameters.space import ParameterSpace, as_names, read_columns

_LABEL_COLUMNS = ("run", "run_id", "runid", "run id", "id", "member", "")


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
        with open_dataset(Path(pattern), {"chunks": chunks, **(open_kwargs or {})}) as store:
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
    for array in arrays:
        if isinstance(array.data, np.ndarray):
            freeze(array.data)
    return Ensemble(design, outputs, priors, failures=failures, **options)


def _prepare(variables: Any, preprocess: Any, dataset: xr.Dataset) -> Labelled:
    dataset = pick(dataset, variables)
    return preprocess(dataset) if preprocess else dataset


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
