"""Several experiments: the controls of each, and its own part of the errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._messages import listing
from bayes_basis.cov import Cells, Covariance
from bayes_basis.cov.base import Structured
from bayes_basis.cov.terms import Term
from bayes_basis.data.errors import check_errors, map_arrays
from bayes_basis.parameters.tables import read_table

EXPERIMENT = "experiment"


@dataclass(frozen=True, eq=False)
class ByExperiment(Structured):
    """A covariance for each experiment, of which the `chosen` one applies.

    Every experiment keeps them all, so that an unknown has one name throughout.
    """

    labels: tuple[Any, ...]
    parts: tuple[Covariance, ...]
    chosen: int = 0

    def map_hyperparameters(self, change: Callable[[Covariance, str, Any], Any]) -> Self:
        """As for any covariance, over all the `parts`."""
        parts = tuple(part.map_hyperparameters(change) for part in self.parts)
        return self if parts == self.parts else replace(self, parts=parts)

    def _terms(self, cells: Cells) -> list[Term]:
        return self.parts[self.chosen]._terms(cells)


def by_experiment(errors: Any, labels: pd.Index, role: str) -> Any:
    """Return a list of covariances, or a dict of them by experiment, as one covariance."""
    if isinstance(errors, Mapping) and set(errors) & set(labels):
        if lacking := [label for label in labels if label not in errors]:
            raise ValueError(f"Expected `{role}` for the experiments {listing(lacking)} too.")
        errors = [errors[label] for label in labels]
    if isinstance(errors, Mapping):
        return {name: by_experiment(each, labels, role) for name, each in errors.items()}
    if not isinstance(errors, list | tuple):
        return errors
    if len(errors) != len(labels):
        raise ValueError(
            f"Expected `{role}` for each of {len(labels)} experiments, got {len(errors)}."
        )
    for each in errors:
        check_errors({"": each}, role)
    return ByExperiment(tuple(labels.tolist()), tuple(errors))


def errors_in(errors: Any, i: int, labels: pd.Index, values: Any) -> Any:
    """Return the errors of experiment `i`, among those with these `labels` and `values`."""

    def own(array: Any) -> Any:
        if isinstance(array, np.ndarray):
            if EXPERIMENT not in values.dims or array.shape != getattr(values, "shape", None):
                return array
            array = values.copy(data=array).drop_attrs(deep=False)
        if "index" in array.dims and set(array["index"].values.tolist()) == set(labels):
            array = array if labels.dtype.kind in "iu" else array.rename(index=EXPERIMENT)
        if EXPERIMENT not in array.dims:
            return array
        part = array.isel({EXPERIMENT: _position(array, i, labels, values)}, drop=True)
        # An experiment need not observe every field.
        return part.map(_zero_if_blank) if isinstance(part, xr.Dataset) else _zero_if_blank(part)

    def choose(covariance: Covariance) -> Covariance:
        if isinstance(covariance, ByExperiment):
            return replace(covariance, chosen=covariance.labels.index(labels[i]))
        return map_arrays(covariance, own)

    if isinstance(errors, Mapping):
        return {name: errors_in(each, i, labels, values) for name, each in errors.items()}
    return choose(errors) if isinstance(errors, Covariance) else errors


def _zero_if_blank(array: xr.DataArray) -> xr.DataArray:
    return array.fillna(0) if array.isnull().all() else array


def _position(array: Any, i: int, labels: pd.Index, values: Any) -> int:
    """Return where experiment `i` is in `array`: by label if it and the observations have them."""
    own = array.get_index(EXPERIMENT)
    if EXPERIMENT in array.coords and (EXPERIMENT in values.coords or own.isin(labels).any()):
        if own.is_unique and labels[i] in own:
            return int(own.get_indexer(labels[[i]])[0])
    elif len(own) == len(labels):
        return i
    raise ValueError(
        f"Expected the errors to have one entry for each of the experiments {listing(labels)}, "
        f"got {listing(own)}."
    )


def paired(settings: pd.DataFrame, values: Any) -> pd.DataFrame:
    """Return a row of `settings` for each experiment of `values`: by label if both have them."""
    if not isinstance(settings, pd.DataFrame):
        raise TypeError(
            "Expected `settings` as a DataFrame with a column for each control, got "
            f"{type(settings).__name__}."
        )
    if EXPERIMENT not in (*getattr(values, "dims", ()), *getattr(values, "coords", ())) or (
        not values[EXPERIMENT].ndim
    ):
        raise ValueError(
            "With `settings`, expected labelled observations with a dimension 'experiment'. "
            "Add it with .expand_dims('experiment') or xr.concat([...], 'experiment')."
        )
    if EXPERIMENT in settings.columns:
        settings = settings.set_index(EXPERIMENT)
    if EXPERIMENT in values.coords:
        labels = values[EXPERIMENT].to_numpy()
        labels = labels if EXPERIMENT in values.dims else pd.unique(labels)
        if not settings.index.is_unique or not np.isin(labels, settings.index).all():
            raise ValueError(
                f"Expected one row of `settings` for each of the experiments {listing(labels)}, "
                f"got the index {listing(settings.index)}. Use .set_index(...), or drop the "
                "coordinate to match by position."
            )
        settings = settings.loc[labels]
    elif len(settings) != values.sizes[EXPERIMENT]:
        raise ValueError(
            f"Expected a row of `settings` for each of {values.sizes[EXPERIMENT]} experiments, "
            f"got {len(settings)}."
        )
    return read_table(settings, list(settings.columns))


def values_in(values: Any, i: int, labels: pd.Index) -> Any:
    """Return the observations of experiment `i`: a slice of an array, or some rows of a table."""
    if EXPERIMENT in values.dims:
        return values.isel({EXPERIMENT: i}, drop=True)
    return values[values[EXPERIMENT].to_numpy() == labels[i]].drop_vars(EXPERIMENT)
