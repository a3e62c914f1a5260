"""A design and the simulator's outputs on it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayes_basis._display import Summary, count, names, representations
from bayes_basis._messages import listing, warn
from bayes_basis._types import Floats
from bayes_basis.data import design_table, runs
from bayes_basis.data.layout import Labelled, Layout, template_of
from bayes_basis.data.lazy import is_lazy
from bayes_basis.data.matrices import columns_in, gather, in_units, join, lazy_fields
from bayes_basis.data.screening import dominant, screen
from bayes_basis.labels import cell_names, lists_names
from bayes_basis.parameters import LinearConstraint, ParameterSpace
from bayes_basis.parameters.designs import check_run_count
from bayes_basis.parameters.parsing import Priors, parse_priors
from bayes_basis.parameters.tables import Points, as_names
from bayes_basis.parameters.widening import widest


def _summary(ensemble: Ensemble) -> Summary:
    """The fields, and each parameter's prior beside the range of the runs."""
    layout, space, design = ensemble.layout, ensemble.space, ensemble.design
    shapes = (
        f"{name} ({_shape(template)}"
        + f"; {layout.transforms[name]} scale" * (layout.transforms[name] != "identity")
        + ")"
        for name, template in layout.templates.items()
    )
    facts = {"fields": names(shapes), "cells": f"{layout.size:,} ({layout.n_masked:,} masked)"}
    priors = [
        str(space.priors.get(name, "control")) + ", log scale" * bool(log)
        for name, log in zip(space.columns, space.log, strict=True)
    ]
    ends = design.drop(columns=list(space.choices))
    table = pd.DataFrame({"prior": priors}, list(space.columns))
    table = table.assign(**{"lowest run": ends.min(), "highest run": ends.max()})
    if space.constraints:
        facts["constraints"] = names(map(str, space.constraints))
    aside = names(f"{label} ({reason})" for label, reason in ensemble.dropped.items())
    cautions = [f"{count(len(ensemble.dropped), 'run')} set aside: {aside}."] * bool(
        ensemble.dropped
    )
    cautions += [space.failures.note] if space.failures else []
    cautions += design_table.breaches(space, design)
    title = f"Ensemble of {count(ensemble.n_runs, 'run')}"
    return Summary(title, facts, table, tuple(cautions))


