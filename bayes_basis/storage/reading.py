"""Rebuilding objects from a file's manifest, with only the builders in fixed tables."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bayes_basis.data import Layout
from bayes_basis.parameters import Prior
from bayes_basis.storage import format1
from bayes_basis.storage.labels import FORMS
from bayes_basis.storage.manifest import MANIFEST
from bayes_basis.storage.outputs import StoredMatrix
from bayes_basis.storage.schema import RECORDS


def rebuild(file: h5py.File, version: int, checksum: bytes, *, lazy: bool) -> Any:
    """Return the object that `file` holds. With `lazy`, ensembles' outputs stay in the file."""
    text = file[MANIFEST] if version == 1 else file[MANIFEST]["entries"]
    entries, objects = json.loads(text[...].tobytes()), list[Any]()
    left_in_file = _lazy_entries(entries) if lazy else set()

    def variable(path: str, dtype: str, order: Any) -> np.ndarray:
        return np.asarray(file[path][...].view(dtype), order=order)

    def outputs(n_runs: int, layout: Layout, *paths: str) -> Any:
        cells = [layout.indices[name] for name in layout.templates]
        stored = StoredMatrix(Path(file.filename), checksum, n_runs, paths, cells)
        return stored.lazily() if len(objects) in left_in_file else stored.read(0, n_runs)

    def array(name: str, dtype: str, transposed: bool) -> Any:
        later = len(objects) in left_in_file
        return format1.array(file[name], dtype, transposed, checksum, lazy=later)

    builders: Mapping[str, Callable[..., Any]] = {
        **{name: form.build for name, form in FORMS.items()},
        **{name: record.put_together for name, record in RECORDS.items()},
        "variable": variable,
        "outputs": outputs,
        "constant": np.broadcast_to,
        "items": _items,
        "distribution": Prior.distribution,
        **({**format1.BUILDERS, "array": array} if version == 1 else {}),
    }

    def resolve(part: Any) -> Any:
        return objects[part[0]] if isinstance(part, list) else part

    for name, parts in entries:
        if isinstance(parts, dict):
            objects.append(builders[name](**{key: resolve(part) for key, part in parts.items()}))
        else:
            objects.append(builders[name](*map(resolve, parts)))
    return objects[-1]


def _lazy_entries(entries: list[list[Any]]) -> set[int]:
    """Return the ensembles' matrices, except those that per-cell processes need in memory."""

    def matrices(*names: str) -> set[int]:
        return {parts["matrix"][0] for name, parts in entries if name in names}

    return matrices("Ensemble") - matrices("SharedProcesses", "SeparateProcesses")


def _items(dtype: str, shape: tuple[int, ...], *items: Any) -> np.ndarray:
    return np.fromiter(items, object, len(items)).astype(dtype).reshape(shape)
