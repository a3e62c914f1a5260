"""`save` and `load`."""

import json
import re
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np
import xarray as xr

from bayes_basis.data import Ensemble, Observations
from bayes_basis.data.lazy import is_lazy, require_dask, run_batches
from bayes_basis.emulators import FieldEmulator
from bayes_basis.io.writing import PathLike, destination, replacing
from bayes_basis.matching import NROY
from bayes_basis.storage.manifest import Manifest, rebuild
from bayes_basis.storage.schema import VERSION
from bayes_basis.storage.seal import is_intact, read_seal, seal

type Savable = Ensemble | Observations | FieldEmulator | NROY | xr.DataTree

_VERSION_KEY, _MANIFEST = "bayes_basis_format", "bayes_basis_manifest"
_PLAIN = re.compile(r"\w([ -~]{0,200}[!-~])?", re.ASCII)
_REMEDY = "Restore it from a copy, or save it again with overwrite=True."


def save(obj: Savable, path: PathLike, *, overwrite: bool = False) -> None:
    """Write `obj`, with all that it refers to, as one netCDF file that later releases can open.

    Whatever interrupts the writing, a file that was at `path` stays whole.

    Parameters
    ----------
    obj
        An ensemble, observations, an emulator, an NROY space with all its waves, or a posterior.
    overwrite
        Replace even a file that `save` did not write.
    """
    if not isinstance(obj, Ensemble | Observations | FieldEmulator | NROY | xr.DataTree):
        raise TypeError(
            "Expected an Ensemble, Observations, an emulator, an NROY space or a posterior, got "
            f"{type(obj).__name__}. The object comes first: bb.save(obj, path)."
        )
    path = destination(
        path, "a whole file from bb.save", lambda old: bool(read_seal(old)), overwrite=overwrite
    )
    with replacing(path) as draft:
        try:
            if isinstance(obj, xr.DataTree):
                _write_tree(obj, draft)
            else:
                _write(Manifest(obj), draft)
        except RuntimeError as error:
            if "NetCDF" not in str(error):
                raise
            raise OSError(
                f"Cannot write {path} ({error}), with {shutil.disk_usage(draft).free:,} bytes "
                "free. Any earlier file is unchanged. Make room, or save elsewhere."
            ) from error
        seal(draft)


def load(path: PathLike, *, lazy: bool = False) -> Any:
    """Read what `save` wrote. The file is checked first, and nothing in it is ever run as code.

    Parameters
    ----------
    lazy
        Leave each ensemble's outputs in the file, as a Dask array.

    Raises
    ------
    ValueError
        If the file is damaged, is from a newer release, or was not written by `save`.
    """
    path = Path(path).expanduser().resolve()
    if lazy:
        require_dask("lazy")
    if (checksum := read_seal(path)) is None:
        raise _unsealed(path)
    if not is_intact(path):
        raise ValueError(f"{path} is damaged: it no longer matches its checksum. {_REMEDY}")
    with h5py.File(path, "r") as file:
        _check_version(file, path)
        if _MANIFEST in file:

            def read(name: str) -> Any:
                return file[name][...]

            def read_later(name: str) -> Any:
                return _lazily(path, checksum, name, file[name].shape)

            try:
                entries = json.loads(read(_MANIFEST).tobytes())
                return rebuild(entries, read, read_later if lazy else read)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise ValueError(
                    f"{path} holds something that this release does not know ({error!r}). "
                    "Upgrade bayes_basis."
                ) from error
    tree = xr.load_datatree(path, engine="h5netcdf")
    del tree.attrs[_VERSION_KEY]
    return tree


def _write(manifest: Manifest, path: Path) -> None:
    text = np.frombuffer(json.dumps(manifest.entries).encode(), np.uint8)
    with netCDF4.Dataset(path, "w") as file:
        file.setncattr(_VERSION_KEY, VERSION)
        for name, array in {_MANIFEST: text, **manifest.arrays}.items():
            sizes = {f"axis{axis}_{size}": size for axis, size in enumerate(array.shape)}
            for dim, size in sizes.items():
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            variable = file.createVariable(name, array.dtype, tuple(sizes), fill_value=False)
            variable.set_auto_maskandscale(False)
            if is_lazy(array):
                for part, batch in run_batches(array):
                    variable[part] = batch
            else:
                variable[...] = array


def _write_tree(tree: xr.DataTree, path: Path) -> None:
    """Write a posterior as ArviZ reads it. Attributes that netCDF refuses become JSON text."""
    tree = tree.copy()
    for node in tree.subtree:
        holders: list[Any] = [node, *node.variables.values()]
        for holder in holders:
            holder.attrs = {key: _attribute(value) for key, value in holder.attrs.items()}
    tree.attrs[_VERSION_KEY] = VERSION
    # The netCDF library refuses or respells some names, such as "<a", that the format can hold.
    names = [str(name) for node in tree.subtree for name in (*node.variables, *node.dims)]
    tree.to_netcdf(path, engine="netcdf4" if all(map(_PLAIN.fullmatch, names)) else "h5netcdf")


def _attribute(value: Any) -> Any:
    with suppress(ValueError):
        if np.ndim(value) < 2 and np.asarray(value).dtype.kind in "fiuU":
            return value
    return json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))


def _check_version(file: h5py.File, path: Path) -> None:
    if _VERSION_KEY not in file.attrs:
        raise ValueError(
            f"{path} was not written by bb.save. Open simulator runs with bb.open_ensemble, and "
            "other netCDF files with xarray."
        )
    if (version := np.asarray(file.attrs[_VERSION_KEY]).item()) > VERSION:
        raise ValueError(
            f"{path} is in format {version}, from a newer release; this one reads formats up to "
            f"{VERSION}. Upgrade bayes_basis."
        )


def _unsealed(path: Path) -> ValueError:
    """Say why a file has no checksum."""
    if not h5py.is_hdf5(path) and path.stat().st_size >= 8:
        return ValueError(f"{path} was not written by bb.save: it is not a netCDF-4 file.")
    with suppress(OSError, KeyError, RuntimeError), h5py.File(path, "r") as file:
        _check_version(file, path)
    return ValueError(f"{path} is damaged: it is cut short, or was rewritten. {_REMEDY}")


def _lazily(path: Path, checksum: bytes, name: str, shape: tuple[int, ...]) -> Any:
    import dask.array as da

    chunks = da.core.normalize_chunks(("auto", -1), shape, limit=2**23, dtype=float)
    read = partial(_read_block, path, checksum, name)
    return da.map_blocks(read, chunks=chunks, dtype=float, meta=np.empty((0, 0)))


def _read_block(path: Path, checksum: bytes, name: str, block_info: Any = None) -> Any:
    with h5py.File(path, "r") as file:
        if read_seal(path) != checksum:
            raise ValueError(f"{path} was replaced after it was loaded lazily. Load it again.")
        return file[name][slice(*block_info[None]["array-location"][0])]
