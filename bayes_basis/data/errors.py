"""Error and discrepancy covariances by field, and the names of their unknowns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr

from bayes_basis._messages import listing, suggestion
from bayes_basis.cov import Covariance, Sum
from bayes_basis.labels.units import has_own_units
from bayes_basis.parameters.prior import Prior

type Errors = Covariance | Mapping[str, Covariance]
type Discrepancy = Errors | Literal[0] | None


def check_errors(errors: Any, role: str) -> None:
    """Refuse anything but a covariance or a dict of them."""
    for each in errors.values() if isinstance(errors, Mapping) else [errors]:
        if not isinstance(each, Covariance):
            raise TypeError(
                f"Expected `{role}` as a covariance or a dict of them by field, got "
                f"{type(each).__name__}. Use bb.cov.WhiteNoise(sd=...) for independent errors, "
                "or bb.cov.Matrix(...) for a matrix."
            )


def by_field(errors: Discrepancy, names: Iterable[str]) -> dict[str, Covariance]:
    """Return the covariance of each of the fields `names` that has one."""
    if isinstance(errors, Covariance):
        return dict.fromkeys(names, errors)
    return {name: errors[name] for name in names if name in errors} if errors else {}


def unknowns_of(error: Errors, discrepancy: Discrepancy) -> dict[str, Any]:
    """Return the unknowns, named by role, field (where a dict was given) and argument."""
    return {
        prefix + name: unknown
        for role, errors in (("error", error), ("discrepancy", discrepancy))
        for _, prefix, covariance in _parts(errors, role)
        for name, unknown in covariance.unknowns().items()
    }


def fix_errors(
    error: Errors, discrepancy: Discrepancy, values: Mapping[str, float]
) -> tuple[Any, Any]:
    """Return both with numbers in place of the unknowns that `values` names."""
    known = unknowns_of(error, discrepancy)
    for name in values:
        if name not in known:
            raise ValueError(
                f"Expected an unknown among {listing(known)}, got {name!r}."
                + suggestion(name, known)
            )

    def fix(errors: Discrepancy, role: str) -> Discrepancy:
        fixed = {
            field: covariance.fix(
                {
                    key: values[prefix + key]
                    for key in covariance.unknowns()
                    if prefix + key in values
                }
            )
            for field, prefix, covariance in _parts(errors, role)
        }
        return fixed if isinstance(errors, Mapping) else fixed.get("", errors)

    return fix(error, "error"), fix(discrepancy, "discrepancy")


def median_of(unknown: Any, name: str) -> float:
    """Return the prior median of an unknown, which may be any expression in a user's model."""
    import pymc as pm

    try:
        return float(Prior(unknown, name).quantile(0.5))
    except ValueError:
        if isinstance(getattr(unknown.owner, "op", None), pm.Flat | pm.HalfFlat):
            raise
        return float(np.median(pm.draw(unknown, 1001, random_seed=0, mode="FAST_COMPILE")))


def arrays_in(part: Any) -> Iterator[np.ndarray | xr.DataArray]:
    """Yield the sds, patterns and matrices that a covariance holds."""
    if isinstance(part, Covariance | xr.Dataset):
        for each in (part.data_vars if isinstance(part, xr.Dataset) else vars(part)).values():
            yield from arrays_in(each)
    elif isinstance(part, np.ndarray | xr.DataArray):
        yield part


def map_arrays(covariance: Covariance, change: Callable[[Any], Any]) -> Covariance:
    """Return a covariance with ``change(array)`` for each sd, pattern and matrix that it holds."""

    def changed(part: Any) -> Any:
        if isinstance(part, Covariance):
            return map_arrays(part, change)
        return change(part) if isinstance(part, np.ndarray | xr.DataArray | xr.Dataset) else part

    parts = {name: changed(part) for name, part in vars(covariance).items()}
    return covariance._with(
        {k: new for k, new in parts.items() if new is not getattr(covariance, k)}
    )


def has_unlabelled_array(part: Any) -> bool:
    """Say whether a covariance holds a plain array, which only its order ties to the cells."""
    return any(isinstance(array, np.ndarray) for array in arrays_in(part))


def states_units(part: Any) -> bool:
    """Say whether every term of a covariance takes its size from an array that has units."""
    if isinstance(part, Covariance):
        stated = [states_units(each) for each in vars(part).values()]
        return sum(stated) == (2 if isinstance(part, Sum) else 1)
    if isinstance(part, xr.Dataset):
        return all(map(has_own_units, part.data_vars.values()))
    return has_own_units(part)


def has_lengthscale(part: Any, name: Any) -> bool:
    """Say whether a covariance has a length scale along the coordinate `name`."""
    return isinstance(part, Covariance) and (
        name in getattr(part, "lengthscale", ())
        or any(has_lengthscale(each, name) for each in vars(part).values())
    )


def _parts(errors: Discrepancy, role: str) -> Iterator[tuple[str, str, Covariance]]:
    """Yield the field, the prefix of its unknowns and the covariance."""
    if isinstance(errors, Covariance):
        yield "", f"{role}_", errors
    elif errors:
        yield from ((field, f"{role}_{field}_", each) for field, each in errors.items())
