"""Pairing the rows of a design with the runs of the outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._messages import listing, suggestion
from bayes_basis.data.layout import UNNAMED
from bayes_basis.data.transforms import TRANSFORMS
from bayes_basis.labels import from_pandas
from bayes_basis.labels.roles import has_role
from bayes_basis.labels.tables import is_nameless, only_counts


def labelled_design(design: pd.DataFrame) -> pd.DataFrame:
    """Index the design by run: by its column ``run`` if it has one, or else by its own index."""
    if not isinstance(design, pd.DataFrame):
        raise TypeError(
            f"Expected the design as a DataFrame with a row for each run, got "
            f"{type(design).__name__}. Use pd.DataFrame(design, columns=names)."
        )
    if "run" in design.columns:
        return design.set_index("run")
    return design.set_axis(design.index.to_flat_index().rename("run"))


def check_unique(labels: pd.Index, what: str) -> None:
    """Refuse run labels that repeat."""
    if labels.has_duplicates:
        raise ValueError(
            f"Expected each run to have its own label, but {what} repeats "
            f"{listing(labels[labels.duplicated()].unique())}. Give replicates different labels."
        )


def labelled_outputs(outputs: Any, design: pd.DataFrame, *options: Any) -> Any:
    """Return tables and dicts of outputs as xarray's, and the rest as it is.

    The columns of a table are one field, unless `options` that are dicts by field name them.
    """
    if isinstance(outputs, list | tuple) and outputs and isinstance(outputs[0], dict):
        outputs = {name: [each.get(name, np.nan) for each in outputs] for name in outputs[0]}
    if isinstance(outputs, pd.DataFrame) and any(
        isinstance(option, Mapping) and UNNAMED not in option for option in options
    ):
        table = outputs.set_index("run") if "run" in outputs.columns else outputs
        outputs = dict(table.items())
    if not isinstance(outputs, Mapping) or isinstance(outputs, xr.Dataset):
        return from_table(outputs, design)
    fields = {}
    for name, values in outputs.items():
        array = from_table(values, design)
        if not isinstance(array, xr.DataArray):
            array = _by_run(array)
        fields[name] = array.rename({d: f"{name}_{d}" for d in array.dims if is_nameless(d)})
    if len({array.sizes.get("run") for array in fields.values() if "run" not in array.coords}) > 1:
        sizes = {name: array.sizes.get("run", 0) for name, array in fields.items()}
        raise ValueError(f"Expected every output to have a value for each run, got {sizes}.")
    return xr.Dataset(fields)


def _by_run(outputs: Any) -> xr.DataArray:
    """Return a plain array with its first axis named ``run``."""
    if np.ndim(outputs) == 0:
        raise TypeError(
            "Expected the outputs as a DataArray, a Dataset, a DataFrame, an array with a run on "
            f"each row or a dict of those, got {type(outputs).__name__}."
        )
    dims = ["run", *(f"dim_{axis}" for axis in range(np.ndim(outputs) - 1))]
    return xr.DataArray(outputs if np.ma.isMA(outputs) else np.asarray(outputs), dims=dims)


def from_table(outputs: Any, design: pd.DataFrame) -> Any:
    """Return a Series or DataFrame with a run on each row as a DataArray, and the rest as it is."""
    if not isinstance(outputs, pd.Series | pd.DataFrame):
        return outputs
    if isinstance(outputs, pd.DataFrame) and "run" in outputs.columns:
        outputs = outputs.set_index("run")
    if "run" in outputs.index.names:
        return _numbers(outputs)
    index = outputs.index.to_flat_index()
    array = _numbers(outputs.set_axis(index.rename("run")))
    unlabelled = index.name is None and only_counts(index)
    if unlabelled and set(design.index) == set(index) and not design.index.equals(index):
        raise ValueError(
            "The outputs are numbered 0, 1, 2, ... and the design has those labels in another "
            "order, so rows could meet by label or by position. For labels, use "
            "outputs.rename_axis('run'). For positions, use outputs.set_axis(design.index)."
        )
    return array.drop_vars("run") if unlabelled or design.index.equals(index) else array


def _numbers(table: pd.Series | pd.DataFrame) -> xr.DataArray:
    try:
        array = from_pandas(table)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Expected only numbers in the table of outputs, but: {error}. Name its column of run "
            "labels 'run', and drop any other text."
        ) from None
    if "columns" not in array.dims:
        return array
    array = array.drop_vars("columns") if only_counts(array["columns"]) else array
    return array.rename(columns="dim_0")


def out_of_step(fields: Mapping[str, xr.DataArray]) -> dict[int, str]:
    """Say, by position, which runs are at another time or level than most.

    Stacking runs in xarray gives the dimension ``run`` to any coordinate on which they differ.
    """
    reasons = {}
    coords = {k: c for a in fields.values() for k, c in a.coords.items() if "run" in c.dims}
    for name, coordinate in coords.items():
        if coordinate.ndim > 1:
            _check_one_order(coordinate)
        elif has_role(coordinate, "T", "Z", "vertical"):
            values = coordinate.to_numpy()
            codes = pd.factorize(values, use_na_sentinel=False)[0]
            if 2 * (usual := codes == np.bincount(codes).argmax()).sum() > len(codes):
                for i in np.flatnonzero(~usual).tolist():
                    reasons[i] = f"at {name} = {values[i]}, where most are at {values[usual][0]}"
    return reasons


def _check_one_order(coordinate: xr.DataArray) -> None:
    """Refuse runs that have the same places as the first, but in another order."""
    if not has_role(coordinate, "longitude", "latitude", "X", "Y"):
        return
    first, *others = (
        coordinate.transpose("run", ...).to_numpy().reshape(coordinate.sizes["run"], -1)
    )
    places = np.sort(first)
    for i, other in enumerate(others, start=1):
        if not np.array_equal(other, first) and np.array_equal(np.sort(other), places):
            raise ValueError(
                f"Expected every run to have its cells in one order, but {coordinate.name!r} shows "
                f"another in the run at position {i}. Sort each run before stacking them, or "
                "open their files with bb.open_ensemble, which matches cells by their coordinates."
            )


def split_fields(outputs: Any) -> dict[str, xr.DataArray]:
    """Return each field that varies by run, with ``run`` as its first dimension."""
    if not isinstance(outputs, xr.DataArray | xr.Dataset):
        outputs = _by_run(outputs)
    arrays = outputs.data_vars.values() if isinstance(outputs, xr.Dataset) else [outputs]
    fields = {
        UNNAMED if array.name is None else str(array.name): array.transpose("run", ...)
        for array in arrays
        if "run" in array.dims
    }
    if not fields:
        raise ValueError(
            f"Expected outputs with a dimension 'run', got {listing(outputs.dims)}. Name it with "
            ".rename({...: 'run'})."
        )
    for name, array in fields.items():
        if array.dtype.kind not in "fiub":
            raise TypeError(
                f"Expected real numbers in the output {name!r}, got {array.dtype}. Select the "
                "fields to emulate with outputs[[...]]."
            )
        if not array.size:
            raise ValueError(f"The output {name!r} is empty: its sizes are {dict(array.sizes)}.")
        if clash := {"point", "chain", "draw"} & {*array.dims, *array.coords}:
            raise ValueError(
                f"The output {name!r} has {listing(clash)} as a dimension or coordinate, which "
                "clashes with that of predictions. Use .rename()."
            )
    return fields


def pair_runs(design: pd.DataFrame, field: xr.DataArray) -> tuple[pd.DataFrame, list[Any]]:
    """Return the design's row for each run of `field`, and the labels of rows without a run."""
    if "run" not in field.coords:
        if len(design) != len(field):
            raise ValueError(
                f"Expected a run for each of the design's {len(design)} rows, got {len(field)}. "
                "Runs are the first axis of an array; give `run` a coordinate to match by label."
            )
        unique = design.index.is_unique
        return design if unique else design.set_axis(pd.RangeIndex(len(design), name="run")), []
    labels = pd.Index(field["run"].to_numpy())
    check_unique(design.index, "the design's index")
    check_unique(labels, "the outputs' coordinate 'run'")
    rows = design.index.get_indexer(labels)
    if (rows < 0).any():
        raise ValueError(
            f"The outputs have runs {listing(labels[rows < 0], 5)} that the design lacks: its "
            f"index holds {listing(design.index, 5)}. Use design.set_index(...) on the column of "
            "run labels, select the design's runs with outputs.sel(run=design.index), or drop the "
            "coordinate to match by position."
        )
    return design.iloc[rows], list(design.index.difference(labels, sort=False))


def option_by_field(option: Any, keyword: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Spread one value over all fields, or complete a dict by field with None."""
    if not isinstance(option, Mapping):
        return dict.fromkeys(fields, option)
    for name in option.keys() - fields.keys():
        raise ValueError(
            f"Expected the keys of `{keyword}` among {listing(fields)}, got {name!r}."
            + suggestion(name, fields)
        )
    return {name: option.get(name) for name in fields}


def transforms_by_field(transform: Any, fields: Mapping[str, Any]) -> dict[str, str]:
    """Return the name of each field's transform."""
    given = option_by_field(transform, "transform", fields)
    for choice in given.values():
        if choice not in (None, *TRANSFORMS):
            raise ValueError(f"Expected 'log', 'sqrt' or None as a transform, got {choice!r}.")
    return {name: choice or "identity" for name, choice in given.items()}
