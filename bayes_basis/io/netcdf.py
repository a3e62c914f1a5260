"""Opening one file or store of outputs, and picking its fields."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayes_basis._messages import listing, suggestion
from bayes_basis.data.layout import UNNAMED, Labelled
from bayes_basis.io.conventions import decoded as decoded
from bayes_basis.io.tables import TABLES, read_outputs
from bayes_basis.parameters.tables import as_names


def open_dataset(path: Path, open_kwargs: Mapping[str, Any]) -> xr.Dataset:
    """Open a netCDF file, a Zarr store or a table. Refuse a file that was cut short."""
    if path.suffix.lower() in TABLES:
        return read_outputs(path, open_kwargs.get("index_col"))
    if path.is_dir():
        engine: dict[str, Any] = {"engine": "zarr", "consolidated": False}
    else:
        engine = {"engine": "netcdf4"}
        with path.open("rb") as file:
            classic = file.read(3) == b"CDF"
        if classic and _is_cut_short(path):
            raise OSError("the file is shorter than its header says")
    return xr.open_dataset(path, **{**engine, "decode_timedelta": False, **open_kwargs})


def _is_cut_short(path: Path) -> bool:
    """Ask the netCDF library, which in ordinary use reads zeros past a classic file's end.

    It will not read past the end of a file in memory. As it takes headers in blocks, it cannot
    open every small file that way. But it brings a file that it may write to its full length.
    """
    import netCDF4

    if (size := path.stat().st_size) < 2**20:
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copyfile(path, Path(folder, "copy.nc"))
            netCDF4.Dataset(copy, "r+").close()
            return copy.stat().st_size > size
    try:
        with netCDF4.Dataset("mapped", memory=np.memmap(path, mode="r")) as file:
            file.set_auto_maskandscale(False)
            for array in file.variables.values():
                if array.size:
                    array[(-1,) * array.ndim]
    except PermissionError, RuntimeError:
        return True
    return False


def pick(dataset: xr.Dataset, variables: str | Sequence[str] | None) -> xr.Dataset:
    """Return the named fields, or else the numeric ones but for bounds and grid mappings."""
    if variables is None:
        grid = _referred_to(dataset, "bounds", "climatology", "grid_mapping")
        variables = [
            str(name)
            for name, array in dataset.data_vars.items()
            if array.dtype.kind in "fiub" and name not in grid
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


def without_supporting(fields: xr.Dataset, source: xr.Dataset) -> xr.Dataset:
    """Drop the `fields` that in `source` only describe others or the grid, unless that is all.

    A term of a vertical coordinate stays if it is itself a field, as surface pressure is.
    """
    named = _referred_to(source, "cell_measures", "ancillary_variables")
    terms = _referred_to(source, "formula_terms")
    extra = [
        name
        for name, array in fields.data_vars.items()
        if name in named
        or "cf_role" in array.attrs
        or (name in terms and len(set(array.dims) - {"run"}) < 2)
    ]
    return fields.drop_vars(extra) if len(extra) < len(fields.data_vars) else fields


def _referred_to(dataset: xr.Dataset, *keys: str) -> set[str]:
    """Return the names that these attributes list. In ``area: a``, only ``a`` is one."""
    names: set[str] = set()
    for variable in dataset.variables.values():
        for key in keys:
            text = str(variable.attrs.get(key, variable.encoding.get(key, "")))
            words = text.replace(":", " " if key == "grid_mapping" else ": ").split()
            names.update([text], (word for word in words if not word.endswith(":")))
    return names


def as_dataset(fields: Labelled) -> xr.Dataset:
    """Return `fields` as a Dataset."""
    if isinstance(fields, xr.DataArray):
        return fields.to_dataset(name=UNNAMED if fields.name is None else fields.name)
    return fields
