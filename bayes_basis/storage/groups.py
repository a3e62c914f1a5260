"""A tree of groups and variables, under names and dimensions that netCDF and xarray accept."""

import re
import unicodedata
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import netCDF4
import numpy as np

_LONGEST = 50  # characters, which stay within netCDF's 256 bytes


@dataclass(eq=False)
class Variable:
    """An array in a group. Its `path` is known once the group has been written.

    Without `values`, it holds floats that are written afterwards.
    """

    name: Hashable
    dims: Sequence[Hashable]
    shape: tuple[int, ...]
    values: np.ndarray | None = None
    attrs: Mapping[str, str] = field(default_factory=dict)
    is_coordinate: bool = False
    path: str = ""


@dataclass(eq=False)
class Group:
    """A netCDF group. One that ends up with nothing in it is not written."""

    path: str = ""
    attrs: dict[str, Any] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)
    children: dict[str, Group] = field(default_factory=dict)

    def child(self, name: Hashable) -> Group:
        """Return a new group inside this one."""
        name = _free_name(name, self.children)
        self.children[name] = Group(f"{self.path}/{name}")
        return self.children[name]

    def add(self, variable: Variable) -> Variable:
        """Put `variable` in this group, and return it."""
        self.variables.append(variable)
        return variable

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to write."""
        inside = self.children.values()
        return not (self.attrs or self.variables) and all(child.is_empty for child in inside)

    def write(self, target: netCDF4.Dataset, outer: Mapping[str, int]) -> None:
        """Write everything into `target`, given the sizes of the dimensions around it."""
        children = {name: child for name, child in self.children.items() if not child.is_empty}
        dims: dict[tuple[Hashable, int], str] = {}
        for variable in self.variables:
            for dim, size in zip(variable.dims, variable.shape, strict=True):
                if (dim, size) not in dims:
                    # xarray requires a dimension to keep its size in all the groups below it.
                    unlike = (name for name, other in outer.items() if other != size)
                    dims[dim, size] = _free_name(dim, {*children, *dims.values(), *unlike})
                    target.createDimension(dims[dim, size], size)
        sizes = {**outer, **{name: size for (_, size), name in dims.items()}}
        coordinates = []
        for variable in self.variables:
            own = [dims[pair] for pair in zip(variable.dims, variable.shape, strict=True)]
            name = _free_name(variable.name, {*children, *sizes, *target.variables})
            if variable.is_coordinate and list(variable.dims) == [variable.name]:
                name = own[0]
            elif variable.is_coordinate:  # These are listed with spaces between them.
                name = _free_name(name.replace(" ", "_"), {*children, *sizes, *target.variables})
                coordinates.append(name)
            _write_variable(variable, target, name, own)
            variable.path = f"{self.path}/{name}"
        target.setncatts(self.attrs)
        if coordinates:
            target.setncattr("coordinates", " ".join(coordinates))
        for name, child in children.items():
            child.write(target.createGroup(name), sizes)


def _write_variable(variable: Variable, group: netCDF4.Dataset, name: str, dims: list[str]) -> None:
    values = variable.values
    dtype: Any = float if values is None else str if values.dtype.kind == "O" else values.dtype
    created = group.createVariable(name, dtype, dims, fill_value=False)
    created.set_auto_maskandscale(False)
    created.setncatts(variable.attrs)
    if values is not None:
        created[...] = values


def _free_name(label: Hashable, taken: Container[str]) -> str:
    """Return the nearest name to `label` that netCDF takes, numbered if it is `taken`."""
    name = unicodedata.normalize("NFC", str(label))[:_LONGEST].strip()
    name = re.sub(r"^\W|[^\w .+()'%°-]", "_", name) or "_"
    numbered = (f"{name}_{number}" for number in count(2))
    return next(each for each in numbered if each not in taken) if name in taken else name
