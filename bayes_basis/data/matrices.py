"""An ensemble's matrix, from fields or from other matrices, in memory or lazily."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from bayes_basis._batches import batches
from bayes_basis._threads import map_threads
from bayes_basis._types import Floats, Ints
from bayes_basis.data.layout import Layout
from bayes_basis.data.lazy import convert_runs, fetch, is_lazy
from bayes_basis.data.transforms import TRANSFORMS, to_emulated
from bayes_basis.labels import conversion, positions_in


def gather(arrays: Mapping[str, Any], kept: list[int], labels: list[Any], layout: Layout) -> Any:
    """Return the matrix of the runs at the positions `kept`: lazy if any of `arrays` is."""
    cells = {
        name: slice(None) if index.size == layout.templates[name].size else index
        for name, index in layout.indices.items()
    }
    convert = {k: partial(_emulated, k, cells[k], layout.transforms[k], labels) for k in arrays}
    if any(map(is_lazy, arrays.values())):
        import dask.array as da

        parts = [
            convert_runs(convert[name], da.asarray(array)[kept], layout.indices[name].shape)
            for name, array in arrays.items()
        ]
        return da.hstack(parts)
    (name, first), shape = next(iter(arrays.items())), (len(kept), layout.size)
    whole = len(arrays) == 1 and first.size == shape[0] * shape[1]
    if whole and layout.transforms[name] == "identity" and _is_frozen(first):
        return first.reshape(shape)
    matrix = np.empty(shape)

    def fill(rows: slice) -> None:
        for row in range(rows.start, rows.stop):
            for name, part in layout.fields.items():
                run = arrays[name][kept[row] : kept[row] + 1]
                matrix[row, part] = convert[name](run, slice(row, row + 1))[0]

    map_threads(fill, batches(*shape))
    return matrix


def freeze(array: np.ndarray) -> None:
    """Make an array that nothing else holds read-only, so that `gather` need not copy it."""
    for each in (array, array.base):
        if isinstance(each, np.ndarray):
            each.flags.writeable = False


def _is_frozen(array: np.ndarray) -> bool:
    owner = array if array.base is None else array.base
    safe = isinstance(owner, np.ndarray) and owner.flags.owndata and not owner.flags.writeable
    return safe and array.dtype == float and array.flags.c_contiguous


def _emulated(
    name: str, cells: Ints | slice, transform: str, labels: list[Any], batch: Any, rows: slice
) -> Floats:
    """Return the unmasked cells of one field of some runs, on the emulated scale."""
    values = batch.reshape(len(batch), -1)[:, cells].astype(float, copy=False)
    return to_emulated(values, transform, f"{name!r} of run {', '.join(map(str, labels[rows]))}")


def lazy_fields(matrix: Any, layout: Layout) -> dict[str, Any]:
    """Undo `gather` for a lazy matrix: each field in its own shape and units."""
    return {
        name: convert_runs(partial(_user_field, layout, name), matrix, template.shape)
        for name, template in layout.templates.items()
    }


def _user_field(layout: Layout, name: str, batch: Floats, _: slice) -> Floats:
    return layout.unmask(layout.to_user(batch), name)


def join(matrices: list[Any], sources: Ints) -> Any:
    """Stack the columns `sources[k]` of each of `matrices`: lazily if any of them is lazy."""
    if any(map(is_lazy, matrices)):
        import dask.array as da

        return da.vstack(
            [
                convert_runs(partial(_take, source), da.asarray(matrix), source.shape)
                for matrix, source in zip(matrices, sources, strict=True)
            ]
        )
    joined, start = np.empty((sum(map(len, matrices)), sources.shape[1])), 0
    for matrix, source in zip(matrices, sources, strict=True):
        out = joined[start : (start := start + len(matrix))]
        np.take(matrix, source, axis=1, out=out, mode="clip")  # "raise" would buffer.
    return joined


def _take(columns: Ints, batch: Floats, _: slice) -> Floats:
    return batch.take(columns, axis=1)


def in_units(matrix: Any, source: Layout, target: Layout, reference: Any) -> Any:
    """Return the runs of `source` in the units of `target`, whose runs are `reference`."""
    changes = {}
    for name, template in target.templates.items():
        what = f"the pooled output {name!r}"
        if (change := conversion(source.templates[name], template, what)).changes:
            given = source.to_user(fetch(matrix[:1]))[:, source.fields[name]]
            usual = target.to_user(fetch(reference[:1]))[:, target.fields[name]]
            change.check_offset(given, usual, what)
            changes[name] = change
    if not changes:
        return matrix
    convert = partial(_converted, source, changes)
    return convert_runs(convert, matrix, matrix.shape[1:]) if is_lazy(matrix) else convert(matrix)


def _converted(layout: Layout, changes: Mapping[str, Any], batch: Floats, _: Any = None) -> Floats:
    batch = batch.copy()
    for name, change in changes.items():
        part, transform = layout.fields[name], layout.transforms[name]
        values = change(TRANSFORMS[transform].inverse(batch[:, part]))
        batch[:, part] = to_emulated(values, transform, f"the pooled output {name!r}")
    return batch


def columns_in(source: Layout, target: Layout) -> Any:
    """Return, for each entry of `target`'s vector, its place in that of `source`, or -1."""
    parts = []
    for name, template in target.templates.items():
        if source.transforms.get(name) != target.transforms[name]:
            raise ValueError(
                "Expected the same fields and transforms in every wave, got "
                f"{dict(target.transforms)} and {dict(source.transforms)}."
            )
        cells = positions_in(source.templates[name], template, f"the pooled output {name!r}")
        parts.append(np.append(source.columns(name), -1)[cells[target.indices[name]]])
    return np.concatenate(parts)
