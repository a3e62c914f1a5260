"""How well an emulator predicts runs that it never saw."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri
from scipy.stats import binom

from bayes_basis._display import Summary, count, number, representations
from bayes_basis._types import Ints
from bayes_basis.data import Ensemble, Observations
from bayes_basis.data.lazy import fetch
from bayes_basis.emulators.bias import FALSE_ALARM, local_bias
from bayes_basis.emulators.groups import N_FOLDS, find_groups
from bayes_basis.emulators.model import Batches, FieldModel, Prediction

_LEVELS = np.append(np.arange(1, 20) / 20, 0.99)
_LEAST_COVERAGE = 0.9  # of 95% intervals
_LEAST_SKILL = 0.5
_MOST_NAMED = 5


def _summary(validation: Validation) -> Summary:
    """Skill, coverage and any problems."""
    runs, kind = validation.runs, "left-out run" if validation.cross_validated else "new run"
    facts = {
        "variance predicted": f"{validation.field_skill:.1%}",
        "inside 95% intervals": f"{validation.coverage:.0%}",
        "median RMSE": number(runs["rmse"].median()),
    }
    if "w_error" in runs:
        facts["median W error"] = f"{runs['w_error'].median():.3g} (1 is the observations' error)"
    title = f"Validation on {count(len(runs), kind)}" + ": no problems found" * validation.ok
    return Summary(title, facts, cautions=validation.problems)


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """An emulator's predictions of unseen runs, beside the runs. See `FieldEmulator.validate`.

    Errors are true minus predicted, on the emulated scale. For a per-cell emulator, `vector`
    numbers a sample of the cells.

    Attributes
    ----------
    ensemble
        The runs that were predicted.
    coefficients
        `true`, `predicted` and `sd`, by `run` and `vector`.
    runs
        For each run, its `rmse` over the cells and the `coverage` of their 95% intervals. Given
        observations, also its `w_error`, eᵀW⁻¹e / ℓ, which is 1 for an error as large as theirs.
        Table 1 of Salter and Williamson (2022) gives the medians.
    field_skill
        The share of the runs' variance that is predicted, averaged over the fields.
    """

    emulator: FieldModel
    ensemble: Ensemble
    coefficients: xr.Dataset
    runs: pd.DataFrame
    field_skill: float

    @property
    def cross_validated(self) -> bool:
        """Whether the runs are the emulator's own, each predicted by a fit without it."""
        return self.ensemble is self.emulator.ensemble

    @property
    def skill(self) -> pd.Series:
        """R² of each vector's coefficient: 1 is perfect, and 0 no better than the mean."""
        true = self._table("true")
        squares = ((true - self._table("predicted")) ** 2).mean()
        return (1 - squares / true.var(ddof=0)).rename("skill")

    @property
    def standardised_errors(self) -> pd.DataFrame:
        """Errors over their sds, by run and vector. Plot them against `ensemble.design`."""
        return (self._table("true") - self._table("predicted")) / self._table("sd")

    @property
    def coverage(self) -> float:
        """The share of coefficients inside their 95% intervals."""
        return float(self.coverage_curve[0.95])

    @property
    def coverage_curve(self) -> pd.Series:
        """The share of coefficients inside central intervals, by their nominal level."""
        errors = np.abs(self.standardised_errors.to_numpy())
        shares = [np.mean(errors <= limit) for limit in ndtri((1 + _LEVELS) / 2)]
        return pd.Series(shares, pd.Index(_LEVELS, name="level"), name="coverage")

    @cached_property
    def bias(self) -> pd.DataFrame:
        """For each vector and input, the range from `lower` to `upper` with the clearest bias.

        `mean_error` is the mean standardised error there, and `p_value` allows for all the tests
        made. A range is `flagged` if its bias is both significant at 1% and over one sd.
        """
        true, sd = self._table("true"), self._table("sd").to_numpy()
        errors = (true - self._table("predicted")).to_numpy()
        design = pd.DataFrame(self.ensemble.values, columns=list(self.ensemble.space.columns))
        return local_bias(design, true, errors, sd, self._groups)

    @cached_property
    def problems(self) -> tuple[str, ...]:
        """What speaks against the emulator, in plain sentences."""
        found, noun = [], self.emulator.quantity
        if len(constant := self.emulator.fallbacks):
            names = ", ".join(map(str, constant[:_MOST_NAMED]))
            more = f" and {len(constant) - _MOST_NAMED} more" * (len(constant) > _MOST_NAMED)
            found.append(
                f"No Gaussian process could be fitted to {noun} {names}{more}, which fell back to "
                "a constant variance."
            )
        if self.field_skill < _LEAST_SKILL:
            found.append(
                f"The emulator predicts only {max(self.field_skill, 0):.0%} of the variance of "
                "unseen runs. Add runs, narrow the priors or transform the outputs."
            )
        n = self._groups.max() + 1
        if binom.cdf(round(n * self.coverage), n, _LEAST_COVERAGE) < 5 * FALSE_ALARM:
            found.append(
                f"The emulator is overconfident: its 95% intervals hold {self.coverage:.0%} of "
                "the true values. Add runs where it is used."
            )
        worst = self.bias[self.bias["flagged"]].sort_values("p_value").reset_index()
        for row in worst.drop_duplicates("input").head(_MOST_NAMED).to_dict("records"):
            where = f"between {row['lower']:.4g} and {row['upper']:.4g}"
            if choice := self.ensemble.space.choices.get(row["input"]):
                levels = choice.levels[round(row["lower"]) : round(row["upper"]) + 1]
                where = " or ".join(map(str, levels))
            found.append(
                f"Where {row['input']} is {where}, "
                f"{noun} {row['vector']} is predicted too "
                f"{'low' if row['mean_error'] > 0 else 'high'}, by {abs(row['mean_error']):.1f} "
                "standard deviations on average. Add runs there."
            )
        return tuple(found)

    @property
    def ok(self) -> bool:
        """Whether there are no `problems`."""
        return not self.problems

    def field(self, run: Hashable) -> Prediction:
        """The predicted field of the run with this label, in the user's units."""
        labels = self.ensemble.design.index
        if run not in labels:
            raise ValueError(
                f"Expected the label of a validated run, such as {labels[0]}, but got {run!r}."
            )
        positions = labels.get_indexer(pd.Index([run]))
        _, mean, variance = next(_predictions(self.emulator, self.ensemble, positions))
        return self.emulator.label_moments(mean[0], variance[0])

    __repr__, _repr_html_ = representations(_summary)

    def _table(self, name: str) -> pd.DataFrame:
        values = self.coefficients[name]
        return pd.DataFrame(values.data, self.ensemble.design.index, values.indexes["vector"])

    @cached_property
    def _groups(self) -> Ints:
        """Runs so close that their errors count as one."""
        inputs = self.ensemble.inputs
        distinct, groups = np.unique(inputs.round(3), axis=0, return_inverse=True)
        return find_groups(inputs) if len(distinct) > 2 * N_FOLDS else groups


