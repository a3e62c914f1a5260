"""A graph of objects as a tree of named variables, and the manifest that says how to rebuild it.

The manifest is a list that JSON can hold. Each entry is ``[name, parts]``. A part is a JSON scalar,
or ``[k]`` for the object of an earlier entry, so whatever was shared before saving is stored once
and is shared again after loading.
"""

import hashlib
import json
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis.cov.arguments import is_unknown
from bayes_basis.data import Ensemble, Layout
from bayes_basis.emulators.regressors import UserRegression
from bayes_basis.parameters import Prior
from bayes_basis.storage.groups import Group, Variable
from bayes_basis.storage.labels import FORMS, Note, notes
from bayes_basis.storage.outputs import Outputs
from bayes_basis.storage.schema import RECORDS
from bayes_basis.storage.variables import (
    as_text,
    is_constant,
    is_numeric,
    variable_of,
    variables_in,
)

MANIFEST = "bayes_basis_manifest"

_NAMES = {record.kind: name for name, record in RECORDS.items()}
_LABELLED = (xr.DataArray, xr.Dataset, pd.DataFrame, pd.Series)
_ROWS = {"design": "run", "settings": "experiment", "locations": "station"}
_LONGEST_ATTRIBUTE = 2000  # characters; a reader would not want more in a summary


class Place(NamedTuple):
    """Where a reader of the file finds a value: under `name` in `group`."""

    group: Group
    name: Hashable
    dims: Sequence[str] = ()


