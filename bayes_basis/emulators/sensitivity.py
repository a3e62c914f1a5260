"""Which parameters move the field: Sobol indices and main effects of an emulator's mean.

A cell's value is γᵀc(x), for its loadings γ on the q coefficients. Each partial variance of it is
a quadratic form γᵀCγ, and C follows from the partial variances of the sums cᵢ + cⱼ. So the
Monte Carlo work does not grow with the number of cells.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import sobol_indices

from bayes_basis._types import Floats, Ints, Seed
from bayes_basis.data.layout import Labelled
from bayes_basis.data.lazy import fetch
from bayes_basis.emulators.model import FieldModel
from bayes_basis.parameters import ParameterSpace
from bayes_basis.search.cube import fill_cube

type Controls = Mapping[str, Any] | None

_NEAR = 50  # the nearest fiftieth of a sample stands for a parameter being at one value


@dataclass(frozen=True, eq=False)
class SobolIndices:
    """Shares of the variance under the priors, on the emulated scale.

    A first-order index is the share that a parameter explains alone. A total index adds its
    interactions: near zero, the parameter can be fixed.

    Parameters that a joint prior or a constraint ties cannot vary alone. Each still has its own
    first-order index, which counts what it says of the others, and they share one total index.

    Attributes
    ----------
    first_order, total
        A row for each parameter and a column for each field, whose cells count by their variance.
    first_order_by_cell, total_by_cell
        Labelled like the outputs, with a `parameter` dimension. NaN where a cell does not vary.
    """

    first_order: pd.DataFrame
    total: pd.DataFrame
    first_order_by_cell: Labelled
    total_by_cell: Labelled


def sobol(emulator: FieldModel, n: int, controls: Controls, seed: Seed) -> SobolIndices:
    """See `FieldEmulator.sobol`."""
    space, layout = emulator.ensemble.space, emulator.ensemble.layout
    d, n = len(space.names), 2 ** int(np.ceil(np.log2(n)))
    points, first = _pick_and_freeze(space, n, np.random.default_rng(seed))
    inputs, blocks = _inputs(space, np.vstack(points), controls), len(points) - 2

    parts = np.zeros((2 * blocks + 1, layout.size))
    for cells, features, loadings in emulator.mean_parts(len(inputs)):
        values = np.ascontiguousarray(features(inputs).T).reshape(-1, blocks + 2, n)
        if loadings is None:
            parts[:, cells] = _partial_variances(values)
            continue
        scale = values.std(axis=(1, 2)).clip(1e-150)
        forms = _quadratic_forms(values / scale[:, None, None]) * np.outer(scale, scale)
        for part, form in zip(parts, forms, strict=True):
            part[cells] = np.einsum("ij,ij->j", form @ loadings, loadings)
    parts[:, fetch(np.ptp(emulator.ensemble.matrix, axis=0)) == 0] = 0.0
    parts = parts[[0, *(1 + first), *(1 + blocks + np.arange(d))]]

    sums = np.column_stack([parts[:, part].sum(axis=1) for part in layout.fields.values()])
    names = pd.Index(space.names, name="parameter")
    alone, total = (pd.DataFrame(s, names, list(layout.fields)) for s in _shares(sums))
    by_cell = (emulator.label(share, parameter=names.to_numpy()) for share in _shares(parts))
    return SobolIndices(alone, total, *by_cell)


def main_effects(
    emulator: FieldModel, n_values: int, n: int, controls: Controls, seed: Seed
) -> Labelled:
    """See `FieldEmulator.main_effects`."""
    space, d = emulator.ensemble.space, len(emulator.ensemble.space.names)
    levels = (np.arange(n_values) + 0.5) / n_values
    base = space.from_unit(space.sample_unit(n, np.random.default_rng(seed)))
    given = [points for j in range(d) for points in _given(space, base, j, levels)]
    inputs = _inputs(space, np.vstack([base, *given]), controls)

    effects = np.zeros((d * n_values, emulator.ensemble.layout.size))
    for cells, features, loadings in emulator.mean_parts(len(inputs)):
        means = features(inputs).reshape(len(effects) + 1, len(base), -1).mean(axis=1)
        shifts = means[1:] - means[0]
        effects[:, cells] = shifts if loadings is None else shifts @ loadings
    labelled = emulator.label(
        effects.reshape(d, n_values, -1), parameter=np.array(space.names), prior_quantile=levels
    )
    medians = np.reshape([np.median(each, axis=0) for each in given], (d, n_values, d))
    values, dims = medians.diagonal(0, 0, 2).copy(), ("prior_quantile", "parameter")
    if space.choices:
        labels = space.frame(values).map(lambda x: f"{x:.4g}" if isinstance(x, float) else str(x))
        labelled = labelled.assign_coords(parameter_label=(dims, labels.to_numpy(str)))
    return labelled.assign_coords(parameter_value=(dims, values))


def _pick_and_freeze(
    space: ParameterSpace, n: int, rng: np.random.Generator
) -> tuple[list[Floats], Ints]:
    """Samples A and B, then blocks of A with a part from B; and each first-order index's block.

    Block j takes all that is tied to parameter j. If that is more than j, a further block shares
    only j with B: it takes those parameters from the point of B that is nearest in j.
    """
    d, groups = len(space.names), space.groups
    if space.constraints:
        a, b = np.vsplit(space.from_unit(space.sample_unit(2 * n, rng)), 2)
    else:
        a, b = map(space.from_unit, np.hsplit(fill_cube(n, 2 * d, rng), 2))
    blocks, first = [np.where(groups == group, b, a) for group in groups], np.arange(d)
    for j in np.flatnonzero(np.bincount(groups)[groups] > 1):
        order, partners = np.argsort(b[:, j], kind="stable"), np.empty(n, int)
        partners[order] = order[(np.arange(n) ^ 1) % n]
        first[j] = len(blocks)
        blocks.append(np.where(groups == groups[j], b[partners], a))
    return [a, b, *blocks], first


def _given(space: ParameterSpace, base: Floats, j: int, levels: Floats) -> Iterator[Floats]:
    """The sample `base`, given that parameter j is at each of these prior quantiles."""
    tied = space.groups == space.groups[j]
    if tied.sum() == 1:
        for value in space.priors[space.names[j]].quantile(levels):
            yield np.where(tied, value, base)
        return
    sample = space.sample
    for value in np.quantile(sample[:, j], levels, method="nearest"):
        gaps = np.abs(sample[:, j] - value)
        count = np.sum(gaps == 0) if space.discrete[j] else min(len(base), len(sample) // _NEAR)
        nearest = np.argsort(gaps, kind="stable")[:count]
        yield np.where(tied, sample[np.resize(nearest, len(base))], base)


def _partial_variances(values: Floats) -> Floats:
    """Rows for the variance, then each first-order and each total part, of (k, A B AB…, n)."""
    count, blocks, _ = values.shape
    variance = values[:, :2].var(axis=(1, 2))
    # SciPy works in place, and cannot take a single output of a single parameter.
    values = values[[*range(count), 0]]
    samples = {"f_A": values[:, 0], "f_B": values[:, 1], "f_AB": values[:, 2:].swapaxes(0, 1)}
    with np.errstate(invalid="ignore", divide="ignore"):
        indices = sobol_indices(func=samples, n=values.shape[-1])
    shares = (
        np.reshape(s, (-1, blocks - 2))[:count] for s in (indices.first_order, indices.total_order)
    )
    return np.column_stack([np.ones(count), *shares]).T * variance


def _quadratic_forms(values: Floats) -> Floats:
    """A matrix C for each of `_partial_variances`: Cᵢⱼ = (V[cᵢ + cⱼ] − V[cᵢ] − V[cⱼ]) / 2."""
    own = _partial_variances(values)
    forms = np.empty((len(own), len(values), len(values)))
    for i, row in enumerate(values):
        crossed = _partial_variances(row + values[i:]) - own[:, [i]] - own[:, i:]
        forms[:, i, i:] = forms[:, i:, i] = crossed / 2
    return forms


def _shares(parts: Floats) -> list[Floats]:
    return np.vsplit(parts[1:] / np.where(parts[0] > 0, parts[0], np.nan), 2)


def _inputs(space: ParameterSpace, values: Floats, controls: Controls) -> Floats:
    if set(controls or ()) != set(space.controls):
        raise ValueError(
            f"Expected `controls` to give a value for each of the ensemble's controls, "
            f"{list(space.controls)}, but got {controls!r}."
        )
    return space.inputs(values, space.setting(controls or {}))