def validate(
    emulator: FieldModel, ensemble: Ensemble | None, observations: Observations | None
) -> Validation:
    """Compare the emulator with the runs of `ensemble`, or with its own, a batch at a time."""
    own = emulator.ensemble
    for name, value, kind in [
        ("ensemble", ensemble, Ensemble),
        ("observations", observations, Observations),
    ]:
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"Expected a bb.{kind.__name__} or None as `{name}`, but got "
                f"{type(value).__name__}. Pass it by keyword."
            )
    ensemble = own if ensemble is None or ensemble is own else _on_cells_of(own, ensemble)
    checked = emulator.check(ensemble)
    alignment = observations.first_experiment().align(own) if observations else None
    factor = alignment.factor() if alignment else None

    n, layout, centre = ensemble.n_runs, own.layout, fetch(ensemble.matrix.mean(axis=0))
    starts = [part.start for part in layout.fields.values()]
    varies = fetch(np.ptp(own.matrix, axis=0) > 0)
    misses, spreads = np.empty((2, n, len(starts)))
    coverage, w_error = np.empty((2, n))
    for runs, mean, variance in _predictions(emulator, ensemble, np.arange(n)):
        true = fetch(ensemble.matrix[runs])
        errors = true - mean
        if alignment and factor:
            whitened = factor.whiten(alignment.observe(errors))
            w_error[runs] = np.sum(whitened**2, axis=1) / alignment.size
        errors **= 2
        misses[runs] = np.add.reduceat(errors, starts, axis=1)
        spreads[runs] = np.add.reduceat((true - centre) ** 2 * varies, starts, axis=1)
        coverage[runs] = np.mean(errors <= ndtri(0.975) ** 2 * variance, axis=1, where=varies)

    table = {"rmse": np.sqrt(misses.sum(axis=1) / layout.size), "coverage": coverage}
    sd = np.sqrt(checked.variance).clip(1e-300)
    values = {"true": checked.true, "predicted": checked.predicted, "sd": sd}
    live = spreads.any(axis=0)
    return Validation(
        emulator,
        ensemble,
        xr.Dataset(
            {name: (("run", "vector"), value) for name, value in values.items()},
            {"run": ensemble.design.index.to_numpy(), "vector": checked.labels.to_numpy()},
        ),
        pd.DataFrame(table | ({"w_error": w_error} if alignment else {}), ensemble.design.index),
        float(1 - np.mean(misses.sum(axis=0)[live] / spreads.sum(axis=0)[live])),
    )


def _predictions(emulator: FieldModel, ensemble: Ensemble, runs: Ints) -> Batches:
    if ensemble is emulator.ensemble:
        yield from emulator.left_out_moments(runs)
        return
    inputs = ensemble.inputs
    for batch in emulator.batches(runs):
        yield batch, *emulator.field_moments(inputs[batch])


def _on_cells_of(own: Ensemble, other: Ensemble) -> Ensemble:
    """The runs of `other`, on the parameters, cells and scales of `own`."""
    design = own.space.frame(own.space.values(other.design)).set_axis(other.design.index)
    matrix = own.layout.flatten(other.outputs)
    if lacking := np.count_nonzero(np.isnan(matrix[0])):
        raise ValueError(
            f"Expected the validation runs to have every emulated cell, but they lack {lacking:,} "
            f"of {own.layout.size:,}. Give both ensembles the same mask."
        )
    return Ensemble.from_parts(own.space, own.layout, design, matrix, other.dropped)
