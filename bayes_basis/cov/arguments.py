"""Checking standard deviations and length scales, and spreading them over cells."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._types import Floats
from bayes_basis.cov.cells import Cells
from bayes_basis.cov.coordinates import DURATIONS, GREAT_CIRCLE, in_days
from bayes_basis.labels import (
    align_to,
    cell_names,
    from_pandas,
    in_units_of,
    named_like,
    part_of,
    units_of,
)


def is_unknown(value: Any) -> bool:
    """Whether `value` is a PyTensor variable, which ``pm.X.dist(...)`` also returns."""
    return any(kind.__module__.startswith("pytensor.") for kind in type(value).__mro__)


def checked_sd(sd: Any) -> Any:
    """`sd` as a float, a private copy of a field, or an unknown."""
    if is_unknown(sd):
        return _single(sd, "sd")
    if isinstance(sd, xr.Dataset):
        return sd.map(lambda field: xr.DataArray(checked_sd(field)))
    if isinstance(sd, Mapping) and not any(map(is_unknown, sd.values())):
        by_name = {name: checked_sd(each) for name, each in sd.items()}
        if not all(isinstance(each, float) for each in by_name.values()):
            return by_name
        sd = pd.Series(by_name)
    try:
        if sd is None or isinstance(sd, str):
            raise TypeError
        values = as_floats(sd := from_pandas(sd))
    except TypeError, ValueError:
        raise TypeError(
            f"Expected sd to be a number, a field or a prior such as pm.HalfNormal.dist(1), got "
            f"{sd!r}."
        ) from None
    bad = (values < 0) | np.isinf(values) | np.isnan(values).all()
    if bad.any():
        raise ValueError(
            f"Expected a finite sd that is not negative, got {values[bad].flat[0]}. "
            "Give the standard deviation of the error, in the units of the output."
        )
    if values.ndim == 0 and not units_of(sd):
        return float(values)
    return sd.copy(data=values) if isinstance(sd, xr.DataArray) else values


def checked_lengthscale(lengthscale: Any) -> dict[str, Any]:
    """A private copy of `lengthscale`, with positive numbers, durations or unknowns."""
    if not isinstance(lengthscale, Mapping) or not lengthscale:
        raise TypeError(
            "Expected lengthscale to map coordinate names to lengths, such as {'time': 0.1}, got "
            f"{lengthscale!r}."
        )
    checked = {}
    for name, length in lengthscale.items():
        if isinstance(length, xr.DataArray | np.ndarray) and length.ndim == 0:
            length = np.asarray(length)[()]
        if is_unknown(length):
            checked[name] = _single(length, f"the length scale of {name!r}")
            continue
        is_duration = isinstance(length, DURATIONS)
        if not (name != GREAT_CIRCLE if is_duration else isinstance(length, Real)):
            raise TypeError(
                f"Expected the length scale of {name!r} to be a number, a prior or, for times, "
                f"a duration, got {length!r}."
            )
        if not 0 < (in_days(length) if is_duration else length) < np.inf:
            raise ValueError(
                f"Expected a positive, finite length scale for {name!r}, got {length!r}. "
                "Leave the coordinate out to make its cells independent."
            )
        checked[name] = length if is_duration else float(length)
    return checked


def as_floats(values: Any) -> Floats:
    """A copy of `values` as floats, with NaN where they are masked."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    return np.array(values, dtype=float)


def sd_at(sd: Any, cells: Cells) -> Floats:
    """The standard deviation of each cell."""
    template = cells.template
    if isinstance(sd, float):
        return np.full(cells.size, sd)
    if isinstance(sd, Mapping):
        if template.name not in sd:
            raise ValueError(f"Expected an sd for {template.name!r}, got only {list(sd)}.")
        return sd_at(checked_sd(sd[template.name]), cells)
    if isinstance(sd, xr.DataArray):
        for dim in set(sd.dims) - set(template.dims):  # A table may have an sd for each field.
            if template.name in sd[dim].to_numpy().tolist():
                sd = sd.sel({dim: template.name}, drop=True)
            elif not template.ndim and isinstance(sd[dim].values[0], str):
                return sd_at(dict.fromkeys(sd[dim].to_numpy().tolist()), cells)
        sd = named_like(in_units_of(sd, template, "sd"), template, "sd")
        aligned = align_to(sd, part_of(template, sd.dims), "sd")
        values = cells.pick(aligned.values, aligned.dims)
    elif np.squeeze(sd).shape == template.squeeze().shape:
        values = sd.reshape(-1)[cells.index]
    else:
        raise ValueError(
            f"Expected sd to have the field's shape, {template.shape}, got {sd.shape}. "
            "Pass a DataArray to broadcast it by dimension name."
        )
    if (missing := cells.index[np.isnan(values)]).size:
        raise ValueError(
            f"Expected an sd at every cell in use, got NaN or no label at {missing.size} of "
            f"{cells.size}, such as {cell_names(template, missing[:1])[0] or template.name}. Fill "
            "them in, or set the observations there to NaN."
        )
    return values


def _single(unknown: Any, what: str) -> Any:
    if unknown.ndim:
        raise ValueError(
            f"Expected a scalar prior for {what}, got one with {unknown.ndim} dimensions. To "
            "learn the size of a known pattern, use Scaled(WhiteNoise(sd=pattern), sd=prior)."
        )
    return unknown
