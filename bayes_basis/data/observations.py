"""Observations of the real system, with their error and the simulator's discrepancy."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, is_dataclass, replace
from functools import cached_property
from numbers import Real
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._display import Summary, count, names, number, representations
from bayes_basis.cov import WhiteNoise
from bayes_basis.data.alignment import Alignment
from bayes_basis.data.ensemble import Ensemble
from bayes_basis.data.errors import Discrepancy, Errors, check_errors, fix_errors, unknowns_of
from bayes_basis.data.experiments import ByExperiment, by_experiment, errors_in, paired, values_in
from bayes_basis.data.operators import Operator
from bayes_basis.data.pairing import align
from bayes_basis.data.rows import MEASUREMENT, Rows
from bayes_basis.data.table import read_measurements
from bayes_basis.labels import from_pandas, units_of
from bayes_basis.parameters.tables import as_names


def _summary(observations: Observations) -> Summary:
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
        "discrepancy": "learned"
        if observations.discrepancy is None
        else _described(observations.discrepancy or None),
    }
    if isinstance(rows := observations.operator, Rows):
        intervals = int(rows.intervals[values[MEASUREMENT]].sum())
        kinds = {"measurement": int(values.count()) - intervals, "interval": intervals}
        facts["observed"] = names(count(n, kind) for kind, n in kinds.items() if n)
    if observations.settings is not None:
        facts["experiments"] = str(len(observations.settings))
    if (many := observations.realisations) > 1:
        facts["of"] = "the mean" + f" of {many:g} realisations" * (many < np.inf)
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
    if isinstance(value, ByExperiment):
        return "one for each experiment"
    if is_dataclass(value):
        given = {f.name: getattr(value, f.name) for f in fields(value) if f.repr}
        parts = {name: _described(each) for name, each in given.items() if each is not None}
        if sign := {"Sum": " + ", "Product": " * "}.get(type(value).__name__):
            return f"({sign.join(parts.values())})"
        return f"{type(value).__name__}({', '.join(f'{k}={v}' for k, v in parts.items())})"
    if hasattr(value, "owner"):
        return "learned"
    if isinstance(value, xr.Dataset):
        return _described(dict(value.data_vars))
    if not np.ndim(value):
        return number(float(value)) if isinstance(value, xr.DataArray | np.ndarray) else str(value)
    numbers = pd.to_numeric(np.ravel(value), errors="coerce")
    ends = dict.fromkeys(map(number, (np.fmin.reduce(numbers), np.fmax.reduce(numbers))))
    return f"<{count(np.size(value), 'value')}: {' to '.join(ends)}>"


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """Observations z = H f(θ) + η + e of some or all of an ensemble's fields.

    Parameters
    ----------
    values
        z: labelled like one run, by xarray, pandas or a dict, and matched to it by label, or a
        plain array of one run's shape. It is in the outputs' units unless it states others. NaN is
        unobserved. A dimension ``repeat`` holds measurements that share their discrepancy.
    error, discrepancy
        The covariances of e and η, on the emulated scale (that of the log, for a logged output).
        One covariance applies to each field independently; a dict gives one for each field.
        Leave `discrepancy` out and it is learned. Zero declares that the simulator is perfect.
    operator
        H, for values that are not the simulator's own cells: an `Operator`, or a dict of them by
        the name of the observed field.
    settings
        The controls of each experiment, a row for each entry along the ``experiment`` dimension
        of `values`. Errors are independent between experiments. Each has its own if an sd has
        that dimension too, or if `error` is a list, or a dict by experiment.
    realisations
        For a stochastic simulator, how many of its realisations z is the mean of. By default z is
        one. ``math.inf`` says that z is the mean itself.

    Examples
    --------
    >>> import bayes_basis as bb
    >>> error = bb.cov.WhiteNoise(sd={"peak": 0.5, "size": 10})
    >>> observations = bb.Observations({"peak": 4.0, "size": 45}, error)
    >>> observations.discrepancy is None  # It will be learned.
    True
    """

    values: Any
    error: Errors
    discrepancy: Discrepancy = None
    _: KW_ONLY
    operator: Operator | Mapping[str, Operator] | Rows | None = None
    settings: pd.DataFrame | None = None
    realisations: float = 1

    def __post_init__(self) -> None:
        try:
            values = from_pandas(_from_dict(self.values))
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"Expected only numbers in the table of observations, but: {error}. Move its "
                "labels to the index with .set_index(...), or use Observations.from_table."
            ) from None
        if isinstance(values, xr.DataArray | xr.Dataset):
            values = values.compute().copy(deep=True)
        else:
            try:
                values = np.ma.array(values, dtype=float, copy=True).filled(np.nan)
            except TypeError, ValueError:
                raise TypeError(
                    "Expected the observations as a DataArray, a Dataset, a Series, a dict or an "
                    f"array of numbers, got {type(values).__name__}."
                ) from None
        object.__setattr__(self, "values", values)
        if self.settings is not None:
            object.__setattr__(self, "settings", settings := paired(self.settings, values))
            for role in ("error", "discrepancy"):
                errors = by_experiment(getattr(self, role), settings.index, role)
                object.__setattr__(self, role, errors)
        if not (isinstance(self.realisations, Real) and self.realisations >= 1):
            raise ValueError(
                f"Expected `realisations` of 1 or more, or math.inf, got {self.realisations!r}."
            )
        check_errors(self.error, "error")
        if isinstance(self.discrepancy, Real) and self.discrepancy == 0:
            object.__setattr__(self, "discrepancy", 0)
        elif self.discrepancy is not None:
            check_errors(self.discrepancy, "discrepancy")
        operator = {} if self.operator is None else self.operator
        for each in operator.values() if isinstance(operator, Mapping) else [operator]:
            if not isinstance(each, Operator | Rows):
                raise TypeError(
                    "Expected Stations, RegionMeans or WeightedSums as an operator, got "
                    f"{type(each).__name__}. Wrap labelled weights in WeightedSums(...)."
                )

    @classmethod
    def from_table(
        cls,
        table: pd.DataFrame | str | PathLike[str],
        *,
        error: Errors | None = None,
        discrepancy: Discrepancy = None,
        controls: Sequence[str] = (),
        settings: pd.DataFrame | None = None,
        date_format: str | None = None,
        realisations: float = 1,
    ) -> Self:
        """Read observations from a table with a row for each measurement.

        Times and places between the simulator's are interpolated linearly. Rows that repeat one
        another count separately, and share their discrepancy.

        Parameters
        ----------
        table
            A DataFrame, or a text file or workbook. Each row has a ``value`` and its ``sd``, or an
            interval from ``lower`` to ``upper``, in the output's units or in those of a column
            ``units``. The index or other columns name the output and give its coordinates.
            `history_match` tests intervals one by one, and `calibrate` reads them as ±3 sd.
        error
            A covariance to add to the table's sds, or to use if it has none.
        discrepancy, realisations
            As for `Observations`. A table of intervals alone has no discrepancy unless given one.
        controls
            The columns that hold an experiment's controls. Rows with the same controls, or with
            the same label in a column ``experiment``, form one experiment.
        settings
            The controls of each label in the column ``experiment``, if the table lacks them.
        date_format
            Such as ``"%d/%m/%Y"``, for dates that could be read in two ways.
        """
        read = read_measurements(
            table, as_names(controls), settings, date_format, needs_sd=error is None
        )
        if read.sd is not None:
            error = WhiteNoise(sd=read.sd) + error if error else WhiteNoise(sd=read.sd)  # type: ignore[operator]
        if discrepancy is None and read.rows.intervals.all():
            discrepancy = 0
        return cls(
            read.values,
            error or {},
            discrepancy,
            operator=read.rows,
            settings=read.settings,
            realisations=realisations,
        )

    def intervals_apart(self) -> tuple[Self | None, Self | None]:
        """Return the observations that are intervals, and the rest. Either may be None."""
        if not isinstance(self.operator, Rows):
            return None, self
        marked = self.operator.intervals[self.values[MEASUREMENT]]
        if marked.all() or not marked.any():
            return (self, None) if marked.any() else (None, self)
        stated = self.discrepancy or 0
        intervals = replace(self, values=self.values[marked], discrepancy=stated)
        return intervals, replace(self, values=self.values[~marked])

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
        return list(self._experiments)

    @cached_property
    def _experiments(self) -> list[tuple[pd.Series, Self]]:
        settings, experiments = pd.DataFrame(self.settings), []
        for i, (_, setting) in enumerate(settings.iterrows()):
            error, discrepancy = (
                errors_in(each, i, settings.index, self.values)
                for each in (self.error, self.discrepancy)
            )
            values = values_in(self.values, i, settings.index)
            own = replace(self, values=values, error=error, discrepancy=discrepancy, settings=None)
            experiments.append((setting, own))
        return experiments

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
        only = first[1]
        return align(only.values, only.error, only.discrepancy, self.operator, ensemble)

    __repr__, _repr_html_ = representations(_summary)


def _from_dict(values: Any) -> Any:
    """Return a dict of numbers as a Series, and a dict of fields as a Dataset."""
    if not isinstance(values, Mapping) or isinstance(values, xr.Dataset):
        return values
    if all(not np.ndim(each) and not units_of(each) for each in values.values()):
        return pd.Series({name: np.asarray(each)[()] for name, each in values.items()})
    fields = {name: from_pandas(each) for name, each in values.items()}
    for name, each in fields.items():
        if not isinstance(each, xr.DataArray):
            fields[name] = [f"{name}_dim_{axis}" for axis in range(np.ndim(each))], each
    return xr.Dataset(fields)
