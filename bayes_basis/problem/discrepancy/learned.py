"""`LearnedDiscrepancy`: what the observations showed of the simulator's bias."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_basis._batches import batches
from bayes_basis._display import Summary, names, percent, representations
from bayes_basis._threads import stream_threads
from bayes_basis._types import Floats, Ints
from bayes_basis.basis import Misfit
from bayes_basis.cov import WhiteNoise
from bayes_basis.data import Observations
from bayes_basis.data.errors import by_field
from bayes_basis.emulators import Emulator
from bayes_basis.labels import cell_names, lists_names
from bayes_basis.problem.discrepancy.evidence import Evidence, Node, Reweigh
from bayes_basis.problem.discrepancy.family import EVEN, Form
from bayes_basis.problem.discrepancy.features import Features, features_of
from bayes_basis.problem.experiment import Experiment, experiments_of
from bayes_basis.problem.mixture import Mixture

_PREFIX = "discrepancy_"
_SLIGHT = 1.05  # a widening that is not worth a mention
_ARRAYS = {
    "forms": ("node", "features", "setting"),
    "log_weights": ("node",),
    "shares": ("node",),
    "outside": ("experiment",),
    "factors": ("parameter",),
}


def _summary(learned: LearnedDiscrepancy) -> Summary:
    table = learned.table.dropna(axis=1, how="all").rename_axis(None)
    factors = learned.widening[learned.widening > _SLIGHT].sort_values(ascending=False)
    widening = (f"{name} × {factor:.2g}" for name, factor in factors.items())
    facts = {
        "probability of some": percent(learned.probability),
        "posterior sds that it widens": names(widening),
    }
    return Summary("Learned discrepancy", facts, table)


@dataclass(frozen=True, eq=False)
class LearnedDiscrepancy:
    """The posterior of a discrepancy that was not stated. Read `table` and `widening`.

    It is held as a few nodes, each of which is a covariance for every field.

    Attributes
    ----------
    forms : (nodes, fields, settings)
        The nodes, as numbers. The first is no discrepancy.
    log_weights, shares
        Each node's weight in the likelihood, and its posterior probability.
    credible
        The node that history matching allows for: 97% of the posterior has less effect, or more.
    white
        By observed field, the sd of an uncorrelated part that every node has.
    errors
        The values of any learned errors at which the nodes were chosen.
    outside
        `Corrections.outside`, under those errors and the uncorrelated part.
    factors
        `widening`, as an array.
    """

    emulator: Emulator
    observations: Observations
    forms: Floats
    log_weights: Floats
    shares: Floats
    credible: int
    white: dict[str, float]
    errors: dict[str, float]
    outside: Floats
    factors: Floats

    summary = _summary
    __repr__, _repr_html_ = representations(_summary)

    @property
    def probability(self) -> float:
        """That the simulator has some discrepancy. It was a half before the observations."""
        return 1.0 if self.white else float(1 - self.shares[0])

    @property
    def widening(self) -> pd.Series:
        """About how many times wider each parameter's posterior is than with ``discrepancy=0``."""
        return pd.Series(self.factors, list(self.emulator.ensemble.space.names), name="widening")

    @property
    def table(self) -> pd.DataFrame:
        """For each field or named value, the discrepancy's sd and length scales, in its own units.

        `sd` is the posterior median, and `sd 95%` the most that is credible. `white sd` is that of
        a further part that is uncorrelated, and `like output` the share of the variance that is
        shaped like the simulator's output. A logged field's sds are those of its log.
        """
        rows = {}
        for features, forms in zip(self.features, zip(*self.nodes, strict=True), strict=True):
            odds = self.shares * [form.size > 0 for form in forms] + 1e-300
            lengths = pd.DataFrame([features.lengths(form) for form in forms])
            shaped = [form.shaped for form in forms]
            for label, name, cell in self._rows(features):
                sds = np.array([features.sd(form, name, cell) for form in forms])
                rows[label] = {
                    "sd": _quantile(sds, self.shares, 0.5),
                    "sd 95%": _quantile(sds, self.shares, 0.95),
                    "white sd": self.white.get(name, np.nan),
                    "like output": np.average(shaped, weights=odds)
                    if features.n_coarse
                    else np.nan,
                    **{
                        f"length {k}": _quantile(v.to_numpy(), odds, 0.5)
                        for k, v in lengths.items()
                    },
                }
        for name in self.white.keys() - {name for each in self.features for name in each.names}:
            rows[name] = {"white sd": self.white[name]}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("field")

    def _rows(self, features: Features) -> Iterator[tuple[str, str, int | None]]:
        """The label, field and cell of each row. Named values have units of their own."""
        layout = self.emulator.ensemble.layout
        for name in features.names:
            if lists_names(template := layout.templates[name]):
                labels = cell_names(template, layout.indices[name])
                before = f"{name}: " * (len(layout.templates) > 1)
                yield from ((before + label, name, cell) for cell, label in enumerate(labels))
            else:
                yield name, name, None

    @property
    def sentence(self) -> str:
        """What was learned, and what it cost."""
        if self.probability < 0.5:
            found = "none is evident"
        else:
            sds = np.hypot(*self.table.reindex(columns=["sd", "white sd"]).fillna(0).T.to_numpy())
            sizes = zip(self.table.index, sds, strict=True)
            found = "its sd is " + names(f"{sd:.2g} in {name!r}" for name, sd in sizes if sd)
        if self.factors.max() < _SLIGHT:
            return f"{found}; allowing for it hardly widens posteriors"
        ends = dict.fromkeys(f"{each:.2g}" for each in (self.factors.min(), self.factors.max()))
        return f"{found}; allowing for it widens posteriors {' to '.join(ends)} times"

    def report(self) -> xr.Dataset:
        """`table`, `widening` and `probability`, as a posterior keeps them."""
        table = xr.Dataset.from_dataframe(self.table.rename(columns=lambda k: k.replace("/", "_")))
        widening = xr.DataArray(self.widening.rename_axis("parameter"))
        return table.assign(widening=widening, probability=self.probability)

    def to_dataset(self) -> xr.Dataset:
        """All but the emulator and the observations."""
        variables: dict[str, Any] = {
            name: (dims, getattr(self, name)) for name, dims in _ARRAYS.items()
        }
        for name in ("white", "errors"):
            variables[name] = f"{name}_name", np.array([*getattr(self, name).values()], float)
            variables[f"{name}_name"] = f"{name}_name", np.array([*getattr(self, name)], str)
        dataset = xr.Dataset(variables | {"credible": ((), self.credible)})
        return dataset.rename_vars({name: _PREFIX + str(name) for name in dataset.data_vars})

    @classmethod
    def from_dataset(
        cls, dataset: xr.Dataset, emulator: Emulator, observations: Observations
    ) -> Self:
        """Undo `to_dataset`."""
        parts: dict[str, Any] = {name: dataset[_PREFIX + name].to_numpy() for name in _ARRAYS}
        for name in ("white", "errors"):
            parts[name] = dataset[_PREFIX + name].to_series().to_dict()
        return cls(emulator, observations, credible=int(dataset[_PREFIX + "credible"]), **parts)

    def fix(self, errors: Mapping[str, float]) -> Self:
        """With numbers for all the learned errors, and the discrepancy as large as it was."""
        fixed = replace(self, observations=self.observations.fix(errors), errors=dict(errors))
        pairs, forms = zip(self.features, fixed.features, strict=True), self.forms.copy()
        ratios = [old.amplitudes[EVEN, 0] / new.amplitudes[EVEN, 0] for old, new in pairs]
        forms[..., Form._fields.index("size")] *= ratios
        return replace(fixed, forms=forms)

    @cached_property
    def nodes(self) -> list[Node]:
        return [tuple(Form(*form) for form in node) for node in self.forms.tolist()]

    @property
    def features(self) -> tuple[Features, ...]:
        return self.evidence.features

    @cached_property
    def evidence(self) -> Evidence:
        unknown = {name: self.errors[name] for name in self.observations.unknowns()}
        experiments = experiments_of(self.emulator, self.observations.fix(unknown))
        experiments = with_white(experiments, self.white)
        return Evidence(experiments, features_of(experiments, few=self.errors), self.outside)

    @cached_property
    def misfits(self) -> list[Misfit]:
        """Theorem 1 under each node, at the `errors`."""
        return [self.evidence.misfit(node) for node in self.nodes]

    @cached_property
    def experiments(self) -> tuple[Experiment, ...]:
        """Under the `credible` node."""
        return self.evidence.widened(self.nodes[self.credible])

    @cached_property
    def unfixed(self) -> tuple[Experiment, ...]:
        """The experiments with the `white` part as their discrepancy, and their unknown errors."""
        return with_white(experiments_of(self.emulator, self.observations), self.white)

    def mixture(self, errors: Mapping[str, float]) -> Mixture:
        """The likelihood's nodes, at these values of any learned errors."""
        if not errors:
            return Mixture.of(self.misfits, self.log_weights)
        evidence = self.reweigh(errors)
        return Mixture.of([evidence.misfit(node) for node in self.nodes], self.log_weights)

    @cached_property
    def reweigh(self) -> Reweigh:
        return self.evidence.reweigher(self.unfixed)

    def fields(self, weights: Floats, columns: Ints) -> Floats:
        """The discrepancy at some cells of a run, for each row of one setting's `weights`."""
        result, start = np.zeros((len(weights), len(columns))), 0
        for each in self.features:
            own, start = weights[:, start : start + each.count], start + each.count
            inside = np.flatnonzero(np.isin(columns, each.columns))
            cells = each.columns.searchsorted(columns[inside])
            pieces = batches(len(inside), 4 * each.count) if own.any() else []
            parts = stream_threads(partial(each.combined, own), [cells[piece] for piece in pieces])
            for piece, part in zip(pieces, parts, strict=True):
                result[:, inside[piece]] = part
        return result


def with_white(
    experiments: Sequence[Experiment], white: Mapping[str, float]
) -> tuple[Experiment, ...]:
    """The experiments with an uncorrelated discrepancy of these sds, beside any that they state."""

    def widened(each: Experiment) -> Experiment:
        parts = by_field(each.observations.discrepancy, each.alignment.fields)
        for name in white.keys() & each.alignment.fields.keys():
            added = WhiteNoise(sd=white[name])
            parts[name] = parts[name] + added if name in parts else added
        return replace(each, observations=replace(each.observations, discrepancy=parts))

    return tuple(map(widened, experiments) if white else experiments)


def _quantile(values: Floats, weights: Floats, level: float) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))
