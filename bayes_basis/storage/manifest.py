"""A graph of objects as a list that JSON can hold, and the numeric arrays that it points to.

Each entry is ``[name, parts]``. A part is a JSON scalar, or ``[k]`` for the object of an earlier
entry, so whatever was shared before saving is stored once and is shared again after loading.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayes_basis.cov.arguments import is_unknown
from bayes_basis.data import Layout
from bayes_basis.data.lazy import is_lazy
from bayes_basis.parameters import Prior
from bayes_basis.storage.labels import FORMS, Note, notes
from bayes_basis.storage.schema import RECORDS

_NAMES = {record.kind: name for name, record in RECORDS.items()}


class Manifest:
    """The entries that describe `root`, which comes last, and their arrays by variable name."""

    def __init__(self, root: Any) -> None:
        self.entries: list[list[Any]] = []
        self.arrays: dict[str, Any] = {}
        self._seen: dict[int, tuple[int, Any]] = {}  # Holding each object keeps its id its own.
        self._random: set[Any] = set()
        self._add(root)

    def _add(self, value: Any) -> Any:
        if isinstance(value, Note):
            try:
                return self._add(value.value)
            except TypeError:
                return str(value.value)
        if value is None or isinstance(value, str | int | float):
            return value
        if id(value) not in self._seen:
            self.entries.append(self._entry(value))
            self._seen[id(value)] = len(self.entries) - 1, value
        return [self._seen[id(value)][0]]

    def _entry(self, value: Any) -> list[Any]:
        if name := _NAMES.get(type(value)):
            parts = RECORDS[name].take_apart(value)
            if isinstance(value, Layout):
                parts["attrs"] = notes(value.attrs)
            return [name, {key: self._add(part) for key, part in parts.items()}]
        if isinstance(value, np.ndarray) or (is_lazy(value) and not hasattr(value, "dims")):
            return self._array(value)
        if is_unknown(value):
            return ["distribution", [self._add(self._prior(value))]]
        for name, form in FORMS.items():
            # A named tuple would come back as a plain one, so it needs a record of its own.
            if isinstance(value, form.kind) and not (name == "tuple" and hasattr(value, "_fields")):
                return [name, [self._add(part) for part in form.parts(value)]]
        raise TypeError(
            f"Cannot save the {type(value).__name__} that this object holds: a file takes only "
            "this library's own classes, with numbers, text and dates as labels. Replace it with "
            "one of those."
        )

    def _array(self, array: Any) -> list[Any]:
        dtype, shape, lazy = array.dtype, array.shape, is_lazy(array)
        if dtype.kind not in "fiubMm" or dtype == np.float16 or dtype.itemsize > 8:
            items = map(self._add, array.ravel().tolist())
            return ["items", [dtype.str if dtype.kind in "USf" else "O", self._add(shape), *items]]
        if not lazy and array.size > 1 and not any(array.strides):
            return ["constant", [self._add(array.flat[0]), self._add(shape)]]
        # BLAS rounds by the order in memory, so that is kept too.
        transposed = not lazy and array.ndim > 1 and array.strides[0] < array.strides[-1]
        dtype = dtype.newbyteorder("=")
        stored = (array.T if transposed else array).astype(dtype, copy=False)
        if dtype.kind in "bMm":
            stored = stored.view(f"i{dtype.itemsize}")
        self.arrays[name := f"array_{len(self.arrays)}"] = stored
        return ["array", [name, dtype.name, transposed]]

    def _prior(self, variable: Any) -> Prior:
        """Return the prior that stands in place of a number, unless it is tied to anything else."""
        from pymc.pytensorf import rvs_in_graph
        from pytensor.graph import Constant, ancestors
        from pytensor.tensor import TensorVariable

        for each in ancestors([variable]):
            if each.name and isinstance(each, TensorVariable) and not isinstance(each, Constant):
                raise TypeError(
                    f"Cannot save an error that depends on {each.name!r}, a variable of your PyMC "
                    "model: a file holds no model. Use a number or pm.X.dist(...) in its place."
                )
        random = set(rvs_in_graph([variable]))
        if random & self._random:
            raise TypeError(
                "Cannot save two error terms that are different functions of one distribution. "
                "Use the same pm.X.dist(...) for both, and Scaled(...) for a fixed ratio."
            )
        self._random |= random
        return Prior(variable, "an error term")


def rebuild(entries: list[list[Any]], read: Callable[[str], Any], read_runs: Callable) -> Any:
    """Undo `Manifest`. Variables are fetched by `read`, and ensembles' matrices by `read_runs`."""
    objects: list[Any] = []
    matrices = {parts["matrix"][0] for name, parts in entries if name == "Ensemble"}
    matrices -= {parts["matrix"][0] for name, parts in entries if name.endswith("Processes")}

    def resolve(part: Any) -> Any:
        return objects[part[0]] if isinstance(part, list) else part

    def array(name: str, dtype: str, transposed: bool) -> Any:
        stored = read_runs(name) if len(objects) in matrices else read(name)
        stored = stored if stored.dtype == dtype else stored.view(dtype)
        return stored.T if transposed else stored

    builders: dict[str, Callable[..., Any]] = {
        **{name: form.build for name, form in FORMS.items()},
        "array": array,
        "constant": np.broadcast_to,
        "items": _items,
        "distribution": Prior.distribution,
    }
    for name, parts in entries:
        if name in RECORDS:
            objects.append(RECORDS[name].put_together({k: resolve(v) for k, v in parts.items()}))
        else:
            objects.append(builders[name](*map(resolve, parts)))
    return objects[-1]


def _items(dtype: str, shape: tuple[int, ...], *items: Any) -> np.ndarray:
    return np.fromiter(items, object, len(items)).astype(dtype).reshape(shape)