def _shape(template: xr.DataArray) -> str:
    if lists_names(template):
        return names(cell_names(template, range(template.size)))
    return ", ".join(f"{dim}: {size:,}" for dim, size in template.sizes.items()) or "one value"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Ensemble:
    """Simulator runs: the parameters of each, and the fields that it returned.

    Runs that failed or blew up are set aside, with one warning, and listed in `dropped`. They show
    where the simulator fails. A cell that any other run lacks is masked.

    Parameters
    ----------
    design
        A row for each run, in the simulator's units, labelled by a column ``run`` or else by the
        index. Other columns are not emulated, but `fit_emulator` names any that seem to matter.
    outputs
        A DataArray or Dataset with a ``run`` dimension, a DataFrame with a run on each row, an
        (n, ...) array, or a dict of those by name. Rows meet runs by label where runs have
        labels, and otherwise by position. Outputs that are backed by Dask stay lazy, and are read
        again when needed.
    priors
        For each parameter, a pair (a uniform range), a `Choice` or ``pm.X.dist(...)``. A tuple of
        names takes a joint prior: a multivariate normal, its exponential, a multivariate Student t
        or a Dirichlet.
    constraints
        A list of `LinearConstraint`. A run that breaks one is named, and still trains the emulator.
    controls
        Columns of the design that an experiment sets, and that are not calibrated. One that holds
        text, True and False, or pandas categories is a switch.
    log_parameters
        Parameters or controls that the emulator sees on a log scale. Their priors are unchanged.
    transform
        ``"log"`` or ``"sqrt"``, or a dict of these by field: the scale on which outputs are
        emulated and errors are stated. Predictions come back in the outputs' units.
    blow_up
        The magnitude at which a run has blown up, or a dict of these by field. By default a run
        must stand orders of magnitude apart from the rest; ``np.inf`` keeps every finite run.
    failures
        Why rows of the design have no run in `outputs`, by label, for the record in `dropped`.
    learn_failures
        Whether runs that were set aside say anything of the parameters. If so, designs keep away
        from where runs fail, and where they surely do is ruled out.

    Attributes
    ----------
    matrix
        The read-only (n, ℓ) outputs on the emulated scale, a run on each row. A Dask array if the
        outputs were.
    dropped
        Why each run that was set aside went, by label.
    failed
        The design's rows for those that failed, rather than were never run.
    unlisted
        The design's other columns, for the runs kept.

    Examples
    --------
    >>> import bayes_basis as bb
    >>> priors = {"rate": (0, 1)}
    >>> design = bb.design(priors, 10, random_seed=0)
    >>> ensemble = bb.Ensemble(design, {"peak": 10 * design.rate}, priors)
    >>> ensemble.n_runs
    10
    """

    space: ParameterSpace
    layout: Layout
    design: pd.DataFrame
    matrix: Floats
    dropped: Mapping[Hashable, str]
    failed: pd.DataFrame
    unlisted: pd.DataFrame

    def __init__(
        self,
        design: pd.DataFrame,
        outputs: Labelled | ArrayLike,
        priors: Priors,
        *,
        constraints: Sequence[LinearConstraint] = (),
        controls: Sequence[str] = (),
        log_parameters: Sequence[str] = (),
        transform: str | Mapping[str, str | None] | None = None,
        blow_up: float | Mapping[str, float] | None = None,
        failures: Mapping[Hashable, str] | None = None,
        learn_failures: bool = True,
    ) -> None:
        priors = parse_priors(priors)
        columns = (*priors, *as_names(controls))
        design = planned = runs.labelled_design(design)
        outputs = runs.labelled_outputs(outputs, design, transform, blow_up)
        fields = runs.split_fields(outputs)
        first = next(iter(fields.values()))
        check_run_count(len(first))
        transforms = runs.transforms_by_field(transform, fields)
        limits = runs.option_by_field(blow_up, "blow_up", fields)
        templates = {name: template_of(array, "run") for name, array in fields.items()}
        if clash := [c for c in columns for t in templates.values() if c in (*t.dims, *t.coords)]:
            raise ValueError(
                f"The parameter name {clash[0]!r} clashes with a dimension or coordinate of the "
                "outputs. Rename one of them."
            )
        design, absent = runs.pair_runs(design, first)

        arrays = {k: a.data if is_lazy(a.data) else a.to_numpy() for k, a in fields.items()}
        reasons, indices, n_patchy = screen(arrays, limits, runs.out_of_step(fields))
        dropped = {label: (failures or {}).get(label, "no output") for label in absent}
        dropped |= {design.index.tolist()[i]: reasons[i] for i in sorted(reasons)}
        kept = [i for i in range(len(design)) if i not in reasons]
        _check_remainder(len(kept), dropped, indices)

        lost = [design.iloc[sorted(reasons)], design_table.crashed(planned, absent, dropped)]
        design = design.iloc[kept]
        space = design_table.space_of(design, priors, controls, log_parameters, constraints)
        unlisted = design_table.other_columns(design, columns)
        design = space.frame(space.values(design)).set_axis(design.index)
        failed = design_table.readable(space, lost if learn_failures else [])

        is_dataset = isinstance(outputs, xr.Dataset)
        attrs = dict(outputs.attrs) if isinstance(outputs, xr.Dataset) else {}
        layout = Layout(templates, indices, transforms, is_dataset, attrs)
        matrix = gather(arrays, kept, design.index.tolist(), layout)
        space = design_table.with_failures(space, [design], [failed])
        self._set(space, layout, design, matrix, dropped, failed, unlisted)
        far = np.any([dominant(matrix[:, part]) for part in layout.fields.values()], axis=0)
        if far.any():  # a later wave has a few runs that explore, and are far in their inputs too
            far &= ~dominant(space.inputs(space.values(design)), times=3)
        notes = design_table.notes(space, design)
        _report(dropped, len(kept), n_patchy, [] if blow_up else list(design.index[far]), notes)

    @classmethod
    def from_parts(
        cls,
        space: ParameterSpace,
        layout: Layout,
        design: pd.DataFrame,
        matrix: Floats,
        dropped: Mapping[Hashable, str],
        failed: pd.DataFrame | None = None,
        unlisted: pd.DataFrame | None = None,
    ) -> Self:
        """Assemble an ensemble from attributes that have already been checked."""
        ensemble = object.__new__(cls)
        failed = design.iloc[:0] if failed is None else failed
        unlisted = design[[]] if unlisted is None else unlisted
        ensemble._set(space, layout, design, matrix, dropped, failed, unlisted)
        return ensemble

    def _set(self, *parts: Any) -> None:
        vars(self).update(zip(self.__match_args__, parts, strict=True))  # The class is frozen.
        if isinstance(self.matrix, np.ndarray):
            self.matrix.flags.writeable = False

    @property
    def n_runs(self) -> int:
        """The number of runs kept, n."""
        return len(self.design)

    @property
    def n_masked(self) -> int:
        """The number of cells left out because some or all runs lack them."""
        return self.layout.n_masked

    @property
    def values(self) -> Floats:
        """The (n, d + c) design in the user's units."""
        return self.space.values(self.design)

    @property
    def inputs(self) -> Floats:
        """The design as the emulator sees it; see `ParameterSpace.inputs`."""
        return self.space.inputs(self.values)

    @property
    def outputs(self) -> Labelled:
        """The outputs of the runs kept, labelled and in the user's units."""
        layout, coords = self.layout, {"run": self.design.index.to_numpy()}
        if not is_lazy(self.matrix):
            return layout.label(layout.to_user(self.matrix), ["run"], coords)
        return layout.wrap(lazy_fields(self.matrix, layout), ["run"], coords)

    def select(self, runs: ArrayLike) -> Self:
        """Return the runs picked by a boolean mask or by positions, on the same cells."""
        rows = np.atleast_1d(np.arange(self.n_runs)[np.asarray(runs)])
        parts = self.design.iloc[rows], self.matrix[rows], self.dropped, self.failed
        return self.from_parts(self.space, self.layout, *parts, self.unlisted.iloc[rows])

    def failure_risk(self, points: Points) -> Floats:
        """Return the chance that the simulator fails at each point because of its parameters.

        It is zero everywhere if the failures show no pattern.
        """
        values, failures = self.space.values(points), self.space.failures
        return failures.risk(values) if failures else np.zeros(len(values))

    def pool(self, other: Ensemble, *, fixed: Mapping[str, Any] | None = None) -> Self:
        """Return these runs followed by those of `other`; see `concat`."""
        return self.concat([self, other], fixed=fixed)

    @classmethod
    def concat(
        cls, ensembles: Sequence[Ensemble], *, fixed: Mapping[str, Any] | None = None
    ) -> Self:
        """Pool waves, on the first one's fields, units and scales.

        Where their priors differ, the widest holds. A parameter that a wave did not vary takes
        its value there from the column of that name in the wave's design, or else from `fixed`.

        Only the cells that every wave has are kept. If run labels clash, they all become
        ``"k:label"``, where k counts the waves from 1. Pooling again carries on that count.
        """
        if not ensembles:
            raise ValueError("Expected at least one ensemble to pool, got none.")
        first = ensembles[0]
        check_run_count(sum(wave.n_runs for wave in ensembles))
        space = widest([wave.space for wave in ensembles])
        sources = np.array([columns_in(wave.layout, first.layout) for wave in ensembles])
        shared = (sources >= 0).all(axis=0)
        indices = {k: first.layout.indices[k][shared[p]] for k, p in first.layout.fields.items()}

        renames = design_table.relabelling([[*w.design.index, *w.dropped] for w in ensembles])
        tables = []
        dropped: dict[Hashable, str] = {}
        for k, (wave, rename) in enumerate(zip(ensembles, renames, strict=True), start=1):
            own = wave.design, wave.failed, wave.unlisted
            completed = design_table.completed(space, *own, fixed or {}, k)
            tables.append([table.rename(index=rename) for table in completed])
            dropped |= {rename(label): reason for label, reason in wave.dropped.items()}
        design, failed, unlisted = (
            design_table.stacked(each) for each in zip(*tables, strict=True)
        )
        _check_remainder(len(design), dropped, indices)

        matrices = [in_units(w.matrix, w.layout, first.layout, first.matrix) for w in ensembles]
        matrix = join(matrices, sources[:, shared])
        layout = replace(first.layout, indices=indices)
        space = design_table.with_failures(space, [design], [failed])
        return cls.from_parts(space, layout, design, matrix, dropped, failed, unlisted)

    __repr__, _repr_html_ = representations(_summary)


