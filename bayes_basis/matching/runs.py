"""`match_runs`: the simulator's own runs against the observations, with no emulator between."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import chi2, norm

from bayes_basis._batches import batches
from bayes_basis._messages import listing
from bayes_basis._progress import activity
from bayes_basis._types import Floats, Ints
from bayes_basis.basis.selection import RISK
from bayes_basis.data import Alignment, Ensemble, Observations
from bayes_basis.data.lazy import fetch
from bayes_basis.data.rows import INTERVAL_SDS, Rows

_SAME_SETTING = 1e-6  # of a control's range, which allows for a design that was saved as text


class _Misses(NamedTuple):
    """One column of the table, at some of the runs."""

    name: str
    values: Floats
    cells: int = 1  # that a field's root mean square is over
    signed: bool = True
    interval: bool = False

    def limit(self, risk: float) -> float:
        if self.interval:
            return INTERVAL_SDS
        if self.cells == 1:
            return max(INTERVAL_SDS, float(norm.isf(risk / 2)))
        return float(np.sqrt(chi2.isf(risk, self.cells) / self.cells))


@activity("Comparing the runs with the observations")
def match_runs(ensemble: Ensemble, observations: Observations) -> pd.DataFrame:
    """Say which runs match the observations, and by how much each misses each target.

    Misses are in sds of the error plus any stated discrepancy, on the emulated scale. An error
    that has a prior is taken at its median, and a discrepancy that was left out counts as none.
    So does a stochastic simulator's own noise.

    - A named value or an interval has a column of its own: (run − observed) / sd. The ends of an
      interval are at ±3. Of repeated measurements, the column has the one missed by most.
    - Any other field has the root mean square √(eᵀW⁻¹e / ℓ) of its ℓ differences e, which allows
      for their correlation. It is about 1 at the true parameters.
    - With several experiments, columns are named ``"experiment: target"``. A run is compared only
      with those experiments whose controls it was made at, and is NaN for the others.

    Returns
    -------
    pandas.DataFrame
        A row for each run. ``matches`` says that the run was compared, and that no miss is larger
        than its limit in ``.attrs["limits"]``. An interval's limit is 3. The other columns share a
        0.5% chance of failing a run at the true parameters, and a single value's limit is at
        least 3. ``.attrs["fields"]`` lists the columns that are a root mean square.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayes_basis as bb
    >>> design = pd.DataFrame({"rate": [0.2, 0.5, 0.9]})
    >>> runs = pd.DataFrame({"peak": 10 * design.rate, "size": 100 * design.rate})
    >>> ensemble = bb.Ensemble(design, runs, {"rate": (0, 1)})
    >>> error = bb.cov.WhiteNoise(sd={"peak": 0.5, "size": 10})
    >>> table = bb.match_runs(ensemble, bb.Observations({"peak": 5.5, "size": 45}, error))
    >>> table.loc[1].to_dict()
    {'peak': -1.0, 'size': 0.5, 'matches': True}
    """
    if not isinstance(ensemble, Ensemble):
        raise TypeError(
            f"Expected an Ensemble of runs first, but got {type(ensemble).__name__}. An NROY "
            "space has its runs in nroy.emulator.ensemble."
        )
    if not isinstance(observations, Observations):
        raise TypeError(
            f"Expected Observations second, but got {type(observations).__name__}. Give the values "
            "with their error, as in bb.Observations(z, bb.cov.WhiteNoise(sd=...))."
        )
    found = list(_columns(ensemble, observations))
    if not found:
        raise ValueError(
            "Expected some runs at the controls of an experiment, but none has the same "
            f"{listing(ensemble.space.controls)}. Make runs there, as nroy.design does."
        )
    # A run is at fault only in the columns that it is compared in, so only those share the risk.
    tests = np.zeros(ensemble.n_runs)
    for rows, column in found:
        tests[rows] += not column.interval
    risk = RISK / max(tests.max(), 1)

    columns, limits, fields = {}, {}, []
    for rows, column in found:
        name = column.name
        while name in columns or name == "matches":
            name += "'"
        columns[name], limits[name] = np.full(ensemble.n_runs, np.nan), column.limit(risk)
        columns[name][rows] = column.values
        fields += [name] * (not column.signed)
    table = pd.DataFrame(columns, ensemble.design.index)
    # The slack keeps a count that lies exactly on the end of its interval.
    missed = table.abs().gt(pd.Series(limits) * (1 + 1e-9)).any(axis=1)
    table = table.assign(matches=table.notna().any(axis=1) & ~missed)
    table.attrs = {"limits": limits, "fields": fields}
    return table


def runs_at(ensemble: Ensemble, setting: pd.Series) -> Ints:
    """The positions of the runs that were made at these controls."""
    controls = ensemble.values[:, len(ensemble.space.names) :]
    gaps = np.abs(controls - ensemble.space.setting(setting))
    return np.flatnonzero((gaps <= _SAME_SETTING * np.ptp(controls, axis=0)).all(axis=1))


def _columns(ensemble: Ensemble, observations: Observations) -> Iterator[tuple[Ints, _Misses]]:
    experiments = observations.experiments()
    for setting, own in experiments:
        rows = runs_at(ensemble, setting)
        prefix = f"{setting.name}: " if len(experiments) > 1 else ""
        for part, intervals in zip(own.intervals_apart(), (True, False), strict=True):
            if part is not None and len(rows) and _observes(part):
                for column in _misses(ensemble, rows, part.align(ensemble), intervals):
                    yield rows, column._replace(name=prefix + column.name)


def _observes(observations: Observations) -> bool:
    """An experiment in a table may have only intervals, or none."""
    return not isinstance(observations.operator, Rows) or bool(observations.values.count())


def _misses(
    ensemble: Ensemble, rows: Ints, alignment: Alignment, intervals: bool
) -> Iterator[_Misses]:
    """The columns for one experiment's intervals, or for its other observations."""
    covariances = alignment.covariances()
    factors = {
        name: covariance.factor(alignment.cells(name))
        for name, covariance in covariances.items()
        if not (intervals or alignment.is_named(name))
    }
    parts: dict[str, list[Floats]] = {name: [] for name in covariances}
    for batch in batches(len(rows), ensemble.layout.size):
        gaps = alignment.observe(fetch(ensemble.matrix[rows[batch]])) - alignment.values
        for name, part in alignment.fields.items():
            own = gaps[:, part]
            parts[name].append(
                np.linalg.norm(factors[name].whiten(own), axis=1) if name in factors else own
            )

    for name, pieces in parts.items():
        gaps, cells = np.concatenate(pieces), alignment.cells(name)
        if name in factors:
            yield _Misses(name, gaps / np.sqrt(cells.size), cells.size, signed=False)
            continue
        # A discrepancy moves each end of an interval out by three of its sds, as in a wave.
        terms = [alignment.error, alignment.discrepancy] if intervals else [covariances]
        sd = np.sqrt([each[name].variance(cells) for each in terms if name in each]).sum(axis=0)
        misses, labels = gaps / sd, pd.Series(alignment.cell_labels(name))
        for label, repeats in labels.groupby(labels, sort=False).indices.items():
            own = misses[:, repeats]
            worst = own[np.arange(len(own)), np.abs(own).argmax(axis=1)]
            yield _Misses(str(label), worst, interval=intervals)
