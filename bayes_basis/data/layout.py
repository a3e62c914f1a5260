"""The map between labelled fields and the plain vectors that the numerics work on."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bayes_basis._messages import listing, suggestion
from bayes_basis._types import Floats, Ints
from bayes_basis.cov import Cells
from bayes_basis.data.transforms import TRANSFORMS, to_emulated
from bayes_basis.labels import conversion, from_pandas, in_units_of, positions_in

type Labelled = xr.DataArray | xr.Dataset

UNNAMED = "output"
"""The name of a field that came without one."""


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each cell of each field sits in a vector of length ℓ.

    Attributes
    ----------
    templates
        For each field, the dimensions, coordinates and attributes of one run.
    indices
        For each field, the ascending flat positions in its template that the vector holds.
    transforms
        For each field, the scale of the vector: ``"identity"``, ``"log"`` or ``"sqrt"``.
    is_dataset, attrs
        Whether the fields came as a Dataset, and its attributes.
    """

    templates: Mapping[str, xr.DataArray]
    indices: Mapping[str, Ints]
    transforms: Mapping[str, str]
    is_dataset: bool = False
    attrs: Mapping[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def fields(self) -> Mapping[str, slice]:
        """The part of the vector that each field takes."""
        ends = np.cumsum([0, *(index.size for index in self.indices.values())]).tolist()
        return {name: slice(ends[i], ends[i + 1]) for i, name in enumerate(self.indices)}

    @property
    def size(self) -> int:
        """The length of the vector, ℓ."""
        return sum(index.size for index in self.indices.values())

    @property
    def n_masked(self) -> int:
        """The number of cells that the vector leaves out."""
        return sum(template.size for template in self.templates.values()) - self.size

    def cells(self, name: str) -> Cells:
        """Return the cells of one field, as covariances take them."""
        template = self.templates[name]
        if self.transforms[name] != "identity":  # Errors on that scale lack the field's units.
            template = template.assign_attrs(units="")
        return Cells(template, self.indices[name])

    def columns(self, name: str) -> Ints:
        """Return, for each cell of a field's template, its place in the vector, or -1 if masked."""
        columns = np.full(self.templates[name].size, -1)
        columns[self.indices[name]] = np.arange(self.fields[name].start, self.fields[name].stop)
        return columns

    def label(
        self, rows: Floats, dims: Sequence[str] = (), coords: Mapping[Any, Any] | None = None
    ) -> Labelled:
        """Label (..., ℓ) `rows` like the outputs, with NaN in masked cells and no transform.

        `dims` names the leading axes, and `coords` labels them.
        """
        rows = np.asarray(rows)
        leading = rows.shape[:-1]
        if len(leading) != len(dims) or rows.shape[-1] != self.size:
            raise ValueError(f"Expected an array {(*dims, self.size)}, got {rows.shape}.")
        return self.wrap({name: self.unmask(rows, name) for name in self.templates}, dims, coords)

    def unmask(self, rows: Floats, name: str) -> Floats:
        """Return one field of (..., ℓ) `rows` in the shape of its template, with NaN if masked."""
        template, values = self.templates[name], rows[..., self.fields[name]]
        if values.shape[-1] < template.size:
            filled = np.full((*rows.shape[:-1], template.size), np.nan)
            filled[..., self.indices[name]] = values
            values = filled
        return values.reshape(rows.shape[:-1] + template.shape)

    def wrap(
        self, fields: Mapping[str, Any], dims: Sequence[str], coords: Mapping[Any, Any] | None
    ) -> Labelled:
        """Label the results of `unmask`, which may be lazy."""
        arrays = {
            name: xr.DataArray(fields[name], t.coords, (*dims, *t.dims), attrs=t.attrs).rename(
                t.name
            )
            for name, t in self.templates.items()
        }
        labelled = xr.Dataset(arrays, attrs=self.attrs) if self.is_dataset else arrays.popitem()[1]
        return labelled.assign_coords(coords) if coords else labelled

    def to_user(self, rows: Floats) -> Floats:
        """Return (..., ℓ) `rows` in the user's units: the same array if nothing is transformed."""
        if set(self.transforms.values()) == {"identity"}:
            return rows
        values = np.empty(rows.shape)
        for name, part in self.fields.items():
            values[..., part] = TRANSFORMS[self.transforms[name]].inverse(rows[..., part])
        return values

    def moments_to_user(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Overwrite Gaussians on the emulated scale with their mean and sd in the user's units."""
        for name, part in self.fields.items():
            if self.transforms[name] != "identity":
                moments = TRANSFORMS[self.transforms[name]].moments
                mean[..., part], variance[..., part] = moments(mean[..., part], variance[..., part])
        return mean, np.sqrt(variance, out=variance)

    def flatten(self, outputs: Labelled | Floats, *, patterns: bool = False) -> Floats:
        """Return outputs with one extra dimension as (k, ℓ) rows on the emulated scale.

        Cells are matched by label, and those that `outputs` lacks are NaN. Units are converted.
        `patterns` are differences that are already on the emulated scale, as basis vectors are.
        """
        arrays = self.match(from_pandas(outputs), "the outputs")
        if missing := self.templates.keys() - arrays.keys():
            raise ValueError(f"Expected the field {listing(missing)}, got {listing(arrays)}.")
        parts = []
        for name, template in self.templates.items():
            array, what = arrays[name], f"the output {name!r}"
            if not isinstance(array, xr.DataArray):
                array = xr.DataArray(array, template.coords, ("run", *template.dims))
            extra = ["run"] if "run" in array.dims else list(set(array.dims) - set(template.dims))
            if set(extra) == {"index", "columns"}:  # A table has a run on each row.
                extra = ["index"]
            if len(extra) != 1:
                raise ValueError(
                    f"Expected {what} to have one dimension, such as 'run', beside "
                    f"{template.dims}; got {array.dims}."
                )
            # Aligning the cells' positions once serves every row.
            array = array.transpose(extra[0], ...)
            if patterns:
                array = in_units_of(array, self.cells(name).template, what)
            source = positions_in(template_of(array, extra[0]), template, what)[self.indices[name]]
            values = array.to_numpy().reshape(len(array), -1)[:, source].astype(float, copy=False)
            values[:, source < 0] = np.nan
            if not patterns:
                values = conversion(array, template, what)(values)
                values = to_emulated(values, self.transforms[name], what)
            parts.append(values)
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def as_fields(self, values: Any) -> Any:
        """Return a table whose columns or index name the fields as a Dataset of them."""
        for dim in values.dims if isinstance(values, xr.DataArray) else ():
            own = any(dim in template.dims for template in self.templates.values())
            if not own and self.templates.keys() & set(values[dim].to_numpy().tolist()):
                return values.to_dataset(dim)
        return values

    def match(self, values: Labelled | Floats, what: str) -> dict[str, Any]:
        """Return those of the fields that `values` holds, by name, in the layout's order."""
        known, values = self.templates, self.as_fields(values)
        if isinstance(values, xr.Dataset):
            if found := {name: values[name] for name in known if name in values.data_vars}:
                return found
            given = list(values.data_vars)
        else:
            name = getattr(values, "name", None)
            if len(known) == 1 or name in known:
                return {str(name) if name in known else next(iter(known)): values}
            given = [name or "an unnamed array"]
        raise ValueError(
            f"Expected {what} to be named like the ensemble's fields ({listing(known)}), got "
            f"{listing(given)}.{suggestion(given[0], known) if given else ''} Use .rename()."
        )


def template_of(array: xr.DataArray, dim: Hashable) -> xr.DataArray:
    """Return the labels of `array` without `dim`, over values that take no memory."""
    sizes = {name: size for name, size in array.sizes.items() if name != dim}
    coords = {name: c.variable for name, c in array.coords.items() if dim not in c.dims}
    blank = np.broadcast_to(np.nan, tuple(sizes.values()))
    return xr.DataArray(blank, coords, tuple(sizes), array.name, array.attrs).compute()
