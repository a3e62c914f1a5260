"""Opening one netCDF file or Zarr store, and picking its fields."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from bayes_basis._messages import listing, suggestion
from bayes_basis.data.layout import UNNAMED, Labelled
from bayes_basis.io.conventions import decoded as decoded
from bayes_basis.parameters.space import as_names


def open_dataset(path: Path, open_kwargs: Mapping[str, Any]) -> xr.Dataset:
    """Open with an engine that notices a file that was cut short."""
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


def pick(dataset: xr.Dataset, variables: str | Sequence[str] | None) -> xr.Dataset:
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


def as_dataset(fields: Labelled) -> xr.Dataset:
    """Return `fields` as a Dataset."""
    if isinstance(fields, xr.DataArray):
        return fields.to_dataset(name=UNNAMED if fields.name is None else fields.name)
    return fields
