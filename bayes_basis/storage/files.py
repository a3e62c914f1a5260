"""`save` and `load`."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np
import xarray as xr

from bayes_basis._progress import activity
from bayes_basis.data import Ensemble, Observations
from bayes_basis.data.lazy import require_dask
from bayes_basis.emulators import CellEmulator, Corrections, Emulator
from bayes_basis.io.writing import PathLike, destination, replacing
from bayes_basis.matching import NROY
from bayes_basis.problem import Problem
from bayes_basis.storage.manifest import MANIFEST, Manifest
from bayes_basis.storage.reading import rebuild
from bayes_basis.storage.schema import VERSION
from bayes_basis.storage.seal import is_intact, read_seal, seal

type Savable = (
    Ensemble | Observations | Emulator | CellEmulator | Corrections | Problem | NROY | xr.DataTree
)

_VERSION_KEY = "bayes_basis_format"
_PLAIN = re.compile(r"\w([ -~]{0,200}[!-~])?", re.ASCII)
_REMEDY = "Restore it from a copy, or save it again with overwrite=True."


@activity("Saving")
def save(obj: Savable, path: PathLike, *, overwrite: bool = False) -> None:
    """Write `obj`, with all that it refers to, as one netCDF file that later releases can open.

    Whatever interrupts the writing, a file that was at `path` stays whole.

    Parameters
    ----------
    obj
        An ensemble, observations, an emulator, corrections, a problem, an NROY space with all its
        waves, or a posterior.
    overwrite
        Replace even a file that `save` did not write.

    Raises
    ------
    TypeError
        If `obj` holds a regressor, a covariance or a rule of your own, which would need pickle.

    Examples
    --------
    >>> import bayes_basis as bb
    >>> priors = {"rate": (0, 1)}
    >>> design = bb.design(priors, 10, random_seed=0)
    >>> ensemble = bb.Ensemble(design, {"peak": 10 * design.rate}, priors)
    >>> _ = bb.save(ensemble, "runs.nc")
    >>> bb.load("runs.nc").n_runs
    10
    """
    if not isinstance(obj, Savable.__value__):
        raise TypeError(
            "Expected an Ensemble, Observations, an emulator, Corrections, a Problem, an NROY "
            f"space or a posterior, got {type(obj).__name__}. The object comes first: "
            "bb.save(obj, path)."
        )
    content = obj if isinstance(obj, xr.DataTree) else Manifest(obj)
    path = destination(
        path, "a whole file from bb.save", lambda old: bool(read_seal(old)), overwrite=overwrite
    )
    with replacing(path) as draft:
        try:
            if isinstance(content, Manifest):
                with netCDF4.Dataset(draft, "w") as file:
                    file.setncattr(_VERSION_KEY, VERSION)
                    content.write(file)
            else:
                _write_tree(content, draft)
        except RuntimeError as error:
            if "NetCDF" not in str(error):
                raise
            raise OSError(
                f"Cannot write {path} ({error}), with {shutil.disk_usage(draft).free:,} bytes "
                "free. Any earlier file is unchanged. Make room, or save elsewhere."
            ) from error
        seal(draft)


@activity("Loading")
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
        version = _checked_version(file, path)
        if MANIFEST in file:
            try:
                return rebuild(file, version, checksum, lazy=lazy)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise ValueError(
                    f"{path} holds something that this release does not know ({error!r}). "
                    "Upgrade bayes_basis."
                ) from error
    tree = xr.load_datatree(path, engine="h5netcdf")
    del tree.attrs[_VERSION_KEY]
    return tree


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


def _checked_version(file: h5py.File, path: Path) -> int:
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
    return int(version)


def _unsealed(path: Path) -> ValueError:
    """Say why a file has no checksum."""
    if not h5py.is_hdf5(path) and path.stat().st_size >= 8:
        return ValueError(f"{path} was not written by bb.save: it is not a netCDF-4 file.")
    with suppress(OSError, KeyError, RuntimeError), h5py.File(path, "r") as file:
        _checked_version(file, path)
    return ValueError(f"{path} is damaged: it is cut short, or was rewritten. {_REMEDY}")
