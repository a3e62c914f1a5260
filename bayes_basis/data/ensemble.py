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
from bayes_basis.data import runs
from bayes_basis.data.layout import Labelled, Layout, template_of
from bayes_basis.data.lazy import is_lazy
from bayes_basis.data.matrices import columns_in, gather, in_units, join, lazy_fields
from bayes_basis.data.screening import dominant, screen
from bayes_basis.parameters.designs import check_run_count
from bayes_basis.parameters.space import ParameterSpace, as_names, read_columns


def _summary(ensemble: "Ensemble") -> Summary:
    """The fields, and each parameter's prior beside the range of the runs."""
    layout, space, design = ensemble.layout, ensemble.space, ensemble.design
    shapes = (
        f"{name} ({_shape(template.sizes)}"
        + f"; {layout.transforms[name]} scale" * (layout.transforms[name] != "identity")
        + ")"
        for name, template in layout.templates.items()
    )
    facts = {"fields": names(shapes), "cells": f"{layout.size:,} ({layout.n_masked:,} masked)"}
    priors = [
        str(space.priors.get(name, "control")) + ", log scale" * bool(log)
        for name, log in zip(space.columns, space.log, strict=True)
    ]
    runs = design[list(space.columns)]
    table = pd.DataFrame({"prior": priors, "lowest run": runs.min(), "highest run": runs.max()})
    aside = names(f"{label} ({reason})" for label, reason in ensemble.dropped.items())
    cautions = (f"{count(len(ensemble.dropped), 'run')} set aside: {aside}.",)
    title = f"Ensemble of {count(ensemble.n_runs, 'run')}"
    return Summary(title, facts, table, cautions if ensemble.dropped else ())


def _shape(sizes: Mapping[Any, int]) -> str:
    return ", ".join(f"{dim}: {size:,}" for dim, size in sizes.items()) or "one value"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Ensemble:
    """Simulator runs: the parameters of each, and the fields that it returned.

    Runs that failed or blew up are set aside, with one warning, and listed in `dropped`. A cell
    that any other run lacks is masked.

    Parameters
    ----------
    design
        A row for each run, in the simulator's units, labelled by a column ``run`` or else by the
        index. Columns that are neither parameters nor controls are ignored.
    outputs
        A DataArray or Dataset with a ``run`` dimension, a DataFrame with a run on each row, an
        (n, ...) array, or a dict of those by name. Rows meet runs by label where runs have
        labels, and otherwise by position. Outputs that are backed by Dask stay lazy, and are read
        again when needed.
    priors
        For each parameter, a pair (a uniform range) or ``pm.X.dist(...)``.
    controls
        Columns of the design that an experiment sets, and that are not calibrated.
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

    Attributes
    ----------
    matrix
        The read-only (n, ℓ) outputs on the emulated scale, a run on each row. A Dask array if the
        outputs were.
    dropped
        Why each run that was set aside went, by label.
    """

    space: ParameterSpace
    layout: Layout
    design: pd.DataFrame
    matrix: Floats
    dropped: Mapping[Hashable, str]

    def __init__(
        self,
        design: pd.DataFrame,
        outputs: Labelled | ArrayLike,
        priors: Mapping[str, Any],
        *,
        controls: Sequence[str] = (),
        log_parameters: Sequence[str] = (),
        transform: str | Mapping[str, str | None] | None = None,
        blow_up: float | Mapping[str, float] | None = None,
        failures: Mapping[Hashable, str] | None = None,
    ) -> None:
        columns = ParameterSpace.from_priors(priors).names + as_names(controls)
        design = runs.labelled_design(design)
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

        values = read_columns(design.iloc[kept], columns)
        runs.check_varies(values, columns)
        ranges = {c: (x.min(), x.max()) for c, x in zip(columns, values.T, strict=True)}
        space = ParameterSpace.from_priors(
            priors,
            controls={name: ranges[name] for name in as_names(controls)},
            log_parameters=log_parameters,
        )
        design = space.frame(values).set_axis(design.index[kept])
        runs.check_units(space.values(design), space)

        is_dataset = isinstance(outputs, xr.Dataset)
        attrs = dict(outputs.attrs) if isinstance(outputs, xr.Dataset) else {}
        layout = Layout(templates, indices, transforms, is_dataset, attrs)
        matrix = gather(arrays, kept, design.index.tolist(), layout)
        self._set(space=space, layout=layout, design=design, matrix=matrix, dropped=dropped)
        far = np.any([dominant(matrix[:, part]) for part in layout.fields.values()], axis=0)
        _report(dropped, len(kept), n_patchy, [] if blow_up else list(design.index[far]))

    @classmethod
    def from_parts(
        cls,
        space: ParameterSpace,
        layout: Layout,
        design: pd.DataFrame,
        matrix: Floats,
        dropped: Mapping[Hashable, str],
    ) -> Self:
        """Assemble an ensemble from attributes that have already been checked."""
        ensemble = object.__new__(cls)
        ensemble._set(space=space, layout=layout, design=design, matrix=matrix, dropped=dropped)
        return ensemble

    def _set(self, **parts: Any) -> None:
        for name, part in parts.items():
            object.__setattr__(self, name, part)  # The class is frozen.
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
        """The (n, d + c) design on the emulator's scale."""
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
        design = self.design.iloc[rows]
        return self.from_parts(self.space, self.layout, design, self.matrix[rows], self.dropped)

    def pool(self, other: "Ensemble") -> Self:
        """Return these runs followed by those of `other`; see `concat`."""
        return self.concat([self, other])

    @classmethod
    def concat(cls, ensembles: Sequence["Ensemble"]) -> Self:
        """Pool waves that share parameters and priors, on the first one's fields, units and scales.

        Only the cells that every wave has are kept. If run labels clash, they all become
        ``"k:label"``, where k counts the waves from 1.
        """
        if not ensembles:
            raise ValueError("Expected at least one ensemble to pool, got none.")
        first = ensembles[0]
        check_run_count(sum(wave.n_runs for wave in ensembles))
        for wave in ensembles[1:]:
            first.space.require_same(wave.space)
        sources = np.array([columns_in(wave.layout, first.layout) for wave in ensembles])
        shared = (sources >= 0).all(axis=0)
        indices = {k: first.layout.indices[k][shared[p]] for k, p in first.layout.fields.items()}

        labels = [label for wave in ensembles for label in (*wave.design.index, *wave.dropped)]
        clash = len(set(labels)) < len(labels) or len({isinstance(x, str) for x in labels}) > 1
        designs = []
        dropped: dict[Hashable, str] = {}
        for k, wave in enumerate(ensembles, start=1):
            rename = f"{k}:{{}}".format if clash else lambda label: label
            designs.append(wave.design[list(first.space.columns)].rename(index=rename))
            dropped |= {rename(label): reason for label, reason in wave.dropped.items()}
        design = pd.concat(designs)
        _check_remainder(len(design), dropped, indices)

        matrices = [in_units(w.matrix, w.layout, first.layout, first.matrix) for w in ensembles]
        matrix = join(matrices, sources[:, shared])
        layout = replace(first.layout, indices=indices)
        return cls.from_parts(first.space, layout, design, matrix, dropped)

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


def _report(dropped: Mapping[Any, str], n_kept: int, n_patchy: int, far: list[Any]) -> None:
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
    if sentences:
        warn(" ".join(sentences))