class Manifest:
    """All that a file will hold of `root`. Whatever cannot be saved is refused on making this."""

    def __init__(self, root: Any) -> None:
        self._entries: list[list[Any]] = []
        self._tree, self._unnamed = Group(), Group(f"/{MANIFEST}")
        self._outputs: list[Outputs] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # Holding each object keeps its id its own.
        self._homes: dict[int, Group | Variable] = {}
        self._links: list[tuple[Group, Group | Variable]] = []
        self._by_content: dict[Hashable, Variable] = {}
        self._random: set[Any] = set()
        if type(root) not in _NAMES:
            raise _refusal(root, None)
        self._enter(root, self._record(root, self._tree))

    def write(self, file: netCDF4.Dataset) -> None:
        """Write the groups, and then the manifest that points into them."""
        self._tree.write(file, {})
        sizes = {name: len(dim) for name, dim in file.dimensions.items()}
        self._unnamed.write(group := file.createGroup(MANIFEST), sizes)
        for link, home in self._links:
            file[link.path].setncattr("same_as", home.path)
        for outputs in self._outputs:
            outputs.fill(file)
        text = json.dumps(self._entries, default=attrgetter("path")).encode()
        group.createDimension("byte", len(text))
        entries = group.createVariable("entries", np.uint8, ["byte"], fill_value=False)
        entries[:] = np.frombuffer(text, np.uint8)

    def _add(self, value: Any, place: Place | None = None) -> Any:
        """Return the part that stands for `value`, which is shown at `place` if there is one."""
        if isinstance(value, Note):
            try:
                return self._add(value.value)
            except TypeError:
                return str(value.value)
        if value is None or isinstance(value, str | int | float):
            return value
        if id(value) not in self._seen:
            self._enter(value, self._entry(value, place))
        elif place and id(value) in self._homes:
            self._links.append((link := place.group.child(place.name), self._homes[id(value)]))
            link.attrs["same_as"] = ""  # A variable's path is known only once it is written.
        return [self._seen[id(value)][0]]

    def _enter(self, value: Any, entry: list[Any]) -> None:
        self._entries.append(entry)
        self._seen[id(value)] = len(self._entries) - 1, value

    def _entry(self, value: Any, place: Place | None) -> list[Any]:
        if isinstance(value, np.ndarray):
            return self._array(value, place)
        group = place.group.child(place.name) if place else None
        if type(value) in _NAMES:
            return self._record(value, group)
        if is_unknown(value):
            prior = self._prior(value)
            self._enter(prior, self._record(prior, group))
            if group:
                self._homes[id(value)] = group
            return ["distribution", [self._add(prior)]]
        for name, form in FORMS.items():
            # A named tuple would come back as a plain one, so it needs a record of its own.
            if isinstance(value, form.kind) and not (name == "tuple" and hasattr(value, "_fields")):
                parts = form.parts(value)
                places: Sequence[Place | None] = [None] * len(parts)
                if place and group and isinstance(value, _LABELLED):
                    group.variables += variables_in(value, _ROWS.get(str(place.name), "row"))
                    self._settle(value, group)
                elif group and name in ("tuple", "list"):
                    places = [Place(group, number) for number in range(1, len(parts) + 1)]
                elif group and name == "dict":
                    places = [each for key in value for each in (None, Place(group, key))]
                return [name, [*map(self._add, parts, places, strict=True)]]
        raise _refusal(value, group)

    def _record(self, value: Any, group: Group | None) -> list[Any]:
        record = RECORDS[name := _NAMES[type(value)]]
        parts, stored = record.take_apart(value), {}
        if group:
            group.attrs["class"], self._homes[id(value)] = name, group
        if isinstance(value, Layout):
            parts["attrs"] = notes(value.attrs)
        if isinstance(value, Ensemble) and id(value.matrix) not in self._seen:
            self._add_outputs(value, (group or self._unnamed).child("outputs"))
        for key, dims in record.dims.items():
            place = None
            if group and key not in record.unlisted.split():
                _describe(group, key, parts[key])
                place = Place(group, key, dims)
            stored[key] = self._add(parts[key], place)
        return [name, stored]

    def _add_outputs(self, ensemble: Ensemble, group: Group) -> None:
        self._outputs.append(outputs := Outputs.place(ensemble, group))
        self._settle(ensemble.matrix, group)
        layout = self._add(ensemble.layout)
        self._enter(
            ensemble.matrix, ["outputs", [ensemble.n_runs, layout, *outputs.variables.values()]]
        )

    def _settle(self, value: Any, group: Group) -> None:
        """Note that `group` shows `value`, so that its arrays are not stored a second time."""
        self._homes[id(value)] = group
        for variable in group.variables:
            if variable.values is not None and is_numeric(variable.values):
                self._by_content.setdefault(_content(variable), variable)

    def _array(self, array: np.ndarray, place: Place | None) -> list[Any]:
        dtype, shape = array.dtype, array.shape
        if not (array.size and is_numeric(array)):
            items = map(self._add, array.ravel().tolist())
            kind = dtype.str if dtype.kind in "USf" or not array.size else "O"
            return ["items", [kind, self._add(shape), *items]]
        if is_constant(array):
            return ["constant", [self._add(array.flat[0]), self._add(shape)]]
        name = place.name if place else f"array_{len(self._unnamed.variables)}"
        dims = [f"{name}_{axis}" for axis in range(array.ndim)]
        if place and len(place.dims) == array.ndim:
            dims = list(place.dims)
        variable = variable_of(name, dims, array, {})
        equal = self._by_content.setdefault(_content(variable), variable)
        if place or equal is variable:
            equal = (place.group if place else self._unnamed).add(variable)
        if place:
            self._homes[id(array)] = variable
        # BLAS rounds by the order in memory, so that is kept too.
        order = "F" if array.ndim > 1 and array.strides[0] < array.strides[-1] else "C"
        return ["variable", [equal, dtype.name, order]]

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


def _describe(group: Group, key: str, value: Any) -> None:
    """Show a number, a text, or a short list or dict of those, as an attribute of `group`."""
    if isinstance(value, float) or (type(value) is int and abs(value) < 2**63):
        group.attrs[key] = value
    elif isinstance(value, str):
        group.attrs[key] = as_text(value)
    elif isinstance(value, bool) or (isinstance(value, tuple | list | Mapping) and value):
        with suppress(TypeError):
            if len(text := json.dumps(value, ensure_ascii=False)) <= _LONGEST_ATTRIBUTE:
                group.attrs[key] = as_text(text)


def _content(variable: Variable) -> Hashable:
    values = np.ascontiguousarray(variable.values)
    return variable.shape, values.dtype, hashlib.sha256(values.data).digest()


def _refusal(value: Any, group: Group | None) -> TypeError:
    culprit = value.regressor if isinstance(value, UserRegression) else value
    where = f" at {group.path.lstrip('/')}" if group else ""
    return TypeError(
        f"Cannot save the {type(culprit).__name__}{where}: it would need pickle, which runs code "
        "on loading. A file takes only this library's own classes, with numbers, text and dates "
        "as labels. Replace it with one of those, or save the ensemble and the observations "
        "without it and make the rest again after loading."
    )