def _check_remainder(n_runs: int, dropped: Mapping[Any, str], indices: Mapping[str, Any]) -> None:
    if n_runs < 2:
        raise ValueError(
            f"Expected at least 2 usable runs, got {n_runs}."
            + (f" Set aside: {_reasons(dropped)}." if dropped else "")
        )
    for name, index in indices.items():
        if not index.size:
            raise ValueError(
                f"No cell of {name!r} has a value in every run. Fill the gaps with .fillna(...), "
                "or leave out that field or the runs that lack it."
            )


def _reasons(dropped: Mapping[Any, str]) -> str:
    """Name every run, and give the first few reasons."""
    return ", ".join(
        f"{label} ({reason})" if i < 5 else str(label)
        for i, (label, reason) in enumerate(dropped.items())
    )


def _report(
    dropped: Mapping[Any, str], n_kept: int, n_patchy: int, far: list[Any], notes: list[str]
) -> None:
    sentences = []
    if dropped:
        sentences.append(
            f"Set aside {len(dropped)} of {n_kept + len(dropped)} runs: {_reasons(dropped)}. "
            "`.dropped` gives every reason."
        )
    if any("blew up" in reason for reason in dropped.values()):
        sentences.append("If such large values are right, pass blow_up=np.inf.")
    if far:
        sentences.append(
            f"Kept runs {listing(far)}, which lie far from the rest and will dominate the basis. "
            "If they blew up, set `blow_up` to a limit; if not, a `transform` may emulate better."
        )
    if n_patchy:
        sentences.append(
            f"Masked {n_patchy} cells that only some runs lack. If a gap stands for a value, such "
            "as no ice, fill it with .fillna(...)."
        )
    if sentences or notes:
        warn(" ".join([*sentences, *notes]))
