"""Opening an ensemble from the files that a campaign left, paired with its design by label."""

import string
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._progress import activity
from bayes_basis.data.ensemble import Ensemble
from bayes_basis.data.layout import Labelled
from bayes_basis.data.lazy import require_dask
from bayes_basis.data.matrices import freeze
from bayes_basis.io.conventions import decoded
from bayes_basis.io.netcdf import as_dataset, open_dataset, pick, without_supporting
from bayes_basis.io.pairing import LABEL_COLUMNS, as_labels, index_by_run
from bayes_basis.io.stacking import read_runs
from bayes_basis.io.tables import read_design
from bayes_basis.io.unwritten import Chunks, filled_chunks, unwritten
from bayes_basis.io.writing import PathLike
from bayes_basis.parameters.designs import check_run_count
from bayes_basis.parameters.space import ParameterSpace, as_names

_POSITION = "position in the store"

type _Failures = dict[Hashable, str]


@activity("Opening the runs")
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
        A DataFrame, or a text file or Excel workbook with a header and a column of run labels.
    outputs
        A pattern for one netCDF file, Zarr store or CSV file a run, such as
        ``"out/speed_{run}.nc"`` or ``"out/{id:03d}/speed.nc"``; or one with a run dimension.
    priors
        As for `Ensemble`.
    variables
        The fields to read: by default, all numeric ones that do not describe another or the grid.
    preprocess
        Applied to each file's Dataset, after `variables` are picked, to select times or fill gaps.
    run_column
        The design's column of run labels, and the store's run dimension if that is not ``run``. By
        default it is the column that the pattern names, or one called ``run``, ``run_id``, ``id``
        or ``member``, or an unnamed one, or a DataFrame's index.
    open_kwargs
        Passed to `xarray.open_dataset`, such as ``{"decode_times": False}``. For CSV files,
        ``{"index_col": [...]}`` names the columns that label the rows.
    chunks
        Anything but None leaves the outputs on disk, for Dask to read as they are needed. A store
        is cut as by `xarray.open_dataset`, best with ``{"run": 1}``; a run's own file is one chunk.
    **options
        Passed to `Ensemble`.

    Examples
    --------
    >>> import bayes_basis as bb
    >>> priors = {"rate": (0, 1)}
    >>> design = bb.design(priors, 10, random_seed=0)
    >>> import xarray as xr
    >>> _ = bb.write_design(design, "design.csv")
    >>> for run, point in design.iterrows():
    ...     xr.Dataset({"peak": 10 * point["rate"]}).to_netcdf(f"run_{run}.nc")
    >>> bb.open_ensemble("design.csv", "run_{run}.nc", priors).n_runs
    10
    """
    if chunks is not None:
        require_dask("chunks")
    space, controls = ParameterSpace.from_priors(priors), as_names(options.get("controls", ()))
    names = space.names + controls
    pattern = str(Path(outputs).expanduser())
    parts = [] if Path(pattern).exists() else list(string.Formatter().parse(pattern))
    slots = {name: spec or "" for _, name, spec, _ in parts if name is not None}
    if len(slots) > 1 or not (slots or Path(pattern).exists()):
        raise (ValueError if slots else FileNotFoundError)(
            "Expected an existing netCDF file or Zarr store, or a pattern with one name in braces "
            f"for the run's label, such as 'out/run_{{run}}.nc'; got {pattern!r}."
        )
    table = design
    if not isinstance(table, pd.DataFrame):
        table = read_design(table, names, list(space.choices), controls)
    label = partial(index_by_run, table, names, run_column, has_index=table is design)
    reader = _Reader(variables, preprocess, open_kwargs or {})
    if slots:
        table = label(next(iter(slots)), partial(_exists, parts))
        check_run_count(len(table))
        paths = {run: Path(_fill(parts, run)) for run in table.index}
        fields, failures = reader.files(paths, lazy=chunks is not None)
    else:
        fields, failures = reader.store(Path(pattern), run_column, chunks, len(table))
        table = label("", fields.indexes.get("run", ()).__contains__)
        check_run_count(len(table))
        fields, failures = _pair_store(fields, failures, table)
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


@dataclass(frozen=True)
class _Reader:
    """How `open_ensemble` was asked to read each file."""

    variables: str | Sequence[str] | None
    preprocess: Callable[[xr.Dataset], Labelled] | None
    open_kwargs: Mapping[str, Any]

    def prepare(self, dataset: xr.Dataset) -> xr.Dataset:
        """Return a file's fields. `preprocess` can still use those that only describe others."""
        picked = pick(dataset, self.variables)
        if all(self.open_kwargs.get(key) is not False for key in ("mask_and_scale", "decode_cf")):
            picked = decoded(picked)
        fields = as_dataset(self.preprocess(picked) if self.preprocess else picked)
        return without_supporting(fields, dataset) if self.variables is None else fields

    def files(self, paths: Mapping[Hashable, Path], *, lazy: bool) -> tuple[xr.Dataset, _Failures]:
        """Stack a file for each run, and say why any run is left out."""
        if shared := [path for path, count in Counter(paths.values()).items() if count > 1]:
            raise ValueError(f"Expected a file for each run, but several labels give {shared[0]}.")
        filled = {}
        for run, path in paths.items():
            if path.is_dir():
                with suppress(OSError, ValueError, LookupError):  # It is reported when it is read.
                    (filled[run],) = self._filled(path, open_dataset(path, self.open_kwargs))
        skipped = unwritten(filled)
        paths = {run: path for run, path in paths.items() if run not in skipped} or paths
        fields, failures = read_runs(paths, self.prepare, self.open_kwargs, lazy=lazy)
        return fields, skipped | failures

    def store(
        self, path: Path, run_column: str | None, chunks: Any, n_runs: int
    ) -> tuple[xr.Dataset, _Failures]:
        """Open one file of all runs. Say which are unwritten, by position along its ``run``."""
        with open_dataset(path, {"chunks": chunks, **self.open_kwargs}) as store:
            gaps: _Failures = {}
            alike = (dim for dim, size in store.sizes.items() if size == n_runs)
            if path.is_dir() and (dim := _run_dim(store, run_column) or next(alike, None)):
                gaps = unwritten(dict(enumerate(self._filled(path, store, dim))))
            if gaps:  # `preprocess` may select or reorder the runs.
                store = store.assign_coords({_POSITION: (dim, np.arange(store.sizes[dim]))})
            fields = self.prepare(store)
            fields = fields.load() if chunks is None else fields
        if (dim := _run_dim(fields, run_column)) and "run" not in fields.dims:
            fields = fields.rename({dim: "run"})
        check_run_count(fields.sizes.get("run", 0))
        if "run" in fields.coords:
            fields = fields.assign_coords(run=as_labels(fields["run"].to_numpy()))
        if _POSITION in fields.coords:
            positions = np.ravel(fields[_POSITION]).tolist()
            gaps = {k: gaps[position] for k, position in enumerate(positions) if position in gaps}
        return fields.drop_vars(_POSITION, errors="ignore"), gaps

    def _filled(self, path: Path, store: xr.Dataset, run_dim: Hashable = None) -> list[Chunks]:
        fields = pick(store, self.variables)
        if self.variables is None:
            fields = without_supporting(fields, store)
        return filled_chunks(path, fields, run_dim, self.open_kwargs.get("group"))


