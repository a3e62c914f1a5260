"""Observations of the real system, with their error and the simulator's discrepancy."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, is_dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._display import Summary, names, number, representations
from bayes_basis._messages import listing
from bayes_basis.data.alignment import Alignment
from bayes_basis.data.ensemble import Ensemble
from bayes_basis.data.errors import Discrepancy, Errors, check_errors, fix_errors, unknowns_of
from bayes_basis.data.operators import Operator
from bayes_basis.data.pairing import align
from bayes_basis.labels import from_pandas
from bayes_basis.parameters.space import read_columns


def _summary(observations: "Observations") -> Summary:
    """How much is observed, and with what errors."""
    values = observations.values
    arrays = getattr(values, "data_vars", None) or {getattr(values, "name", None) or "": values}
    counts = (
        f"{name}: ".removeprefix(": ") + f"{np.sum(pd.notna(np.asarray(a))):,} of {a.size:,}"
        for name, a in arrays.items()
    )
    facts = {
        "observed": names(counts),
        "error": _described(observations.error),
        "discrepancy": _described(observations.discrepancy),
    }
    if observations.settings is not None:
        facts["experiments"] = str(len(observations.settings))
    if unknowns := observations.unknowns():
        facts["learned"] = names(unknowns)
    return Summary("Observations", facts)


def _described(value: Any) -> str:
    """A covariance as it would be written, with arrays and priors named rather than printed."""
    if value is None:
        return "none"
    if isinstance(value, Real):
        return number(float(value))
    if isinstance(value, Mapping):
        return "{" + names(f"{key}: {_described(each)}" for key, each in value.items()) + "}"
    if is_dataclass(value):
        given = {f.name: getattr(value, f.name) for f in fields(value) if f.repr}
        parts = {name: _described(each) for name, each in given.items() if each is not None}
        if sign := {"Sum": " + ", "Product": " * "}.get(type(value).__name__):
            return f"({sign.join(parts.values())})"
        return f"{type(value).__name__}({', '.join(f'{k}={v}' for k, v in parts.items())})"
    if hasattr(value, "owner"):
        return "learned"
    return f"array{np.shape(value)}" if np.ndim(value) else str(value)


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """Observations z = H f(θ) + η + e of some or all of an ensemble's fields.

    Parameters
    ----------
    values
        z: labelled like one run, by xarray or pandas, and matched to it by label, or a plain array
        of one run's shape. It is in the outputs' units unless it states others. NaN is unobserved.
    error, discrepancy
        The covariances of e and η, on the emulated scale (that of the log, for a logged output).
        One covariance applies to each field independently; a dict gives one for each field.
        ``discrepancy=0`` declares that the simulator is perfect.
    operator
        H, for values that are not the simulator's own cells: an `Operator`, or a dict of them by
        the name of the observed field.
    settings
        The controls of each experiment, a row for each entry along the ``experiment`` dimension
        of `values`. Errors are independent between experiments.
    """

    values: Any
    error: Errors
    discrepancy: Discrepancy = None
    _: KW_ONLY
    operator: Operator | Mapping[str, Operator] | None = None
    settings: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        try:
            values = from_pandas(self.values)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"Expected only numbers in the table of observations, but: {error}. Move its "
                "labels to the index with .set_index(...)."
            ) from None
        if isinstance(values, xr.DataArray | xr.Dataset):
            values = values.compute().copy(deep=True)
        else:
            try:
                values = np.ma.array(values, dtype=float, copy=True).filled(np.nan)
            except (TypeError, ValueError):
                raise TypeError(
                    "Expected the observations as a DataArray, a Dataset or an array of numbers, "
                    f"got {type(values).__name__}."
                ) from None
        object.__setattr__(self, "values", values)
        check_errors(self.error, "error")
        if isinstance(self.discrepancy, Real) and self.discrepancy == 0:
            object.__setattr__(self, "discrepancy", 0)
        elif self.discrepancy is not None:
            check_errors(self.discrepancy, "discrepancy")
        operator = {} if self.operator is None else self.operator
        for each in operator.values() if isinstance(operator, Mapping) else [operator]:
            if not isinstance(each, Operator):
                raise TypeError(
                    "Expected Stations, RegionMeans or WeightedSums as an operator, got "
                    f"{type(each).__name__}. Wrap labelled weights in WeightedSums(...)."
                )
        if self.settings is not None:
            object.__setattr__(self, "settings", _paired(self.settings, values))

    def unknowns(self) -> dict[str, Any]:
        """Return the priors that stand in place of numbers, by names such as ``error_sd``."""
        return unknowns_of(self.error, self.discrepancy)

    def fix(self, values: Mapping[str, float]) -> Self:
        """Return these observations with numbers in place of the named unknowns."""
        error, discrepancy = fix_errors(self.error, self.discrepancy, values)
        return replace(self, error=error, discrepancy=discrepancy)

    def experiments(self) -> list[tuple[pd.Series, Self]]:
        """Return each experiment's controls, by name, and its observations.

        Without `settings` there is one experiment, which sets nothing.
        """
        if self.settings is None:
            return [(pd.Series(dtype=float), self)]
        return [
            (
                setting,
                replace(self, values=self.values.isel(experiment=i, drop=True), settings=None),
            )
            for i, (_, setting) in enumerate(self.settings.iterrows())
        ]

    def first_experiment(self) -> Self:
        """Return the observations of the first experiment, or of the only one."""
        return self.experiments()[0][1]

    def align(self, ensemble: Ensemble) -> Alignment:
        """Match the observations to the cells of `ensemble`, and return them as a vector."""
        first, *others = self.experiments()
        if others:
            raise ValueError(
                f"Expected the observations of one experiment, got {1 + len(others)}. Take them "
                "one at a time from .experiments()."
            )
        return align(first[1].values, self.error, self.discrepancy, self.operator, ensemble)

    __repr__, _repr_html_ = representations(_summary)


def _paired(settings: pd.DataFrame, values: Any) -> pd.DataFrame:
    """Return a row of `settings` for each experiment of `values`: by label if both have them."""
    if not isinstance(settings, pd.DataFrame):
        raise TypeError(
            "Expected `settings` as a DataFrame with a column for each control, got "
            f"{type(settings).__name__}."
        )
    if "experiment" not in getattr(values, "dims", ()):
        raise ValueError(
            "With `settings`, expected labelled observations with a dimension 'experiment'. "
            "Add it with .expand_dims('experiment') or xr.concat([...], 'experiment')."
        )
    if "experiment" in settings.columns:
        settings = settings.set_index("experiment")
    if "experiment" in values.coords:
        labels = values["experiment"].to_numpy()
        if not settings.index.is_unique or not np.isin(labels, settings.index).all():
            raise ValueError(
                f"Expected one row of `settings` for each of the experiments {listing(labels)}, "
                f"got the index {listing(settings.index)}. Use .set_index(...), or drop the "
                "coordinate to match by position."
            )
        settings = settings.loc[labels]
    elif len(settings) != values.sizes["experiment"]:
        raise ValueError(
            f"Expected a row of `settings` for each of {values.sizes['experiment']} experiments, "
            f"got {len(settings)}."
        )
    names = list(settings.columns)
    return pd.DataFrame(read_columns(settings, names), settings.index, names)