def _run_dim(store: xr.Dataset, run_column: str | None) -> Hashable:
    return next((dim for dim in ("run", run_column, *LABEL_COLUMNS) if dim in store.dims), None)


def _pair_store(
    fields: xr.Dataset, gaps: _Failures, design: pd.DataFrame
) -> tuple[xr.Dataset, _Failures]:
    """Take the runs at the positions `gaps` out of a store, and give their reasons by label."""
    if "run" in fields.dims and "run" not in fields.coords:
        if not design.index.is_monotonic_increasing:
            raise ValueError(
                "The store's runs have no labels and the design's rows are not in the order of "
                "theirs, so they cannot be paired. Add the coordinate `run` in `preprocess`."
            )
        if fields.sizes["run"] == len(design):
            fields = fields.assign_coords(run=design.index)
    if not gaps or "run" not in fields.coords:
        return fields, {}
    failures = {run: gaps[k] for k, run in enumerate(fields.indexes["run"]) if k in gaps}
    return fields.drop_sel(run=list(failures)), failures


def output_path(pattern: str, label: Any) -> Path:
    """Return the file that `pattern` gives the run with this label."""
    return Path(_fill(list(string.Formatter().parse(pattern)), label))


def _exists(parts: Sequence[tuple[str, Any, Any, Any]], label: Any) -> bool:
    """Say whether `label` fits a parsed pattern, and has a file."""
    with suppress(ValueError, TypeError, OverflowError, OSError):
        return Path(_fill(parts, label)).exists()
    return False


def _fill(parts: Sequence[tuple[str, Any, Any, Any]], label: Any) -> str:
    """Put `label` into each pair of braces of a parsed pattern."""
    return "".join(
        text + ("" if name is None else format(int(str(label)) if "d" in spec else label, spec))
        for text, name, spec, _ in parts
    )
